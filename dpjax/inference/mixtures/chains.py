"""A mixture's Markov chains, and the draws that they record."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.compiling import compiling, hasty_jit, tuned_jit
from dpjax.core.pytree import is_concrete
from dpjax.core.threefry import unrolled
from dpjax.core.warning import warn
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.inference.driver import Chains, Threaded, joined, more_slots
from dpjax.inference.mixtures import growth
from dpjax.inference.mixtures.blocked import Blocked
from dpjax.inference.mixtures.collapsed import Collapsed
from dpjax.inference.mixtures.gibbs import ChainState, Gibbs, grown, integrates_out
from dpjax.inference.mixtures.method import start
from dpjax.mixture import Mixture
from dpjax.posterior.draws import Draws
from dpjax.weights import Dependent

MOST_BLOCKED_SLOTS = 512
"""Beyond this, seating one row at a time among the occupied slots is the cheaper way."""

_MOST_LABELS = 2**24


@dataclasses.dataclass
class MixtureChains(Chains):
    """Chains in progress, and the draws that they have given.

    Attributes:
        keys: one a chain.
        label_stride: the labels of every so many draws are kept.
        automatic: whether `infer` chose the method, and so may change it.
        planned: the draws that each chain will have.
        barrier: why the slots last failed to grow.
    """

    method: Gibbs
    model: Mixture
    rows: Rows
    keys: Array
    state: ChainState
    automatic: bool
    label_stride: int = 1
    draws: list[Draws] = dataclasses.field(default_factory=list)
    labels: list[Any] = dataclasses.field(default_factory=list)
    planned: int = 1
    barrier: str = ""
    has_grown: bool = False
    has_warned: bool = False

    @classmethod
    def started(
        cls,
        key: Array,
        method: Gibbs,
        model: Mixture,
        rows: Rows,
        count: int,
        num_warmup: int,
        automatic: bool,
    ) -> Self:
        on_host = is_concrete(key, model, rows)
        begin = hasty_jit(_start_chains, on_host, static_argnums=5)
        inputs, one = (method, key, model, rows, np.int32(num_warmup), count), np.int32(1)
        if on_host:
            with compiling() as ahead:
                shapes = ahead(begin, *inputs)
                if _run_apart(method, rows):
                    shapes = ahead(_one_chain, shapes, 0)
                advance = _advance_on_host(method, rows)
                ahead(advance, method, model, rows, *shapes, one, one, _chunk_size(rows))
        keys, states = begin(*inputs)
        return cls(method, model, rows, keys, states, automatic)

    @property
    def num_draws(self) -> int:
        return sum(draws.overflow.shape[1] for draws in self.draws)

    @property
    def tolerance(self) -> float:
        return self.method._tolerance(self.model, len(self.rows))

    def gathered(self) -> tuple[Draws, Array]:
        """All the draws, padded to the final capacity, and the labels that were kept."""
        return jax.device_put((joined(self.draws), joined(self.labels)))

    def _chunk_size(self) -> int:
        return _chunk_size(self.rows)

    def _advanced(self, count: int, thin: int) -> tuple[ChainState, Any]:
        fixed, plan = (self.method, self.model, self.rows), (np.int32(count), np.int32(thin))
        advance, size = _advance_on_host(self.method, self.rows), self._chunk_size()
        if _run_apart(self.method, self.rows):
            chains = [_one_chain((self.keys, self.state), index) for index in range(len(self.keys))]
            threads = Threaded(advance, *fixed, *chains[0], *plan, size)
            parts = threads.map(lambda chain: threads.program(*fixed, *chain, *plan), chains)
            state, *kept = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
            state = jax.device_put(state)
        else:
            state, *kept = advance(*fixed, self.keys, self.state, *plan, size)
        return state, jax.tree.map(lambda leaf: np.asarray(leaf)[:, :count], kept)

    def _ran_out(self, state: ChainState, piece: Any) -> bool:
        # A short chunk must not grow on one chance event.
        allowed = self.tolerance * max(piece[0].overflow.size, 100)
        return piece[0].overflow.sum() > allowed and not np.asarray(state.status).any()

    def _grow(self, piece: tuple[Draws, Any]) -> bool:
        old, draws = self.state.capacity, piece[0]
        most, barrier = growth.most_slots(self.method, self.model, self.rows, draws, self.planned)
        # A method that tolerates nothing counts rows that wanted a cluster of their own.
        capacity = more_slots(old, most, float(draws.overflow.mean()) / (self.tolerance or 0.1))
        self.barrier = barrier if capacity == old else ""
        if self.barrier:
            return False
        self.has_grown = True
        self._warn_once(draws, capacity)
        self.method = self.method.replace(capacity=capacity)
        switch = self.automatic and isinstance(self.method, Blocked) and integrates_out(self.model)
        if switch and capacity > MOST_BLOCKED_SLOTS:
            self.method = Collapsed(capacity)
            # What the old method tolerated must not count against the new, which tolerates none.
            self.draws = [each.replace(overflow=0 * each.overflow) for each in self.draws]
        self.state = _grown(self.keys, self.state, self.model, capacity)
        self.draws = [jax.device_get(_padded(each, self.model, capacity)) for each in self.draws]
        self.labels = [
            np.where(part == old - 1, np.int16(capacity - 1), part) for part in self.labels
        ]
        return True

    def _warn_once(self, draws: Draws, capacity: int) -> None:
        if not self.has_warned and (doubt := growth.doubt(self.rows, draws, capacity)):
            self.has_warned = True
            warn(doubt)

    def _shortage(self) -> str:
        if not self.barrier:
            return ""
        overflow = sum(float(each.overflow.sum()) for each in self.draws)
        binding = overflow > 2 * self.tolerance * max(len(self.keys) * self.planned, 100)
        return f"at {self.state.capacity:,}: {self.barrier}" if binding else ""

    def _keep(self, piece: tuple[Draws, Any]) -> None:
        draws, labels = piece
        if self.has_grown:
            self._warn_once(draws, self.state.capacity)
        wanted = labels[:, -self.num_draws % self.label_stride :: self.label_stride]
        self.labels.append(wanted.copy())
        self.draws.append(draws)

    def _make_room(self, num_draws: int) -> None:
        """Thin the labels by a power of two, so that they do not outweigh everything else."""
        self.planned = self.num_draws + num_draws
        most = max(_MOST_LABELS // (len(self.rows) * len(self.keys)), 4)
        stride = 1 << max(math.ceil(math.log2(self.planned / most)), 0)
        if stride > self.label_stride:
            self.labels = [part[:, :: stride // self.label_stride] for part in self.labels]
            self.label_stride = stride

    def _run_traced(self, num_warmup: int, num_draws: int, thin: int) -> None:
        def phase(state: ChainState, plan: Array) -> tuple[ChainState, Any]:
            inputs = self.method, self.model, self.rows, self.keys, state
            state, draws, labels = _advance_traced(*inputs, plan[0], plan[1], num_draws)
            return state, (draws, labels)

        plans = jnp.array([[1, num_warmup], [num_draws, thin]], jnp.int32)
        self.state, kept = lax.scan(phase, self.state, plans)
        self._keep(jax.tree.map(lambda leaf: leaf[1], kept))


def _run_apart(method: Gibbs, rows: Rows) -> bool:
    """Whether chains get a thread each. A `vmap` uses one core, but shares small steps' cost."""
    assert method.capacity is not None
    is_large = isinstance(method, Blocked) and len(rows) * method.capacity >= 2**14
    return is_large and jax.default_backend() == "cpu"


