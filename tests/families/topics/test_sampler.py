"""The topic model's sweep against enumeration and the joint distribution, and its start."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special, stats

from dpjax import weights
from dpjax.core.threefry import unrolled
from dpjax.distributions import Gamma, LogNormal
from dpjax.families.topics import sweep as topic_sweep
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.merging import merging_gains
from dpjax.families.topics.model import TopicModel, TopicState
from dpjax.families.topics.sweep import EXACT, seed, sweep
from dpjax.weights.spatial.layouts import Cover, Lifetimes, Windows
from dpjax.weights.spatial.process import SpatialGamma

KEY = jax.random.key(0)
CORPUS = Corpus.of([[2, 1, 0], [0, 1, 0], [0, 0, 0]], 3)
PARTITIONS = [
    labels
    for labels in itertools.product(range(4), repeat=4)
    if all(label <= max(labels[:place], default=-1) + 1 for place, label in enumerate(labels))
]
STIRLING = {(0, 0): 1, (1, 1): 1, (2, 1): 1, (2, 2): 1, (3, 1): 2, (3, 2): 3, (3, 3): 1}
NODES = stats.gamma(3.0).ppf((np.arange(2000) + 0.5) / 2000)
"""Equally likely values under Gamma(3, 1)."""


def packed(rows, labels, count):
    table = np.zeros((count, max(labels) + 1), int)
    np.add.at(table, (rows, labels), 1)
    return table


def words_probability(labels, smoothing):
    counts, each = packed(CORPUS.words, labels, 3), np.reshape(smoothing, (-1, 1, 1))
    by_topic = special.poch(each, counts).prod(1) / special.poch(3 * each[:, 0], counts.sum(0))
    return by_topic.prod(1).mean()


def exact_posterior(top, concentration, smoothing):
    """By the Chinese restaurant franchise, with `top` the probability of the tables' partition."""
    joint = []
    for labels in PARTITIONS:
        counts, prior = packed(CORPUS.documents, labels, 2), 0.0
        for tables in itertools.product(*(range(min(n, 1), n + 1) for n in counts.flat)):
            ways = math.prod(STIRLING[pair] for pair in zip(counts.flat, tables, strict=True))
            seating = concentration ** sum(tables) / special.poch(concentration, 3) / concentration
            prior += ways * np.mean(seating) * top(np.reshape(tables, counts.shape))
        joint.append(prior * words_probability(labels, smoothing))
    return np.array(joint) / sum(joint)


def dirichlet_top(tables):
    sizes, mass = tables.sum(0), NODES / 3
    return special.gamma(sizes).prod() * np.mean(
        mass ** len(sizes) / special.poch(mass, sizes.sum())
    )


def overlapping_top(tables):
    """Two indices, each with a private mass of 1 and a shared mass of 1: Rao and Teh's integral."""
    logs = np.linspace(-18, 30, 481)
    u, v, (first, second) = np.exp(logs)[:, None], np.exp(logs), tables.sum(1)
    density = u**first * v**second / ((1 + u) * (1 + v) * (1 + u + v))
    for left, right in tables.T:
        size = left + right
        private = (right == 0) * (1 + u) ** -size + (left == 0) * (1 + v) ** -size
        density = density * math.gamma(size) * (private + (1 + u + v) ** -size)
    return density.sum() * 0.1**2 / (math.gamma(first) * math.gamma(second))


