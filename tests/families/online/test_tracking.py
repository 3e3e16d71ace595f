"""An online mixture against closed forms, and on streams whose clusters come and go."""

import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import dpjax as dp
from dpjax import components, distributions, weights
from dpjax.families.online.clumps import Clumps, regrouped

FIXTURE = Path(__file__).parents[2] / "io" / "format_2_online.npz"
INTERVALS, ROWS = 48, 60
PLAIN = dp.Mixture(weights.PitmanYor(0.5, 0.1), components.Normal(0.0, 0.001, 2.0, 2.0))


def drifting(seed):
    """Cluster 0 moves, 1 dies after 12 intervals, and 2 is born after 24."""
    random, times = np.random.default_rng(seed), np.arange(INTERVALS)[:, None]
    other = np.select([times < 12, times >= 24], [1, 2], 0)
    truth = np.where(random.random((INTERVALS, ROWS)) < 0.6, 0, other)
    centres = np.array([[0.0, 0.0], [0.0, 15.0], [-15.0, -5.0]])[truth]
    centres[..., 0] += (truth == 0) * 0.2 * times
    return 1e3 + 5 * random.normal(centres), truth


def apart(seed):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 2, (INTERVALS, ROWS))
    return random.normal(40.0 * truth - 20), truth


@pytest.fixture(scope="module")
def tracked():
    y, truth = drifting(0)
    online = dp.OnlineMixture(dp.presets.dirichlet_mixture(y[0]), 0.8)
    return online, y, truth, online.track_from(0, y)


def exact_log_prob(new, y, truth, left):
    """The urn's predictive, given labelled rows of which `left` is left."""
    terms = []
    for own in left * (truth == 0), left * (truth == 1), 0 * left:
        count, total = own.sum(), (own * y).sum()
        weight, shape = 0.001 + count, 2 + count / 2
        rate = 2 + ((own * y**2).sum() - total**2 / weight) / 2
        scale = np.sqrt(rate * (1 + 1 / weight) / shape)
        share = (count - 0.1 if count else 0.5 + 2 * 0.1) / (left.sum() + 0.5)
        terms.append(np.log(share) + stats.t.logpdf(new, 2 * shape, total / weight, scale))
    return special.logsumexp(terms, axis=0)


@pytest.mark.parametrize("factor", [1.0, 0.7])
def test_clusters_far_apart_have_the_conjugate_predictive(factor, precision):
    y, truth = apart(0)
    path = dp.OnlineMixture(PLAIN, factor).track_from(0, y)
    for time in 1, 7, INTERVALS - 1:
        left = factor ** (time - np.arange(time))[:, None] * np.ones(ROWS)
        expected = exact_log_prob(y[time], y[:time], truth[:time], left)
        np.testing.assert_allclose(path.log_prob[time], expected, atol=5e-3)
    first = stats.t.logpdf(y[0], 4, 0, np.sqrt(1001))
    np.testing.assert_allclose(path.log_prob[0], first, atol=1e-4)


def test_clusters_keep_their_numbers(tracked):
    _, _, truth, path = tracked
    assert np.mean(path.labels == truth) > 0.995
    assert [int(path.num_clusters[time]) for time in (5, 30, 47)] == [2, 2, 2]
    assert 1 not in path.numbers[-1]


def test_newcomers_are_anomalies_once(tracked):
    _, _, truth, path = tracked
    anomaly = np.asarray(path.anomaly)
    assert anomaly[24][truth[24] == 2].min() > 0 > np.quantile(anomaly[26:], 0.9)
    assert not anomaly[0].any()


def test_the_posterior_answers_in_the_datas_units(tracked):
    _, y, truth, path = tracked
    posterior, last = path.posterior, y[-1]
    np.testing.assert_allclose(posterior.centres[1], [925, 975], atol=2)
    chances = posterior.membership(last)
    np.testing.assert_allclose(chances.sum(1), 1, 1e-5)
    np.testing.assert_array_equal(posterior.numbers[chances.argmax(1)], truth[-1])
    axis = np.linspace(850, 1150, 101)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1)
    cells = posterior.density(grid.reshape(-1, 2)).reshape(101, 101) * 9
    assert cells.sum() == pytest.approx(1, abs=0.01)
    low = posterior.quantile(0.2)[0]
    assert np.interp(low, axis + 1.5, cells.sum(1).cumsum()) == pytest.approx(0.2, abs=0.01)
    assert posterior.anomaly([0.0, 0.0]) > 0 < posterior.values["concentration"]


