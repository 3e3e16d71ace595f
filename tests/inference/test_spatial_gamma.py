"""Samplers for spatial normalized measures against quadrature and the joint-distribution test."""

import functools
import itertools
import math
import warnings
from typing import Any

import jax
import numpy as np
import pytest
from jax.scipy.stats import norm
from matplotlib.figure import Figure
from scipy import special

import dpjax as dp
from dpjax import Mixture, components, moves, testing
from dpjax.distributions import Gamma, LogNormal, Normal, Uniform
from dpjax.inference import Blocked, Collapsed, Slice, Sweep
from dpjax.moves import spatial
from dpjax.moves.for_weights import spatial_partition
from dpjax.moves.for_weights.spatial_partition import SpatialPartition
from dpjax.plot.timeline import cluster_weights
from dpjax.weights.spatial.layouts import Cover, Lifetimes, Windows
from dpjax.weights.spatial.process import SpatialGamma
from tests.inference.test_samplers import KnownVariance

KEY = jax.random.key(0)
long = pytest.mark.long

TIMES = np.array([0.0, 0.7, 1.0, 2.0])
Y, X = np.array([-1.0, 0.0, 2.5, 1.5]), np.array([0.0, 1.0, 1.0, 2.0])
MATRIX = np.array([[1, 1, 1, 0], [1, 0, 1, 1], [0, 1, 0, 1], [1, 0, 0, 0], [0, 1, 1, 0]], bool)


class Slipping(SpatialGamma):
    """With `slip` 1, u is drawn as if each index had another row. A leaf needs no new compiling."""

    slip: Any = 0.0


@pytest.fixture(autouse=True)
def slipping(monkeypatch):
    def wrong(key, part, state, counts, sound=spatial.with_new_latents):
        return sound(key, part, state, counts + getattr(part, "slip", 0) * (counts > 0))

    for module in spatial, spatial_partition:
        monkeypatch.setattr(module, "with_new_latents", wrong)


class NewLatents(moves.Move):
    integrates_out = ("weights",)

    def step(self, key, state, model, data):
        latents = SpatialPartition.with_new_latents(
            key, model.weights, state.weights, state.labels, data.x
        )
        return state.replace(weights=latents), moves.MoveInfo()


def plain_regions(weights, places):
    """Masses [R] and a cover [R, len(places)], from the mass that pairs of times share."""
    if isinstance(weights.layout, Cover):
        return weights.mass * weights.layout.masses, MATRIX[:, places.astype(int)]
    padded = np.r_[-1e9, places, 1e9]
    apart = np.abs(padded - padded[:, None])[..., None] / weights.window
    shares = np.exp(-apart) if isinstance(weights.layout, Lifetimes) else np.maximum(1 - apart, 0)
    shared = (weights.mass * shares).sum(-1)
    table = shared[1:-1, 1:-1] - shared[:-2, 1:-1] - shared[1:-1, 2:] + shared[:-2, 2:]
    (first, last), order = np.triu_indices(len(places)), np.arange(len(places))
    return table[first, last], (first[:, None] <= order) & (order <= last[:, None])


def joint_densities(weights, y, x, regions=plain_regions):
    """p(partition, y) for N(theta, 1) rows, by quadrature over log u at up to three indices."""
    places, index, counts = np.unique(x, return_inverse=True, return_counts=True)
    (masses, cover), discount, step = regions(weights, places), weights.discount, 0.75
    grid = np.array(list(itertools.product(np.arange(-12, 18, step), repeat=len(places))))
    tilts = 1 + np.exp(grid) @ cover.T
    exponents = (tilts**discount - 1) / discount if discount else np.log(tilts)
    base = np.exp(grid @ counts - special.gammaln(counts).sum() - exponents @ masses)

    @functools.cache
    def cluster(members):
        members = np.array(members)
        size, values = members.sum(), y[members]
        scatter = (values**2).sum() - values.sum() ** 2 / (1 + size)
        evidence = math.exp(-scatter / 2) / math.sqrt((1 + size) * (2 * math.pi) ** size)
        reach = tilts ** (discount - size) @ (masses * cover[:, index[members]].all(1))
        return evidence * special.poch(1 - discount, size - 1) * reach

    return {
        labels: step ** len(places)
        * np.sum(base * math.prod(cluster(tuple(np.equal(labels, each))) for each in set(labels)))
        for labels in testing._partitions(len(y))
    }


