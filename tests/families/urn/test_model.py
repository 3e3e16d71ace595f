import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax import components, weights
from dpjax.distributions import Gamma, Uniform
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.moving import MovingNormal, drifted
from dpjax.families.urn.preset import polya_urn
from dpjax.families.urn.weights import Evolving
from tests.families.urn import exact

KEY = jax.random.key(0)


@jax.jit
def _simulated(model, x):
    capacity = min(len(x), 16)
    return jax.vmap(lambda key: model.simulate(key, len(x), x, capacity=capacity))(
        jax.random.split(KEY, 20_000)
    )


def simulated(model, x):
    y, truth = _simulated(model, np.asarray(x, float))
    dp.check(truth)
    return np.asarray(y), jax.device_get(truth)


def test_the_enumeration_gives_the_known_probabilities():
    def chance(x, event):
        return sum(p for labels, p in exact.prior(Evolving(1.0, 0.7), x).items() if event(labels))

    assert chance([0, 1], lambda z: z[0] == z[1]) == pytest.approx(0.35)
    assert chance([0, 0, 1, 1], lambda z: z[0] == z[3]) == pytest.approx(0.4025)
    assert chance([0, 1, 2, 3], lambda z: max(z) == 0) == pytest.approx(0.11328, abs=5e-6)


def test_simulation_gives_the_known_probabilities():
    labels = simulated(exact.model(), [3, 1, 0, 2])[1].labels
    exact.assert_mean(labels[:, 2] == labels[:, 1], 0.35)
    exact.assert_mean(labels.max(1) == 0, 0.11328)
    labels = simulated(exact.model(), [0, 1, 0, 1])[1].labels
    exact.assert_mean(labels[:, 0] == labels[:, 3], 0.4025)
    labels = simulated(exact.model(), [0, 2.5, 2.5, 2.5])[1].labels
    exact.assert_mean(labels[:, 1] == labels[:, 2], 1 / 2)
    exact.assert_mean(np.ptp(labels[:, 1:], axis=1) == 0, 1 / 3)


