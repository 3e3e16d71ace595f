"""Every preset for density regression, on awkward data of one shape so that each compiles once."""

import jax
import numpy as np
import pytest

import dpjax as dp

NAMES = ["linked_base", "single_p", "kernel_sticks", "local", "order_based", "probit_sticks"]
KEY, ROWS = jax.random.key(0), 120
_random = np.random.default_rng(0)
X = _random.uniform(1990, 2020, ROWS)
TRUTH = 1e4 + 50 * (X - 2005)
Y = TRUTH + 100 * _random.normal(size=ROWS)

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")


def fitted(name, y, x):
    return dp.infer(KEY, getattr(dp.presets, name)(y, x), y, x, 2, 300, 300)


@pytest.mark.parametrize("name", NAMES)
def test_bad_shapes_and_values_are_named(name):
    preset = getattr(dp.presets, name)
    with pytest.raises(ValueError, match="as many rows"):
        preset(Y, X[1:])
    with pytest.raises(ValueError, match="row 3 of x is NaN"):
        preset(Y, np.where(np.arange(ROWS) == 3, np.nan, X))
    with pytest.raises(ValueError, match="pass x"):
        preset(Y, None)


@pytest.mark.parametrize(
    "name",
    NAMES,
)
@pytest.mark.long
def test_predictions_agree_with_one_another_and_the_truth(name):
    fit, places = fitted(name, Y, X), np.array([1995.0, 2005.0, 2015.0])
    mean, (low, high) = fit.mean(places), fit.mean_interval(places)
    np.testing.assert_allclose(mean, 1e4 + 50 * (places - 2005), atol=100)
    assert np.all((low < mean) & (mean < high))
    upper = fit.quantile(0.8, places)
    np.testing.assert_allclose(fit.exceedance(upper, places), 0.2, atol=1e-3)
    assert np.all(np.diff(fit.exceedance(1e4, places)) > 0)


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_awkward_data_give_sound_fits(name, tmp_path):
    whole = np.round(_random.normal(size=ROWS))
    for y, x in (Y, np.round(X, -1)), (Y, np.full(ROWS, 7.0)), (whole, X):
        fit = fitted(name, y, x)
        plain = -np.log(y.std()) - (1 + np.log(2 * np.pi)) / 2
        assert np.mean(fit.log_prob(y, x)) > plain - 0.2
        far = np.array([-1e4, 1e4]) * (np.ptp(x) or 1) + x.mean()
        assert np.isfinite(fit.log_prob(y[:2], far)).all()
        assert np.isfinite(fit.quantile([0.1, 0.9], far)).all()
    # A component that had collapsed onto a tied value would leave a trough beside it.
    peak, trough = fit.density([0.0, 0.5], [2005.0, 2005.0])
    assert peak < 3 * trough
    dp.save(tmp_path / "fit.npz", fit)
    np.testing.assert_array_equal(dp.load(tmp_path / "fit.npz").log_prob(y, x), fit.log_prob(y, x))


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_presets_simulate_in_the_users_units(name):
    x = np.column_stack([X, _random.normal(size=ROWS)])
    model = getattr(dp.presets, name)(Y, x)
    ys, _ = jax.vmap(lambda key: model.simulate(key, ROWS, x))(jax.random.split(KEY, 200))
    assert abs(np.median(ys) - np.median(Y)) < Y.std()
    measure = model.sample_measure(KEY, x[:3])
    assert measure.means.shape == measure.weights.shape
    np.testing.assert_allclose(measure.weights.sum(1), 1, atol=1e-4)
