"""A preset builds the same model from traced data as from known data."""

import functools

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax import presets

long = pytest.mark.long
ROWS = 61
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(ROWS, 4)).astype(np.float32)
COLUMNS = {
    "continuous": 5 + 3 * NOISE[:, 0],
    "grid": np.round(2 * NOISE[:, 1]),
    "fine grid": np.round(8 * NOISE[:, 1]) / 8,
    "uneven grid": np.round(3 * NOISE[:, 2]) ** 3,
    "binary": NOISE[:, 2] > 0.5,
    "mostly zero": np.where(NOISE[:, 3] < 0.4, 0, NOISE[:, 0]),
    "constant": np.full(ROWS, -7.0),
    "zero": np.zeros(ROWS),
}
COLUMNS = {name: column.astype(np.float32) for name, column in COLUMNS.items()}
Y, X = COLUMNS["continuous"], NOISE[:, 1]
SUMMED = np.column_stack([NOISE[:, :2], NOISE[:, 0] - 2 * NOISE[:, 1], NOISE[:, 3]])
TABLES = [NOISE, SUMMED, *np.split(np.column_stack(list(COLUMNS.values())), 2, axis=1)]
MASKS = [np.ones(ROWS, bool), RANDOM.random(ROWS) < 0.7, np.arange(ROWS) < 3, np.arange(ROWS) == 5]
GROUPS = np.arange(ROWS) % 4
REGRESSIONS = {
    "local": presets.local,
    "kernel_sticks": presets.kernel_sticks,
    "probit_sticks": presets.probit_sticks,
    "order_based": presets.order_based,
    "curves": presets.single_p,
    "lines": functools.partial(presets.single_p, atoms="linear"),
}
OF_DESIGNS = {
    "hierarchical": presets.hierarchical,
    "linked_base": presets.linked_base,
    "anova": functools.partial(presets.single_p, atoms="anova"),
    "spatial_gamma": presets.spatial_gamma,
    "polya_urn": presets.polya_urn,
}


def assert_alike(build, cases):
    compiled = jax.jit(build)
    for case in cases:
        traced, known = compiled(*case), build(*case)
        assert jax.tree.structure(traced) == jax.tree.structure(known)
        pairs = zip(jax.tree.leaves_with_path(traced), jax.tree.leaves(known), strict=True)
        for (path, found), wanted in pairs:
            name = jax.tree_util.keystr(path)
            # The least scales are far below any sensible slack for points and origins.
            slack = 1e-9 if name.endswith(("low", "least_scale")) else 1e-5
            np.testing.assert_allclose(found, wanted, 1e-3, slack, err_msg=name)


def hidden(values, mask):
    return np.where(mask.T, values.T, np.nan).T


def test_one_column(precision):
    cases = [(hidden(y, mask), mask) for y in COLUMNS.values() for mask in MASKS]
    assert_alike(lambda y, mask: presets.dirichlet_mixture(y, mask=mask), cases)


@pytest.mark.parametrize("covariance", [None, pytest.param("diagonal", marks=long)])
def test_several_columns(covariance):
    cases = [(hidden(y, mask), mask) for y in TABLES for mask in MASKS]
    build = functools.partial(presets.pitman_yor_mixture, covariance=covariance)
    assert_alike(lambda y, mask: build(y, mask=mask), cases)


@long
@pytest.mark.parametrize("covariance", [None, "full"])
def test_masked_entries(covariance):
    build = functools.partial(presets.normalized_mixture, covariance=covariance)
    masks = [np.random.default_rng(1).random(NOISE.shape) < share for share in (0.9, 0.4)]
    cases = [(hidden(y, mask), mask) for y in TABLES for mask in masks]
    assert_alike(lambda y, mask: build(y, mask=mask), cases)
    assert_alike(lambda y: build(y, mask=masks[0]), [(y,) for y in TABLES])


