"""Old rows, kept as the sums of small groups that still move between clusters as one.

The idea is that of Gomes, Welling and Perona (2008). It lets a cluster split long after its rows
have gone, so that the order of a stream hardly matters.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree
from dpjax.core.special import matmul
from dpjax.data.rows import Rows

_APART, _FARTHEST, _LEAST_EMPHASIS = 1e12, 1e8, 0.1


def ratio(values: Array, totals: Array) -> Array:
    """0 where the total is."""
    return jnp.where(totals > 0, values / jnp.where(totals > 0, totals, 1), 0)


class Clumps(Pytree):
    """U groups of rows. Every field is a sum over the rows, weighted by what is left of each.

    Attributes:
        totals: the size and the sufficient statistics, shape [U, 1 + S].
        sums: of the rows' numbers, shape [U, F].
        present: how many of those were not missing.
        recent: the size if rows faded twice as fast, shape [U].
    """

    totals: Array
    sums: Array
    present: Array
    recent: Array

    @classmethod
    def of(cls, components: Any, rows: Rows) -> Self:
        """One for each row."""
        table, mask = rows.as_table(), rows.mask[:, None]
        totals = jax.vmap(components.row_statistics)(rows.y, rows.x)
        present = mask & ~jnp.isnan(table)
        sums = jnp.where(present, table, 0)
        return cls(jnp.where(mask, totals, 0), sums, real(present), real(rows.mask))

    @property
    def sizes(self) -> Array:
        return self.totals[:, 0]

    def scaled(self, factors: Array) -> Self:
        return jax.tree.map(lambda leaf: (leaf.T * factors).T, self)

    def centres(self, shares: Array) -> Array:
        """The mean row [K, F] of clusters with these `shares` [K, U]; NaN if they have none."""
        present = matmul(shares, self.present)
        return jnp.where(present > 0, ratio(matmul(shares, self.sums), present), jnp.nan)

    def offsets(self, centres: Array) -> Array:
        """Each one's mean less its entry of `centres` [..., U, F]; 0 where either is missing."""
        return jnp.where(self.present > 0, jnp.nan_to_num(self._means - centres), 0)

    @property
    def _means(self) -> Array:
        return ratio(self.sums, self.present)


def regrouped(key: Array, units: Clumps, shares: Array, room: int) -> Array:
    """A place [U] below `room` for each of `units`: first that many old clumps, and then rows.

    A few rows seed new clumps, and the others join their nearest. Then the clumps that lose least
    by it are merged. Only those of one cluster, and with like `shares` [K, U], come together.
    """
    labels = jnp.where(units.sizes > 0, shares.argmax(0), -1)
    points = _coordinates(units, shares, labels)

    def from_rows(others: Any) -> Array:
        return _distances(points[room:], labels[room:], points[others], labels[others])

    seeds = room + _seeds(key, from_rows(slice(room)).min(1), labels[room:], len(shares), room)
    # The first seeds get places beyond the room, and the next ones those that are empty.
    is_empty, spare = labels[:room] < 0, min(len(shares), len(seeds))
    turns = jnp.minimum(spare + jnp.cumsum(is_empty) - 1, len(seeds) - 1)
    centres = jnp.concatenate([jnp.where(is_empty, seeds[turns], jnp.arange(room)), seeds[:spare]])
    places = jnp.concatenate([jnp.arange(room), from_rows(centres).argmin(1)])
    labels = labels[centres]
    weighted = jnp.pad(points, ((0, 0), (1, 0)), constant_values=1) * units.sizes[:, None]
    return _merged(jax.ops.segment_sum(weighted, places, len(labels)), labels, room)[places]


