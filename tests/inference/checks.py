"""The two checks that every sampler with dependent weights must pass."""

import jax
import numpy as np

from dpjax import Mixture, components, testing
from dpjax.inference import Blocked

KEY = jax.random.key(0)
Y = np.array([-1.0, 0.0, 2.5])


def matches_enumeration(weights, x, capacity, sampler=None, num_sweeps=400):
    """`sampler` replaces the weights in the chains alone, which is how to plant a bug."""
    model = Mixture(weights, components.Normal(0.0, 0.5, 3.0, 2.0))
    # So many draws put the reference's error near a third of the chains'.
    exact = testing.simulated_partitions(KEY, model, Y, x, capacity=capacity, num_draws=1_000_000)
    model = model.replace(weights=sampler or weights)
    return testing.check_enumeration(
        KEY, model, Blocked(capacity), Y, x, exact=exact, num_sweeps=num_sweeps
    )


def preserves_the_joint(weights, x, capacity, atoms=None):
    model = Mixture(weights, atoms or components.Normal(0.0, 0.5, 3.0, 2.0))
    scores = testing.check_joint(KEY, model, Blocked(capacity), len(x), x)
    assert scores.keys() >= weights.priors.keys()
    return scores
