"""The split-merge moves of dependent weights, against exact posteriors and planted bugs."""

import jax
import numpy as np
import pytest
from scipy import stats

from dpjax import Mixture, moves, testing, weights
from dpjax.distributions import Uniform
from dpjax.inference import Blocked, Sweep
from dpjax.moves.franchise import seated
from tests.inference.test_hierarchical import ATOMS, franchise, posterior, urn_chance

KEY = jax.random.key(0)
Y, GROUPS, X = (
    np.array([-1.0, 0.0, 2.5, 2.0]),
    np.array([0.0, 0, 1, 0]),
    np.array([0.1, 0.4, 0.9, 0.6]),
)
GATED = {
    "local": weights.LocalDirichlet(Uniform(0.0, 1.0), 1.0, 0.4, everywhere=0.3),
    "kernel": weights.KernelSticks(Uniform(0.0, 1.0), 1.0, 0.4, 1.5),
}


class OverSeated(moves.FranchiseMoves):
    def step(self, key, state, model, data):
        wrong = model.weights.replace(concentration=model.weights.concentration / 4)
        return super().step(key, state, model.replace(weights=wrong), data)


class Ungated(moves.GatedSplitMerge):
    def _prior(self, key, state, model, rows):
        prior = super()._prior(key, state, model, rows)
        prior.gates = 0 * prior.gates + 1
        return prior


def test_each_cell_is_a_chinese_restaurant_and_tables_follow_their_first_rows():
    cells, mask, count = np.array([5, 2, 5, 5, 2, 5]), np.arange(6) != 2, 20_000
    opening = np.where(cells == 5, 0.7, np.inf)
    draw = jax.jit(jax.vmap(lambda key: seated(key, cells, mask, jax.numpy.asarray(opening))))
    tables, firsts = jax.device_get(draw(jax.random.split(KEY, count)))
    assert np.all(tables[:, [0, 1, 2]] == [0, 1, -1])
    assert np.all(np.take_along_axis(firsts, tables[:, [4]], 1) == 4)
    found, times = np.unique(tables[:, [0, 3, 5]], axis=0, return_counts=True)
    chances = [urn_chance(np.unique(each, return_inverse=True)[1], 0.7, 0.0) for each in found]
    assert stats.chisquare(times, count * np.array(chances)).pvalue > 1e-3


def test_tables_alone_reach_the_franchises_posterior(planting):
    model = Mixture(weights.HierarchicalDirichlet(2, 2.0, 1.0), ATOMS)
    exact = posterior(franchise(GROUPS, 2.0, 1.0), Y)

    def check(move):
        testing.check_enumeration(
            KEY, model, Sweep([move], 20), Y, GROUPS, exact=exact, num_sweeps=400
        )

    check(moves.FranchiseMoves(num_proposals=2))
    if planting:
        with pytest.raises(AssertionError):
            check(OverSeated())


@pytest.mark.parametrize("name", ["local", pytest.param("kernel", marks=pytest.mark.long)])
def test_splits_under_gates_keep_the_exact_posterior(name):
    model = Mixture(GATED[name], ATOMS)
    exact = testing.simulated_partitions(KEY, model, Y, X, capacity=8, num_draws=1_000_000)
    sweep = Sweep([moves.StickMoves(), moves.GatedSplitMerge(num_proposals=8)], 8)
    testing.check_enumeration(KEY, model, sweep, Y, X, exact=exact, num_sweeps=200)


@pytest.mark.long
@pytest.mark.parametrize(
    ("prior", "x", "capacity", "move"),
    [
        (weights.HierarchicalDirichlet(2, 2.0, 1.0), GROUPS, 20, OverSeated()),
        (GATED["local"], X, 8, Ungated(num_proposals=4)),
    ],
)
def test_the_joint_test_fails_a_planted_bug(prior, x, capacity, move):
    with pytest.raises(AssertionError):
        testing.check_joint(
            KEY, Mixture(prior, ATOMS), Sweep([move], capacity), 4, x, num_sweeps=20
        )


@pytest.mark.long
def test_scans_that_follow_the_tables_learn_nothing_from_the_components_order(monkeypatch):
    """It shows only with more clusters than a scan takes, and with no update in between."""

    class Afresh(weights.HierarchicalDirichlet):
        """A new class, so that the patch is not hidden by compiled code."""

    def check(kind):
        model = Mixture(kind(4, 5.0, 3.0), ATOMS)
        testing.check_joint(KEY, model, Blocked(48), 20, np.arange(20.0) % 4, num_sweeps=10)

    check(weights.HierarchicalDirichlet)
    monkeypatch.setattr(moves.franchise, "descending", lambda logs: np.arange(len(logs)))
    with pytest.raises(AssertionError):
        check(Afresh)
