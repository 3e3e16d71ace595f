"""Many cheap Gibbs rounds among a few large clusters.

Clusters that overlap trade rows by a random walk, which takes hundreds of sweeps on thousands of
rows. A round among a few slots costs a small part of a sweep. The slots are those of some random
rows that then stay seated, so that the rounds cannot affect which slots were chosen.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components import Conjugate
from dpjax.core.numerics import real
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.inference.mixtures.gibbs import ChainState
from dpjax.weights.base import Restrictable, Urn

_SLOTS, _ANCHORS, _ROWS_A_ROUND, _MOST_ROUNDS = 8, 32, 48, 48
_MOST_TALLIES = 2**24


def refine(
    key: Array, state: ChainState, weights: Restrictable, components: Conjugate, rows: Rows
) -> ChainState:
    """New labels and weights for the chosen slots. Their atoms must be redrawn afterwards."""
    anchor_key, weight_key, round_key, lot_key = jax.random.split(key, 4)
    anchored = open_uniform(anchor_key, (len(rows),)) < jnp.minimum(_ANCHORS / rows.count, 0.5)
    votes = cluster_sizes(jnp.where(anchored, state.labels, -1), state.capacity)[:-1]
    # The order of an urn's slots follows their sizes, so it must not break ties.
    lots = open_uniform(lot_key, votes.shape) / 2 * isinstance(weights, Urn)
    slots = jnp.sort(jnp.argsort(-votes - lots)[:_SLOTS]).astype(jnp.int32)
    members = state.labels == slots[:, None]
    if isinstance(weights, Urn):
        # An urn's cluster exists only through its rows, so it needs one that cannot leave.
        members &= votes[slots, None] > 0
    among = members.any(0)
    redraw = weights._restricted(weight_key, state.weights, slots, state.labels, rows.x)

    count = min(1 + len(rows) // _ROWS_A_ROUND, _MOST_ROUNDS)
    count = count if components.quick_posterior else -(-count // 4)
    components, rows = components.given(state.component_values)._simplified(rows)
    places = jnp.where(among, jnp.argmax(members, axis=0), -1).astype(jnp.int32)
    tallies = jax.vmap(components.row_statistics)(rows.y, rows.x)
    pivots = components._pivots(rows, places, len(slots))

    def one_round(carry: Any, key: Array) -> tuple[Any, None]:
        (stick_key, seat_key, atom_key), places = jax.random.split(key, 3), carry[1]
        if tallies.size <= _MOST_TALLIES and not pivots.size:
            shares = real(places == jnp.arange(len(slots))[:, None])
            totals = jnp.matmul(shares, tallies, precision="highest")
            statistics = jax.vmap(components.unpack_statistics)(totals)
        else:
            statistics = components._totals_about(pivots, rows, places)
        atoms = components._sample_posteriors(atom_key, statistics, pivots)
        sticks, log_weights = redraw(stick_key, places)
        log_joint = log_weights + components.log_likelihoods(atoms, rows)
        drawn = choose(open_uniform(seat_key, (len(rows),)), log_joint)
        return (sticks, jnp.where(among & ~anchored & (drawn >= 0), drawn, places)), None

    sticks, places = lax.scan(
        one_round, (state.weights, places), jax.random.split(round_key, count)
    )[0]
    return state.replace(labels=jnp.where(among, slots[places], state.labels), weights=sticks)
