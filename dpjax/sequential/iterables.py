"""Samples from Python iterables, of which a run takes only those that it uses."""

import array
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import as_real
from dpjax.core.warning import warn
from dpjax.data.samples import as_vectors, each_sample, names_in, read_samples
from dpjax.sequential import interval
from dpjax.sequential.importance import read_log_weights
from dpjax.sequential.interval import LearnerState, Trace
from dpjax.sequential.resolution import rounding_of, warn_if_coarse
from dpjax.sequential.stopping.rule import Never, Rule, next_check
from dpjax.sequential.storing import Buffer

_FIRST_BUFFER = 1024
_LARGEST_BUFFER = 2**24
_LONG_CONSTANT_RUN = 10_000

Consumed = tuple[LearnerState, Buffer, Trace | None]


def consume(
    rule: Rule,
    state: LearnerState,
    samples: Iterable[Any],
    limit: int | None,
    trace: bool,
    log_weights: Any = None,
) -> Consumed:
    """Run a fresh interval. `log_weights` is a function of a sample, or another iterable."""
    stream = itertools.islice(
        each_sample(samples, state.prior.sample_shape), limit or _LARGEST_BUFFER
    )
    if rule._needs.every_sample:
        return _one_by_one(rule, state, stream, limit, trace)
    return _check_by_check(rule, state, stream, limit, trace, log_weights)


def _check_by_check(
    rule: Rule,
    opening: LearnerState,
    stream: Iterator[Any],
    limit: int | None,
    trace: bool,
    log_weights: Any,
) -> Consumed:
    """Gather samples up to each of the rule's checks, and score them all afresh."""
    prior = opening.prior
    values, logs = np.zeros((0, *prior.sample_shape)), np.zeros(0)
    if not callable(log_weights) and log_weights is not None:
        log_weights = iter(log_weights)
    while True:
        wanted = None if isinstance(rule, Never) else int(_next_check(len(values))) - len(values)
        new, more = [], []
        for sample in itertools.islice(stream, wanted):
            # A generator may go on to change what it has yielded.
            new.append(np.array(as_real(_vector(sample, prior.names), "samples")))
            if callable(log_weights):
                more.append(log_weights(sample))
            elif log_weights is not None:
                more.extend(itertools.islice(log_weights, 1))
        if new:
            values = np.concatenate([values, read_samples(new, None, prior.sample_shape)[0]])
            if wanted and not limit:
                _warn_if_constant(values, len(new))
        size = _FIRST_BUFFER
        while size < len(values):
            size *= 2 if isinstance(rule, Never) else 8
        size, weights = limit or min(size, _LARGEST_BUFFER), None
        if log_weights is not None:
            logs = np.concatenate([logs, read_log_weights(more, len(new), len(new))])
            weights = np.pad(logs, (0, size - len(logs)))
        padded = np.pad(values, [(0, size - len(values))] + [(0, 0)] * len(prior.sample_shape))
        found = _search_stored(rule, opening, Buffer(padded, weights), np.int32(len(values)), trace)
        if len(new) != wanted or found[0].stopped or found[0].progress.status:
            return found


def _one_by_one(
    rule: Rule, state: LearnerState, stream: Iterator[Any], limit: int | None, trace: bool
) -> Consumed:
    shape, most = state.prior.sample_shape, limit or _LARGEST_BUFFER
    state = state._resized(min(most, _FIRST_BUFFER))
    steps = []
    unrounded = array.array("d")

    def taken() -> np.ndarray:
        return np.array(unrounded).reshape(-1, *shape)

    for index, sample in enumerate(stream):
        value = np.asarray(as_real(_vector(sample, state.prior.names), f"sample {index}"))
        if value.shape != shape or not np.all(
            np.abs(value) <= jnp.finfo(jnp.result_type(float)).max
        ):
            raise ValueError(f"sample {index} is {sample!r}; expected finite, of shape {shape}")
        unrounded.extend(value.flat)
        if index == _LONG_CONSTANT_RUN and not limit:
            _warn_if_constant(taken(), 1)
        if index == len(state.samples):
            state = state._resized(min(most, 4 * index))
        state, step, finished = _observe(rule, state, value)
        if trace:
            steps.append(np.asarray(step))
        if finished:
            break
    if unrounded:
        warn_if_coarse(rounding_of(taken()).max(axis=0), np.ptp(taken(), axis=0))
    state = state._resized(limit or len(state.samples))
    if not trace:
        return state, Buffer(state.samples), None
    table = np.full((len(state.samples), 2), np.inf)
    table[: len(steps)] = np.reshape(steps, (-1, 2))
    return state, Buffer(state.samples), Trace(*real(table.T))


def _vector(sample: Any, names: tuple[str, ...]) -> Any:
    if names_in(sample) not in (names, ()):
        raise ValueError(f"a sample's outputs are {list(sample)}; expected {list(names)}")
    return as_vectors(sample)


def _warn_if_constant(values: np.ndarray, num_new: int) -> None:
    crossed = len(values) - num_new <= _LONG_CONSTANT_RUN < len(values)
    if crossed and not np.ptp(values, axis=0).all():
        warn(
            f"the first {_LONG_CONSTANT_RUN:,} samples are equal, at least in one coordinate, so "
            "the rule may never be met; give the Learner a max_samples",
        )


@jax.jit
def _observe(rule: Rule, state: LearnerState, sample: Array) -> tuple[LearnerState, Array, Array]:
    state, step = interval.observe(rule, state, sample)
    return state, jnp.stack(step), state.stopped | (state.progress.status != 0)


_search_stored = jax.jit(interval.search_stored, static_argnames="trace")
_next_check = jax.jit(next_check)
