"""Credible intervals where atoms are not one plain sample each.

An atom of weight w has a gamma mass of mean w and variance w d. A plain sample's dispersion d is 1.
Importance weights and thinning change it, and with it the concentration that a summary enjoys.
"""

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import per_row
from dpjax.sequential.belief import Belief


def of_atoms(process: Belief) -> Array | None:
    """Shape [capacity], or None if all are 1."""
    if process._importance is None and process._thinning is None:
        return None
    own = jnp.ones_like(process.weights)
    if process._importance is not None:
        own = process._importance.dispersions
    return own if process._thinning is None else own + process._thinning


def mean_inflation(process: Belief, mean: Array, variance: Array) -> Array:
    """The factor on the variance of F's mean. Thinning has none, since it keeps the moments."""
    if process._importance is None:
        return jnp.ones_like(variance)
    gaps = process.atoms - mean
    excess = per_row(process.weights * (process._importance.dispersions - 1), gaps)
    scatter = process.concentration * variance
    return jnp.maximum(1 + (excess * gaps * gaps).sum(0) / jnp.where(scatter > 0, scatter, 1), 0)


def concentration_at(process: Belief, values: Array) -> Array:
    """That of a plain process with the same doubt about F at each of `values`."""
    dispersions = of_atoms(process)
    if dispersions is None:
        return process.concentration

    def at(value: Array) -> Array:
        below, from_base = process.atoms <= value, process.measure.mass_up_to(value)
        sides = jnp.stack([below, ~below]) * process.weights
        base = jnp.stack([from_base, process.measure.total - from_base])
        masses, variances = sides.sum(1) + base, (sides * dispersions).sum(1) + base
        ratios = jnp.where(masses > 0, variances / jnp.where(masses > 0, masses, 1), 1)
        return masses.sum() ** 2 / jnp.maximum((masses[::-1] * ratios).sum(), 1e-30)

    return lax.map(at, values.ravel()).reshape(values.shape)