def matches_quadrature(weights, method, atoms=None):
    joint = joint_densities(weights, Y, X)
    exact = {labels: max(value, 0) / sum(joint.values()) for labels, value in joint.items()}
    model = Mixture(weights, atoms or KnownVariance())
    testing.check_enumeration(KEY, model, method, Y, X, exact=exact, num_sweeps=300)


def fitted(weights, method):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dp.ConvergenceWarning)
        model = Mixture(weights, KnownVariance())
        return dp.infer(KEY, model, Y[:3], X[:3], 32, 30, 200, method=method)


def predicts_exactly(fit, places):
    """The density of a new row is a ratio of evidences; the errors come from across chains."""
    weights, y, x = fit.model.weights, Y[:3], X[:3]
    y_new, x_new = np.tile([-1.0, 2.5], len(places)), np.repeat(places, 2)
    evidence = sum(joint_densities(weights, y, x).values())
    exact = [
        sum(joint_densities(weights, np.append(y, value), np.append(x, place)).values()) / evidence
        for value, place in zip(y_new, x_new, strict=True)
    ]
    chains = [jax.tree.map(lambda a, c=c: np.asarray(a)[c : c + 1], fit.draws) for c in range(32)]
    found = np.array([fit.replace(draws=draws).density(y_new, x_new) for draws in chains])
    # Far from the data there is no Monte Carlo error, and the quadrature's remains.
    errors = np.hypot(found.std(0, ddof=1) / math.sqrt(32), 5e-4 * np.array(exact))
    np.testing.assert_array_less(np.abs(found.mean(0) - exact), 4 * errors)


@pytest.fixture(scope="module")
def fit():
    return fitted(SpatialGamma(Lifetimes(TIMES[:3]), 1.0, 1.2, 0.3), None)


@pytest.mark.long
def test_predictions_before_at_between_and_beyond_the_times_are_exact(fit):
    predicts_exactly(fit, [-0.5, 0.0, 0.3, 0.7, 1.0, 1.8, 50.0])


@pytest.mark.long
def test_the_picture_stacks_the_weights_of_the_rows_clusters(fit):
    ax = cluster_weights(fit, [0.0, 1.0, 50.0], partition=[5, 2, 2], ax=Figure().subplots())
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["cluster 5: 1", "cluster 2: 2", "other and new clusters"]
    corners = [area.get_paths()[0].vertices for area in ax.collections]
    heights = np.array([[np.ptp(v[v[:, 0] == t, 1]) for t in (0, 1, 50)] for v in corners])
    np.testing.assert_allclose(heights.sum(0), 1, rtol=1e-5)
    assert heights[1, 1] > 2 * heights[0, 1]
    assert heights[0, 0] > 2 * heights[0, 1]
    assert heights[2, 2] == pytest.approx(1)


@pytest.mark.long
def test_a_fit_is_saved(fit, tmp_path):
    dp.save(tmp_path / "fit.npz", fit)
    loaded = dp.load(tmp_path / "fit.npz", like=fit)
    np.testing.assert_array_equal(loaded.draws.weights.lives, fit.draws.weights.lives)


@long
@pytest.mark.parametrize(
    ("weights", "places"),
    [
        (SpatialGamma(Windows(X[:2]), [0.5, 1.0], [0.6, 2.5]), [-1.0, 0.0, 0.4, 1.2, 3.0, 9.0]),
        (SpatialGamma(Cover(MATRIX, np.linspace(0.3, 1.0, 5)), 1.0, discount=0.5), [1.0, 2.0, 3.0]),
    ],
)
def test_windows_and_covers_predict_exactly_from_collapsed_chains(weights, places):
    predicts_exactly(fitted(weights, "collapsed"), places)


