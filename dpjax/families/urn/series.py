"""Rows arranged by time, on the host, since the times set the shapes of everything else."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import is_concrete, on_device, require
from dpjax.data.rows import Rows
from dpjax.families.urn.model import PolyaUrn, countable

MOST_TIMES = 20_000


class Series(NamedTuple):
    """E rows in the order of their T times.

    Attributes:
        rows: with x the urn's clock. With size-biased deletion, a masked row marks each empty step.
        period: each row's index among the `times`, shape [E].
        first, batch: where each time's rows start, and how many are real, shape [T].
        place: where each of the user's rows went, or -1 if it is masked, shape [N].
        turns: counts up to the number of each time's rows that one round reassigns.
        log_factorials: of 0 to E, as a rounded part and its remainder, shape [2, E + 1].
    """

    rows: Rows
    times: Array
    period: Array
    first: Array
    batch: Array
    place: Array
    turns: Array
    log_factorials: Array

    @property
    def gaps(self) -> Array:
        """The time since the one before, shape [T]; the first, which nothing crosses, is 1."""
        return jnp.append(1, jnp.diff(self.times))

    def log_ratio(self, above: Any, below: Any) -> Array:
        """log(above! / below!), which keeps its digits in float32 when the two are close."""
        rounded, rest = (
            part.take(above, mode="clip") - part.take(below, mode="clip")
            for part in self.log_factorials
        )
        return rounded + rest


def arranged(model: PolyaUrn, y: Any, x: Any, present: Any) -> Series:
    """From the rows of `y`, their known times `x` in the model's units, and which are real."""
    kind, present = jnp.result_type(float), np.asarray(present)
    real_rows = np.flatnonzero(present)
    clock = model.weights._clock(np.asarray(x, kind).reshape(-1)[real_rows])
    require([countable(clock)])
    times, stepwise = np.unique(clock), model.weights.size_biased is not None
    count = int(times[-1] - times[0]) + 1 if stepwise else len(times)
    if count > MOST_TIMES:
        raise ValueError(
            f"infer takes at most {MOST_TIMES:,} times, and got {count:,}; round them to a longer "
            "step, or stream the rows through inference.Particle().step"
        )
    if stepwise:
        times = times[0] + np.arange(count, dtype=kind)
    clock = np.append(clock, np.setdiff1d(times, clock))
    order = np.argsort(clock, kind="stable")
    is_real = order < len(real_rows)
    source, period = real_rows[order * is_real], np.searchsorted(times, clock[order])
    place = np.full(len(present), -1)
    place[source[is_real]] = np.flatnonzero(is_real)
    batch = np.bincount(period[is_real], minlength=count)
    # Every time takes as many turns, so one huge batch must not set their number.
    turns = min(batch @ batch / batch.sum(), 4 * batch.mean())
    logs = np.array([math.lgamma(value + 1) for value in range(len(order) + 1)])
    y = jax.tree.map(lambda leaf: (np.asarray(leaf) if is_concrete(leaf) else leaf)[source], y)
    whole = period, np.searchsorted(period, np.arange(count)), batch, place, np.arange(turns)
    columns: Any = y, clock[order], is_real, np.argsort(~is_real, kind="stable").astype(np.int32)
    factorials = np.stack([logs, logs - logs.astype(kind)]).astype(kind)
    fields: Any = times, *(each.astype(np.int32) for each in whole), factorials
    return on_device(Series(Rows(*columns), *fields))
