"""Pitman-Yor and normalized weights against closed forms and quadrature."""

import functools
import itertools
from collections import Counter

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from dpjax.distributions import Gamma, Uniform
from dpjax.moves.slices import draw_for_slices
from dpjax.weights import Dirichlet, Normalized, PitmanYor, with_expected_clusters

DRAWS = 20_000
KEYS = jax.random.split(jax.random.key(0), DRAWS)
SIZES = np.array([3.0, 1.0] + [0.0] * 14)

TIES = [
    (PitmanYor(1.0, 0.0), 0.5),
    (PitmanYor(1.0, 0.5), 0.25),
    (PitmanYor(-0.2, 0.4), 0.75),
    (Normalized(1.0, 0.5, 1.0), 0.22266),
    (Normalized(0.5, 0.5, 4.0), 0.22266),
    (Normalized(1.0, 0.0, 3.0), 0.5),
    (Normalized(7.0, 0.5, 0.0), 0.5),
]
EXTREMES = [
    kind(concentration, discount)
    for kind in (PitmanYor, Normalized)
    for concentration in (1e-3, 1e3)
    for discount in (0.0, 0.999)
]


def assert_mean(draws, expected):
    draws = np.asarray(draws, float)
    error = draws.std(0) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(draws.mean(0) - expected), 4.5 * error + 1e-6)


def probability(urn, *sizes):
    return float(np.exp(urn.log_partition_probability(np.pad(sizes, (0, 4 - len(sizes))))))


@jax.jit
def simulated(urn):
    return jax.vmap(lambda key: urn.simulate(key, 10, None, 16))(KEYS)


@jax.jit
def drawn(urn, latent):
    return jax.vmap(lambda key: urn.sample_weights(key, SIZES, latent))(KEYS)


@jax.jit
def sticks(urn):
    return jax.vmap(lambda key: urn.sample_log_weights(key, 20))(KEYS)


@pytest.mark.parametrize(("urn", "tie"), TIES)
@pytest.mark.long
def test_tie_probability(urn, tie):
    assert probability(urn, 2) == pytest.approx(tie, abs=1e-5)
    labels, state = jax.device_get(simulated(urn))
    assert_mean(labels[:, 3] == labels[:, 9], tie)
    # The first row's weight is a size-biased pick.
    assert_mean(np.exp(state.log_weights[:, 0]), tie)


@pytest.mark.parametrize("urn", [urn for urn, _ in TIES])
def test_partitions_follow_their_probabilities_which_sum_to_one(urn):
    labels, total = np.asarray(simulated(urn)[0])[:, :4], 0
    for partition in itertools.product(*map(range, (1, 2, 3, 4))):
        if list(Counter(partition)) == list(range(max(partition) + 1)):
            expected = probability(urn, *Counter(partition).values())
            assert_mean((labels == partition).all(1), expected)
            total += expected
    assert total == pytest.approx(1, abs=1e-5)


@pytest.mark.long
def test_sample_partition_averages_over_a_prior():
    urn = Dirichlet(Gamma(2.0, 1.0))
    labels = jax.vmap(lambda key: urn.sample_partition(key, 3))(KEYS)
    assert_mean(labels[:, 1] == 0, stats.gamma(2).expect(lambda value: 1 / (1 + value)))


@pytest.mark.parametrize(
    ("discount", "clusters", "leftover", "pair_and_single"),
    [(0.0, 2.92897, 1.907e-6, 1 / 6), (0.5, 5.40028, 0.13636, 1 / 8)],
)
def test_pitman_yor_values(discount, clusters, leftover, pair_and_single):
    urn = PitmanYor(1.0, discount)
    assert urn.expected_clusters(10) == pytest.approx(clusters, abs=1e-5)
    assert_mean(simulated(urn)[0].max(1) + 1, clusters)
    assert probability(urn, 2, 1) == pytest.approx(pair_and_single, rel=1e-5)
    taken, left = np.asarray(urn.stick_parameters(19))
    means = np.cumprod(left / (taken + left))
    assert means[-1] == pytest.approx(leftover, rel=1e-3)
    log_weights = np.asarray(sticks(urn))
    assert_mean(np.exp(log_weights[:, :3]), -np.diff(means[:3], prepend=1))
    assert_mean(log_weights[:, -1], np.sum(special.digamma(left) - special.digamma(taken + left)))


