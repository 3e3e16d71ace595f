"""Run Markov chains from the host, with growth, progress and checkpoints.

Sweeps come in blocks of a fixed size, after each of which the kernel may grow and repeat it. A
block is run in calls that are sized by the clock, and these change nothing in the results.
"""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax import Array

from dpjax.core.compiling import hasty_jit, tuned_jit, without_collection
from dpjax.core.progress import progress_bar
from dpjax.core.pytree import is_concrete, on_device
from dpjax.core.threads import Pool, result_of
from dpjax.core.warning import warn
from dpjax.inference.driver.checkpoint import Checkpoint
from dpjax.inference.driver.kernel import Block, Chains, Kernel, joined
from dpjax.inference.driver.loop import Loop, blank_reports, run_traced
from dpjax.inference.fitting import Options

_CALL_SECONDS = 0.5
_TRIAL_SWEEPS = 8

Verdict = Callable[[Chains], int]


def run_chains(
    kernel: Kernel,
    key: Array,
    sizes: tuple[int, ...],
    options: Options,
    next_thin: Verdict = lambda _: 0,
    **call: Any,
) -> Chains:
    """New chains, run to their end, with all that they kept in one piece.

    Args:
        sizes: the chains, the sweeps of warm-up, the draws, and the sweeps for each draw.
        next_thin: from chains that have ended, 0 to keep their draws; or else the sweeps for each
            of as many new ones. It is not asked under a transform.
        call: the user's `model`, `data` and `method`, by which a checkpoint knows its own call.
    """
    num_chains, num_warmup, num_draws, thin = sizes
    unstarted = Chains(kernel, None, None, thin, num_warmup=num_warmup, planned=num_draws)
    if not is_concrete(kernel, key):
        keys, state = _start_traced(kernel, key, num_chains)
        return _traced(unstarted.replace(keys=keys, state=state), options)
    names = "num_chains", "num_warmup", "num_draws", "thin"
    call = {"key": key} | dict(zip(names, sizes, strict=True)) | call
    with _Runner.opened() as runner:
        begin = functools.cache(lambda: runner.started(unstarted, key, num_chains))
        return runner.finished(unstarted, begin, options, call, next_thin)


def extend_chains(chains: Chains, num_draws: int, options: Options, fit: Any) -> Chains:
    """The chains of `fit`, whose draws they keep in one piece, with so many more."""
    had = jax.tree.leaves(chains.kept[0][0])[0].shape[1]
    chains = chains.replace(num_draws=had, inherited=had, planned=had + num_draws)
    if not is_concrete(vars(chains)):
        return _traced(chains, options)
    keys, state, kept = jax.device_get((chains.keys, chains.state, chains.kept))
    chains = chains.replace(keys=keys, state=state, kept=kept, num_sweeps=int(chains.num_sweeps))
    with _Runner.opened() as runner:
        call = {"fit": fit, "num_draws": num_draws}
        return runner.finished(chains, lambda: _with_room(chains), options, call, lambda _: 0)


