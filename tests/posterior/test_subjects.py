"""A fit to subjects, against the Gaussian program's closed forms."""

import warnings
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import dpjax as dp
from dpjax.distributions import Normal
from dpjax.posterior.diagnostics import effective_size
from tests.programs import NOISE, OWN, SLOPE, gaussian, gaussian_covariance

pytestmark = pytest.mark.filterwarnings("ignore:.* is unreliable")
long = pytest.mark.long

RANDOM = np.random.default_rng(0)
CODES = RANDOM.permutation(np.repeat(np.arange(30), 1 + np.arange(30) % 6))
IDS, SIDES = np.array([f"s{code:02}" for code in CODES]), CODES % 3 == 0
X = RANDOM.normal(size=len(CODES))
Y = RANDOM.normal(np.where(SIDES, 4, -4) + RANDOM.normal(0, OWN, 30)[CODES] + 0.8 * X, NOISE)
MODEL = dp.Mixture(dp.weights.Dirichlet(0.3), dp.components.Program(gaussian))


@pytest.fixture(scope="module")
def fit():
    return dp.infer(0, MODEL, Y, X, 2, 100, 200, subjects=IDS)


def pooled(values):
    return np.asarray(values, float).reshape(-1, *values.shape[2:])


def parts(fit):
    """Each draw's weights and levels [draws, K], and its slope [draws, 1]."""
    log_weights, levels = fit.draws.weights.log_weights, fit.draws.atoms["level"]
    return np.exp(pooled(log_weights)), pooled(levels), pooled(fit.values["slope"])[:, None]


def test_a_subjects_rows_share_a_cluster(fit):
    assert_array_equal(fit.partition(), SIDES)
    firsts = np.unique(CODES, return_index=True)[1]
    assert_array_equal(fit.labels, np.asarray(fit.labels)[..., firsts[CODES]])
    assert fit.subjects.tolist() == sorted(set(IDS))
    assert fit.values["own"].shape == (2, 200, 30)
    assert "105 rows of 30 subjects" in fit.summary()
    assert f"Divergences: {fit.num_divergent} of 1,200" in fit.summary()


def test_the_slope_is_the_generalized_least_squares_one(fit):
    weights = SLOPE**2 * np.linalg.solve(gaussian_covariance(X, CODES, SIDES), X)
    slopes = np.asarray(fit.values["slope"])
    assert abs(slopes.mean() - weights @ Y) < 4 * slopes.std() / np.sqrt(effective_size(slopes))


def test_predictions_for_a_new_subject(fit):
    weights, levels, slopes = parts(fit)
    row = stats.norm(levels + slopes * 0.5, np.hypot(OWN, NOISE))
    points = np.array([-4.0, 0.0, 5.0])
    density = [np.sum(weights * row.pdf(y), 1).mean() for y in points]
    assert_allclose(fit.density(points, 0.5), density, 1e-3)
    cdf = [np.sum(weights * row.cdf(y), 1).mean() for y in points]
    assert_allclose(fit.cdf(points, 0.5), cdf, atol=1e-3)


def test_predictions_for_known_subjects(fit):
    asked, x = ["s03", "s01", "s03"], np.array([0.0, 1.0, -1.0])
    means = pooled(fit.values["own"])[:, [3, 1, 3]] + parts(fit)[2] * x
    known = fit.for_subjects(asked)
    assert_allclose(known.mean(x), means.mean(0), 1e-4)
    assert_allclose(known.density(4.0, x), stats.norm.pdf(4.0, means, NOISE).mean(0), 1e-3)
    with pytest.raises(ValueError, match="'s99' was not fitted"):
        fit.for_subjects("s99")
    with pytest.raises(ValueError, match="2 rows and 3 ids"):
        known.mean(x[:2])


def waic(log_probs):
    return special.logsumexp(log_probs, 0, 1 / len(log_probs)) - log_probs.var(0, ddof=1)


