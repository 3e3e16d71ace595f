"""The families that programs need, against SciPy and NumPyro."""

import jax
import numpy as np
import numpyro.distributions
import pytest
from scipy import special, stats

import dpjax as dp
from dpjax import distributions

CASES = [
    ("Exponential", {"rate": 0.4}, stats.expon(scale=2.5)),
    ("Weibull", {"scale": 2.0, "concentration": 1.5}, stats.weibull_min(1.5, scale=2)),
    ("HalfNormal", {"scale": 2.0}, stats.halfnorm(scale=2)),
    ("HalfCauchy", {"scale": 2.0}, stats.halfcauchy(scale=2)),
    ("InverseGamma", {"concentration": 3.5, "rate": 2.0}, stats.invgamma(3.5, scale=2)),
    ("Beta", {"concentration1": 2.5, "concentration0": 1.5}, stats.beta(2.5, 1.5)),
    ("Laplace", {"loc": 1.0, "scale": 2.0}, stats.laplace(1, 2)),
    ("Poisson", {"rate": 3.5}, stats.poisson(3.5)),
    ("Bernoulli", {"probs": 0.35}, stats.bernoulli(0.35)),
    ("Bernoulli", {"logits": 0.7}, stats.bernoulli(special.expit(0.7))),
    ("Binomial", {"total_count": 9, "probs": 0.35}, stats.binom(9, 0.35)),
    ("Binomial", {"total_count": 9, "logits": 0.7}, stats.binom(9, special.expit(0.7))),
    ("NegativeBinomial", {"total_count": 2.5, "probs": 0.7}, stats.nbinom(2.5, 0.3)),
    ("NegativeBinomial", {"total_count": 2.5, "logits": -1.0}, stats.nbinom(2.5, special.expit(1))),
    ("NegativeBinomial2", {"mean": 6.0, "concentration": 2.0}, stats.nbinom(2, 0.25)),
]
cases = pytest.mark.parametrize(
    ("name", "arguments", "theirs"), CASES, ids=[f"{name}-{[*each][-1]}" for name, each, _ in CASES]
)
POINTS = np.array([-3, -0.5, 0.125, 0.75, 1, 2, 4, 9, 20])
ENDS = np.array([-np.inf, -1e25, 0, 1e25, np.inf, np.nan])
PROBABILITIES = np.array([0.01, 0.3, 0.52, 0.75, 0.99])


def is_count(theirs):
    return hasattr(theirs.dist, "pmf")


@cases
def test_functions_and_moments_match_scipy(name, arguments, theirs, precision):
    @jax.jit
    def evaluate(d):
        cdf, quantiles = d.cdf(np.r_[POINTS, ENDS]), d.icdf(PROBABILITIES)
        return cdf, d.log_prob(POINTS), quantiles, d.log_mass(0.25, 2.5), d.mean, d.variance

    expected = (
        np.r_[theirs.cdf(POINTS), 0, 0, theirs.cdf(0), 1, 1, np.nan],
        (theirs.logpmf if is_count(theirs) else theirs.logpdf)(POINTS),
        theirs.ppf(PROBABILITIES),
        np.log(theirs.cdf(2.5) - theirs.cdf(0.25)),
        *theirs.stats(),
    )
    ours = getattr(distributions, name)(**arguments)
    for found, exact in zip(evaluate(ours), expected, strict=True):
        assert found.dtype == precision
        np.testing.assert_allclose(found, exact, 5e-5 if precision == "float32" else 1e-10, 1e-37)


@cases
def test_arguments_and_their_order_are_numpyros(name, arguments, theirs):
    named = {key: arguments[key] for key in arguments.keys() & {"logits"}}
    placed = [value for key, value in arguments.items() if key not in named]
    ours, numpyros = (getattr(each, name) for each in (distributions, numpyro.distributions))
    np.testing.assert_allclose(ours(*placed, **named).mean, numpyros(**arguments).mean, 1e-5)
    np.testing.assert_allclose(
        ours(**arguments).variance, numpyros(*placed, **named).variance, 1e-5
    )


@cases
@pytest.mark.long
def test_samples_follow_the_distribution(name, arguments, theirs, precision):
    ours = getattr(distributions, name)(**arguments)
    samples = jax.jit(lambda d, key: d.sample(key, (50_000,)))(ours, jax.random.key(0))
    assert samples.dtype == precision
    levels = theirs.cdf(np.asarray(samples, float))
    if is_count(theirs):
        levels -= np.random.default_rng(0).random(len(levels)) * theirs.pmf(samples)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3 / len(CASES)


def test_logits_keep_their_digits_and_gradients_far_out_and_at_zero():
    def log_prob(logit):
        return distributions.Bernoulli(logits=logit).log_prob(1.0)

    logits = np.array([-200.0, -30.0, 0.0, 30.0])
    values, slopes = jax.vmap(jax.value_and_grad(log_prob))(logits)
    np.testing.assert_allclose(values, special.log_expit(logits), 1e-5)
    np.testing.assert_allclose(slopes, special.expit(-logits), 1e-5)
    assert jax.grad(jax.grad(log_prob))(0.0) == pytest.approx(-0.25)


def test_large_counts_keep_their_digits():
    rare = distributions.Binomial(1e6, 1e-5)
    assert rare.log_prob(12.0) == pytest.approx(stats.binom.logpmf(12, 1e6, 1e-5), abs=1e-3)
    assert rare.cdf(12.0) == pytest.approx(stats.binom.cdf(12, 1e6, 1e-5), abs=1e-4)
    draws = np.asarray(distributions.Poisson(1e10).sample(jax.random.key(0), (4000,)), float)
    assert abs(draws.mean() - 1e10) < 4 * 1e5 / 4000**0.5
    assert draws.std() == pytest.approx(1e5, rel=4 / 8000**0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: distributions.Bernoulli(), "either probs= or logits="),
        (lambda: distributions.Binomial(3, 0.5, 0.0), "either probs= or logits="),
        (lambda: distributions.Bernoulli(1.5), "probs from 0 to 1; or give logits="),
        (lambda: distributions.Binomial(2.5, 0.5), "whole total_count"),
        (lambda: distributions.NegativeBinomial2(-1.0, 2.0), "mean and concentration above 0"),
        (lambda: distributions.Beta(1.0, 0.0), "concentration0 above 0"),
        (lambda: dp.weights.Dirichlet(distributions.Poisson(2.0)), "must be continuous"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_counts_serve_as_a_base_measure():
    process = dp.DirichletProcess(distributions.Poisson(2.0), 3.0).update(np.array([0.0, 5.0]))
    assert process.cdf(2.0) == pytest.approx((3 * stats.poisson.cdf(2, 2) + 1) / 5, 1e-5)
    assert process.quantile(0.5) == 2
