import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

from dpjax.distributions import Cauchy, Gamma, LogNormal, Normal, StudentT, Uniform

FAMILIES = {
    "uniform": (Uniform(-2.0, 6.0), stats.uniform(-2, 8)),
    "normal": (Normal(1.0, 2.0), stats.norm(1, 2)),
    "student": (StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    "cauchy": (Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
    "gamma": (Gamma(2.5, 0.5), stats.gamma(2.5, scale=2)),
    "lognormal": (LogNormal(0.5, 0.75), stats.lognorm(0.75, scale=np.exp(0.5))),
}
PROBABILITIES = np.array([0, 2**-20, 0.01, 0.3, 0.5, 0.75, 0.99, 1, -0.1, 1.1, np.nan])


def exact_tails(name, x):
    """P(X < x) and P(X >= x), each to full relative precision."""
    x = mpmath.mpf(x)
    z = (x - 1) / 2
    if name == "uniform":
        below = min(max((x + 2) / 8, 0), 1)
        return below, 1 - below
    if name in ("gamma", "lognormal") and x <= 0:
        return 0, 1
    if mpmath.isinf(x):
        return int(x > 0), int(x < 0)
    if name == "gamma":
        ends = (0, x / 2), (x / 2, mpmath.inf)
        return tuple(mpmath.gammainc(2.5, *pair, regularized=True) for pair in ends)
    if name in ("normal", "lognormal"):
        z = z if name == "normal" else (mpmath.log(x) - 0.5) / 0.75
        return mpmath.ncdf(z), mpmath.ncdf(-z)
    df = mpmath.mpf(3 if name == "student" else 1)
    tail = mpmath.betainc(df / 2, 0.5, 0, df / (df + z**2), regularized=True) / 2
    return (tail, 1 - tail) if z < 0 else (1 - tail, tail)


def exact_log_mass(name, low, high):
    with mpmath.workdps(80):
        (below_low, above_low), (below_high, above_high) = (
            exact_tails(name, float(x)) for x in (low, high)
        )
        mass = above_low - above_high if above_low < 0.5 else below_high - below_low
        return float(mpmath.log(max(mass, 0)))


@pytest.mark.parametrize("name", FAMILIES)
def test_functions_and_moments_match_scipy(name, precision):
    ours, theirs = FAMILIES[name]
    x = np.array([-1e25, -30, -3, -0.5, 0.125, 1, 1.5, 4, 9, 40, 1e25])
    ends = np.array([-np.inf, np.inf, np.nan])

    @jax.jit
    def evaluate(d):
        return d.cdf(np.r_[x, ends]), d.log_prob(x[1:-1]), d.icdf(PROBABILITIES), d.mean, d.variance

    expected = theirs.cdf(np.r_[x, ends]), theirs.logpdf(x[1:-1]), theirs.ppf(PROBABILITIES)
    for found, exact in zip(evaluate(ours), (*expected, *theirs.stats()), strict=True):
        assert found.dtype == precision
        tolerance = 3e-5 if precision == "float32" else 1e-11
        np.testing.assert_allclose(found, exact, rtol=tolerance, atol=1e-37)


@pytest.mark.parametrize("name", FAMILIES)
def test_log_mass_of_narrow_far_unbounded_and_empty_cells(name, precision):
    points = np.float32([-1e20, -3e3, -50, -3, -0.5, 1e-6, 0.3, 1, 1.7, 5.5, 30, 400, 1e4, 1e20])
    if name == "normal":
        points = points[1:-1]
    cells = [(x, np.nextafter(x, np.float32(np.inf))) for x in points]
    cells += [(x, x + abs(x) * np.float32(share)) for x in points for share in (1e-3, 0.03, 0.5, 9)]
    cells += [cell for x in points for cell in ((-np.inf, x), (x, np.inf), (x, x))]
    cells += [(-np.inf, np.inf), (2, 1), (np.inf, np.inf), (-np.inf, -np.inf)]
    low, high = np.array(cells, precision).T
    found = jax.jit(jax.vmap(FAMILIES[name][0].log_mass))(low, high)
    expected = [exact_log_mass(name, *cell) for cell in zip(low, high, strict=True)]
    tolerance = 1e-4 if precision == "float32" else 1e-7
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance / 10)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.long
def test_samples_follow_the_distribution(name, precision):
    ours, theirs = FAMILIES[name]
    samples = jax.jit(lambda d, key: d.sample(key, (50_000,)))(ours, jax.random.key(0))
    assert samples.dtype == precision
    assert stats.kstest(np.asarray(samples, float), theirs.cdf).pvalue > 1e-3


def test_student_t_at_any_degrees_of_freedom(precision):
    df, x = np.array([0.5, 1, 2, 30, 1e4, 1e7]), np.linspace(-5, 5, 41)[:, None]

    @jax.jit
    def evaluate(d, key):
        return d.cdf(x), d.log_prob(x), d.mean, d.variance, d.sample(key, (20_000,))

    cdf, log_prob, mean, variance, samples = evaluate(StudentT(df), jax.random.key(0))
    tolerance = 2e-5 if precision == "float32" else 1e-8
    np.testing.assert_allclose(cdf, stats.t.cdf(x, df), rtol=tolerance)
    np.testing.assert_allclose(log_prob, stats.t.logpdf(x, df), rtol=tolerance)
    np.testing.assert_array_equal(mean, [np.nan, np.nan, 0, 0, 0, 0])
    np.testing.assert_allclose(variance[:4], [np.nan, np.nan, np.inf, 30 / 28], rtol=1e-6)
    uniforms = stats.t.cdf(np.asarray(samples, float), df)
    assert stats.kstest(uniforms, "uniform").pvalue.min() > 1e-3 / len(df)


def test_student_t_cdf_has_a_gradient_in_every_parameter(float64):
    x, step = np.array([-4, 0.5, 1, 2, 30]), 1e-6
    found = jax.jit(jax.jacfwd(lambda p: StudentT(*p).cdf(x)))(np.array([3.0, 1, 2]))
    for column, move in enumerate(step * np.eye(3)):
        up, down = (stats.t.cdf(x, *([3, 1, 2] + sign * move)) for sign in (1, -1))
        np.testing.assert_allclose(found[:, column], (up - down) / (2 * step), atol=1e-8)


def test_gamma_with_a_tiny_shape_keeps_its_lower_tail(float64):
    assert Gamma(0.01).cdf(1e-100) == pytest.approx(stats.gamma.cdf(1e-100, 0.01))


def test_array_parameters_work_by_coordinate():
    normal = Normal([0, 10], 2)
    assert jax.eval_shape(lambda key: normal.sample(key, (5,)), jax.random.key(0)).shape == (5, 2)
    found = jax.jit(Normal.log_mass)(normal, 1.0, 2.0)
    expected = stats.norm.cdf(2, [0, 10], 2) - stats.norm.cdf(1, [0, 10], 2)
    np.testing.assert_allclose(found, np.log(expected), rtol=1e-5)


def test_parameters_are_copied():
    loc = np.zeros(2)
    normal = Normal(loc)
    loc[:] = 5
    assert normal.mean.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("family", "parameters", "message"),
    [
        (Uniform, (1, 1), "low below high"),
        (Uniform, (0, np.inf), "finite high"),
        (Uniform, (-1e308, 1e308), "finite width"),
        (Normal, (np.nan, 1), "finite loc"),
        (Normal, (0, [1, 0]), "scale above 0"),
        (Normal, ([0, 1], [1, 2, 3]), "shapes"),
        (StudentT, (0,), "df above 0"),
        (Gamma, (1, -1), "rate above 0"),
    ],
)
def test_bad_parameters_are_named(family, parameters, message):
    with pytest.raises(ValueError, match=message):
        family(*parameters)