def test_criteria_say_what_they_score(fit):
    weights, levels, slopes = parts(fit)

    def as_new(rows):
        shape = OWN**2 + NOISE**2 * np.eye(rows.sum())
        residuals = (Y[rows] - slopes * X[rows])[:, None] - levels[..., None]
        return special.logsumexp(stats.multivariate_normal.logpdf(residuals, cov=shape), 1, weights)

    whole = np.column_stack([as_new(code == CODES) for code in range(30)])
    assert_allclose(fit.waic().pointwise, waic(whole), atol=2e-3)
    assert_allclose(fit.lpml().pointwise, -special.logsumexp(-whole, 0, 1 / 400), atol=2e-3)
    assert_allclose(
        fit.log_prob_subjects(Y, X, subjects=IDS), special.logsumexp(whole, 0, 1 / 400), atol=2e-3
    )
    single = stats.norm.logpdf(Y, pooled(fit.values["own"])[:, CODES] + slopes * X, NOISE)
    assert_allclose(fit.waic("rows").pointwise, waic(single), atol=2e-3)
    assert fit.waic().predicts == fit.lpml().predicts == "new subjects"
    assert fit.lpml("rows").predicts == "new rows of known subjects"


@long
def test_a_new_subjects_cluster_given_all_its_rows(fit):
    weights, levels, _ = parts(fit)
    y = np.array([-0.4, 0.3, 0.1])
    found = fit.membership([*y, 4.0], np.zeros(4), subjects=["p", "p", "p", "q"])
    assert found[1].argmax() == 1
    terms = weights * stats.multivariate_normal.pdf(
        y - levels[..., None], cov=OWN**2 + NOISE**2 * np.eye(3)
    )
    assert_allclose(found[0, -1], terms[pooled(fit.draws.sizes) == 0].sum() / terms.sum(), 1e-3)
    assert_allclose(
        fit.membership([2.5], [0.0], subjects=[0]), fit.membership([2.5], [0.0]), atol=1e-3
    )


@long
def test_a_parameters_plot_shows_its_density_and_no_data(fit):
    ax = dp.plot.density(fit.distribution_of("own"), ax=Figure().subplots())
    grid, heights = ax.lines[0].get_data()
    assert np.trapezoid(heights, grid) > 0.97
    assert not ax.patches
    for plot in dp.plot.conditional, dp.plot.clusters:
        with pytest.raises(TypeError, match="the fit itself"):
            plot(fit.for_subjects("s01"))


@long
def test_vector_parameters_named_columns_and_a_likelihood_of_ones_own():
    class Row(NamedTuple):
        centre: float

        def log_prob(self, y):
            return Normal(self.centre).log_prob(y)

        def cdf(self, y):
            return Normal(self.centre).cdf(y)

    def program(draw, x):
        line = draw.cluster("line", Normal(np.zeros(2), 3.0))
        own = draw.subject("own", numpyro.distributions.MultivariateNormal(line, np.eye(2) / 4))
        return Row(own[0] + own[1] * x["dose"])

    table = pd.DataFrame({"dose": X})
    model = dp.Mixture(dp.weights.Dirichlet(0.3), dp.components.Program(program))
    with pytest.raises(TypeError, match=r"pass dict\(table\)"):
        dp.infer(0, model, Y, table, subjects=IDS)
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        fit = dp.infer(0, model, Y, dict(table), 1, 100, 50, subjects=IDS)
    weights, lines = np.exp(pooled(fit.draws.weights.log_weights)), pooled(fit.draws.atoms["line"])
    slopes = stats.norm(lines[..., 1], 0.5)
    assert_allclose(
        fit.distribution_of("own", 1).density(0.8),
        np.sum(weights * slopes.pdf(0.8), 1).mean(),
        1e-3,
    )
    assert_allclose(
        fit.distribution_of("own").cdf([0, 0.8])[1],
        np.sum(weights * slopes.cdf(0.8), 1).mean(),
        1e-3,
    )
    assert_allclose(
        fit.distribution_of("line", 1).mean(), np.sum(weights * lines[..., 1], 1).mean(), 1e-3
    )
    assert fit.quantile(0.5, table[:2].assign(other="text")).shape == (2,)
    with pytest.raises(ValueError, match="lacks 'dose'"):
        fit.log_prob(0.0, {"does": 1.0})
    with pytest.raises(NotImplementedError, match="attribute `mean`"):
        fit.mean({"dose": 1.0})


