"""What follows from a program's one function, and the mistakes that it may hold."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import dpjax as dp
from dpjax.distributions import Bernoulli, Gamma, HalfNormal, Normal, Poisson, StudentT, Uniform
from tests.programs import NOISE, OWN, SUBJECTS, gaussian, gaussian_covariance

X = np.cos(np.arange(6.0))


def mixture(program, prior=None):
    return dp.Mixture(prior or dp.weights.Dirichlet(1.0), dp.components.Program(program))


def planned(program, **values):
    return dp.components.Program(program)._sized_for(X, None).given(values)


def test_simulated_rows_have_the_programs_covariance():
    def draw(key):
        return mixture(gaussian).simulate(key, 6, X, subjects=SUBJECTS)[0]

    y = np.asarray(jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 20_000)), float)
    # At a concentration of 1, two subjects share a cluster half the time.
    expected = sum(gaussian_covariance(X, SUBJECTS, each) for each in (SUBJECTS, 0 * X)) / 2
    products = y[:, :, None] * y[:, None]
    assert np.abs((products.mean(0) - expected) / stats.sem(products)).max() < 4


def test_a_new_subjects_gaussian_row_is_normal():
    part, points = planned(gaussian, slope=2.0, centre=0.0), np.linspace(-3.0, 6.0, 7)
    levels = {"level": 1 + 1e-6 * jnp.arange(200.0)}
    exact = stats.norm(2.0, np.hypot(OWN, NOISE))

    @jax.jit
    @jax.vmap
    def answers(atom):
        def at(y):
            return part.log_prob(atom, y, 0.5), part.cdf(atom, y, 0.5)

        return *jax.vmap(at)(points), part.expectation(atom, 0.5)

    log_probs, cdfs, means = jax.device_get(answers(levels))
    assert_allclose(log_probs[0], exact.logpdf(points), atol=1e-4)
    assert np.all(abs(cdfs.mean(0) - exact.cdf(points)) < 4 * stats.sem(cdfs) + 1e-4)
    assert_allclose(means, 2.0, atol=1e-3)


def test_a_new_subjects_count_matches_numerical_integration():
    def program(draw, x):
        return Poisson(jnp.exp(draw.subject("own", Normal(draw.cluster("level", Normal()), 1.0))))

    def exact(count):
        def term(own):
            return stats.poisson.pmf(count, np.exp(own)) * stats.norm.pdf(own, 0.5)

        return np.log(integrate.quad(term, -8, 9, points=[np.log(count + 1)], epsabs=0)[0])

    counts = np.array([0.0, 1.0, 5.0, 40.0, 1000.0])
    found = jax.jit(jax.vmap(lambda y: planned(program).log_prob({"level": 0.5}, y, 0.0)))(counts)
    assert_allclose(found, list(map(exact, counts)), atol=2e-3)


@pytest.mark.parametrize(
    ("prior", "exact"),
    [
        (StudentT(3.0), stats.t(3)),
        (Gamma(0.7, 1.0), stats.gamma(0.7)),
        (StudentT(np.full(2, 3.0)), stats.t(3)),
    ],
    ids=["heavy", "skewed", "vector"],
)
def test_a_new_subjects_cdf_keeps_its_priors_tails(prior, exact):
    def program(draw, x):
        return Normal(draw.subject("own", prior).ravel()[0] + 0 * level(draw), 1e-5)

    shares, part = np.array([0.005, 0.025, 0.5, 0.975, 0.995]), planned(program)
    at_points = jax.vmap(lambda atom, y: part.cdf(atom, y, 0.0), (None, 0))
    found = jax.jit(jax.vmap(at_points, (0, None)))({"level": np.arange(2000.0)}, exact.ppf(shares))
    assert np.all(abs(np.mean(found, 0) - shares) < 4 * stats.sem(found) + 1e-4)


def test_a_numpyro_row_is_impossible_outside_its_support():
    part = planned(lambda draw, x: dist.Gamma(2.0, draw.cluster("rate", dist.Exponential(1.0))))
    found = jax.jit(jax.vmap(lambda y: part.log_prob({"rate": 3.0}, y, 0.0)))(jnp.array([-1, 2.0]))
    assert_allclose(found, stats.gamma.logpdf([-1, 2], 2, scale=1 / 3), 1e-5)


@pytest.mark.parametrize(
    "row",
    [Poisson, lambda bad: Normal(0.0, bad), Bernoulli, lambda bad: Bernoulli(1 - bad)],
    ids=["rate", "scale", "probs below 0", "probs above 1"],
)
def test_a_row_is_impossible_under_a_parameter_out_of_range(row):
    part = planned(lambda draw, x: row(draw.cluster("any", Normal())))
    scores = jax.jit(jax.vmap(lambda value, y: part.log_prob({"any": value}, y, 0.0), (None, 0)))
    assert np.isneginf(scores(-0.5, jnp.arange(2.0))).all()
    assert np.isfinite(scores(0.5, jnp.arange(2.0))).all()


def test_a_program_knows_whether_its_rows_are_counts():
    for row, expected in (Poisson, True), (dist.Poisson, True), (HalfNormal, False):
        part = planned(lambda draw, x, row=row: row(jnp.exp(level(draw))))
        assert part.row_support()[0] == expected


def level(draw):
    return draw.cluster("level", Normal())


MISTAKES = {
    "draws 'level' twice": lambda draw, x: Normal(level(draw) + level(draw)),
    "shared parameter 'slope' depends on 'level'": lambda draw, x: Normal(
        draw.shared("slope", Normal(jnp.exp(level(draw))))
    ),
    "cluster parameter 'level' depends on x": lambda draw, x: Normal(
        draw.cluster("level", Normal(x))
    ),
    "draws 'own' for each subject; pass subjects=": lambda draw, x: Normal(
        draw.subject("own", Normal(level(draw)))
    ),
    r"shape \[3\], but a row of y has the shape \[\]": lambda draw, x: Normal(
        level(draw) + draw.shared("slopes", Normal(jnp.zeros(3))) * x
    ),
    "draws nothing for the clusters": lambda draw, x: Normal(draw.shared("mean", Normal())),
    "must return the distribution of a row": lambda draw, x: level(draw),
    "prior of 'level' must be a distribution": lambda draw, x: Normal(draw.cluster("level", 1.0)),
    "prior of 'kind' is discrete": lambda draw, x: Normal(draw.cluster("kind", Bernoulli(0.5))),
}
AT_THE_START = {
    "log density of row 2 is not finite": lambda draw, x: Gamma(2.0, jnp.exp(level(draw))),
    "log prior of 'level' is not finite": lambda draw, x: Normal(
        draw.cluster("level", Normal(0.0, -draw.shared("spread", HalfNormal(1.0))))
    ),
    "gradient is not finite": lambda draw, x: Normal(jnp.sqrt(0 * level(draw))),
}


@pytest.mark.parametrize(
    "message", [*MISTAKES, *(pytest.param(each, marks=pytest.mark.long) for each in AT_THE_START)]
)
def test_a_mistake_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        dp.infer(0, mixture((MISTAKES | AT_THE_START)[message]), X, X)


def test_what_a_subject_shares_must_not_change_within_it():
    for prior in lambda level, x: Normal(level * x), lambda level, x: Uniform(level, 3 + x):

        def program(draw, x, prior=prior):
            return Normal(draw.subject("own", prior(level(draw), x)))

        with pytest.raises(ValueError, match=r"prior reads x, which changes within .* row 2"):
            dp.infer(0, mixture(program), X, X, subjects=SUBJECTS)
    grouped = mixture(gaussian, dp.weights.HierarchicalDirichlet(2))
    with pytest.raises(ValueError, match=r"weights read x, which changes within .* row 5"):
        dp.infer(0, grouped, X, [0, 1, 0, 1, 0, 1], subjects=SUBJECTS)
