"""The moves on overlapping normal clusters, which `Blocked` makes only on many rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpjax import Mixture, components, testing, weights
from dpjax.distributions import Gamma, Uniform
from dpjax.inference import Sweep
from dpjax.moves import AtomUpdate, PairMoves, WeightUpdate
from dpjax.moves.pairs import _parted, _pooled

KEY = jax.random.key(0)


# So many proposals that they, not the Gibbs steps, settle the weights and atoms.
SWEEP = Sweep([PairMoves(32), WeightUpdate(), AtomUpdate()], 48)


class LostJacobian(components.Normal):
    """At `slip` 1, the moves treat a variance as if it were its log."""

    slip: Any = 0.0

    def log_prior(self, atom):
        return super().log_prior(atom) - self.slip * jnp.log(atom["variance"])


def test_a_pair_keeps_its_moments_and_its_contrast():
    contrasts = np.random.default_rng(0).normal(size=(50, 3)) * [3.0, 0.5, 1.0]
    pairs = jax.jit(jax.vmap(lambda each: _parted(-1.0, 4.0, 2.0, each)))(contrasts)
    log_weights, means, variances = np.asarray(pairs, float)
    shares = np.exp(log_weights + 1)
    moments = [(shares * each).sum(1) for each in (1, means, variances + (means - 4) ** 2)]
    np.testing.assert_allclose(np.transpose(moments), [[1, 4, 2]] * 50, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.vmap(_pooled))(pairs)[2], contrasts, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("urn", [weights.PitmanYor(0.5, 0.25), weights.Normalized(1.0, 0.2)])
def test_the_sampler_matches_enumeration(urn):
    model = Mixture(urn, components.Normal(0.0, 0.5, 3.0, 2.0))
    testing.check_enumeration(KEY, model, SWEEP, [-1.0, 0.0, 2.5, 0.5], num_sweeps=200)


def test_the_joint_test_passes_and_catches_a_planted_bug():
    def check(slip):
        urn = weights.PitmanYor(Gamma(3.0, 3.0), Uniform(0.0, 0.25))
        model = Mixture(urn, LostJacobian(0.0, 0.5, 3.0, 2.0, slip))
        return testing.check_joint(KEY, model, SWEEP, 8, num_chains=256, num_sweeps=40)

    assert check(0.0).keys() >= {"discount", "weight", "atom.variance"}
    with pytest.raises(AssertionError, match="wrong about the joint distribution"):
        check(1.0)