@long
def test_the_distribution_of_a_parameter(fit):
    weights, levels, _ = parts(fit)
    density = np.sum(weights * stats.norm.pdf(4.0, levels, OWN), 1)
    assert_allclose(fit.distribution_of("own").density(4.0), density.mean(), 1e-3)
    assert_allclose(
        fit.distribution_of("level").cdf(0.0), np.mean(np.sum(weights * (levels <= 0), 1)), 1e-4
    )
    with pytest.raises(NotImplementedError, match="point masses"):
        fit.distribution_of("level").density(0.0)
    with pytest.raises(ValueError, match=r"\['level', 'own'\]"):
        fit.distribution_of("slope")


@long
def test_samples_follow_the_cdf_and_quantiles_invert_it(fit):
    for source, x in (fit, 0.5), (fit.for_subjects("s05"), 0.5), (fit.distribution_of("own"), None):
        shares = np.array([0.1, 0.5, 0.9])
        quantiles = source.quantile(shares, x)
        assert_allclose(source.cdf(quantiles, x), shares, atol=1e-3)
        seen = np.mean(np.asarray(source.sample(0, 20_000, x))[:, None] <= quantiles, 0)
        assert np.all(abs(seen - shares) < 4 * np.sqrt(shares * (1 - shares) / 20_000))


def test_a_saved_fit_extends_as_the_fit_itself(fit, tmp_path):
    dp.save(tmp_path / "fit.npz", fit)
    with pytest.raises(ValueError, match="like="):
        dp.load(tmp_path / "fit.npz")
    loaded = dp.load(tmp_path / "fit.npz", like=MODEL)
    assert loaded.subjects.tolist() == fit.subjects.tolist()
    assert_array_equal(dp.extend(loaded, 200).values["own"], dp.extend(fit, 200).values["own"])


@long
def test_inside_other_libraries(fit):
    data = dp.interop.to_arviz(fit, log_likelihood=True)
    assert_array_equal(data.posterior["own"].sel(subject="s03"), fit.values["own"][..., 3])
    assert {"slope", "centre"} <= set(data.posterior.data_vars)
    assert data.log_likelihood["y"].dims == ("chain", "draw", "row")

    rows = dp.interop.to_numpyro(fit, X[:3])
    with numpyro.handlers.seed(rng_seed=0):
        z = numpyro.sample("z", rows, sample_shape=(2,))
    assert_allclose(rows.log_prob(z)[1], fit.log_prob(z[1], X[:3]), 1e-5)
    slope = jax.grad(dp.interop.to_numpyro(fit.distribution_of("own")).log_prob)
    assert slope(3.0) > 0 > slope(5.0)


@long
def test_a_program_under_vmap_with_traced_ids_and_a_mask(fit):
    def slopes(ids, mask):
        method = dp.inference.Blocked(16)
        found = dp.infer(0, MODEL, Y, X, 1, 100, 400, subjects=ids, mask=mask, method=method)
        return found.values["slope"], found.status

    masks = np.stack([np.ones(len(Y), bool), CODES < 2])
    found, status = jax.device_get(jax.jit(jax.vmap(slopes))(np.stack([7 * CODES] * 2), masks))
    own = np.asarray(fit.values["slope"])
    error = np.hypot(*(each.std() / np.sqrt(effective_size(each)) for each in (found[0], own)))
    assert not status.any()
    assert abs(found[0].mean() - own.mean()) < 4 * error
    assert found[1].std() > 3 * found[0].std()


@long
def test_conjugate_components_with_subjects(precision):
    fit = dp.infer(0, dp.presets.dirichlet_mixture(100 * Y), 100 * Y, subjects=IDS)
    # Subjects differ within a side, for which these components have only further clusters.
    assert not set(fit.partition()[SIDES]) & set(fit.partition()[~SIDES])
    assert_allclose(fit.for_subjects(["s00", "s01"]).mean(), [400, -400], atol=60)
    alone = np.bincount(CODES) == 1
    rows = [np.flatnonzero(code == CODES)[0] for code in np.flatnonzero(alone)]
    found = fit.log_prob_subjects(100 * Y, subjects=IDS)
    assert_allclose(found[alone], fit.log_prob(100 * Y[rows]), atol=1e-3)
    assert fit.lpml().pointwise.shape == (30,)
