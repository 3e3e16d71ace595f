"""Binomial draws for arrays of mostly small counts, where `jax.random`'s are slow on the CPU."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import epsilon, real
from dpjax.core.variates import open_uniform

_PIECE_MEAN = 40
"""Counts are cut into pieces with this mean, so that the probability of none cannot underflow."""


def thin(key: Array, counts: Array, log_survival: Array) -> Array:
    """How many of each of `counts` survive, by inverting the law of the rarer outcome."""
    kept, lost = jnp.exp(log_survival), -jnp.expm1(log_survival)
    chance = jnp.minimum(kept, lost)
    odds = chance / (1 - chance)
    most = jnp.where(chance > 1e-6, _PIECE_MEAN / chance, 2**25).astype(counts.dtype)

    def piece(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, left, found = carry
        trials = real(jnp.minimum(left, most))

        def climb(carry: Any) -> Any:
            level, excess, mass, found = carry
            for _ in range(4):
                found += excess > 0
                mass *= odds * (trials - level) / (level + 1)
                level += 1
                # Rounding can leave the masses short of 1, and the search must end in the tail.
                spent = (mass < epsilon() / 16) & (level > trials * chance)
                excess = jnp.where(spent | (level >= trials), 0, excess - mass)
            return level, excess, mass, found

        mass = jnp.exp(trials * jnp.log1p(-chance))
        excess = open_uniform(jax.random.fold_in(key, index), counts.shape) - mass
        start = real(0), excess, mass, found
        found = lax.while_loop(lambda carry: max_over_lanes(carry[1] > 0), climb, start)[3]
        return index + 1, left - jnp.minimum(left, most), found

    start = jnp.int32(0), counts, jnp.zeros_like(counts)
    rare = lax.while_loop(lambda carry: max_over_lanes(carry[1] > 0), piece, start)[2]
    return jnp.where(kept < lost, rare, counts - rare)
