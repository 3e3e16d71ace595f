"""One layer of thresholded fields: the prior of its threshold, and its probit regression.

A layer's stick is a threshold b and then normals e. It takes a row that reaches it if that row's
margin, `stick @ design` plus a unit normal, is positive. Shapes have L layers, N rows and S = 1 + M
numbers in a stick.
"""

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.fields import JITTER
from dpjax.core.normal import log_normal_tails, tail_distance
from dpjax.core.sticks import draw_sticks


def sample_thresholds(key: Array, taken: Array, passed: Array) -> Array:
    """Thresholds b with Phi(b) ~ Beta(taken, passed), even where Phi(b) rounds to 0 or 1."""
    logits = jnp.clip(draw_sticks(key, taken, passed), -1e8, 1e8)
    return jnp.sign(logits) * tail_distance(jax.nn.log_sigmoid(-jnp.abs(logits)))


def log_threshold_tilt(threshold: Array, taken: Array, passed: Array) -> Array:
    """The log prior of such a threshold over the unit normal's, less -log B(taken, passed)."""
    below, above = log_normal_tails(threshold)
    return (taken - 1) * below + (passed - 1) * above


def probit_design(features: Array, nugget: Array) -> Array:
    """(1, -f) / s, shape [S] or [S, N], for a `Basis`'s features [M] or [M, N].

    The field is f'e plus independent noise of variance s^2 = 1 - |f|^2: the nugget, and whatever
    the low rank leaves out.
    """
    # With a sum and a concatenation here, XLA's CPU backend makes one kernel, 20 times as slow.
    kept = jnp.matmul(jnp.ones(len(features)), features**2, precision="highest")
    first = [(1, 0)] + [(0, 0)] * (features.ndim - 1)
    columns = jnp.pad(-jnp.sqrt(1 - nugget) * features, first, constant_values=1)
    return columns / jnp.sqrt(nugget + (1 - nugget) * jnp.maximum(1 - kept, JITTER))


def layer_signs(labels: Array, num_layers: int) -> Array:
    """Shape [L, N]: 1 where a layer took a row, -1 where it passed it on, and otherwise 0."""
    layers = jnp.arange(num_layers, dtype=labels.dtype)[:, None]
    return (labels == layers).astype(float) - (labels > layers).astype(float)


def mean_margins(sticks: Array, design: Array) -> Array:
    """Shape [L, N]. A layer's likelihood is the product of Phi(sign * mean) over its rows."""
    return jnp.matmul(sticks, design, precision="highest")