@pytest.mark.long
def test_the_living_rows_tend_to_their_mean():
    exact.assert_mean(simulated(exact.model(), np.arange(60) // 2)[1].weights.latent, 6.6667)


@pytest.mark.long
@pytest.mark.parametrize("size_biased", [0.4, 1.0])
def test_size_biased_deletion_keeps_a_dirichlet_process(size_biased):
    model, x = exact.model(0.7, size_biased, 0.6), [0, 0, 0, 2, 2, 2]
    _, truth = simulated(model, x)
    exact.assert_mean(truth.labels[:, 3] == truth.labels[:, 4], 1 / 2)
    exact.assert_mean(np.ptp(truth.labels[:, 3:], axis=1) == 0, 1 / 3)
    tied = truth.labels[:, 0] == truth.labels[:, 5]
    exact.assert_mean(tied, sum(p for z, p in exact.prior(model.weights, x).items() if not z[5]))
    atoms = truth.atoms
    scores = (atoms["mean"] - 0.2) * np.sqrt(0.5 / atoms["variance"])
    exact.assert_mean(scores**2, 1)
    exact.assert_mean(scores[tied, 0] * scores[tied, 5], 0.6**2)


def test_the_weights_alone_simulate_the_same_labels():
    draw = jax.vmap(lambda key: Evolving(1.0, 0.7).simulate(key, 4, np.array([3.0, 1, 0, 2]), 4)[0])
    labels = np.asarray(jax.jit(draw)(jax.random.split(KEY, 20_000)))
    exact.assert_mean(labels[:, 2] == labels[:, 1], 0.35)
    exact.assert_mean(labels.max(1) == 0, 0.11328)


def test_each_times_measure_is_a_dirichlet_process():
    model, x = exact.model(concentration=2.0), np.array([1.0, 0, 1, 4])
    draw = jax.vmap(lambda key: model.sample_measure(key, x, capacity=48).weights)
    shares = np.asarray(draw(jax.random.split(KEY, 4000)))
    np.testing.assert_allclose(shares.sum(-1), 1, rtol=1e-5)
    np.testing.assert_array_equal(shares[:, 0], shares[:, 2])
    exact.assert_mean(np.sum(shares**2, -1), 1 / 3)


def test_measures_are_correlated_through_the_rows_that_survive():
    found = exact.model().correlation(KEY, [0.0, 2.0], num_draws=20_000, capacity=24)
    # The one earlier row is a draw from its time's measure, and survives with a chance of 0.7 ** 2.
    assert found[0, 1] == pytest.approx(0.7**2 / 2, abs=4 / np.sqrt(20_000))


def test_moving_statistics_give_the_multivariate_t(float64):
    @jax.jit
    def log_marginal(part, y, gaps):
        def step(total, row):
            return drifted(part, total, row[1]) + part.row_statistics(row[0], None), None

        total = jax.lax.scan(step, np.zeros((1, 6)), (y, gaps))[0]
        return part.log_marginal(part.unpack_statistics(total[0]))

    random = np.random.default_rng(0)
    for _ in range(20):
        part = MovingNormal(random.normal(), *random.gamma(2, size=3), random.uniform())
        y, gaps = random.normal(size=6), random.exponential(size=6) * random.integers(2, size=6)
        expected = np.log(exact.marginal(part, y, gaps.cumsum()))
        np.testing.assert_allclose(log_marginal(part, y, gaps), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Evolving(0.0), "concentration must be"),
        (lambda: Evolving(1.0, 1.1), r"survival must lie in \[0, 1\]"),
        (lambda: Evolving(1.0, Gamma(1.0)), "survival must lie"),
        (lambda: Evolving(1.0, 0.5, Uniform(-1.0, 1.0)), "size_biased must lie"),
        (lambda: Evolving([1.0, 2.0]), "single numbers"),
        (lambda: PolyaUrn(weights.Dirichlet(1.0), components.Normal()), "takes weights.Evolving"),
        (lambda: PolyaUrn(Evolving(), components.LinearRegression([0.0, 0.0])), "no covariates"),
        (lambda: exact.model().simulate(KEY, 3), "each row's time"),
        (lambda: exact.model().simulate(KEY, 3, [0.0, 1.0]), "must have 3 rows"),
        (lambda: exact.model().simulate(KEY, 1, [1e10]), "covariate_units"),
        (lambda: dp.Mixture(Evolving(), components.Normal()), "go in dpjax.PolyaUrn"),
        (lambda: dp.Mixture(weights.Dirichlet(), MovingNormal()), "persistence would be ignored"),
        (lambda: dp.Segmentation(weights.Dirichlet(), MovingNormal()), "persistence would be"),
        (lambda: dp.inference.Blocked().init(KEY, exact.model(), [1.0], [0.0]), "own methods"),
        (lambda: polya_urn([1.0, 2.0], [0.0]), "y and x need as many rows"),
        (lambda: polya_urn([1.0, 2.0], [0.0, np.nan]), "row 1 of x"),
    ],
)
def test_refusals(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.long
def test_a_simulation_with_too_few_components_is_refused():
    with pytest.raises(dp.StatusError, match="raise capacity"):
        exact.model(concentration=100.0).simulate(KEY, 8, np.zeros(8), capacity=2)


def test_the_preset_ignores_the_units_of_time():
    random = np.random.default_rng(0)
    for count in 1, 2, 50, 3000:
        y, x = random.normal(size=count), random.exponential(size=count).cumsum()
        clocks = []
        for times in x, 1.7e9 + 86_400 * x:
            model = polya_urn(y, times, moving=count == 50)
            clocks.append(model.weights._clock(model.covariate_units.inward(times)))
        np.testing.assert_allclose(*clocks, atol=1e-6)
        assert min(count, 200) <= len(np.unique(clocks[0])) <= 400
