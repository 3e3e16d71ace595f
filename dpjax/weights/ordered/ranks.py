"""Ranking sticks row by row without sorting.

A stick has a rank at each row, and the lower goes first. Ranks are real numbers: up to 1 for points
in the window, from `TAIL` to `TAIL + 1` behind it, then `LAST` for the last component, and `LATE`
for a point that has not yet arrived. Ties go to the lower component.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.pytree import Pytree
from dpjax.distributions.learnable import Values
from dpjax.weights.dependent import LOG_FLOOR

TAIL, LAST, LATE = 2.0, 4.0, 5.0

_BLOCK = 8


class OrderedState(Pytree):
    """The learned `values`, and K - 1 sticks.

    Attributes:
        inside: which sticks are points in the window, shape [K - 1]. The others form the tail.
        spots: each point as a share of the way from `low` to `high`, shape [K - 1, D]. The tail is
            in the order of the first coordinate.
        logits: of each stick's V, shape [K - 1].
    """

    values: Values
    inside: Array
    spots: Array
    logits: Array

    def moved(self, index: Array, inside: Array, spot: Array) -> "OrderedState":
        own = jnp.arange(len(self.inside)) == index
        return self.replace(
            inside=jnp.where(own, inside, self.inside),
            spots=jnp.where(own[:, None], spot, self.spots),
        )


def ahead(rank: Array, index: Any, other_rank: Array, other_index: Any) -> Array:
    # Positive floats are in the order of their bits, on which a tie is broken by one subtraction.
    whole = f"int{8 * rank.dtype.itemsize}"
    return rank.view(whole) - (index < other_index) < other_rank.view(whole)


def log_left(logits: Array) -> Array:
    """log(1 - V). The floor lets a stick be taken out of a sum again."""
    return jnp.maximum(jax.nn.log_sigmoid(-logits), LOG_FLOOR)


def sum_ahead(ranks: Array, terms: Array, wanted: Any = slice(None)) -> Array:
    """For the `wanted` of one row's `ranks` [K], the sum of the `terms` [K] of the sticks ahead."""
    indices = jnp.arange(len(terms), dtype=jnp.int32)
    wanted_ranks, wanted_indices = ranks[wanted], indices[wanted]

    def blocks(array: Array) -> Array:
        return jnp.pad(array, (0, -len(array) % _BLOCK)).reshape(-1, _BLOCK)

    # Written out a block at a time this is one vectorized kernel, and never holds K x K x N.
    # The total is kept in reverse, since a kernel that wrote over what it reads would not be.
    def add(total: Array, block: Any) -> tuple[Array, None]:
        total = total[::-1]
        for rank, index, term in zip(*block, strict=True):
            total += jnp.where(ahead(rank, index, wanted_ranks, wanted_indices), term, 0)
        return total[::-1], None

    items = blocks(ranks), blocks(indices), blocks(terms)
    return lax.scan(add, jnp.zeros_like(wanted_ranks), items)[0][::-1]