@pytest.mark.parametrize(
    ("method", "layout"),
    [
        (Blocked(32, 0), Lifetimes(TIMES)),
        pytest.param(Collapsed(16), Windows(TIMES), marks=long),
        pytest.param(Sweep([NewLatents(), moves.SplitMerge()], 16), Lifetimes(TIMES), marks=long),
    ],
)
def test_partitions_match_quadrature_unless_a_bug_is_planted(method, layout):
    for discount in 0.0, 0.5:
        matches_quadrature(Slipping(layout, 1.0, 1.6, discount), method)
    with pytest.raises(AssertionError, match="wrong about partition"):
        matches_quadrature(Slipping(layout, 1.0, 1.6, 0.5, slip=1.0), method)


@long
def test_slices_match_quadrature_on_a_cover_with_custom_components():
    weights = SpatialGamma(Cover(MATRIX, np.linspace(0.3, 1.0, 5)), 1.0, discount=0.1)
    atoms = components.Custom(
        {"mean": Normal(0.0, 1.0)}, lambda atom, y, x: norm.logpdf(y, atom["mean"])
    )
    matches_quadrature(weights, Slice(112), atoms)


SPREAD = np.array([0.0, 0.3, 1.0, 1.1, 1.5, 2.5, 2.8, 3.0, 4.0])
ROWS = SPREAD[[3, 0, 1, 1, 2, 3, 3, 5, 6, 8, 8, 4]]
SCALES = Gamma(np.full(2, 4.0), 6.0), LogNormal(np.log([0.7, 3.0]), 0.4)


@long
@pytest.mark.parametrize(
    ("method", "layout", "values"),
    [
        (Blocked(56, 2), Lifetimes, (*SCALES, Uniform(0.0, 0.5))),
        (Slice(128, 2), Windows, (Gamma(4.0, 4.0), LogNormal(0.7, 0.4), Uniform(0.0, 0.1))),
        (Collapsed(24), Windows, (*SCALES, Uniform(0.0, 0.7))),
    ],
)
def test_sweeps_preserve_the_joint_distribution_unless_a_bug_is_planted(method, layout, values):
    def check(slip):
        weights = Slipping(layout(SPREAD), *values, slip=slip)
        model = Mixture(weights, KnownVariance())
        return testing.check_joint(KEY, model, method, 12, ROWS, num_chains=256, num_sweeps=50)

    scores = check(0.0)
    assert scores.keys() >= {"mass", "window", "discount"}
    with pytest.raises(AssertionError, match="wrong about the joint"):
        check(1.0)


def test_every_index_can_open_a_cluster_however_far_apart_the_tilts():
    weights = SpatialGamma(Cover(np.eye(2)), 0.01)
    state = weights.start(KEY, np.array([8, 9]), np.arange(2.0), 16)
    prior = SpatialPartition(weights, state.replace(log_latents=jax.numpy.array([0.0, 200.0])))
    expected = np.log(0.01) - np.logaddexp(0, [0.0, 200.0])
    np.testing.assert_allclose(prior.describe(jax.numpy.zeros(2)), expected, rtol=1e-5)


@long
def test_masked_rows_count_for_nothing():
    weights, order = SpatialGamma(Lifetimes(TIMES), 1.0, 1.6), [0, 0, 1, 2, 3, 3]
    mask, joint = np.array([0, 1, 1, 1, 0, 1], bool), joint_densities(weights, Y, X)
    y, model = np.where(mask, Y[order], np.nan), Mixture(weights, KnownVariance())
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        fit = dp.infer(KEY, model, y, X[order], 32, 50, 400, mask=mask)
    means = np.mean(np.asarray(fit.num_clusters), 1)
    exact = sum(len(set(labels)) * p for labels, p in joint.items()) / sum(joint.values())
    assert abs(means.mean() - exact) < 4 * means.std(ddof=1) / math.sqrt(32)
