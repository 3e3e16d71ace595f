"""Stick-breaking in logs (Sethuraman 1994), since a stick itself rounds to 1 in float32."""

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.special import log_gamma_function, log_rising
from dpjax.core.variates import log_gamma


def log_stick_weights(log_taken: Array, log_left: Array) -> Array:
    """Log weights [K + 1] from log V and log(1 - V) of K sticks; the last is what they leave."""
    return jnp.pad(log_taken, (0, 1)) + jnp.pad(jnp.cumsum(log_left), (1, 0))


def split_logs(first: Array, second: Array) -> tuple[Array, Array]:
    """The logs of a Beta draw and its complement, from two log gamma draws."""
    return jax.nn.log_sigmoid(first - second), jax.nn.log_sigmoid(second - first)


def log_logit_beta(logits: Array, taken: Array, left: Array) -> Array:
    """The log density of logit V, for V ~ Beta(taken, left)."""
    kernel = taken * jax.nn.log_sigmoid(logits) + left * jax.nn.log_sigmoid(-logits)
    return kernel + log_rising(left, taken) - log_gamma_function(taken)


def draw_sticks(key: Array, taken: Array, passed: Array) -> Array:
    """The logits of sticks V ~ Beta(taken, passed); V itself would round to 1 in float32."""
    first, second = log_gamma(key, jnp.stack(jnp.broadcast_arrays(taken, passed)))
    return first - second
