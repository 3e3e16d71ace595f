"""The spatial Dirichlet process, and kriging."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import dpjax as dp
from dpjax import Mixture, testing, weights
from dpjax.components.spatial import SpatialField
from dpjax.core.fields import JITTER
from dpjax.distributions import Gamma, LogNormal, Normal
from dpjax.inference import Blocked, Collapsed
from dpjax.moves.missing import completed
from dpjax.posterior.kriging import krige
from dpjax.presets import single_p

KEY = jax.random.key(0)
long = pytest.mark.long

SITES, HEIGHTS = np.array([0.0, 0.4, 1.0, 2.0]), np.array([1.0, -1.0, 0.5, 0.0])
HYPERPARAMETERS = np.array([0.2, 0.5]), 1.2, 0.8, 0.5, 0.6, 1.5
Y = np.array([[1.0, -0.5, 0.8, 0.1], [1.6, 0.4, 1.5, -0.6], [-0.4, -1.2, 0.9, 1.0]])
PRESENT = np.array([[1, 0, 1, 1], [1, 0, 0, 1], [1, 1, 1, 1]], bool)
PARTITIONS = (0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, 2)


def joint(labels, sites=SITES, heights=HEIGHTS):
    """The mean and covariance of all the rows' values, given their labels."""
    apart, identity = abs(sites[:, None] - sites), np.eye(len(sites))
    between = 1.2**2 * (np.exp(-apart / 0.8) + JITTER * identity)
    within = 0.6**2 * (np.exp(-apart / 1.5) + JITTER * identity) + 0.5**2 * identity
    together = np.equal.outer(labels, labels)
    covariance = np.kron(together, between) + np.kron(np.eye(len(labels)), within)
    return np.tile(0.2 + 0.5 * heights, len(labels)), covariance


def log_density(values, mean, covariance):
    kept = ~np.isnan(values.ravel())
    return stats.multivariate_normal(mean[kept], covariance[kept][:, kept]).logpdf(
        values.ravel()[kept]
    )


def log_prior(labels):
    """Of a partition, under a concentration of 1."""
    return special.gammaln(np.bincount(labels)).sum() - special.gammaln(len(labels) + 1)


