"""Gibbs updates of a Chinese restaurant franchise that need no list of tables.

Take a pair's customers in order. One who joins a table, after c customers at t tables, has the
weight c - d t: that is 1 - d for each earlier customer who opened a table, and 1 for each who did
not. So each token follows one earlier token, at one level, and opens a table at every level below.
The joint probability is then a product of 1 - d for each token that follows an opener, and of
(a + d) ... (a + (T - 1) d) / ((a + 1) ... (a + C - 1)) for each restaurant of C customers at T
tables. No conditional needs a Stirling number, however large the counts.

Given the levels, the tokens choose whom to follow independently. They choose their levels one at a
time, since all the tokens under a node share its totals.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.pytree import register
from dpjax.core.variates import open_uniform
from dpjax.families.language.model import Edges


@register
class ChoiceLayout(NamedTuple):
    """The `Choices` of a context tree, and a queue that holds them by level and then by token.

    Attributes:
        starts: as in `Choices`.
        nodes, kinds: each choice's node, and that node's row in the hyperparameters.
        places, fronts: each choice's place in the queue, and where its pair begins there.
        tokens, levels: the choices in the queue's order.
    """

    starts: Array
    nodes: Array
    kinds: Array
    places: Array
    fronts: Array
    tokens: Array
    levels: Array


@register
class TokenSeating(NamedTuple):
    """Who sits where.

    Attributes:
        levels: the level at which each token joins a table; -1 if it opens one even at the root.
        customers, tables: each node's totals.
    """

    levels: Array
    customers: Array
    tables: Array


def draw_followers(
    key: Array, levels: Array, layout: ChoiceLayout, edges: Edges
) -> tuple[Array, Array]:
    """How many tokens follow each choice; and by kind of node, how many follow an opener."""
    size, by_kind = len(layout.places), jnp.zeros(len(edges.log_discount), jnp.int32)
    if not size:
        return jnp.zeros(0, jnp.int32), by_kind
    opened, joined = (test(levels[layout.tokens], layout.levels) for test in (jnp.less, jnp.equal))
    opened_ahead, joined_ahead = (
        jnp.cumsum(each, dtype=jnp.int32) - each for each in (opened, joined)
    )
    seat = layout.starts[:-1] + levels
    place, front, kind = layout.places[seat], layout.fronts[seat], layout.kinds[seat]
    # The pair's first token is an opener too, though it has no choice and so no place.
    openers = opened_ahead[place] - opened_ahead[front] + 1
    joiners = joined_ahead[place] - joined_ahead[front]
    class_key, rank_key = jax.random.split(key)
    weight = joiners - jnp.expm1(edges.log_discount)[kind] * openers
    by_opener = open_uniform(class_key, levels.shape) * weight >= joiners
    among = jnp.where(by_opener, openers, joiners).astype(jnp.uint32)
    rank = (jax.random.bits(rank_key, levels.shape, jnp.uint32) % among).astype(jnp.int32)
    # Openers are counted by their number from the front of one list, and joiners from its back.
    target = jnp.where(by_opener, opened_ahead[front] + rank, size - 1 - joined_ahead[front] - rank)
    counted = (levels >= 0) & ~(by_opener & (rank == openers - 1))
    counts = jnp.zeros(size, jnp.int32).at[target].add(counted)
    queued = counts[jnp.where(opened, opened_ahead, size - 1 - joined_ahead)] * (opened | joined)
    return queued[layout.places], by_kind.at[kind].add(by_opener & (levels >= 0))


def reseat(
    key: Array,
    seating: TokenSeating,
    followers: Array,
    layout: ChoiceLayout,
    edges: Edges,
    base: float,
) -> TokenSeating:
    """Draw each token's level in turn.

    Only later tokens follow a token, so its `followers` still hold when its turn comes.

    Args:
        edges: the process of each kind of node.
        base: a word's probability above the root.
    """
    if not len(followers):
        return seating
    rests = -jnp.expm1(edges.log_discount)
    tolls = jnp.exp(followers * jnp.log(rests)[layout.kinds])
    # XLA compiles a loop as one kernel, several times faster, only if it touches few arrays. Hence
    # the stacking, and the negative toll that marks a choice without followers.
    parameters = jnp.stack([*map(jnp.exp, edges), rests], 1)
    indices = jnp.stack([layout.nodes, layout.fronts, layout.kinds], 1)
    chances = jnp.stack([jnp.where(followers > 0, tolls, -1), open_uniform(key, tolls.shape)], 1)

    def move(token: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        levels, totals, so_far = carry
        start, end = _at(layout.starts, token), _at(layout.starts, token + 1)
        old = start + _at(levels, token)

        def weigh(choice: Array, above: tuple[Array, Array]) -> tuple[Array, Array]:
            """The word's weight a level further down, and a seat drawn from the levels so far."""
            weight, seat = above
            (node, front, kind), (toll, uniform) = _at(indices, choice), _at(chances, choice)
            concentration, discount, rest = _at(parameters, kind)
            customers, tables = _at(totals, node) - _presence(old, choice)
            earlier, openers = _at(so_far, front)
            joining = earlier - openers + rest * openers
            total = joining + (concentration + discount * tables) * jnp.abs(toll) * weight
            seat = jnp.where(uniform * total < joining, choice, seat)
            # A token that is followed here must get here, so it cannot join further down.
            return jnp.where(toll < 0, total / (concentration + customers), jnp.inf), seat

        new = lax.fori_loop(start, end, weigh, (real(base), start - 1))[1]

        def record(choice: Array, counts: tuple[Array, Array]) -> tuple[Array, Array]:
            (node, front, _), now = _at(indices, choice), _presence(new, choice)
            return _add(counts[0], node, now - _presence(old, choice)), _add(counts[1], front, now)

        totals, so_far = lax.fori_loop(start, end, record, (totals, so_far))
        return _add(levels, token, new - old), totals, so_far

    start = seating.levels, jnp.stack(seating[1:], 1), jnp.ones((len(followers), 2), jnp.int32)
    levels, totals, _ = lax.fori_loop(jnp.int32(0), jnp.int32(len(seating.levels)), move, start)
    return TokenSeating(levels, *totals.T)


def _presence(seat: Array, choice: Array) -> Array:
    """Whether a token that joins at `seat` is a customer at `choice`, and whether an opener."""
    return (seat + jnp.arange(2, dtype=jnp.int32) <= choice).astype(jnp.int32)


def _at(values: Array, index: Array) -> Array:
    # Plain indexing allows for negative indices, which would double the work of these loops.
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)


def _add(values: Array, index: Array, change: Array) -> Array:
    total = _at(values, index) + change
    return lax.dynamic_update_index_in_dim(values, total, index, 0, allow_negative_indices=False)