class _Runner:
    """The threads, the compiled loop and the pace of one call of `infer` or `extend`."""

    def __init__(self, pool: Pool) -> None:
        self.pool, self.has_warned = pool, False
        self.kernel: Kernel | None = None

    @classmethod
    @contextmanager
    def opened(cls) -> Iterator["_Runner"]:
        pool = Pool()
        try:
            yield cls(pool)
        finally:
            # Ctrl-C must not wait for a compilation or a sweep, which cannot be stopped.
            pool.shutdown(wait=False, cancel_futures=True)

    def started(self, chains: Chains, key: Array, num_chains: int) -> Chains:
        kernel = chains.kernel
        jit = hasty_jit if kernel.starts_quickly else tuned_jit
        with without_collection():
            traced = jit(_start, True, static_argnums=2).trace(kernel, key, num_chains)
            if not kernel.sized_by_start:
                # The loop takes the longest to compile, so it goes first.
                self._prepare(kernel, *traced.out_info)
            lowered = traced.lower()
            starting = self.pool.submit(lambda: jax.device_get(lowered.compile()(kernel, key)))
            if not kernel.sized_by_start and (
                follow_up := kernel.follow_up(self.loop.draw_shapes(num_chains, chains.planned))
            ):
                self.pool.submit(follow_up.lower().compile)
        keys, state = result_of(starting)
        chains = chains.replace(keys=keys, state=state)
        if kernel.sized_by_start and (capacity := kernel.capacity_wanted(chains, state, None)):
            chains = _resized(chains, capacity)
        return _with_room(chains)

    def finished(
        self,
        first: Chains,
        begin: Callable[[], Chains],
        options: Options,
        call: dict[str, Any],
        next_thin: Verdict,
    ) -> Chains:
        """Run to the end, from the checkpoint if there is one and otherwise from `begin()`."""
        checkpoint = None
        if options.checkpoint is not None:
            checkpoint = Checkpoint(options.checkpoint, call, lambda: self._trial(begin()))
        chains = (checkpoint and checkpoint.restored(first)) or begin()
        done = chains.sweeps_made - first.sweeps_made
        try:
            with progress_bar(done + chains.sweeps_left, "sweeps", options.progress, done) as bar:
                while chains.sweeps_left:
                    before, later = chains.sweeps_made, self._advanced(chains)
                    if not later.sweeps_left and (thin := next_thin(_in_one_piece(later))):
                        later = later.replace(thin=thin, kept=(), num_draws=0)
                        bar.total += later.sweeps_left
                    chains = later
                    bar.update(chains.sweeps_made - before)
                    if checkpoint and (checkpoint.is_due or not chains.sweeps_left):
                        checkpoint.save(chains)
        except KeyboardInterrupt:
            if checkpoint:
                checkpoint.save_if_quick(chains)
            raise
        return _in_one_piece(chains)

    def _prepare(self, kernel: Kernel, keys: Any, state: Any) -> None:
        if kernel is not self.kernel:
            with without_collection():
                self.kernel, self.loop = kernel, Loop(self.pool, kernel, keys, state)
            self.sweeps_a_call = 1

    def _trial(self, chains: Chains) -> Any:
        """The draw after a few sweeps."""
        self._prepare(chains.kernel, chains.keys, chains.state)
        inputs = chains.keys, chains.state, blank_reports(chains.kernel, chains.num_chains)
        return self.loop(*inputs, chains.num_sweeps, 1, _TRIAL_SWEEPS, 1)[2][0]

    def _advanced(self, chains: Chains) -> Chains:
        """The chains after one more call, and after the verdict on their block if that ended it."""
        kernel, (count, thin) = chains.kernel, _block_plan(chains)
        block = self._continued(chains, count, thin)
        if block.num_sweeps < count * thin:
            return chains.replace(block=block)
        piece = joined(block.pieces)
        if capacity := kernel.capacity_wanted(chains, block.state, piece[0]):
            chains = _resized(chains, capacity)
        else:
            sweeps = chains.num_sweeps + block.num_sweeps
            chains = chains.replace(state=block.state, num_sweeps=sweeps, block=None)
            if chains.num_warmup:
                return chains.replace(num_warmup=chains.num_warmup - block.num_sweeps)
            chains = chains.replace(kept=(*chains.kept, piece), num_draws=chains.num_draws + count)
        if chains.capacities and not self.has_warned and (doubt := chains.kernel.doubt(piece[0])):
            self.has_warned = True
            warn(doubt)
        return chains

    def _continued(self, chains: Chains, count: int, thin: int) -> Block:
        """The block of `count` draws, `thin` sweeps apart, after about `_CALL_SECONDS` more."""
        self._prepare(chains.kernel, chains.keys, chains.state)
        blank = blank_reports(chains.kernel, chains.num_chains)
        state, report, done, pieces = chains.block or Block(chains.state, blank, 0, ())
        made, head = done // thin, min(thin - done % thin, self.sweeps_a_call)
        number = min(1 + (self.sweeps_a_call - head) // thin, count - made, self.loop.size)
        sweeps = head + (number - 1) * thin

        self.loop.wait()
        began, plan = time.perf_counter(), (chains.num_sweeps + done, number, head, thin)
        state, report, (draws, snapshots) = self.loop(chains.keys, state, report, *plan)
        affordable = int(sweeps * _CALL_SECONDS / (time.perf_counter() - began))
        # Some moves come only every few sweeps, so a short call may understate the cost.
        self.sweeps_a_call = max(min(affordable, 4 * self.sweeps_a_call), 1)

        if (done + sweeps) % thin:
            return Block(state, report, done + sweeps, pieces)
        skipped = number if chains.num_warmup else chains.first_snapshot(chains.num_draws + made)
        piece = draws, _thinned(snapshots, skipped, chains.stride)
        return Block(state, blank, done + sweeps, (*pieces, piece))


def _in_one_piece(chains: Chains) -> Chains:
    keys, state, kept = on_device((chains.keys, chains.state, joined(chains.kept)))
    return chains.replace(keys=keys, state=state, kept=(kept,))


def _block_plan(chains: Chains) -> tuple[int, int]:
    """The next block's draws, and the sweeps for each."""
    size = chains.kernel.block_size
    if not chains.num_warmup:
        return min(size, chains.planned - chains.num_draws), chains.thin
    sweeps = min(size, chains.num_warmup)
    return (sweeps, 1) if chains.kernel.records_warmup else (1, sweeps)


def _resized(chains: Chains, capacity: int) -> Chains:
    old, new = chains.kernel, chains.kernel.resized(capacity)
    kept = (new.padded(joined(chains.kept), old),) if chains.kept else ()
    state, kept = jax.device_get((new.grown(chains.keys, chains.state), kept))
    capacities = (*chains.capacities, capacity)
    return chains.replace(kernel=new, state=state, kept=kept, capacities=capacities, block=None)


def _with_room(chains: Chains) -> Chains:
    stride = max(chains.kernel.make_room(chains), chains.stride)
    step = stride // chains.stride
    skipped = (step - 1) * chains.kernel.keeps_last
    kept = tuple((draws, _thinned(snapshots, skipped, step)) for draws, snapshots in chains.kept)
    return chains.replace(kept=kept, stride=stride)


def _thinned(snapshots: Any, skipped: int, stride: int) -> Any:
    if not skipped and stride == 1:
        return snapshots
    return jax.tree.map(lambda leaf: leaf[:, skipped::stride].copy(), snapshots)


def _traced(chains: Chains, options: Options) -> Chains:
    if options.checkpoint is not None:
        raise TypeError(
            "a checkpoint is written from the host, so not under jit, vmap or replicate; to save "
            "a study's progress, pass checkpoint= to replicate"
        )
    chains = _with_room(chains)
    state, piece = run_traced(chains)
    kept, sweeps = joined((*chains.kept, piece)), chains.num_sweeps + chains.sweeps_left
    return chains.replace(
        state=state, kept=(kept,), num_sweeps=sweeps, num_warmup=0, num_draws=chains.planned
    )


def _start(kernel: Kernel, key: Array, num_chains: int) -> tuple[Array, Any]:
    keys = jax.random.split(key, (2, num_chains))
    return keys[0], kernel.start(keys[1])


_start_traced = jax.jit(_start, static_argnums=2)
