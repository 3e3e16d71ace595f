"""Greedy merges that thin out a topic model's start. They are not part of the exact chain.

Copies of one topic share its tokens, and Gibbs sweeps take thousands of turns to starve one out.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from dpjax.core.numerics import real
from dpjax.core.special import matmul
from dpjax.core.variates import open_uniform
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.model import TopicModel, TopicState
from dpjax.families.topics.tokens import cell


def merge_topics(
    key: Array, state: TopicState, model: TopicModel, corpus: Corpus, rows: Array
) -> TopicState:
    """Pair up topics with similar words, and merge each pair for which `merging_gains` is positive.

    Args:
        rows: each document's period.
    """
    given, top_level = model.given(state.own_values), state.top_level
    by_document = real(corpus._by_document(state.labels, state.capacity))
    by_word = real(corpus._by_word(state.labels, state.capacity))
    indices = jnp.arange(state.capacity, dtype=jnp.int32)
    partners = _partners(key, by_word, (by_word.sum(0) > 0) & (indices != top_level.spare))
    priors = given.concentration * jnp.exp(top_level.log_weights[rows])
    gains = merging_gains(
        corpus, state.labels, partners, by_document, by_word, priors, given.smoothing
    )
    used = jax.ops.segment_sum(by_document, rows, len(top_level.log_weights)) > 0
    wanted = (partners != indices) & (gains[jnp.minimum(indices, partners)] > 0)
    top_level, targets = top_level.merged(model.weights, jnp.where(wanted, partners, indices), used)
    return state.replace(labels=targets[state.labels], top_level=top_level)


def merging_gains(
    corpus: Corpus,
    labels: Array,
    partners: Array,
    by_document: Array,
    by_word: Array,
    priors: Array,
    smoothing: Array,
) -> Array:
    """For each component [K], an estimate of the log evidence for being one topic with its partner.

    It is the log ratio of the two labellings' collapsed probabilities, less the entropy of how the
    pair share their tokens, as in Hughes, Kim and Sudderth's (2015) merges. That entropy is taken
    from each token's conditional given all the others.
    """

    def log_rise(start: Array, counts: Array) -> Array:
        start = jnp.maximum(start, 1e-30)
        return jnp.where(counts > 0, gammaln(start + counts) - gammaln(start), 0)

    def pooling(counts: Array, start: Array, joint_start: Array) -> Array:
        apart = log_rise(start, counts)
        joined = log_rise(joint_start, counts + counts[:, partners])
        return (joined - apart - apart[:, partners]).sum(0)

    sizes, spread = by_word.sum(0), smoothing * corpus.vocabulary_size
    log_ratio = pooling(by_document, priors, priors + priors[:, partners])
    log_ratio += pooling(by_word, smoothing, smoothing) - pooling(sizes[None], spread, spread)

    def weight(indices: Array, own: int) -> Array:
        in_document = cell(by_document, corpus.documents, indices) - own
        in_topic = cell(by_word, corpus.words, indices) - own + smoothing
        return (
            (in_document + cell(priors, corpus.documents, indices))
            * in_topic
            / (sizes[indices] - own + spread)
        )

    surprises = jnp.log1p(weight(partners[labels], 0) / jnp.maximum(weight(labels, 1), 1e-30))
    entropies = jax.ops.segment_sum(surprises, labels, len(partners))
    return log_ratio - entropies - entropies[partners]


def _partners(key: Array, by_word: Array, eligible: Array) -> Array:
    """Mutual nearest neighbours [K], by Hellinger affinity; a topic with none partners itself."""
    roots = jnp.sqrt(by_word / jnp.maximum(by_word.sum(0), 1))
    indices = jnp.arange(len(eligible), dtype=jnp.int32)
    # Noise lets other pairs have their turn after the closest has been turned down.
    noise = open_uniform(key, (len(indices), len(indices)))
    affinities = matmul(roots.T, roots) * (2 + noise + noise.T)
    allowed = eligible & eligible[:, None] & (indices != indices[:, None])
    nearest = jnp.argmax(jnp.where(allowed, affinities, -1), axis=1).astype(jnp.int32)
    return jnp.where(allowed[indices, nearest] & (nearest[nearest] == indices), nearest, indices)
