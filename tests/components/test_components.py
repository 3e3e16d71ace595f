"""Each family of components against SciPy and closed forms."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import special, stats

import dpjax as dp
from dpjax import components, distributions
from dpjax.data.reading import read_rows

KEYS = jax.random.split(jax.random.key(0), 20_000)
MATRIX = np.array([[1.0, 0.6], [0.6, 2.0]])
VECTORS = np.array([[0.3, -1.0], [2.0, 0.5], [1.0, 3.0], [-0.7, 0.1]])
COUNTS = np.array([[0.0, 3.0], [2.0, 7.0], [1.0, 0.0], [4.0, 1.0]])


class Case(NamedTuple):
    """A family, its rows, and SciPy's log likelihood `(atom, y, x)` and log prior `(part, atom)`.

    The log prior is in the usual parameters, such as a variance or a probability.
    """

    part: Any
    y: Any
    log_prob: Any
    log_prior: Any
    x: Any = None


def covariance(atom):
    return np.linalg.inv(atom["whitener"].T @ atom["whitener"])


def normal_prior(part, atom):
    spread = np.sqrt(atom["variance"] / part.mean_count)
    variance = stats.invgamma.logpdf(atom["variance"], part.shape, scale=part.rate)
    return np.sum(stats.norm.logpdf(atom["mean"], part.mean, spread) + variance)


def wishart_prior(part, atom):
    scale = np.sqrt(np.outer(part.scale, part.scale)) * MATRIX
    mean = stats.multivariate_normal(part.mean, covariance(atom) / part.mean_count)
    return mean.logpdf(atom["mean"]) + stats.invwishart.logpdf(covariance(atom), part.df, scale)


def regression_prior(part, atom):
    spread = atom["variance"] * np.linalg.inv(part.mean_count * MATRIX)
    variance = stats.invgamma.logpdf(atom["variance"], part.shape, scale=part.rate)
    return stats.multivariate_normal.logpdf(atom["coefficients"], part.mean, spread) + variance


def dirichlet_prior(part, atom):
    return stats.dirichlet.logpdf(np.exp(atom["log_probabilities"]), part.concentration)


CASES = {
    "normal": Case(
        components.Normal([1.0, -0.5], 0.5, 3.0, [2.0, 0.7]),
        VECTORS,
        lambda atom, y, x: stats.norm.logpdf(y, atom["mean"], np.sqrt(atom["variance"])).sum(),
        normal_prior,
    ),
    "full": Case(
        components.MultivariateNormal([1.0, -0.5], 0.5, 5.0, [2.0, 0.7], MATRIX),
        VECTORS,
        lambda atom, y, x: stats.multivariate_normal.logpdf(y, atom["mean"], covariance(atom)),
        wishart_prior,
    ),
    "regression": Case(
        components.LinearRegression([1.0, -0.5], 0.5, 3.0, 2.0, MATRIX),
        VECTORS[:, 0],
        lambda atom, y, x: stats.norm.logpdf(
            y, atom["coefficients"] @ [1, x], np.sqrt(atom["variance"])
        ),
        regression_prior,
        VECTORS[:, 1],
    ),
    "poisson": Case(
        components.Poisson([2.0, 0.7], 0.5),
        COUNTS,
        lambda atom, y, x: stats.poisson.logpmf(y, np.exp(atom["log_rate"])).sum(),
        lambda part, atom: stats.gamma.logpdf(
            np.exp(atom["log_rate"]), part.shape, scale=1 / part.rate
        ).sum(),
    ),
    "bernoulli": Case(
        components.Bernoulli([2.0, 0.7], 0.5),
        COUNTS % 2,
        lambda atom, y, x: stats.bernoulli.logpmf(y, special.expit(atom["logit"])).sum(),
        lambda part, atom: stats.beta.logpdf(
            special.expit(atom["logit"]), part.ones, part.zeros
        ).sum(),
    ),
    "categorical": Case(
        components.Categorical(3, [2.0, 0.7, 1.0]),
        np.array([0.0, 2.0, 2.0, 1.0]),
        lambda atom, y, x: atom["log_probabilities"][int(y)],
        dirichlet_prior,
    ),
    "multinomial": Case(
        components.Multinomial(2, [2.0, 0.7], total=5),
        COUNTS,
        lambda atom, y, x: stats.binom.logpmf(y[0], y.sum(), np.exp(atom["log_probabilities"][0])),
        dirichlet_prior,
    ),
}
every_family = pytest.mark.parametrize("name", CASES)


def assert_mean(draws, expected):
    error = np.std(draws, 0) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(np.mean(draws, 0) - expected), 4.5 * error + 1e-9)


def first(tree):
    return jax.tree.map(lambda leaf: leaf[0], tree)


@jax.jit
def formulas(part, y, x):
    """Everything about one cluster that holds these rows, from one compilation."""
    each = jax.vmap(part.statistics)(y, x)
    before = jax.tree.map(lambda leaf: jnp.cumsum(jnp.roll(leaf.at[-1].set(0), 1, 0), 0), each)
    total = jax.tree.map(lambda leaf: leaf.sum(0), each)
    marginal, slope = jax.value_and_grad(part.log_marginal)(total)
    atoms = jax.vmap(part.sample_posterior, (0, None))(KEYS, part.posterior(total))
    return {
        "marginal": marginal,
        "predictives": jax.vmap(part.log_predictive)(jax.vmap(part.posterior)(before), y, x),
        "next": jax.vmap(part.log_predictive, (None, 0, 0))(part.posterior(total), y, x),
        "expected": jax.vmap(lambda row: ravel_pytree(row)[0] @ ravel_pytree(slope)[0])(each),
        "atoms": atoms,
        "fits": jax.vmap(jax.vmap(part.log_prob, (None, 0, 0)), (0, None, None))(atoms, y, x),
    }


@functools.cache
def results(name):
    case = CASES[name]
    with jax.enable_x64(True):
        return jax.device_get(formulas(case.part, case.y, case.x))


@every_family
def test_log_prob_matches_scipy(name):
    case, found = CASES[name], results(name)
    xs = [None] * len(case.y) if case.x is None else case.x
    expected = [case.log_prob(first(found["atoms"]), *row) for row in zip(case.y, xs, strict=True)]
    np.testing.assert_allclose(found["fits"][0], expected, rtol=1e-9)


@every_family
def test_the_marginal_is_the_product_of_predictives(name):
    assert results(name)["marginal"] == pytest.approx(results(name)["predictives"].sum(), rel=1e-9)


@every_family
def test_posterior_draws_average_to_the_predictive(name):
    assert_mean(np.exp(results(name)["fits"]), np.exp(results(name)["next"]))


@every_family
def test_the_marginal_s_gradient_gives_the_expected_log_likelihood(name):
    assert_mean(results(name)["fits"], results(name)["expected"])


def updated(name):
    """The textbook posterior's precision, its mean, and the scatter added to its scale."""
    part, y, _, _, x = CASES[name]
    count = len(y)
    if name in ("normal", "full"):
        weight, offset = part.mean_count + count, y.mean(0) - part.mean
        scatter = count * (
            np.cov(y.T, ddof=0) + part.mean_count / weight * np.outer(offset, offset)
        )
        return weight, part.mean + count * offset / weight, scatter
    features = np.column_stack([np.ones(count), x])
    before = part.mean_count * MATRIX
    precision = before + features.T @ features
    mean = np.linalg.solve(precision, before @ part.mean + features.T @ y)
    return precision, mean, y @ y + part.mean @ before @ part.mean - mean @ precision @ mean


