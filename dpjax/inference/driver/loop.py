"""The compiled loop of sweeps and draws, and its calls from the host.

A sweep's key follows from its number, so the results do not depend on where the loop is cut.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.compiling import serial_jit, tuned_jit
from dpjax.core.lanes import select
from dpjax.core.pytree import stacked
from dpjax.core.threads import Pool, calls_lapack, result_of
from dpjax.core.threefry import unrolled
from dpjax.inference.driver.kernel import Chains, Kernel, Layout, Record

_BUFFER_BYTES = 2**23


class Loop:
    """A kernel's loop, which starts compiling in `pool`. Shapes may stand for keys and states.

    The calls run in `pool` too, which leaves the main thread free to hear Ctrl-C.

    Attributes:
        size: the most draws of one call.
    """

    def __init__(self, pool: Pool, kernel: Kernel, keys: Any, state: Any) -> None:
        self._pool, self._kernel = pool, jax.device_put(kernel)
        self._apart = kernel.layout == "threads"
        chains = shapes((keys, state, blank_reports(kernel, len(keys))), int(self._apart))
        jit, tuned = (serial_jit, True) if kernel.has_small_steps else (tuned_jit, kernel.tuned)
        advance = jit(_advance, tuned, static_argnums=(3, 4))
        plan = np.zeros(4, np.int32)
        traced = advance.trace(self._kernel, chains, plan, kernel.layout, kernel.block_size)
        self._compiled = pool.submit(traced.lower().compile)
        self.size = jax.tree.leaves(traced.out_info[2])[0].shape[not self._apart]
        self._draw = shapes(traced.out_info[2][0], 2 - self._apart)
        self._in_turn = self._apart and calls_lapack(traced.jaxpr.jaxpr)

    def draw_shapes(self, *leading: int) -> Any:
        return jax.tree.map(lambda leaf: leaf.update(shape=leading + leaf.shape), self._draw)

    def wait(self) -> None:
        result_of(self._compiled)

    def __call__(self, keys: Any, state: Any, report: Any, *plan: int) -> tuple[Any, Any, Record]:
        """The states, reports and records on the host, after the `plan` that `_sweeps` takes."""
        program, numbers = result_of(self._compiled), np.array(plan, np.int32)

        def call(chains: Any) -> Any:
            *ended, records = jax.device_get(program(self._kernel, chains, numbers))
            made = np.s_[: plan[1]] if self._apart else np.s_[:, : plan[1]]
            return *ended, jax.tree.map(lambda leaf: leaf[made].copy(), records)

        if not self._apart:
            return result_of(self._pool.submit(call, (keys, state, report)))
        chains = [_one_chain((keys, state, report), index) for index in range(len(keys))]
        if self._in_turn:
            return stacked([result_of(self._pool.submit(call, chain)) for chain in chains])
        return stacked(map(result_of, [self._pool.submit(call, chain) for chain in chains]))


def run_traced(chains: Chains) -> tuple[Any, Record]:
    """The final states and all the new records, as one loop, for use under a transform."""
    kernel, count = chains.kernel, chains.planned - chains.num_draws
    plan = chains.num_sweeps, count, chains.num_warmup + chains.thin, chains.thin
    inputs = chains.keys, chains.state, blank_reports(kernel, chains.num_chains)
    layout = "map" if kernel.layout == "map" else "vmap"
    thinning = chains.first_snapshot(chains.num_draws), chains.stride
    state, _, records = _advance_traced(
        kernel, inputs, tuple(map(jnp.int32, plan)), layout, count, thinning
    )
    return state, records


def blank_reports(kernel: Kernel, num_chains: int) -> Any:
    return jax.tree.map(lambda leaf: np.full(num_chains, leaf), kernel.blank_report)


def shapes(tree: Any, dropped: int = 0) -> Any:
    """The leaves' shapes and types, without so many leading axes."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[dropped:], leaf.dtype), tree)


def _one_chain(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _advance(
    kernel: Kernel, chains: Any, plan: Any, layout: Layout, size: int, thinning: Any = None
) -> Any:
    """`_sweeps` for all the chains, or for the one that a thread runs."""

    def chain(inputs: Any) -> Any:
        return _sweeps(kernel, inputs, plan, size, thinning)

    if layout == "threads":
        return chain(chains)
    return jax.vmap(chain)(chains) if layout == "vmap" else lax.map(chain, chains)


_advance_traced = jax.jit(_advance, static_argnums=(3, 4, 5))


def _sweeps(
    kernel: Kernel, chain: Any, plan: Any, size: int, thinning: tuple[int, int] | None
) -> tuple[Any, Any, Record]:
    """One chain's state, its last report, and buffers of its records.

    Args:
        chain: its key, state and report.
        plan: the first sweep's number, the draws, the sweeps to the first, and those to each other.
        size: the buffers' length. Without `thinning` it is cut to a few megabytes.
        thinning: the first draw whose snapshot is kept, and the stride; None to keep all.
    """
    (key, state, report), (first, count, head, thin) = chain, plan
    key, (skipped, stride) = unrolled(key), thinning or (0, 1)
    one = jax.eval_shape(kernel.record, key, state, report)
    if thinning is None:
        each = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(one))
        size = min(max(_BUFFER_BYTES // each, 1), size)

    def draw(index: Array, carry: Any) -> Any:
        state, report, buffers = carry
        end, length = first + head + index * thin, jnp.where(index == 0, head, thin)

        def sweep(offset: Array, carry: Any) -> Any:
            number = end - length + offset
            return kernel.step(jax.random.fold_in(key, number), number, *carry)

        report = select(index == 0, report, kernel.blank_report)
        state, report = lax.fori_loop(jnp.int32(0), length, sweep, (state, report))
        record_key = jax.random.fold_in(jax.random.fold_in(key, end - 1), 2**31)
        # A snapshot that is not kept goes where the next one that is will overwrite it.
        places = index, index if stride == 1 else (index - skipped + stride - 1) // stride
        records = kernel.record(record_key, state, report)
        return state, report, tuple(map(_written, buffers, records, places))

    kept = len(range(skipped, size, stride))
    empty = _zeros(one[0], size), _zeros(one[1], kept + (stride > 1))
    state, report, (draws, snapshots) = lax.fori_loop(
        jnp.int32(0), count, draw, (state, report, empty)
    )
    return state, report, (draws, jax.tree.map(lambda leaf: leaf[:kept], snapshots))


def _zeros(like: Any, length: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), like)


def _written(buffer: Any, new: Any, place: Array) -> Any:
    return jax.tree.map(lambda *pair: lax.dynamic_update_index_in_dim(*pair, place, 0), buffer, new)