def test_a_stream_goes_on_from_a_saved_state(tracked, tmp_path):
    online, y, _, whole = tracked
    again = online.track_from(0, y, state=online.init())
    np.testing.assert_array_equal(again.log_prob, whole.log_prob)
    dp.save(tmp_path / "path.npz", whole)
    later = online.track_from(0, y[::-1], state=dp.load(tmp_path / "path.npz").state)
    assert later.state.num_intervals == 2 * INTERVALS
    assert set(np.unique(later.labels[0])) == {0, 2}
    assert jax.tree.all(jax.tree.map(lambda a, b: a.shape == b.shape, later.state, online.init()))


def test_an_empty_interval_only_forgets(tracked):
    online, y, _, _ = tracked
    lengths = np.where(np.arange(INTERVALS) < 8, ROWS, 0)
    path = online.track_from(0, np.where(lengths[:, None, None] > 0, y, np.nan), lengths)
    np.testing.assert_allclose(path.sizes[10], 0.8**3 * path.sizes[7], 1e-6)
    np.testing.assert_array_equal(path.numbers[10], path.numbers[7])
    assert (path.labels[8:] == -1).all()
    assert not path.log_prob[8:].any()
    assert path.num_clusters[-1] == 0
    assert online.update(0, path.state, y[0, :0])[0] is path.state


@pytest.mark.parametrize("seed", range(4))
def test_no_mass_is_lost_whatever_the_rows(seed):
    random = np.random.default_rng(seed)
    y = random.standard_t(2, (INTERVALS, ROWS)).round(seed) + 100 * random.integers(0, 3, ROWS)
    batches = [row[: random.integers(0, ROWS)] for row in y[1:]] + [y[0]]
    with warnings.catch_warnings(action="ignore"):
        path = dp.OnlineMixture(PLAIN).track_from(seed, batches)
    np.testing.assert_allclose(path.sizes.sum(1), np.cumsum(list(map(len, batches))), 1e-5)
    held = np.nan_to_num(path.centres[-1]) @ path.sizes[-1]
    assert held == pytest.approx(np.concatenate(batches).sum(), rel=1e-4)


def test_a_full_buffer_sets_a_flag_and_loses_no_mass():
    random = np.random.default_rng(0)
    y = random.normal(30.0 * random.integers(-20, 20, (INTERVALS, ROWS)))
    with pytest.warns(UserWarning, match="capacity of 32"):
        path = dp.OnlineMixture(PLAIN).track_from(0, y)
    assert path.status & dp.Status.BUFFER_FULL
    assert path.sizes[-1].sum() == pytest.approx(y.size, rel=1e-5)
    with pytest.raises(dp.StatusError, match="capacity"):
        dp.check(path)


def test_sorted_rows_give_the_density_of_shuffled_ones():
    random = np.random.default_rng(0)
    y, new = random.normal(np.where(random.random((2, INTERVALS * ROWS)) < 0.3, 4.0, 0.0))
    scores = [
        dp.OnlineMixture(PLAIN).track_from(0, rows.reshape(-1, ROWS)).posterior.log_prob(new).mean()
        for rows in (y, np.sort(y))
    ]
    assert abs(scores[1] - scores[0]) < 0.01


def test_a_cluster_too_tight_for_float32_is_reported():
    y = apart(0)[0]
    y[1:] += 3e4
    model = PLAIN.replace(components=PLAIN.components.replace(mean_count=1e-12))
    with pytest.warns(UserWarning, match="too tight"):
        dp.OnlineMixture(model).track_from(0, y)