def test_normal_posterior():
    (weight, mean, scatter), found = updated("normal"), results("normal")
    part, atoms = CASES["normal"].part, found["atoms"]
    assert_mean(1 / atoms["variance"], (part.shape + 2) / (part.rate + np.diag(scatter) / 2))
    assert_mean(atoms["mean"], mean)
    assert_mean((atoms["mean"] - mean) ** 2 / atoms["variance"], 1 / weight)
    spread = np.sqrt(part.rate / part.shape * (1 + 1 / part.mean_count))
    alone = stats.t.logpdf(VECTORS[0], 2 * part.shape, part.mean, spread).sum()
    assert found["predictives"][0] == pytest.approx(alone)


def test_multivariate_posterior():
    (weight, mean, scatter), found = updated("full"), results("full")
    part, atoms = CASES["full"].part, found["atoms"]
    scale, df = np.sqrt(np.outer(part.scale, part.scale)) * MATRIX + scatter, part.df + 4
    precisions = atoms["whitener"].transpose(0, 2, 1) @ atoms["whitener"]
    law = stats.wishart(df, np.linalg.inv(scale))
    assert_mean(precisions, law.mean())
    assert_mean((precisions - law.mean()) ** 2, law.var())
    offsets = atoms["mean"] - mean
    assert_mean(offsets[:, None] * offsets[..., None], scale / (df - 3) / weight)
    predictive = stats.multivariate_t(mean, scale * (1 + 1 / weight) / (df - 1), df - 1)
    np.testing.assert_allclose(found["next"], predictive.logpdf(VECTORS))