def test_the_formulas_match_a_multivariate_normal(precision):
    @jax.jit
    def formulas(part, y, partial):
        part = part.given({})
        totals = jax.tree.map(lambda leaf: leaf.sum(0), jax.vmap(part.statistics)(y[:2], None))
        third = part.log_predictive(part.posterior(totals), y[2], None)
        return part.log_marginal(totals), third, part.log_prior_predictive(partial, None)

    partial = np.where(PRESENT, Y, np.nan)[1]
    two, three = (log_density(Y[:count], *joint([0] * count)) for count in (2, 3))
    found = formulas(SpatialField(SITES, HEIGHTS, *HYPERPARAMETERS), Y, partial)
    expected = two, three - two, log_density(partial, *joint([0]))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_two_sites_covary_within_and_between_replicates():
    model = Mixture(weights.Dirichlet(1.0), SpatialField([0.0, np.log(2)], noise=0.1))
    draw = jax.jit(jax.vmap(lambda key: model.simulate(key, 2)[0]))
    y = np.asarray(draw(jax.random.split(KEY, 40_000)))
    for replicate, expected in enumerate([0.5, 0.25]):
        products = y[:, 0, 0] * y[:, replicate, 1]
        assert abs(products.mean() - expected) < 4 * products.std() / np.sqrt(len(y))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: single_p(Y, sites=SITES[:3]), r"\[replicates, 3\]"),
        (lambda: single_p(Y, SITES, sites=SITES), "site_covariates="),
        (lambda: single_p(np.where(PRESENT, Y, np.nan), sites=SITES), "row 0 .* site 1"),
        (lambda: single_p(Y, sites=SITES, mask=PRESENT.T), "mask must be"),
        (lambda: single_p(Y, sites=SITES, site_covariates=HEIGHTS[:3]), "each of the 4 sites"),
        (lambda: SpatialField(np.arange(300)), "at most 256"),
        (lambda: SpatialField(SITES, HEIGHTS, Normal(0.0, 1.0)), r"shape \[2\]"),
        (lambda: SpatialField(SITES, None, Gamma(np.ones(1), 1.0)), "Normal"),
        (lambda: krige(None), "krige takes"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


class Hiding(SpatialField):
    """Sees only the entries that are `PRESENT`."""


@completed.register(Hiding)
def _(part, key, values, atoms, rows, labels):
    rows = rows.replace(y=jnp.where(PRESENT, rows.y, jnp.nan))
    return completed.dispatch(SpatialField)(part, key, values, atoms, rows, labels)


@long
def test_the_sampler_matches_enumeration_with_missing_sites():
    values = np.where(PRESENT, Y, np.nan)
    logs = [log_prior(each) + log_density(values, *joint(each)) for each in PARTITIONS]
    exact = dict(zip(PARTITIONS, special.softmax(logs), strict=True))
    model = Mixture(weights.Dirichlet(1.0), Hiding(SITES, HEIGHTS, *HYPERPARAMETERS))
    testing.check_enumeration(KEY, model, Collapsed(8), Y, exact=exact, num_sweeps=200)


class Gappy(SpatialField):
    """Loses its inner sites at random. At `slip` 1, the gaps are filled with no noise."""

    slip: Any = 0.0

    def sample(self, key, atom, x):
        lost = jax.random.bernoulli(jax.random.fold_in(key, 1), np.array([0.0, 0.7, 0.3, 0.0]))
        return jnp.where(lost, jnp.nan, super().sample(key, atom, x))


@completed.register(Gappy)
def _(part, key, values, atoms, rows, labels):
    atoms, whole = completed.dispatch(SpatialField)(part, key, values, atoms, rows, labels)
    means = part.replace(**values)._trend + atoms["field"][labels]
    wrong = jnp.isnan(rows.y) & (part.slip > 0)
    return atoms, whole.replace(y=jnp.where(wrong, means, whole.y))


def test_sweeps_preserve_the_joint_distribution_unless_a_bug_is_planted(planting):
    def check(slip):
        scales = [LogNormal(0.0, 0.5)] * 5
        part = Gappy(SITES, HEIGHTS, Normal(np.array([1.0, -1.0]), 0.7), *scales, 0.1, slip=slip)
        model = Mixture(weights.Dirichlet(Gamma(3.0, 3.0)), part)
        return testing.check_joint(KEY, model, Blocked(16), num_chains=256, num_sweeps=40)

    assert check(0.0).keys() >= {"coefficients", "amplitude", "noise", "residual_length_scale"}
    if planting:
        with pytest.raises(AssertionError, match="'noise'"):
            check(1.0)


@long
def test_kriging_matches_enumeration():
    model = Mixture(weights.Dirichlet(1.0), SpatialField(SITES, HEIGHTS, *HYPERPARAMETERS))
    fit = dp.infer(KEY, model, Y, mask=PRESENT, num_warmup=100, num_draws=2000)
    place, value = np.array([[0.6, -0.5]]), np.array([0.4])
    sites, heights = np.append(SITES, 0.6), np.append(HEIGHTS, -0.5)
    known = np.pad(np.where(PRESENT, Y, np.nan), ((0, 1), (0, 1)), constant_values=np.nan)
    partitions = [(*each, last) for each in PARTITIONS for last in range(max(each) + 2)]

    def log_evidence(values):
        logs = [log_prior(z) + log_density(values, *joint(z, sites, heights)) for z in partitions]
        return special.logsumexp(logs)

    for row, replicate in (1, 1), (3, None):
        values = known.copy()
        values[row, -1] = value[0]
        exact = np.exp(log_evidence(values) - log_evidence(known))
        kriged = krige(fit, replicate, num_draws=8000)
        batches = jax.tree.map(lambda a: np.reshape(a, (20, 1, -1, *a.shape[2:])), kriged.draws)
        parts = [jax.tree.map(lambda leaf, i=i: leaf[i], batches) for i in range(20)]
        each = [kriged.replace(draws=draws) for draws in parts]
        densities = [part.density(value, place) for part in each]
        slopes = [np.diff(part.cdf([0.39, 0.41], place[[0, 0]])) / 0.02 for part in each]
        for found in np.array(densities), np.array(slopes):
            assert abs(found.mean() - exact) < 4 * found.std(ddof=1) / np.sqrt(20)
    with pytest.raises(ValueError, match="replicate must be"):
        krige(fit, 3)
