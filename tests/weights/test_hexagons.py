"""The layout for a plane against plain geometry, and what it and its preset refuse."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import dpjax as dp
from dpjax.data.reading import read_covariates
from dpjax.presets import spatial_gamma
from dpjax.weights import Hexagons, SpatialGamma

KEY = jax.random.key(0)
PLACES = np.random.default_rng(0).uniform(-3, 4, (12, 2))
LAYOUT = Hexagons(PLACES, 0.7)
WINDOW, MASS = np.array([[0.9], [5.0]]), np.array([[1.0], [0.7]])


def plain_regions(layout, window, mass, places):
    """Masses [R] and a cover [R, places] for each set of places that some hexagons cover."""
    sides = np.asarray(layout._patches.sides)
    widths = np.pi * np.sqrt(3) / 4 * sides * layout.side / np.reshape(window, (-1, 1))
    shares = widths**3 * np.exp(-2 * widths) * np.gradient(np.log(sides))
    by_size = np.ravel(mass) @ (shares / shares.sum(1, keepdims=True))
    points, totals = (places - layout._origin) / layout.side, {}
    angles, basis = np.radians([30, 90, 150]), np.array([[1, 0], [0.5, np.sqrt(3) / 2]])
    for side, total in zip(sides, by_size, strict=True):
        stride = 1 if side <= 4 else side // (3 if side % 3 == 0 else 4)
        near = np.round(points @ np.linalg.inv(basis) / stride)
        steps = np.mgrid[-6:7, -6:7].reshape(2, -1).T
        centres = stride * np.unique((near[:, None] + steps).reshape(-1, 2), axis=0) @ basis
        across = (points - centres[:, None]) @ np.array([np.cos(angles), np.sin(angles)])
        for inside in np.abs(across).max(-1) < side * np.sqrt(3) / 2:
            # A centre stands for a rhombus of the lattice, and a hexagon has the area of 3 n ** 2.
            totals[tuple(inside)] = totals.get(tuple(inside), 0) + total * (stride / side) ** 2 / 3
    totals.pop((False,) * len(places))
    return np.array(list(totals.values())), np.array(list(totals))


def test_any_two_places_share_the_mass_that_geometry_gives(precision):
    new = np.vstack([PLACES, np.random.default_rng(1).uniform(-9, 9, (20, 2)), [[1e4, -1e4]]])

    @jax.jit
    def found(layout):
        regions = layout._regions(WINDOW, MASS)
        lives, nothing = jnp.arange(len(regions.masses)), jnp.zeros(layout.count)
        seen = jax.vmap(lambda x: layout._seen_from(x, lives, nothing, WINDOW, MASS))(new)
        return regions.masses, regions.cover[:, layout.index(PLACES)], seen

    masses, cover, (alive, log_rest, unseen) = jax.device_get(found(LAYOUT))
    plain, inside = plain_regions(LAYOUT, WINDOW, MASS, new)
    shared = (plain * inside.T) @ inside
    np.testing.assert_allclose(np.diag(shared), 1.7)
    np.testing.assert_array_equal(alive[:12], cover.T)
    np.testing.assert_allclose((masses * alive) @ cover, shared[:, :12], 1e-4, 1e-6)
    np.testing.assert_allclose(alive @ masses + unseen, 1.7, 1e-5)
    assert not unseen[:12].any()
    assert (log_rest[-1], alive[-1].any()) == (-np.inf, False)


def test_the_shared_mass_falls_about_exponentially_in_every_direction():
    random, layout = np.random.default_rng(0), Hexagons([[0.0, 0.0], [8.0, 8.0]], 0.02)
    for angle in np.radians([0, 30, 75]):
        for apart in 0.25, 0.5, 1.0, 2.0:
            shares = []
            for start in random.uniform(0, 8, (12, 2)):
                pair = start + apart * np.array([[0, 0], [np.cos(angle), np.sin(angle)]])
                masses, cover = plain_regions(layout, 1.0, 1.0, pair)
                shares.append(masses @ cover.all(1))
            error = np.std(shares, ddof=1) / np.sqrt(len(shares))
            assert abs(np.mean(shares) - np.exp(-apart)) < 0.07 + 4 * error


def test_sums_and_holds_match_the_dense_cover():
    random, count = np.random.default_rng(0), len(LAYOUT._patches.kinds)
    by_index, by_region = 80 * random.normal(size=LAYOUT.count), 80 * random.normal(size=count)
    by_index[0], used = -np.inf, random.random((9, LAYOUT.count)) < 0.2

    @jax.jit
    def found(layout):
        regions = layout._regions(WINDOW, MASS)
        sums = regions.log_sum_by_region(by_index), regions.log_sum_by_index(jnp.asarray(by_region))
        return (
            regions.cover,
            regions.covering(3),
            regions.holds(jnp.arange(count)[None], used),
            sums,
        )

    cover, column, holds, sums = jax.device_get(found(LAYOUT))
    np.testing.assert_array_equal(column, cover[:, 3])
    np.testing.assert_array_equal(holds, ~(used @ ~cover.T))
    np.testing.assert_allclose(sums[0], logsumexp(np.where(cover, by_index, -np.inf), 1), 1e-5)
    np.testing.assert_allclose(sums[1], logsumexp(np.where(cover.T, by_region, -np.inf), 1), 1e-5)


def test_proposals_can_be_undone_and_a_start_can_be_covered():
    neighbours = LAYOUT._patches.neighbours
    ways = np.zeros((len(neighbours),) * 2, int)
    np.add.at(ways, (np.arange(len(neighbours))[:, None], neighbours), 1)
    np.testing.assert_array_equal(ways, ways.T)

    regions = jax.jit(Hexagons._regions)(LAYOUT, WINDOW, MASS)
    current = np.flatnonzero(jax.jit(lambda each: each.covering(5))(regions))
    used = np.tile(np.arange(LAYOUT.count) >= 5, (len(current), 1))
    for coin in False, True:
        rivals = np.asarray(jax.jit(Hexagons._rivals)(LAYOUT, regions, current, used, coin))
        sets = {own: set(row[row >= 0]) for own, row in zip(current, rivals, strict=True)}
        assert all(own in each and all(sets[r] == each for r in each) for own, each in sets.items())

    @jax.jit
    def are_covered(window):
        regions = LAYOUT._regions(window, MASS[:1])
        blocks = LAYOUT._blocks(window) == jnp.arange(LAYOUT.count)[:, None]
        holds = regions.holds(jnp.arange(len(neighbours))[None], blocks)
        return (holds & (regions.masses > 0)).any(1).all()

    assert all(are_covered(np.full((1, 1), window)) for window in (1e-6, 0.5, 3.0, 1e6))


@pytest.mark.parametrize("count", [1, 2, 300, 20_000])
def test_the_preset_finds_every_row_a_cell(count):
    random = np.random.default_rng(0)
    x = 5e6 + np.round(1e3 * random.standard_t(2, (count, 2)))
    model = spatial_gamma(random.normal(size=count), x)
    layout = model.weights.layout
    assert min(0.75 * count, 360) <= layout.count <= 512
    assert jax.jit(Hexagons.index)(layout, read_covariates(model, x)).min() >= 0


def test_the_preset_is_the_same_in_any_units_and_ignores_masked_rows():
    y, x = np.arange(13.0), np.vstack([PLACES, [np.nan, 0.0]])
    plain = spatial_gamma(y[:-1], x[:-1], window=[2, 10])
    frame = pd.DataFrame(4e6 + 1000 * x, columns=["east", "north"])
    moved = spatial_gamma(y, frame, window=[2000, 10_000], mask=y < 12)
    for ours, theirs in zip(*map(jax.tree.leaves, (plain.weights, moved.weights)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
    traced = jax.jit(lambda y: spatial_gamma(y, PLACES))(y[:-1])
    np.testing.assert_array_equal(
        traced.weights.layout._patches.low, plain.weights.layout._patches.low
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Hexagons([0.0, 1.0]), r"shape \[N, 2\]"),
        (lambda: Hexagons([[0.0, np.nan]]), "finite"),
        (lambda: Hexagons(PLACES, 0.0), "above 0"),
        (lambda: Hexagons(PLACES, 1e-4), "1/4,096"),
        (lambda: Hexagons(1e7 + PLACES), "subtract one"),
        (lambda: Hexagons(np.mgrid[:40, :40].reshape(2, -1).T, 0.5), "at most 1,024 cells"),
        (lambda: spatial_gamma([1, 2], np.ones((2, 3))), r"one place a row, shape \[rows, 2\]"),
        (lambda: spatial_gamma([1, 2], [[0, 0], [1, np.nan]]), "row 1 of x"),
        (lambda: spatial_gamma([1, 2], np.eye(2), lifetime="fixed"), "is for times"),
        (lambda: fitted(PLACES[:, 0]), r"x of shape \[rows, 2\]"),
        (lambda: fitted(PLACES + 50), "not among the layout's places"),
        (lambda: dp.TopicModel(3, SpatialGamma(LAYOUT)).simulate(KEY, 12, PLACES), "not places"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def fitted(x):
    return dp.infer(KEY, dp.Mixture(SpatialGamma(LAYOUT), dp.components.Normal()), np.zeros(12), x)
