"""Weigh the latest intervals as evidence that the distribution has changed abruptly."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.ordering import take, totals
from dpjax.sequential.changes.cells import cells_of, counts_before, level_scores, with_spread
from dpjax.sequential.changes.evidence import Base, log_evidence
from dpjax.sequential.changes.inflation import Layout, Variation
from dpjax.sequential.tracking.window import NUM_POSITIONS, Window

NUM_RECENT = 32
"""How many intervals back a change is looked for."""

CONCENTRATIONS = (2.0, 32.0)
"""The Bayes factor is averaged over these, which suit large changes and small ones."""

_SERIAL_FREEDOM = 8
"""The correlation within batches counts as this many batches' worth of that between them."""


class Verdict(NamedTuple):
    """What the intervals up to this one say.

    Attributes:
        probability: of a change that has not been declared before. Above 1/2, it is declared.
        location: then the index of the new stretch's first interval; otherwise -1.
        relevant: the weight that the tracker gives to that stretch, before this interval.
    """

    probability: Array
    location: Array
    relevant: Array

    def discount(self, weight: Array) -> Array:
        """The factor for an earlier belief whose samples have this `weight` in all.

        Atoms have no dates, so the new stretch's share of them fades with the rest. The cube of
        that share about balances their loss against the bias of a change that is just detectable.
        """
        share = jnp.minimum(self.relevant / jnp.where(weight > 0, weight, 1), 1)
        return jnp.where(self.location < 0, 1, share**3)


def weigh(
    earlier: Window, samples: Array, count: Array, interval: Array, change_probability: Array
) -> tuple[Window, Verdict]:
    """Add the first `count` of an interval's `samples` [n, ...], and judge the window.

    The intervals since the last declared change are either one stretch or two, with the evidence
    of `change_points`; so a small change gains evidence with every interval. The coordinates of
    vectors share the prior chance equally, and more of them bring no more false alarms.
    """
    window = lax.stop_gradient(earlier.after(samples, count, interval))
    stretches = jnp.cumsum(window.opens)
    current = take(stretches == stretches[-1], window.positions)
    weights = jnp.where(current, window.weights, 0)

    def coordinate(each: tuple[Array, Array]) -> tuple[Array, Array]:
        views = with_spread(level_scores(each[0], window.weights > 0), weights > 0)
        cells = cells_of(views, weights > 0)
        before = counts_before(cells, weights, window.positions, NUM_POSITIONS)
        return views, _log_bayes_factors(before, each[1])

    views, factors = lax.map(coordinate, (window.values.T, window.inflation))
    factors = _log_mean(factors)
    first = jnp.where(weights > 0, window.positions, NUM_POSITIONS).min()
    recent = jnp.arange(NUM_POSITIONS - NUM_RECENT, NUM_POSITIONS)
    factors = jnp.where((recent > first) & (count > 0), factors, -jnp.inf)
    log_odds = jax.nn.logsumexp(factors) + logit(lax.stop_gradient(real(change_probability)))
    probability, best = jax.nn.sigmoid(log_odds), recent[jnp.argmax(factors)]

    cut, declared = window.opens.at[best].set(True), probability > 0.5
    window = window._replace(
        opens=jnp.where(declared, cut, window.opens),
        inflation=_inflation(window, views, jnp.cumsum(cut)),
    )
    relevant = jnp.where(jnp.arange(NUM_POSITIONS) >= best, window.held, 0)[:-1].sum()
    location = jnp.where(declared, window.intervals[best], -1)
    return select(count > 0, window, earlier), Verdict(probability, location, relevant)


def faded(window: Window, discount: Array, factor: Array) -> Window:
    """After `discount` on all but the newest interval, and then forgetting by `factor`."""
    held = window.held.at[:-1].multiply(discount) * factor
    return window._replace(held=lax.stop_gradient(held))


def _log_bayes_factors(before: Array, inflation: Array) -> Array:
    """For a change at each recent position [NUM_RECENT], from counts [P + 1, 2, NUM_CELLS]."""
    earlier, whole = before[-1 - NUM_RECENT : -1], before[-1:]
    counts = jnp.concatenate([earlier, jnp.maximum(whole - earlier, 0), whole]) / inflation

    def given(concentration: Array) -> Array:
        evidence = log_evidence(jnp.moveaxis(counts, 0, -1), Base.of(whole[0], concentration))
        return evidence[:NUM_RECENT] + evidence[NUM_RECENT:-1] - evidence[-1]

    return _log_mean(jax.vmap(given)(jnp.array(CONCENTRATIONS)))


def _log_mean(logs: Array) -> Array:
    return jax.nn.logsumexp(logs, axis=0) - math.log(len(logs))


def _inflation(window: Window, views: Array, stretches: Array) -> Array:
    """Each coordinate's [D], from its `views` [D, 2, N].

    While the batches are few, their means say little, and the correlation within them stands in.
    """
    layout = Layout(window.weights, window.positions, stretches)
    variation = lax.map(lambda view: Variation.of(view, layout), jnp.concatenate(views))
    between, freedom = variation.inflation.reshape(-1, 2).max(1), variation.freedom[0]
    ratios, counts = window.serial
    batch = totals(window.weights, window.positions, NUM_POSITIONS).max()
    within = jnp.clip(2 * counts / jnp.maximum(ratios, 1e-6) - 1, 1, jnp.maximum(batch, 1))
    trust = freedom / (freedom + _SERIAL_FREEDOM)
    return between**trust * within ** (1 - trust)
