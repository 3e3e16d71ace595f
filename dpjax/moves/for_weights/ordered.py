"""What the moves do with `OrderBased` weights, given the labels."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.core.sticks import draw_sticks
from dpjax.core.variates import open_uniform
from dpjax.moves.base import MoveInfo
from dpjax.moves.ordered import draw_noise, log_birth_odds, num_moves, pick, propose
from dpjax.moves.restricted import Redraw, restricted_update
from dpjax.moves.weight_update import start_weights, update_sticks, update_weights
from dpjax.weights.ordered.priors import UniformCorrelation
from dpjax.weights.ordered.process import OrderBased
from dpjax.weights.ordered.ranks import LATE, OrderedState, ahead, log_left, sum_ahead


@start_weights.register(OrderBased)
def _start(weights: OrderBased, key: Array, labels: Array, x: Any, capacity: int) -> OrderedState:
    """Even sticks, with a point for each cluster at one of its rows."""
    members = labels == jnp.arange(capacity - 1)[:, None]
    inside, places = members.any(1), weights._in_window(x)
    if weights.ordering == "arrivals":
        own = jnp.where(members, places[:, 0], 1).min(1, keepdims=True) * 0.999
    else:
        own = places[jnp.argmax(members, axis=1)]
    spots = jnp.where(inside[:, None], own, open_uniform(key, own.shape))
    return OrderedState(weights.central_values(), inside, spots, jnp.zeros(capacity - 1))


@update_weights.register(OrderBased)
def _update(
    weights: OrderBased, key: Array, state: OrderedState, labels: Array, sizes: Array, x: Any
) -> tuple[OrderedState, Array, MoveInfo]:
    occupied_key, empty_key, rate_key, stick_key = jax.random.split(key, 4)
    given, values, total = weights.given(state.values), state.values, len(state.inside)
    state, own, passed, info = _move_occupied(occupied_key, given, state, labels, sizes, x)
    state, passed = _move_empty(empty_key, given, state, labels, sizes, x, own, passed)
    if "rate" in values:
        values = values | weights._given_concentration(values).update_values(
            rate_key,
            {"rate": values["rate"]},
            lambda part: part._log_count_probabilities(total)[state.inside.sum()],
        )

    def log_rate_prior(part: OrderBased) -> Any:
        if not isinstance(weights.rate, UniformCorrelation):
            return 0.0
        return weights.rate.replace(concentration=part.concentration).log_prob(part.rate)

    values, logits = update_sticks(
        stick_key,
        weights,
        values,
        lambda part: (1.0, part.concentration),
        sizes[:-1],
        passed,
        ("rate",),
        log_rate_prior,
    )
    # Enough that the truncation counts as binding if points fill it in 1% of sweeps.
    overflow = state.inside.all() * math.ceil(100 * weights.tolerated_overflow(len(labels)))
    order = jnp.arange(total + 1, dtype=jnp.int32)
    return state.replace(values=values, logits=logits), order, info._replace(overflow=overflow)


@restricted_update.register(OrderBased)
def _restricted(
    weights: OrderBased, key: Array, state: OrderedState, indices: Array, labels: Array, x: Any
) -> Redraw:
    concentration, all_ranks = (
        weights.given(state.values).concentration,
        weights._all_ranks(state, x),
    )
    ranks, is_other = all_ranks[indices], (labels != indices[:, None]).all(0)
    others_own = own_ranks(all_ranks, jnp.where(is_other, labels, -1))
    passed_by_others = ahead(ranks, indices[:, None], others_own, labels).sum(1)
    other_terms = jnp.pad(log_left(state.logits).at[indices].set(0), (0, 1))
    left_by_others = jax.vmap(lambda row: sum_ahead(row, other_terms, indices), 1, 1)(all_ranks)
    left_by_others = jnp.where(ranks == LATE, -jnp.inf, left_by_others)
    behind = [ahead(ranks[i], index, ranks, indices[:, None]) for i, index in enumerate(indices)]

    def redraw(key: Array, places: Array) -> tuple[OrderedState, Array]:
        taken = real(places == jnp.arange(len(indices))[:, None]).sum(1)
        passed = count_passed(ranks, own_ranks(ranks, places), places)
        logits = draw_sticks(key, 1 + taken, concentration + passed_by_others + passed)
        log_weights = left_by_others + jax.nn.log_sigmoid(logits)[:, None]
        for is_behind, term in zip(behind, log_left(logits), strict=True):
            log_weights += jnp.where(is_behind, term, 0)
        return state.replace(logits=state.logits.at[indices].set(logits)), log_weights

    return redraw


def _move_occupied(
    key: Array, weights: OrderBased, state: OrderedState, labels: Array, sizes: Array, x: Array
) -> tuple[OrderedState, Array, Array, MoveInfo]:
    """Move an occupied stick or exchange its place with another's, with every V summed out.

    Two large clusters can change places only if their V change too, which this allows.

    Returns:
        The state, whose logits must be redrawn; the rows' own ranks [N]; `count_passed` [K];
        and the counts of proposals.
    """
    index_key, other_key, place_key, chance_key = jax.random.split(key, 4)
    count, indices = num_moves(state), jnp.arange(len(sizes), dtype=jnp.int32)[:, None]
    occupied = real(sizes[:-1] > 0)

    def move(carry: Any, item: Any) -> tuple[Any, Array]:
        state, ranks, own, passed = carry
        index, other, noise, (kind, chance) = item
        exchange = kind < 0.5
        other = jnp.where(exchange, other, index)
        inside, spot, log_ratio = select(
            exchange,
            (state.inside[other], state.spots[other], real(0)),
            propose(weights, state, index, noise),
        )
        moved = state.moved(other, state.inside[index], state.spots[index]).moved(
            index, inside, spot
        )
        rank, vacated = weights._ranks(inside[None], spot[None], x)[0], ranks[index]
        new_ranks = jnp.where(indices == index, rank, jnp.where(indices == other, vacated, ranks))
        new_own = jnp.where(labels == index, rank, jnp.where(labels == other, vacated, own))
        new_passed = count_passed(new_ranks, new_own, labels)

        # The ratio of B(1 + size, concentration + passed), in a form that keeps its digits.
        fewer, change = weights.concentration + jnp.minimum(passed, new_passed), new_passed - passed
        rising = log_rising(jnp.stack([fewer, fewer + 1 + sizes]), jnp.abs(change))
        log_ratio += jnp.sum((jnp.sign(change) * (rising[0] - rising[1]))[:-1])
        accept = (jnp.log(chance) < log_ratio) & (new_own.max() < LATE)
        return select(accept, (moved, new_ranks, new_own, new_passed), carry), accept

    ranks = weights._all_ranks(state, x)
    own = own_ranks(ranks, labels)
    items = (
        pick(index_key, occupied, count),
        pick(other_key, occupied + (1 + occupied.sum()) / (2 * len(occupied)), count),
        draw_noise(place_key, state, count),
        open_uniform(chance_key, (count, 2)),
    )
    start = state, ranks, own, count_passed(ranks, own, labels)
    (state, _, own, passed), accepted = lax.scan(move, start, items)
    return state, own, passed, MoveInfo(accepted.sum(), count)


def _move_empty(
    key: Array,
    weights: OrderBased,
    state: OrderedState,
    labels: Array,
    sizes: Array,
    x: Array,
    own: Array,
    passed: Array,
) -> tuple[OrderedState, Array]:
    """Offer every empty stick a place from the prior: a birth, a death or a jump.

    With its V summed out, one that m rows pass has the likelihood alpha / (alpha + m), wherever the
    other empty ones lie. Returns the state, and `passed` [K - 1].
    """
    spot_key, chance_key = jax.random.split(key)
    total, spots = len(state.inside), open_uniform(spot_key, state.spots.shape)
    if_inside, if_not = (
        count_passed(weights._ranks(jnp.full(total, inside), spots, x), own, labels)
        for inside in (True, False)
    )

    def visit(count: Array, item: Any) -> tuple[Array, Any]:
        was_inside, empty, old, if_inside, if_not, (side, chance) = item
        others = count - was_inside
        inside = side < jax.nn.sigmoid(log_birth_odds(weights, total - others))
        new = jnp.where(inside, if_inside, if_not)
        accept = empty & (chance * (weights.concentration + new) < weights.concentration + old)
        inside, new = select(accept, (inside, new), (was_inside, old))
        return others + inside, (accept, inside, new)

    uniforms = open_uniform(chance_key, (total, 2))
    items = state.inside, sizes[:-1] == 0, passed[:-1], if_inside, if_not, uniforms
    _, (accepted, inside, passed) = lax.scan(visit, state.inside.sum(), items)
    spots = jnp.where(accepted[:, None], spots, state.spots)
    return state.replace(inside=inside, spots=spots), passed


def count_passed(ranks: Array, own: Array, labels: Array) -> Array:
    """How many rows each stick is passed by, given `ranks` [K, N] and the rows' `own` [N]."""
    indices = jnp.arange(len(ranks), dtype=jnp.int32)[:, None]
    return real(ahead(ranks, indices, own, labels)).sum(1)


def own_ranks(ranks: Array, labels: Array) -> Array:
    """The rank of each row's stick; for a masked row, one that nothing is ahead of."""
    return jnp.where(labels == jnp.arange(len(ranks))[:, None], ranks, -1).max(0)
