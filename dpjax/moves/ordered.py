"""Moves of the points of order-based weights, with the labels summed out."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from dpjax.core.lanes import select, when
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import MoveInfo, needs
from dpjax.moves.dependent import DependentAssignment, relative_fits
from dpjax.weights.ordered.process import OrderBased
from dpjax.weights.ordered.ranks import OrderedState, ahead, log_left

_JUMPS, _JUMPS_INSIDE = 0.4, 2 / 3


class OrderMoves(DependentAssignment):
    """Births, deaths and walks of the points of `OrderBased` weights; then draw all labels."""

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        met = isinstance(model.weights, OrderBased)
        yield needs(self, model.weights, met, "OrderBased weights")

    def thin(self, model: Mixture, num_rows: int) -> int:
        # Among many rows, a narrow cluster comes or goes only every few hundred sweeps.
        return 1 if num_rows <= 1024 else 3

    def _explored(
        self, key: Array, weights: OrderBased, state: OrderedState, log_fits: Array, rows: Rows
    ) -> tuple[OrderedState, Array, MoveInfo]:
        fits = relative_fits(log_fits, rows)
        state, info = _move_points(key, weights.given(state.values), state, fits, rows.x)
        return state, jnp.arange(len(fits), dtype=jnp.int32), info


def _move_points(
    key: Array, weights: OrderBased, state: OrderedState, fits: Array, x: Array
) -> tuple[OrderedState, MoveInfo]:
    """Births, deaths and walks of single sticks, against the likelihood with no labels.

    Without the stick, a row's density is A + C, from those ahead of its new place and those behind.
    With it, that is A + R V f + (1 - V) C, where R is the mass that reaches the place.

    Args:
        fits: each component's likelihood f for each row, on any scale, shape [K, N].
    """
    index_key, place_key, stick_key = jax.random.split(key, 3)
    count, indices = num_moves(state), jnp.arange(len(fits), dtype=jnp.int32)[:, None]
    # The atoms stay as they are, so the effort may go to those that suit some rows.
    chosen = pick(index_key, jnp.sqrt((fits / fits.sum(0))[:-1].mean(1)), count)

    def shares(logits: Array) -> Array:
        return jnp.append(jax.nn.sigmoid(logits), 1)[:, None]

    def log_prior(logit: Array) -> Array:
        return jax.nn.log_sigmoid(logit) + weights.concentration * jax.nn.log_sigmoid(-logit)

    def move(carry: Any, item: Any) -> tuple[Any, Array]:
        state, ranks, log_reach, density = carry
        index, noise, (kind, size, direction, chance) = item
        inside, spot, log_ratio = propose(weights, state, index, noise)
        rank, old_rank = weights._ranks(inside[None], spot[None], x)[0], ranks[index]
        logit, fit, old_reach, own = (
            state.logits[index],
            fits[index],
            log_reach[index],
            indices == index,
        )

        without = log_reach - jnp.where(ahead(old_rank, index, ranks, indices), log_left(logit), 0)
        behind = ahead(rank, index, ranks, indices) & ~own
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

        def taken(_: Any) -> Any:
            logits = state.logits.at[index].set(new_logit)
            with_it = jnp.where(own, new_reach, without + jnp.where(behind, log_left(new_logit), 0))
            moved = state.moved(index, inside, spot).replace(logits=logits)
            return moved, jnp.where(own, rank, ranks), with_it, new

        return when(accept, taken, carry), accept

    ranks = weights._all_ranks(state, x)
    log_reach = jax.vmap(lambda ranks: weights._log_reach(state, ranks), 1, 1)(ranks)
    start = state, ranks, log_reach, jnp.sum(jnp.exp(log_reach) * shares(state.logits) * fits, 0)
    items = chosen, draw_noise(place_key, state, count), open_uniform(stick_key, (count, 4))
    (state, _, _, _), accepted = lax.scan(move, start, items)
    return state, MoveInfo(accepted.sum(), count)


def num_moves(state: OrderedState) -> int:
    return min(max(len(state.inside) // 6, 4), 48)


def pick(key: Array, masses: Array, count: int) -> Array:
    """Components [count] in proportion to `masses`; the first if there are none."""
    through = jnp.cumsum(masses)
    return jnp.sum(through < open_uniform(key, (count, 1)) * through[-1], 1, dtype=jnp.int32)


def draw_noise(key: Array, state: OrderedState, count: int) -> Array:
    return open_uniform(key, (count, 2 + state.spots.shape[1]))


def propose(
    weights: OrderBased, state: OrderedState, index: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """A walk or a jump for one stick: inside or not, its spot, and the log ratio but for data."""
    (kind, choice), uniforms = noise[:2], noise[2:]
    was_inside, old = state.inside[index], state.spots[index]
    walked = old + 0.3 * 100**-choice * ndtri(uniforms)
    walked = jnp.abs(walked - 2 * jnp.round(walked / 2))

    # Only the front of the tail gets any mass, so jumps to it take a cubed uniform.
    inside = choice < _JUMPS_INSIDE
    fresh = jnp.where(inside | (jnp.arange(len(old)) > 0), uniforms, uniforms**3)
    log_odds = log_birth_odds(weights, jnp.sum(~state.inside) + was_inside)

    def prior_over_proposal(inside: Array, spot: Array) -> Array:
        in_tail = jnp.log(3 / (1 - _JUMPS_INSIDE)) + 2 / 3 * jnp.log(spot[0])
        return jnp.where(inside, log_odds - jnp.log(_JUMPS_INSIDE), in_tail)

    log_ratio = prior_over_proposal(inside, fresh) - prior_over_proposal(was_inside, old)
    return select(kind < _JUMPS, (inside, fresh, log_ratio), (was_inside, walked, real(0)))


def log_birth_odds(weights: OrderBased, spare: Array) -> Array:
    """That a stick is a point, if the other points leave `spare` components, its own included."""
    return weights._log_mean_count - jnp.log(real(spare))