def test_a_mixed_table_with_gaps_by_group():
    random = np.random.default_rng(0)
    kind = random.integers(0, 2, 400)
    table = pd.DataFrame(
        {
            "day": np.sort(random.integers(0, 5, 400)),
            "size": np.where(random.random(400) < 0.2, np.nan, random.normal(6.0 * kind)),
            "calls": random.poisson(2 + 12 * kind),
            "plan": np.where(random.random(400) < 0.9, kind, 2),
        }
    )
    parts = {
        "size": components.Normal(0.0, 0.05, 2.0, distributions.Gamma(1.0, 1.0)),
        "calls": components.Poisson(1.0, 0.1),
        "plan": components.Categorical(3),
    }
    online = dp.OnlineMixture(dp.Mixture(weights.Dirichlet(1.0), components.Product(parts)))
    path = online.track_from(0, table.groupby("day"))
    labels = np.asarray(path.labels)[path.labels >= 0]
    assert max(np.mean(labels == kind), np.mean(labels == 1 - kind)) > 0.97
    np.testing.assert_allclose(np.sort(path.centres["size"][-1, :2]), [0, 6], atol=0.3)
    assert path.posterior.membership(table).shape == (400, 33)


@pytest.mark.parametrize("seed", range(3))
def test_regrouping_keeps_clusters_apart_and_near_rows_together(seed):
    random, room = np.random.default_rng(seed), 32
    labels, points = random.integers(0, 4, 200), random.normal(size=(200, 1)).round(2 * seed)
    sizes = jnp.asarray(random.random(200) < 0.9, float)
    units = Clumps(sizes[:, None], points * sizes[:, None], sizes[:, None], sizes)
    shares = jnp.eye(4)[labels].T * sizes
    places = jax.jit(regrouped, static_argnums=3)(jax.random.key(seed), units, shares, room)
    frame = pd.DataFrame({"place": places, "label": labels, "y": points[:, 0]})
    frame = frame[np.asarray(sizes) > 0]
    groups = frame.groupby("place")
    assert frame.place.between(0, room - 1).all()
    assert groups.label.nunique().max() == 1
    assert (frame.y - groups.y.transform("mean")).var() < 0.15


def other_units(y):
    return dp.OnlineMixture(dp.presets.dirichlet_mixture(y[1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda on, y: on.track_from(0, y[0]), "intervals, samples"),
        (lambda on, y: on.track_from(0, []), "0 batches"),
        (lambda on, y: on.track_from(0, [y[0], y[1, :, :1]]), "batch 1 has rows of shape"),
        (lambda on, y: on.track_from(0, y, np.full(INTERVALS, 99)), "between 0 and"),
        (lambda on, y: on.track_from(0, [y[0], y[1] * np.nan]), "batch 1, row 0 of y is NaN"),
        (lambda on, y: on.track_from(0, y, state=on.replace(capacity=8).init()), "another model"),
        (lambda on, y: other_units(y).track_from(0, y, state=on.init()), "other units"),
        (lambda on, y: on.track_from(0, pd.DataFrame(y[0])), "one table"),
        (lambda on, y: on.learn_from(0, y[0], 0.0), "above 0"),
        (lambda on, y: on.forget(on.init(), 1.5), r"\[0, 1\]"),
        (lambda on, y: dp.tune(on, y, over="base"), "only"),
        (lambda on, y: dp.OnlineMixture(on.model, [0.5, 0.9]), "one number"),
        (lambda on, y: dp.OnlineMixture(dp.presets.normalized_mixture(y[0])), "PitmanYor"),
    ],
)
def test_bad_input_is_named(tracked, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*tracked[:2])


def test_the_plot_has_a_band_and_a_track_for_each_cluster(tracked):
    path, days = tracked[3], np.datetime64("2020-01-01") + np.arange(INTERVALS).astype("m8[D]")
    bands = dp.plot.stream(path, days, ax=Figure().subplots())
    tracks = dp.plot.stream(path, column=0, ax=Figure().subplots())
    assert bands.get_legend_handles_labels()[1][:3] == ["cluster 0", "cluster 1", "cluster 2"]
    assert np.ptp(tracks.collections[0].get_offsets()[:, 1]) > 30


def contents():
    """What `format_2_online.npz` holds."""
    y = apart(0)[0]
    online = dp.OnlineMixture(dp.presets.dirichlet_mixture(y[0]), 0.9, 4)
    path, run = online.track_from(0, y[:4]), online.learn_from(0, y[0])
    return {"online": online, "path": path, "run": run, "scores": path.posterior.log_prob(y[4])}


def test_a_format_2_path_gives_its_saved_scores():
    saved = dp.load(FIXTURE)
    scores = saved["path"].posterior.log_prob(apart(0)[0][4])
    np.testing.assert_allclose(scores, saved["scores"], atol=1e-3)
    assert saved["online"].posterior(saved["run"].state).sizes.sum() == pytest.approx(ROWS)