def test_a_third_draw_joins_two_tied_ones():
    urn = Normalized(1.0, 0.5, 1.0)
    assert probability(urn, 3) / probability(urn, 2) == pytest.approx(0.43860, abs=1e-5)
    labels = np.asarray(simulated(urn)[0])
    assert_mean(labels[labels[:, 1] == 0, 2] == 0, 0.43860)


@pytest.mark.parametrize("concentration", [1e-3, 1.0, 1e3, 1e6])
@pytest.mark.parametrize("sizes", [(2, 1, 1, 0), (5000, 300, 2, 1)])
def test_partition_probability_keeps_its_digits(concentration, sizes):
    held = [size for size in sizes if size]
    expected = len(held) * np.log(concentration) + special.gammaln(held).sum()
    expected -= np.log(concentration + np.arange(sum(held))).sum()
    rounding = 1e-4 + 1e-6 * special.gammaln(sum(held))
    for urn in PitmanYor(concentration, 0.0), Normalized(concentration, 0.0):
        assert urn.log_partition_probability(sizes) == pytest.approx(expected, abs=rounding)


@pytest.mark.long
def test_pitman_yor_weights_given_a_partition():
    weights = np.exp(drawn(PitmanYor(1.5, 0.3), 0.0))
    rest = weights[:, 2:].sum(1)
    for draws, law in [
        (weights[:, 0], stats.beta(2.7, 2.8)),
        (weights[:, 1], stats.beta(0.7, 4.8)),
        (rest, stats.beta(2.1, 3.4)),
        (weights[:, 2] / rest, stats.beta(0.7, 2.4)),
        (weights[:, 3] / weights[:, 3:].sum(1), stats.beta(0.7, 2.7)),
    ]:
        assert stats.kstest(draws, law.cdf).pvalue > 1e-4


@pytest.mark.parametrize("discount", [0.0, 0.5])
@pytest.mark.long
def test_normalized_weights_given_a_partition(discount):
    # With tilt + u scaled to 1, the occupied jumps are Gamma(size - discount) and the rest has
    # Laplace exponent opening * psi. Moments use 1 / Z^m = int t^(m - 1) exp(-t Z) / Gamma(m).
    opening, power = 1.5 + 2 * discount, 4 - 2 * discount

    def moment(order, factor):
        def integrand(t):
            psi = special.boxcox1p(t, discount)
            return (
                t ** (order - 1)
                * (1 + t) ** (discount - order - power)
                * np.exp(-opening * psi)
                * factor(t)
            )

        return integrate.quad(integrand, 0, np.inf)[0]

    weights = np.exp(drawn(Normalized(1.5, discount), np.log(2.0)))
    assert_mean(weights[:, 0], moment(1, lambda t: (3 - discount) * (1 + t) ** -discount))
    rest, tie = weights[:, 2:].sum(1), moment(2, lambda t: opening * (1 - discount))
    assert_mean(rest, moment(1, lambda t: opening))
    assert_mean(rest * weights[:, 2], tie)


@pytest.mark.parametrize("discount", [0.0, 0.5])
@pytest.mark.long
def test_jumps_for_slices_are_a_poisson_process(discount):
    sizes, opening = np.pad(SIZES, (0, 32)), 1.5 + 2 * discount
    draw = jax.vmap(functools.partial(draw_for_slices, Normalized(1.5, discount)), (0, None, None))
    log_jumps, log_bound = jax.device_get(jax.jit(draw)(KEYS, sizes, np.log(2.0)))
    assert stats.kstest(np.exp(log_jumps[:, 0]), stats.gamma(3 - discount).cdf).pvalue > 1e-4
    assert np.all((log_jumps[:, 2:] >= log_bound[:, None]) | np.isneginf(log_jumps[:, 2:]))
    assert log_bound.max() < np.log(0.1)
    for level in 0.1, 0.7, 2.0:
        tail = integrate.quad(lambda s: s ** (-1 - discount) * np.exp(-s), level, np.inf)[0]
        expected = opening * tail / special.gamma(1 - discount)
        counts = (log_jumps[:, 2:] > np.log(level)).sum(1)
        assert_mean(counts, expected)
        assert_mean((counts - expected) ** 2, expected)


