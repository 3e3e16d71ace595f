"""Many cheap Gibbs rounds among a few large clusters.

Clusters that overlap trade rows by a random walk, which takes hundreds of sweeps on thousands of
rows. A round among a few slots costs a small part of a sweep. The slots are those of some random
rows that then stay seated, so that the rounds cannot affect which slots were chosen.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components import Components
from dpjax.core.rows import Rows, slot_sizes
from dpjax.core.variates import choose, open_uniform
from dpjax.inference.gibbs import ChainState
from dpjax.weights.dependent import Restrictable

_SLOTS, _ANCHORS, _ROWS_A_ROUND, _MOST_ROUNDS = 8, 32, 64, 24


def refine(
    key: Array, state: ChainState, weights: Restrictable, components: Components, rows: Rows
) -> ChainState:
    """Redraw the chosen slots' sticks, rows and atoms in turn, leaving everything else as it is."""
    anchor_key, weight_key, round_key = jax.random.split(key, 3)
    anchored = open_uniform(anchor_key, (len(rows),)) < jnp.minimum(_ANCHORS / rows.count, 0.5)
    votes = slot_sizes(jnp.where(anchored, state.labels, -1), state.capacity)[:-1]
    slots = jnp.sort(jnp.argsort(-votes)[:_SLOTS]).astype(jnp.int32)
    members = state.labels == slots[:, None]
    among = members.any(0)
    redraw = weights.restricted(weight_key, state.weights, slots, state.labels, rows.x)
    components = components.given(state.component_values)

    def one_round(carry: Any, key: Array) -> tuple[Any, None]:
        _, places, atoms = carry
        stick_key, seat_key, atom_key = jax.random.split(key, 3)
        sticks, log_weights = redraw(stick_key, places)
        log_fits = components.log_fits(atoms, rows)
        drawn = choose(open_uniform(seat_key, (len(rows),)), log_weights + log_fits)
        places = jnp.where(among & ~anchored & (drawn >= 0), drawn, places)
        sizes = slot_sizes(places, len(slots))
        return (sticks, places, components.update(atom_key, atoms, rows, places, sizes)), None

    places = jnp.where(among, jnp.argmax(members, axis=0), -1).astype(jnp.int32)
    start = state.weights, places, jax.tree.map(lambda leaf: leaf[slots], state.atoms)
    keys = jax.random.split(round_key, min(1 + len(rows) // _ROWS_A_ROUND, _MOST_ROUNDS))
    sticks, places, atoms = lax.scan(one_round, start, keys)[0]
    return state.replace(
        labels=jnp.where(among, slots[places], state.labels),
        atoms=jax.tree.map(lambda old, new: old.at[slots].set(new), state.atoms, atoms),
        weights=sticks,
    )