def test_a_users_scan_under_vmap_gives_the_path():
    y, key, factors = apart(0)[0][:6], jax.random.key(0), jnp.array([0.5, 1.0, 2.0])

    def run(factor):
        online = dp.OnlineMixture(PLAIN, factor)

        def interval(state, batch):
            state, scored = online.update(key, state, batch)
            return online.forget(state), scored

        return jax.lax.scan(interval, online.init(), jnp.asarray(y))

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        states, scored = jax.vmap(run)(factors)
    path = dp.OnlineMixture(PLAIN, 0.5).track_from(key, apart(0)[0])
    np.testing.assert_allclose(scored.log_prob[0], path.log_prob[:6], atol=1e-3)
    assert states.status.tolist() == [0, 0, dp.Status.INVALID_SETTING]


@pytest.mark.long
def test_the_gradient_in_the_factor_is_that_of_the_score(float64):
    y = apart(0)[0][:12] + np.arange(12)[:, None] / 10

    def score(factor):
        return dp.OnlineMixture(PLAIN, factor).track_from(0, y).log_prob.sum()

    slope = (score(0.701) - score(0.699)) / 0.002
    assert jax.grad(score)(0.7) == pytest.approx(float(slope), rel=0.01)


@pytest.mark.long
def test_tuning_finds_the_best_factor_of_a_grid(tracked):
    online, y, _, _ = tracked
    tuned = dp.tune(online.replace(forgetting=1.0), y)
    grid = np.linspace(0.2, 0.9, 8)
    losses = [-online.replace(forgetting=f).track_from(0, y).log_prob[1:].mean() for f in grid]
    assert tuned.score == pytest.approx(float(min(losses)), abs=0.005)
    assert tuned.tracker.forgetting == pytest.approx(grid[np.argmin(losses)], abs=0.15)


@pytest.mark.long
@pytest.mark.parametrize("columns", [1, 5])
def test_clusters_that_differ_in_few_of_many_columns_are_found(columns):
    random = np.random.default_rng(1)
    y, truth = random.normal(size=(20, 100, 30)), random.integers(3, size=(20, 100, 1))
    y[..., :columns] += 20 * truth
    path = dp.OnlineMixture(dp.presets.dirichlet_mixture(y[0]), 0.9).track_from(0, y)
    assert len(set(zip(path.labels[-1].tolist(), truth[-1, :, 0], strict=True))) == 3
    assert path.num_clusters[-1] == 3


@pytest.mark.long
def test_replications_record_quantiles():
    y = apart(0)[0]
    online = dp.OnlineMixture(dp.presets.dirichlet_mixture(y[0]), 0.9, 8)

    def study(key):
        batches = jax.random.normal(key, (6, 50)) + jnp.repeat(jnp.array([-20.0, 20.0]), 25)
        return online.track_from(key, batches, record=lambda now: now.quantile(0.75))

    paths = dp.replicate(study, 0, 4)
    np.testing.assert_allclose(paths.recorded[:, -1], 20, atol=0.5)
    assert paths.posterior.log_prob(y[0]).shape == (4, ROWS)
    assert paths.posterior.centres.shape == (4, 8)


@pytest.mark.long
def test_lines_are_followed_in_batches_of_several_chunks():
    random = np.random.default_rng(0)
    x, sign = random.uniform(1, 3, (2, 5000)), random.choice([-1, 1], (2, 5000))
    y = random.normal(2 * sign * x, 0.3)
    lines = components.LinearRegression(np.zeros(2), 0.01, 2.0, distributions.Gamma(1.0, 1.0))
    online = dp.OnlineMixture(dp.Mixture(weights.Dirichlet(1.0), lines))
    path = online.track_from(0, y, x=x)
    assert abs(np.corrcoef(np.ravel(path.labels), sign.ravel())[0, 1]) > 0.99
    truth = np.log(0.5) + stats.norm.logpdf(y[1], 2 * sign[1] * x[1], 0.3)
    assert path.log_prob[1].mean() == pytest.approx(truth.mean(), abs=0.01)
    assert online.posterior(path.state, x[0]).quantile(0.75, 2.0) == pytest.approx(4, abs=0.1)