def test_regression_posterior():
    (precision, mean, scatter), found = updated("regression"), results("regression")
    (part, y, _, _, x), atoms = CASES["regression"], found["atoms"]
    assert_mean(1 / atoms["variance"], (part.shape + 2) / (part.rate + scatter / 2))
    offsets = (atoms["coefficients"] - mean) / np.sqrt(atoms["variance"])[:, None]
    assert_mean(offsets[:, None] * offsets[..., None], np.linalg.inv(precision))
    features = np.column_stack([np.ones(4), x])
    spread = np.eye(4) + features @ np.linalg.solve(part.mean_count * MATRIX, features.T)
    law = stats.multivariate_t(
        features @ part.mean, spread * part.rate / part.shape, 2 * part.shape
    )
    assert found["marginal"] == pytest.approx(law.logpdf(y))


def test_count_posteriors():
    part, found = CASES["poisson"].part, results("poisson")
    shape, rate = part.shape + COUNTS.sum(0), part.rate + 4
    assert_mean(np.exp(found["atoms"]["log_rate"]), shape / rate)
    expected = stats.nbinom.logpmf(COUNTS, shape, rate / (rate + 1)).sum(1)
    np.testing.assert_allclose(found["next"], expected)

    part, found = CASES["bernoulli"].part, results("bernoulli")
    ones = part.ones + (COUNTS % 2).sum(0)
    assert_mean(special.expit(found["atoms"]["logit"]), ones / (part.ones + part.zeros + 4))

    counts = CASES["categorical"].part.concentration + np.array([1, 1, 2])
    assert_mean(np.exp(results("categorical")["atoms"]["log_probabilities"]), counts / counts.sum())

    counts = CASES["multinomial"].part.concentration + COUNTS.sum(0)
    expected = stats.betabinom.logpmf(COUNTS[:, 0], COUNTS.sum(1), *counts)
    np.testing.assert_allclose(results("multinomial")["next"], expected)


@every_family
def test_log_prior_follows_each_hyperparameter(float64, name):
    case, atom = CASES[name], first(results(name)["atoms"])
    log_prior = jax.jit(lambda part: part.log_prior(atom))
    for field in case.part._domains:
        moved = case.part.given({field: 1.7 * getattr(case.part, field)})
        expected = case.log_prior(moved, atom) - case.log_prior(case.part, atom)
        assert log_prior(moved) - log_prior(case.part) == pytest.approx(expected), field


