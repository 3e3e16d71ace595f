"""Stirling numbers and table counts with a discount, against the plain recurrence."""

import jax
import numpy as np
import pytest
from scipy import special

from dpjax.core.discounted_tables import draw_discounted_tables, log_seatings
from dpjax.core.threefry import unrolled

MOST, DRAWS = 1500, 10_000
seatings = jax.jit(log_seatings, static_argnums=3)


@jax.jit
def draw(counts, weights, discount):
    return draw_discounted_tables(unrolled(jax.random.key(0)), counts, weights, discount, MOST)


def plain_log_stirling(discount):
    table = np.full((MOST + 1, MOST + 1), -np.inf)
    table[1, 1] = 0
    for count in range(1, MOST):
        table[count + 1, 1:] = table[count, :-1]
        joining = table[count, 1 : count + 1] + np.log(count - discount * np.arange(1, count + 1))
        table[count + 1, 1 : count + 1] = np.logaddexp(table[count + 1, 1 : count + 1], joining)
    return table


def test_four_customers_at_two_tables():
    assert 6 * np.exp(seatings(np.array([4]), np.array([2]), 0.5, 4)) == pytest.approx(3.75, 1e-5)


@pytest.mark.parametrize("discount", [0.0, 0.3, 0.95])
def test_seatings_match_the_plain_recurrence(precision, discount):
    counts = np.array([0, 1, 2, 2, 33, 34, 34, 70, 400, MOST, MOST])
    tables = np.array([0, 1, 1, 2, 33, 33, 34, 66, 9, 1, 200])
    exact = plain_log_stirling(discount)[counts, tables] - special.gammaln(np.maximum(counts, 1))
    tolerance = 1e-5 if precision == "float32" else 1e-11
    found = seatings(counts, tables, discount, MOST)
    np.testing.assert_allclose(found, np.where(counts, exact, 0), tolerance, tolerance)


@pytest.mark.parametrize("discount", [0.0, 0.6])
def test_draws_have_the_exact_distribution(discount):
    counts, weights = np.array([0, 1, 4, 40, 300, MOST]), np.array([1, 1, 1.5, 900, 30, 0.8])
    tables = np.asarray(draw(counts.repeat(DRAWS), weights.repeat(DRAWS), discount))
    tables, log_stirling = tables.reshape(-1, DRAWS), plain_log_stirling(discount)
    assert not tables[0].any()
    for count, weight, drawn in zip(counts[1:], weights[1:], tables[1:], strict=True):
        exact = special.softmax(log_stirling[count] + np.log(weight) * np.arange(MOST + 1))
        gaps = np.cumsum(np.bincount(drawn, minlength=MOST + 1) / DRAWS - exact)
        # By the Dvoretzky-Kiefer-Wolfowitz bound, this fails with a chance below 1e-4.
        assert np.abs(gaps).max() < 2.25 / np.sqrt(DRAWS)
