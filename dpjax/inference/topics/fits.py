"""What `infer` and `extend` do with a `TopicModel`."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.compiling import compiling, hasty_jit, tuned_jit
from dpjax.core.pytree import is_concrete, on_device
from dpjax.core.status import Status
from dpjax.core.threefry import unrolled
from dpjax.data.labels import columns_of, require_rows_in_step
from dpjax.inference.driver import Chains, joined
from dpjax.inference.fitting import Options, extend_fit, fit_model
from dpjax.inference.topics.gibbs import TopicGibbs
from dpjax.inference.topics.sweep import seed, stage_of, sweep
from dpjax.models.topics.corpus import Corpus
from dpjax.models.topics.model import TopicModel, TopicState
from dpjax.posterior.topics import TopicFit

_CHUNK = 16
_MOST_KEPT, _MOST_LABELS = 32, 2**26


@fit_model.register(TopicModel)
def _fit(model: TopicModel, key: Array, y: Any, x: Any, options: Options) -> TopicFit:
    num_chains, num_warmup, num_draws, thin = options.sizes(1, 200, 100)
    method = TopicGibbs() if options.method in (None, "blocked") else options.method
    if not isinstance(method, TopicGibbs):
        raise ValueError(f'a topic model takes "blocked" or inference.TopicGibbs; got {method!r}')
    if options.mask is not None:
        raise ValueError("a topic model takes no mask; set the counts to leave out to 0")
    require_rows_in_step(y=y, x=x)
    corpus, x = on_device(model._read(y, x, fitted=True))
    on_host, num_rough = is_concrete(key, model, corpus, x), 3 * num_warmup // 4
    begin = hasty_jit(_begin, on_host, static_argnums=(4, 5, 6))
    inputs = key, model, corpus, x, *method._sizes(model, corpus), num_chains
    if on_host:
        with compiling() as ahead:
            plan = np.zeros(4, np.int32)
            ahead(_advance_on_host, model, corpus, x, *ahead(begin, *inputs), plan, _CHUNK)
    keys, state = begin(*inputs)
    chains = _Chains(model, corpus, x, keys, state, thin, num_rough)
    chains.run(num_warmup, num_draws, thin, options.progress)
    return chains.finished().replace(_words=columns_of(y))


@extend_fit.register(TopicFit)
def _extend(fit: TopicFit, num_draws: int, progress: bool | None) -> TopicFit:
    if not is_concrete(fit) or np.ndim(fit.status):
        raise ValueError("extend takes one topic fit, outside jit and vmap")
    draws, kept = jax.device_get((fit.draws, fit.kept))
    chains = _Chains(fit.model, fit.corpus, fit.x, fit.keys, fit.state, fit.thin)
    chains.done, chains.stride, chains.draws = int(fit.num_sweeps), fit.stride, [draws]
    chains.kept = [_column(kept, index) for index in range(kept.status.shape[1])]
    chains.run(0, num_draws, fit.thin, progress)
    return chains.finished().replace(_words=fit._words)


@dataclasses.dataclass
class _Chains(Chains):
    """Chains in progress.

    Attributes:
        done: the sweeps so far.
        draws: chunks of the numbers that are recorded for every draw.
        kept: the whole state at every `stride`-th draw.
    """

    model: TopicModel
    corpus: Corpus
    x: Any
    keys: Array
    state: TopicState
    thin: int
    num_rough: int = 0
    done: int = 0
    stride: int = 1
    planned: int = 0
    draws: list[Any] = dataclasses.field(default_factory=list)
    kept: list[TopicState] = dataclasses.field(default_factory=list)

    @property
    def num_draws(self) -> int:
        return sum(chunk["overflow"].shape[1] for chunk in self.draws)

    def _make_room(self, num_draws: int) -> None:
        self.planned = self.num_draws + num_draws
        most = max(min(_MOST_KEPT, _MOST_LABELS // self.corpus.num_tokens) // len(self.keys), 2)
        while self.planned // self.stride > most:
            self.stride, self.kept = 2 * self.stride, self.kept[1::2]

    def _chunk_size(self) -> int:
        return _CHUNK

    def _draws_at_once(self) -> int:
        return min(_CHUNK, self.stride - self.num_draws % self.stride)

    def _warm_up(self, count: int) -> None:
        state, piece = self._advanced(count, 1)
        if self._ran_out(state, piece) and self.done > self.num_rough:
            self._grow(piece)

    def _ran_out(self, state: TopicState, piece: Any) -> bool:
        so_far = np.hstack([chunk["overflow"] for chunk in (*self.draws, piece)])
        binding = self._binds(piece["overflow"]) or self._binds(so_far)
        return binding and not np.asarray(state.status).any()

    def _keep(self, piece: Any) -> None:
        self.draws.append(piece)
        if self.num_draws % self.stride == 0:
            self.kept.append(_compact(jax.device_get(self.state)))

    def finished(self) -> TopicFit:
        xp: Any = np if is_concrete(self.state) else jnp
        draws = joined(self.draws)
        kept = jax.tree.map(lambda *leaves: xp.stack(leaves, 1), *self.kept)
        status = xp.bitwise_or.reduce(xp.asarray(self.state.status))
        status |= self._binds(draws["overflow"], 2) * np.int32(Status.SLOTS_FULL.value)
        arrays = draws, kept, self.state, self.keys, np.int32(self.done), status
        fields: Any = *on_device(arrays), self.thin, self.stride
        return TopicFit(self.model, self.corpus, self.x, *fields)

    def _binds(self, overflow: Any, margin: int = 1) -> Any:
        """Whether the spare slot holds too many tokens, beyond a chance event."""
        allowed = 0.02 * max(overflow.size, 100) + 1e-4 * self.corpus.num_tokens * overflow.size
        return overflow.sum(dtype=float) > margin * allowed

    def _advanced(self, count: int, thin: int) -> tuple[TopicState, Any]:
        """The chains move on even if the slots were too few; that counts as further warm-up."""
        plan = np.array([self.done, count, thin, self.num_rough], np.int32)
        inputs = self.model, self.corpus, self.x, self.keys, self.state
        self.state, draws = _advance_on_host(*inputs, plan, _CHUNK)
        self.done += count * thin
        return self.state, jax.tree.map(lambda leaf: np.asarray(leaf)[:, :count], draws)

    def _grow(self, piece: Any) -> bool:
        old, most = self.state.capacity, self.model._most_slots(self.corpus.num_documents)
        capacity = min(16 * math.ceil(1.5 * old / 16), most)
        if capacity <= old:
            return False
        self.state = _grown(self.model, self.state, capacity)
        self.kept = [_compact(jax.device_get(_grown(self.model, s, capacity))) for s in self.kept]
        return True

    def _shortage(self) -> str:
        most = self.model._most_slots(self.corpus.num_documents)
        is_final = self.state.capacity >= most and self.num_draws == self.planned
        if not is_final or not self._binds(joined(self.draws)["overflow"], 2):
            return ""
        return (
            f"at {most:,} topics, the most for so many documents and words; raise the smoothing, "
            "lower the top level's concentration, or drop rare words"
        )

    def _run_traced(self, num_warmup: int, num_draws: int, thin: int) -> None:
        plans = [[0, 1, num_warmup, self.num_rough]] + [
            [num_warmup + done * self.thin, min(self.stride, num_draws - done), self.thin, 0]
            for done in range(0, num_draws, self.stride)
        ]

        def turn(state: TopicState, plan: Array) -> tuple[TopicState, Any]:
            inputs = self.model, self.corpus, self.x, self.keys, state
            state, draws = _advance(*inputs, plan, self.stride)
            return state, (_compact(state), draws)

        def by_draw(leaf: Array) -> Array:
            by_chain = leaf[1:].swapaxes(0, 1)
            return by_chain.reshape(len(self.keys), -1, *leaf.shape[3:])[:, :num_draws]

        self.state, (kept, draws) = lax.scan(turn, self.state, jnp.array(plans, jnp.int32))
        self.done, self.draws = num_warmup + num_draws * self.thin, [jax.tree.map(by_draw, draws)]
        kept = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), kept)
        self.kept = [_column(kept, index + 1) for index in range(num_draws // self.stride)]


def _column(states: TopicState, index: int) -> TopicState:
    return jax.tree.map(lambda leaf: leaf[:, index], states)


def _compact(state: TopicState) -> TopicState:
    return state.replace(labels=state.labels.astype(np.int16))


def _begin(
    key: Array, model: TopicModel, corpus: Corpus, x: Any, capacity: int, seeds: int, count: int
) -> tuple[Array, TopicState]:
    keys = jax.random.split(key, (2, count))
    states = lax.map(lambda key: seed(unrolled(key), model, corpus, x, capacity, seeds), keys[1])
    return keys[0], states


@jax.jit(static_argnums=2)
def _grown(model: TopicModel, states: TopicState, capacity: int) -> TopicState:
    grown = jax.vmap(lambda each: each.grown(model.weights, capacity))(states.popularity)
    return states.replace(popularity=grown)


def _advance(
    model: TopicModel,
    corpus: Corpus,
    x: Any,
    keys: Array,
    states: TopicState,
    plan: Array,
    size: int,
) -> tuple[TopicState, Any]:
    """Some draws of each chain, in buffers [chains, size, ...].

    Args:
        plan: the sweeps so far, the draws to make, the sweeps for each, and all the rough sweeps.
    """
    done, count, thin, num_rough = plan

    def chain(inputs: tuple[Array, TopicState]) -> tuple[TopicState, Any]:
        def turn(index: Array, carry: Any) -> Any:
            key = jax.random.fold_in(unrolled(inputs[0]), done + index)
            state, info = sweep(key, carry[0], model, corpus, x, stage_of(done + index, num_rough))
            new = info._asdict() | {"values": state.values}
            # Each sweep overwrites its draw's place, so the last of every `thin` is what stays.
            return state, jax.tree.map(
                lambda old, new: old.at[index // thin].set(new), carry[1], new
            )

        blank = {"num_topics": jnp.int32(0), "overflow": jnp.int32(0), "log_likelihood": 0.0}
        empty = jax.tree.map(
            lambda leaf: jnp.zeros((size, *jnp.shape(leaf)), jnp.result_type(leaf)),
            blank | {"values": inputs[1].values},
        )
        return lax.fori_loop(jnp.int32(0), count * thin, turn, (inputs[1], empty))

    return lax.map(chain, (keys, states))


_advance_on_host = tuned_jit(_advance, True, static_argnums=6)
