"""What a fit reports, against enumeration and plain NumPy."""

import jax
import numpy as np
import pytest
from scipy import stats

from tests.posterior import small
from tests.posterior.small import MASK, REAL, assert_near, by_draw, error, predictive

POINTS, PROBABILITIES = np.array([-5.0, 7.5, 10.0, 15.0, 23.0]), np.array([0.05, 0.5, 0.9])


@pytest.fixture
def fit():
    return small.fit()


@pytest.mark.parametrize("concentration", [1e-3, 1.0, 1e3])
def test_density_and_cdf(concentration):
    fit = small.fit(concentration=concentration)
    for name, found in ("pdf", fit.density(POINTS)), ("cdf", fit.cdf(POINTS)):
        exact = predictive(name, POINTS, concentration=concentration)
        assert_near(found, exact, error(by_draw(fit, name, POINTS)))


def test_quantiles(fit):
    found = fit.quantile(PROBABILITIES)
    np.testing.assert_allclose(by_draw(fit, "cdf", found).mean((1, 2)), PROBABILITIES, atol=1e-4)
    assert_near(predictive("cdf", found), PROBABILITIES, error(by_draw(fit, "cdf", found)))


def test_samples(fit):
    samples = fit.sample(jax.random.key(1), (50, 100))
    assert samples.shape == (50, 100)
    shares = np.mean(samples.reshape(-1, 1) <= POINTS, axis=0)
    exact = predictive("cdf", POINTS)
    errors = np.hypot(np.sqrt(exact * (1 - exact) / 5000), error(by_draw(fit, "cdf", POINTS)))
    assert_near(shares, exact, errors)


def test_bands_hold_their_share_of_the_draws(fit):
    for name, interval in ("pdf", fit.density_interval), ("cdf", fit.cdf_interval):
        expected = np.quantile(by_draw(fit, name, POINTS), [0.1, 0.9], axis=(1, 2))
        np.testing.assert_allclose(interval(POINTS, level=0.8), expected, rtol=0.01, atol=1e-6)
    for end, share in zip(fit.quantile_interval(PROBABILITIES, level=0.8), (0.1, 0.9), strict=True):
        reached = by_draw(fit, "cdf", end) >= PROBABILITIES[:, None, None]
        np.testing.assert_allclose(reached.mean((1, 2)), share, atol=1e-3)


def test_co_clustering(fit):
    exact = sum(p * np.equal.outer(labels, labels) for labels, p in small.partitions().items())
    labels = np.moveaxis(np.asarray(fit.labels), -1, 0)[MASK]
    found = fit.co_clustering()
    assert_near(found[MASK][:, MASK], exact, error(labels[:, None] == labels) + 1e-4)
    assert not found[~MASK].any()
    np.testing.assert_array_equal(fit.co_clustering([3, 0]), found[[3, 0]][:, [3, 0]])


def test_membership(fit):
    partition = np.array([0, 0, -1, 1, 2])
    exact = np.zeros((len(POINTS), 4))
    for probability, members, law in small.assignments():
        counts = np.bincount(partition[MASK][members], minlength=4)
        shares = counts / counts.sum() if members.any() else np.eye(4)[3]
        exact += probability * np.outer(law.pdf(POINTS), shares)
    totals = exact.sum(1, keepdims=True)
    # Each share is a ratio whose two parts are about as noisy as the density.
    errors = error(by_draw(fit, "pdf", POINTS))[:, None] / totals
    assert_near(fit.membership(POINTS, partition=partition), exact / totals, errors)
    assert fit.membership(POINTS).shape == (5, fit.partition().max() + 2)


def test_the_partition_has_the_least_exact_loss(fit):
    exact = small.partitions()
    together = sum(p * np.equal.outer(labels, labels) for labels, p in exact.items())
    best = min(exact, key=lambda labels: np.abs(np.equal.outer(labels, labels) - together).sum())
    found = fit.partition("binder")
    assert found[2] == -1
    assert (np.equal.outer(found[MASK], found[MASK]) == np.equal.outer(best, best)).all()


