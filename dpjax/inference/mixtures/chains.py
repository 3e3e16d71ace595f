"""A mixture's Markov chain, as the driver takes it."""

import functools
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.components.program.marginal import ProgramBySubject
from dpjax.components.subjects import BySubject, for_rows, row_labels
from dpjax.core.backend import DEVICE_ENTRIES, on_cpu
from dpjax.core.status import StatusError
from dpjax.data.rows import Rows
from dpjax.inference.driver import Chains, Kernel, Layout, next_capacity
from dpjax.inference.mixtures import growth
from dpjax.inference.mixtures.gibbs import grown
from dpjax.inference.mixtures.method import start
from dpjax.inference.mixtures.named import MOST_BLOCKED_CAPACITY, Collapsed
from dpjax.mixture import Mixture
from dpjax.moves import Hamiltonian
from dpjax.moves.base import applies
from dpjax.moves.defaults import collapses
from dpjax.moves.state import ChainState
from dpjax.posterior.draws import Draws
from dpjax.posterior.fit import NUM_PROBES
from dpjax.posterior.prediction import log_prob_draws

_MOST_LABELS, _MOST_OWN_VALUES = 2**24, 2**29


class MixtureKernel(Kernel):
    """A sweep reports its overflow, and a draw's snapshot is its labels.

    Attributes:
        automatic: whether `infer` chose the method, and so may change it.
    """

    model: Mixture
    data: Rows
    automatic: bool
    num_warmup: int = 0

    keeps_last: ClassVar = False
    records_warmup: ClassVar = True

    def start(self, keys: Array) -> ChainState:
        one = functools.partial(start, self.method, model=self.model, rows=self.data)
        states = jax.vmap(one)(keys) if self.layout == "vmap" else jax.lax.map(one, keys)
        return states.replace(num_warmup=states.sweep + self.num_warmup)

    def step(self, key: Array, number: Array, state: ChainState, report: Any) -> tuple[Any, Any]:
        state, info = self.method._step(key, state, self.model, self.data)
        return state, info.overflow

    def record(self, key: Array, state: ChainState, report: Array) -> tuple[Draws, Array]:
        sizes, atoms = state.sizes, state.atoms
        if self.model.weights.varies_with_x and not isinstance(self.model.components, BySubject):
            # Far from the data the last atom has all the weight, which its few rows must not steer.
            # Subjects keep it, since their own predictions read it.
            fresh = self.model.components.given(state.component_values).sample_atom(key)
            atoms = jax.tree.map(lambda old, new: old.at[-1].set(new), atoms, fresh)
        draw = Draws(sizes, atoms, state.weights, state.component_values, report)
        return draw, row_labels(self.model.components, self.data, state.labels).astype(jnp.int16)

    @property
    def rows(self) -> Rows:
        """`data` holds the subjects, if there are any."""
        part = self.model.components
        return part.panel.rows if isinstance(part, BySubject) else self.data

    @property
    def blank_report(self) -> Any:
        return np.int32(0)

    @property
    def layout(self) -> Layout:
        # On a CPU a `vmap` of chains is no quicker, takes one core, and compiles for longer.
        if on_cpu():
            return "threads"
        # A chain that keeps an accelerator busy by itself would only multiply its memory.
        entries = len(self.rows) * self.method.capacity * self.rows.num_columns
        return "map" if entries > DEVICE_ENTRIES else "vmap"

    @property
    def tuned(self) -> bool:
        # The quicker compiler can halve the speed of the moves that covariates bring.
        return self.data.x is None or applies(Hamiltonian(), self.model)

    @property
    def has_small_steps(self) -> bool:
        return len(self.rows) * self.method.capacity <= 2 ** (20 if self.tuned else 17)

    @property
    def block_size(self) -> int:
        return int(np.clip(2**21 // len(self.rows), 4, 100))

    @property
    def tolerance(self) -> float:
        return self.method._tolerance(self.model, len(self.data))

    def follow_up(self, draws: Draws) -> Any:
        probes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((NUM_PROBES, *leaf.shape[1:]), leaf.dtype),
            (self.rows.y, self.rows.x),
        )
        return log_prob_draws.traced(
            self.model.replace(components=for_rows(self.model.components)), draws, *probes
        )

    def make_room(self, chains: Chains) -> int:
        if isinstance(part := self.model.components, ProgramBySubject):
            entries = len(self.data) * part.inner.plan.size("subject") * chains.num_chains
            if entries * chains.planned > _MOST_OWN_VALUES:
                raise ValueError(
                    f"the subjects' parameters would take over {_MOST_OWN_VALUES:,} numbers; keep "
                    f"at most {_MOST_OWN_VALUES // entries:,} draws a chain, with a larger thin"
                )
        most = max(_MOST_LABELS // (len(self.rows) * chains.num_chains), 4)
        return 1 << max(math.ceil(math.log2(chains.planned / most)), 0)

    def capacity_wanted(self, chains: Chains, state: ChainState, draws: Draws) -> int | None:
        tolerance, old = self.tolerance, state.capacity
        # A short block must not grow on one chance event.
        if draws.overflow.sum() <= tolerance * max(draws.overflow.size, 100) or state.status.any():
            return None
        most, barrier = growth.capacity_bound(
            self.method, self.model, self.data, draws, chains.planned
        )
        # A method that tolerates nothing counts rows that wanted a cluster of their own.
        capacity = next_capacity(old, most, float(draws.overflow.mean()) / (tolerance or 0.1))
        if capacity > old:
            return capacity
        overflow = draws.overflow.sum() + sum(each.overflow.sum() for each, _ in chains.kept)
        allowed = 2 * tolerance * max(chains.num_chains * chains.planned, 100)
        if overflow > allowed and not chains.num_warmup:
            raise StatusError(f"the truncation level was too low at {old:,}: {barrier}")
        return None

    def resized(self, capacity: int) -> Self:
        switch = self.automatic and not self.method._is_sequential and collapses(self.model)
        if switch and capacity > MOST_BLOCKED_CAPACITY:
            return self.replace(method=Collapsed(capacity))
        return self.replace(method=self.method.replace(capacity=capacity))

    def grown(self, keys: Array, state: ChainState) -> ChainState:
        state = _grown(keys, state, self.model, self.method.capacity)
        return self.method._counting(state, self.model, self.data)

    def padded(self, kept: tuple[Draws, Any], old: Self) -> tuple[Draws, Any]:
        (draws, labels), capacity = kept, self.method.capacity
        if type(self.method) is not type(old.method):
            # What the old method tolerated must not count against the new, which tolerates none.
            draws = draws.replace(overflow=0 * draws.overflow)
        labels = np.where(labels == old.method.capacity - 1, np.int16(capacity - 1), labels)
        return _padded(draws, self.model, capacity), labels

    def doubt(self, draws: Draws) -> str:
        return growth.doubt(self.data, draws, self.method.capacity)


@jax.jit(static_argnums=3)
def _grown(keys: Array, states: ChainState, model: Mixture, capacity: int) -> ChainState:
    def chain(key: Array, state: ChainState) -> ChainState:
        return grown(jax.random.fold_in(key, 2**31 + capacity), state, model, capacity)

    return jax.vmap(chain)(keys, states)


@jax.jit(static_argnums=2)
def _padded(draws: Draws, model: Mixture, capacity: int) -> Draws:
    return draws.padded(model.weights, capacity)
