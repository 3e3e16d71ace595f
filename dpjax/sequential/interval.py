"""One interval of sampling: its state, the single step, and the search by blocks."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes, select
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, over_replications, register
from dpjax.core.status import Status
from dpjax.data.samples import usable_prefix
from dpjax.sequential.ending import Progress, ending_of
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.sources import Drawing
from dpjax.sequential.stopping.neighbours import CHUNK, SHORT_BLOCK
from dpjax.sequential.stopping.rule import Block, Never, Rule, Scores
from dpjax.sequential.storing import Buffer, Thinned

Fetched = tuple[Any, Block, Array]
"""What a search carries, the next block, and the flags to raise if the rule gets past its room."""


@register
class Trace(NamedTuple):
    """For each sample, the rule's statistic and the realized divergence; infinite where none."""

    statistic: Array
    realized: Array


class LearnerState(Pytree):
    """A run in progress, in buffers of fixed size.

    Attributes:
        prior: the process before this interval's samples.
        samples: this interval's samples, shape [max_samples, ...].
        interval: the interval's index; a `Learner` leaves it at 0.
    """

    prior: DirichletProcess
    samples: Array
    progress: Progress
    interval: Array
    # Kept only where the posterior depends on it, since a user's rule cannot be saved.
    _rule: Rule | None = None
    _simulated: Any = None

    @classmethod
    def _opening(cls, prior: DirichletProcess, rule: Rule, rule_state: Any, status: Array) -> Self:
        """A state with no samples and no room for any yet."""
        zero = jnp.int32(0)
        progress = Progress(zero, jnp.asarray(False), real(jnp.inf), zero, rule_state, status)
        samples = jnp.zeros((0, *prior.sample_shape), float)
        return cls(prior, samples, progress, zero, rule if rule._needs.flattening else None)

    @property
    def num_samples(self) -> Array:
        """How many samples this interval has taken."""
        return self.progress.num_samples

    @property
    def stopped(self) -> Array:
        """Whether the rule has been met."""
        return self.progress.stopped

    @property
    def status(self) -> Array:
        """Failure flags; see `dpjax.check`."""
        return self.progress.status | self.prior.status

    @property
    def done(self) -> Array:
        """Whether further samples would be ignored: stopped, failed or at `max_samples`."""
        full = self.num_samples >= self.samples.shape[self.interval.ndim]
        return self.stopped | full | (self.progress.status != 0)

    @property
    @over_replications
    def posterior(self) -> DirichletProcess:
        """The process after the samples so far."""
        return _posterior(self)

    def _flagged(self, status: Array) -> Self:
        """With more failure flags, any of which ends the interval."""
        return self.replace(progress=self.progress._replace(status=self.progress.status | status))

    def _resized(self, size: int) -> Self:
        """With room for `size` samples in all."""
        return self.replace(samples=Buffer(self.samples).resized(size).samples)


@jax.jit
def _posterior(state: LearnerState) -> DirichletProcess:
    prior = state.prior.replace(status=state.status)
    return ending_of(state._rule or Never(), prior, state.progress, Buffer(state.samples)).posterior


def observe(rule: Rule, state: LearnerState, sample: Array) -> tuple[LearnerState, Trace]:
    """Take one sample, unless the state is done."""
    (sample,), usable, status = usable_prefix(sample[None], jnp.int32(1))
    start, taking = state.num_samples, ~state.done
    old = state.samples[start]
    samples = state.samples.at[start].set(jnp.where(taking, sample, old), mode="drop")
    scores = _score(rule, state.progress, Block(state.prior, samples, start, 1, usable))
    progress, trace = _advance(state.progress, scores, taking * usable, taking * status)
    return state.replace(samples=samples, progress=progress), jax.tree.map(jnp.squeeze, trace)


