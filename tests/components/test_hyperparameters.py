"""A hyperparameter is learned from every term that it appears in."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import stats

import dpjax as dp
from dpjax import components, distributions, inference, weights
from dpjax.data.reading import read_rows
from dpjax.moves import hyperparameters
from tests.posterior.small import assert_near, error

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
long = pytest.mark.long

KEY, PRIOR, REAL = jax.random.key(0), distributions.Normal(0.0, 1.0), (-np.inf, np.inf)
X, Y = np.array([-1.0, 0.5, 2.0]), np.array([-1.5, 2.0, 4.0])
PARTITIONS = {(0, 0, 0): 2, (0, 0, 1): 1, (0, 1, 0): 1, (0, 1, 1): 1, (0, 1, 2): 1}
"""With their prior odds at concentration 1."""


class Sloped(components.Components):
    """y ~ N(atom + slope x, noise ** 2), with atom ~ N(centre + pull slope, 1)."""

    slope: Any = PRIOR
    centre: Any = PRIOR
    noise: Any = 1.0
    pull: Any = 0.5

    domains: ClassVar = {"slope": REAL, "centre": REAL}

    def covariate_requirements(self, x):
        return ()

    def sample_atom(self, key):
        return self.centre + self.pull * self.slope + jax.random.normal(key)

    def log_prior(self, atom):
        return norm.logpdf(atom, self.centre + self.pull * self.slope)

    def log_prob(self, atom, y, x):
        return norm.logpdf(y, atom + self.slope * x, self.noise)

    def sample(self, key, atom, x):
        return atom + self.slope * x + self.noise * jax.random.normal(key)

    def update(self, key, atoms, rows, labels, sizes):
        total = jax.ops.segment_sum(rows.y - self.slope * rows.x, labels, len(sizes))
        total = total / self.noise**2 + self.centre + self.pull * self.slope
        precision = 1 + sizes / self.noise**2
        return (total + jnp.sqrt(precision) * jax.random.normal(key, sizes.shape)) / precision


class Shifted(components.Normal):
    """A built-in conjugate component, for y less a shift."""

    shift: Any = PRIOR

    domains: ClassVar = components.Normal.domains | {"shift": REAL}

    def log_prob(self, atom, y, x):
        return super().log_prob(atom, y - self.shift, x)

    def statistics(self, y, x):
        return super().statistics(y - self.shift, x)

    def log_predictive(self, posterior, y, x):
        return super().log_predictive(posterior, y - self.shift, x)


class SlopedCustom(components.Custom):
    slope: Any = PRIOR

    domains: ClassVar = {"slope": REAL}

    def log_prob(self, atom, y, x):
        return super().log_prob(atom, y - self.slope * x, None)


def normal_posterior_means(loadings):
    """Of standard normals that add `loadings` [3, P] to Y, besides unit atoms and noise."""
    total, means = 0, 0
    for labels, odds in PARTITIONS.items():
        covariance = np.eye(3) + np.equal.outer(labels, labels) + loadings @ loadings.T
        weight = odds * stats.multivariate_normal(cov=covariance).pdf(Y)
        total, means = total + weight, means + weight * loadings.T @ np.linalg.solve(covariance, Y)
    return means / total


def assert_means(fit, **exact):
    for name, mean in exact.items():
        assert_near(fit.values[name].mean(), mean, error(np.asarray(fit.values[name])))


def test_in_the_prior_in_the_likelihood_and_in_both():
    model, mask = dp.Mixture(weights.Dirichlet(1.0), Sloped()), np.arange(4) < 3
    fit = dp.infer(KEY, model, np.append(Y, np.nan), np.append(X, 9), num_draws=2000, mask=mask)
    slope, centre = normal_posterior_means(np.column_stack([X + 0.5, np.ones(3)]))
    assert_means(fit, slope=slope, centre=centre)


@long
def test_in_a_subclass_of_custom():
    part = SlopedCustom({"mean": PRIOR}, lambda atom, y: norm.logpdf(y, atom["mean"]))
    fit = dp.infer(KEY, dp.Mixture(weights.Dirichlet(1.0), part), Y, X, num_draws=2000)
    assert_means(fit, slope=normal_posterior_means(X[:, None])[0])


def exact_shift():
    """The posterior mean under `Shifted()`, whose clusters are t with four degrees of freedom."""
    grid, density = np.linspace(-8, 8, 801), 0
    for labels, odds in PARTITIONS.items():
        for cluster in set(labels):
            own = Y[np.equal(labels, cluster)]
            law = stats.multivariate_t(shape=(np.eye(len(own)) + 1) / 2, df=4)
            odds = odds * law.pdf(own - grid[:, None])
        density += odds * stats.norm.pdf(grid)
    return np.average(grid, weights=density)


@pytest.mark.parametrize(
    "method", ["collapsed", pytest.param("blocked", marks=long), pytest.param("slice", marks=long)]
)
def test_in_a_subclass_of_a_built_in_component(method):
    model = dp.Mixture(weights.Dirichlet(1.0), Shifted())
    assert_means(dp.infer(KEY, model, Y, num_draws=2000, method=method), shift=exact_shift())


@long
@pytest.mark.parametrize("method", [inference.UrnGibbs(), inference.ParticleMetropolis()])
def test_in_an_urn(method):
    model = dp.PolyaUrn(weights.Evolving(1.0, 0.5), Shifted())
    assert_means(dp.infer(KEY, model, Y, np.zeros(3), method=method), shift=exact_shift())


@long
def test_one_that_a_built_in_prior_has_and_a_subclass_puts_in_the_likelihood():
    class Reusing(components.Normal):
        """y less the rate is normal."""

        def log_prob(self, atom, y, x):
            return super().log_prob(atom, y - self.rate, x)

        def statistics(self, y, x):
            return super().statistics(y - self.rate, x)

        def log_predictive(self, posterior, y, x):
            return super().log_predictive(posterior, y - self.rate, x)

        def sample(self, key, atom, x):
            return super().sample(key, atom, x) + self.rate

    model = dp.Mixture(weights.Dirichlet(1.0), Reusing(PRIOR, rate=distributions.Gamma(3.0, 1.0)))
    dp.testing.check_joint(KEY, model, inference.Collapsed(8), 4)


def test_the_variational_method_refuses_one():
    with pytest.raises(ValueError, match=r"shift.*blocked"):
        dp.infer(KEY, dp.Mixture(weights.Dirichlet(1.0), Shifted()), Y, method="variational")


@long
def test_the_joint_distribution_shows_an_update_that_ignores_the_rows(monkeypatch):
    class Planted(Sloped):
        """A new class, so that it is traced afresh."""

    def check(part):
        model = dp.Mixture(weights.Dirichlet(1.0), part)
        dp.testing.check_joint(KEY, model, inference.Blocked(24), 3, X)

    check(Sloped())
    monkeypatch.setattr(hyperparameters, "in_likelihood", lambda *_: set())
    with pytest.raises(AssertionError, match="joint distribution"):
        check(Planted())


@long
def test_a_sharp_likelihood_does_not_shatter_the_clusters():
    random = np.random.default_rng(0)
    x, side = random.normal(size=100), np.repeat([-1.0, 1.0], 50)
    y = random.normal(2 * x + side, 0.01)
    fit = dp.infer(KEY, dp.Mixture(weights.Dirichlet(1.0), Sloped(noise=0.01)), y, x)
    assert np.bincount(fit.partition()).tolist() == [50, 50]
    assert abs(fit.values["slope"].mean() - 2) < 4.5 * 0.01 / np.linalg.norm(x)


@pytest.mark.parametrize(
    ("part", "x", "names"),
    [
        (components.Normal(PRIOR, distributions.Gamma(1.0)), None, set()),
        (components.Poisson(distributions.Gamma(1.0)), None, set()),
        (components.LinearRegression(distributions.Normal(np.zeros(2), 1.0)), X, set()),
        (Sloped(), X, {"slope"}),
    ],
)
def test_only_those_in_the_likelihood_cost_a_pass_over_the_rows(part, x, names):
    rows, _ = read_rows(dp.Mixture(weights.Dirichlet(), part), np.arange(3), x, None)
    assert hyperparameters.in_likelihood(part, part.central_values(), rows) == names
