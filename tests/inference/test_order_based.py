"""The order-based dependent Dirichlet process: its prior, its sampler and its preset."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import Mixture, components
from dpjax.core.threefry import unrolled
from dpjax.distributions import Gamma
from dpjax.inference import Blocked
from dpjax.moves import for_weights, ordered
from dpjax.presets import order_based
from dpjax.weights.ordered.priors import BetaOdds, UniformCorrelation
from dpjax.weights.ordered.process import OrderBased
from dpjax.weights.ordered.ranks import OrderedState
from tests.inference.checks import matches_enumeration, preserves_the_joint

KEY = jax.random.key(0)
long = pytest.mark.long
orderings = pytest.mark.parametrize("ordering", ["permutations", "arrivals"])
# Short fits of a few rows need not converge to show what these tests ask of them.
unmixed = pytest.mark.filterwarnings("ignore::dpjax.posterior.diagnostics.ConvergenceWarning")


@jax.jit(static_argnums=(2, 3))
def prior_draws(weights, x, capacity, count):
    """States, and their weights [count, rows, K]."""

    def draw(key):
        state = weights.sample_state(unrolled(key), capacity)
        return state, jnp.exp(jax.vmap(lambda x: weights.log_weights(state, x))(x))

    return jax.vmap(draw)(jax.random.split(KEY, count))


def assert_mean(samples, expected):
    samples = np.asarray(samples, float)
    assert abs(samples.mean() - expected) < 4 * samples.std() / np.sqrt(len(samples))


def plain_weights(weights, state, x):
    points = weights.low + state.spots * np.subtract(weights.high, weights.low)
    near = np.flatnonzero(state.inside)
    if weights.ordering == "arrivals":
        near = [index for index in near if points[index, 0] <= x]
    order = sorted(near, key=lambda index: np.linalg.norm(x - points[index]))
    order += sorted(np.flatnonzero(~state.inside), key=lambda index: state.spots[index, 0])
    found, left = np.zeros(len(points) + 1), 1.0
    for index in order:
        found[index] = left / (1 + np.exp(-float(state.logits[index])))
        left -= found[index]
    found[-1] = left
    return found


@pytest.mark.parametrize(
    "weights",
    [
        OrderBased(-1.0, 3.0, 2.0, 1.5),
        OrderBased(-1.0, 3.0, 2.0, 1.5, "arrivals"),
        OrderBased([-1.0, 0.0, 5.0], [3.0, 1.0, 7.0], 2.0, 0.8),
    ],
    ids=["line", "arrivals", "box"],
)
def test_weights_match_a_plain_ranking(weights, precision):
    rng = np.random.default_rng(0)
    x = rng.uniform(weights.low, weights.high, (6, *np.shape(weights.low)))
    # Coarse spots make ties, both among the points and in the tail.
    states = OrderedState(
        {},
        rng.random((8, 12)) < 0.6,
        rng.integers(0, 9, (8, 12, weights.dimension)) / 8,
        rng.normal(-1, 2, (8, 12)),
    )

    @jax.jit
    @jax.vmap
    def fast(state):
        both = state, weights.grown(state, 16)
        return [jnp.exp(jax.vmap(lambda x, s=s: weights.log_weights(s, x))(x)) for s in both]

    found, grown = map(np.asarray, fast(states))
    for index in range(8):
        state = jax.tree.map(lambda leaf, index=index: leaf[index], states)
        expected = [plain_weights(weights, state, row) for row in x]
        np.testing.assert_allclose(found[index], expected, atol=3e-6)
    np.testing.assert_allclose(np.delete(grown, [12, 13, 14], -1), found, atol=3e-6)
    assert not grown[..., 12:15].any()


@pytest.mark.parametrize(
    ("ordering", "correlation", "far_mass"),
    [("permutations", 0.61313, 0.13534), ("arrivals", 0.60653, 0.36788)],
)
def test_the_prior_on_a_line(ordering, correlation, far_mass):
    weights = OrderBased(-8.0, 8.0, ordering=ordering)
    assert weights.correlation([0.0, 1.0]) == pytest.approx([1, correlation], abs=1e-5)
    x = np.array([0.0, 1.0, -8.0, 11.0])
    states, found = jax.device_get(prior_draws(weights, x, 48, 20_000))
    np.testing.assert_allclose(found.sum(-1), 1, atol=1e-4)
    assert_mean(states.inside.sum(1), 16)
    assert_mean((found[:, 0] * found[:, 1]).sum(1), correlation / 2)
    near = states.inside & (np.abs(16 * states.spots[..., 0] - 8) <= 2)
    assert_mean(1 - (found[:, 0, :-1] * near).sum(1), far_mass)
    # The tail makes the measure a Dirichlet process at the window's very edge too.
    for row in 0, 2:
        assert_mean((found[:, row] ** 2).sum(1), 0.5)
    unseen = 6 if ordering == "permutations" else 3
    np.testing.assert_allclose(found[:, 3, -1], -np.expm1(-unseen / 2), atol=1e-3)


@pytest.mark.long
def test_the_closed_form_does_not_hold_in_the_plane():
    weights = OrderBased([-2.5, -2.5], [3.5, 2.5])
    _, found = jax.device_get(prior_draws(weights, np.array([[0.0, 0], [1, 0]]), 64, 20_000))
    ties = (found[:, 0] * found[:, 1]).sum(1)
    assert ties.mean() / 0.5 == pytest.approx(0.34, abs=0.005 + 8 * ties.std() / np.sqrt(20_000))
    for unfit in weights, OrderBased(0.0, 1.0, rate=Gamma(2.0)):
        with pytest.raises(ValueError, match="closed form needs one dimension"):
            unfit.correlation(1.0)


@orderings
def test_the_priors_on_the_hyperparameters(ordering):
    weights = OrderBased(0.0, 1.0, BetaOdds(2.0, 3.0), UniformCorrelation(0.7), ordering)

    @jax.jit
    @jax.vmap
    def draw(key):
        values = weights.draw_values(key)
        alpha, rate = values["concentration"], values["rate"]
        prior = weights.rate.replace(concentration=alpha)
        densities = weights.concentration.log_prob(alpha), prior.log_prob(rate)
        cdfs = weights.concentration.cdf(alpha), prior.cdf(rate)
        return alpha, rate, weights.given(values).correlation(0.7), densities, cdfs

    alpha, rate, correlation, densities, cdfs = jax.device_get(draw(jax.random.split(KEY, 5000)))
    assert stats.kstest(alpha / (alpha + 2), stats.beta(3, 3).cdf).pvalue > 1e-4
    assert stats.kstest(correlation, "uniform").pvalue > 1e-4
    odds, reach = stats.betaprime(3, 3, scale=2), 0.7 if ordering == "arrivals" else 1.4
    density = reach / (1 + alpha) * np.exp(-reach * rate / (1 + alpha))
    if ordering == "permutations":
        density *= (1 + reach * rate) / (2 + alpha)
    np.testing.assert_allclose(densities, [odds.logpdf(alpha), np.log(density)], atol=1e-4)
    np.testing.assert_allclose(cdfs, [odds.cdf(alpha), 1 - correlation], atol=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: OrderBased(1.0, 1.0), "low below high"),
        (lambda: OrderBased(np.nan, 1.0), "low below high"),
        (lambda: OrderBased(0.0, np.inf), "volume"),
        (lambda: OrderBased([0.0, 0.0], 1.0), "two vectors"),
        (lambda: OrderBased(0.0, 1.0, rate=0.0), "rate must lie"),
        (lambda: OrderBased(0.0, 1.0, rate=[1.0, 2.0]), "single numbers"),
        (lambda: OrderBased(0.0, 1.0, ordering="nearest"), "ordering must be"),
        (lambda: OrderBased([0, 0], [1, 1], rate=UniformCorrelation(1.0)), "on a line"),
        (lambda: OrderBased(0.0, 1.0).correlation(-1.0), "at least 0"),
        (lambda: OrderBased(0.0, 1.0, rate=1e6).slots_needed(100, 0.1), "limit is 1,024"),
        (lambda: UniformCorrelation(0.0), "distance must be"),
        (lambda: BetaOdds(-1.0), "above 0"),
        (lambda: order_based(np.ones(4), np.eye(4), ordering="arrivals"), "one column"),
        (lambda: order_based(np.ones(4), np.ones(5)), "as many rows"),
        (lambda: dp.infer(KEY, order_based([1, 2], [0, 1]), [1, 2], [0, 9]), "row 1 of x is out"),
        (lambda: dp.infer(KEY, order_based([1, 2], [0, 1]), [1, 2], np.eye(2)), r"\[rows, 1\]"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


class EagerBirths(OrderBased):
    """Makes points too readily if `slip` is positive. As a leaf, it needs no new compilation."""

    slip: Any = 0.0


@pytest.fixture
def eager_births(monkeypatch):
    def slipping(part, spare, sound=ordered.log_birth_odds):
        return sound(part, spare) + part.slip

    for module in ordered, for_weights.ordered:
        monkeypatch.setattr(module, "log_birth_odds", slipping)


def learned(ordering, slip=0.0):
    """In 6 components these often fill the buffer, and often use the tail and the last one."""
    return EagerBirths(0.0, 2.0, BetaOdds(1.0, 4.0), UniformCorrelation(1.2), ordering, slip)


@long
@orderings
def test_the_sampler_matches_enumeration(ordering):
    matches_enumeration(learned(ordering), np.array([0.2, 1.7, 0.9]), 6)


@pytest.mark.parametrize("ordering", ["permutations", pytest.param("arrivals", marks=long)])
def test_sweeps_preserve_the_joint_distribution_unless_a_bug_is_planted(
    ordering, planting, eager_births
):
    x = np.array([0.9, 0.0, 0.9, 2.0, 1.4])
    preserves_the_joint(learned(ordering), x, 6)
    if planting:
        with pytest.raises(AssertionError, match="'rate'"):
            preserves_the_joint(learned(ordering, slip=0.2), x, 6)


@long
def test_sweeps_preserve_the_joint_distribution_in_the_plane():
    weights = OrderBased([0.0, -1.0], [1.0, 2.0], Gamma(4.0, 3.0), Gamma(4.0, 3.0))
    x = np.random.default_rng(0).uniform(weights.low, weights.high, (8, 2))
    preserves_the_joint(weights, x, 12, components.Poisson(2.0, 0.5))


@long
@unmixed
@orderings
def test_the_posterior_returns_to_the_prior_far_from_the_data_and_not_near(ordering):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(2, 3, 60), rng.normal(3, 0.2, 60)
    model = Mixture(OrderBased(0.0, 30.0, 1.0, 1.0, ordering), components.Normal(0, 0.1, 3, 0.5))
    fit = dp.infer(KEY, model, y, x, 16, 100, 200)

    @jax.jit
    def weights_at(x):
        return jnp.exp(
            jax.vmap(jax.vmap(lambda s: model.weights.log_weights(s, x)))(fit.draws.weights)
        )

    assert_mean((weights_at(24.0) ** 2).sum(-1).mean(1), 0.5)
    assert (weights_at(2.5) ** 2).sum(-1).mean() > 0.8
    grid = np.array([-2.0, 0.0, 3.0])
    prior = stats.t.logpdf(grid, 6, scale=np.sqrt(0.5 * 11 / 3))
    for place in 24.0, 100.0, -1e9:
        np.testing.assert_allclose(fit.log_prob(grid, np.full(3, place)), prior, atol=0.01)
    assert fit.log_prob(3.0, 2.5) > prior[2] + 2


@long
@unmixed
def test_a_buffer_full_of_points_grows():
    # With so small a concentration, no row ever reaches the last component.
    model = Mixture(OrderBased(0.0, 1.0, 0.1, 9.0), components.Normal())
    y, x = np.linspace(-1, 1, 10), np.linspace(0, 1, 10)
    fit = dp.infer(KEY, model, y, x, 2, 100, 100, method=Blocked(12))
    assert fit.method.capacity > 12
    assert fit.draws.weights.inside.sum(-1).max() >= 12
    assert not fit.draws.sizes[..., -1].any()


@long
@unmixed
def test_the_preset_on_awkward_data(tmp_path):
    rng = np.random.default_rng(0)
    x, noise = np.repeat(np.arange(10.0), 12), rng.normal(size=120)

    def fitted(y, x):
        return dp.infer(KEY, order_based(y, x), y, x, 2, 200, 200, method=Blocked(64))

    tied = fitted(np.where(x % 6 < 3, -10, 10) + noise, x)
    np.testing.assert_allclose(tied.quantile(0.5, np.array([1.0, 4, 7])), [-10, 10, -10], atol=1.5)
    assert np.isfinite(tied.log_prob(np.zeros(3), np.array([-1e9, 50, 1e9]))).all()
    dp.save(tmp_path / "fit.npz", tied)
    assert dp.load(tmp_path / "fit.npz").log_prob(10.0, 4.0) == tied.log_prob(10.0, 4.0)

    constant = fitted(noise, np.full(120, 7.0))
    assert constant.log_prob(0.0, 7.0) == pytest.approx(stats.norm.logpdf(0), abs=0.4)

    # A cluster that collapsed onto a whole number would leave a trough between two.
    whole = fitted(np.round(2 * noise), x)
    assert np.ptp(whole.log_prob(np.array([0.0, 0.5, 1.0]), np.full(3, 4.0))) < 0.7