def search_stored(
    rule: Rule, state: LearnerState, stored: Buffer, length: Array, trace: bool
) -> tuple[LearnerState, Buffer, Trace | None]:
    """Run a fresh interval on the first `length` of some samples [N, ...]."""
    stored, available, status = stored.usable(length)
    # A bad length is wrong from the start; a bad sample only if the rule gets that far.
    state = state.replace(samples=stored.samples)._flagged(status & Status.INVALID_SETTING.value)
    size = len(stored.samples)
    if isinstance(rule, Never):
        count = jnp.where(state.progress.status == 0, available, 0)
        progress, traced = state.progress._replace(num_samples=count), _blank(size, trace)
    else:
        padded = stored.resized(_padded_size(rule, size))

        def read(_: None, start: Array, size: int, end: int, room: Array) -> Fetched:
            return None, padded.resized(end).block(state.prior, start, size, room), jnp.int32(0)

        progress, _, traced = _search(rule, state.progress, read, None, size, available, trace)
    progress = progress._replace(status=progress.status | jnp.where(progress.stopped, 0, status))
    return state.replace(progress=progress), stored, traced


def search_source(
    rule: Rule,
    state: LearnerState,
    source: Drawing,
    limit: int,
    trace: bool,
    log_weights: Callable[[Array], Array] | None = None,
) -> tuple[LearnerState, Buffer, Trace | None]:
    """Run a fresh interval, drawing samples only as far as the blocks reach."""
    room = _padded_size(rule, limit)
    empty = Buffer(jnp.zeros((room, *source.shape), float), log_weights and jnp.zeros(room, float))

    def draw(carried: Any, start: Array, size: int, end: int, room: Array) -> Fetched:
        drawing, values = source.draw(carried[0], start, size, room > 0)
        new, room, status = Buffer(values, log_weights and log_weights(values)).usable(room)
        drawn = carried[1].with_block(new, start)
        return (drawing, drawn), drawn.resized(end).block(state.prior, start, size, room), status

    progress, (drawing, drawn), traced = _search(
        rule, state.progress, draw, (source.first, empty), limit, jnp.int32(limit), trace
    )
    drawn, later = drawn.resized(limit), source.state_after(drawing, progress.num_samples)
    return state.replace(samples=drawn.samples, progress=progress, _simulated=later), drawn, traced


def search_thinning(
    rule: Rule, state: LearnerState, source: Drawing, limit: int, trace: bool, capacity: int
) -> tuple[LearnerState, Thinned, Trace | None]:
    """As `search_source`, in a buffer of `capacity`, for a rule that reads no earlier samples."""
    needs = rule._needs
    empty = Thinned.empty(capacity, source.shape, needs.independence or not needs.flattening)

    def draw(carried: Any, start: Array, size: int, end: int, room: Array) -> Fetched:
        drawing, values = source.draw(carried[0], start, size, room > 0)
        values, room, status = usable_prefix(values, room)
        return (
            (drawing, carried[1]),
            Block(state.prior, values, start, size, room, None, start),
            status,
        )

    def keep(carried: Any, block: Block, count: Array) -> Any:
        return carried[0], carried[1].add(block.samples, block.start, count)

    progress, (_, kept), traced = _search(
        rule, state.progress, draw, (source.first, empty), limit, jnp.int32(limit), trace, keep
    )
    return state.replace(progress=progress), kept, traced


