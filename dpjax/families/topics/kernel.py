"""A topic model's Markov chain, as the driver takes it."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.status import StatusError
from dpjax.core.threefry import unrolled
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.model import TopicModel, TopicState
from dpjax.families.topics.sweep import TopicInfo, seed, stage_of, sweep
from dpjax.inference.driver import Chains, Kernel, Layout

_MOST_KEPT, _MOST_LABELS = 32, 2**26


class TopicKernel(Kernel):
    """A draw is a few numbers, and its snapshot is the whole state.

    Attributes:
        data: the tokens, and the documents' x.
        num_rough: the sweeps before the first exact one.
    """

    model: TopicModel
    data: tuple[Corpus, Any]
    num_rough: int = 0

    records_warmup: ClassVar = True

    def start(self, keys: Array) -> TopicState:
        fixed = self.model, *self.data, self.method.capacity, self.method.num_seeds
        return lax.map(lambda key: seed(unrolled(key), *fixed), keys)

    def step(self, key: Array, number: Array, state: TopicState, report: Any) -> tuple[Any, Any]:
        return sweep(key, state, self.model, *self.data, stage_of(number, self.num_rough))

    def record(self, key: Array, state: TopicState, report: TopicInfo) -> tuple[Any, TopicState]:
        compact = state.replace(labels=state.labels.astype(jnp.int16))
        return report._asdict() | {"values": state.values}, compact

    @property
    def blank_report(self) -> TopicInfo:
        return TopicInfo._make(np.zeros((), kind) for kind in ("i4", "i4", jnp.result_type(float)))

    @property
    def layout(self) -> Layout:
        return "map"

    @property
    def block_size(self) -> int:
        return 16

    def tolerated(self, num_draws: int) -> float:
        """The tokens that the spare topic may hold over so many draws, chance events included."""
        return 0.02 * max(num_draws, 100) + 1e-4 * self.data[0].num_tokens * num_draws

    def make_room(self, chains: Chains) -> int:
        most = min(_MOST_KEPT, _MOST_LABELS // self.data[0].num_tokens) // chains.num_chains
        return 1 << (chains.planned // (max(most, 2) + 1)).bit_length()

    def capacity_wanted(self, chains: Chains, state: TopicState, draws: Any) -> int | None:
        latest = draws["overflow"]
        so_far = np.hstack([*(each["overflow"] for each, _ in chains.kept), latest])
        binding = any(each.sum() > self.tolerated(each.size) for each in (latest, so_far))
        is_rough = chains.num_sweeps + latest.shape[1] <= self.num_rough
        if not binding or is_rough or state.status.any():
            return None
        most = self.model._most_topics(self.data[0].num_documents)
        if state.capacity < most:
            return min(16 * math.ceil(1.5 * state.capacity / 16), most)
        spoiled = so_far.sum() > 2 * self.tolerated(chains.num_chains * chains.planned)
        if spoiled and not chains.num_warmup:
            raise StatusError(
                f"the truncation level was too low at {most:,} topics, the most for so many "
                "documents and words; raise the smoothing, lower the top level's concentration, or "
                "drop rare words"
            )
        return None

    def resized(self, capacity: int) -> Self:
        return self.replace(method=self.method.replace(capacity=capacity))

    def grown(self, keys: Array, state: TopicState) -> TopicState:
        return _grown(self.model, state, self.method.capacity)

    def padded(self, kept: Any, old: Self) -> Any:
        return kept[0], _grown(self.model, kept[1], self.method.capacity)


@jax.jit(static_argnums=2)
def _grown(model: TopicModel, states: TopicState, capacity: int) -> TopicState:
    def grown(top_level: Any) -> Any:
        return top_level.grown(model.weights, capacity)

    for _ in range(states.status.ndim):
        grown = jax.vmap(grown)
    return states.replace(top_level=grown(states.top_level))
