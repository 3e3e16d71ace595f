"""The number of tables that a Chinese restaurant's customers occupy (Antoniak 1974)."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.variates import open_uniform


def draw_tables(key: Array, counts: Array, concentration: ArrayLike, most: int) -> Array:
    """The tables of each restaurant, as integers in the shape of `counts`.

    The customer who finds i others opens one with probability concentration / (concentration + i).
    The cost is one step a customer, however unequal the counts.

    Args:
        counts: each restaurant's customers, in any shape.
        concentration: broadcast against `counts`. A first customer opens a table even at 0.
        most: a static bound on the sum of `counts`. If the sum passes it, every result is -1.
    """
    sizes = jnp.ravel(counts).astype(jnp.int32)
    ends = jnp.cumsum(sizes, dtype=jnp.int32)
    # The customers stand in one line, restaurant after restaurant; spare places are in none.
    restaurants = jnp.cumsum(jnp.zeros(most, jnp.int32).at[ends].add(1, mode="drop"))
    earlier = jnp.arange(most) - (ends - sizes)[restaurants]
    weight = jnp.broadcast_to(concentration, jnp.shape(counts)).ravel()[restaurants]
    opens = (earlier == 0) | (open_uniform(key, (most,)) * (weight + earlier) < weight)
    tables = jax.ops.segment_sum(opens.astype(jnp.int32), restaurants, len(sizes))
    return jnp.where(ends[-1] <= most, tables, -1).reshape(jnp.shape(counts))
