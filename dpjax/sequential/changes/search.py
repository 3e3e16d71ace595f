"""The compiled search for change points: count, segment, allow for dependence, and repeat."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit

from dpjax.core.numerics import real
from dpjax.core.ordering import take
from dpjax.sequential.changes import recursions
from dpjax.sequential.changes.cells import cells_of, counts_before, level_scores, with_spread
from dpjax.sequential.changes.evidence import Base, log_evidence, pooled
from dpjax.sequential.changes.inflation import Layout, Variation, log_abruptness, redundancy
from dpjax.sequential.changes.screening import rough_log_chances

MOST_BOUNDARIES = 2048
MOST_PAIRED = 4
"""The most coordinates whose pairs are watched for a change in dependence."""

FEWEST_EFFECTIVE = 32
"""A series is worth at least this many samples. Otherwise a trend would be worth none."""

_MOST_PASSES, _SETTLED, _UNMET = 12, 1.15, 1.5


class Found(NamedTuple):
    """A pass's results.

    Attributes:
        probabilities, is_change: shape [T].
        inflation, redundancy: what the pass allowed for in each channel, shape [C].
        next_inflation, next_redundancy: what its stretches show, with no limit applied.
        abruptness: what their steps add to the next pass's log odds of a change, shape [T].
    """

    probabilities: Array
    is_change: Array
    inflation: Array
    redundancy: Array
    next_inflation: Array
    next_redundancy: Array
    abruptness: Array


def num_channels(size: int) -> int:
    """One for each of `size` coordinates and, if they are few, for each pair."""
    return size * (size + 1) // 2 if size <= MOST_PAIRED else size


@jax.jit
def search(samples: Array, change_probability: Array, correlated: Array) -> tuple[Found, Array]:
    """The last pass, and whether the series drifts too much to allow for.

    Dependence can be judged only within stretches, and stretches only given the dependence. So
    the passes start from independence, and end when the allowance stops growing.

    Args:
        samples: shape [T, n, D], with NaN for gaps. T is a multiple of 64, or beyond
            `MOST_BOUNDARIES` of 256, and the last two positions are empty.
    """
    length, width, _ = samples.shape
    positions = jnp.repeat(jnp.arange(length, dtype=jnp.int32), width)
    scores, present = _channels(real(samples).reshape(length * width, -1).T)

    def count(channel: tuple[Array, Array]) -> tuple[Array, Array]:
        views = with_spread(*channel)
        ones = channel[1].astype(jnp.int32)
        return views, counts_before(cells_of(views, channel[1]), ones, positions, length)

    views, before = lax.map(count, (scores, present))
    before, sizes = jnp.moveaxis(before, 0, 1), jnp.maximum(present.sum(1), 1)
    base = Base.of(before[-1])
    filled = present.any(0).reshape(length, width).any(1)
    allowed = filled & (jnp.cumsum(filled) > 1)
    log_odds = logit(real(change_probability))
    limit = jnp.where(correlated, jnp.maximum(sizes / FEWEST_EFFECTIVE, 1), 1)

    def allowance(found: Found) -> tuple[Array, Array]:
        inflated = jnp.clip(found.next_inflation, found.inflation, limit)
        return inflated, jnp.maximum(found.next_redundancy, found.redundancy)

    def one_pass(carry: tuple[Array, Found]) -> tuple[Array, Found]:
        inflated, repeated = allowance(carry[1])

        def evidence(counts: Array) -> Array:
            effective = counts / inflated[:, None, None, None]
            return pooled(log_evidence(effective, base), 1 / repeated)

        odds = log_odds + carry[1].abruptness
        probabilities, is_change = _segment(evidence, before, allowed, odds)
        stretches = jnp.cumsum(is_change)

        def judge(channel: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            own, layout = channel[0], Layout(real(channel[1]), positions, stretches)
            shown = lax.map(lambda view: Variation.of(view, layout).inflation, own).max()
            return shown, log_abruptness(own[0], layout, channel[2])

        shown, abrupt = lax.map(judge, (views, present, limit))
        shared = redundancy(scores, Layout(real(present), positions, stretches))
        abrupt = pooled(abrupt, 1 / shared)
        return carry[0] + 1, Found(
            probabilities, is_change, inflated, repeated, shown, shared, abrupt
        )

    def unsettled(carry: tuple[Array, Found]) -> Array:
        turn, found = carry
        inflated, repeated = allowance(found)
        grows = (inflated * repeated > _SETTLED * found.inflation * found.redundancy).any()
        return (turn == 0) | (grows & (turn < _MOST_PASSES))

    ones = jnp.ones(len(scores), float)
    zeros = jnp.zeros(length, float)
    start = Found(zeros, zeros > 0, ones, ones, ones, ones, zeros)
    _, found = lax.while_loop(unsettled, one_pass, (jnp.int32(0), start))
    return found, (found.next_inflation > _UNMET * found.inflation).any() & found.is_change.any()


def _channels(columns: Array) -> tuple[Array, Array]:
    """Scores [C, N] and where they are present, from coordinates [D, N].

    A pair's score is whether its two coordinates lie on the same side of their means.
    """
    present = jnp.isfinite(columns)
    scores = lax.map(lambda each: level_scores(*each), (jnp.where(present, columns, 0), present))
    if not 1 < len(columns) <= MOST_PAIRED:
        return scores, present
    above = scores > (scores.sum(1) / jnp.maximum(present.sum(1), 1))[:, None]
    first, second = jnp.array(list(itertools.combinations(range(len(columns)), 2))).T
    both = present[first] & present[second]
    agree = real(both & (above[first] == above[second]))
    return jnp.concatenate([scores, agree]), jnp.concatenate([present, both])


def _segment(
    evidence: recursions.Evidence, before: Array, allowed: Array, log_odds: Array
) -> tuple[Array, Array]:
    """The probability [T] of a change at each position, and whether the best cuts have one."""
    length = len(allowed)
    size = min(length, MOST_BOUNDARIES)
    if length > size:
        rough = rough_log_chances(evidence, before, allowed, log_odds)
        allowed &= jnp.zeros_like(allowed).at[lax.top_k(rough, size - 2)[1]].set(True)
    (candidates,) = jnp.nonzero(allowed, size=size - 1, fill_value=length)
    last = allowed.sum() + 1
    boundaries = jnp.pad(candidates, (1, 0))
    counts, log_odds = jnp.moveaxis(take(before, boundaries), 0, -1), take(log_odds, boundaries)
    table = recursions.evidence_table(evidence, counts, last)

    def by_position(values: Array) -> Array:
        return jnp.zeros(length, values.dtype).at[candidates].set(values[1:], mode="drop")

    return (
        by_position(recursions.chances(table, log_odds, last)),
        by_position(recursions.best_cuts(table, log_odds, last)),
    )
