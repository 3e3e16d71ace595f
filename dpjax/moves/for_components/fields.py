"""What the moves do with `SpatialField` components: missing sites, scales and the trend."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components.base import Atom, observed
from dpjax.components.spatial import SpatialField, factor, partial_root, product
from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.special import times
from dpjax.core.triangles import log_determinant, rounding_floor, solve_lower
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.distributions.learnable import Values
from dpjax.moves.base import MoveInfo
from dpjax.moves.base_measure import update_jointly
from dpjax.moves.missing import completed
from dpjax.moves.walking import walk


@completed.register(SpatialField)
def _completed(
    components: SpatialField, key: Array, values: Values, atoms: Atom, rows: Rows, labels: Array
) -> tuple[Atom, Rows]:
    part, capacity = components.replace(**values), len(atoms["field"])
    field_key, row_key = jax.random.split(key)

    def fill(both: tuple[Array, Array]) -> tuple[Array, Array]:
        fields, y = both
        # Where no member was seen, a field and its imputed values would only follow each other.
        seen = jax.ops.segment_sum(real(~jnp.isnan(y)), labels, capacity) > 0
        kept = seen | (cluster_sizes(labels, capacity) == 0)[:, None]
        fields = _filled(field_key, jnp.where(kept, fields, jnp.nan), part._between)
        means = part._trend + fields[labels]
        return fields, jnp.where(jnp.isnan(y), means + _filled(row_key, y - means, part._within), y)

    fields, y = when(jnp.isnan(rows.y).any(), fill, (atoms["field"], rows.y))
    return {"field": fields}, rows.replace(y=y)


@update_jointly.register(SpatialField)
def _update(
    components: SpatialField,
    key: Array,
    values: Values,
    atoms: Atom,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> tuple[Values, Atom, MoveInfo]:
    """Move the scales with the coefficients and atoms integrated out, then redraw those."""
    walk_key, trend_key, atom_key = jax.random.split(key, 3)
    scales, counts = dict(components.priors), real(sizes)[:, None]
    prior = scales.pop("coefficients", None)
    centre = components.coefficients if prior is None else prior.mean
    spread = 0.0 if prior is None else jnp.sqrt(prior.variance)
    offsets = rows.y - jnp.sum(components._design * centre, axis=1)
    means = jax.ops.segment_sum(offsets, labels, len(sizes)) / jnp.maximum(counts, 1)
    deviations = jnp.where(labels[:, None] >= 0, offsets - means[labels], 0)
    scatter = product(deviations.T, deviations)

    def evaluate(proposed: Values) -> tuple[Array, Any]:
        axes = components.replace(**proposed)._axes
        centres, design = (
            product(means, axes.inward.T),
            product(axes.inward, components._design * spread),
        )
        precisions = counts / (1 + counts * axes.variances)
        gram = product(design.T * precisions.sum(0), design)
        root = factor(jnp.eye(len(gram)) + gram + rounding_floor(gram))
        explained = solve_lower(root, times(design.T, jnp.sum(precisions * centres, axis=0)))
        distance = jnp.sum(product(axes.inward, scatter) * axes.inward)
        distance += jnp.sum(precisions * centres**2) - jnp.sum(explained**2)
        volume = counts.sum() * axes.log_volume + log_determinant(root)
        evidence = -(distance + jnp.log1p(counts * axes.variances).sum()) / 2 - volume
        return evidence, (axes, root, explained)

    # Nearby sites fix only the variance over the range, when the covariance is exponential.
    power = 0.5 if components.covariance == "exponential" else 1.0
    pairs = ("amplitude", "length_scale"), ("residual", "residual_length_scale")
    ridges = [{height: power, width: 1.0} for height, width in pairs]
    # Every value informs these two, so they need more of the short steps.
    ridges += [{"noise": 0.1}, {"noise": 0.2}, {"residual": 0.2}]
    shortest = min(2 / math.sqrt(rows.y.size), 0.2)
    values, (axes, root, explained), info = walk(
        walk_key, scales, values, evaluate, ridges, shortest
    )
    if prior is not None:
        shift = explained + jax.random.normal(trend_key, explained.shape)
        values["coefficients"] = centre + spread * solve_lower(root, shift, transposed=True)
    part = components.replace(**values, _cached_axes=axes)
    return values, part.update(atom_key, atoms, rows, labels, sizes), info


def _filled(key: Array, table: Array, covariance: Array) -> Array:
    """Normal rows [N, m] of mean 0, with each NaN drawn given the rest by Matheron's rule."""

    def fill(pair: tuple[Array, Array]) -> Array:
        (present, row), free = observed(pair[0]), pair[1]
        root = partial_root(covariance, present)
        pull = solve_lower(root, jnp.where(present, row - free, 0))
        pull = solve_lower(root, pull, transposed=True)
        return jnp.where(present, row, free + times(covariance, pull))

    free = product(jax.random.normal(key, table.shape), factor(covariance).T)
    return lax.map(fill, (table, free))
