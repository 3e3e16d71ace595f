"""Table counts in Chinese restaurants."""

import jax
import numpy as np

from dpjax.core.tables import draw_tables

DRAWS = 20_000
KEYS = jax.random.split(jax.random.key(0), DRAWS)


def test_tables_follow_antoniaks_distribution(precision):
    counts, concentration = np.array([[0, 4, 1], [30, 0, 3]]), np.array([2.0, 1.0, 0.0])
    draw = jax.jit(jax.vmap(lambda key: draw_tables(key, counts, concentration, 40)))
    tables = np.asarray(draw(KEYS))
    assert np.all(tables[:, counts == 0] == 0)
    assert np.all(tables[:, :, 2] == 1)
    exact = np.array([0, 6, 11, 6, 1]) / 24
    found = np.bincount(tables[:, 0, 1]) / DRAWS
    assert np.all(np.abs(found - exact) <= 4 * np.sqrt(exact * (1 - exact) / DRAWS))
    chances = 2 / (2 + np.arange(30))
    error = np.sqrt(np.sum(chances * (1 - chances)) / DRAWS)
    assert abs(tables[:, 1, 0].mean() - chances.sum()) < 4 * error


def test_the_bound_may_be_met_but_not_passed():
    draw = jax.jit(draw_tables, static_argnums=3)
    assert draw(KEYS[0], np.array([2, 0, 3, 0]), 1e30, 5).tolist() == [2, 0, 3, 0]
    assert draw(KEYS[0], np.array([2, 0, 3, 1]), 1e30, 5).tolist() == [-1] * 4
