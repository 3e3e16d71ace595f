"""Ranking sticks row by row without sorting, and the moves that change their places.

A stick has a rank at each row, and the lower goes first. Ranks are real numbers: up to 1 for points
in the window, from `TAIL` to `TAIL + 1` behind it, then `LAST` for the last slot, and `LATE` for a
point that has not yet arrived. Ties go to the lower slot.
"""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree
from dpjax.core.special import log_rising
from dpjax.core.variates import open_uniform
from dpjax.distributions.learnable import Values
from dpjax.weights.dependent import LOG_FLOOR

if TYPE_CHECKING:
    from dpjax.weights.ordered.process import OrderBased

TAIL, LAST, LATE = 2.0, 4.0, 5.0

_BLOCK = 8
_JUMPS, _JUMPS_INSIDE = 0.4, 2 / 3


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

    def moved(self, slot: Array, inside: Array, spot: Array) -> "OrderedState":
        own = jnp.arange(len(self.inside)) == slot
        return self.replace(
            inside=jnp.where(own, inside, self.inside),
            spots=jnp.where(own[:, None], spot, self.spots),
        )


def ahead(rank: Array, slot: Any, other_rank: Array, other_slot: Any) -> Array:
    # Positive floats are in the order of their bits, on which a tie is broken by one subtraction.
    whole = f"int{8 * rank.dtype.itemsize}"
    return rank.view(whole) - (slot < other_slot) < other_rank.view(whole)


def log_left(logits: Array) -> Array:
    """log(1 - V). The floor lets a stick be taken out of a sum again."""
    return jnp.maximum(jax.nn.log_sigmoid(-logits), LOG_FLOOR)


def sum_ahead(ranks: Array, terms: Array, wanted: Any = slice(None)) -> Array:
    """For the `wanted` of one row's `ranks` [K], the sum of the `terms` [K] of the sticks ahead."""
    slots = jnp.arange(len(terms), dtype=jnp.int32)
    wanted_ranks, wanted_slots = ranks[wanted], slots[wanted]

    def blocks(array: Array) -> Array:
        return jnp.pad(array, (0, -len(array) % _BLOCK)).reshape(-1, _BLOCK)

    # Written out a block at a time this is one vectorized kernel, and never holds K x K x N.
    def add(total: Array, block: Any) -> tuple[Array, None]:
        for rank, slot, term in zip(*block, strict=True):
            total += jnp.where(ahead(rank, slot, wanted_ranks, wanted_slots), term, 0)
        return total, None

    items = blocks(ranks), blocks(slots), blocks(terms)
    return lax.scan(add, jnp.zeros_like(wanted_ranks), items)[0]


def count_passed(ranks: Array, own: Array, labels: Array) -> Array:
    """How many rows each stick is passed by, given `ranks` [K, N] and the rows' `own` [N]."""
    slots = jnp.arange(len(ranks), dtype=jnp.int32)[:, None]
    return real(ahead(ranks, slots, own, labels)).sum(1)


def own_ranks(ranks: Array, labels: Array) -> Array:
    """The rank of each row's stick; for a masked row, one that nothing is ahead of."""
    return jnp.where(labels == jnp.arange(len(ranks))[:, None], ranks, -1).max(0)


