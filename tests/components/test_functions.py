"""Gaussian process and ANOVA atoms: the single-p dependent Dirichlet process."""

from typing import Any

import jax
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import Mixture, testing, weights
from dpjax.components.functions import Anova, GaussianProcess
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.inference import Blocked
from dpjax.presets import single_p

KEY = jax.random.key(0)
long = pytest.mark.long

# Two places where atoms of unit variance have a correlation of 1/2.
PAIR = np.array([0.0, np.sqrt(2 * np.log(2))])
UNIT = Mixture(weights.Dirichlet(1.0), GaussianProcess(PAIR, 1.0, 1.0, 0.0, 1e6, 1e6))
X, Y = np.array([-1.0, -0.3, -0.3, 0.6, 1.4]), np.array([0.5, -0.4, 0.1, 1.2, -0.8])


def is_near(draws, expected):
    return abs(draws.mean() - expected) < 4 * draws.std() / np.sqrt(len(draws))


@pytest.mark.long
def test_the_measures_have_the_reference_moments():
    draw = jax.jit(jax.vmap(lambda key: UNIT.sample_measure(key, PAIR, capacity=24)))
    measures = jax.device_get(draw(jax.random.split(KEY, 20_000)))
    shares, means = measures.weights, measures.means
    below = (shares * (means <= 0)).sum(-1) - 0.5
    # G_x is a DP with the weights' concentration of 1, not 0, for which this would be 1/4.
    assert is_near(below[:, 0] ** 2, 1 / 8)
    assert is_near(below.prod(1) * 8, 1 / 3)
    assert is_near((shares[:, 0] * means.prod(1)).sum(-1), 0.5)
    assert is_near((shares * means).sum(-1).prod(1), 0.25)


def test_the_weights_do_not_return_to_the_prior_far_from_the_data():
    urn, labels = UNIT.weights, np.zeros(10, np.int32)

    def ties(key, sizes):
        state, _ = urn.update(key, urn.start(key, labels, None, 24), labels, sizes, None)
        return [(jax.numpy.exp(2 * urn.log_weights(state, x))).sum() for x in (0.0, 1e6)]

    draw, keys = jax.jit(jax.vmap(ties, (0, None))), jax.random.split(KEY, 20_000)
    near, far = np.asarray(draw(keys, 10 * (np.arange(24) == 0)))
    np.testing.assert_array_equal(near, far)
    assert is_near(far, 0.84091)
    assert not is_near(far, 0.5)


@jax.jit
def evidence_and_predictions(part, x, y, new):
    totals = jax.tree.map(lambda leaf: leaf.sum(0), jax.vmap(part.statistics)(y, x))
    after = jax.vmap(lambda x: part.log_predictive(part.posterior(totals), 0.3, x))(new)
    before = jax.vmap(lambda x: part.log_prior_predictive(0.3, x))(new)
    return part.log_marginal(totals), after, before


def assert_is_a_t_process(part, covariance, x, new, tolerance):
    def exact(x, y):
        scale = (covariance(x[:, None], x) + np.eye(len(x))) * part.rate / part.shape
        return stats.multivariate_t(shape=scale, df=2 * part.shape).logpdf(y)

    evidence, after, before = evidence_and_predictions(part, x, Y, new)
    assert evidence == pytest.approx(exact(x, Y), abs=tolerance)
    for place, one, other in zip(new[:, None], after, before, strict=True):
        joint = exact(np.concatenate([x, place]), np.append(Y, 0.3))
        assert one == pytest.approx(joint - exact(x, Y), abs=tolerance)
        assert other == pytest.approx(exact(place, [0.3]), abs=tolerance)


def test_low_rank_matches_the_exact_process_near_and_far(precision):
    part = GaussianProcess(np.linspace(-1.5, 1.5, 12), 0.7, 3.0, 0.05, 2.5, 0.8)

    def covariance(a, b):
        return 3.0 * np.exp(-((a - b) ** 2) / (2 * 0.7**2)) + 0.05 * (1 + a * b)

    # The jitter moves each variance by up to 3e-4.
    assert_is_a_t_process(part, covariance, X, np.array([0.2, 1.0, 9.0]), 3e-3)


