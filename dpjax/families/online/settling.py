"""Stop when the predictive density has settled.

If the error after n rows is c / n, so is the divergence between the predictives after m and n rows
c (1 / m - 1 / n), on average. So each new row, scored under two earlier predictives that have not
seen it, estimates c. No partition of the space is needed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.data.rows import Rows
from dpjax.families.online.state import COARSE, OnlineState, scores, updated

_FEWEST_UNSEEN, _MOST_LOG_RATIO = 5.0, 10.0
_SAFETY = 2.0
"""The error and its estimate both scatter about their mean, and a run stops on a low estimate."""


class Earlier(NamedTuple):
    """A state as it was after `seen` rows."""

    state: OnlineState
    seen: Array


class Settling(NamedTuple):
    """`older` is from a quarter to a half as old as `now`; `evidence` is (sum, weight) for c."""

    now: Earlier
    newer: Earlier
    older: Earlier
    evidence: Array
    num_batches: Array

    @property
    def statistic(self) -> Array:
        total, weight = self.evidence
        return jnp.where(weight > 0, total / (weight * self.now.seen), jnp.inf)

    def has_settled(self, threshold: Array) -> Array:
        # With fewer rows, a cluster whose weight is the threshold might well not have shown yet.
        is_enough = self.now.seen * threshold >= _FEWEST_UNSEEN
        return (_SAFETY * self.statistic < threshold) & is_enough


def settled(
    key: Array,
    model: Any,
    state: OnlineState,
    batch: Callable[[Array], tuple[Rows, Array]],
    most_batches: int,
    threshold: Array,
) -> Settling:
    """Take `batch(index)`, which gives rows and their status, until the rule is met."""

    def goes_on(run: Settling) -> Array:
        has_failed = run.now.state.status & ~COARSE.value != 0
        return ~run.has_settled(threshold) & (run.num_batches < most_batches) & ~has_failed

    def step(run: Settling) -> Settling:
        rows, status = batch(run.num_batches)
        (state, count), older = run.now, run.older
        state = state.replace(status=state.status | status)
        rows = rows.replace(mask=rows.mask & (status == 0))
        state, scored = updated(jax.random.fold_in(key, run.num_batches), model, state, rows)
        log_ratios = scores(model, older.state, rows.y, rows.x)[0] - scored.log_prob
        # Twice the squared Hellinger distance is KL when both are small, and has a finite variance.
        terms = 2 * jnp.expm1(jnp.minimum(log_ratios, _MOST_LOG_RATIO) / 2) ** 2
        total = jnp.where(rows.mask, terms, 0).sum() / (1 / older.seen - 1 / count)
        now = Earlier(state, count + rows.count)
        new = jnp.where(older.seen > 0, jnp.stack([total, real(rows.count)]), 0)
        # The latest quarter or so of the rows counts, since c grows as clusters appear.
        evidence = run.evidence * (count / jnp.maximum(now.seen, 1)) ** 3 + new
        has_doubled = now.seen >= 2 * run.newer.seen
        newer, older = select(has_doubled, (now, run.newer), (run.newer, older))
        return Settling(now, newer, older, evidence, run.num_batches + 1)

    start = Earlier(state, real(0))
    return lax.while_loop(
        goes_on, step, Settling(start, start, start, jnp.zeros(2, float), jnp.int32(0))
    )
