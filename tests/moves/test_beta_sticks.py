"""Weights with any Beta sticks, under every method, against the closed form of their labels."""

import collections
import itertools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import dpjax as dp
from dpjax import components, moves, testing, weights
from dpjax.distributions import Gamma
from dpjax.inference import Blocked, Collapsed, Slice, Sweep
from dpjax.moves.for_weights import beta_sticks
from dpjax.moves.weight_update import log_stick_likelihood
from tests.inference.test_samplers import KnownVariance

KEY, long = jax.random.key(0), pytest.mark.long
Y = np.array([-1.0, 0.0, 2.5, 0.7])


class Uneven(weights.BetaSticks):
    """Every third stick is small, so that sorting the clusters by size would be wrong."""

    scale: Any = 1.0
    domains: ClassVar = {"scale": (0.0, np.inf)}

    def stick_parameters(self, num_sticks):
        ranks = jnp.arange(num_sticks)
        return 0.4 + 1.5 * (ranks % 3), self.scale * (2.0 - ranks % 2)


def exact(capacity):
    """Each partition's posterior: a sum over the labels that give it."""
    a, b = (np.asarray(each, float) for each in Uneven().stick_parameters(capacity - 1))
    labels = np.array(list(itertools.product(range(capacity), repeat=len(Y))))
    taken = np.sum(labels[..., None] == np.arange(capacity - 1), axis=1)
    passed = np.sum(labels[..., None] > np.arange(capacity - 1), axis=1)
    priors = np.exp(np.sum(special.betaln(a + taken, b + passed) - special.betaln(a, b), axis=1))
    joint = collections.Counter()
    for mates, prior in zip(testing._first_mates(labels).tolist(), priors, strict=True):
        joint[tuple(mates)] += prior
    for mates in joint:
        joint[mates] *= stats.multivariate_normal(cov=np.eye(4) + np.equal.outer(mates, mates)).pdf(
            Y
        )
    return {mates: each / joint.total() for mates, each in joint.items()}


@pytest.mark.parametrize(
    "method",
    [
        Blocked(5, 1),
        Collapsed(5, 0),
        pytest.param(Blocked(5, 0), marks=long),
        pytest.param(Slice(20, 0), marks=long),
        pytest.param(Sweep([moves.SplitMerge()], 14), marks=long),
    ],
    ids=lambda method: type(method).__name__,
)
def test_chains_match_the_closed_form(method):
    model = dp.Mixture(Uneven(), KnownVariance())
    scores = testing.check_enumeration(KEY, model, method, Y, exact=exact(method.capacity))
    assert len(scores) == 15


@long
@pytest.mark.parametrize("method", [Blocked(6, 1), Collapsed(6), Slice(32)], ids=repr)
def test_the_joint_test_passes_and_catches_swaps_that_ignore_the_prior(method, monkeypatch):
    class Planted(Uneven):
        """A new class, so that the patch is not hidden by compiled code."""

    def check(kind):
        model = dp.Mixture(kind(Gamma(6.0, 6.0)), components.Poisson(2.0, 0.5))
        return testing.check_joint(KEY, model, method, 6)

    assert "scale" in check(Uneven)
    sound = beta_sticks._swapped
    monkeypatch.setattr(beta_sticks, "_swapped", lambda key, a, b, n: sound(key, 1 + 0 * a, b, n))
    with pytest.raises(AssertionError, match="wrong about the joint distribution"):
        check(Planted)


def test_swaps_keep_the_law_of_the_order_among_a_million_rows():
    a, b, sizes = np.array([0.5, 3.0]), np.array([3.5, 0.7]), np.array([600_000, 400_000, 0])

    def log_prior(first, second):
        return special.betaln(np.add(a, [first, second]), np.add(b, [second, 0])).sum()

    chance = special.expit(log_prior(*sizes[1::-1]) - log_prior(*sizes[:2]))
    swap = jax.vmap(lambda key: beta_sticks._swapped(key, *jnp.array([a, b]), jnp.array(sizes))[0])
    swapped = np.mean(jax.jit(swap)(jax.random.split(KEY, 20_000))[:, 0])
    assert 0.1 < chance < 0.9
    assert swapped == pytest.approx(chance, abs=4 * 0.5 / 20_000**0.5)


@long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.parametrize("method", [None, "collapsed", "slice", "variational"])
def test_every_method_finds_three_clusters(method):
    truth = np.arange(600) % 3
    y = np.random.default_rng(0).normal(8.0 * truth)
    model = dp.Mixture(Uneven(Gamma(2.0, 2.0)), components.Normal(8.0, 0.02, 3.0, 2.0))
    fit = dp.infer(KEY, model, y, None, 2, 200, 200, method=method)
    assert np.sort(np.bincount(fit.partition()))[-3:].min() > 190
    true = special.logsumexp(stats.norm.logpdf(y, [[0], [8], [16]]), axis=0) - np.log(3)
    # In sample, the gain over the truth is about half of the 8 parameters.
    assert np.sum(fit.log_prob(y) - true) == pytest.approx(4, abs=4 * np.sqrt(4))


def test_gradient_methods_take_them_too():
    density = dp.interop.log_density(dp.Mixture(Uneven(), components.Normal()), Y, capacity=4)
    assert np.isfinite(density(density.start(KEY)))


def test_bad_parameters_are_refused_when_the_weights_are_made():
    class Scalar(weights.BetaSticks):
        def stick_parameters(self, num_sticks):
            return 1.0, jnp.ones(num_sticks)

    class Falling(weights.BetaSticks):
        def stick_parameters(self, num_sticks):
            return jnp.ones(num_sticks), 9.0 - jnp.arange(num_sticks)

    with pytest.raises(ValueError, match=r"Scalar.stick_parameters.* shape \[num_sticks\]"):
        Scalar()
    with pytest.raises(ValueError, match="numbers above 0"):
        Falling()


def test_hyperparameters_see_a_million_rows_in_float32():
    taken, passed, scales = (
        np.array([6e5, 4e5, 3, 0]),
        np.array([4e5 + 3, 3, 0, 0]),
        [0.5, 0.6, 300],
    )
    found = [log_stick_likelihood(0.7, each, taken, passed) for each in scales]
    expected = [
        np.sum(special.betaln(0.7 + taken, b + passed) - special.betaln(0.7, b)) for b in scales
    ]
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=1e-4, atol=1e-3)


@long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.parametrize("prior", [Uneven(), weights.Dirichlet()], ids=["beta", "urn"])
def test_the_truncation_level_follows_clusters_that_only_splits_can_find(prior):
    random = np.random.default_rng(0)
    y = np.repeat(random.normal(0, 10, (12, 10)), 20, axis=0) + random.normal(size=(240, 10))
    model = dp.Mixture(prior, components.Normal(np.zeros(10), 0.01, 3.0, 3.0))
    fit = dp.infer(KEY, model, y, None, 2, 1000, 100, method=Blocked(6, 1))
    assert np.bincount(fit.partition()).tolist() == [20] * 12
    assert fit.method.capacity <= 64
