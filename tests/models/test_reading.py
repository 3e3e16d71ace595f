"""How data, masks and units become rows."""

import jax
import numpy as np
import pandas as pd
import pytest

import dpjax as dp
from dpjax import components, weights
from dpjax.data.reading import read_rows

SCALAR, VECTOR, FULL, REGRESSION, COUNTS = (
    dp.Mixture(weights.Dirichlet(), part)
    for part in (
        components.Normal(),
        components.Normal(np.zeros(2)),
        components.MultivariateNormal(np.zeros(2)),
        components.LinearRegression(np.zeros(2)),
        components.Poisson(),
    )
)


@pytest.mark.parametrize(
    "kind", [list, tuple, np.array, pd.Series, lambda y: pd.Series(y, [7, 5, 6], "Int64")]
)
def test_columns_of_any_kind(kind, precision):
    rows, status = read_rows(SCALAR, kind([1, 2, 4]), None, None)
    assert (rows.y.tolist(), rows.y.dtype, int(status)) == ([1, 2, 4], precision, 0)
    assert dp.presets.dirichlet_mixture(kind([1, 2, 4])).units.origin == 2


def test_a_frame_with_missing_entries():
    frame = pd.DataFrame({"a": [1, 2, 4], "b": [0.5, np.nan, 1.5]})
    model = dp.presets.dirichlet_mixture(frame, mask=frame.notna())
    rows, _ = read_rows(model, frame, None, frame.notna())
    np.testing.assert_allclose(model.units.outward(rows.y), frame, rtol=1e-6)


def test_padding_is_replaced_by_a_real_row():
    mask = [False, True, False, True]
    rows, _ = read_rows(REGRESSION, [np.nan, 1, 1e300, 2], [np.inf, 3, 0, 4], mask)
    assert (rows.y.tolist(), rows.x.tolist()) == ([1, 1, 1, 2], [3, 3, 3, 4])
    assert rows.real_first.tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize(
    ("model", "y", "x", "mask", "message"),
    [
        (SCALAR, [0, np.nan, 1], None, None, "row 1 of y is NaN"),
        (SCALAR, pd.Series([0, 1, None], dtype="Int64"), None, None, "row 2 of y is NaN"),
        (SCALAR, [0, 1e30], None, None, "row 1 of y is beyond"),
        (REGRESSION, [0, 1], [0, np.inf], None, "row 1 of x is NaN or infinite"),
        (VECTOR, [[0, 1], [np.nan, 1]], None, [[True, True], [True, False]], "row 1 of y is NaN"),
        (COUNTS, [0, 1.5], None, None, "row 1 of y"),
        (SCALAR, [], None, None, "from 1 to"),
        (SCALAR, 1.0, None, None, r"shape \[rows\]"),
        (SCALAR, np.zeros((3, 2)), None, None, r"shape \[rows\]"),
        (FULL, np.zeros(3), None, None, r"shape \[rows, 2\]"),
        (SCALAR, [0, 1], [0, 1], None, "takes no x"),
        (REGRESSION, [0, 1], None, None, r"x of shape \[rows, 1\]"),
        (REGRESSION, [0, 1], [0, 1, 2], None, "as many rows"),
        (SCALAR, [0, 1], None, [True], "mask must be Boolean"),
        (SCALAR, [0, 1], None, [1, 0], "mask must be Boolean"),
        (SCALAR, [0, 1], None, [False, False], "leaves no rows"),
        (FULL, np.zeros((3, 2)), None, np.eye(3, 2, dtype=bool), "one for each entry"),
    ],
)
def test_refusals(model, y, x, mask, message):
    with pytest.raises(ValueError, match=message):
        dp.infer(jax.random.key(0), model, y, x, mask=mask)


@pytest.mark.parametrize("y", [None, ["a", "b"], [[1, 2], [3]], pd.Series(["a", "b"])])
def test_what_is_not_numbers_is_refused(y):
    with pytest.raises(TypeError, match="y must"):
        read_rows(SCALAR, y, None, None)


def test_traced_nan_flags_its_own_lane():
    status = jax.jit(jax.vmap(lambda y: read_rows(SCALAR, y, None, None)[1]))
    assert status(np.array([[0, 1], [0, np.nan]])).tolist() == [0, dp.Status.NONFINITE_SAMPLE]


@pytest.mark.parametrize("units", [dp.Units(1e9, 1.0), dp.Units(0.0, 1e-50)])
def test_units_that_float32_would_spoil_are_refused_under_transforms(units):
    model, y = SCALAR.replace(units=units), units.outward(np.arange(3.0))
    np.testing.assert_allclose(read_rows(model, y, None, None)[0].y, [0, 1, 2])
    with pytest.raises(ValueError, match="enable float64"):
        jax.eval_shape(lambda key: dp.infer(key, model, y), jax.random.key(0))
    with pytest.raises(ValueError, match="enable float64"):
        jax.eval_shape(units.inward, y)
