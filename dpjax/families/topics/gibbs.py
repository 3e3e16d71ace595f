"""The topic model's inference method, with its public single steps."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.compiling import tuned_jit
from dpjax.core.pytree import Pytree, is_concrete, require_size, static
from dpjax.core.threefry import unrolled
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.model import MOST_TOPICS, TopicModel, TopicState
from dpjax.families.topics.sweep import EXACT, TopicInfo, seed, stage_of, sweep
from dpjax.families.topics.top_level import num_reserved


class TopicGibbs(Pytree):
    """Blocked Gibbs sampling: all topics and proportions at once, then all tokens at once.

    Args:
        capacity: the components for topics; by default about 1.4 times `num_seeds`, and 24 more.
        num_seeds: the topics to start from; by default the cube root of the number of tokens, up to
            128. Topics die more readily than they are born, so err on the high side.
    """

    capacity: int | None = static(default=None)
    num_seeds: int | None = static(default=None)

    def __post_init__(self) -> None:
        for name, least in ("capacity", 2), ("num_seeds", 1):
            if (size := getattr(self, name)) is not None:
                self._assign(**{name: require_size(name, size, least, MOST_TOPICS)})

    def init(
        self, key: Array, model: TopicModel, y: Any, x: Any = None, *, num_rough: int = 150
    ) -> TopicState:
        """A starting state: seed topics, after `num_rough` approximate sweeps."""
        corpus, x = _read(model, y, x)
        begin = tuned_jit(_init, is_concrete(key, model, corpus, x), static_argnums=(4, 5))
        sizes = self._sizes(model, corpus)
        return begin(key, model, corpus, x, *sizes, require_size("num_rough", num_rough))

    def step(
        self, key: Array, state: TopicState, model: TopicModel, y: Any, x: Any = None
    ) -> tuple[TopicState, TopicInfo]:
        """One exact sweep. Passing y as a `Corpus` saves reading the counts at every step."""
        corpus, x = _read(model, y, x)
        if jnp.shape(state.labels) != (corpus.num_tokens,):
            raise ValueError(
                f"the state has labels of shape {list(jnp.shape(state.labels))}, but y has "
                f"{corpus.num_tokens:,} tokens; step one chain on the data that init was given"
            )
        step = tuned_jit(_step, is_concrete(key, state, model, corpus, x))
        return step(key, state, model, corpus, x)

    def _sizes(self, model: TopicModel, corpus: Corpus) -> tuple[int, int]:
        """The capacity and the number of seeds, with the defaults settled."""
        reserved = num_reserved(model.weights)
        seeds = self.num_seeds or min(math.ceil(corpus.num_tokens ** (1 / 3)), 128)
        wanted = 16 * math.ceil((1.4 * seeds + 24 + 3 * reserved) / 16)
        most = max(model._most_topics(corpus.num_documents), 16)
        capacity = model._checked_capacity(self.capacity or min(wanted, most), corpus.num_documents)
        room = capacity - reserved - 1
        if self.num_seeds is not None and self.num_seeds > room:
            raise ValueError(f"{capacity} components hold at most {room} seeds; raise the capacity")
        return capacity, self.num_seeds or min(seeds, math.ceil(0.7 * room))


def _read(model: TopicModel, y: Any, x: Any) -> tuple[Corpus, Any]:
    if not isinstance(model, TopicModel):
        raise TypeError(f"the model must be a dpjax.TopicModel; got {type(model).__name__}")
    return model._read(y, x, fitted=True)


def _init(
    key: Array, model: TopicModel, corpus: Corpus, x: Any, capacity: int, seeds: int, count: Array
) -> TopicState:
    seed_key, sweep_key = jax.random.split(unrolled(key))

    def rough(number: Array, state: TopicState) -> TopicState:
        key = jax.random.fold_in(sweep_key, number)
        return sweep(key, state, model, corpus, x, stage_of(number, count))[0]

    return lax.fori_loop(0, count, rough, seed(seed_key, model, corpus, x, capacity, seeds))


def _step(
    key: Array, state: TopicState, model: TopicModel, corpus: Corpus, x: Any
) -> tuple[TopicState, TopicInfo]:
    return sweep(unrolled(key), state, model, corpus, x, jnp.int32(EXACT))
