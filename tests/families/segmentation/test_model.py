"""The prior of thresholded fields, and its covariance."""

import itertools
import math
from pathlib import Path

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax import components, weights
from dpjax.distributions import Gamma

KEY, DRAWS = jax.random.key(0), 20_000


def assert_rate(events, expected):
    assert abs(np.mean(events) - expected) < 4 * math.sqrt(expected * (1 - expected) / len(events))


@jax.jit
def two_points(model):
    """At one place, so that the nugget alone sets their correlation."""
    return jax.vmap(lambda key: model.simulate(key, 2, np.zeros(2), capacity=24)[1])(
        jax.random.split(KEY, DRAWS)
    )


def model(correlation, discount=0.0):
    urns = weights.PitmanYor(1.0, discount), weights.Dirichlet(1.0)
    return dp.Segmentation(urns[0], components.Normal(), 1.0, 1 - correlation, urns[1], rank=1)


@pytest.mark.long
def test_two_points_share_layers_and_categories_with_the_known_probabilities():
    truth = two_points(model(0.5))
    labels = np.asarray(truth.labels)
    assert_rate(labels.max(1) == 0, 0.38497)
    assert_rate(np.equal(*labels.T), 0.62595)
    assert_rate(
        np.equal(*np.take_along_axis(np.asarray(truth.categories)[:, 0], labels, 1).T), 0.81297
    )
    assert_rate(np.equal(*two_points(model(0.0)).labels.T), 0.5)
    # The fields keep an independent variance of 1e-4.
    assert np.mean(np.equal(*two_points(model(1.0)).labels.T)) > 0.985


def test_a_point_has_the_pitman_yor_weights():
    truth = two_points(model(0.5, 0.5))
    assert_rate(truth.labels[:, 0] == 0, 0.25)
    assert_rate(truth.labels[:, 0] == 1, 0.15)
    np.testing.assert_array_equal(truth.overflow, np.sum(truth.labels == 23, 1))


def plain_joins(count, pairs, strengths):
    """Average linkage, recomputing every mean at every merge."""
    regions, joins = np.arange(count), 1 - np.eye(count)
    while len(across := np.flatnonzero(np.not_equal(*regions[pairs].T))):
        ends = np.sort(regions[pairs[across]], 1)
        level, one, other = min(
            (strengths[across][(ends == end).all(1)].mean(), *end) for end in ends
        )
        joins[np.ix_(regions == one, regions == other)] = joins[
            np.ix_(regions == other, regions == one)
        ] = level
        regions[regions == other] = one
    return joins


@pytest.mark.parametrize("seed", range(4))
def test_loadings_give_the_plain_covariance_with_edges(seed):
    random = np.random.default_rng(seed)
    positions = 1e9 + random.normal(size=(12, 2))
    pairs = random.choice(list(itertools.permutations(range(12), 2)), 8 + 8 * seed)
    strengths = random.random(len(pairs))
    squares = np.sum((positions - positions[:, None]) ** 2, -1)
    expected = np.exp(-squares / 8) * (1 - plain_joins(12, pairs, strengths))
    scene, present = dp.Scene(positions, pairs, strengths)._padded(14), np.arange(14) < 12
    full, low = (np.asarray(LOADINGS(scene, present, "gaussian", 2.0, rank)) for rank in (12, 4))
    np.testing.assert_allclose(full.T @ full, np.pad(expected, (0, 2)), atol=2e-4)
    best = np.linalg.eigvalsh(expected)[-4:].sum()
    assert np.sum(low**2) == pytest.approx(best, rel=1e-3)


LOADINGS = jax.jit(dp.Scene._loadings, static_argnums=(2, 4))


def test_the_covariance_error_falls_with_the_rank():
    x, plain = np.linspace(0, 10, 50), dp.Segmentation(weights.Dirichlet(), components.Normal())
    assert (
        plain.covariance_error(x).max()
        < 1e-3
        < 0.3
        < plain.replace(rank=3).covariance_error(x).max()
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dp.Scene([0.0, np.nan]), "finite"),
        (lambda: dp.Scene(np.zeros((0, 2))), "N from 1"),
        (lambda: dp.Scene([0, 1], [[0, 2]], [0.5]), "two different points"),
        (lambda: dp.Scene([0, 1], [[0, 1]], [1.5]), "from 0 to 1"),
        (lambda: dp.Scene([0, 1], [[0, 1]], [0.5, 0.5]), r"\[E, 2\]"),
        (lambda: dp.Segmentation(weights.Normalized(), components.Normal()), "PitmanYor"),
        (lambda: dp.Segmentation(weights.Dirichlet(Gamma(1.0)), components.Normal()), "learns no"),
        (lambda: dp.Segmentation(weights.Dirichlet(), components.Normal(), nugget=2), "nugget"),
        (lambda: model(0.5)._read([1.0, 2.0], [1.0]), "y has 2 rows"),
        (lambda: model(0.5)._read([1.0, np.nan], [1.0, 2.0]), "row 1 of y is NaN"),
        (lambda: model(0.5)._read([1.0], None), "pass x"),
        (lambda: model(0.5)._read([[1.0]], [dp.Scene([0.0])] * 2), "lists of as many"),
        (lambda: model(0.5)._read([[1.0]] * 2, [dp.Scene([0]), dp.Scene([[0, 0]])]), "coordinates"),
        (lambda: model(0.5).simulate(KEY, 3, [1.0]), "num_rows must be"),
    ],
)
def test_refusals(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


FIXTURE = Path(__file__).parents[2] / "io" / "format_1_segments.npz"


def fixture_contents():
    y, scene = np.array([0.0, 0.1, 9.0]), dp.Scene([0, 1, 2], [[0, 1], [1, 2]], [0.0, 0.9])
    plain = dp.Segmentation(weights.Dirichlet(), components.Normal(), rank=2)
    return dp.infer(KEY, plain, y, scene), scene, plain.simulate(KEY, 3, scene, capacity=2)


def test_a_fit_of_format_1_still_opens():
    fit, scene, _ = dp.load(FIXTURE)
    first, second, third = np.asarray(fit.partition())
    assert first == second != third
    assert scene.gaps.tolist() == [1, 0, 0.9]
