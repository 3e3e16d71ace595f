"""Expectation propagation for one layer, given which points it took and passed (Minka 2001).

The layer is a probit regression on a threshold and some normals. There is a site for each point's
margin, and a last one for the threshold's prior over a unit normal.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import betaln, logsumexp

from dpjax.core.normal import log_normal_tails
from dpjax.core.numerics import real
from dpjax.weights.probit_layers import log_threshold_tilt

_GRID = np.linspace(-10, 10, 201)
_DAMPING, _MOST_ROUNDS = 0.7, 60


class Layer(NamedTuple):
    """A layer's approximate posterior.

    Attributes:
        sites: their precisions, and precisions times means, shape [2, N + 1].
        scores: z [N], where Phi(z) is the chance of taking a point, given all the other points.
        log_evidence: of the signs.
    """

    sites: Any
    scores: Any
    log_evidence: Any


def propagate(
    design: Array, signs: Array, sites: Array, taken: Array, passed: Array, tolerance: Array
) -> Layer:
    """Damped parallel updates from `sites`, until the log evidence changes by under `tolerance`.

    Args:
        design: shape [S, N].
        signs: 1 for a point that the layer took, -1 for one that it passed, and otherwise 0.
        taken, passed: the parameters of its stick's Beta prior.
    """
    identity, signs = jnp.eye(len(design), dtype=float), real(signs)
    columns, active = jnp.column_stack([design, identity[0]]), jnp.append(signs != 0, True)

    def update(carry: tuple[Layer, Array, Array]) -> tuple[Layer, Array, Array]:
        old, _, turn = carry
        precisions, shifts = old.sites
        gram = jnp.matmul(columns * precisions, columns.T, precision="highest")
        root = jnp.linalg.cholesky(identity + gram)
        whitened = jnp.matmul(
            solve_triangular(root, identity, lower=True), columns, precision="highest"
        )
        centre = jnp.matmul(whitened, shifts, precision="highest")
        spreads = jnp.matmul(jnp.ones(len(design)), whitened**2, precision="highest")
        share = jnp.maximum(1 - precisions * spreads, 1e-4)
        means = (jnp.matmul(centre, whitened, precision="highest") - shifts * spreads) / share
        variances = spreads / share

        scores, by_point = _tilted_points(means[:-1], variances[:-1], signs)
        by_threshold = _tilted_threshold(means[-1], variances[-1], taken, passed)
        log_mass, slope, curvature = jnp.column_stack([by_point, by_threshold])
        own = 2 * shifts * means + shifts**2 * variances - precisions * means**2
        log_sites = jnp.where(active, log_mass - (own * share + jnp.log(share)) / 2, 0).sum()
        log_evidence = log_sites + jnp.sum(centre**2) / 2 - jnp.log(jnp.diagonal(root)).sum()
        wanted = jnp.stack([curvature, slope + curvature * means]) / (1 - curvature * variances)
        sites = jnp.where(active, old.sites + _DAMPING * (wanted - old.sites), 0)
        return (
            Layer(sites, scores, log_evidence),
            jnp.abs(log_evidence - old.log_evidence),
            turn + 1,
        )

    def unsettled(carry: tuple[Layer, Array, Array]) -> Array:
        return (carry[1] > tolerance) & (carry[2] < _MOST_ROUNDS)

    start = (
        Layer(jnp.where(active, sites, 0), 0 * signs, real(jnp.inf)),
        real(jnp.inf),
        jnp.int32(0),
    )
    return lax.while_loop(unsettled, update, start)[0]


def _tilted_points(means: Array, variances: Array, signs: Array) -> tuple[Array, Array]:
    """The scores; and the log normalizer, its slope in the mean, and minus its curvature [3, N]."""
    scale = lax.rsqrt(1 + variances)
    agreement = signs * means * scale
    log_mass = log_normal_tails(agreement)[0]
    hazard = jnp.exp(-(agreement**2) / 2 - log_mass) / np.sqrt(2 * np.pi).item()
    curvature = jnp.clip(hazard * (agreement + hazard), 0, 1) * scale**2
    return means * scale, jnp.stack([log_mass, signs * hazard * scale, curvature])


def _tilted_threshold(mean: Array, variance: Array, taken: Array, passed: Array) -> Array:
    """The same three for the threshold's site, by quadrature."""
    grid = real(_GRID)
    logs = log_threshold_tilt(mean + jnp.sqrt(variance) * grid, taken, passed) - grid**2 / 2
    shares = jnp.exp(logs - logsumexp(logs))
    shift = jnp.sum(shares * grid)
    log_mass = logsumexp(logs) - logsumexp(-(grid**2) / 2) - betaln(taken, passed)
    narrowing = 1 - jnp.sum(shares * (grid - shift) ** 2)
    return jnp.stack([log_mass, shift * lax.rsqrt(variance), narrowing / variance])
