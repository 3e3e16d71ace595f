"""What the moves do with atoms that are random functions."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Atom, Conjugate
from dpjax.components.functions import RandomFunction
from dpjax.components.statistics import posterior_atoms
from dpjax.core.numerics import real
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.moves.base import MoveInfo
from dpjax.moves.base_measure import update_jointly
from dpjax.moves.restricted import simplified
from dpjax.moves.walking import walk


@update_jointly.register(RandomFunction)
def _update(
    components: RandomFunction,
    key: Array,
    values: Values,
    atoms: Atom,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> tuple[Values, Atom, MoveInfo]:
    """Move the hyperparameters with the atoms integrated out, and then redraw the atoms."""
    walk_key, atom_key = jax.random.split(key)
    members, owners = _blocks(labels, sizes)

    def evaluate(proposed: Values) -> tuple[Array, Any]:
        proposed = components._with_working_state(proposed)
        part = components.given(proposed)
        table, log_widths = jax.tree.map(
            lambda leaf: jnp.take(leaf, members, axis=0, mode="fill", fill_value=0),
            jax.vmap(part._standardized)(rows.y, rows.x),
        )
        sums = log_widths.sum(1), jnp.matmul(table.mT, table, precision="highest")
        totals = real(sizes), *(jax.ops.segment_sum(each, owners, len(sizes)) for each in sums)
        evidence = jnp.where(sizes > 0, jax.vmap(part.log_marginal)(totals), 0).sum()
        return evidence, (proposed, totals)

    ridge, shortest = {"signal": 2.0, "length_scale": 1.0}, min(2 / math.sqrt(len(rows)), 0.2)
    _, (values, totals), info = walk(
        walk_key, components.priors, values, evaluate, [ridge], shortest
    )
    return values, posterior_atoms(atom_key, components.given(values), totals), info


@simplified.register(RandomFunction)
def _simplified(components: RandomFunction, rows: Rows) -> tuple[Conjugate, Rows]:
    table, _ = jax.vmap(components._standardized)(rows.y, rows.x)
    return components._regression, rows.replace(y=table[:, -1], x=table[:, :-1])


def _blocks(labels: Array, sizes: Array) -> tuple[Array, Array]:
    """The rows' indices [blocks, width], padded with N, and the one component of each block.

    A block's sums of products are then a matrix product, which is far quicker than a scatter.
    """
    count, capacity = len(labels), len(sizes)
    width = min(max(count // (2 * capacity), 4), 256)
    needed, blocks = -(-sizes // width), jnp.arange(min(count // width + capacity, count))
    ends = jnp.cumsum(needed)
    owners = jnp.minimum(jnp.sum(blocks[:, None] >= ends, axis=1), capacity - 1)
    ranks = (blocks - (ends - needed)[owners])[:, None] * width + jnp.arange(width)
    order = jnp.argsort(jnp.where(labels < 0, capacity, labels))
    places = jnp.minimum((jnp.cumsum(sizes) - sizes)[owners, None] + ranks, count - 1)
    return jnp.where(ranks < sizes[owners, None], order[places], count), owners
