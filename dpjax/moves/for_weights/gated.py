"""What the moves do with `KernelSticks` and `LocalDirichlet`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.sticks import draw_sticks
from dpjax.core.variates import open_uniform
from dpjax.distributions.adapters import is_discrete
from dpjax.moves.base import NO_PROPOSALS, MoveInfo
from dpjax.moves.restricted import Redraw, restricted_update
from dpjax.moves.sticks import StickProposals, stick_proposals
from dpjax.moves.weight_update import start_weights, update_sticks, update_weights
from dpjax.weights.dependent import LOG_FLOOR
from dpjax.weights.gated import Gated, KernelSticks, LocalDirichlet
from dpjax.weights.sticks import StickState

_weighed = functools.partial(jnp.matmul, precision="highest")


@start_weights.register(Gated)
def _start(weights: Gated, key: Array, labels: Array, x: Any, capacity: int) -> StickState:
    """Sticks from the prior, except that those with rows are even and lie at one of them."""
    values = weights.central_values()
    sticks = weights.given(values).sample_sticks(key, capacity - 1)
    members = labels == jnp.arange(capacity - 1)[:, None]
    points = x.reshape(len(labels), -1)
    own = jnp.pad(points[jnp.argmax(members, axis=1)], ((0, 0), (1, weights._num_ranks)))
    allowed = jax.vmap(weights.given(values).log_stick_prior)(own) > -jnp.inf
    return weights._state_of(values, jnp.where((members.any(1) & allowed)[:, None], own, sticks))


@update_weights.register(Gated)
def _update(
    weights: Gated, key: Array, state: StickState, labels: Array, sizes: Array, x: Any
) -> tuple[StickState, Array, MoveInfo]:
    """A row that passed a stick either found its gate shut, or found it open and was refused.

    Given which, the sticks are those of a Dirichlet process. Locations move in `StickMoves`.
    """
    gate_key, stick_key = jax.random.split(key)
    given, indices = weights.given(state.values), jnp.arange(len(sizes), dtype=jnp.int32)
    was_open = open_gates(given, gate_key, state.sticks, indices[:-1], labels, x)
    passed = jnp.sum(was_open & (labels > indices[:-1, None]), axis=1)
    values, logits = update_sticks(
        stick_key,
        weights,
        state.values,
        type(weights)._beta_parameters,
        sizes[:-1],
        passed,
        (weights._reach,),
    )
    return (
        state.replace(values=values, sticks=state.sticks.at[:, 0].set(logits)),
        indices,
        NO_PROPOSALS,
    )


@restricted_update.register(Gated)
def _restricted(
    weights: Gated, key: Array, state: StickState, indices: Array, labels: Array, x: Any
) -> Redraw:
    """The chosen sticks' gates are drawn open or shut for each row, and stay so."""
    given, every = weights.given(state.values), jnp.arange(len(state.sticks))
    is_open = open_gates(given, key, state.sticks[indices], indices, labels, x)
    is_other = (labels != indices[:, None]).all(0)
    passed_by_others = jnp.sum(is_open & is_other & (labels > indices[:, None]), axis=1)
    others_before = (every < indices[:, None]) & (every != indices[:, None]).all(0)
    log_left = jnp.maximum(jnp.log(1 - given.shares_at(None, x)(state.sticks)), LOG_FLOOR)
    reach = jnp.matmul(real(others_before), log_left, precision="highest")
    reach, ranks = jnp.where(is_open, reach, -jnp.inf), jnp.arange(len(indices))[:, None]
    first, second = given._beta_parameters()

    def redraw(key: Array, places: Array) -> tuple[StickState, Array]:
        taken = real(places == ranks).sum(1)
        passed = passed_by_others + real(is_open & (places > ranks)).sum(1)
        logits = draw_sticks(key, first + taken, second + passed)
        log_weights = reach + jax.nn.log_sigmoid(logits)[:, None]
        for rank, log_refused in enumerate(jax.nn.log_sigmoid(-logits)):
            log_weights += jnp.where(is_open[rank] & (ranks > rank), log_refused, 0)
        return state.replace(sticks=state.sticks.at[indices, 0].set(logits)), log_weights

    return redraw


def open_gates(
    weights: Gated, key: Array, sticks: Array, indices: Array, labels: Array, x: Any
) -> Array:
    """A draw of which gates [sticks, N] are open, given the labels."""
    gates = weights.shares_at(None, x)(sticks.at[:, 0].set(jnp.inf))
    refused = jnp.where(labels > indices[:, None], jax.nn.sigmoid(-sticks[:, :1]), 1)
    return found_open(weights, key, gates * refused, 1 - gates) | (labels == indices[:, None])


@functools.singledispatch
def found_open(weights: Gated, key: Array, refused: Array, shut: Array) -> Array:
    """A draw of whether each gate was open, given the weights of the two explanations."""
    return open_uniform(key, shut.shape) * (refused + shut) >= shut


found_open.register(LocalDirichlet, lambda weights, key, refused, shut: shut == 0)


