"""A split-merge move with sequential allocation (Jain and Neal 2004; Dahl 2003), in blocks.

Two anchor rows propose to split their cluster, or to merge their two. The other members are
allocated in blocks that grow with the rows already placed. That is nearly as good a proposal as one
row at a time, in a few dozen steps, and its probability is known exactly.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from dpjax.core.lanes import max_over_lanes
from dpjax.core.special import log_rising
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.weights.seating import Seating

_CANDIDATES, _SHARPEST = 8, 100.0


def split_or_merge(key: Array, state: Any, model: Any, rows: Rows) -> Any:
    """The state with new labels, leaving the posterior of the partition invariant."""
    seating, labels = model.weights._seating(state.weights), state.labels
    discount, (lean_key, settle_key) = (
        seating.discount,
        jax.random.split(jax.random.fold_in(key, 1)),
    )
    components = model.components.given(state.component_values)
    uniforms = open_uniform(key, (len(rows) + _CANDIDATES + 4,))
    (shift, chance), count = uniforms[-2:], rows.count
    anchors = _anchors(seating, components, rows, uniforms[len(rows) : -2])
    components = components.with_origin(components.statistics_origin(rows.at(anchors[0])[0]))
    kept, parted = labels[anchors]
    splitting = kept == parted
    involved = ((labels == kept) | (labels == parted)).at[anchors].set(False)

    on_second = jnp.where(splitting, uniforms[: len(rows)], jnp.where(labels == parted, 0.0, 1.0))
    leanings = _leanings(lean_key, seating, rows, anchors)
    sides, totals, log_proposal = _allocate(
        components, discount, rows, anchors, *_scattered(involved, shift), on_second, leanings
    )
    sides = sides.at[anchors[1]].set(True)

    totals = jnp.concatenate([totals, totals.sum(0, keepdims=True)])
    evidence = jax.vmap(lambda total: components.log_marginal(components.unpack_statistics(total)))(
        totals
    )
    small, large = totals[:2, 0].min(), totals[:2, 0].max()
    sizes = cluster_sizes(labels, state.capacity)
    opening = seating.opening_weight(jnp.sum(sizes > 0) - ~splitting)
    log_prior = jnp.log(opening) - log_rising(large - discount, small)
    log_prior += gammaln(small - discount) - gammaln(1.0 - discount)
    log_prior += seating.log_split(
        jnp.stack([involved.at[anchors].set(True) & ~sides, sides]), rows.x
    )
    log_split = log_prior + (evidence[0] + evidence[1] - evidence[2]) - log_proposal

    # The last slot holds the leftover mass, so neither a split nor its reverse may need it.
    has_room = jnp.sum(sizes > 0) + splitting < state.capacity - seating.reserved
    accept = (
        (count > 1) & has_room & (jnp.log(chance) < jnp.where(splitting, log_split, -log_split))
    )
    target = jnp.where(splitting, jnp.argmin(sizes).astype(jnp.int32), kept)
    labels = jnp.where(accept & sides, target, labels)
    weights = seating.settled(settle_key, state.weights, labels, rows.x, labels[anchors])
    return state.replace(labels=labels, weights=weights)


def _anchors(seating: Seating, components: Any, rows: Rows, uniforms: Array) -> Array:
    """A random row, and the one most like it among a random number of others.

    Most pairs of rows lie in clusters that could never merge. This choice ignores the labels, so it
    cancels from the acceptance ratio.
    """
    count = rows.count
    one = jnp.minimum(jnp.floor(uniforms[0] * count).astype(jnp.int32), count - 1)
    gaps = jnp.minimum(jnp.floor(uniforms[2:] * (count - 1)).astype(jnp.int32), count - 2)
    one, others = rows.real_first[one], rows.real_first[(one + 1 + gaps) % count]
    near = components.with_origin(components.statistics_origin(rows.at(one)[0]))
    alone = near.posterior(near.statistics(*rows.at(one)))
    fits = jax.vmap(lambda y, x: components.log_predictive(alone, y, x))(*rows.at(others))
    if (affinities := seating.log_affinity(rows.at(one)[1], rows.at(others)[1])) is not None:
        fits += affinities
    looked_at = jnp.arange(_CANDIDATES) < uniforms[1] * _CANDIDATES
    return jnp.stack([one, others[jnp.argmax(jnp.where(looked_at, fits, -jnp.inf))]])


def _leanings(key: Array, seating: Seating, rows: Rows, anchors: Array) -> Array | None:
    """Log odds [N] for the second anchor from x alone. At its sharpest, x decides the split."""
    affinities = jax.vmap(lambda x: seating.log_affinity(x, rows.x), axis_size=2)(
        rows.at(anchors)[1]
    )
    if affinities is None:
        return None
    return (affinities[1] - affinities[0]) * _SHARPEST ** (2 * open_uniform(key, ()) - 1)


def _scattered(involved: Array, shift: Array) -> tuple[Array, Array]:
    """The involved rows' indices and their number, in an order that spreads over sorted data.

    Steps of the golden ratio do that with no sort, and do not depend on the labels.
    """
    size = 1 << (len(involved) - 1).bit_length()
    stride = jnp.uint32(int(size * (math.sqrt(5) - 1) / 2) | 1)
    offset = (shift * size).astype(jnp.uint32)
    order = ((jnp.arange(size, dtype=jnp.uint32) * stride + offset) % size).astype(jnp.int32)
    wanted = jnp.pad(involved, (0, size - len(involved)))[order]
    places = jnp.cumsum(wanted, dtype=jnp.int32)
    members = (
        jnp.zeros(len(involved), jnp.int32)
        .at[jnp.where(wanted, places - 1, size)]
        .set(order, mode="drop")
    )
    return members, places[-1]


def _allocate(
    components: Any,
    discount: Array,
    rows: Rows,
    anchors: Array,
    members: Array,
    count: Array,
    uniforms: Array,
    leanings: Array | None,
) -> tuple[Array, Array, Array]:
    """Send each member to the second anchor if its uniform is at most that side's probability.

    A uniform of 0 or 1 forces the side, which is how a merge scores the split that it undoes.

    Returns:
        Which rows [N] went there; each side's size and statistics [2, 1 + S]; the log probability.
    """
    width = min(len(rows), max(64, min(len(rows) // 48, 8192)))
    members = jnp.pad(members, (0, width))

    def place(carry: Any) -> Any:
        done, sides, totals, log_proposal = carry
        block = jnp.clip(done // 4, 1, width)
        index = lax.dynamic_slice(members, (done,), (width,))
        live = jnp.arange(width) < jnp.minimum(block, count - done)
        y, x = rows.at(index)

        def scores(total: Array) -> Array:
            posterior = components.posterior(components.unpack_statistics(total))
            fits = jax.vmap(lambda y, x: components.log_predictive(posterior, y, x))(y, x)
            return jnp.log(total[0] - discount) + fits

        first, second = jax.vmap(scores)(totals)
        second = second if leanings is None else second + leanings[index]
        side = (uniforms[index] <= jax.nn.sigmoid(second - first)) & (uniforms[index] < 1)
        log_chances = jax.nn.log_sigmoid(jnp.where(side, second - first, first - second))
        shares = jnp.stack([live & ~side, live & side]).astype(float)
        totals += jnp.matmul(shares, jax.vmap(components.row_statistics)(y, x), precision="highest")
        sides = lax.dynamic_update_slice(sides, live & side, (done,))
        return done + block, sides, totals, log_proposal + jnp.where(live, log_chances, 0).sum()

    most = max_over_lanes(count)
    start = (
        jnp.int32(0),
        jnp.zeros(len(members), bool),
        jax.vmap(components.row_statistics)(*rows.at(anchors)),
        jnp.zeros((), float),
    )
    _, sides, totals, log_proposal = lax.while_loop(lambda carry: carry[0] < most, place, start)
    by_row = (
        jnp.zeros(len(rows), bool).at[jnp.where(sides, members, len(rows))].set(True, mode="drop")
    )
    return by_row, totals, log_proposal
