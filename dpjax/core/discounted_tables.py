"""Table counts in Pitman-Yor restaurants, for a discount that changes from call to call.

S(n, t) is the total weight of seating n customers at t tables. Its ratios S(n, t) / S(n, t - 1)
follow a recurrence of positive terms that is safe in float32 (Buntine and Hutter 2012). They are
made a block of columns at a time and only as far as needed, so no count is ever cut off.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import epsilon, real
from dpjax.core.special import log_rising
from dpjax.core.variates import open_uniform

_COLUMNS = 32


def draw_discounted_tables(
    key: Array, counts: Array, weights: Array, discount: Array, most: int
) -> Array:
    """For each of `counts` [C] up to `most`, t in proportion to S(count, t) weight ** t."""

    def visit(column: Array, ratios: Array, carry: Any) -> tuple[Any, Array]:
        # One pass: t replaces the choice with its share of the weight so far.
        tables, share = carry
        odds = share * weights * ratios
        share = odds / (1 + odds)
        taken = open_uniform(jax.random.fold_in(key, column), counts.shape) < share
        # Once a share is negligible, so is the weight of all the later columns together.
        return (jnp.where(taken, column, tables), share), share > epsilon() / 4

    start = jnp.minimum(counts, 1).astype(jnp.int32), jnp.ones(counts.shape, float)
    return _over_columns(visit, start, counts, discount, most)[0]


def log_seatings(counts: Array, tables: Array, discount: Array, most: int) -> Array:
    """log S(count, tables) - log (count - 1)! for each of `counts` [C] up to `most`; 0 for none."""

    def visit(column: Array, ratios: Array, totals: Array) -> tuple[Array, Array]:
        return totals + jnp.log(jnp.where(column <= tables, ratios, 1)), column < tables

    one_table = log_rising(jnp.maximum(counts, 1), -discount) - gammaln(1 - discount)
    return _over_columns(visit, jnp.where(counts > 1, one_table, 0), counts, discount, most)


def _over_columns(
    visit: Callable[[Array, Array, Any], tuple[Any, Array]],
    start: Any,
    counts: Array,
    discount: Array,
    most: int,
) -> Any:
    """Fold `visit` over t = 2, 3, ... and the counts' ratios at t, while it asks for more."""
    width, largest = min(most, _COLUMNS), max_over_lanes(counts).astype(jnp.int32)

    def block(outer: Any) -> Any:
        first, _, carry, edge = outer
        columns = first + jnp.arange(width)

        def next_row(count: Array, table: Array) -> Array:
            ratios = table[count]
            growth = 1 / jnp.append(edge[count], ratios[:-1]) + count - (columns - 1) * discount
            return table.at[count + 1].set((1 + (count - columns * discount) * ratios) / growth)

        table = lax.fori_loop(first - 1, largest, next_row, jnp.zeros((most + 1, width), float))

        def column(inner: Any) -> Any:
            carry, wanted = visit(inner[0], table[counts, inner[0] - first], inner[2])
            return inner[0] + 1, max_over_lanes(wanted), carry

        inner = lax.while_loop(
            lambda inner: inner[1] & (inner[0] < first + width), column, (first, True, carry)
        )
        return *inner, table[:, -1]

    edge = jnp.full(most + 1, real(jnp.inf))
    return lax.while_loop(lambda outer: outer[1], block, (jnp.int32(2), True, start, edge))[2]