@long
@pytest.mark.parametrize("y", [Y[:1], Y[:2], NOISE[:1], NOISE[:3], NOISE[:, :1]], ids=np.shape)
def test_few_rows(y):
    assert_alike(presets.dirichlet_mixture, [(y,)])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[long] * (name != "linked_base"))
        for name in REGRESSIONS | OF_DESIGNS
    ],
)
def test_known_x(name):
    build, x = (REGRESSIONS | OF_DESIGNS)[name], X if name in REGRESSIONS else GROUPS
    cases = [(y,) for y in (*COLUMNS.values(), 3 * GROUPS.astype(np.float32))]
    assert_alike(lambda y: build(y, x, mask=MASKS[1]), cases)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        pytest.param(name, x, marks=[long] * ((name, x.ndim) != ("local", 2)), id=f"{name}{x.ndim}")
        for name in REGRESSIONS
        for x in (X, NOISE[:, 1:3])
    ],
)
def test_traced_x(name, x):
    # With an odd number of rows, no two are equally near the median.
    masks = MASKS[0], np.arange(ROWS) >= 10
    cases = [(y, hidden(x, mask), mask) for y in COLUMNS.values() for mask in masks]
    assert_alike(lambda y, x, mask: REGRESSIONS[name](y, x, mask=mask), cases)


@long
def test_traced_x_with_few_values():
    x = np.column_stack([np.float32([0, 1, 3, 8])[GROUPS], COLUMNS["constant"]])
    assert_alike(presets.local, [(COLUMNS["grid"], x), (2 * x[:, 0], x)])
    traced, known = (f(Y, x) for f in (jax.jit(presets.probit_sticks), presets.probit_sticks))
    np.testing.assert_allclose(
        traced.weights.points, np.resize(known.weights.points, (16, 2)), 1e-5
    )


@long
def test_fields_at_sites():
    def build(y, sites, mask):
        return presets.single_p(y, sites=sites, site_covariates=sites**2, mask=mask)

    sites = np.float32([0, 1, 3, 7])
    assert_alike(build, [(y, sites, NOISE < 1) for y in (*TABLES, 0 * NOISE)])


@pytest.mark.parametrize("name", OF_DESIGNS)
def test_an_x_that_sets_shapes_must_be_known(name):
    with pytest.raises(TypeError, match=r"x is traced, but its values decide.*make x with NumPy"):
        jax.eval_shape(OF_DESIGNS[name], Y, GROUPS)


@pytest.mark.parametrize("name", OF_DESIGNS)
@pytest.mark.parametrize("shape", [(ROWS,), (ROWS, 1)])
def test_a_jax_array_from_outside_is_known(name, shape):
    x, mask = jax.device_put((GROUPS.reshape(shape), MASKS[1]))
    jax.eval_shape(lambda y: OF_DESIGNS[name](y, x, mask=mask), Y)


@long
@pytest.mark.parametrize("name", ["local", "hierarchical"])
def test_bad_values_are_flagged_in_their_own_replication(name):
    def trial(key, first):
        y = (6 * GROUPS + jax.random.normal(key, (ROWS,))).at[0].set(first)
        x = GROUPS if name == "hierarchical" else GROUPS + jax.random.uniform(key, (ROWS,)) / 9
        fit = dp.infer(key, (REGRESSIONS | OF_DESIGNS)[name](y, x), y, x, 1, 200, 50)
        return fit.status, fit.quantile(0.5, 3.0), fit.partition()

    grid = {"first": [0.0, np.nan, np.inf]}
    (status,), (medians,), _ = dp.replicate(trial, 0, 1, grid=grid, batch_size=3)
    assert (status & dp.Status.NONFINITE_SAMPLE.value).tolist() == [0, 1, 1]
    assert medians[0] == pytest.approx(18, abs=1.5)


def test_a_traced_mask_keeps_every_group():
    model = jax.eval_shape(lambda mask: presets.hierarchical(Y, GROUPS, mask=mask), MASKS[3])
    assert model.covariate_units.codes.shape == (4,)


@long
@pytest.mark.parametrize("name", ["scalar", "full", *REGRESSIONS, *OF_DESIGNS])
def test_a_preset_is_fitted_and_scored_under_a_trace(name):
    def trial(y, x):
        data = (y,) if name in ("scalar", "full") else (y, x if name in REGRESSIONS else GROUPS)
        build = (REGRESSIONS | OF_DESIGNS).get(name, presets.dirichlet_mixture)
        fit = dp.infer(0, build(*data), *data, num_chains=2, num_warmup=10, num_draws=10)
        return fit.partition(), fit.co_clustering(), fit.waic(), fit.diagnostics()

    labels, *_ = jax.eval_shape(trial, NOISE if name == "full" else Y, X)
    assert labels.shape == (ROWS,)