def enumeration_scores(model, x, capacity, exact, num_chains=64, num_sweeps=400):
    def chain(key):
        def step(state, key):
            state = sweep(key, state, model, corpus, x, jnp.int32(EXACT))[0]
            return state, state.labels

        keys = jax.random.split(unrolled(key), num_sweeps + 1)
        return lax.scan(step, seed(keys[0], model, corpus, x, capacity, 1), keys[1:])[1]

    def mates(labels):
        return np.argmax(labels[..., None] == labels[..., None, :], -1)

    corpus = jax.device_put(CORPUS)
    labels = jax.jit(lambda keys: lax.map(chain, keys))(jax.random.split(KEY, num_chains))
    visits = mates(np.asarray(labels)[:, num_sweeps // 4 :, None]) == mates(np.array(PARTITIONS))
    rates = visits.all(-1).mean(1)
    return (rates.mean(0) - exact) / (rates.std(0, ddof=1) / np.sqrt(num_chains))


LEARNED = TopicModel(3, weights.Dirichlet(Gamma(3.0, 3.0)), Gamma(3.0, 2.0), Gamma(3.0, 10.0))


def test_the_enumerations_are_distributions():
    for top in dirichlet_top, overlapping_top:
        total = sum(top(packed([0, 0, 0, 1], labels, 2)) for labels in PARTITIONS)
        assert total == pytest.approx(1, abs=1e-6)
    assert overlapping_top(np.array([[1], [1]])) == pytest.approx(0.14493, abs=1e-5)


def test_matches_enumeration_with_every_hyperparameter_learned():
    exact = exact_posterior(dirichlet_top, NODES / 2, NODES / 10)
    assert np.abs(enumeration_scores(LEARNED, None, 24, exact, 48, 300)).max() < 4


@pytest.mark.long
def test_matches_enumeration_in_float64(float64):
    exact = exact_posterior(dirichlet_top, NODES / 2, NODES / 10)
    assert np.abs(enumeration_scores(LEARNED, None, 24, exact, 128, 600)).max() < 4


@pytest.mark.long
def test_the_spatial_top_level_matches_enumeration(precision):
    model = TopicModel(3, SpatialGamma(Cover([[1, 0], [1, 1], [0, 1]])), 1.5, 0.3)
    exact = exact_posterior(overlapping_top, np.array(1.5), 0.3)
    assert np.abs(enumeration_scores(model, jnp.array([0.0, 1.0, 1.0]), 48, exact)).max() < 4


def joint_scores(model, x, capacity, num_chains=400, num_sweeps=40):
    """Geweke's test. The sweep integrates the topics out, so fresh words take fresh topics."""

    def statistics(corpus, state):
        labels, weights = state.labels, state.top_level.log_weights
        return {
            "topics": jnp.sum(jnp.bincount(labels, length=capacity) > 0),
            "within": labels[0] == labels[1],
            "between": labels[0] == labels[-1],
            "size": jnp.sum(labels == labels[0]),
            "weight": jnp.exp(weights[0, labels[0]]),
            "last weight": jnp.exp(weights[-1, labels[0]]),
            "repeats": jnp.sum((corpus.words == corpus.words[0]) & (labels == labels[0])),
        } | {name: jnp.log(value.ravel()[0]) for name, value in state.values.items()}

    def step(carry, key):
        sweep_key, topic_key, word_key = jax.random.split(key, 3)
        state = sweep(unrolled(sweep_key), carry[1], model, carry[0], x, jnp.int32(EXACT))[0]
        smoothing = model.given(state.own_values).smoothing
        topics = jax.random.loggamma(topic_key, smoothing, (capacity, model.vocabulary_size))
        words = jax.random.categorical(word_key, topics[state.labels]).astype(jnp.int32)
        return (carry[0].replace(words=words), state), statistics(carry[0], state)

    def chain(key):
        prior_keys, sweep_keys = jax.random.split(key, (2, num_sweeps))
        drawn = lax.map(
            lambda key: model.simulate(key, 4, x, lengths=[5, 0, 2, 4], capacity=capacity),
            prior_keys,
        )
        corpus, first = jax.tree.map(lambda leaf: leaf[0], drawn)
        state = TopicState(first.labels, first.top_level, first.own_values, first.status)
        independent = jax.vmap(statistics)(*jax.tree.map(lambda leaf: leaf[1:], drawn))
        return independent, lax.scan(step, (corpus, state), sweep_keys)[1]

    found = jax.device_get(
        jax.jit(lambda keys: lax.map(chain, keys))(jax.random.split(KEY, num_chains))
    )
    scores = {}
    for name, power in itertools.product(found[0], (1, 2)):
        first, second = ((each[name].astype(float) ** power).mean(1) for each in found)
        error = np.sqrt((first.var(ddof=1) + second.var(ddof=1)) / num_chains)
        scores[name, power] = (second.mean() - first.mean()) / error
    return scores


def timed(layout):
    top = SpatialGamma(layout([0.0, 0.4, 1.0]), Gamma(4.0, 4.0), LogNormal(0.0, 0.4))
    return LEARNED.replace(weights=top), jnp.array([0.0, 0.4, 0.4, 1.0]), 64


JOINT = {
    "dirichlet": (LEARNED, None, 32),
    "lifetimes": timed(Lifetimes),
    "windows": timed(Windows),
    "pitman-yor": (LEARNED.replace(weights=weights.PitmanYor(Gamma(3.0, 3.0), 0.15)), None, 64),
}


@pytest.mark.long
@pytest.mark.parametrize("name", JOINT)
def test_preserves_the_joint_distribution(name):
    scores = joint_scores(*JOINT[name])
    assert {"concentration", "smoothing"} < {name for name, _ in scores}
    assert np.abs(list(scores.values())).max() < 4, scores


@pytest.mark.long
@pytest.mark.parametrize("name", ["dirichlet", "lifetimes"])
def test_the_joint_test_catches_one_table_a_topic(name, monkeypatch):
    monkeypatch.setattr(topic_sweep, "draw_tables", lambda _, n, *__: (n > 0).astype(jnp.int32))
    assert np.abs(list(joint_scores(*JOINT[name], num_chains=100).values())).max() > 4


def test_merging_gains_match_a_plain_count():
    random = np.random.default_rng(0)
    corpus = Corpus.of(random.poisson(2.0, (4, 6)), 6)
    labels, priors = random.integers(3, size=corpus.num_tokens), random.random((4, 3))

    def log_joint(labels, priors):
        by_document, by_word = packed(corpus.documents, labels, 4), packed(corpus.words, labels, 6)
        rising = special.poch(priors, by_document), special.poch(0.3, by_word)
        return (
            sum(np.log(each).sum() for each in rising)
            - np.log(special.poch(1.8, by_word.sum(0))).sum()
        )

    entropy = 0.0
    for token in np.flatnonzero(labels < 2):
        swapped = np.where(np.arange(len(labels)) == token, 1 - labels, labels)
        entropy += np.logaddexp(0, log_joint(swapped, priors) - log_joint(labels, priors))
    merged = log_joint(labels // 2, np.add.reduceat(priors, [0, 2], axis=1))
    tables = 1.0 * packed(corpus.documents, labels, 4), 1.0 * packed(corpus.words, labels, 6)
    gains = jax.jit(merging_gains)(corpus, labels, np.array([1, 0, 2]), *tables, priors, 0.3)
    np.testing.assert_allclose(gains[:2], merged - log_joint(labels, priors) - entropy, atol=2e-3)
