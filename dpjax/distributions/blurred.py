"""A smoothed set of points."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.distributions.base import Distribution


class Blurred(Distribution):
    """One of the `points` [M, D] at random, plus normal noise with standard deviation `spread`."""

    points: Any
    spread: Any

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        pick_key, noise_key = jax.random.split(key)
        picks = jax.random.uniform(pick_key, sample_shape) * len(self.points)
        centres = real(self.points)[picks.astype(int)]
        return centres + self.spread * jax.random.normal(noise_key, centres.shape)

    def log_prob(self, value: ArrayLike) -> Array:
        (count, size), offsets = self.points.shape, real(value)[..., None, :] - self.points
        log_kernels = -jnp.sum((offsets / self.spread) ** 2, axis=-1) / 2
        log_volume = size * jnp.log(math.sqrt(2 * math.pi) * self.spread)
        return logsumexp(log_kernels, axis=-1) - math.log(count) - log_volume
