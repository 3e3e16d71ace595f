"""The update of `LinkedMultivariateNormal` components, as `LinkedNormal`'s for each coordinate."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from dpjax.components.base import Atom
from dpjax.components.linked import OF_ATOMS
from dpjax.components.linked_vectors import LinkedMultivariateNormal, split_values
from dpjax.core.numerics import real
from dpjax.core.special import matmul, times
from dpjax.core.triangles import log_determinant
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.moves.base import MoveInfo, pooled
from dpjax.moves.base_measure import update_jointly
from dpjax.moves.for_components.linked import update_mean


@update_jointly.register(LinkedMultivariateNormal)
def _update(
    components: LinkedMultivariateNormal,
    key: Array,
    values: Values,
    atoms: Atom,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> tuple[Values, Atom, MoveInfo]:
    """The base measure given the occupied atoms; each coordinate's mu and offsets; the atoms."""
    base_key, mean_key, atom_key = jax.random.split(key, 3)
    cells, counts = components.coordinate._cells(rows, labels, len(sizes))
    offsets, whiteners = (atoms[n].reshape(-1, *atoms[n].shape[2:]) for n in ("offset", "whitener"))
    values = _update_base(components, base_key, values, offsets, whiteners, counts > 0)
    (common, own), mixing = split_values(values), real(components.mixing)
    coordinate = components.coordinate.given(common)

    def update_one(errors: Array, item: Any) -> tuple[Array, Any]:
        key, own, direction, before = item
        mean_key, offset_key = jax.random.split(key)
        variances, gains = jax.vmap(_along, (0, None))(whiteners, direction)
        targets = rows.replace(y=before + jnp.sum(errors * gains[cells], axis=1))
        own, info = update_mean(coordinate, mean_key, own, targets, cells, counts, variances)
        part = coordinate.given(own)
        means = jax.vmap(part._base_mean)(rows.x)
        # The next coordinate conditions on the offsets that this one summed out.
        drawn = part._draw_offsets(offset_key, targets.y - means, cells, counts, variances)
        return errors - jnp.outer(means + drawn[cells] - before, direction), (own, info)

    centres = jax.vmap(components.given(values)._base_mean)(rows.x) + offsets[cells]
    items = jax.random.split(mean_key, len(mixing)), own, mixing.T, centres.T
    own, info = jax.lax.scan(update_one, rows.y - matmul(centres, mixing.T), items)[1]
    values = common | own
    atoms = components.given(values).update(atom_key, atoms, rows, labels, sizes)
    return values, atoms, pooled(info)


def _along(whitener: Array, direction: Array) -> tuple[Array, Array]:
    """A row as one normal observation of how far its mean lies along a direction [D].

    Returns:
        That observation's variance, and the weights [D] that give its error from the row's.
    """
    whitened = times(whitener, direction)
    variance = 1 / jnp.sum(whitened**2)
    return variance, variance * times(whitener.T, whitened)


def _update_base(
    components: LinkedMultivariateNormal,
    key: Array,
    values: Values,
    offsets: Array,
    whiteners: Array,
    occupied: Array,
) -> Values:
    """`spread`, `shape` and `variance`, given the offsets [M, D] and whiteners [M, D, D]."""
    size, count = components._size, occupied.sum()
    squares = jnp.where(occupied[:, None], offsets**2, 0).sum(0)
    log_roots = jnp.where(occupied, jax.vmap(log_determinant)(whiteners), 0).sum()
    stacked = jnp.where(occupied[:, None, None], whiteners, 0).reshape(-1, size)
    # As sums of squares, the terms of the trace cannot cancel however correlated the columns are.
    costs = jnp.sum(matmul(stacked, real(components.mixing)) ** 2, 0), jnp.sum(stacked**2, 0)

    def log_likelihood(part: LinkedMultivariateNormal) -> Array:
        each = part._df * (log_determinant(part._scale_factor()) - size * math.log(2) / 2)
        each -= special.gammaln((part._df - jnp.arange(size)) / 2).sum()
        trace = jnp.sum(jnp.stack(part._scales) * jnp.stack(costs))
        of_offsets = jnp.sum(count * jnp.log(part._spreads) + squares / (2 * part._spreads**2))
        return count * each + part._df * log_roots - trace / 2 - of_offsets

    held = {name: value for name, value in values.items() if name not in OF_ATOMS}
    return values | components.given(held).update_values(key, values, log_likelihood)