@pytest.mark.parametrize("urn", EXTREMES)
@pytest.mark.long
def test_extreme_hyperparameters_give_sound_weights_in_float32(urn):
    labels, state = jax.device_get(simulated(urn))
    assert np.isfinite(state.latent).all()
    assert np.isfinite(np.take_along_axis(state.log_weights, labels, 1)).all()
    np.testing.assert_allclose(np.exp(state.log_weights).sum(1), 1, atol=1e-5)
    tie = probability(urn, 2)
    assert stats.binomtest(int(np.sum(labels[:, 1] == 0)), DRAWS, tie).pvalue > 1e-4


def test_sticks_that_round_to_one_keep_their_logs():
    log_weights = np.asarray(sticks(PitmanYor(1e-3, 0.0)))
    assert np.isfinite(log_weights).all()
    assert stats.kstest(-1e-3 * log_weights[:, -1], stats.gamma(19).cdf).pvalue > 1e-4


@pytest.mark.parametrize(("concentration", "discount"), [(1e-3, 0.0), (1e3, 0.0), (2.0, 0.6)])
def test_expected_clusters_of_many_rows(concentration, discount):
    clusters = 1.0
    for row in range(1, 50_000):
        clusters += (concentration + discount * clusters) / (concentration + row)
    found = PitmanYor(concentration, discount).expected_clusters(50_000)
    assert found == pytest.approx(clusters, rel=1e-5)


@pytest.mark.parametrize("discount", [0.0, 0.25])
def test_with_expected_clusters(discount):
    fixed = with_expected_clusters(8, 200, discount, learn=False)
    assert fixed.expected_clusters(200) == pytest.approx(8)
    prior = with_expected_clusters(8, 200, discount).concentration
    law = stats.gamma(prior.concentration, scale=1 / prior.rate)
    mean = law.expect(lambda value: PitmanYor(value, discount).expected_clusters(200))
    assert mean == pytest.approx(8, rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Dirichlet(0.0), "must lie in"),
        (lambda: Dirichlet(np.nan), "must lie in"),
        (lambda: Dirichlet([1.0, 2.0]), "single numbers"),
        (lambda: PitmanYor(1.0, 1.0), "discount must lie in"),
        (lambda: PitmanYor(-0.3, 0.3), "above -discount"),
        (lambda: PitmanYor(-0.1, Uniform(0.0, 0.5)), "above -discount"),
        (lambda: PitmanYor(1.0, Gamma(1.0)), "so must its prior"),
        (lambda: Normalized(1.0, 0.0, 0.0), "both be 0"),
        (lambda: Normalized(tilt=[1.0, 2.0]), "single numbers"),
        (lambda: Normalized(tilt=Gamma(1.0)), "cannot be learned"),
        (lambda: Dirichlet(Gamma(1.0)).expected_clusters(5), "needs a number"),
        (lambda: Dirichlet().sample_log_weights(KEYS[0], 1), "capacity"),
        (lambda: Dirichlet().log_partition_probability([1.5]), "whole numbers"),
        (lambda: Dirichlet().log_partition_probability([0, 0]), "not all 0"),
        (lambda: Dirichlet().log_partition_probability([[1, 2], [2, 1]]), "a vector"),
        (lambda: with_expected_clusters(2, 1000, 0.5), "must lie between"),
        (lambda: with_expected_clusters(10, 10), "must lie between"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
