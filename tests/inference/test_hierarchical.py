"""The hierarchical Dirichlet and Pitman-Yor processes, against the restaurant franchise."""

import collections
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpjax import Mixture, components, moves, testing
from dpjax.core.threefry import unrolled
from dpjax.distributions import Gamma, Uniform
from dpjax.inference import Blocked, Sweep
from dpjax.moves.for_weights import hierarchy
from dpjax.weights import Dirichlet
from dpjax.weights.hierarchical import base as hierarchical
from dpjax.weights.hierarchical.dirichlet import HierarchicalDirichlet
from dpjax.weights.hierarchical.pitman_yor import HierarchicalPitmanYor
from tests.inference.checks import KEY, preserves_the_joint

long = pytest.mark.long

DRAWS = 20_000
ATOMS = components.Normal(0.0, 0.5, 3.0, 2.0)
GROUPS = np.array([0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0])


def partitions(count):
    for labels in itertools.product(*map(range, range(1, count + 1))):
        if all(label <= max(labels[:i], default=-1) + 1 for i, label in enumerate(labels)):
            yield np.array(labels)


def urn_chance(labels, concentration, discount):
    chance = 1.0
    for i, label in list(enumerate(labels))[1:]:
        mates = np.sum(labels[:i] == label)
        opening = concentration + discount * len(set(labels[:i]))
        chance *= (mates - discount if mates else opening) / (concentration + i)
    return chance


def franchise(x, concentration, top_concentration, discount=0.0, top_discount=0.0):
    """The prior of each partition, summed over every seating at tables and choice of clusters."""
    prior = collections.defaultdict(float)
    for tables in partitions(len(x)):
        if all(len(set(x[tables == table])) == 1 for table in tables):
            seating = math.prod(urn_chance(tables[x == j], concentration, discount) for j in set(x))
            for clusters in partitions(tables.max() + 1):
                chance = urn_chance(clusters, top_concentration, top_discount)
                prior[tuple(clusters[tables].tolist())] += seating * chance
    return prior


def posterior(prior, y):
    urn = Mixture(Dirichlet(1.0), ATOMS)
    joint = {
        labels: chance / urn_chance(np.array(labels), 1.0, 0.0) * prior[labels]
        for labels, chance in testing.exact_partitions(urn, y).items()
    }
    return {labels: chance / sum(joint.values()) for labels, chance in joint.items()}


@jax.jit(static_argnums=2)
def prior_weights(weights, x, capacity):
    """Shape [DRAWS, rows, capacity]."""

    def draw(key):
        state = weights.sample_state(unrolled(key), capacity)
        return jnp.exp(jax.vmap(lambda x: weights.log_weights(state, x))(x))

    return jax.lax.map(draw, jax.random.split(KEY, DRAWS), batch_size=500)


def assert_mean(draws, expected):
    draws = np.asarray(draws, float)
    assert np.all(np.abs(draws.mean(0) - expected) <= 4 * draws.std(0) / math.sqrt(len(draws)))


def ties(weights, x, capacity):
    """Draws [DRAWS, rows, rows] of the chance of a tie; the last component's atoms stay apart."""
    drawn = np.asarray(prior_weights(weights, np.array(x), capacity))
    np.testing.assert_allclose(drawn.sum(-1), 1, atol=1e-5)
    return np.einsum("dik,djk->dij", drawn[..., :-1], drawn[..., :-1])


def test_dirichlet_ties_within_between_and_in_new_groups():
    drawn = ties(HierarchicalDirichlet(2, 2.0, 1.0), [0.0, 1.0, 7.0], 20)
    assert_mean(drawn, 0.5 + np.diag([1 / 6, 1 / 6, 0]))


def test_the_leftover_mass_is_that_of_the_top_sticks():
    drawn = prior_weights(HierarchicalDirichlet(2, 2.0, 20.0), np.array([0.0, 1.0, 7.0]), 20)
    assert_mean(np.asarray(drawn)[..., -1], (20 / 21) ** 19)


@long
def test_the_correlation_between_groups():
    model = Mixture(HierarchicalDirichlet(2, 2.0, 1.0), ATOMS)
    found = model.correlation(KEY, np.arange(2.0), num_draws=DRAWS, capacity=20)
    assert found[0, 1] == pytest.approx(0.75, abs=4 * (1 - 0.75**2) / math.sqrt(DRAWS))


@long
@pytest.mark.parametrize(
    ("hyperparameters", "between", "within"),
    [
        ((1.0, 1.0, 0.5, 0.5), 0.25, 0.4375),
        ((0.0, 0.0, 0.8, 0.5), 0.5, 0.6),
        ((2.0, 1.0), 0.5, 2 / 3),
    ],
)
def test_pitman_yor_ties(hyperparameters, between, within):
    # Among the last component's tiny atoms, rows all but never tie unless they share a table.
    weights = HierarchicalPitmanYor(2, *hyperparameters)
    drawn = np.asarray(prior_weights(weights, np.arange(2.0), 128))
    shared_table = (1 - weights.discount) / (1 + weights.concentration)
    own, other = drawn[:, 0], drawn[:, 1]
    assert_mean((own * other)[:, :-1].sum(1), between)
    assert_mean((own**2)[:, :-1].sum(1) + shared_table * own[:, -1], within)


