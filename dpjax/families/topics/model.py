"""The hierarchical Dirichlet process topic model (Teh, Jordan, Beal and Blei 2006)."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.compiling import tuned_jit
from dpjax.core.keys import read_key
from dpjax.core.pytree import Pytree, is_concrete, require_size, static
from dpjax.core.status import Status, checked, flag, flag_invalid
from dpjax.core.threefry import unrolled
from dpjax.core.variates import open_uniform
from dpjax.distributions import Gamma
from dpjax.distributions.learnable import POSITIVE, Learnable, Values
from dpjax.families.topics.corpus import MOST_TOKENS, Corpus
from dpjax.families.topics.tokens import cell, draw_parameters
from dpjax.families.topics.top_level import (
    TopLevel,
    TopWeights,
    num_reserved,
    periods,
    read_times,
)
from dpjax.weights.pitman_yor import Dirichlet

MOST_TOPICS = 1024
MOST_CELLS = 2**28


class TopicState(Pytree):
    """What a chain carries. Topics and proportions are drawn afresh from it at every sweep.

    Attributes:
        labels: each token's component, shape [N].
        top_level: the top level's weights and learned hyperparameters.
        own_values: the learned `concentration` and `smoothing`.
        status: failure flags; see `dpjax.check`.
    """

    labels: Array
    top_level: TopWeights
    own_values: Values
    status: Array

    @property
    def popularity(self) -> TopWeights:
        """`top_level`, under its name in version 0.1."""
        return self.top_level

    @property
    def capacity(self) -> int:
        return self.top_level.log_weights.shape[-1]

    @property
    def values(self) -> Values:
        """Every learned hyperparameter; the top level's have the prefix `top_`."""
        return self.own_values | {f"top_{k}": v for k, v in self.top_level.top.values.items()}


class TopicLatent(TopicState):
    """A simulation's truth: a state, with `topics` [K, V] and documents' `proportions` [D, K]."""

    topics: Array
    proportions: Array


