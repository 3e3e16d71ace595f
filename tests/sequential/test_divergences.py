import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from dpjax.sequential.stopping import divergences
from dpjax.sequential.stopping.divergences import Count

STEPS = divergences.dirichlet_step, divergences.predictive_step, divergences.reverse_step


def printed(m, before):
    """Equations (19), (21) and (22) as printed, with digits to spare."""
    with mpmath.workdps(60):
        m, v = mpmath.mpf(m), mpmath.mpf(before) + 1
        log, psi = mpmath.log, mpmath.digamma
        return [
            float(psi(m + 1) - log(m) - psi(v) + log(v - 1)),
            float(log((v - 1) / v) + (1 + m) / v * log(1 + 1 / m)),
            float(log(v / (v - 1)) - m / (v - 1) * log(1 + 1 / m)),
        ]


def test_worked_values_and_lemma_one(float64):
    values = [step(Count.plain(jnp.asarray(4.25)), jnp.asarray(8.0)) for step in STEPS]
    np.testing.assert_allclose(values, [0.0518584172, 0.0054806023, 0.0055250796], atol=1e-10)
    lemma = divergences.dirichlet_kl(np.array([1.5, 5.25, 2.25]), np.array([1.5, 4.25, 2.25]))
    np.testing.assert_allclose(lemma, values[0], rtol=1e-12)


def test_no_cancellation_at_any_size(precision):
    totals = np.repeat(10.0 ** np.arange(-1, 8), 7)
    counts = totals * np.tile([1e-25, 1e-9, 1e-4, 0.01, 0.07, 0.3, 0.6], 9)
    expected = np.array([printed(m, before) for m, before in zip(counts, totals, strict=True)])
    actual = jax.jit(lambda m, w: [step(Count.plain(m), w) for step in STEPS])(counts, totals)
    np.testing.assert_allclose(actual, expected.T, rtol=2e-4 if precision == "float32" else 1e-11)


def test_counts_that_underflow_or_vanish():
    count = Count.of(jnp.array([-500.0, -jnp.inf]), jnp.zeros(2))
    actual = np.array([step(count, jnp.asarray(9.0)) for step in STEPS])
    np.testing.assert_allclose(actual[:, 0], printed(mpmath.exp(-500), 9), rtol=1e-5)
    np.testing.assert_allclose(actual[:, 1], [np.inf, np.inf, np.log(10 / 9)], rtol=1e-5)


@pytest.mark.parametrize("horizon", [1, 4])
def test_look_ahead_against_every_future(float64, horizon):
    counts = np.array([0.3, 4.25, 2.0])
    expected = 0.0
    for future in itertools.product(range(3), repeat=horizon):
        after, probability = counts.copy(), 1.0
        for cell in future:
            probability *= after[cell] / after.sum()
            after[cell] += 1
        expected += probability * divergences.dirichlet_kl(after, counts)
    with_empty_cell = jnp.append(counts, 0.0)
    np.testing.assert_allclose(divergences.look_ahead_risk(with_empty_cell, horizon), expected)


def test_gaussian_step_keeps_its_digits(precision):
    for before, score in [(3.0, 0.1), (3.0, 5.0), (1e5, 1.0), (1e5, 3.0)]:
        with mpmath.workdps(60):
            share = 1 / mpmath.mpf(before + 1)
            ratio = (1 - share) * (1 + share * score**2)
            expected = float((ratio - 1 - mpmath.log(ratio) + (share * score) ** 2) / 2)
        actual = divergences.gaussian_step(jnp.asarray(score**2), jnp.asarray(before))
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