class GatedProposals(StickProposals):
    def reach(self, num_rows: int) -> Iterable[str]:
        return (self.weights._reach,)

    def step_sizes(self) -> Array:
        reach = jnp.broadcast_to(
            real(getattr(self.weights, self.weights._reach)), (self.weights.dimension,)
        )
        return jnp.pad(reach, (1, self.weights._num_ranks), constant_values=2.0)

    def exchanges(
        self, key: Array, count: int, shares_of: Callable[[Array], Array]
    ) -> Callable[..., tuple[Array, Array, Array]]:
        """Each stick keeps its total weight over the rows, and half of the time changes location.

        A stick that comes first must lie where its rows are; one that comes second need not.
        """
        fresh_key, choice_key = jax.random.split(key)
        fresh = self.weights.sample_sticks(fresh_key, 2 * count).reshape(count, 2, -1)
        moving = open_uniform(choice_key, (count, 2, 1)) < 0.5
        first, second = self.weights._beta_parameters()

        def exchange(index: Array, pair: Array, shares: Array, left: Array) -> Any:
            new = jnp.where(moving[index], fresh[index], pair[::-1])
            gates = shares_of(new.at[:, 0].set(jnp.inf))
            masses = _weighed(jnp.stack([shares[1] * (1 - shares[0]), shares[0]]), left)
            front = masses[0] / _weighed(gates[0], left)
            back = masses[1] / _weighed(gates[1] * (1 - front * gates[0]), left)
            before, after = jax.nn.sigmoid(pair[:, 0]), jnp.stack([front, back])
            gains = first * jnp.log(after / before)
            gains += (second - 1) * jnp.log((1 - after) / (1 - before))
            # Nearer to 0 or 1, rounding would spoil the way back.
            possible = jnp.all(jnp.abs(jnp.append(before, after) - 0.5) < 0.4999)
            new = new.at[:, 0].set(jax.scipy.special.logit(after))
            return new, after[:, None] * gates, jnp.where(possible, gains.sum(), -jnp.inf)

        return exchange


class KernelProposals(GatedProposals):
    def balanced(
        self, sticks: Array, shares: tuple[Array, Array], reach: Array
    ) -> tuple[Array, Array, Array]:
        """A step in the location alone keeps the stick's total weight, unless V is near 0 or 1."""
        factor = _weighed(shares[0], reach) / _weighed(shares[1], reach)
        before = jax.nn.sigmoid(sticks[0, 0])
        after = before * factor
        was_clear, is_clear = jnp.abs(jnp.stack([before, after]) - 0.5) < 0.49
        log_jacobian = jnp.where(is_clear, jnp.log((1 - before) / (1 - after)), -jnp.inf)
        balanced = sticks[1].at[0].set(jax.scipy.special.logit(after))
        return select(
            was_clear & (sticks[0, 0] == sticks[1, 0]),
            (balanced, factor * shares[1], log_jacobian),
            (sticks[1], shares[1], real(0)),
        )

    def carrying(self, key: Array, sticks: Array, x: Array) -> Callable[[Any], tuple[Array, Any]]:
        """Up to four sticks at the front keep their gates' values at the middle of the rows."""
        if is_discrete(self.weights.locations):
            return super().carrying(key, sticks, x)
        middle = x.reshape(len(x), -1).mean(0)
        chosen = jnp.arange(len(sticks))[:, None] < jnp.floor(5 * open_uniform(key, ()))

        def carried(other: KernelSticks) -> tuple[Array, Array]:
            stretch = jnp.where(
                chosen, other.bandwidth / self.weights.bandwidth, jnp.ones_like(middle)
            )
            shifts = (sticks[:, self.weights._place] - middle) * (stretch - 1)
            return sticks.at[:, self.weights._place].add(shifts), jnp.log(stretch).sum()

        return carried


class LocalProposals(GatedProposals):
    def carrying(self, key: Array, sticks: Array, x: Array) -> Callable[[Any], tuple[Array, Any]]:
        """On a line, mostly hold still the edges that cut through the rows, which resist moving."""
        if self.weights.dimension > 1:
            return super().carrying(key, sticks, x)
        low, middle, high = x.min(), x.mean(), x.max()
        chosen = (jnp.arange(len(sticks)) < 8) & (open_uniform(key, ()) < 0.75)

        def sides(places: Array, radius: Array) -> Array:
            """Which way each stick lies from its inner edge; 0 if that is not among the rows."""
            side = jnp.sign(places - middle)
            edge = places - side * radius
            return side * (chosen & (edge > low) & (edge < high))

        before = sides(sticks[:, 1], self.weights.radius)

        def carried(other: LocalDirichlet) -> tuple[Array, Array]:
            places = sticks[:, 1] + before * (other.radius - self.weights.radius)
            undoable = jnp.all(sides(places, other.radius) == before)
            return sticks.at[:, 1].set(places), jnp.where(undoable, 0, -jnp.inf)

        return carried


stick_proposals.register(KernelSticks, lambda _: KernelProposals)
stick_proposals.register(LocalDirichlet, lambda _: LocalProposals)
