"""The spatial samplers in a plane, against quadrature and the joint-distribution test."""

import math
import warnings

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax import Mixture, testing
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.inference import Blocked, Collapsed
from dpjax.moves import spatial
from dpjax.weights import Hexagons, SpatialGamma
from tests.inference.test_samplers import KnownVariance
from tests.inference.test_spatial_gamma import Slipping, joint_densities
from tests.weights.test_hexagons import plain_regions

KEY = jax.random.key(0)
long = pytest.mark.long

PLACES = np.array([[0.0, 0.0], [1.2, 0.4], [0.3, 1.9], [0.7, 0.9], [-2.0, 1.0], [900.0, 0.0]])
Y, AT = np.array([-1.0, 0.0, 2.5, 1.5]), np.array([0, 1, 1, 2])


def exact(weights, y, at):
    """p(partition, y) for rows at `PLACES[at]`, from the geometry alone."""

    def regions(weights, numbers):
        return plain_regions(weights.layout, weights.window, weights.mass, PLACES[numbers])

    return joint_densities(weights, y, at, regions)


@long
@pytest.mark.parametrize("method", [Blocked(32, 2), Collapsed(16)], ids=["blocked", "collapsed"])
def test_partitions_match_quadrature(method):
    weights = SpatialGamma(Hexagons(PLACES[:3], 0.8), 1.0, 2.5, 0.3)
    joint = exact(weights, Y, AT)
    shares = {labels: value / sum(joint.values()) for labels, value in joint.items()}
    model = Mixture(weights, KnownVariance())
    testing.check_enumeration(
        KEY, model, method, Y, PLACES[AT], exact=shares, num_chains=64, num_sweeps=200
    )


@long
def test_predictions_at_between_and_beyond_the_places_are_exact():
    weights, y, at = SpatialGamma(Hexagons(PLACES[:2], 0.5), 1.0, 2.0), Y[:3], AT[:3]
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        fit = dp.infer(KEY, Mixture(weights, KnownVariance()), y, PLACES[at], 32, 30, 200)
    y_new, at_new = np.tile([-1.0, 2.5], 5), np.repeat([0, 2, 3, 4, 5], 2)
    expected = [
        sum(exact(weights, np.append(y, value), np.append(at, place)).values())
        for value, place in zip(y_new, at_new, strict=True)
    ] / sum(exact(weights, y, at).values())
    chains = [jax.tree.map(lambda a, c=c: np.asarray(a)[c : c + 1], fit.draws) for c in range(32)]
    found = np.array([fit.replace(draws=each).density(y_new, PLACES[at_new]) for each in chains])
    # Far from the data there is no Monte Carlo error, and the quadrature's remains.
    errors = np.hypot(found.std(0, ddof=1) / math.sqrt(32), 5e-4 * expected)
    np.testing.assert_array_less(np.abs(found.mean(0) - expected), 4 * errors)


def test_the_joint_distribution_and_a_planted_bug(planting, monkeypatch):
    def slipping(key, weights, state, sizes, *rest, sound=spatial.stretch_jumps):
        """With `slip` at 1, a stretch counts one row too many in each cluster."""
        return sound(key, weights, state, sizes + weights.slip * (sizes > 0), *rest)

    monkeypatch.setattr(spatial, "stretch_jumps", slipping)
    x = PLACES[[3, 0, 1, 1, 2, 4, 4, 0]]
    values = Gamma(4.0, 5.0), LogNormal(0.7, 0.5), Uniform(0.0, 0.3)

    def check(slip):
        model = Mixture(Slipping(Hexagons(x, 1.0), *values, slip=slip), KnownVariance())
        return testing.check_joint(KEY, model, Blocked(40, 0), 8, x, num_chains=128, num_sweeps=30)

    assert check(0.0).keys() >= {"mass", "window", "discount"}
    if planting:
        with pytest.raises(AssertionError, match="wrong about the joint"):
            check(1.0)
