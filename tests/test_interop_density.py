"""The label-free density against SciPy's densities, with Jacobians from differentiation."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy import stats

import dpjax as dp
from dpjax import components, interop, weights
from dpjax.distributions import Gamma, Uniform
from dpjax.interop.charts import chart_of

KEY = jax.random.key(0)
Y = np.array([3.0, 11.0, np.nan, 14.0, 9.0])
MASK = ~np.isnan(Y)
MATRIX = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.2], [0.1, -0.2, 1.5]])
MEAN = np.array([0.3, -1.0, 0.5])
LOWER = np.tril_indices(3)


def learned_model():
    return dp.Mixture(
        weights.PitmanYor(Gamma(2.0, 1.5), Uniform(0.0, 0.5)),
        components.Normal(0.5, 0.3, 2.5, Gamma(3.0, 2.0)),
        dp.Units(10.0, 4.0),
    )


def log_jacobian(function, free):
    flat, unravel = ravel_pytree(free)
    slopes = jax.jit(jax.jacfwd(lambda flat: ravel_pytree(function(unravel(flat)))[0]))(flat)
    return np.linalg.slogdet(slopes)[1]


def test_density_sums_the_joint_over_every_labelling(float64):
    density = interop.log_density(learned_model(), Y, capacity=3, mask=MASK)
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(density.start, KEY)
    position = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), shapes)
    found = jax.device_get(density.constrain(position))
    shares, values = np.exp(found["log_weights"]), found["values"]
    means, variances = found["atoms"]["mean"], found["atoms"]["variance"]
    assert shares.sum() == pytest.approx(1)

    def natural(position):
        found = density.constrain(position)
        shares = jnp.exp(found["log_weights"])
        return (shares / (1 - jnp.cumsum(shares) + shares))[:-1], found["atoms"], found["values"]

    sticks = shares[:2] / [1, 1 - shares[0]]
    left = values["concentration"] + values["discount"] * np.array([1, 2])
    log_prior = (
        stats.gamma.logpdf(values["concentration"], 2, scale=1 / 1.5)
        + stats.uniform.logpdf(values["discount"], 0, 0.5)
        + stats.gamma.logpdf(values["rate"], 3, scale=1 / 2)
        + stats.beta.logpdf(sticks, 1 - values["discount"], left).sum()
        + stats.invgamma.logpdf(variances, 2.5, scale=values["rate"]).sum()
        + stats.norm.logpdf(means, 0.5, np.sqrt(variances / 0.3)).sum()
    )
    labels = np.array(list(itertools.product(range(3), repeat=4)))
    fits = stats.norm.pdf(Y[MASK], 10 + 4 * means[labels], 4 * np.sqrt(variances[labels]))
    expected = log_prior + np.log((shares[labels] * fits).prod(1).sum())
    assert_allclose(density(position), expected + log_jacobian(natural, position), rtol=1e-10)


def covariance(atom):
    return jnp.linalg.inv(atom["whitener"].T @ atom["whitener"])


FAMILIES = {
    "diagonal": (
        lambda: components.Normal(MEAN, 0.3, 2.5, 1.5),
        lambda atom: (atom["mean"], atom["variance"]),
        lambda mean, variance: (
            stats.norm.logpdf(mean, MEAN, np.sqrt(variance / 0.3))
            + stats.invgamma.logpdf(variance, 2.5, scale=1.5)
        ),
    ),
    "full": (
        lambda: components.MultivariateNormal(MEAN, 0.3, 5.5, 1.5, MATRIX),
        lambda atom: (atom["mean"], covariance(atom)[LOWER]),
        lambda mean, lower: (
            stats.multivariate_normal.logpdf(mean, MEAN, symmetric(lower) / 0.3)
            + stats.invwishart.logpdf(symmetric(lower), 5.5, 1.5 * MATRIX)
        ),
    ),
    "regression": (
        lambda: components.LinearRegression(MEAN, 0.3, 2.5, 1.5, MATRIX),
        lambda atom: (atom["coefficients"], atom["variance"]),
        lambda slopes, variance: (
            stats.multivariate_normal.logpdf(slopes, MEAN, variance * np.linalg.inv(0.3 * MATRIX))
            + stats.invgamma.logpdf(variance, 2.5, scale=1.5)
        ),
    ),
    "poisson": (
        lambda: components.Poisson(2.5, 1.5),
        lambda atom: (jnp.exp(atom["log_rate"]),),
        lambda rate: stats.gamma.logpdf(rate, 2.5, scale=1 / 1.5),
    ),
    "bernoulli": (
        lambda: components.Bernoulli(2.5, 1.5),
        lambda atom: (jax.nn.sigmoid(atom["logit"]),),
        lambda chance: stats.beta.logpdf(chance, 2.5, 1.5),
    ),
    "multinomial": (
        lambda: components.Multinomial(3, np.diag(MATRIX)),
        lambda atom: (jnp.exp(atom["log_probabilities"][:-1]),),
        lambda chances: stats.dirichlet.logpdf(chances, np.diag(MATRIX)),
    ),
    "custom": (
        lambda: components.Custom({"rate": Gamma(2.5, 1.5)}, lambda atom, y: -atom["rate"] * y),
        lambda atom: (atom["rate"],),
        lambda rate: stats.gamma.logpdf(rate, 2.5, scale=1 / 1.5),
    ),
}


def symmetric(lower):
    matrix = np.zeros((3, 3))
    matrix[LOWER] = lower
    return matrix + np.tril(matrix, -1).T


@pytest.mark.parametrize("family", FAMILIES)
def test_each_chart_carries_its_normalized_prior(family, float64):
    build, natural, log_prior = FAMILIES[family]
    part, rng = build(), np.random.default_rng(0)
    chart = chart_of(part)
    shapes = jax.eval_shape(lambda: chart.to_free(part, part.sample_atom(KEY)))
    free = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), shapes)

    @jax.jit
    def there_and_back(free):
        atom, density = chart.from_free(part, free)
        return natural(atom), density, chart.to_free(part, atom)

    parameters, density, back = jax.device_get(there_and_back(free))
    slope = log_jacobian(lambda free: natural(chart.from_free(part, free)[0]), free)
    assert_allclose(density, np.sum(log_prior(*parameters)) + slope, rtol=1e-9)
    assert_allclose(np.hstack(jax.tree.leaves(back)), np.hstack(jax.tree.leaves(free)), rtol=1e-9)


@pytest.mark.long
def test_extreme_positions_in_float32():
    density = interop.log_density(learned_model(), Y, capacity=3, mask=MASK)
    start, slope = density.start(KEY), jax.jit(jax.value_and_grad(density))
    for position in start, start | {"sticks": jnp.array([200.0, -200.0])}:
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slope(position)))
    overflowed = start["atoms"] | {"log_variance": jnp.full(3, -200.0)}
    assert slope(start | {"atoms": overflowed})[0] == -np.inf
    with pytest.raises(ValueError, match=r"sticks of shape \[2\]"):
        density(start | {"sticks": np.zeros(5)})


def test_refusals():
    class Mine(components.Normal):
        pass

    sticks, normal = weights.Dirichlet(), components.Normal()
    for model, y, capacity, kind, message in [
        (dp.Mixture(weights.Normalized(1.0, 0.2), normal), Y, 3, TypeError, "independent sticks"),
        (dp.Mixture(sticks, Mine()), Y, 3, TypeError, "Mine .* components.Custom"),
        (dp.Mixture(sticks, normal), Y, 3, ValueError, "row 2 of y is NaN"),
        (dp.Mixture(sticks, normal), Y[MASK], 1, ValueError, "capacity"),
        (dp.Mixture(sticks, normal), np.zeros(100), 2**24, ValueError, "rows times capacity"),
    ]:
        with pytest.raises(kind, match=message):
            interop.log_density(model, y, capacity=capacity)


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_starts_with_a_finite_gradient(family):
    rng = np.random.default_rng(0)
    shape = (40, 3) if family in ("diagonal", "full", "multinomial") else (40,)
    y = rng.integers(0, 2 if family == "bernoulli" else 6, shape)
    x = rng.normal(size=(40, 2)) if family == "regression" else None
    model = dp.Mixture(weights.Dirichlet(Gamma(2.0, 2.0)), FAMILIES[family][0]())
    density = interop.log_density(model, y, x, capacity=12)
    slope = jax.jit(jax.value_and_grad(density))(density.start(KEY))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slope))