@pytest.mark.parametrize("name", ["normal", "full", "regression", "poisson", "bernoulli"])
@pytest.mark.long
def test_simulated_rows_follow_the_cdf(name):
    (part, y, _, _, x), atom = CASES[name], first(results(name)["atoms"])
    points, x = np.concatenate([y, -1 - y[:1] ** 2, y[:1] + 1e6]), first(x)

    @jax.jit
    def both(atom):
        draws = jax.vmap(part.sample, (0, None, None))(KEYS, atom, x)
        return draws, jax.vmap(part.cdf, (None, 0, None))(atom, points, x)

    draws, cdf = jax.device_get(both(atom))
    counts = (draws[:, None] <= points).sum(0)
    low, high = stats.binom.interval(1 - 1e-5, len(KEYS), cdf.astype(float))
    assert np.all((low <= counts) & (counts <= high))


@pytest.mark.parametrize("name", ["normal", "poisson", "bernoulli"])
def test_missing_entries_count_for_nothing(float64, name):
    case = CASES[name]

    def without(*entries):
        y = case.y.copy()
        for entry in entries:
            y[entry] = np.nan
        return jax.device_get(formulas(case.part, y, None))

    left, right, whole = without(np.s_[:, 0]), without(np.s_[:, 1]), results(name)
    for quantity in "marginal", "predictives", "expected":
        np.testing.assert_allclose(left[quantity] + right[quantity], whole[quantity])
    assert_mean(left["fits"], left["expected"])
    shorter = without(3)
    assert shorter["marginal"] == pytest.approx(whole["predictives"][:3].sum())
    assert not shorter["fits"][:, 3].any()


@pytest.mark.parametrize("name", ["normal", "full", "regression"])
@pytest.mark.long
def test_a_far_outlier_in_float32(name):
    part, y, _, _, x = CASES[name]
    for distance in 1e4, 1e8, 1e12:
        far = y.copy()
        far[-1] = distance
        for rows in far, np.full_like(y, distance):
            found = jax.device_get(formulas(part, rows, x))
            for quantity, values in found.items():
                assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)), quantity
        found = jax.device_get(formulas(part, far, x))
        with jax.enable_x64(True):
            exact = jax.device_get(formulas(part, far, x))
        np.testing.assert_allclose(found["predictives"], exact["predictives"], rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: components.Normal(rate=0.0), "rate must lie in"),
        (lambda: components.Normal(rate=distributions.Normal()), "so must its prior"),
        (lambda: components.Normal(np.zeros(2), rate=np.ones(3)), "vectors of one length"),
        (lambda: components.Poisson(np.ones((2, 2))), "vectors of one length"),
        (lambda: components.MultivariateNormal(0.0), "must be a vector"),
        (lambda: components.MultivariateNormal(np.zeros(3), df=2.0), "df must be above 2"),
        (lambda: components.MultivariateNormal(np.zeros(2), scale=MATRIX), "goes in matrix="),
        (lambda: components.MultivariateNormal(np.zeros(2), matrix=-MATRIX), "positive definite"),
        (lambda: components.LinearRegression(np.zeros(3), matrix=MATRIX), "must have shape"),
        (lambda: components.Categorical(3, [1.0, 1.0]), "or 3 of them"),
        (lambda: components.Multinomial(3, total=0), "total"),
        (lambda: components.Custom(print, {}), "dict of named priors"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("size", [1, 11])
def test_a_regressions_packed_sums_and_densities_equal_the_plain_ones(size, float64):
    random = np.random.default_rng(size)
    part = components.LinearRegression(random.normal(size=1 + size))
    y, x = random.normal(size=7), random.normal(size=(7, size))

    @jax.jit
    def both(y, x):
        atoms = jax.vmap(part.sample_atom)(jax.random.split(jax.random.key(0), 3))
        rows, _ = read_rows(dp.Mixture(dp.weights.Dirichlet(), part), y, x, None)
        packed = part.unpack_statistics(jax.vmap(part.row_statistics)(y, x).sum(0))
        plain = [each.sum(0) for each in jax.vmap(part.statistics)(y, x)]
        slow = components.Components.log_likelihoods(part, atoms, rows)
        return [*packed, part.log_likelihoods(atoms, rows)], [*plain, slow]

    for found, expected in zip(*both(y, x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10)