def test_anova_matches_its_covariance_at_seen_and_unseen_codes():
    part = Anova([[0, 1, 7], [-2, 3]], 1.5, 4.0, 2.5, 0.8)
    x = np.array([[0, 3], [1, 3], [7, -2], [0, -2], [0, 3]], float)
    new = np.array([[1, -2], [5, 3], [5, 0]], float)
    assert_is_a_t_process(part, lambda a, b: 4.0 + 1.5 * (a == b).sum(-1), x, new, 1e-3)


def test_an_atom_has_its_full_variance_away_from_the_points():
    part = UNIT.components
    draw = jax.jit(jax.vmap(lambda key: part.expectation(part.sample_atom(key), 50.0)))
    assert is_near(np.asarray(draw(jax.random.split(KEY, 20_000))) ** 2, 1.0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: single_p(Y, X, atoms="spline"), "atoms must be"),
        (lambda: single_p(Y), "needs covariates"),
        (lambda: single_p(Y, X[:4]), "as many rows"),
        (lambda: single_p(Y, X, atoms="anova"), "integer codes"),
        (lambda: single_p(np.ones((5, 2)), X), "need sites="),
        (lambda: single_p(np.arange(300), np.arange(300), atoms="anova"), "at most 256"),
        (lambda: Anova([0, 1]), "for each factor"),
        (lambda: Anova([[0, 0]]), "distinct"),
        (lambda: GaussianProcess(X, np.ones(2)), "length_scale must be"),
        (lambda: dp.infer(KEY, Mixture(UNIT.weights, Anova([[0]])), Y, X), "integer codes"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@long
def test_the_sampler_matches_enumeration():
    model = Mixture(UNIT.weights, GaussianProcess(X[[0, 3]], 0.7, 3.0, 0.5, 3.0, 1.0))
    testing.check_enumeration(KEY, model, Blocked(16), 2 * Y[:4], X[:4], num_sweeps=200)


class LostWidths(GaussianProcess):
    """At `slip` 1, the evidence forgets the Jacobian of scaling each row."""

    slip: Any = 0.0

    def log_marginal(self, statistics):
        return super().log_marginal(statistics) + self.slip * statistics[1]


def test_sweeps_preserve_the_joint_distribution_unless_a_bug_is_planted(planting):
    def check(slip):
        positive, scale = Gamma(4.0, 3.0), LogNormal(np.zeros(1), 0.7)
        part = LostWidths(X[[0, 3]], scale, positive, positive, Uniform(2, 5), positive, slip=slip)
        model = Mixture(weights.Dirichlet(Gamma(3.0, 3.0)), part)
        return testing.check_joint(KEY, model, Blocked(16), 5, X, num_chains=256, num_sweeps=40)

    assert check(0.0).keys() >= {"length_scale", "signal", "trend", "shape", "rate"}
    if planting:
        with pytest.raises(AssertionError, match="'signal'"):
            check(1.0)


@long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.parametrize("atoms", ["gp", "anova"])
def test_tied_covariates_and_whole_units_give_sound_predictions(atoms):
    x = np.repeat([0.0, 1.0, 2.0], 40)
    truth = np.array([0.0, 6.0, 1.0])
    y = np.round(truth[x.astype(int)] + np.random.default_rng(0).normal(size=120))
    fit = dp.infer(KEY, single_p(y, x, atoms=atoms), y, x, 2, 200, 300)
    new = np.array([0.0, 1.0, 2.0, 1000.0])
    np.testing.assert_allclose(fit.mean(new)[:3], truth, atol=4 / np.sqrt(40))
    on, between = (np.asarray(fit.log_prob(np.append(truth, 0) + gap, new)) for gap in (0, 0.5))
    assert np.all(on - between < 1)
    assert -np.inf < on[3] < on[:3].min()


def test_a_constant_covariate_gets_one_point():
    assert single_p(Y, np.full(5, 3.0)).components.points.shape == (1, 1)
