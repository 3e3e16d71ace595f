"""Grids over sizes and methods, and their tables."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import dpjax as dp
from dpjax import distributions, inference

KEY = jax.random.key(0)


def centre(key, size, scale, method):
    return getattr(jnp, method)(scale * jax.random.uniform(key, (size,)))


@pytest.mark.parametrize(
    "wrap", [lambda inner: inner, pytest.param(jax.jit, marks=pytest.mark.long)]
)
def test_static_values_share_keys_and_keep_their_axes(wrap):
    grid = {"size": np.array([2, 5]), "scale": [1.0, 2.0, 4.0], "method": ["mean", "max"]}
    results = wrap(lambda: dp.replicate(centre, KEY, 3, grid=grid, batch_size=4))()
    keys = [jax.random.fold_in(KEY, i) for i in range(3)]
    expected = [centre(*each) for each in itertools.product(keys, *grid.values())]
    np.testing.assert_allclose(results, np.reshape(expected, (3, 2, 3, 2)), 1e-6)


def test_objects_come_as_they_are_and_numbers_still_share_a_program():
    methods, seen = [inference.Blocked(8), "slice", None], []

    def function(key, method, count):
        seen.append(method)
        return {"value": count + len(seen), "key": key}

    results = dp.replicate(function, KEY, 2, grid={"count": [10, 20], "method": methods})
    assert seen == methods
    assert results["value"][1].tolist() == [[11, 12, 13], [21, 22, 23]]
    assert jnp.all(results["key"][1] == jax.random.fold_in(KEY, 1))


def test_results_that_cannot_be_stacked_are_refused():
    grid = {"size": [2, 3]}
    with pytest.raises(
        ValueError, match=r"size=2 and for size=3.*\['y'\] is float32\[2\].*reduce="
    ):
        dp.replicate(lambda key, size: {"y": jnp.zeros(size)}, KEY, 2, grid=grid)
    with pytest.raises(ValueError, match="different structures"):
        dp.replicate(lambda key, size: [key for _ in range(size)], KEY, 2, grid=grid)


def test_the_functions_own_error_comes_alone_and_says_where():
    grid = {"size": [2, 3], "scale": [1.0], "method": ["mean", "middle"]}
    with pytest.raises(AttributeError, match="at size=2, method=middle") as caught:
        dp.replicate(centre, KEY, 2, grid=grid)
    assert "Shapes must be" not in str(caught.value.__context__)


def test_dropped_flags_are_placed_in_the_whole_grid():
    def failing(key, name):
        return {"status": jnp.int32(name == "bad"), "value": 1.0}

    with pytest.warns(RuntimeWarning, match=r"replications \(0, 1\), \(1, 1\)"):
        dp.replicate(failing, 0, 2, grid={"name": ["good", "bad"]}, reduce=lambda run: run["value"])


def test_a_table_has_a_row_a_combination():
    grid = {"rows": [50, 200], "method": ["slice", inference.Blocked(8)]}
    values = np.arange(4.0).reshape(2, 2) + np.reshape([-1, 1], (2, 1, 1))
    results = {"ends": np.stack([values, 10 * values], -1), "status": np.zeros((2, 2, 2), np.int32)}
    table = dp.summarize(results, grid=grid)
    assert str(table).splitlines() == [
        "rows   method                  ends[0]   ends[1]",
        "50     slice                 0.0 ± 1.0    0 ± 10",
        "50     Blocked(capacity=8)   1.0 ± 1.0   10 ± 10",
        "200    slice                 2.0 ± 1.0   20 ± 10",
        "200    Blocked(capacity=8)   3.0 ± 1.0   30 ± 10",
    ]
    row = pd.DataFrame(table.columns).iloc[2]
    assert row[["rows", "method", "ends[1]", "ends[1] error"]].tolist() == [200, "slice", 20, 10]
    with pytest.raises(ValueError, match="pass the grid that replicate had"):
        dp.summarize(results, grid={"rows": [1, 2, 3]})


def test_tables_of_unusual_results_and_values():
    assert str(dp.summarize([1.0, 3.0], grid={})).split("\n") == ["   result", "2.0 ± 1.0"]
    values = [distributions.Normal(2.0), np.mean, None, (1, 0.5)]
    columns = dp.summarize({"source": np.ones((2, 4))}, grid={"source": values}).columns
    assert columns["source"] == ["Normal(loc=2)", "mean", "None", "[1, 0.5]"]
    assert columns["source'"].tolist() == [1] * 4


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.* is unreliable", "ignore::dpjax.ConvergenceWarning")
def test_a_methods_study_agrees_with_a_fit_on_the_host():
    def simulate(key, rows):
        return jax.random.normal(key, (rows,)) + 12 * (jnp.arange(rows) % 3 == 0)

    def trial(key, rows, method):
        y = simulate(key, rows)
        fit = dp.infer(key, dp.presets.dirichlet_mixture(y), y, None, 2, 100, 200, method=method)
        return {"labels": fit.partition()[:6], "waic": fit.waic().total, "status": fit.status}

    grid = {"rows": [45], "method": [inference.Blocked(24)]}
    results = dp.replicate(trial, KEY, 3, grid=grid, batch_size=2)
    dp.check(results)
    assert np.all(results["labels"] == np.array([1, 0, 0, 1, 0, 0]))
    known = trial(jax.random.fold_in(KEY, 2), 45, grid["method"][0])
    assert results["waic"][2].item() == pytest.approx(known["waic"], abs=1.5)
