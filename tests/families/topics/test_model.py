"""Reading documents, the token kernel, and the topic model's prior."""

import jax
import numpy as np
import pytest
from scipy import sparse, stats

import dpjax as dp
from dpjax import weights
from dpjax.distributions import Gamma
from dpjax.families.topics.corpus import Corpus
from dpjax.families.topics.model import TopicModel
from dpjax.families.topics.tokens import draw_labels
from dpjax.weights.spatial.layouts import Cover, Windows
from dpjax.weights.spatial.process import SpatialGamma

KEY = jax.random.key(0)


@pytest.mark.parametrize("seed", range(8))
def test_every_format_gives_the_same_tokens(seed):
    random = np.random.default_rng(seed)
    counts = random.poisson(0.7, random.integers(1, 9, 2))
    counts[-1] = 0
    rows, columns = np.nonzero(counts)
    # Each pair comes twice and out of order, with its count shared between the two.
    part = random.binomial(counts[rows, columns], 0.5)
    triples = np.tile(rows, 2), np.tile(columns, 2), np.hstack([part, counts[rows, columns] - part])
    forms = (
        counts,
        counts.tolist(),
        1.0 * counts,
        sparse.csr_matrix(counts),
        sparse.csc_array(counts),
    )
    first, *others = (Corpus.of(y, counts.shape[1], len(counts)) for y in (*forms, triples))
    packed = np.zeros_like(counts)
    np.add.at(packed, (first.documents, first.words), 1)
    np.testing.assert_array_equal(packed, counts)
    np.testing.assert_array_equal(first.lengths, counts.sum(1))
    for other in others:
        jax.tree.map(np.testing.assert_array_equal, first, other)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[1, 0.5, 0]], "count 0.5 for word 1 in document 0"),
        ([[1, -1, 0]], "whole number of at least 0"),
        (sparse.csr_array([[1, np.nan, 0]]), "count nan"),
        ([[1, np.inf, 0]], "count inf"),
        ([[1, 2]], r"shape \[documents, 3\]"),
        ([1, 2, 3], r"shape \[documents, 3\]"),
        (np.zeros((0, 3)), "from 1 to"),
        ([[0, 0, 0]], "no tokens"),
        ([[2**40, 0, 0]], "at most as many tokens"),
        (([0], [3], [1]), "word 3 is outside the vocabulary"),
        (([-1], [0], [1]), "every document"),
        (([2**40], [0], [1]), "from 1 to"),
        (([0, 1], [0], [1]), "three vectors of one length"),
        (Corpus.of([[1, 2]], 2), "must agree"),
        ([["a", "b", "c"]], "must be a number"),
    ],
)
def test_bad_documents_are_named(y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dp.infer(KEY, TopicModel(3), y)


def test_bad_models_and_options_are_named():
    y, timed = [[1, 2, 0], [0, 1, 1]], TopicModel(3, SpatialGamma(Windows([0.0, 1.0])))
    for call, message in [
        (lambda: TopicModel(0), "vocabulary_size"),
        (lambda: TopicModel(3, 1.0), "Dirichlet, PitmanYor or SpatialGamma"),
        (lambda: TopicModel(3, smoothing=0.0), "smoothing must lie"),
        (lambda: TopicModel(3, concentration=Gamma(np.ones(2))), "single numbers"),
        (lambda: TopicModel(3).simulate(KEY, 2, lengths=[1, 2, 3]), "lengths"),
        (lambda: TopicModel(2**24).simulate(KEY, 2), "times capacity"),
        (lambda: dp.infer(KEY, TopicModel(3), y, [0, 1]), "takes no x"),
        (lambda: dp.infer(KEY, TopicModel(3), y, mask=[True, False]), "no mask"),
        (lambda: dp.infer(KEY, TopicModel(3), y, method="slice"), "TopicGibbs"),
        (lambda: dp.infer(KEY, TopicModel(3), y, method=dp.inference.TopicGibbs(8, 8)), "7 seeds"),
        (lambda: dp.infer(KEY, timed, y), "one time for each of the 2"),
        (lambda: dp.infer(KEY, timed, y, [0, np.nan]), "finite"),
        (lambda: dp.infer(KEY, timed, y, [0, 0.5]), "layout's times"),
        (lambda: dp.infer(KEY, timed, ([2], [0], [1]), [0, 1]), "only 2 are expected"),
        (lambda: jax.jit(lambda y: dp.infer(KEY, TopicModel(3), y))(np.array(y)), "Corpus.of"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_labels_follow_the_plain_probabilities():
    random, indices, repeats = np.random.default_rng(0), 37, 20_000
    by_document = random.random((2, indices)) * (random.random((2, indices)) < 0.7)
    by_word = random.random((3, indices))
    corpus = Corpus.of(np.full((2, 3), repeats), 3)
    held = np.where(corpus.words == 1, 20, -1).astype(np.int32)
    labels, totals = jax.device_get(
        jax.jit(draw_labels)(KEY, corpus, by_document, by_word, held, np.full(len(held), 3.0))
    )
    for document, word in np.ndindex(2, 3):
        plain = by_document[document] * by_word[word]
        plain[20] = 3.0 if word == 1 else plain[20]
        chosen = (corpus.documents == document) & (corpus.words == word)
        np.testing.assert_allclose(totals[chosen], plain.sum(), rtol=1e-5)
        seen = np.bincount(labels[chosen], minlength=indices)
        assert not seen[plain == 0].any()
        expected = repeats * plain[plain > 0] / plain.sum()
        assert stats.chisquare(seen[plain > 0], expected).pvalue > 1e-4


@pytest.mark.parametrize(
    ("top", "x", "between", "top_tie"),
    [
        (weights.Dirichlet(1.0), None, 1 / 2, 1 / 2),
        pytest.param(weights.PitmanYor(1.0, 0.25), None, 3 / 8, 3 / 8, marks=pytest.mark.long),
        pytest.param(
            SpatialGamma(Cover([[1, 0], [1, 1], [0, 1]])),
            [0, 1],
            np.pi**2 / 6 - 3 / 2,
            1 / 3,
            marks=pytest.mark.long,
        ),
    ],
)
def test_simulated_ties(top, x, between, top_tie):
    model, count = TopicModel(4, top, concentration=2.0, smoothing=0.5), 10_000
    simulate = jax.vmap(lambda key: model.simulate(key, 2, x, lengths=[2, 1], capacity=32))
    corpus, latent = jax.device_get(jax.jit(simulate)(jax.random.split(KEY, count)))
    within, labels, words = 1 / 3 + 2 / 3 * top_tie, latent.labels, corpus.words
    for ties, exact in [
        (labels[:, 0] == labels[:, 2], between),
        (labels[:, 0] == labels[:, 1], within),
        # Two draws from one topic are the same word with probability 1.5 / 3.
        (words[:, 0] == words[:, 1], within / 2 + (1 - within) / 4),
    ]:
        assert abs(ties.mean() - exact) < 4 * np.sqrt(exact * (1 - exact) / count)
    np.testing.assert_allclose(latent.topics.sum(-1), 1, rtol=1e-5)
    np.testing.assert_allclose(latent.proportions.sum(-1), 1, rtol=1e-5)


@pytest.mark.long
def test_a_simulation_that_outgrows_its_components_says_so():
    with pytest.raises(dp.StatusError, match="capacity"):
        TopicModel(4, weights.Dirichlet(50.0), 50.0).simulate(KEY, 5, capacity=4)
