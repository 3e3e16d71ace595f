"""Moves that replace a small cluster outright, with the labels summed out.

On many rows, a cluster that lies within a larger one takes hundreds of sweeps to grow or dwindle.
A move gives a small jump of an urn a new weight, uniform on the log scale, and an atom from the
prior. The large jumps make up the difference in proportion. Most small jumps are too light to hold
a row, so this is often a birth or a death. As in `pairs`, no move changes the dimension, and only
jumps above the leftover mass take part.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import select
from dpjax.core.pytree import require_size, static
from dpjax.core.variates import choose, choose_by_weights, open_uniform
from dpjax.data.rows import Rows
from dpjax.moves.base import MoveInfo
from dpjax.moves.jumps import JumpMoves, heaviest_first
from dpjax.moves.state import ChainState

_LOG_LARGE = math.log(0.1)
_MOST_ROWS = 2**17
"""On more rows, float32 would blur the acceptance ratio by over 0.01."""


class BirthDeath(JumpMoves):
    """Offer small clusters a new weight and an atom from the prior, and then draw all labels.

    It needs urn weights. Above a truncation level of 64, or on over 131,072 rows, it only draws the
    labels. The rate counts exchanges of one empty component for another too.

    Args:
        num_proposals: in each sweep.
    """

    num_proposals: int = static(default=32)

    def __post_init__(self) -> None:
        require_size("num_proposals", self.num_proposals)
        super().__post_init__()

    def _is_affordable(self, capacity: int, num_rows: int) -> bool:
        return num_rows <= _MOST_ROWS and super()._is_affordable(capacity, num_rows)

    def _moved(
        self, key: Array, state: ChainState, model: Any, rows: Rows
    ) -> tuple[ChainState, MoveInfo]:
        count = self.num_proposals
        move_key, atom_key, label_key = jax.random.split(key, 3)
        components, capacity = model.components.given(state.component_values), state.capacity
        discount = model.weights.given(state.weights.values).discount
        order, size, floor = heaviest_first(state, rows)
        log_weights = state.weights.log_weights[order]
        is_large = log_weights[:size] >= _LOG_LARGE
        is_small = ~is_large & (log_weights[:size] > floor)

        fresh = jax.vmap(components.sample_atom)(jax.random.split(atom_key, count))
        atoms = jax.tree.map(
            lambda old, new: jnp.concatenate([old[order], new]), state.atoms, fresh
        )
        log_fits = components.log_likelihoods(atoms, rows)
        scale = jnp.max(log_weights[:, None] + log_fits[:capacity], axis=0)
        fits = jnp.exp(jnp.minimum(log_fits - scale, 60))

        def mixed(log_weights: Array, fits: Array) -> Array:
            return jnp.matmul(jnp.exp(log_weights), fits, precision="highest")

        others = mixed(log_weights[size:], fits[size:capacity])

        def move(carry: Any, item: Any) -> tuple[Any, Array]:
            (old, sources, held, density), (index, source, fit, log_weight, chance) = carry, item
            freed = jnp.exp(old[index]) - jnp.exp(log_weight)
            shift = jnp.log1p(freed / jnp.exp(old).sum(where=is_large))
            own, shifted = jnp.arange(size) == index, old + shift * is_large
            moved = (
                others + mixed(jnp.where(own, -jnp.inf, shifted), held) + jnp.exp(log_weight) * fit
            )
            log_ratio = jnp.where(rows.mask, jnp.log(moved / density), 0).sum()
            log_ratio += _log_prior_ratio(log_weight - old[index], shift, is_large.sum(), discount)
            undoable = own.any() & is_large.any() & jnp.all(shifted >= _LOG_LARGE, where=is_large)
            accepted = undoable & (jnp.log(chance) < log_ratio)
            new, sources, fit, density = select(
                accepted,
                (jnp.where(own, log_weight, shifted), jnp.where(own, source, sources), fit, moved),
                (old, sources, held[index], density),
            )
            return (new, sources, held.at[index].set(fit), density), accepted

        picks, heights, chances = open_uniform(move_key, (3, count))
        indices = jax.vmap(choose, (0, None))(picks, jnp.where(is_small, 0.0, -jnp.inf))
        proposed = floor + heights * (_LOG_LARGE - floor)
        items = indices, capacity + jnp.arange(count), fits[capacity:], proposed, chances
        start = (
            log_weights[:size],
            jnp.arange(size),
            fits[:size],
            mixed(log_weights, fits[:capacity]),
        )
        (heavy, sources, held, _), accepted = lax.scan(move, start, items)

        log_weights = log_weights.at[:size].set(heavy)
        terms = jnp.exp(log_weights)[:, None] * jnp.concatenate([held, fits[size:capacity]])
        labels = choose_by_weights(open_uniform(label_key, (len(rows),)), terms)
        # A row that no atom yet covers stays in its cluster.
        labels = jnp.where(labels < 0, jnp.argsort(order).astype(jnp.int32)[state.labels], labels)
        sources = jnp.append(sources, jnp.arange(size, capacity))
        return state.replace(
            labels=jnp.where(rows.mask, labels, -1),
            atoms=jax.tree.map(lambda leaf: leaf[sources], atoms),
            weights=state.weights.replace(log_weights=log_weights),
        ), MoveInfo(accepted.sum(), count)


def _log_prior_ratio(own_shift: Array, shift: Array, num_large: Array, discount: Any) -> Array:
    """For jumps of intensity w ** (-1 - discount) with a fixed total, given their log changes.

    The proposal cancels the small jump's 1 / w, and the Jacobian all but one of the large ones'.
    """
    return -shift - discount * (own_shift + num_large * shift)
