"""The update and the summaries, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from dpjax import DirichletProcess
from dpjax.distributions import Discrete, Gamma, Normal, StudentT, Uniform

DATA = np.array([0.5, -1.25, 3, 0.5, 2, 0.5, 0, 7, -1.25, 1.5])
GRID = np.array([-9, -1.25, -1, 0, 0.5, 1, 2, 6, 7, 20])
PROBABILITIES = np.array([0.001, 0.1, 0.2, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 0.999])
BASE = stats.norm(1, 2)


def posterior(concentration=3.0, base=None):
    base = base or Normal(1.0, 2.0)
    return DirichletProcess(base, concentration, capacity=32).update(DATA)


def exact_cdf(x, concentration=3.0, base=BASE):
    below = (np.asarray(x)[..., None] >= DATA).sum(-1)
    return (concentration * base.cdf(x) + below) / (concentration + len(DATA))


def assert_close(found, expected):
    tolerance = 1e-11 if jax.config.jax_enable_x64 else 1e-5
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_the_worked_posterior_means(precision):
    process, means = DirichletProcess(Uniform(-100.0, 100.0), 3.0, capacity=32), []
    for sample in [20, 21, 19.5, 20.5, 20, 19]:
        process = process.update(sample)
        means.append(process.mean())
    assert_close(means, [5, 41 / 5, 60.5 / 6, 81 / 7, 101 / 8, 120 / 9])


def test_a_batch_equals_a_scan_of_single_updates(precision):
    prior = DirichletProcess(Normal(1.0, 2.0), 3.0, capacity=32, tracked=jnp.sin)
    single, _ = jax.lax.scan(lambda process, x: (process.update(x), None), prior, DATA)
    batch = prior.update(DATA)
    np.testing.assert_array_equal(single.atoms, batch.atoms)
    for name in ("mean", "variance", "expectation"):
        assert_close(getattr(single, name)(), getattr(batch, name)())
    assert single.concentration == batch.concentration == 13
    assert prior.num_atoms == 0


def test_the_default_buffer_grows_by_doubling_and_under_jit():
    process, sizes = DirichletProcess(Normal()), set()
    for sample in DATA[:4]:
        process = process.update(sample)
        sizes.add(len(process.atoms))
    assert sizes == {1, 2, 4}
    process = jax.jit(DirichletProcess.update)(process, DATA[4:])
    np.testing.assert_array_equal(process.atoms, DATA)


@pytest.mark.parametrize("concentration", [0.0, 0.01, 3.0, 1e4])
def test_cdf_and_moments(concentration, precision):
    process, total = posterior(concentration), concentration + len(DATA)
    mean = (concentration + DATA.sum()) / total
    variance = (concentration * (4 + (1 - mean) ** 2) + ((DATA - mean) ** 2).sum()) / total
    assert_close(process.cdf(GRID), exact_cdf(GRID, concentration))
    assert_close([process.mean(), process.variance()], [mean, variance])
    assert_close(
        process.mean_interval(0.9), stats.norm.interval(0.9, mean, (variance / (total + 1)) ** 0.5)
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Normal(1.0, 2.0), BASE),
        (Uniform(-1.0, 4.0), stats.uniform(-1, 5)),
        (StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    ],
    ids=["normal", "uniform", "bisected"],
)
def test_quantile_is_the_generalized_inverse(ours, theirs, precision):
    rng, slack = np.random.default_rng(0), 100 * np.finfo(precision).eps
    for concentration in 10 ** rng.uniform(-3, 3, 30):
        p = rng.uniform(size=10)
        x = np.asarray(posterior(concentration, ours).quantile(p), float)
        assert (exact_cdf(x, concentration, theirs) >= p - slack).all()
        assert (exact_cdf(x - slack * (1 + abs(x)), concentration, theirs) <= p + slack).all()
    low, high = theirs.support()
    ends = posterior(3.0, ours).quantile(np.arange(10) % 2)
    assert ends[:2].tolist() == [min(low, -1.25), max(high, 7)]


def test_at_concentration_zero_quantiles_are_order_statistics(precision):
    prior = DirichletProcess(Normal(1.0, 2.0), 0.0, capacity=32)
    samples = np.random.default_rng(0).integers(-9, 9, 32)
    for count in range(1, 33):
        ranks = np.minimum(np.arange(33), count)
        process = prior.update(samples, count)
        expected = np.sort(samples[:count])[np.maximum(ranks - 1, 0)]
        np.testing.assert_array_equal(process.quantile(ranks / count), expected)


def test_a_gap_between_base_and_samples_gives_its_left_end(precision):
    process = posterior(10.0, Uniform(-9.0, -8.0))
    assert process.quantile(np.full(10, 0.5))[0] == -8


def test_with_no_weight_at_all_the_predictive_is_the_base():
    prior = DirichletProcess(Normal(1.0, 2.0), 0.0, capacity=32)
    assert_close([prior.mean(), prior.variance()], [1, 4])
    assert_close(prior.quantile(PROBABILITIES), BASE.ppf(PROBABILITIES))


def test_expectations_tracked_and_not(precision):
    def function(x):
        return {"powers": x ** jnp.arange(1, 3), "wave": jnp.cos(x), "above": x > 1.7}

    process = DirichletProcess(Normal(1.0, 2.0), 3.0, capacity=32, tracked=function).update(DATA)
    for found in (process.expectation(), process.expectation(function)):
        powers = [(3 + DATA.sum()) / 13, (15 + (DATA**2).sum()) / 13]
        np.testing.assert_allclose(found["powers"], powers, rtol=1e-5)
        wave = (3 * np.cos(1) * np.exp(-2) + np.cos(DATA).sum()) / 13
        np.testing.assert_allclose(found["wave"], wave, atol=1e-5)
        # A step costs at most half of the heaviest node's weight.
        np.testing.assert_allclose(found["above"], 1 - exact_cdf(1.7), atol=3 / 13 * 0.0022)


def test_expectation_is_exact_for_a_discrete_base_and_ignores_padding():
    process = DirichletProcess(Discrete([1, 4], [1, 2]), 3.0, capacity=4).update(8.0)
    assert_close(process.expectation(jnp.log2), (2 * 2 + 3) / 4)


@pytest.mark.parametrize("concentration", [0.0, 3.0, 1e5])
def test_intervals_match_scipys_beta(concentration, precision):
    process, total = posterior(concentration), concentration + len(DATA)
    cdf = exact_cdf(GRID, concentration)
    inside = (cdf > 1e-4) & (cdf < 1 - 1e-4)
    expected = stats.beta.interval(0.9, total * cdf[inside], total * (1 - cdf[inside]))
    assert_close(np.asarray(process.cdf_interval(GRID, 0.9))[:, inside], expected)

    def chance_that_quantile_is_below(x):
        cdf = np.clip(exact_cdf(x, concentration), 1e-15, 1 - 1e-15)
        return stats.beta.sf(PROBABILITIES, total * cdf, total * (1 - cdf))

    bounds = np.asarray(process.quantile_interval(PROBABILITIES, 0.9), float)
    tails, step = np.array([[0.05], [0.95]]), 1e-3 if precision == "float32" else 1e-8
    assert (chance_that_quantile_is_below(bounds + step) >= tails).all()
    assert (chance_that_quantile_is_below(bounds - step) <= tails).all()


def test_intervals_at_the_ends():
    assert np.asarray(posterior(0.0).cdf_interval(GRID))[:, [0, -1]].tolist() == [[0, 1], [0, 1]]
    bounds = np.asarray(posterior().quantile_interval(np.arange(10) % 2))
    assert bounds[:, :2].tolist() == [[-np.inf, np.inf]] * 2


def test_dirichlet_counts_half_open_cells(precision):
    edges = [-1.25, 0.5, 2]
    from_base = 3 * np.diff([0, *BASE.cdf(edges), 1])
    assert_close(posterior().dirichlet(edges), from_base + np.array([0, 3, 4, 3]))


def test_forgetting_toward_an_alternative_is_equation_49(precision):
    alternative = DirichletProcess(Uniform(0.0, 10.0), 5.0)
    process, weight, mass = posterior(), 13, 13 * exact_cdf(GRID)
    for factor in (0.7, 1.0, 0.4):
        process = process.forget(factor, alternative)
        weight = factor * weight + (1 - factor) * 5
        mass = factor * mass + (1 - factor) * 5 * stats.uniform.cdf(GRID, 0, 10)
        assert_close(process.concentration, weight)
        assert_close(process.cdf(GRID), mass / weight)
    assert len(process.measure.parts) == 2
    assert_close(process.mean(), (0.28 * (3 + DATA.sum()) + 0.72 * 25) / weight)
    assert_close(process.quantile(mass / weight)[2:8], GRID[2:8])


def test_stabilized_forgetting_is_equation_51(precision):
    process = DirichletProcess(Normal(1.0, 2.0), 3.0, capacity=32, tracked=jnp.sin)
    for shift in range(3):
        process = process.update(DATA + shift).forget(0.6)
    atoms = np.concatenate([DATA + shift for shift in range(3)])
    weights = np.repeat(0.6 ** np.array([3, 2, 1]), 10)
    total = 3 + weights.sum()
    mean = (3 + weights @ atoms) / total
    assert process.measure.total == 3
    assert_close(process.weights[:30], weights)
    assert_close(process.mean(), mean)
    assert_close(process.variance(), (15 + weights @ atoms**2) / total - mean**2)
    assert_close(process.expectation(), process.expectation(jnp.sin))


def test_flattening_keeps_the_predictive_and_forgetting_all_restores_the_prior():
    flattened = posterior().forget(0.25, DirichletProcess(Normal(1.0, 2.0), 0.0))
    assert_close(flattened.concentration, 13 / 4)
    assert_close(flattened.cdf(GRID), exact_cdf(GRID))
    assert_close(posterior().forget(0.0).quantile(PROBABILITIES), BASE.ppf(PROBABILITIES))


def test_vectors_and_their_marginals():
    samples = np.stack([-DATA, DATA], 1)
    process = DirichletProcess(Normal([0, 1], [1, 2]), 3.0).update(samples[1:]).update(samples[0])
    assert_close(process.mean(), [-DATA.sum() / 13, posterior().mean()])
    assert_close(np.asarray(process.mean_interval())[:, 1], posterior().mean_interval())
    assert_close(process.marginal(-1).cdf(GRID), exact_cdf(GRID))
    assert_close(process.marginal(1).quantile(PROBABILITIES), posterior().quantile(PROBABILITIES))
    # The base's share is a mean of 2 ** 16 draws of a product with variance 5.
    error = process.expectation(jnp.prod) + (DATA**2).sum() / 13
    assert abs(error) < 4 * 3 / 13 * np.sqrt(5 / 2**16)
    with pytest.raises(ValueError, match="marginal"):
        process.cdf(0.0)
    with pytest.raises(ValueError, match="no coordinate 2"):
        process.marginal(2)


def test_summaries_of_a_stack_gain_its_axes():
    concentrations = np.array([[0.0, 1.0, 3.0], [5.0, 7.0, 9.0]])
    stack = jax.jit(jax.vmap(jax.vmap(posterior)))(concentrations)
    assert_close(stack.cdf(GRID), exact_cdf(GRID, concentrations[..., None]))
    assert_close(stack.forget(0.5).concentration, concentrations + 5)
    assert_close(stack.expectation(lambda x: x), stack.mean())
    assert_close(stack.mean_interval()[0][0, 2], posterior().mean_interval()[0])
    assert_close(stack.quantile(PROBABILITIES)[0, 2], posterior().quantile(PROBABILITIES))
    key = jax.random.key(0)
    for method, argument in ((stack.update, 1.0), (stack.sample, key), (stack.draw, key)):
        with pytest.raises(ValueError, match="one process, not a stack"):
            method(argument)


@pytest.mark.parametrize("family", [Normal, pytest.param(Gamma, marks=pytest.mark.long)])
def test_gradients_match_finite_differences(family, float64):
    @jax.jit
    def summaries(parameters):
        process = posterior(parameters[0], family(*parameters[1:]))
        parts = process.mean(), process.variance(), process.cdf([-1, 0.7, np.inf])
        quantiles = process.quantile([0.3, 0.5, 0.66, 0.9, 0.99])
        return jnp.hstack([*parts, quantiles, process.dirichlet([0.7, 2])])

    point, step = np.array([3.0, 1.5, 0.8]), 1e-6
    expected = [(summaries(point + move) - summaries(point - move)) for move in step * np.eye(3)]
    found = jax.jit(jax.jacrev(summaries))(point)
    np.testing.assert_allclose(found, np.transpose(expected) / (2 * step), atol=1e-6)


def test_gradients_at_concentration_zero_and_in_the_samples():
    def summaries(concentration, samples):
        process = DirichletProcess(Normal(1.0, 2.0), concentration, capacity=32).update(samples, 9)
        return jnp.stack([process.mean(), process.cdf(1.0), process.quantile(0.99)])

    padded = np.r_[DATA[:9], np.nan]
    by_weight, by_samples = jax.jit(jax.jacrev(summaries, (0, 1)))(0.0, padded)
    assert_close(by_weight, [(1 - DATA[:9].mean()) / 9, (0.5 - 6 / 9) / 9, 0])
    assert_close(by_samples, [np.isfinite(padded) / 9, np.zeros(10), padded == 7])
