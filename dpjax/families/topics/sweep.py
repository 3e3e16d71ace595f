"""One sweep of the topic model's blocked Gibbs sampler, and the rough sweeps that start it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.core.status import Status, flag, flag_invalid
from dpjax.core.tables import draw_tables
from dpjax.core.variates import open_uniform
from dpjax.data.rows import cluster_sizes
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.merging import merge_topics
from dpjax.families.topics.model import TopicModel, TopicState
from dpjax.families.topics.tokens import cell, draw_labels, draw_parameters
from dpjax.families.topics.top_level import TopWeights, num_reserved, periods

HELD, ROUGH, MERGING, EXACT = range(4)
"""The stages of a chain. Only the last has the posterior as its invariant law."""


class TopicInfo(NamedTuple):
    """What a sweep reports, apart from its state.

    Attributes:
        num_topics: the components that hold tokens.
        overflow: the tokens in the spare topic, which stands for all those beyond the capacity.
        log_likelihood: of the tokens, given the sweep's topics and proportions.
    """

    num_topics: Array
    overflow: Array
    log_likelihood: Array


def seed(
    key: Array, model: TopicModel, corpus: Corpus, x: Any, capacity: int, count: int
) -> TopicState:
    """`count` topics, each holding one document, spread evenly through the corpus or its times.

    The other tokens have no label yet.
    """
    pick_key, top_key = jax.random.split(key)
    total, numbers = corpus.num_documents, jnp.arange(count, dtype=jnp.int32)
    picks = ((numbers + open_uniform(pick_key, (count,))) * (total / count)).astype(jnp.int32)
    picks = jnp.minimum(picks, total - 1) if x is None else jnp.argsort(x)[picks]
    indices = numbers + num_reserved(model.weights)
    labels = jnp.full(total, -1, jnp.int32).at[picks].max(indices)[corpus.documents]
    times = None if x is None else x[picks]
    top_level = TopWeights.seeded(model.weights, top_key, indices, times, capacity)
    return TopicState(labels, top_level, model.central_values(), flag_invalid(model))


def stage_of(number: Array, num_rough: Any) -> Array:
    """Hyperparameters and weights wait a third of the rough sweeps, for topics to form."""
    ends = [number >= num_rough, 3 * number < num_rough, number % 3 == 0]
    return jnp.select(ends, [EXACT, HELD, MERGING], ROUGH)


def sweep(
    key: Array, state: TopicState, model: TopicModel, corpus: Corpus, x: Any, stage: Array
) -> tuple[TopicState, TopicInfo]:
    """Hyperparameters and weights given the labels; then topics and proportions; then every label.

    Before the `EXACT` stage, each token instead takes its collapsed Gibbs draw as if no other token
    were moving (Newman et al. 2009), which costs a third as much and travels further.
    """
    merge_key, top_key, parameter_key, label_key = jax.random.split(key, 4)
    rows = periods(model.weights, x, corpus.num_documents)
    state = when(stage == MERGING, lambda s: merge_topics(merge_key, s, model, corpus, rows), state)
    by_document = real(corpus._by_document(state.labels, state.capacity))
    by_word = real(corpus._by_word(state.labels, state.capacity))
    state = when(
        stage > HELD,
        lambda state: _update_top(top_key, state, model, corpus, rows, by_document, by_word),
        state,
    )
    given = model.given(state.own_values)
    log_weights = state.top_level.log_weights[rows]
    # Tokens that the spare component took from times too far apart for one topic must move on.
    shapes = given.concentration * jnp.exp(log_weights) + by_document * (log_weights > -jnp.inf)
    totals = by_word.sum(0) + given.smoothing * model.vocabulary_size

    def exact() -> tuple[Array, ...]:
        drawn = draw_parameters(parameter_key, shapes, by_word + given.smoothing)
        return *drawn, jnp.full_like(state.labels, -1), jnp.zeros(corpus.num_tokens, float)

    def rough() -> tuple[Array, ...]:
        in_document = jnp.maximum(cell(shapes, corpus.documents, state.labels) - 1, 0)
        in_topic = cell(by_word, corpus.words, state.labels) - 1 + given.smoothing
        own = in_document * in_topic / (totals[state.labels] - 1)
        return shapes, (by_word + given.smoothing) / totals, state.labels, own

    labels, fits = draw_labels(label_key, corpus, *lax.cond(stage == EXACT, exact, rough))
    log_likelihood = jnp.log(fits).sum()
    sizes = cluster_sizes(labels, state.capacity)
    failed = (stage == EXACT) & ~jnp.isfinite(log_likelihood)
    state = state.replace(labels=labels, status=state.status | flag(failed, Status.NUMERICAL))
    num_topics = jnp.sum(sizes > 0, dtype=jnp.int32)
    return state, TopicInfo(num_topics, sizes[state.top_level.spare], log_likelihood)


def _update_top(
    key: Array,
    state: TopicState,
    model: TopicModel,
    corpus: Corpus,
    rows: Array,
    by_document: Array,
    by_word: Array,
) -> TopicState:
    """Tables, then all that depends on them, with topics and proportions integrated out."""
    table_key, weight_key, value_key = jax.random.split(key, 3)
    old = model.given(state.own_values)
    weights = jnp.exp(state.top_level.log_weights)
    tables = draw_tables(
        table_key, by_document, old.concentration * weights[rows], corpus.num_tokens
    )
    tables = jax.ops.segment_sum(tables, rows, len(weights))
    top_level = state.top_level.updated(model.weights, weight_key, tables)
    lengths = _exceeding(corpus.lengths, corpus.longest)
    repeats = _exceeding(by_word, corpus.commonest)
    totals, size = by_word.sum(0), model.vocabulary_size

    # Ratios to the old values keep float32's digits, where the terms themselves reach millions.
    def log_likelihood(new: TopicModel) -> Array:
        documents = tables.sum() * jnp.log(new.concentration / old.concentration)
        documents -= _log_rising_ratio(new.concentration, old.concentration, lengths)
        start, change = size * old.smoothing, size * (new.smoothing - old.smoothing)
        topics = log_rising(start, change) - log_rising(start + totals, change)
        return documents + topics.sum() + _log_rising_ratio(new.smoothing, old.smoothing, repeats)

    values = model.update_values(value_key, state.own_values, log_likelihood)
    return state.replace(top_level=top_level, own_values=values)


def _exceeding(counts: Array, most: int) -> Array:
    """How many of `counts` exceed each of 0, 1, ..., `most` - 1."""
    places = counts.ravel().astype(jnp.int32) - 1
    return real(lax.cumsum(jax.ops.segment_sum(jnp.ones_like(places), places, most), reverse=True))


def _log_rising_ratio(new: Array, old: Array, exceeding: Array) -> Array:
    """The sum over some counts n of log (new)_n - log (old)_n."""
    logs = jnp.log1p((new - old) / (old + jnp.arange(len(exceeding))))
    return jnp.matmul(exceeding, logs, precision="highest")
