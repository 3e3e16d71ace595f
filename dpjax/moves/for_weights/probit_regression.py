"""A layer of probit sticks as a linear regression on its rows' latent margins.

Shapes have L layers, N rows and S numbers in a stick.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from dpjax.core.normal import far_tail, normal_cdf
from dpjax.core.numerics import epsilon
from dpjax.core.triangles import cholesky, packing, solve_lower
from dpjax.weights.probit_layers import mean_margins


def positive_normal(uniforms: Array, mean: Array) -> Array:
    """Draws of N(mean, 1) given that they are positive, from open uniforms, for any mean."""
    near = mean - ndtri(uniforms * normal_cdf(jnp.maximum(mean, -far_tail())))
    # Far out, the hazard is linear in the draw to within mean ** -4.
    hazard, exponential = -mean - 1 / mean, -jnp.log(uniforms)
    far = 2 * exponential / (jnp.sqrt(hazard**2 + 2 * exponential) + hazard)
    return jnp.maximum(jnp.where(mean > -far_tail(), near, far), 0)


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