def telling_scales(units: Clumps, members: Array, offsets: Array) -> Array:
    """Factors [..., F] under which a cluster spreads most in the columns that look bimodal.

    Else columns of mere noise would hide two clusters that differ in one. The measure is Sarle's
    coefficient, which is 1/3 for a normal and 1 for two points. Raw rows show it best.

    Args:
        members: each clump's share in the cluster or clusters, shape [..., U].
        offsets: the clumps' from their cluster's centre, shape [U, F].
    """
    weights = members * units.sizes / jnp.maximum(units.sizes, 1) ** 2
    weights = ratio(weights, weights.sum(-1, keepdims=True))
    bounded = jnp.clip(offsets, -_FARTHEST, _FARTHEST)
    second, third, fourth = (matmul(weights, bounded**power) for power in (2, 3, 4))
    bimodality = ratio(ratio(third, second) * third + second**2, fourth)
    emphasis = jnp.clip(bimodality - 1 / 3, _LEAST_EMPHASIS, 1)
    return ratio(emphasis, jnp.sqrt(second * jnp.sum(emphasis**2, -1, keepdims=True)))


def _coordinates(units: Clumps, shares: Array, labels: Array) -> Array:
    """Where each lies within its own cluster, whose spread is then 1; and how it is shared."""
    members = real(labels == jnp.arange(len(shares))[:, None])
    offsets = units.offsets(units.centres(members)[labels])
    standard = offsets * telling_scales(units, members, offsets)[labels]
    return jnp.concatenate([jnp.clip(standard, -1e3, 1e3), jnp.sqrt(shares.T)], axis=1)


def _distances(points: Array, labels: Array, others: Array, other_labels: Array) -> Array:
    """Squared ones [N, M]; huge between clusters."""
    squares = (points**2).sum(1)[:, None] + (others**2).sum(1) - 2 * matmul(points, others.T)
    return jnp.where(labels[:, None] == other_labels, jnp.maximum(squares, 0), _APART)


def _seeds(key: Array, distances: Array, labels: Array, capacity: int, most: int) -> Array:
    """Rows far from every clump, first among them one of each cluster that has new rows."""
    priorities = jnp.log(distances + 1e-6) + jax.random.gumbel(key, distances.shape)
    firsts = jnp.where(labels == jnp.arange(capacity)[:, None], priorities, -jnp.inf).argmax(1)
    is_first = firsts[labels] == jnp.arange(len(labels))
    priorities = jnp.where(labels >= 0, priorities + 100 * is_first, -jnp.inf)
    return lax.top_k(priorities, min(most, len(labels)))[1]


def _merged(sums: Array, labels: Array, room: int) -> Array:
    """Places [P] below `room`, by Ward's rule, from sizes and sums of points [P, 1 + F]."""
    indices = jnp.arange(len(sums))

    def excess(carry: tuple[Array, Array]) -> Array:
        return jnp.sum(carry[0][:, 0] > 0) - room

    def merge(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        sums, places = carry
        sizes, points = sums[:, 0], ratio(sums[:, 1:], sums[:, :1])
        costs = _distances(points, labels, points, labels) / (1 / sizes + 1 / sizes[:, None])
        is_pair = (sizes > 0) & (sizes[:, None] > 0) & (indices != indices[:, None])
        costs = jnp.where(is_pair, costs, jnp.inf)
        partners, least = costs.argmin(1), costs.min(1)
        # Pairs that choose each other can all merge at once. The cheapest always may.
        is_mutual = (partners[partners] == indices) & (partners < indices)
        best = least.argmin()
        is_beside = (indices == partners[best]) | (partners == best)
        least = jnp.where((is_mutual & ~is_beside) | (indices == best), least, jnp.inf)
        leaves = (jnp.argsort(jnp.argsort(least)) < excess(carry)) & (least < jnp.inf)
        targets = jnp.where(leaves, partners, indices)
        return jax.ops.segment_sum(sums, targets, len(sums)), targets[places]

    def may_merge(carry: tuple[Array, Array]) -> Array:
        return (excess(carry) > 0) & jnp.isfinite(carry[0]).all()

    sums, places = lax.while_loop(may_merge, merge, (sums, indices))
    return jnp.clip(jnp.cumsum(sums[:, 0] > 0) - 1, 0, room - 1)[places]