@long
def test_two_words_in_one_group():
    """Each atom is one of two words. One table has most of a group's unassigned mass."""
    drawn = np.asarray(
        prior_weights(HierarchicalPitmanYor(2, 1.0, 1.0, 0.5, 0.5), np.arange(2.0), 128)
    )
    words = np.random.default_rng(0).integers(2, size=drawn.shape).astype(float)
    first = (drawn * words).sum(-1)[:, 0]
    assert_mean(first**2 * (1 - first), 0.07031)


def test_the_reference_franchise_has_the_known_values():
    assert franchise(np.zeros(2), 1.0, 1.0, 0.5, 0.5)[0, 0] == pytest.approx(0.4375)
    three = franchise(np.zeros(3), 1.0, 1.0, 0.5, 0.5)
    assert three[0, 0, 1] / 4 + three[0, 1, 2] / 8 == pytest.approx(0.07031, abs=1e-5)
    for labels, chance in franchise(np.zeros(4), 0.0, 0.0, 0.8, 0.5).items():
        assert chance == pytest.approx(urn_chance(np.array(labels), 0.0, 0.4))


@long
@pytest.mark.parametrize(
    "weights", [HierarchicalDirichlet(2, 0.7, 1.5), HierarchicalPitmanYor(2, -0.2, 1.0, 0.6, 0.1)]
)
def test_simulation_follows_the_franchise(weights):
    x = np.array([0.0, 0.0, 1.0, 5.0])
    draw = jax.jit(jax.vmap(lambda key: weights.simulate(unrolled(key), 4, x, 32)[0]))
    labels = np.asarray(draw(jax.random.split(KEY, DRAWS // 4)))
    hyperparameters = {name: getattr(weights, name) for name in weights.domains}
    for partition, chance in franchise(x, **hyperparameters).items():
        pattern = np.equal.outer(partition, partition)
        assert_mean(np.all((labels[:, None] == labels[..., None]) == pattern, (1, 2)), chance)


@long
@pytest.mark.parametrize(
    "weights",
    [
        HierarchicalDirichlet(3, 0.8, 1.5),
        HierarchicalPitmanYor(3, 0.8, 1.0, 0.5, 0.15),
        HierarchicalPitmanYor(3, -0.5, 1.0, 0.7, 0.0),
    ],
)
def test_the_sampler_matches_enumeration(weights):
    y, x = np.array([-1.0, 0.0, 2.5, 0.4]), np.array([0.0, 0.0, 0.0, 2.0])
    hyperparameters = {name: getattr(weights, name) for name in weights.domains}
    exact = posterior(franchise(x, **hyperparameters), y)
    scores = testing.check_enumeration(KEY, Mixture(weights, ATOMS), Blocked(24), y, x, exact=exact)
    assert len(scores) == 15


def test_packed_and_held_weights_match_enumeration(monkeypatch):
    monkeypatch.setattr(hierarchical, "_UNPACKED_GROUPS", 1)
    monkeypatch.setattr(hierarchy, "REDRAWN_GROUPS", 1)
    y, x = np.array([-1.0, 0.0, 2.5, 0.4]), np.array([0.0, 0.0, 1.0, 1.0])
    model, exact = Mixture(HierarchicalDirichlet(2, 0.8, 1.0), ATOMS), franchise(x, 0.8, 1.0)
    # With so many groups that some are held, the default sweep would leave the scans out.
    sweep = Sweep([moves.Assignment(), moves.FranchiseMoves(), moves.RestrictedScans()], 17)
    scores = testing.check_enumeration(KEY, model, sweep, y, x, exact=posterior(exact, y))
    assert len(scores) == 15


def slipping(part, *arguments):
    """With a `slip` of 1, every cluster has just one table in each group."""
    tables = hierarchy.draw_cell_tables.dispatch(type(part).__base__)(part, *arguments)
    return jnp.where(part.slip > 0, jnp.minimum(tables, 1), tables)


class SlippingDirichlet(HierarchicalDirichlet):
    slip: Any = 0.0


class SlippingPitmanYor(HierarchicalPitmanYor):
    slip: Any = 0.0


hierarchy.draw_cell_tables.register(SlippingDirichlet | SlippingPitmanYor, slipping)


@long
@pytest.mark.parametrize(
    "weights",
    [
        SlippingDirichlet(3, Gamma(2.0, 1.0), Gamma(3.0, 3.0)),
        SlippingPitmanYor(
            3, Gamma(2.0, 2.0), Gamma(3.0, 4.0), Uniform(0.0, 0.9), Uniform(0.0, 0.2)
        ),
    ],
)
def test_the_joint_test_passes_and_catches_a_planted_bug(weights):
    preserves_the_joint(weights, GROUPS, 20)
    with pytest.raises(AssertionError, match="wrong about the joint distribution"):
        preserves_the_joint(weights.replace(slip=1.0), GROUPS, 20)
