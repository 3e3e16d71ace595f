"""One layer of thresholded fields: the prior of its threshold, and its probit regression.

A layer's stick is a threshold b and then normals e. It takes a row that reaches it if that row's
margin, `stick @ design` plus a unit normal, is positive. Shapes have L layers, N rows and S = 1 + M
numbers in a stick.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, ndtri

from dpjax.core.fields import JITTER
from dpjax.core.numerics import epsilon
from dpjax.core.triangles import cholesky, packing, solve_lower
from dpjax.weights.dependent import draw_sticks


def normal_cdf(value: Array) -> Array:
    """As `ndtr`, which takes twice as long since it also evaluates `erf`."""
    return erfc(-value / math.sqrt(2)) / 2


def log_normal_tails(value: Array) -> tuple[Array, Array]:
    """log Phi(value) and log Phi(-value), in far less code than two calls of `log_ndtr`."""
    tail, square = normal_cdf(-jnp.abs(value)), jnp.maximum(value**2, _far() ** 2)
    series = -(square + jnp.log(2 * math.pi * square)) / 2 - (1 - 2.5 / square) / square
    near = jnp.abs(value) < _far()
    # The inner choice keeps gradients finite where the tail underflows.
    small, large = jnp.where(near, jnp.log(jnp.where(near, tail, 1)), series), jnp.log1p(-tail)
    return jnp.where(value < 0, small, large), jnp.where(value < 0, large, small)


def sample_thresholds(key: Array, taken: Array, passed: Array) -> Array:
    """Thresholds b with Phi(b) ~ Beta(taken, passed), even where Phi(b) rounds to 0 or 1."""
    logits = jnp.clip(draw_sticks(key, taken, passed), -1e8, 1e8)
    log_tail = jax.nn.log_sigmoid(-jnp.abs(logits))
    square = leading = -2 * log_tail
    for _ in range(3):
        square = leading - jnp.log(2 * math.pi * square) - 2 / square
    size = jnp.where(leading < _far() ** 2, -ndtri(jnp.exp(log_tail)), jnp.sqrt(square))
    return jnp.sign(logits) * size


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


def positive_normal(uniforms: Array, mean: Array) -> Array:
    """Draws of N(mean, 1) given that they are positive, from open uniforms, for any mean."""
    near = mean - ndtri(uniforms * normal_cdf(jnp.maximum(mean, -_far())))
    # Far out, the hazard is linear in the draw to within mean ** -4.
    hazard, exponential = -mean - 1 / mean, -jnp.log(uniforms)
    far = 2 * exponential / (jnp.sqrt(hazard**2 + 2 * exponential) + hazard)
    return jnp.maximum(jnp.where(mean > -_far(), near, far), 0)


class Regression(NamedTuple):
    """Each layer's stick given its margins, as if its whole prior were unit normal.

    Attributes:
        root: the precision's Cholesky factor [L, S, S], in reverse so that the threshold is last.
        mean: shape [L, S].
        misfit: -2 log p(margins), less a constant and the log determinant, shape [L].
    """

    root: Array
    mean: Array
    misfit: Array

    @classmethod
    def of(cls, design: Array, margins: Array, reached: Array) -> "Regression":
        """From a design [S, N], and margins [L, N] that count only where `reached`."""
        size, backward = len(design), design[::-1]
        margins = jnp.where(reached, margins, 0)
        first, second, places = packing(size)
        pairs = backward[first] * backward[second]
        gram = jnp.matmul(pairs, reached.T.astype(float), precision="highest").T[:, places]
        # A smooth field is collinear with the threshold, and rounding must not outweigh the prior.
        root = cholesky(gram + jnp.eye(size) * (1 + 4 * epsilon() * gram))
        cross = jnp.matmul(margins, backward.T, precision="highest")
        mean = _unwhiten(root, solve_lower(root, cross))
        # Residuals keep the digits that a difference of sums of squares would lose.
        residuals = jnp.where(reached, margins - mean_margins(mean, design), 0)
        return cls(root, mean, jnp.sum(residuals**2, axis=1) + jnp.sum(mean**2, axis=1))

    @property
    def log_evidence(self) -> Array:
        return -self.misfit / 2 - jnp.log(jnp.diagonal(self.root, axis1=1, axis2=2)).sum(1)

    @property
    def spread(self) -> Array:
        """The thresholds' standard deviations [L], with the normals integrated out."""
        return 1 / self.root[:, -1, -1]

    def scores(self, sticks: Array) -> Array:
        """The inverse of `mean + deviations(scores)`."""
        return jnp.sum(self.root * (sticks - self.mean)[:, ::-1, None], axis=1)[:, ::-1]

    def deviations(self, scores: Array) -> Array:
        """From the mean, for unit normal scores [L, S]; the first alone sets the threshold."""
        return _unwhiten(self.root, scores[:, ::-1])


def _unwhiten(root: Array, values: Array) -> Array:
    return solve_lower(root, values, transposed=True)[:, ::-1]


def _far() -> float:
    """Beyond this many standard deviations, a small part of the normal's tail would underflow."""
    return 11.0 if epsilon() > 1e-10 else 36.0
