"""`infer` on an urn, and what its fit offers."""

import functools
import warnings

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import dpjax as dp
from dpjax import components
from dpjax.core.keys import plain
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.plot import lives
from dpjax.families.urn.preset import polya_urn
from dpjax.families.urn.weights import Evolving
from dpjax.inference import Particle, ParticleMetropolis, UrnGibbs
from dpjax.plot import timeline
from tests.families.urn import exact
from tests.families.urn.exact import X, Y

KEY = jax.random.key(0)
long = pytest.mark.long

# Before, at, between and after the observed times.
VALUES, TIMES = np.array([[0.0, -1], [2, 0], [2.5, 1], [2.5, 2], [-1, 2], [2, 3], [2, 5]]).T
SHUFFLE = np.array([3, 5, 0, 2, 4, 1])


def quietly(function, *inputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dp.ConvergenceWarning)
        return function(*inputs, **options)


def in_groups(fit, count=32):
    """The fit's draws as so many fits, whose spread gives the standard errors."""
    for group in range(count):
        draws, labels = jax.tree.map(
            lambda leaf, group=group: np.split(np.concatenate(np.asarray(leaf)), count)[group][
                None
            ],
            (fit.draws, fit.labels),
        )
        yield fit.replace(draws=draws, labels=labels)


def assert_exact(fit, model, order=slice(None)):
    expected = [exact.predictive(model, *point) for point in zip(VALUES, TIMES, strict=True)]
    exact.assert_mean([each.density(VALUES, TIMES) for each in in_groups(fit)], expected)
    labels = np.asarray(fit.labels)[..., order].reshape(32, -1, 5)
    assert np.abs(exact.partition_scores(model, labels)).max() < 4.5


@functools.cache
def shuffled_fit():
    """The rows out of order, with one of padding."""
    y, x = (np.append(each, np.nan)[SHUFFLE] for each in (Y, X))
    return dp.infer(KEY, exact.model(), y, x, 2, 20, 1600, mask=SHUFFLE < 5, thin=2)


@long
def test_the_default_fit_matches_enumeration():
    fit = shuffled_fit()
    assert isinstance(fit.method, UrnGibbs)
    assert_exact(fit, exact.model(), np.argsort(SHUFFLE)[:5])
    assert fit.partition()[1] == -1
    assert fit.times.tolist() == [0, 1, 3]
    assert fit.num_living.shape == (2, 1600, 3)
    assert "3 times" in fit.summary()


@pytest.mark.long
def test_a_fit_is_saved_and_extended(tmp_path):
    dp.save(tmp_path / "fit.npz", shuffled_fit())
    loaded = dp.load(tmp_path / "fit.npz")
    once, twice = dp.extend(shuffled_fit(), 12), dp.extend(dp.extend(loaded, 5), 7)
    for first, second in zip(*map(jax.tree.leaves, (once, twice)), strict=True):
        np.testing.assert_array_equal(plain(first), plain(second))
    assert once.labels.shape == (2, 1612, 6)


@long
def test_membership_matches_enumeration():
    fit, model, partition = shuffled_fit(), exact.model(), np.array([0, 0, 1, 1, 2])
    ordered = np.append(partition, -1)[SHUFFLE]
    for value, time in zip(VALUES, TIMES, strict=True):
        place, expected = np.searchsorted(X, time, "right"), np.zeros(4)
        wider = np.insert(Y, place, value), np.insert(X, place, time)
        for labels, chance in exact.joint(model, *wider, ghost=place).items():
            mates = partition[np.delete(labels, place) == labels[place]]
            shares = np.bincount(mates if len(mates) else [3], minlength=4)
            expected += chance * shares / shares.sum()
        found = [each.membership(value, time, partition=ordered) for each in in_groups(fit)]
        exact.assert_mean(found, expected / expected.sum())


@long
def test_cluster_weights_follow_the_living_rows():
    fit, partition = shuffled_fit(), np.array([0, -1, 0, 1, 2, 0])
    heights = timeline._heights(
        fit, fit._label_draws()[1], partition[partition >= 0], 3, np.array([-1.0, 0, 60])
    )
    np.testing.assert_allclose(heights.sum(0), 1, rtol=1e-5)
    np.testing.assert_allclose(heights[-1], [1, 1 / (1 + np.sum(X == 0)), 1], rtol=1e-5)
    assert dp.plot.cluster_weights(fit, ax=Figure().subplots()).collections


@long
def test_lives_gives_each_cluster_a_lane():
    fit = shuffled_fit()
    ax = lives(fit, partition=[0, -1, 0, 1, 2, 0], num_clusters=2, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "1", "1 other"]
    assert [each.get_segments()[0][:, 0].tolist() for each in ax.collections] == [[0, 3], [1, 1]]
    top, _, bottom = ax.patches[0].get_data()
    np.testing.assert_allclose((top - bottom) / 0.9, [1, 0, 0, 0, 0.5])
    with pytest.raises(ValueError, match="partition must"):
        lives(fit, partition=[0])


