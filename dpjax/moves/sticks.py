"""Metropolis moves of covariate-dependent sticks, with the labels summed out.

A row's density is A + R (p f + (1 - p) B): A from the earlier sticks, which leave the mass R; this
stick's share p and likelihood f; and B from the later ones. With those kept for every row, changing
a stick or swapping it with its neighbour costs one pass over the rows, with the labels summed out.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from dpjax.core.lanes import select, when
from dpjax.core.pytree import Requirement
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.mixture import Mixture
from dpjax.moves.base import NO_PROPOSALS, MoveInfo, is_registered, needs, pooled
from dpjax.moves.dependent import DependentAssignment, relative_fits
from dpjax.moves.walking import walk
from dpjax.weights.sticks import Sticks, StickState

_THOROUGH_STICKS = 16
_EXCHANGES = (24, 8, 4, 2, 2, 2, 1, 1, 1, 1, 1, 1)
"""The tries that each pair of neighbours gets in a sweep, from the front."""


class StickMoves(DependentAssignment):
    """Walk on the sticks' reach, move and swap each stick, and then draw all labels.

    It needs `Sticks` weights. The rate is that of the walks on the reach and on single sticks.
    """

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield needs(self, model.weights, isinstance(model.weights, Sticks), "Sticks weights")

    def thin(self, model: Mixture, num_rows: int) -> int:
        return stick_proposals(model.weights).thin(num_rows)

    def _covers(self, model: Mixture) -> set[str]:
        # Sticks of the general kind have nothing for `WeightUpdate` to draw.
        return {
            "labels",
            "sticks",
            *["weights"] * (not is_registered(stick_proposals, model.weights)),
        }

    def _explored(
        self, key: Array, weights: Sticks, state: StickState, log_fits: Array, rows: Rows
    ) -> tuple[StickState, Array, MoveInfo]:
        state, order, _, info = self._drawn(key, weights, state, log_fits, rows)
        return state, order, info

    def _drawn(
        self, key: Array, weights: Sticks, state: StickState, log_fits: Array, rows: Rows
    ) -> tuple[StickState, Array, Array, MoveInfo]:
        value_key, stick_key, label_key = jax.random.split(key, 3)
        fits = relative_fits(log_fits, rows)
        state, walked = _move_reach(weights, value_key, state, fits, rows.x)
        given = weights.given(state.values)
        sticks, order, through, total, moved = _move_sticks(given, stick_key, state, fits, rows.x)
        target = open_uniform(label_key, (len(rows),)) * total
        labels = jnp.sum(through < target, 0, dtype=jnp.int32)
        return state.replace(sticks=sticks), order, labels, pooled(walked, moved)


@dataclasses.dataclass
class StickProposals:
    """Random walks that suit any `Sticks`. A kind with better ones registers a subclass.

    Attributes:
        num_moves: the proposals for each early stick: one from the prior, and random walks. Few
            rows reach the later sticks, so those get only the first.
    """

    weights: Any

    num_moves: ClassVar[int] = 4

    @classmethod
    def thin(cls, num_rows: int) -> int:
        return 1

    def reach(self, num_rows: int) -> Iterable[str]:
        """The hyperparameters to walk on here; `WeightUpdate` draws the others."""
        return self.weights.domains

    def step_sizes(self) -> Any:
        """For each of a stick's S numbers, about the longest random walk step worth trying."""
        return 2.0

    def balanced(
        self, sticks: Array, shares: tuple[Array, Array], reach: Array
    ) -> tuple[Array, Array, Any]:
        """A walk's end, perhaps adjusted; its shares; and the log Jacobian of the adjustment.

        Args:
            sticks: before and after the step, shape [2, S], with their `shares` [N].
            reach: the mass [N] that is left for this stick.
        """
        return sticks[1], shares[1], 0.0

    def carrying(self, key: Array, sticks: Array, x: Array) -> Callable[[Any], tuple[Array, Any]]:
        """From the weights at other values of `reach`: the sticks to go with them, and the log
        Jacobian of that change, or minus infinity if it could not be undone."""
        return lambda other: (sticks, 0.0)

    def exchanges(
        self, key: Array, count: int, shares_of: Callable[[Array], Array]
    ) -> Callable[..., tuple[Array, Array, Array]] | None:
        """`count` proposals that swap two neighbours and change them to suit their new places.

        The function takes the proposal's index, the sticks [2, S], their shares [2, N], and the
        mass [N] that reaches them. It gives the two in the other order, their shares, and the log
        ratio of priors, proposals and volumes.
        """
        return None


@functools.singledispatch
def stick_proposals(weights: Any) -> type[StickProposals]:
    return StickProposals


def _move_reach(
    weights: Sticks, key: Array, state: StickState, fits: Array, x: Array
) -> tuple[StickState, MoveInfo]:
    proposals = stick_proposals(weights)(weights.given(state.values))
    names = proposals.reach(fits.shape[1])
    priors = {name: prior for name, prior in weights.priors.items() if name in names}
    if not priors:
        return state, NO_PROPOSALS
    carry_key, walk_key = jax.random.split(key)
    carried = proposals.carrying(carry_key, state.sticks, x)

    def evaluate(changes: Values) -> tuple[Array, StickState]:
        given = weights.given(state.values | changes)
        sticks, log_jacobian = carried(given)
        new = weights._state_of(state.values | changes, sticks)
        densities = _onward(given.shares_at(new.shared, x)(sticks), fits)[0]
        log_prior = jax.vmap(given.log_stick_prior)(sticks).sum() + log_jacobian
        return log_prior + jnp.log(densities).sum(), new

    return walk(walk_key, priors, state.values, evaluate, (), 0.02, least_steps=3)[1:]


