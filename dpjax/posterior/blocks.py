"""Rows' log densities in every draw, a block of rows by a block of draws at a time."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.components import Conjugate
from dpjax.core.backend import on_cpu
from dpjax.core.compiling import is_tracing, serial_jit, without_collection
from dpjax.core.lanes import max_over_lanes
from dpjax.core.promotion import promoting
from dpjax.core.pytree import is_concrete
from dpjax.core.threads import Pool, calls_lapack, result_of
from dpjax.data.rows import Rows
from dpjax.posterior.draws import Draws

BLOCK_ROWS = 8, 128, 1024


class InBlocks:
    """A compiled `function(model, draws, y, x, ...)`, whose results have a leading axis of rows.

    Known rows go to it in blocks of a few sizes, so that a new number of them compiles nothing.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def traced(self, *arguments: Any) -> Any:
        """For one block of known rows. Shapes may stand for arguments."""
        return serial_jit(self._function, True).trace(*arguments)

    def __call__(self, model: Any, draws: Draws, y: Any, x: Any, *others: Any) -> Any:
        if not is_concrete(model, draws, y, x, others) or is_tracing():
            return serial_jit(self._function, False)(model, draws, y, x, *others)
        count, jitted = len(jax.tree.leaves((y, x))[0]), serial_jit(self._function, True)
        if count <= BLOCK_ROWS[0]:
            return jitted(model, draws, y, x, *others)
        size = max(each for each in BLOCK_ROWS if each <= 2 * count)
        rows, (model, draws) = jax.device_get((y, x)), jax.device_put((model, draws))

        def arguments(start: int) -> Any:
            places = np.minimum(start + np.arange(size), count - 1)
            return model, draws, *jax.tree.map(lambda leaf: leaf[places], rows), *others

        with without_collection():
            traced = self.traced(*arguments(0))
            program = traced.lower().compile()
        pool = Pool(1 if calls_lapack(traced.jaxpr.jaxpr) else min(os.cpu_count() or 1, 8))
        try:
            runs = [
                pool.submit(lambda start: jax.device_get(program(*arguments(start))), start)
                for start in range(0, count, size)
            ]
            parts = list(map(result_of, runs))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return jax.device_put(jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts))


def over_rows(
    summarize: Callable[[Array], Any], model: Any, draws: Draws, rows: Any, smooth: bool
) -> Any:
    """For each of the rows (y, x), a summary of its log density in every draw.

    With `smooth` the draws come in an order of their own.
    """
    pooled, is_plain = draws.pooled(), type(draws) is not Draws
    order = jnp.arange(len(pooled.overflow))
    if smooth and not is_plain:
        # A block takes as long as its draw with the most clusters.
        order = jnp.argsort(jnp.sum(pooled.sizes > 0, axis=-1))

    def in_block(block: Any) -> Any:
        def in_draw(place: Array) -> Array:
            draw = jax.tree.map(lambda leaf: leaf[place], pooled)
            return (_by_row if is_plain else _by_component)(smooth, model, draw, block)

        # Weights that depend on x make a table of components by rows for each draw.
        entries = len(jax.tree.leaves(block)[0])
        entries *= draws.sizes.shape[-1] // 4 + 1 if model.weights.varies_with_x or is_plain else 1
        values = _in_blocks(jax.vmap(in_draw), order, (2**14 if on_cpu() else 2**22) // entries)
        return jax.vmap(summarize, in_axes=1)(values)

    return _in_blocks(in_block, rows, BLOCK_ROWS[-1])


def _in_blocks(function: Callable[[Any], Any], items: Any, most: int) -> Any:
    """`function` of all the items [N, ...], in equal blocks that the last item pads."""
    count = len(jax.tree.leaves(items)[0])
    if (blocks := -(-count // max(most, 1))) == 1:
        return function(items)
    places = np.minimum(np.arange(blocks * -(-count // blocks)), count - 1).reshape(blocks, -1)
    results = lax.map(function, jax.tree.map(lambda leaf: jnp.asarray(leaf)[places], items))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def _by_row(smooth: bool, model: Any, draw: Draws, block: Any) -> Array:
    return jax.vmap(
        lambda y, x: draw.at(model, x, smooth=smooth).log_prob(model, y, x, smooth=smooth)
    )(*block)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _by_component(smooth: bool, model: Any, draw: Draws, block: Any) -> Array:
    """As `_by_row`, with no work for the components that get the prior predictive density."""
    components, (y, x) = model.components.given(draw.component_values), block
    count, places = len(jax.tree.leaves(y)[0]), np.arange(len(draw.sizes))
    rows = Rows(y, x, jnp.ones(count, bool), jnp.arange(count))
    log_weights = model.weights._log_weights_of_rows(draw.weights, x)
    seen, top = jnp.ones(len(places), bool), jnp.full(count, -jnp.inf, float)
    if isinstance(components, Conjugate):
        seen = (draw.sizes > 0) | ((places < places[-1]) & (not smooth))
        top = logsumexp(jnp.where(seen[:, None], -jnp.inf, log_weights), axis=0)
        top += jax.vmap(components.log_prior_predictive)(y, x)
    ranks = jnp.where(seen, jnp.cumsum(seen, dtype=jnp.int32) - 1, -1)

    def add(rank: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        (top, total), place = so_far, jnp.argmax(ranks == rank)
        atom = jax.tree.map(lambda leaf: leaf[place][None], draw.atoms)
        term = log_weights[place] + components.log_likelihoods(atom, rows)[0]
        term = jnp.where(ranks[place] == rank, term, -jnp.inf)
        ratio = jnp.where(term == top, 1, jnp.exp(-jnp.abs(term - top)))
        return jnp.maximum(term, top), jnp.where(term > top, total * ratio + 1, total + ratio)

    start = top, jnp.ones_like(top)
    top, total = lax.fori_loop(jnp.int32(0), max_over_lanes(ranks) + 1, add, start)
    return top + jnp.log(total)


@_by_component.defjvp
@promoting
def _by_component_jvp(smooth: bool, primals: Any, tangents: Any) -> Any:
    """A loop of unknown length has no gradient."""
    return jax.jvp(functools.partial(_by_row, smooth), primals, tangents)
