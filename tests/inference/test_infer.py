"""The driver: thinning, continuing, growth, warnings and transforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import stats

import dpjax as dp
from dpjax import components, distributions, inference, weights
from dpjax.inference.mixtures import chains
from tests.posterior import small

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

KEY = jax.random.key(0)


def assert_same(first, second):
    pairs = [jax.tree.leaves((fit.draws, fit.labels, fit.state)) for fit in (first, second)]
    for one, other in zip(*pairs, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.long
def test_thinning_keeps_every_third_sweep():
    whole, thinned = small.fit(), small.run(130, thin=3)
    np.testing.assert_array_equal(thinned.labels, np.asarray(whole.labels)[:, 2:390:3])
    means = np.asarray(whole.draws.atoms["mean"])
    np.testing.assert_array_equal(thinned.draws.atoms["mean"], means[:, 2:390:3])


@pytest.mark.parametrize("thin", [1, 3])
def test_extending_equals_a_longer_run(thin, tmp_path):
    short, long = small.run(130, thin=thin), small.run(260, thin=thin)
    assert_same(dp.extend(short, 130), long)
    dp.save(tmp_path / "fit.npz", short)
    assert_same(dp.extend(dp.load(tmp_path / "fit.npz"), 130), long)


def test_labels_are_thinned_when_they_are_many(monkeypatch):
    whole = small.fit()
    monkeypatch.setattr(chains, "_MOST_LABELS", 4 * 5 * 100)
    short, long = small.run(130), small.run(260)
    assert (short.label_stride, long.label_stride) == (2, 4)
    np.testing.assert_array_equal(long.labels, np.asarray(whole.labels)[:, :260:4])
    assert_same(dp.extend(short, 130), long)
    # Labels paired with the wrong draws would send this row to the far cluster at times.
    assert long.membership([7.5], partition=[0, 0, -1, 0, 1])[0, 1] < 0.2


def test_too_few_draws_warn():
    with pytest.warns(dp.ConvergenceWarning, match="take more draws") as caught:
        fit = dp.infer(
            KEY, small.model(), small.Y, num_draws=3, method=small.METHOD, mask=small.MASK
        )
    assert caught[0].filename == __file__
    assert fit.num_clusters.shape == (4, 3)


@pytest.mark.long
def test_the_truncation_level_grows_on_the_host():
    fit = small.run(method=inference.Collapsed(2))
    assert fit.method.capacity == fit.draws.sizes.shape[-1] > 4
    counts = np.asarray(fit.num_clusters)
    exact = sum(p * (max(labels) + 1) for labels, p in small.partitions().items())
    small.assert_near(counts.mean(), exact, small.error(counts))
    assert_same(dp.extend(small.run(130, method=inference.Collapsed(2)), 1870), fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibbs"}, "method must be one of"),
        ({"num_draws": 0}, "num_draws must be"),
        ({"num_chains": 2.5}, "num_chains must be"),
        ({"thin": 0}, "thin must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        dp.infer(KEY, small.model(), small.REAL, **options)


@pytest.mark.long
def test_growth_between_draws_keeps_the_earlier_ones():
    tight = small.run(130, concentration=1e-3 - small.DISCOUNT, method=inference.Collapsed(4))
    old = chains.MixtureKernel(tight.method, tight.model._for_compiling(), tight.rows, False)
    new = old.resized(12)
    draws, labels = new.padded((tight.draws, tight.labels), old)
    state = new.grown(tight.keys, tight.state)
    wide = dp.extend(tight.replace(method=new.method, state=state, draws=draws, labels=labels), 130)
    sizes = (np.asarray(wide.labels)[..., None] == np.arange(wide.method.capacity)).sum(2)
    np.testing.assert_array_equal(wide.draws.sizes, sizes)
    before, after = (small.by_draw(fit, "pdf", small.REAL) for fit in (tight, wide))
    np.testing.assert_allclose(after[..., :130], before, rtol=1e-5)


@pytest.mark.long
def test_under_vmap_overflow_and_nan_flag_their_own_lanes():
    def run(concentration, y):
        model = dp.Mixture(weights.Dirichlet(concentration), components.Normal())
        return dp.infer(KEY, model, y, None, 2, 20, 50, method=inference.Collapsed(4))

    y = np.stack([np.linspace(0, 1, 8)] * 4)
    y[2, 5] = np.nan
    fits = jax.jit(jax.vmap(run))(np.array([1e-3, 1e3, 1e-3, -1.0]), y)
    assert fits.status.tolist()[:2] == [0, dp.Status.SLOTS_FULL]
    assert fits.status[2] & dp.Status.NONFINITE_SAMPLE
    assert fits.status[3] & dp.Status.INVALID_SETTING
    with pytest.raises(dp.StatusError, match=r"replications? 1.*truncation level was too low"):
        dp.check(fits)
    assert fits.log_prob([0.0, 1.0]).shape == (4, 2)
    with pytest.raises(TypeError, match="pick one"):
        fits.summary()
    assert fits.partition().shape == (4, 8)
    assert not fits.partition()[0].any()
    assert not jax.tree.map(lambda leaf: leaf[0], fits).partition().any()


@pytest.mark.long
def test_a_fit_under_jit_is_the_hosts(monkeypatch):
    monkeypatch.setattr(chains, "_MOST_LABELS", 4 * 5 * 100)
    compiled, plain = jax.jit(lambda: small.run(130, thin=3))(), small.run(130, thin=3)
    np.testing.assert_array_equal(compiled.labels, plain.labels)
    np.testing.assert_allclose(compiled.log_prob(small.REAL), plain.log_prob(small.REAL), 1e-4)


@pytest.mark.long
def test_simulation_based_calibration():
    model = dp.Mixture(weights.Dirichlet(distributions.Gamma(2.0, 2.0)), components.Normal(0, 0.1))

    def ranks(key):
        data_key, fit_key, tie_key = jax.random.split(key, 3)
        y, truth = model.simulate(data_key, 11)
        fit = dp.infer(fit_key, model, y[:10], None, 1, 100, 49, thin=8)
        ties = jax.random.uniform(tie_key, (52,))
        below = jnp.stack(
            [
                fit.values["concentration"][0] < truth.values["concentration"],
                fit.num_clusters[0] + ties[:49] < truth.labels[:10].max() + 1 + ties[49],
            ]
        )
        return jnp.append((below.sum(1) + ties[50:]) / 50, fit.cdf(y[10])), fit.status

    uniforms, status = jax.device_get(dp.replicate(ranks, KEY, 400))
    assert not status.any()
    assert min(stats.kstest(column, "uniform").pvalue for column in uniforms.T) > 1e-4


@pytest.mark.long
@pytest.mark.parametrize("concentration", [1e-3, 1e3])
def test_extreme_concentrations_on_many_rows(concentration):
    y = np.random.default_rng(0).normal(size=250)
    model = dp.Mixture(weights.Dirichlet(concentration), components.Normal())
    fit = dp.infer(KEY, model, y, None, 2, 50, 50)
    # One cluster is about the true normal, and nearly all mass on new ones is the prior's t.
    expected = stats.norm if concentration < 1 else stats.t(4)
    np.testing.assert_allclose(fit.density([-1.0, 0.0, 1.0]), expected.pdf([-1, 0, 1]), atol=0.06)
    assert (np.median(fit.num_clusters) == 1) == (concentration < 1)
    np.testing.assert_allclose(fit.membership([0.0, 9.0]).sum(1), 1, rtol=1e-4)


@pytest.mark.long
def test_more_clusters_than_the_prior_expects():
    truth = np.repeat(np.arange(50), 3)
    y = 10.0 * truth + np.random.default_rng(0).normal(size=150) / 10
    model = dp.Mixture(weights.Dirichlet(1.0), components.Normal(250.0, 1e-6, 20.0, 0.2))
    fit = dp.infer(KEY, model, y, None, 2, 100, 50)
    assert fit.method.capacity > inference.Collapsed()._prepared(model, 150).capacity
    found = fit.partition()
    np.testing.assert_array_equal(found[:, None] == found, truth[:, None] == truth)


@pytest.mark.long
def test_a_masked_entry_is_integrated_out():
    model = dp.Mixture(weights.Dirichlet(1.0), components.Normal(np.zeros(2), 0.2))
    y = np.stack([small.REAL / 4, np.full(4, np.nan)], axis=1)
    fit = dp.infer(KEY, model, y, mask=y == y)
    scalar = model.replace(components=components.Normal(0.0, 0.2))
    exact = dp.testing.exact_partitions(scalar, y[:, 0])
    counts = np.asarray(fit.num_clusters)
    mean = sum(p * (max(labels) + 1) for labels, p in exact.items())
    small.assert_near(counts.mean(), mean, small.error(counts))
    found = fit.log_prob([np.nan, 1.0], mask=[False, True])
    assert found == pytest.approx(stats.t(4, 0, np.sqrt(3)).logpdf(1), abs=0.03)
    np.testing.assert_allclose(np.diag(fit.cdf(fit.quantile([0.2, 0.7]))), [0.2, 0.7], atol=1e-4)


@pytest.mark.long
def test_regression_on_two_lines():
    random = np.random.default_rng(0)
    x, slopes = random.uniform(1, 3, 120), np.repeat([2.0, -2.0], [80, 40])
    y = slopes * x + random.normal(size=120) / 5
    lines = components.LinearRegression([0.0, 0.0], 0.01, 2.0, 0.1)
    fit = dp.infer(KEY, dp.Mixture(weights.Dirichlet(0.5), lines), y, x, 2, 100, 200)
    assert np.mean(fit.partition() == (slopes < 0)) > 0.97
    places = np.array([1.5, 2.5])
    quantiles = fit.quantile([1 / 6, 2 / 3], places)
    np.testing.assert_allclose(quantiles, np.outer(places, [-2, 2]), atol=0.2)
    np.testing.assert_allclose(fit.cdf(quantiles[:, 1], places), 2 / 3, atol=1e-4)
    samples = np.asarray(fit.sample(KEY, 2000, places))
    np.testing.assert_allclose(np.mean(samples <= quantiles[:, 1], 0), 2 / 3, atol=0.045)
    assert fit.log_prob(3.0, 1.5) > fit.log_prob(3.0, 2.5) + 3
    assert fit.membership(-3.0, 1.5)[1] > 0.9
    with pytest.raises(ValueError, match="x must hold rows"):
        fit.quantile(0.5)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:WAIC is unreliable")
def test_rows_that_are_pytrees():
    def log_density(atom, y):
        return norm.logpdf(y["pair"], atom["centre"]).sum() + norm.logpdf(y["one"], -atom["centre"])

    def simulate(key, atom):
        noise = jax.random.normal(key, (3,))
        return {"pair": atom["centre"] + noise[:2], "one": noise[2] - atom["centre"]}

    random, centres = np.random.default_rng(0), np.repeat([4.0, -4.0], [40, 20])
    y = {
        "pair": random.normal(centres[:, None], 1, (60, 2)),
        "one": random.normal(-centres).tolist(),
    }
    custom = components.Custom({"centre": distributions.Normal(0.0, 5.0)}, log_density, simulate)
    fit = dp.infer(KEY, dp.Mixture(weights.Dirichlet(0.5), custom), y, None, 2, 300, 200)
    assert np.mean(fit.partition() == (centres < 0)) > 0.95
    at_centre = np.log(2 / 3) + 3 * stats.norm.logpdf(0)
    assert fit.log_prob({"pair": [4, 4], "one": -4}) == pytest.approx(at_centre, abs=0.2)
    assert fit.sample(KEY, 5)["pair"].shape == (5, 2)
    assert fit.lpml().total == pytest.approx(fit.waic().total, abs=2)
    with pytest.raises(ValueError, match="shapes"):
        fit.log_prob({"pair": np.zeros((4, 1)), "one": np.zeros(4)})
