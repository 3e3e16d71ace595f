"""Run the variational method, and turn its result into draws like a chain's.

Outside a trace the work is a few programs that compile side by side, and share no large part.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.compiling import compiling, hasty_jit
from dpjax.core.progress import progress_bar
from dpjax.core.pytree import is_concrete
from dpjax.core.threefry import unrolled
from dpjax.data.rows import Rows, cluster_sizes, in_chunks
from dpjax.inference.mixtures.method import start
from dpjax.inference.mixtures.padding import padded_rows
from dpjax.inference.mixtures.variational import (
    Variational,
    VariationalState,
    as_fitted,
    atom_sampler,
    counted_rows,
    factor_in,
    natural_parameters,
    redraws_after,
    refitted,
    with_new_hyperparameters,
)
from dpjax.posterior.draws import Draws

_CHUNK, _MAX_CAPACITY, _ATOM_DRAWS = 50, 1024, 32
# Steps number their keys from 0, and draws from here.
_FIRST_ATOMS, _WEIGHTS = np.uint32(2**31), np.uint32(2**31 - 1)


def approximate(
    key: Array, method: Variational, model: Any, rows: Rows, num_draws: int, progress: bool | None
) -> tuple[Variational, VariationalState, Draws, Array]:
    """The method as used, its final state, draws [1, num_draws, ...] and labels [1, 1, N]."""
    if not is_concrete(key, model, rows):
        state, draws, labels = _traced(method, key, model, rows, num_draws)
        return method, state, draws, labels
    model, padded = jax.device_put((model, padded_rows(rows, model, method)))
    while True:
        assert method.capacity is not None
        steps = method._steps_wanted(method.capacity, len(rows))
        state, natural, overflow = _fitted(method, key, model, padded, steps, num_draws, progress)
        if not overflow or method.capacity >= _MAX_CAPACITY:
            break
        method = method.replace(capacity=2 * method.capacity)
    draws, labels = _on_host(_summary)(key, state, model, padded, natural, overflow, num_draws)
    draws = draws.replace(atoms=_atoms_on_host(key, state, model, num_draws))
    return method, state, draws, jax.device_put(np.asarray(labels)[..., : len(rows)])


def _fitted(
    method: Variational,
    key: Array,
    model: Any,
    rows: Rows,
    steps: int,
    num_draws: int,
    progress: bool | None,
) -> tuple[VariationalState, Array, Array]:
    """The state after all the steps, its natural parameters, and whether it is crowded."""
    assert method.capacity is not None
    one = np.int32(1)
    with compiling() as for_later:
        with compiling() as ahead:
            shapes = _on_host(_start).trace(method, key, model, rows).out_info
            ahead(_on_host(_redraw), key, shapes, model, np.uint32(0), one)
            _, *results = ahead(_on_host(_advance), shapes, model, rows, one)
            ahead(_on_host(_start), method, key, model, rows)
            for_later(_on_host(_summary), key, shapes, model, rows, *results, num_draws)
        state = _on_host(_start)(method, key, model, rows)
        ends = np.arange(1, steps + 1, dtype=np.int32)
        redraws = redraws_after(ends, method.capacity) & bool(state.component_values)
        ends = ends[redraws | (ends % _CHUNK == 0) | (ends == steps)]
        with progress_bar(steps, "steps", progress) as bar:
            for end, count in zip(ends, np.diff(ends, prepend=np.int32(0)), strict=True):
                state, _, overflow = _on_host(_advance)(state, model, rows, count)
                if redraws[end - 1]:
                    state, _ = _on_host(_redraw)(key, state, model, np.uint32(end - 1), one)
                bar.update(jax.block_until_ready((int(count), overflow))[0])
    # A step reports the parameters that it started from, which saves compiling them again.
    return state, _on_host(_advance)(state, model, rows, one)[1], overflow


def _atoms_on_host(key: Array, state: VariationalState, model: Any, count: int) -> Any:
    """Shape [1, count, K, ...], from the program that has drawn them for the hyperparameters."""
    firsts = _FIRST_ATOMS + np.arange(0, count, _ATOM_DRAWS, dtype=np.uint32)
    parts = [
        _on_host(_redraw)(key, state, model, first, np.int32(_ATOM_DRAWS))[1] for first in firsts
    ]
    return jax.device_put(jax.tree.map(lambda *each: np.concatenate(each)[None, :count], *parts))


@jax.jit(static_argnums=4)
def _traced(
    method: Variational, key: Array, model: Any, rows: Rows, num_draws: int
) -> tuple[VariationalState, Draws, Array]:
    assert method.capacity is not None

    def one(index: Array, carry: tuple[VariationalState, Array]) -> tuple[VariationalState, Array]:
        state, info = method._step(_key_for(key, index), carry[0], model, rows)
        return state, info.overflow

    steps = method._steps_wanted(method.capacity, len(rows))
    state, overflow = lax.fori_loop(0, steps, one, (start(method, key, model, rows), jnp.int32(0)))
    natural = natural_parameters(model, state)
    draws, labels = _summary(key, state, model, rows, natural, overflow, num_draws)
    sample, numbers = atom_sampler(model, state), _FIRST_ATOMS + np.arange(num_draws, dtype="u4")
    atoms = jax.vmap(lambda number: sample(_key_for(key, number)))(numbers)
    return state, draws.replace(atoms=jax.tree.map(lambda leaf: leaf[None], atoms)), labels


def _start(method: Variational, key: Array, model: Any, rows: Rows) -> VariationalState:
    return start(method, key, model, rows)


def _advance(
    state: VariationalState, model: Any, rows: Rows, count: Array
) -> tuple[VariationalState, Array, Array]:
    """The state after so many steps; the last one's natural parameters, and its overflow."""

    def one(_: Array, carry: Any) -> tuple[VariationalState, Array, Array]:
        natural = natural_parameters(model, carry[0])
        state, info = refitted(carry[0], model, rows, natural)
        return state, natural, info.overflow

    return lax.fori_loop(0, count, one, (state, jnp.zeros_like(state.totals), jnp.int32(0)))


