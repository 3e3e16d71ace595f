"""A NumPyro distribution for a stick's logit. Importing this module imports NumPyro."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from dpjax.core.sticks import log_logit_beta
from dpjax.core.variates import log_gamma


class LogitBeta(Distribution):
    """The law of logit V, for V ~ Beta(taken, left). V itself would round to 1 in float32."""

    arg_constraints = {"taken": constraints.positive, "left": constraints.positive}  # noqa: RUF012
    support = constraints.real

    def __init__(self, taken: Array, left: Array, *, validate_args: bool | None = None) -> None:
        self.taken, self.left = jnp.broadcast_arrays(taken, left)
        super().__init__(self.taken.shape, validate_args=validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shapes = [
            jnp.broadcast_to(each, self.shape(sample_shape)) for each in (self.taken, self.left)
        ]
        taken, left = log_gamma(key, jnp.stack(shapes))
        return taken - left

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return log_logit_beta(value, self.taken, self.left)
