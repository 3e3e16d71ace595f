"""A tracker's evidence of a change, and the discount that follows one."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, special

import dpjax as dp
from dpjax.distributions import Normal
from dpjax.sequential.tracking import change
from dpjax.sequential.tracking.window import Window
from tests.sequential import plain_changes as plain

FIXTURE = Path(__file__).parents[1] / "io" / "format_2_changes.npz"
TIMES = np.arange(60)[:, None]
NOISE = np.random.default_rng(0).normal(size=(60, 20))


def tracker(shape=(), change_probability=0.01):
    prior = dp.DirichletProcess(Normal(np.zeros(shape), 1.0), 1.0)
    learner = dp.Learner(prior, max_samples=20)
    return dp.Tracker(learner, 0.9, capacity=64, change_probability=change_probability)


def track(batches, lengths=None):
    """The path for batches [60, 20, ...]."""
    return tracker(batches.shape[2:]).track_from(batches, lengths)


def declared(path):
    """For each interval in which a change was declared, where it began."""
    locations = np.asarray(path.change_location)
    np.testing.assert_array_equal(locations >= 0, path.change_probability > 0.5)
    return {int(index): int(locations[index]) for index in np.flatnonzero(locations >= 0)}


def test_the_probability_is_that_of_enumeration(precision):
    batches = np.random.default_rng(2).integers(0, 4, (8, 5)) + 1.0 * (np.arange(8) >= 5)[:, None]
    window, weigh = Window.of(tracker().learner.prior), jax.jit(change.weigh)
    for index, batch in enumerate(batches):
        independent = window._replace(inflation=jnp.ones_like(window.inflation))
        window, verdict = weigh(independent, batch, 5, index, 0.001)

    cells = np.asarray(plain.cells(batches.ravel()))
    whole = plain.counted(cells)
    factors = [
        plain.log_evidence(plain.counted(cells[:, :cut]), whole, concentration)
        + plain.log_evidence(plain.counted(cells[:, cut:]), whole, concentration)
        - plain.log_evidence(whole, whole, concentration)
        for cut in range(5, 40, 5)
        for concentration in change.CONCENTRATIONS
    ]
    expected = special.expit(special.logsumexp(factors, b=0.5) + special.logit(0.001))
    assert verdict.probability == pytest.approx(expected, rel=1e-3)


def test_a_jump_is_declared_once_and_the_past_forgotten(precision):
    batches = NOISE + 4 * (TIMES >= 40)
    path = track(batches)
    assert declared(path) == {40: 40}
    np.testing.assert_allclose(path.forgetting, np.where(TIMES[:, 0] == 40, 0, 0.9), rtol=1e-6)
    assert path.mean[40] == pytest.approx(batches[40].sum() / 21, rel=1e-5)


def test_evidence_accumulates_over_batches_of_one_and_empty_ones():
    lengths = np.where(TIMES[:, 0] == 41, 0, 1)
    path = track(NOISE + 10 * (TIMES >= 40), lengths)
    seen, location = min(declared(path).items())
    assert location == 40 < seen <= 47
    assert path.change_probability[41] == 0
    fresh, total = (
        (lengths * 0.9 ** (seen - TIMES[:, 0]))[40:seen].sum(),
        float(path.concentration[seen - 1]),
    )
    assert path.forgetting[seen] == pytest.approx(
        0.9 * (fresh / (0.9 * (total - 1))) ** 3, rel=1e-4
    )


def test_half_a_standard_deviation_is_seen_within_ten_batches():
    rng = np.random.default_rng(0)
    streams = rng.normal(size=(40, 60, 20)) + 0.5 * (TIMES >= 50)
    alarms = np.array([track(batches).change_location >= 0 for batches in streams])
    # Each bound is the target, 80% or 1 in 200, with two standard errors.
    assert alarms[:, 50:].any(1).mean() > 0.8 - 2 * np.sqrt(0.16 / 40)
    assert alarms[:, :50].sum() < 10 + 2 * np.sqrt(10)


@pytest.mark.parametrize("kind", ["counts", "cauchy", "autocorrelated", "offsets"])
def test_false_alarms_stay_rare(kind):
    rng, shape = np.random.default_rng(0), (10, 60, 20)
    streams = {
        "counts": 1.0 * rng.poisson(size=shape),
        "cauchy": rng.standard_cauchy(shape),
        "autocorrelated": signal.lfilter([1], [1, -0.8], rng.normal(size=12_000)).reshape(shape),
        "offsets": rng.normal(size=shape) + rng.normal(size=(10, 60, 1)) / 2,
    }[kind]
    # The prior expects six changes in these 600 intervals.
    assert sum(len(declared(track(batches))) for batches in streams) < 6 + 3 * np.sqrt(6)


@pytest.mark.parametrize("usual", [0.0, 100.0, -3.0])
@pytest.mark.parametrize("share", [1.0, 0.7])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_move_away_from_a_common_value_is_seen_either_way(precision, usual, share, sign):
    rng = np.random.default_rng(0)
    batches = usual - sign * (rng.random((60, 20)) > share) * rng.exponential(size=(60, 20))
    batches[40:] = usual + sign
    assert declared(track(batches)) == {40: 40}


@pytest.mark.long
def test_coordinates_share_the_chance_of_a_change():
    batches = np.random.default_rng(0).normal(size=(60, 20, 3))
    batches[30:, :, 1] += 3
    path = track(batches)
    assert declared(path) == {30: 30}
    alone = np.array([track(batches[..., each]).change_probability[1] for each in range(3)], float)
    odds = np.mean(alone / (1 - alone))
    assert path.change_probability[1] == pytest.approx(odds / (1 + odds), rel=1e-3)


def test_the_window_keeps_whole_batches_and_the_quantiles_of_large_ones():
    window, after = Window.of(tracker().learner.prior), jax.jit(Window.after)
    for index, count in enumerate([50] * 45 + [6400]):
        window = after(window, np.arange(6400.0)[::-1], count, index)
    weights = np.bincount(window.positions, window.weights)
    assert weights[weights > 0].tolist() == [50] * 39 + [1024]
    np.testing.assert_array_equal(window.values[-64:, 0], np.arange(49, 6400, 100))


@pytest.mark.long
def test_steps_iterables_and_saved_states_give_one_path():
    batches, ours = NOISE + 0.8 * (TIMES >= 29), tracker()
    whole = track(batches)
    assert any(30 < seen < 40 for seen in declared(whole))

    def interval(state, batch):
        return ours.forget(jax.lax.scan(ours.observe, state, batch)[0])

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        _, stepped = jax.lax.scan(interval, ours.init(), batches)
    continued = ours.track_from(batches[30:], state=dp.load(FIXTURE)["state"])
    for path in stepped, ours.track_online(batches.tolist()), continued:
        start = 60 - len(path.mean)
        np.testing.assert_array_equal(path.change_location, whole.change_location[start:])
        np.testing.assert_allclose(path.mean, whole.mean[start:], atol=1e-5)


@pytest.mark.long
def test_a_state_with_no_window_offers_its_atoms():
    plain_path = tracker(change_probability=None).track_from(NOISE[:30])
    assert plain_path.change_probability is None
    path = tracker().track_from(NOISE[30:] + 4, state=plain_path.state)
    assert declared(path) == {0: 30}
    back = tracker(change_probability=None).track_from(NOISE[:30], state=path.state)
    assert jax.tree.structure(back.state) == jax.tree.structure(plain_path.state)
