"""A first partition, from the data's geometry alone."""

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.rows import Rows


def seed_labels(uniforms: Array, rows: Rows) -> Array:
    """Labels [N] of the nearest of `len(uniforms)` seeds, spread out as in k-means++.

    Seeds are drawn in proportion to distance, not its square, so outliers do not take them all.
    """
    leaves = [leaf.reshape(len(rows), -1) for leaf in jax.tree.leaves((rows.y, rows.x))]
    table = jnp.nan_to_num(jnp.concatenate(leaves, axis=1, dtype=float))
    spread = jnp.abs(table - table.mean(0)).mean(0)
    table = table / jnp.where(spread > 0, spread, 1)

    def add(seed: Array, nearest: tuple[Array, Array]) -> tuple[Array, Array]:
        distances, labels = nearest
        through = jnp.cumsum(jnp.where(seed == 0, 1, distances) * rows.mask)
        chosen = table[jnp.sum(through < uniforms[seed] * through[-1])]
        new = jnp.sqrt(((table - chosen) ** 2).sum(1))
        return jnp.minimum(new, distances), jnp.where(
            new < distances, seed.astype(jnp.int32), labels
        )

    start = jnp.full(len(rows), jnp.inf, float), jnp.zeros(len(rows), jnp.int32)
    _, labels = jax.lax.fori_loop(jnp.int32(0), jnp.int32(len(uniforms)), add, start)
    return jnp.where(rows.mask, labels, -1)
