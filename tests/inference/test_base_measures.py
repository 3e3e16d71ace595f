"""Learned base measures: their own updates against quadrature and the joint distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import components, testing, weights
from dpjax.components.statistics import posterior_atoms
from dpjax.data.reading import read_rows
from dpjax.distributions import Gamma, LogNormal, Normal
from dpjax.distributions.power_law import PowerLaw
from dpjax.inference import Blocked, Collapsed
from dpjax.moves.base_measure import update_from_statistics
from dpjax.moves.for_components import multivariate, normal, regression
from dpjax.moves.scales import update_scale

KEY, long = jax.random.key(0), pytest.mark.long
X = np.column_stack([np.linspace(-1.0, 2.0, 5), [0.3, -1.0, 0.8, 0.0, 1.5]])
COUNT, SPREAD = PowerLaw(0.05, 3.0, 0.25), LogNormal(-0.5, 0.6)
FAMILIES = {
    "diagonal": components.Normal(np.zeros(2), COUNT, 2.0, PowerLaw(np.array([0.1, 1.0]), 4, 0.5)),
    "full": components.MultivariateNormal(
        Normal(np.array([1.0, 0.0, -1.0]), 0.8),
        COUNT,
        PowerLaw(4.0, 30.0, -0.5),
        PowerLaw(np.full(3, 0.05), 3.0, 0.25),
        shared_spread=SPREAD,
        least_scale=np.array([0.0, 2.0, 0.5]),
    ),
    "lines": components.LinearRegression(
        np.array([1.0, 0.0, -0.5]),
        COUNT,
        2.0,
        PowerLaw(0.1, 3.0, 0.25),
        slope_count=PowerLaw(0.1, 50.0, 0.1),
        shared_spread=SPREAD,
    ),
}


def joint(name, method, **options):
    model = dp.Mixture(weights.Dirichlet(1.0), FAMILIES[name])
    x = X if name == "lines" else None
    return testing.check_joint(KEY, model, method, 5, x, num_sweeps=40, **options)


@pytest.mark.parametrize("name", FAMILIES)
def test_sweeps_preserve_the_joint_distribution(name):
    scores = joint(name, Collapsed(8))
    assert scores.keys() >= {each for each in FAMILIES[name].priors if each != "_shared"}


@long
@pytest.mark.parametrize("name", FAMILIES)
def test_so_do_blocked_sweeps_with_splits(name):
    assert "mean_count" in joint(name, Blocked(24, 1))


@long
@pytest.mark.parametrize(
    ("name", "module", "function", "planted"),
    [
        ("diagonal", normal, "update_scale", lambda f, *a: f(*a[:3], 1.5 * a[3], *a[4:])),
        ("full", multivariate, "update_scale_matrix", lambda f, *a: f(*a[:4], a[4] + 1)),
        ("lines", regression, "update_shared_line", lambda f, *a: f(*a[:4], 3 * a[4])),
        ("lines", regression, "_shifted", lambda f, statistics, step: statistics),
    ],
)
def test_the_joint_test_catches_planted_bugs(name, module, function, planted, monkeypatch):
    sound = getattr(module, function)
    monkeypatch.setattr(module, function, lambda *arguments: planted(sound, *arguments))
    jax.clear_caches()
    with pytest.raises(AssertionError, match="wrong about the joint distribution"):
        joint(name, Collapsed(8))
    jax.clear_caches()


@pytest.mark.parametrize(("shape", "rate", "offset"), [(0.5, 2, 0), (40, 1e7, 0), (30, 5, 0.5)])
def test_a_scale_follows_its_posterior_even_against_a_bound(shape, rate, offset):
    prior, count = PowerLaw(np.full(4000, 1e-12), 2.0, 0.25), 4000
    draws = scale_chains(prior, float(shape), jnp.full(count, float(rate)), float(offset))
    grid = np.geomspace(1e-12, 2.0, 400_000)
    log_density = 0.25 * np.log(grid) + shape * np.log(offset + grid) - rate * grid
    through = np.cumsum(np.exp(log_density - log_density.max()))
    assert stats.kstest(draws, lambda s: np.interp(s, grid, through / through[-1])).pvalue > 1e-3


@jax.jit
def scale_chains(prior, shape, rate, offset):
    def step(value, key):
        return update_scale(key, prior, value, shape, rate, offset), None

    return jax.lax.scan(step, prior._central, jax.random.split(KEY, 40))[0]


@pytest.mark.parametrize("power", [0.25, -0.5])
def test_the_power_law_is_a_distribution(power):
    law, grid = PowerLaw(0.5, 9.0, power), np.linspace(0.5, 9.0, 2001)
    densities, mass = np.exp(law.log_prob(grid)), float(law.cdf(grid[500]))
    assert np.trapezoid(densities[:501], grid[:501]) == pytest.approx(mass, rel=1e-4)
    assert stats.kstest(law.sample(KEY, (2000,)), lambda x: np.asarray(law.cdf(x))).pvalue > 1e-3


FIXED = [
    components.Normal(np.array([1.0, -2.0]), 1e-9, 1.0, 1e-8),
    components.MultivariateNormal(np.array([1.0, -2.0]), 1e-9, 3.0, 1e-8),
]


@pytest.mark.parametrize("part", FIXED, ids=["diagonal", "full"])
def test_statistics_about_an_origin_keep_a_narrow_cluster_in_float32(part):
    y = np.random.default_rng(0).normal(7.0, 1e-4, (500, 2)).astype("float32")

    def summary(part, y, origin):
        about = part if origin is None else part.with_origin(origin)
        statistics = jax.tree.map(lambda leaf: leaf.sum(0), jax.vmap(about.statistics)(y, None))
        new = about.log_predictive(about.posterior(statistics), y[1], None)
        return about.log_marginal(statistics), new

    with jax.enable_x64(True):
        expected = np.array(jax.jit(summary)(part, y, None))
    np.testing.assert_allclose(jax.jit(summary)(part, y, y[0]), expected, rtol=1e-3)


def test_wide_rows_are_scored_by_one_product_as_they_are_one_by_one():
    part = components.MultivariateNormal(np.zeros(9), df=20.0, scale=20.0)
    y = np.random.default_rng(0).normal(size=(7, 9))
    rows, _ = read_rows(dp.Mixture(weights.Dirichlet(), part), y, None, None)
    atoms = jax.jit(jax.vmap(part.sample_atom))(jax.random.split(KEY, 3))
    expected = [
        stats.multivariate_normal(mean, np.linalg.inv(root.T @ root)).logpdf(y)
        for mean, root in zip(atoms["mean"], np.asarray(atoms["whitener"], float), strict=True)
    ]
    np.testing.assert_allclose(jax.jit(part.log_likelihoods)(atoms, rows), expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["full", "lines"])
def test_statistics_follow_a_mean_that_moves(name, float64):
    """The variational method keeps only statistics, so they must stay those of the same rows."""
    part, y = FAMILIES[name], np.random.default_rng(0).normal(size=(5, 3))
    y, x = (y, None) if name == "full" else (y[:, 0], X)

    def statistics(values):
        return jax.vmap(part.given(values).row_statistics)(y, x).sum(0)[None]

    @jax.jit
    def both():
        old = part.central_values()
        before = jax.vmap(part.given(old).unpack_statistics)(statistics(old))
        atoms = posterior_atoms(KEY, part.given(old), before)
        new, after, _ = update_from_statistics(
            part, KEY, old, atoms, before, None, jnp.ones(1, bool)
        )
        return (
            jax.vmap(part.pack_statistics)(jnp.full(1, 5.0), after),
            statistics(new),
            statistics(old),
        )

    found, expected, unmoved = both()
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert not np.allclose(found, unmoved)


def test_bad_hyperparameters_are_refused():
    with pytest.raises(ValueError, match="matrix or shared_spread, not both"):
        components.MultivariateNormal(np.zeros(2), matrix=2 * np.eye(2), shared_spread=1.0)
    with pytest.raises(ValueError, match="least_scale must be a number or 2"):
        components.MultivariateNormal(np.zeros(2), shared_spread=1.0, least_scale=np.ones(3))
    with pytest.raises(ValueError, match="slope_count must lie in"):
        components.LinearRegression(np.zeros(2), slope_count=0.0)
    with pytest.raises(ValueError, match="the rest single numbers"):
        components.LinearRegression(np.zeros(2), shared_spread=Gamma(np.ones(2)))
    with pytest.raises(ValueError, match="everywhere must be one number"):
        weights.LocalDirichlet(Normal(), everywhere=1.0)
