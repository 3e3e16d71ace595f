"""Conjugate components' sufficient statistics, for K clusters at once."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.data.rows import Rows


def origins_of(components: Any, rows: Rows, labels: Array, capacity: int) -> Array:
    """A point among each cluster's rows [K, ...], if the components sum about one."""
    if not jax.eval_shape(components.statistics_origin, rows.at(jnp.int32(0))[0]).size:
        return jnp.zeros((capacity, 0), float)

    # Column by column, since any one row may have gaps.
    def largest(y: Array) -> Array:
        found = jax.ops.segment_max(jnp.where(jnp.isnan(y), -jnp.inf, real(y)), labels, capacity)
        return jnp.where(found > -jnp.inf, found, jnp.nan)

    return jax.vmap(components.statistics_origin)(jax.tree.map(largest, rows.y))


def totals_about(components: Any, origins: Array, rows: Rows, labels: Array) -> Any:
    """Each cluster's sufficient statistics [K, ...], about its own origin."""
    return rows.replace(y=(rows.y, origins[labels])).totals(
        lambda row, x: components.with_origin(row[1]).statistics(row[0], x), labels, len(origins)
    )


def posterior_atoms(
    key: Array, components: Any, statistics: Any, origins: Array | None = None
) -> Any:
    """An atom from the posterior of each of K clusters."""
    keys = jax.random.split(key, len(jax.tree.leaves(statistics)[0]))
    posteriors = by_cluster(components, "posterior", statistics, origins)
    return jax.vmap(components.sample_posterior)(keys, posteriors)


def by_cluster(components: Any, method: str, statistics: Any, origins: Array | None) -> Any:
    """A method of one cluster's statistics, for each of K, about their origins if any."""

    def one(statistics: Any, origin: Array | None) -> Any:
        part = components if origin is None else components.with_origin(origin)
        return getattr(part, method)(statistics)

    return jax.vmap(one)(statistics, origins)