def _stages(rule: Rule, total: int, growing: bool = True) -> Iterator[tuple[int, int]]:
    """The end and block size of each stage: short blocks, then single ones that grow eightfold.

    Growing blocks keep a long run at n log n, and a run that stops early never pays for them.
    """
    if not total:
        return
    short_block_limit = rule._short_block_limit if growing else math.inf
    size = min(
        rule._needs.block_size, total + -total % (CHUNK if total <= SHORT_BLOCK else SHORT_BLOCK)
    )
    ends = [total + -total % size]
    while ends[-1] > max(short_block_limit, 4 * SHORT_BLOCK):
        shorter = max(ends[-1] // 8, int(short_block_limit) // 2)
        ends.append(shorter + -shorter % size)
    ends.reverse()
    yield ends[0], size if ends[0] <= short_block_limit else ends[0]
    yield from ((end, end - previous) for previous, end in itertools.pairwise(ends))


def _padded_size(rule: Rule, total: int) -> int:
    return max((end for end, _ in _stages(rule, total)), default=0)


def _blank(size: int, trace: bool) -> Trace | None:
    return Trace(*[jnp.full(size, jnp.inf, float)] * 2) if trace else None


def _search(
    rule: Rule,
    progress: Progress,
    fetch: Callable[[Any, Array, int, int, Array], Fetched],
    carried: Any,
    total: int,
    limit: Array,
    trace: bool,
    keep: Callable[[Any, Block, Array], Any] | None = None,
) -> tuple[Progress, Any, Trace | None]:
    """Score blocks until the rule is met, or `limit` of at most `total` samples are used.

    Args:
        fetch: takes `carried`, and a block's start, size, stage's end and room.
        keep: updates `carried` with a block and the number taken from it; blocks then stay short.
    """

    def wanting(progress: Progress, start: Array) -> Array:
        return ~progress.stopped & (progress.status == 0) & (start < limit)

    def unfinished(end: int, carry: Any) -> Array:
        start, progress, *_ = carry
        return (start < end) & max_over_lanes(wanting(progress, start))

    def score_block(end: int, size: int, carry: Any) -> Any:
        start, before, carried, traced = carry
        room = jnp.where(wanting(before, start), jnp.minimum(limit - start, size), 0)
        carried, block, status = fetch(carried, start, size, end, room)
        progress, scored = _advance(before, _score(rule, before, block), block.room, status)
        if keep is not None:
            carried = keep(carried, block, progress.num_samples - before.num_samples)
        if traced is not None:
            write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
            traced = jax.tree.map(write, traced, scored)
        return start + size, progress, carried, traced

    carry = (jnp.int32(0), progress, carried, _blank(_padded_size(rule, total), trace))
    for end, size in _stages(rule, total, growing=keep is None):
        go_on = functools.partial(unfinished, end)
        carry = lax.while_loop(go_on, functools.partial(score_block, end, size), carry)
    _, progress, carried, traced = carry
    return progress, carried, jax.tree.map(lambda values: values[:total], traced)


def _score(rule: Rule, progress: Progress, block: Block) -> Scores:
    # A stopping number is a whole number, so nothing flows back through the rule.
    rule, prior, samples, logs = lax.stop_gradient(
        (rule, block.prior, block.samples, block.log_weights)
    )
    block = dataclasses.replace(block, prior=prior, samples=samples, log_weights=logs)
    return rule.score(progress.rule_state, block)


def _advance(
    progress: Progress, scores: Scores, room: Array, beyond: Array
) -> tuple[Progress, Trace]:
    """Take samples up to the first stop, at most `room`; without a stop, flag `beyond`."""
    size = len(scores.stop)
    places = jnp.arange(size, dtype=jnp.int32)
    first_stop = jnp.where(scores.stop, places, size).min()
    status = progress.status
    if scores.status is not None:
        failure = jnp.where(scores.status != 0, places, size).min()
        failed = (failure <= first_stop) & (failure < room)
        status |= jnp.where(failed, scores.status[jnp.minimum(failure, size - 1)], 0)
        first_stop, room = jnp.where(failed, size, first_stop), jnp.where(failed, failure + 1, room)
    stopped = first_stop < room
    count = jnp.minimum(first_stop + 1, room).astype(jnp.int32)
    taken = places < count
    moved = Progress(
        num_samples=progress.num_samples + count,
        stopped=stopped,
        statistic=scores.statistic[jnp.maximum(count - 1, 0)],
        num_unscored=progress.num_unscored + jnp.sum(taken & scores.unscored, dtype=jnp.int32),
        rule_state=scores.state_after(count),
        status=progress.status,
    )
    moved = select(count > 0, moved, progress)
    moved = moved._replace(status=status | jnp.where(stopped, 0, beyond))
    trace = Trace(
        *(jnp.where(taken, value, jnp.inf) for value in (scores.statistic, scores.realized))
    )
    return moved, trace
