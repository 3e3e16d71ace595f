"""Rows' log densities in every draw, a block of rows by a block of draws at a time."""

import functools
import math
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


def over_rows(summarize: Callable[[Array], Any], model: Any, draws: Draws, rows: Any) -> Any:
    """For each of the rows (y, x), a summary of its log density under F in every draw."""

    def in_block(block: Any) -> Any:
        score, width = _scorer(model, draws, block, False)
        values = _in_blocks(score, jnp.arange(draws.overflow.size), width)
        return jax.vmap(summarize, in_axes=1)(values)

    return _in_blocks(in_block, rows, BLOCK_ROWS[-1])


def log_mean_over_draws(model: Any, draws: Draws, rows: Any) -> Array:
    """The log predictive density of each of the rows (y, x)."""
    # A block takes as long as its draw with the most clusters.
    order, count = jnp.argsort(jnp.sum(draws.sizes > 0, axis=-1).ravel()), draws.overflow.size

    def in_block(block: Any) -> Array:
        score, width = _scorer(model, draws, block, True)
        width = -(-count // -(-count // width))
        places = jnp.arange(count + -count % width).reshape(-1, width)

        def add(so_far: Any, places: Array) -> tuple[Any, None]:
            values = jnp.where(
                places[:, None] < count, score(order[jnp.minimum(places, count - 1)]), -jnp.inf
            )
            return _added(so_far, values), None

        nothing = jnp.full((width, len(jax.tree.leaves(block)[0])), -jnp.inf, float)
        top, total = lax.scan(add, (nothing, jnp.ones_like(nothing)), places)[0]
        return logsumexp(top + jnp.log(total[..., ::-1]), axis=0) - math.log(count)

    return _in_blocks(in_block, rows, BLOCK_ROWS[-1])


def _scorer(model: Any, draws: Draws, block: Any, smooth: bool) -> tuple[Any, int]:
    """A function from draws' places [B] to the block's log densities [B, rows]; and the best B."""
    pooled, is_plain = draws.pooled(), type(draws) is not Draws

    def in_draw(place: Array) -> Array:
        draw = jax.tree.map(lambda leaf: leaf[place], pooled)
        return (_by_row if is_plain else _by_component)(smooth, model, draw, block)

    # Weights that depend on x make a table of components by rows for each draw.
    entries = len(jax.tree.leaves(block)[0])
    entries *= draws.sizes.shape[-1] // 4 + 1 if model.weights.varies_with_x or is_plain else 1
    return jax.vmap(in_draw), max((2**14 if on_cpu() else 2**22) // entries, 1)


def _added(so_far: Any, term: Array) -> tuple[Array, Array]:
    """A running sum of exponentials [..., N]: its largest exponent, and its multiple of that term.

    The multiples are kept in reverse, since a kernel that wrote over what it reads would not be
    vectorized on a CPU.
    """
    top, total = so_far[0], so_far[1][..., ::-1]
    ratio = jnp.where(term == top, 1, jnp.exp(-jnp.abs(term - top)))
    total = jnp.where(term > top, total * ratio + 1, total + ratio)
    return jnp.where(term > top, term, top), total[..., ::-1]


def _in_blocks(function: Callable[[Any], Any], items: Any, most: int) -> Any:
    """`function` of all the items [N, ...], in equal blocks that the last item pads."""
    count = len(jax.tree.leaves(items)[0])
    if (blocks := -(-count // most)) == 1:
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
        place = jnp.argmax(ranks == rank)
        atom = jax.tree.map(lambda leaf: leaf[place][None], draw.atoms)
        term = log_weights[place] + components.log_likelihoods(atom, rows)[0]
        return _added(so_far, jnp.where(ranks[place] == rank, term, -jnp.inf))

    start = top, jnp.ones_like(top)
    top, total = lax.fori_loop(jnp.int32(0), max_over_lanes(ranks) + 1, add, start)
    return top + jnp.log(total[..., ::-1])


@_by_component.defjvp
@promoting
def _by_component_jvp(smooth: bool, primals: Any, tangents: Any) -> Any:
    """A loop of unknown length has no gradient."""
    return jax.jvp(functools.partial(_by_row, smooth), primals, tangents)
