"""Kernel stick-breaking and the local Dirichlet process."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import components, weights
from dpjax.data.reading import read_rows
from dpjax.distributions import Discrete, Gamma, LogNormal, Normal, Uniform
from dpjax.distributions.blurred import Blurred
from dpjax.moves.for_weights import gated
from dpjax.moves.sticks import StickMoves, stick_proposals
from tests.inference.checks import KEY, matches_enumeration, preserves_the_joint

long = pytest.mark.long
UNIT, DRAWS = Uniform(0.0, 1.0), 40_000


@jax.jit(static_argnums=2)
def prior_weights(prior, x, capacity):
    """Shape [draws, places, components]."""

    def draw(key):
        state = prior.sample_state(key, capacity)
        return jnp.exp(jax.vmap(lambda x: prior.log_weights(state, x))(x))

    return jax.vmap(draw)(jax.random.split(KEY, DRAWS))


def assert_mean(values, expected):
    values = np.asarray(values, float)
    assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(len(values)) + 1e-5


def assert_ties(found, same, between):
    assert_mean(np.sum(found[:, 0] ** 2, -1), same)
    assert_mean(np.sum(found[:, 0] * found[:, 1], -1), between)


@pytest.mark.long
def test_kernel_sticks_have_the_known_ties_and_leftover():
    prior = weights.KernelSticks(UNIT, bandwidth=0.5)
    found = np.asarray(prior_weights(prior, np.array([0.25, 0.75]), 64))
    assert_ties(found, 0.29089, 0.20629)
    assert_mean(found[:, 0, 5:].sum(-1), 0.17716)
    np.testing.assert_allclose(found.sum(-1), 1, atol=1e-5)


@pytest.mark.long
def test_the_local_process_has_the_known_ties_and_leftover():
    prior = weights.LocalDirichlet(UNIT, radius=0.2)
    found = np.asarray(prior_weights(prior, np.array([0.4, 0.6, 0.81]), 64))
    assert_ties(found, 0.5, 0.2)
    assert_mean(np.sum(found[:, 0] ** 3, -1), 1 / 3)
    assert_mean(found[:, 0, 10:].sum(-1), 0.10737)
    assert not np.any(found[:, 0, :-1] * found[:, 2, :-1])


def test_sticks_that_are_everywhere_make_a_dirichlet_process_where_no_other_reaches():
    prior = weights.LocalDirichlet(UNIT, radius=0.2, everywhere=0.25)
    found = np.asarray(prior_weights(prior, np.array([-50.0, 50.0]), 64))
    assert_ties(found, 0.5, 0.5)
    assert_mean(found[:, 0, 10:].sum(-1), (1 - 0.25 / 2) ** 10)


@long
@pytest.mark.parametrize(("height", "tie"), [(1.0, 0.5), (0.5, 0.2)])
def test_a_constant_gate_of_the_users(height, tie):
    prior = weights.KernelSticks(UNIT, gate=lambda distance: height + 0 * distance)
    assert_ties(np.asarray(prior_weights(prior, np.array([0.0, 9.0]), 64)), tie, tie)


@long
def test_nested_atoms_divide_the_ties_and_are_no_dirichlet_process():
    x = np.array([0.25, 0.75])
    nested = weights.Nested(weights.KernelSticks(UNIT, bandwidth=0.5), 1.0, width=12)
    assert_ties(np.asarray(prior_weights(nested, x, 385)), 0.29089 / 2, 0.20629 / 2)
    found = prior_weights(nested.replace(outer=weights.KernelSticks(UNIT, bandwidth=1e9)), x, 385)
    assert_mean(np.sum(found[:, 0] ** 2, -1), 1 / 4)
    assert_mean(np.sum(found[:, 0] ** 3, -1), 1 / 9)


@long
@pytest.mark.parametrize(
    ("prior", "x", "expected"),
    [
        (weights.KernelSticks(UNIT, bandwidth=0.5), [0.25, 0.75], 0.70917),
        (weights.Nested(weights.KernelSticks(UNIT, bandwidth=0.5)), [0.25, 0.75], 0.70917),
        (weights.LocalDirichlet(UNIT, radius=0.2), [0.4, 0.6], 0.4),
    ],
)
def test_correlations(prior, x, expected):
    capacity = 193 if isinstance(prior, weights.Nested) else 48
    model = dp.Mixture(prior, components.Normal())
    found = model.correlation(KEY, x, num_draws=DRAWS, capacity=capacity)
    assert found[0, 1] == pytest.approx(expected, abs=4 / np.sqrt(DRAWS))


def test_weights_match_a_plain_product_in_two_dimensions():
    prior = weights.KernelSticks(
        Uniform(np.zeros(2), 1.0), bandwidth=np.array([0.3, 2.0]), gate="gaussian"
    )
    sticks, x = np.random.default_rng(0).normal(size=(6, 3)), np.array([0.2, 0.7])
    found = jax.jit(prior.log_weights)(prior._state_of({}, sticks), x)
    left, expected = 1.0, []
    for logit, *location in sticks:
        share = np.exp(-np.sum(((x - location) / [0.3, 2.0]) ** 2) / 2) / (1 + np.exp(-logit))
        expected.append(left * share)
        left *= 1 - share
    np.testing.assert_allclose(np.exp(found), [*expected, left], rtol=1e-4)


def test_blurred_points_have_a_normal_mixtures_density():
    points, value = np.array([[0.0, 1.0], [2.0, -1.0]]), np.array([0.5, 0.0])
    expected = np.mean([stats.multivariate_normal(point, 0.49).pdf(value) for point in points])
    assert np.exp(jax.jit(Blurred.log_prob)(Blurred(points, 0.7), value)) == pytest.approx(expected)


SPREAD, MASS = Gamma(4.0, 8.0), Gamma(3.0, 3.0)
LINE = np.array([0.1, 0.2, 0.5, 0.9, 0.1])
PLANE = np.column_stack([LINE, LINE[::-1] ** 2])
LEARNED = {
    "kernel": (
        weights.KernelSticks(UNIT, bandwidth=SPREAD, concentration=MASS, shape=MASS),
        LINE,
        6,
    ),
    "local": (
        weights.LocalDirichlet(Uniform(-0.5, 1.5), radius=SPREAD, concentration=MASS),
        LINE,
        10,
    ),
    "everywhere": (
        weights.LocalDirichlet(UNIT, radius=SPREAD, concentration=MASS, everywhere=0.3),
        LINE,
        8,
    ),
    "kernel everywhere": (weights.KernelSticks(UNIT, bandwidth=SPREAD, everywhere=0.3), LINE, 6),
    "plane": (
        weights.KernelSticks(
            Blurred(PLANE[:3], 0.3),
            bandwidth=LogNormal(np.full(2, -1.0), 0.5),
            concentration=MASS,
            gate="gaussian",
        ),
        PLANE,
        8,
    ),
    "nested": (
        weights.Nested(weights.KernelSticks(UNIT, bandwidth=SPREAD, concentration=MASS), MASS, 3),
        LINE,
        14,
    ),
}


QUICK = "everywhere", "nested"


@long
@pytest.mark.parametrize("name", LEARNED)
def test_samplers_match_enumeration(name):
    prior, x, capacity = LEARNED[name]
    matches_enumeration(prior, x[1:4], capacity)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[long] * (name not in QUICK)) for name in LEARNED]
)
def test_samplers_preserve_the_joint_distribution(name):
    atoms = components.LinearRegression(np.zeros(3), 0.5, 3.0, 2.0) if name == "plane" else None
    preserves_the_joint(*LEARNED[name], atoms)


class EveryGateOpen(weights.KernelSticks):
    """At `slip` 1, every row that passes a stick counts against it, however far away."""

    slip: Any = 0.0


@gated.found_open.register(EveryGateOpen)
def _(prior, *arguments):
    return gated.found_open.dispatch(weights.KernelSticks)(prior, *arguments) | (prior.slip > 0)


@long
def test_the_joint_test_catches_a_planted_bug():
    preserves_the_joint(EveryGateOpen(UNIT, bandwidth=0.3, slip=0.0), LINE, 6)
    with pytest.raises(AssertionError, match="wrong about the joint"):
        preserves_the_joint(EveryGateOpen(UNIT, bandwidth=0.3, slip=1.0), LINE, 6)


def test_locations_on_a_grid_do_not_stretch_with_the_bandwidth():
    prior = weights.KernelSticks(Discrete(LINE, np.ones(5)))
    sticks = jnp.column_stack([np.zeros(5), LINE])
    for key in jax.random.split(KEY, 4):
        carried, log_jacobian = gated.KernelProposals(prior).carrying(key, sticks, LINE)(
            prior.replace(bandwidth=2.0)
        )
        np.testing.assert_array_equal(carried, sticks)
        assert log_jacobian == 0


class Walking(gated.KernelProposals):
    """So many walks that they, not the draws from the prior, settle the sticks."""

    num_moves: ClassVar = 48


class LostStretch(Walking):
    """Locations that stretch with the bandwidth lose their Jacobian."""

    def carrying(self, key, sticks, x):
        carried = super().carrying(key, sticks, x)
        return lambda other: (carried(other)[0], 0.0)


class LostBalance(Walking):
    """So does a stick that is resized to suit its new location."""

    def balanced(self, sticks, shares, reach):
        stick, share, log_jacobian = super().balanced(sticks, shares, reach)
        return stick, share, jnp.where(jnp.isfinite(log_jacobian), 0, -jnp.inf)


@long
@pytest.mark.parametrize(
    ("kind", "sound"), [(Walking, True), (LostStretch, False), (LostBalance, False)]
)
def test_moves_with_no_data_keep_the_prior_unless_a_jacobian_is_lost(kind, sound):
    class Proposed(weights.KernelSticks):
        """Moved by this kind of proposals."""

    stick_proposals.register(Proposed, lambda _: kind)
    prior = Proposed(Normal(0.5, 0.5), bandwidth=SPREAD, gate="gaussian")
    rows, _ = read_rows(dp.Mixture(prior, components.Normal()), LINE, LINE, None)

    def change(key):
        def sweep(state, key):
            return StickMoves()._explored(key, prior, state, jnp.zeros((4, len(LINE))), rows)[
                0
            ], None

        def measure(state):
            sizes, gaps = jax.nn.sigmoid(state.sticks[:, 0]), jnp.abs(state.sticks[:, 1] - 0.36)
            return jnp.stack([state.values["bandwidth"], sizes.mean(), gaps.mean()])

        start = prior.sample_state(jax.random.fold_in(key, 1), 4)
        return measure(jax.lax.scan(sweep, start, jax.random.split(key, 2))[0]) - measure(start)

    changes = np.asarray(jax.jit(jax.vmap(change))(jax.random.split(KEY, DRAWS)), float)
    scores = changes.mean(0) / changes.std(0) * np.sqrt(DRAWS)
    assert (np.abs(scores).max() < 4) == sound


@long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_far_from_the_data_the_local_process_is_the_prior_and_single_p_is_not():
    x, y = np.linspace(0.0, 0.1, 10), np.linspace(-0.01, 0.01, 10)
    atoms = components.Normal(0.0, 1e-6, 200.0, 200.0)

    def squares(fit, place):
        at = jax.vmap(jax.vmap(lambda state: fit.model.weights.log_weights(state, place)))
        return np.exp(2 * np.asarray(at(fit.draws.weights), float)).sum(-1).mean(1)

    local = dp.Mixture(weights.LocalDirichlet(Uniform(-0.5, 2.5), radius=0.5), atoms)
    fit = dp.infer(KEY, local, y, x, 16, 100, 300, method=dp.inference.Blocked(64))
    assert_mean(squares(fit, 1.5), 0.5)
    assert squares(fit, 0.05).min() > 0.75
    lines = components.LinearRegression(np.zeros(2), 1e-6, 200.0, 200.0)
    fit = dp.infer(KEY, dp.Mixture(weights.Dirichlet(1.0), lines), y, x, 16, 100, 300)
    assert squares(fit, 1.5).min() > 0.75


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: weights.KernelSticks(1.0), "locations must be a distribution"),
        (lambda: weights.KernelSticks(UNIT, gate="box"), "gate must be a function or one of"),
        (lambda: weights.KernelSticks(UNIT, gate=lambda d: 2 - d), "must lie from 0 to 1"),
        (lambda: weights.KernelSticks(UNIT, bandwidth=np.ones(2)), "bandwidth must be one number"),
        (lambda: weights.LocalDirichlet(UNIT, radius=-1.0), "radius must lie in"),
        (lambda: weights.Nested(weights.Dirichlet()), "Nested takes"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_bad_covariates_are_refused():
    model = dp.Mixture(weights.LocalDirichlet(UNIT), components.Normal())
    for x in None, np.ones((3, 2)):
        with pytest.raises(ValueError, match=r"needs x of shape \[rows, 1\]"):
            dp.infer(KEY, model, np.ones(3), x)
    with pytest.raises(ValueError, match="needs urn weights"):
        dp.infer(KEY, model, np.ones(3), np.ones(3), method="collapsed")
    with pytest.raises(ValueError, match="no stick can reach row 2"):
        dp.infer(KEY, model, np.ones(3), np.array([0.0, 1.5, 2.5]))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_a_row_in_the_last_slot_does_not_steer_far_predictions():
    model = dp.Mixture(
        weights.KernelSticks(UNIT, bandwidth=0.2, gate="gaussian"),
        components.Normal(0.0, 1.0, 5.0, 5.0),
    )
    x = np.append(np.linspace(0, 1, 3999), 50.0)
    fit = dp.infer(KEY, model, 30.0 * (x > 1) + np.sin(x * 1e4), x, 2, 100, 200)
    assert np.all(fit.draws.sizes[..., -1] > 0)
    # A prior atom's mean has a variance of 5 / 4.
    assert abs(fit.mean([-50.0])[0]) < 4 * np.sqrt(1.25 / 400)


@pytest.mark.long
def test_a_row_that_no_atom_explains_is_flagged():
    positive = components.Custom(
        {"rate": Uniform(1.0, 2.0)},
        lambda atom, y, x: jax.scipy.stats.expon.logpdf(y, 0, atom["rate"]),
    )
    model = dp.Mixture(weights.KernelSticks(UNIT), positive)
    with pytest.raises(dp.StatusError, match="no cluster can explain"):
        dp.infer(KEY, model, np.array([1.0, -1.0]), np.zeros(2), 1, 60, 4)