def move_unlabelled(
    key: Array, weights: "OrderBased", state: OrderedState, fits: Array, x: Array
) -> OrderedState:
    """Births, deaths and walks of single sticks, against the likelihood with no labels.

    Without the stick, a row's density is A + C, from those ahead of its new place and those behind.
    With it, that is A + R V f + (1 - V) C, where R is the mass that reaches the place.

    Args:
        fits: each slot's likelihood f for each row, on any scale, shape [K, N].
    """
    slot_key, place_key, stick_key = jax.random.split(key, 3)
    count, slots = _num_moves(state), jnp.arange(len(fits), dtype=jnp.int32)[:, None]
    # The atoms stay as they are, so the effort may go to those that suit some rows.
    chosen = _pick(slot_key, jnp.sqrt((fits / fits.sum(0))[:-1].mean(1)), count)

    def shares(logits: Array) -> Array:
        return jnp.append(jax.nn.sigmoid(logits), 1)[:, None]

    def log_prior(logit: Array) -> Array:
        return jax.nn.log_sigmoid(logit) + weights.concentration * jax.nn.log_sigmoid(-logit)

    def move(carry: Any, item: Any) -> tuple[Any, None]:
        state, ranks, log_reach, density = carry
        slot, noise, (kind, size, direction, chance) = item
        inside, spot, log_ratio = _propose(weights, state, slot, noise)
        rank, old_rank = weights._ranks(inside[None], spot[None], x)[0], ranks[slot]
        logit, fit, old_reach, own = state.logits[slot], fits[slot], log_reach[slot], slots == slot

        without = log_reach - jnp.where(ahead(old_rank, slot, ranks, slots), log_left(logit), 0)
        behind = ahead(rank, slot, ranks, slots) & ~own
        terms = jnp.exp(without) * jnp.where(own, 0, shares(state.logits)) * fits
        earlier, later = jnp.where(behind, 0, terms).sum(0), jnp.where(behind, terms, 0).sum(0)
        new_reach = jnp.where(behind, without, -jnp.inf).max(0)
        offered = jnp.exp(new_reach) * fit

        # V stays, or walks, or makes up for the change in how much mass reaches it.
        shift = jnp.log(jnp.sum(jnp.exp(old_reach) * fit) / offered.sum())
        step = jnp.where(kind < 0.25, 30**-size * ndtri(direction), 0)
        new_logit = logit + jnp.where(kind > 0.6, shift, step)
        new = earlier + jax.nn.sigmoid(new_logit) * offered + jax.nn.sigmoid(-new_logit) * later
        log_ratio += log_prior(new_logit) - log_prior(logit) + jnp.log(new / density).sum()

        accept = jnp.log(chance) < log_ratio
        moved = state.moved(slot, inside, spot).replace(logits=state.logits.at[slot].set(new_logit))
        with_it = jnp.where(own, new_reach, without + jnp.where(behind, log_left(new_logit), 0))
        return select(accept, (moved, jnp.where(own, rank, ranks), with_it, new), carry), None

    ranks = weights._all_ranks(state, x)
    log_reach = jax.vmap(lambda ranks: weights._log_reach(state, ranks), 1, 1)(ranks)
    start = state, ranks, log_reach, jnp.sum(jnp.exp(log_reach) * shares(state.logits) * fits, 0)
    items = chosen, _noise(place_key, state, count), open_uniform(stick_key, (count, 4))
    return lax.scan(move, start, items)[0][0]


