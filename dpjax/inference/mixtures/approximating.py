"""Run the variational method, and turn its result into draws like a chain's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.components.statistics import posterior_atoms
from dpjax.core.compiling import compiling, hasty_jit
from dpjax.core.numerics import real
from dpjax.core.progress import progress_bar
from dpjax.core.pytree import is_concrete
from dpjax.core.sticks import log_stick_weights, split_logs
from dpjax.core.threefry import unrolled
from dpjax.core.variates import log_gamma
from dpjax.data.rows import Rows, cluster_sizes, in_chunks
from dpjax.inference.mixtures.method import start
from dpjax.inference.mixtures.variational import (
    Variational,
    VariationalState,
    as_fitted,
    counted_rows,
    log_expected,
    redraws_after,
    with_new_hyperparameters,
)
from dpjax.moves.for_weights.beta_sticks import stick_counts
from dpjax.posterior.draws import Draws
from dpjax.weights.base import UrnState

_CHUNK, _MAX_CAPACITY = 200, 1024


def approximate(
    key: Array, method: Variational, model: Any, rows: Rows, num_draws: int, progress: bool | None
) -> tuple[Variational, VariationalState, Draws, Array]:
    """The method as used, its final state, draws [1, num_draws, ...] and labels [1, 1, N]."""
    if not is_concrete(key, model, rows):
        assert method.capacity is not None
        steps = np.int32(method._steps_wanted(method.capacity, len(rows)))
        state, overflow = _advance_traced(
            method, key, start(method, key, model, rows), model, rows, steps, Variational._step
        )
        draws, labels = _draws_traced(key, state, model, rows, overflow, num_draws)
        return method, state, draws, labels
    model = jax.device_put(model)
    while True:
        assert method.capacity is not None
        state, overflow = _on_host(key, method, model, rows, num_draws, progress)
        if not overflow or method.capacity >= _MAX_CAPACITY:
            draws, labels = _draws_on_host(key, state, model, rows, overflow, num_draws)
            return method, state, draws, labels
        method = method.replace(capacity=2 * method.capacity)


def _on_host(
    key: Array, method: Variational, model: Any, rows: Rows, num_draws: int, progress: bool | None
) -> tuple[VariationalState, Array]:
    """All the steps. Their two halves are programs of their own, which compile side by side."""
    assert method.capacity is not None
    half, steps = Variational._refitted, method._steps_wanted(method.capacity, len(rows))
    with compiling() as ahead:
        shapes = start.trace(method, key, model, rows).out_info
        if shapes.component_values:
            ahead(_redraw_on_host, key, shapes, model)
        _, crowded = ahead(_advance_on_host, method, key, shapes, model, rows, np.int32(0), half)
        ahead(_draws_on_host, key, shapes, model, rows, crowded, num_draws)
        ahead(start, method, key, model, rows)
    state, ends = start(method, key, model, rows), np.arange(1, steps + 1, dtype=np.int32)
    redraws = redraws_after(ends, method.capacity) & bool(state.component_values)
    ends = ends[redraws | (ends % _CHUNK == 0) | (ends == steps)]
    with progress_bar(steps, "steps", progress) as bar:
        for end, count in zip(ends, np.diff(ends, prepend=np.int32(0)), strict=True):
            state, overflow = _advance_on_host(method, key, state, model, rows, count, half)
            state = _redraw_on_host(key, state, model) if redraws[end - 1] else state
            bar.update(jax.block_until_ready((int(count), overflow))[0])
    return state, overflow


def _advance(
    method: Variational,
    key: Array,
    state: VariationalState,
    model: Any,
    rows: Rows,
    count: Array,
    step: Any,
) -> tuple[VariationalState, Array]:
    def one(_: Array, carry: tuple[VariationalState, Array]) -> tuple[VariationalState, Array]:
        step_key = jax.random.fold_in(unrolled(key), carry[0].sweep)
        state, info = step(method, step_key, carry[0], model, rows)
        return state, info.overflow

    return lax.fori_loop(0, count, one, (state, jnp.int32(0)))


def _redraw(key: Array, state: VariationalState, model: Any) -> VariationalState:
    return with_new_hyperparameters(
        jax.random.fold_in(unrolled(key), state.sweep - 1), state, model
    )


def _draws(
    key: Array, state: VariationalState, model: Any, rows: Rows, overflow: Array, count: int
) -> tuple[Draws, Array]:
    model = as_fitted(model, state)

    def likeliest(chunk: Any) -> Array:
        counted = counted_rows(model, rows.replace(y=chunk[0], x=chunk[1]))
        return jnp.argmax(log_expected(model, state, counted), axis=0).astype(jnp.int32)

    capacity = len(state.totals)
    labels = lax.map(likeliest, in_chunks((rows.y, rows.x), 4096)).reshape(-1)[: len(rows)]
    labels = jnp.where(rows.mask, labels, -1)
    statistics = jax.vmap(model.components.unpack_statistics)(state.totals)
    prior = jnp.stack(model.weights.given(state.values).stick_parameters(capacity - 1))
    shapes = prior + jnp.stack(stick_counts(state.totals[:, 0]))
    # A component that has a share of the rows is a cluster, even if it is no row's likeliest.
    sizes = jnp.maximum(cluster_sizes(labels, capacity), state.totals[:, 0] >= 0.5)

    def draw(key: Array) -> Draws:
        stick_key, atom_key = jax.random.split(key)
        log_weights = log_stick_weights(*split_logs(*log_gamma(stick_key, shapes)))
        atoms = posterior_atoms(atom_key, model.components, statistics)
        weights = UrnState(state.values, real(0), log_weights)
        return Draws(sizes, atoms, weights, state.component_values, overflow)

    draws = jax.vmap(draw)(jax.random.split(jax.random.fold_in(unrolled(key), 2**31), count))
    return jax.tree.map(lambda leaf: leaf[None], draws), labels.astype(jnp.int16)[None, None]


_redraw_on_host = hasty_jit(_redraw, True)
_advance_on_host, _advance_traced = (
    hasty_jit(_advance, on, static_argnums=6) for on in (True, False)
)
_draws_on_host, _draws_traced = (hasty_jit(_draws, on, static_argnums=5) for on in (True, False))