def _move_sticks(
    weights: Sticks, key: Array, state: StickState, fits: Array, x: Array
) -> tuple[Array, Array, Array, Array, MoveInfo]:
    """Take the sticks in turn: move each, then offer it a swap with the one held before it.

    Returns:
        The sticks, their order, each row's running totals [K - 1, N] of density, its whole,
        and the counts of the proposals to change sticks that rows can reach.
    """
    proposals = stick_proposals(weights)(weights)
    fresh_key, walk_key, choice_key, exchange_key, chance_key = jax.random.split(key, 5)
    (count, width), moves = state.sticks.shape, proposals.num_moves
    shares_of = weights.shares_at(state.shared, x)
    shares = shares_of(state.sticks)
    uniforms = open_uniform(choice_key, (count, moves, 3))
    normals = ndtri(open_uniform(walk_key, (count, moves, width)))
    # Half of the walks move one number, and half move them all.
    lone = jnp.floor(2 * width * uniforms[..., 1:2])
    steps = normals * proposals.step_sizes() * 30 ** -uniforms[..., :1]
    steps *= (lone >= width) | (lone == jnp.arange(width))
    steps = steps.at[:, 0].set(weights.sample_sticks(fresh_key, count))
    log_chances = jnp.log(uniforms[..., 2])
    swap_chances = jax.scipy.special.logit(uniforms[:, 0, 0])
    tries = jnp.asarray(np.cumsum(np.pad([0, 0, *_EXCHANGES], (0, count))), jnp.int32)
    exchange = proposals.exchanges(exchange_key, sum(_EXCHANGES), shares_of)
    exchange_chances = jnp.log(open_uniform(chance_key, (sum(_EXCHANGES),)))

    def visit(carry: Any, item: Any) -> tuple[Any, Any]:
        before, left, held = carry
        label, stick, share, fit, later, steps, log_chances, swap_chance = item
        held_label, _, held_share, held_fit = held
        reach = left * (1 - held_share)
        rest = before + left * held_share * held_fit

        def density(share: Array) -> Array:
            return rest + reach * (share * fit + (1 - share) * later)

        def move(index: Array, current: Any) -> Any:
            (stick, share), accepted = current
            new = jnp.where(index == 0, 0, stick) + steps[index]
            new, new_share, log_jacobian = proposals.balanced(
                jnp.stack([stick, new]), (share, shares_of(new[None])[0]), reach
            )
            log_priors = jax.vmap(weights.log_stick_prior)(pair := jnp.stack([stick, new]))
            log_priors += label * jax.vmap(weights.log_delay)(pair)
            gain = jnp.where(index == 0, 0, log_priors[1] - log_priors[0]) + log_jacobian
            gain += jnp.log(density(new_share) / density(share)).sum()
            accept = log_chances[index] < gain
            return when(accept, lambda _: (new, new_share), (stick, share)), accepted + accept

        proposed = jnp.where(label < _THOROUGH_STICKS, moves, 1)
        (stick, share), accepted = lax.fori_loop(0, proposed, move, ((stick, share), jnp.int32(0)))
        # A stick that no row reaches accepts anything, which would flatter the rate.
        counts = jnp.stack([accepted, proposed]) * (reach.sum() >= 1)
        pair = held, (label, stick, share, fit)

        def log_gain(new: Any, old: Any) -> Array:
            densities = [
                before + left * (p * f + (1 - p) * (q * g + (1 - q) * later))
                for (_, _, p, f), (_, _, q, g) in (new, old)
            ]
            return jnp.log(densities[0] / densities[1]).sum()

        def try_exchange(index: Array, old: Any) -> Any:
            assert exchange is not None
            sticks, shares = (jnp.stack([each[part] for each in old]) for part in (1, 2))
            sticks, shares, gain = exchange(index, sticks, shares, left)
            new = [(old[1 - i][0], sticks[i], shares[i], old[1 - i][3]) for i in (0, 1)]
            accept = exchange_chances[index] < gain + log_gain(new, old)
            return when(accept, lambda _: tuple(new), old)

        if exchange is not None:
            pair = lax.fori_loop(tries[label], tries[label + 1], try_exchange, pair)
        swap_chance += jnp.diff(jax.vmap(weights.log_delay)(jnp.stack([p[1] for p in pair])))[0]
        swap = (held_label >= 0) & (swap_chance < log_gain(pair[::-1], pair))
        (label, stick, share, fit), held = select(swap, pair[::-1], pair)
        through = before + left * share * fit
        return (through, left * (1 - share), held), (label, stick, through, counts)

    nothing = jnp.zeros_like(fits[0])
    start = nothing, nothing + 1, (jnp.int32(-1), state.sticks[0], nothing, nothing)
    indices, later = jnp.arange(count, dtype=jnp.int32), _onward(shares, fits)[1]
    items = indices, state.sticks, shares, fits[:-1], later, steps, log_chances, swap_chances
    (before, left, held), (order, sticks, through, counts) = lax.scan(visit, start, items)
    label, stick, share, fit = held
    order = jnp.concatenate([order[1:], jnp.stack([label, jnp.int32(count)])])
    last = before + left * share * fit
    # The totals' order does not matter, so the last can replace the empty first.
    through, total = through.at[0].set(last), last + left * (1 - share) * fits[-1]
    return (
        jnp.concatenate([sticks[1:], stick[None]]),
        order,
        through,
        total,
        MoveInfo(*counts.sum(0)),
    )


def _onward(shares: Array, fits: Array) -> tuple[Array, Array]:
    """Each row's density [N], and its density [K - 1, N] given that it passes each stick."""

    def step(later: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        share, fit = item
        return share * fit + (1 - share) * later, later

    return lax.scan(step, fits[-1], (shares, fits[:-1]), reverse=True)
