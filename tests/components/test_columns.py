"""With `column=`, a group's code goes to the weights, and the other columns to the components."""

import jax
import numpy as np
import pytest
from jax.scipy.stats import norm

import dpjax as dp
from dpjax import components, distributions, inference, weights
from dpjax.data.reading import read_rows

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

KEY, GROUPS = jax.random.key(0), weights.HierarchicalDirichlet(2, column=1)
X, Y = np.array([[-1.0, 0], [0.5, 1], [2.0, 1]]), np.array([-1.0, 0.0, 2.5])
LINES = components.LinearRegression(np.zeros(2))


def custom(regressor):
    def log_density(atom, y, x):
        return norm.logpdf(y, atom["slope"] * regressor(x))

    return components.Custom({"slope": distributions.Normal()}, log_density)


def warned(model, x=X):
    model._warn_of_regressed_codes(read_rows(model, Y, x, None)[0])


@pytest.mark.parametrize("prior", [GROUPS, weights.HierarchicalPitmanYor(2, column=1)])
@pytest.mark.parametrize(
    "part",
    [
        LINES,
        components.GaussianProcess([-1.0, 1.0]),
        components.Anova([[-2, 1, 4]]),
        custom(lambda x: x),
        custom(lambda x: x @ np.ones(1)),
        custom(lambda x: x[0]),
    ],
)
def test_the_components_see_the_other_columns(prior, part):
    model, x = dp.Mixture(prior, part), 2 * X - X * [0, 1]
    warned(model, x)
    view, atom = model._components_at(x, Y), jax.jit(part.sample_atom)(KEY)
    scores = [view.log_prob(atom, 0.3, np.array(row)) for row in ([1.0, 0], [1.0, 9], [4.0, 0])]
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize(
    "part",
    [
        components.LinearRegression(np.zeros(3)),
        components.GaussianProcess(np.eye(2)),
        custom(lambda x: x.sum()),
    ],
)
def test_the_size_that_includes_the_code_keeps_it_with_a_warning(part):
    model = dp.Mixture(GROUPS, part)
    assert model._components_at(X, Y) is part
    with pytest.warns(UserWarning, match="group's code, column 1 of x, as a regressor"):
        warned(model)


def test_the_code_alone_as_a_regressor_is_warned_of():
    with pytest.warns(UserWarning, match="as a regressor"):
        warned(dp.Mixture(weights.HierarchicalDirichlet(2), LINES), X[:, 1])


def test_any_other_size_is_refused():
    with pytest.raises(ValueError, match=r"\[rows, 4\].*not counting the group's column"):
        dp.infer(KEY, dp.Mixture(GROUPS, components.LinearRegression(np.zeros(5))), Y, X)


@pytest.mark.long
def test_the_sampler_is_exact():
    model, method = dp.Mixture(GROUPS, LINES), inference.Blocked(12)
    # The same model, in which a prior with no spread holds the code's coefficient at 0.
    pinned = components.LinearRegression(np.zeros(3), matrix=np.diag([1, 1, 1e12]))
    exact = dp.testing.simulated_partitions(KEY, dp.Mixture(GROUPS, pinned), Y, X, capacity=12)
    dp.testing.check_enumeration(KEY, model, method, Y, X, exact=exact)
    dp.testing.check_joint(KEY, model, method, 3, X)


@pytest.mark.long
def test_a_fit_predicts_saves_and_extends(tmp_path):
    dp.save(tmp_path / "fit.npz", dp.infer(KEY, dp.Mixture(GROUPS, LINES), Y, X, 2, 20, 20))
    fit, new = dp.extend(dp.load(tmp_path / "fit.npz"), 20), np.array([[1.0, 2], [1.0, 1000]])
    assert fit.draws.atoms["coefficients"].shape[-1] == 2
    for found in fit.mean(new), fit.log_prob(0.0, new), fit.membership(0.0, new):
        np.testing.assert_array_equal(found[0], found[1])
    assert fit.sample(KEY, 3, new).shape == (3, 2)