class TopicModel(Learnable):
    """Documents mix topics from one shared, unbounded set; a row is a document's word counts.

    Topics are Dirichlet(`smoothing`) over the vocabulary, and have top-level weights beta. A
    document's proportions are DP(`concentration`, beta). A distribution in place of a number is its
    prior, and by default every hyperparameter is learned.

    Args:
        vocabulary_size: the number V of words, which are y's columns.
        weights: the top level. `Dirichlet` or `PitmanYor` serves all documents alike. With
            `SpatialGamma`, x is each document's time and beta is that time's.

    Example:
        >>> import dpjax as dp
        >>> model = dp.TopicModel(50, dp.weights.Dirichlet(2.0), 1.0, 0.1)
        >>> corpus, truth = model.simulate(0, 8, lengths=20)
        >>> corpus.num_tokens, truth.proportions.shape
        (160, (8, 256))
    """

    vocabulary_size: int = static()
    weights: Any = Dirichlet(Gamma(2.0, 0.5))
    concentration: Any = Gamma(1.0, 0.1)
    smoothing: Any = Gamma(1.0, 10.0)

    domains: ClassVar = {"concentration": POSITIVE, "smoothing": POSITIVE}

    def __post_init__(self) -> None:
        self._assign(vocabulary_size=require_size("vocabulary_size", self.vocabulary_size))
        if not isinstance(self.weights, TopLevel):
            raise TypeError(
                "a topic model's weights must be Dirichlet, PitmanYor or SpatialGamma; "
                f"got {type(self.weights).__name__}"
            )
        super().__post_init__()
        if any(map(self._shape_of, self.domains)):
            raise ValueError("concentration and smoothing take single numbers; vmap over several")

    def simulate(
        self, key: Array, num_rows: int, x: Any = None, *, lengths: Any = 100, capacity: int = 256
    ) -> tuple[Corpus, TopicLatent]:
        """`num_rows` documents from the prior, and the truth behind them.

        Args:
            lengths: the tokens in a document: one number, or one for each.
            capacity: the components for topics. It is an error if tokens reach the last.

        Returns:
            The tokens, and a truth with `topics` [K, V] and `proportions` [`num_rows`, K].
        """
        count, sizes = require_size("num_rows", num_rows), np.asarray(lengths)
        if sizes.dtype.kind not in "iu" or sizes.shape not in ((), (count,)) or sizes.min() < 0:
            raise ValueError(f"lengths must be one integer of at least 0, or {count} of them")
        sizes = np.broadcast_to(sizes, count)
        total = require_size("the number of tokens", int(sizes.sum(dtype=float)), 1, MOST_TOKENS)
        documents = np.repeat(np.arange(count, dtype=np.int32), sizes)
        statics = self.vocabulary_size, int(sizes.max()), total
        arrays: tuple[Any, Any, Any] = documents, 0 * documents, sizes.astype(np.int32)
        blank = Corpus(*arrays, *statics)
        x = read_times(self.weights, x, count, fitted=True)
        simulate = tuned_jit(_simulate, is_concrete(self, key, x), static_argnums=4)
        return checked(
            simulate(self, read_key(key), blank, x, self._checked_capacity(capacity, count))
        )

    def _read(self, y: Any, x: Any, *, fitted: bool) -> tuple[Corpus, Any]:
        """The tokens of documents y, and their checked x."""
        corpus = Corpus.of(y, self.vocabulary_size, len(x) if np.ndim(x) else None)
        if fitted and not corpus.num_tokens:
            raise ValueError("y holds no tokens; at least one count must be positive")
        return corpus, read_times(self.weights, x, corpus.num_documents, fitted)

    def _most_topics(self, num_documents: int) -> int:
        return min(MOST_TOPICS, MOST_CELLS // (num_documents + self.vocabulary_size))

    def _checked_capacity(self, capacity: Any, num_documents: int) -> int:
        least = 2 + num_reserved(self.weights)
        if require_size("capacity", capacity, least, MOST_TOPICS) > self._most_topics(
            num_documents
        ):
            raise ValueError(
                f"(documents + words) times capacity may be at most {MOST_CELLS:,}; drop rare "
                "words, join short documents or lower the capacity"
            )
        return int(capacity)


def draw_from_rows(uniforms: Array, probabilities: Array, rows: Array) -> Array:
    """For each of `rows` [N], a column drawn from that row of `probabilities`, by bisection."""
    width = probabilities.shape[1]
    through = lax.cummax(jnp.where(probabilities > 0, jnp.cumsum(probabilities, 1), 0), 1)
    targets = uniforms * through[rows, -1]

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) // 2
        below = cell(through, rows, middle) < targets
        return jnp.where(below, middle + 1, bounds[0]), jnp.where(below, bounds[1], middle)

    return lax.fori_loop(0, width.bit_length(), halve, (0 * rows, 0 * rows + width - 1))[0]


def _simulate(
    model: TopicModel, key: Array, blank: Corpus, x: Any, capacity: int
) -> tuple[Corpus, TopicLatent]:
    value_key, top_key, parameter_key, token_key = jax.random.split(unrolled(key), 4)
    values = model.draw_values(value_key)
    given, top_level = model.given(values), TopWeights.prior(model.weights, top_key, x, capacity)
    rows = periods(model.weights, x, blank.num_documents)
    priors = given.concentration * jnp.exp(top_level.log_weights[rows])
    smoothing = jnp.full((model.vocabulary_size, capacity), given.smoothing, float)
    proportions, by_word = draw_parameters(parameter_key, priors, smoothing)
    topics, uniforms = by_word.T, open_uniform(token_key, (2, blank.num_tokens))
    labels = draw_from_rows(uniforms[0], proportions, blank.documents)
    words = draw_from_rows(uniforms[1], topics, labels)
    status = flag_invalid(model) | flag(jnp.any(labels == top_level.spare), Status.SLOTS_FULL)
    latent = TopicLatent(labels, top_level, values, status, topics, proportions)
    return blank.replace(words=words), latent
