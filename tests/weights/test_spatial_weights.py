"""The prior of spatial normalized measures, their fast paths, and what they refuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import dpjax as dp
from dpjax import components
from dpjax.distributions import Gamma
from dpjax.inference import Blocked
from dpjax.moves import spatial as spatial_moves
from dpjax.presets.spatial import spatial_gamma
from dpjax.weights.spatial import measure as spatial_measure
from dpjax.weights.spatial.layouts import Cover, Lifetimes, Windows
from dpjax.weights.spatial.process import SpatialGamma

KEY = jax.random.key(0)
long = pytest.mark.long

# Two indices that share a mass of 1, and each have a mass of 1 to themselves.
PAIRS = {
    "cover": (Cover([[1, 1], [1, 0], [0, 1]]), 1.0, 1.0),
    "windows": (Windows([0.0, 1.0]), 2.0, 2.0),
    "lifetimes": (Lifetimes([0.0, 1.0]), 2.0, 1 / np.log(2)),
}
TIES = {0.0: (0.14493, 1 / 3, 0.43480), 0.5: (0.07118, 0.15077, 0.47212)}


def assert_mean(samples, expected, rounding=0.0):
    samples = np.asarray(samples, float)
    errors = samples.std(0) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(0) - expected), 4 * errors + rounding)


@pytest.mark.parametrize("name", ["cover", *(pytest.param(n, marks=long) for n in [*PAIRS][1:])])
def test_simulated_rows_tie_with_the_known_probabilities(name):
    @jax.jit
    def labels(weights, keys):
        index = weights.layout.index(jnp.array([0.0, 1.0, 0.0]))
        fixed = weights._regions(), weights.discount, index, 2, 12
        return jax.vmap(lambda key: spatial_measure.draw_clusters(key, *fixed)[0])(keys)

    for discount, (across, within, _) in TIES.items():
        drawn = np.asarray(
            labels(SpatialGamma(*PAIRS[name], discount), jax.random.split(KEY, 10**5))
        )
        assert_mean(drawn[:, :1] == drawn[:, 1:], [across, within])


@long
def test_simulated_measures_have_the_known_ties_and_correlation(precision):
    @jax.jit
    def products(weights, keys):
        def draw(key):
            state = weights.simulate(key, 1, jnp.zeros(1), 96)[1]
            shares = jnp.exp(jax.vmap(lambda x: weights.log_weights(state, x))(jnp.arange(2.0)))
            return shares[:, :-1] @ shares[0, :-1]

        return jax.lax.map(draw, keys, batch_size=200)

    for discount, (across, within, correlation) in TIES.items():
        found = products(SpatialGamma(*PAIRS["windows"], discount), jax.random.split(KEY, 10_000))
        assert_mean(found, [within, across])
        assert_mean(found[:, 1] - correlation * found[:, 0], 0)


@long
def test_the_totals_of_the_jumps_have_the_tilted_mean_and_variance():
    regions = SpatialGamma(Lifetimes([0.0, 1.0, 3.0]), 1.5, 2.0)._regions()
    tilts = 1 + np.asarray(regions.cover) @ [3.0, 0.0, 20.0]

    def total(key, discount):
        nothing = jnp.zeros(12, jnp.int32)
        jumps = spatial_measure.draw_jumps(key, regions, np.log(tilts), discount, nothing, nothing)
        held = jnp.exp(jumps.log_scaled) / jnp.asarray(tilts)[jumps.regions]
        return held @ regions.covers(jumps.regions) + jnp.exp(jumps.log_rest)

    totals = jax.jit(jax.vmap(total, (0, None)))
    for discount in 0.0, 0.8:
        found = totals(jax.random.split(KEY, 10_000), discount)
        mean = regions.masses * tilts ** (discount - 1) @ regions.cover
        variance = (1 - discount) * regions.masses * tilts ** (discount - 2) @ regions.cover
        assert_mean(found, mean)
        assert_mean((found - mean) ** 2, variance)


@long
@pytest.mark.parametrize("layout", [Lifetimes, Windows])
def test_any_time_sees_the_whole_mass_in_lives_or_as_unseen(layout):
    line, window, mass = layout([0.0, 0.4, 3.0]), np.array([[0.5], [2.0]]), np.array([[1.0], [0.7]])
    regions, x = line._regions(window, mass), np.array([-3, -0.3, 0, 0.1, 0.4, 1, 2.8, 3.2, 4.5])
    random, total = np.random.default_rng(0), float(regions.masses.sum())
    chances = np.asarray(regions.masses, float)
    drawn = random.choice(len(chances), 100_000, p=chances / chances.sum())
    lives = line._lives(regions, drawn, window, random.random((2, len(drawn))))
    alive, _, unseen = jax.vmap(lambda x: line._seen_from(x, lives, np.zeros(3), window, mass))(x)
    np.testing.assert_array_equal(alive[np.array([2, 4])].T, regions.covers(drawn)[:, :2])
    assert_mean(total * alive.T + unseen, 1.7, rounding=1e-6)


def test_assignment_among_the_living_matches_a_dense_softmax():
    random = np.random.default_rng(0)
    alive, log_weights = random.random((9, 4)) < 0.5, random.normal(size=(9, 4))
    alive[:, 3] = False
    index = jnp.arange(40_000, dtype=jnp.int32) % 4
    assign = jax.jit(
        lambda key: spatial_moves._assign_among(
            key, alive, index, lambda own: jnp.asarray(log_weights)[own, index]
        )
    )
    drawn, log_totals = (np.reshape(each, (-1, 4)) for each in assign(KEY))
    dense = np.where(alive, np.exp(log_weights), 0)[:, :3]
    np.testing.assert_allclose(np.exp(log_totals[0, :3]), dense.sum(0), rtol=1e-5)
    hits = drawn[:, None, :3] == np.arange(9)[:, None]
    assert_mean(hits[:, alive[:, :3]], (dense / dense.sum(0))[alive[:, :3]])
    assert not hits[:, ~alive[:, :3]].any()
    assert (drawn[:, 3] == -1).all()


def test_the_mean_of_the_smallest_jumps_is_an_incomplete_gamma():
    mean_below = jax.jit(spatial_measure._log_mean_below)
    for size, discount in (1e-20, 0.0), (0.01, 0.9), (5.0, 0.4):
        found = np.exp(np.float64(mean_below(np.log(size), discount)))
        np.testing.assert_allclose(found, special.gammainc(1 - discount, size), rtol=1e-4)


def test_the_preset_is_the_same_in_any_units_and_ignores_masked_rows():
    y, x = np.random.default_rng(0).normal(size=9), np.array([5, 0, 0, 1, 5, 9, 20, 20, np.nan])
    plain = spatial_gamma(y[:-1], x[:-1], window=[2, 10])
    moved = spatial_gamma(y, 1.7e9 + 60 * x[:, None], window=[120, 600], mask=~np.isnan(x))
    np.testing.assert_allclose(plain.weights.layout.times, [0, 0.05, 0.25, 0.45, 1])
    for ours, theirs in zip(*map(jax.tree.leaves, (plain.weights, moved.weights)), strict=True):
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Windows([1.0, 0.0]), "ascending"),
        (lambda: Windows([0.0, np.nan]), "finite"),
        (lambda: Windows([]), "not empty"),
        (lambda: Lifetimes(1e15 + np.arange(3)), "subtract the first"),
        (lambda: Cover([[1, 0]]), "every column"),
        (lambda: Cover([[0.5]]), "True and False"),
        (lambda: Cover([[1]], [1, 2]), "one for each of 1"),
        (lambda: SpatialGamma(Cover([[1]]), window=Gamma(1, 1)), "no window"),
        (lambda: SpatialGamma(Windows([0]), [1, 2], [1, 2, 3]), "one length"),
        (lambda: SpatialGamma(Windows([0]), window=0), "window must lie"),
        (lambda: SpatialGamma(Windows([0]), discount=1), "discount must lie"),
        (lambda: spatial_gamma(np.zeros(1025), np.arange(1025)), "at most 1,024 distinct times"),
        (lambda: spatial_gamma([1, 2], [0, np.inf]), "row 1 of x"),
        (lambda: spatial_gamma([1, 2], np.ones((2, 1, 1))), "a row, shape"),
        (lambda: spatial_gamma([1, 2], None), "pass x"),
        (lambda: spatial_gamma([1, 2], [0, 1], lifetime="long"), "exponential"),
        (lambda: fitted(Cover([[1, 1]]), [0, 2]), "from 0 to 1"),
        (lambda: fitted(Windows([0, 1]), [0, 0.5]), "not among the layout's times"),
        (lambda: fitted(Windows([0, 1]), [0, 1], method=Blocked(10)), "capacity must be .* 11"),
        (
            lambda: fitted(Lifetimes(np.arange(200)), [0, 1], method="collapsed"),
            "sums over regions",
        ),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def fitted(layout, x, **options):
    model = dp.Mixture(SpatialGamma(layout), components.Normal())
    return dp.infer(KEY, model, np.zeros(len(x)), np.array(x), **options)