def _key_for(key: Array, number: Any) -> Array:
    return jax.random.fold_in(unrolled(key), number)


def _redraw(
    key: Array, state: VariationalState, model: Any, first: Array, count: Array
) -> tuple[VariationalState, Any]:
    """New hyperparameters given the first of `count` draws of the atoms; and those, then zeros."""
    sample = jax.jit(atom_sampler(model, state))

    def draw(index: Array, atoms: Any) -> Any:
        new = sample(_key_for(key, first + index.astype(jnp.uint32)))
        return jax.tree.map(
            lambda kept, own: lax.dynamic_update_index_in_dim(kept, own, index, 0), atoms, new
        )

    shapes = jax.eval_shape(sample, unrolled(key))
    atoms = jax.tree.map(lambda leaf: jnp.zeros((_ATOM_DRAWS, *leaf.shape), leaf.dtype), shapes)
    atoms = lax.fori_loop(0, count, draw, atoms)
    if state.component_values:
        drawn = jax.tree.map(lambda leaf: leaf[0], atoms)
        state = with_new_hyperparameters(_key_for(key, first), state, model, drawn)
    return state, atoms


def _summary(
    key: Array,
    state: VariationalState,
    model: Any,
    rows: Rows,
    natural: Array,
    overflow: Array,
    count: int,
) -> tuple[Draws, Array]:
    """Draws [1, count, ...] of all but the atoms, and each row's likeliest label [1, 1, N]."""
    model = as_fitted(model, state)

    def likeliest(chunk: Any) -> Array:
        counted = counted_rows(model, rows.replace(y=chunk[0], x=chunk[1]))
        fits = jnp.matmul(natural, counted.T, precision="highest")
        shares = factor_in(model, state, chunk[1]).shares(fits)
        return jnp.argmax(shares, axis=0).astype(jnp.int32)

    labels = lax.map(likeliest, in_chunks((rows.y, rows.x), 4096)).reshape(-1)[: len(rows)]
    labels = jnp.where(rows.mask, labels, -1)
    # A component that has a share of the rows is a cluster, even if it is no row's likeliest.
    sizes = jnp.maximum(cluster_sizes(labels, len(natural)), state.totals[:, 0] >= 0.5)
    sizes, values, overflow = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)),
        (sizes, state.component_values, overflow),
    )
    keys = jax.random.split(_key_for(key, _WEIGHTS), count)
    weights = factor_in(model, state, None).draws(keys)
    draws = jax.tree.map(lambda leaf: leaf[None], Draws(sizes, None, weights, values, overflow))
    return draws, labels.astype(jnp.int16)[None, None]


def _on_host(function: Any) -> Any:
    """Not at import, since asking for the kind of machine starts JAX."""
    return hasty_jit(function, True, static_argnums=6 if function is _summary else ())
