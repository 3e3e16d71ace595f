"""The search for a partition, against trying them all."""

import itertools

import numpy as np
import pytest

from dpjax.posterior.partitions import best_partition

ALL = np.array(
    [
        labels
        for labels in itertools.product(*map(range, range(1, 7)))
        if all(label <= max(labels[:place], default=-1) + 1 for place, label in enumerate(labels))
    ]
)


def expected_losses(candidates, draws, loss):
    """From the definitions, by pairs of rows."""
    first, second = (labels[:, :, None] == labels[:, None] for labels in (candidates, draws))
    first = first[:, None]
    if loss == "binder":
        return np.sum(first != second, axis=(2, 3)).mean(1)
    return np.log(first.sum(3) * second.sum(2) / (first & second).sum(3) ** 2).sum(2).mean(1)


@pytest.mark.parametrize("loss", ["vi", "binder"])
@pytest.mark.parametrize("noise", [0.2, 0.5])
def test_the_search_is_near_brute_force(loss, noise):
    random, ratios = np.random.default_rng(0), []
    for truth in random.integers(3, size=(25, 6)):
        draws = np.where(random.random((60, 6)) < noise, random.integers(5, size=(60, 6)), truth)
        found = best_partition(draws, loss)
        assert (np.diff(np.bincount(found)) <= 0).all()
        least = expected_losses(ALL, draws, loss).min()
        ratios.append(expected_losses(found[None], draws, loss)[0] / least)
    assert max(ratios) < 1.02
    assert np.mean(np.array(ratios) < 1 + 1e-9) >= 0.9


@pytest.mark.parametrize("loss", ["vi", "binder"])
def test_it_finds_a_partition_that_no_draw_holds(loss):
    random, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 100, 50])
    draws = np.where(random.random((50, 300)) < 0.1, random.integers(5, size=(50, 300)), truth)
    draws = np.array([random.permutation(5)[draw] for draw in draws])
    np.testing.assert_array_equal(best_partition(draws, loss), truth)