@long
@pytest.mark.filterwarnings("ignore:WAIC is unreliable")
def test_the_predictions_agree_with_each_other():
    fit, grid = next(in_groups(shuffled_fit(), 4)), np.linspace(-12, 12, 241)
    for time in 1.0, 2.2, 6.0:
        x = np.full(len(grid), time)
        density, below = fit.density(grid, x), np.asarray(fit.cdf(grid, x))
        areas = np.cumsum(density[1:] + density[:-1]) * 0.05
        # The CDF takes the unseen atoms as drawn, where the density integrates them out.
        error = 4 * 0.5 / np.sqrt(800)
        np.testing.assert_allclose(areas, below[1:] - below[0], atol=error)
        median = fit.quantile(0.5, [time])
        np.testing.assert_allclose(fit.cdf(median, [time]), 0.5, atol=1e-4)
        exact.assert_mean(fit.sample(KEY, 4000, [time])[:, 0], fit.mean([time])[0])
    ends = [fit.cdf_interval(0.5, [time]) for time in (3.0, 50.0)]
    assert ends[1][0] < ends[0][0] < fit.cdf(0.5, [3.0]) < ends[0][1] < ends[1][1]
    assert np.isfinite(fit.waic().total)
    assert dp.plot.conditional(fit, ax=Figure().subplots()).collections


@long
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (exact.model(0.8, persistence=0.5), UrnGibbs(2)),
        (exact.model(0.8, 0.5, 0.5), None),
        (exact.model(0.8, 0.5, 0.5), Particle(40_000, 2)),
    ],
)
def test_other_fits_match_enumeration_and_grow_their_components(model, method):
    fit = dp.infer(KEY, model, Y, X, 1, 20, 1920, method=method, thin=2)
    assert isinstance(fit.method, type(method) if method else ParticleMetropolis)
    assert fit.method.capacity > 2
    assert_exact(fit, model)
    if isinstance(method, Particle):
        assert fit.keys is None
        assert fit.log_evidence == pytest.approx(np.log(exact.evidence(model)), abs=0.02)


@long
def test_a_degenerate_filter_warns_and_names_the_chain_that_gives_the_draws(float64):
    with pytest.warns(dp.ConvergenceWarning) as caught:
        fit = dp.infer(KEY, exact.model(), Y, X, num_draws=1600, method=Particle(3, 5))
    assert "weights collapsed to" in str(caught[0].message)
    assert "from one chain of UrnGibbs" in str(caught[1].message)
    assert {each.filename for each in caught} == {__file__}
    assert isinstance(fit.method, UrnGibbs)
    assert "UrnGibbs method" in fit.summary()
    assert dp.extend(fit, 5).log_evidence == fit.log_evidence
    assert fit.draws.times.dtype == np.float64
    assert_exact(fit, exact.model())


@long
def test_infer_works_under_jit_and_vmap():
    model, y = PolyaUrn(Evolving(50.0), components.Poisson()), np.array([[1.0, 2, 0, 9, 4]] * 2)
    fits = jax.jit(jax.vmap(lambda y: dp.infer(KEY, model, y, X, 1, 2, 4, method=UrnGibbs(2))))(y)
    assert np.isfinite(fits.log_prob([1.0], [2.0])).all()
    with pytest.raises(dp.StatusError, match=r"replications 0, 1: .*raise capacity"):
        dp.check(fits)


@long
def test_the_preset_follows_a_cluster_that_is_replaced():
    random = np.random.default_rng(0)
    x = np.repeat(np.arange(30), 10)
    truth = np.where(random.random(300) < 0.5, 0, np.where(x < 15, 1, 2))
    y = np.array([[0, 0], [6, 0], [0, 6]])[truth] + random.normal(size=(300, 2)) / 2
    fit = quietly(dp.infer, KEY, polya_urn(y, 7 * x), y, 7 * x, 2, 300, 100, thin=3)
    labels = fit.partition()
    assert np.mean((labels == labels[:, None]) == (truth == truth[:, None])) > 0.95
    early, late = fit.log_prob(np.array([[0.0, 6.0]] * 2), [35, 175])
    assert late > early + 3


@pytest.mark.parametrize(
    ("model", "x", "options", "message"),
    [
        (exact.model(), None, {}, "each row's time"),
        (exact.model(), X + 1.7e9, {}, "covariate_units"),
        (exact.model(), X, {"method": "slice"}, "method must be one of"),
        (exact.model(0.5, 0.5), X, {"method": "blocked"}, "size-biased deletion needs"),
        (exact.model(0.5, 0.5), 1e5 * X, {}, "at most 20,000 times"),
        (exact.model(), X, {"method": Particle(2**20, 1024)}, "use fewer"),
    ],
)
def test_refusals(model, x, options, message):
    with pytest.raises(ValueError, match=message):
        dp.infer(KEY, model, Y, x, **options)


@long
def test_one_crowded_time_among_many_grows_the_components():
    x = np.append(np.arange(1200.0), np.full(240, 1200.0))
    y = np.append(np.zeros(1200), 20.0 * (np.arange(240) % 12 + 1))
    model = PolyaUrn(Evolving(1.0, 0.1), components.Normal(0.0, 1e-4, 20.0, 20.0))
    assert quietly(dp.infer, KEY, model, y, x, 1, 20, 4, method=UrnGibbs(8)).method.capacity > 12


def test_gibbs_refuses_rows_that_never_die():
    with pytest.raises(ValueError, match="cannot move earlier rows"):
        dp.infer(KEY, exact.model(1.0), Y, X, method=UrnGibbs())