@jax.jit
def _one_chain(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index][None], tree)


def _chunk_size(rows: Rows) -> int:
    return int(np.clip(2**21 // len(rows), 4, 100))


def _start_chains(
    method: Gibbs, key: Array, model: Mixture, rows: Any, num_warmup: Any, count: int
) -> tuple[Array, Any]:
    keys = jax.random.split(key, (2, count))
    states = jax.vmap(lambda key: start(method, key, model, rows))(keys[1])
    return keys[0], states.replace(num_warmup=states.sweep + num_warmup)


@jax.jit(static_argnums=3)
def _grown(keys: Array, states: ChainState, model: Mixture, capacity: int) -> ChainState:
    def chain(key: Array, state: ChainState) -> ChainState:
        return grown(jax.random.fold_in(key, 2**31 + capacity), state, model, capacity)

    return jax.vmap(chain)(keys, states)


@jax.jit(static_argnums=2)
def _padded(draws: Draws, model: Mixture, capacity: int) -> Draws:
    return draws.padded(model.weights, capacity)


def _advance(
    method: Gibbs,
    model: Mixture,
    rows: Rows,
    keys: Array,
    states: ChainState,
    count: Array,
    thin: Array,
    size: int,
) -> tuple[ChainState, Draws, Array]:
    """`count` draws of each chain, `thin` sweeps apart, in buffers [chains, size, ...]."""

    def record(key: Array, state: ChainState, overflow: Array) -> tuple[Draws, Array]:
        sizes, atoms = cluster_sizes(state.labels, state.capacity), state.atoms
        if isinstance(model.weights, Dependent):
            # Far from the data the last slot has all the weight, which its few rows must not steer.
            fresh = model.components.given(state.component_values).sample_atom(key)
            atoms = jax.tree.map(lambda old, new: old.at[-1].set(new), atoms, fresh)
        draw = Draws(sizes, atoms, state.weights, state.component_values, overflow)
        return draw, state.labels.astype(jnp.int16)

    def chain(key: Array, state: ChainState) -> tuple[ChainState, Draws, Array]:
        def sweep(index: Array, carry: Any) -> Any:
            state, kept = carry
            step_key = jax.random.fold_in(unrolled(key), state.sweep)
            state, info = method._step(step_key, state, model, rows)
            # Each sweep overwrites its draw's place, so the last of every `thin` is what stays.
            place = index // thin
            new = record(jax.random.fold_in(step_key, 2**31), state, info.overflow)
            return state, jax.tree.map(
                lambda old, new: lax.dynamic_update_index_in_dim(old, new, place, 0), kept, new
            )

        shapes = jax.eval_shape(record, key, state, jnp.int32(0))
        empty = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), shapes)
        state, kept = lax.fori_loop(jnp.int32(0), count * thin, sweep, (state, empty))
        return state, kept[0], kept[1]

    return jax.vmap(chain)(keys, states)


def _advance_on_host(method: Gibbs, rows: Rows) -> Any:
    # The quicker compiler can halve the speed of the rounds that covariates bring.
    return tuned_jit(_advance, rows.x is None or not _run_apart(method, rows), static_argnums=7)


_advance_traced = tuned_jit(_advance, False, static_argnums=7)