def move_occupied(
    key: Array, weights: "OrderBased", state: OrderedState, labels: Array, sizes: Array, x: Array
) -> tuple[OrderedState, Array, Array]:
    """Move an occupied stick or exchange its place with another's, with every V summed out.

    Two large clusters can change places only if their V change too, which this allows.

    Returns:
        The state, whose logits must be redrawn; the rows' own ranks [N]; and `count_passed` [K].
    """
    slot_key, other_key, place_key, chance_key = jax.random.split(key, 4)
    count, slots = _num_moves(state), jnp.arange(len(sizes), dtype=jnp.int32)[:, None]
    occupied = real(sizes[:-1] > 0)

    def move(carry: Any, item: Any) -> tuple[Any, None]:
        state, ranks, own, passed = carry
        slot, other, noise, (kind, chance) = item
        exchange = kind < 0.5
        other = jnp.where(exchange, other, slot)
        inside, spot, log_ratio = select(
            exchange,
            (state.inside[other], state.spots[other], real(0)),
            _propose(weights, state, slot, noise),
        )
        moved = state.moved(other, state.inside[slot], state.spots[slot]).moved(slot, inside, spot)
        rank, vacated = weights._ranks(inside[None], spot[None], x)[0], ranks[slot]
        new_ranks = jnp.where(slots == slot, rank, jnp.where(slots == other, vacated, ranks))
        new_own = jnp.where(labels == slot, rank, jnp.where(labels == other, vacated, own))
        new_passed = count_passed(new_ranks, new_own, labels)

        # The ratio of B(1 + size, concentration + passed), in a form that keeps its digits.
        fewer, change = weights.concentration + jnp.minimum(passed, new_passed), new_passed - passed
        rising = log_rising(jnp.stack([fewer, fewer + 1 + sizes]), jnp.abs(change))
        log_ratio += jnp.sum((jnp.sign(change) * (rising[0] - rising[1]))[:-1])
        accept = (jnp.log(chance) < log_ratio) & (new_own.max() < LATE)
        return select(accept, (moved, new_ranks, new_own, new_passed), carry), None

    ranks = weights._all_ranks(state, x)
    own = own_ranks(ranks, labels)
    items = (
        _pick(slot_key, occupied, count),
        _pick(other_key, occupied + (1 + occupied.sum()) / (2 * len(occupied)), count),
        _noise(place_key, state, count),
        open_uniform(chance_key, (count, 2)),
    )
    start = state, ranks, own, count_passed(ranks, own, labels)
    state, _, own, passed = lax.scan(move, start, items)[0]
    return state, own, passed


def move_empty(
    key: Array,
    weights: "OrderBased",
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
        inside = side < jax.nn.sigmoid(weights._log_birth_odds(total - others))
        new = jnp.where(inside, if_inside, if_not)
        accept = empty & (chance * (weights.concentration + new) < weights.concentration + old)
        inside, new = select(accept, (inside, new), (was_inside, old))
        return others + inside, (accept, inside, new)

    uniforms = open_uniform(chance_key, (total, 2))
    items = state.inside, sizes[:-1] == 0, passed[:-1], if_inside, if_not, uniforms
    _, (accepted, inside, passed) = lax.scan(visit, state.inside.sum(), items)
    spots = jnp.where(accepted[:, None], spots, state.spots)
    return state.replace(inside=inside, spots=spots), passed


def _num_moves(state: OrderedState) -> int:
    return min(max(len(state.inside) // 6, 4), 48)


def _pick(key: Array, masses: Array, count: int) -> Array:
    """Slots [count] in proportion to `masses`; the first if there are none."""
    through = jnp.cumsum(masses)
    return jnp.sum(through < open_uniform(key, (count, 1)) * through[-1], 1, dtype=jnp.int32)


def _noise(key: Array, state: OrderedState, count: int) -> Array:
    return open_uniform(key, (count, 2 + state.spots.shape[1]))


def _propose(
    weights: "OrderBased", state: OrderedState, slot: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """A walk or a jump for one stick: inside or not, its spot, and the log ratio but for data."""
    (kind, choice), uniforms = noise[:2], noise[2:]
    was_inside, old = state.inside[slot], state.spots[slot]
    walked = old + 0.3 * 100**-choice * ndtri(uniforms)
    walked = jnp.abs(walked - 2 * jnp.round(walked / 2))

    # Only the front of the tail gets any mass, so jumps to it take a cubed uniform.
    inside = choice < _JUMPS_INSIDE
    fresh = jnp.where(inside | (jnp.arange(len(old)) > 0), uniforms, uniforms**3)
    log_odds = weights._log_birth_odds(jnp.sum(~state.inside) + was_inside)

    def prior_over_proposal(inside: Array, spot: Array) -> Array:
        in_tail = jnp.log(3 / (1 - _JUMPS_INSIDE)) + 2 / 3 * jnp.log(spot[0])
        return jnp.where(inside, log_odds - jnp.log(_JUMPS_INSIDE), in_tail)

    log_ratio = prior_over_proposal(inside, fresh) - prior_over_proposal(was_inside, old)
    return select(kind < _JUMPS, (inside, fresh, log_ratio), (was_inside, walked, real(0)))