def test_waic(fit):
    densities = by_draw(fit, "pdf", REAL).reshape(4, -1)
    penalties = np.log(densities).var(1, ddof=1)
    doubtful = np.flatnonzero(MASK)[penalties > 0.4]
    with pytest.warns(
        UserWarning, match=f"at {len(doubtful)} of 4 rows, such as row {doubtful[0]}"
    ):
        pointwise, found = np.log(densities.mean(1)) - penalties, fit.waic()
    np.testing.assert_allclose(found.pointwise, pointwise, rtol=1e-4)
    assert found.total == pytest.approx(pointwise.sum(), rel=1e-4)
    assert found.effective_parameters == pytest.approx(penalties.sum(), rel=1e-4)
    assert found.standard_error == pytest.approx(4 * stats.sem(pointwise, ddof=0), rel=1e-3)


def test_lpml_is_leave_one_out(fit):
    exact = np.array([predictive("pdf", REAL[row], np.delete(REAL, row)) for row in range(4)])
    draws, labels = jax.device_get((fit.draws, fit.labels))
    normals = stats.norm(
        small.ORIGIN + small.SCALE * draws.atoms["mean"],
        small.SCALE * draws.atoms["variance"] ** 0.5,
    )
    inverses = []
    for row, value in zip(np.flatnonzero(MASK), REAL, strict=True):
        shared = (np.delete(labels, row, -1)[..., None] == np.arange(10)).any(-2)
        fits = np.where(shared, normals.pdf(value), small.student(REAL[:0]).pdf(value))
        inverses.append(1 / np.sum(np.exp(draws.weights.log_weights) * fits, -1))
    found = fit.lpml().pointwise
    np.testing.assert_allclose(found, -np.log(np.mean(inverses, (1, 2))), rtol=1e-4)
    assert_near(found, np.log(exact), error(np.array(inverses)) * exact)


def test_criteria_warn_only_where_they_are_unreliable(fit):
    steady = jax.tree.map(lambda leaf: np.broadcast_to(leaf[:1, :1], leaf.shape), fit.draws)
    fit.replace(draws=steady).waic()
    # One draw that fits no row outweighs all the others in a harmonic mean.
    means = np.array(fit.draws.atoms["mean"])
    means[0, 0], weights = 1e3, np.array(fit.draws.weights.log_weights)
    weights[0, 0, 1:] = -np.inf
    draws = fit.draws.replace(
        atoms=fit.draws.atoms | {"mean": means},
        weights=fit.draws.weights.replace(log_weights=weights),
    )
    with pytest.warns(UserWarning, match="LPML is unreliable.*held-out rows"):
        fit.replace(draws=draws).lpml()


def test_single_and_masked_rows(fit):
    whole = np.asarray(fit.log_prob(POINTS))
    assert np.shape(fit.log_prob(7.5)) == ()
    assert fit.log_prob(7.5) == pytest.approx(whole[1], rel=1e-5)
    found = fit.log_prob(np.where(MASK, POINTS, np.nan), mask=MASK)
    np.testing.assert_array_equal(found, np.where(MASK, whole, 0))


def test_the_summary(fit):
    text = fit.summary()
    assert "PitmanYor weights, Normal components, Collapsed method" in text
    assert "4 rows; 4 x 2,000 draws" in text
    assert "Warning" not in text
    expected = np.log(by_draw(fit, "pdf", small.Y[3]))[0]
    np.testing.assert_allclose(fit.traces()["log_density[row 3]"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.log_prob([1.0, np.nan]), "row 1 of y is NaN"),
        (lambda fit: fit.log_prob(np.zeros((3, 2))), r"shape \[rows\]"),
        (lambda fit: fit.log_prob([1.0], [1.0]), "x is needed only if"),
        (lambda fit: fit.cdf(np.nan), "NaN"),
        (lambda fit: fit.cdf([1.0], [1.0]), "takes no x"),
        (lambda fit: fit.quantile(1.0), "between 0 and 1"),
        (lambda fit: fit.density_interval(POINTS, level=95), "level"),
        (lambda fit: fit.partition("mode"), "loss must be"),
        (lambda fit: fit.membership(POINTS, partition=[0, 1]), "each of the 5 rows"),
    ],
)
def test_refusals(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)
