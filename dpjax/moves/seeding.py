"""Where a chain starts: a first partition, and hyperparameters that suit it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components import Components
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.distributions.learnable import Values
from dpjax.moves.hyperparameters import in_likelihood, update_hyperparameters
from dpjax.weights.base import Weights

MOST_SEEDS = 10

_POOLED_PASSES, _PASSES = 30, 80


def seed_labels(uniforms: Array, rows: Rows) -> Array:
    """Labels [N] of the nearest of `len(uniforms)` seeds, spread out as in k-means++.

    Seeds are drawn in proportion to distance, not its square, so outliers do not take them all.
    """
    table = jnp.nan_to_num(rows.as_table())
    spread = jnp.abs(table - table.mean(0)).mean(0)
    return nearest_seeds(uniforms, table / jnp.where(spread > 0, spread, 1), rows.mask)


def nearest_seeds(uniforms: Array, table: Array, mask: Array) -> Array:
    """`seed_labels` for points [N, F] whose scales are to be kept."""

    def add(seed: Array, nearest: tuple[Array, Array]) -> tuple[Array, Array]:
        distances, labels = nearest
        through = jnp.cumsum(jnp.where(seed == 0, 1, distances) * mask)
        chosen = table[jnp.sum(through < uniforms[seed] * through[-1])]
        new = jnp.sqrt(((table - chosen) ** 2).sum(1))
        return jnp.minimum(new, distances), jnp.where(
            new < distances, seed.astype(jnp.int32), labels
        )

    start = jnp.full(len(mask), jnp.inf, float), jnp.zeros(len(mask), jnp.int32)
    _, labels = jax.lax.fori_loop(jnp.int32(0), jnp.int32(len(uniforms)), add, start)
    return jnp.where(mask, labels, -1)


@functools.singledispatch
def possible_labels(weights: Weights, labels: Array, x: Any, capacity: int) -> Array:
    """Labels like `labels` [N], for weights under which not every partition is possible."""
    return labels


@functools.singledispatch
def least_capacity(weights: Weights) -> int:
    """The truncation level below which `possible_labels` cannot succeed."""
    return 2


def seed_values(
    key: Array, components: Components, values: Values, rows: Rows, seeds: Array
) -> tuple[Values, Array]:
    """Hyperparameters and labels [N] that suit each other, if the likelihood has any of the former.

    Under a sharp likelihood, a poor value gives each row a cluster, whose atoms then pin it.
    So it is fitted first to one cluster, and then as in k-means to those that begin as the `seeds`.
    """
    if components.shares_parameters or not in_likelihood(components, values, rows):
        return values, seeds
    pooled, used = jnp.minimum(seeds, 0), cluster_sizes(seeds, MOST_SEEDS) > 0

    def one_pass(index: Array, carry: Any) -> Any:
        values, atoms, labels = carry
        atom_key, value_key = jax.random.split(jax.random.fold_in(key, index))
        part, labels = components.given(values), jnp.where(index == _POOLED_PASSES, seeds, labels)
        atoms = part.update(atom_key, atoms, rows, labels, cluster_sizes(labels, MOST_SEEDS))
        nearest = jnp.where(used[:, None], part.log_likelihoods(atoms, rows), -jnp.inf).argmax(0)
        labels = jnp.where(rows.mask & (index >= _POOLED_PASSES), nearest.astype("int32"), labels)
        sizes = cluster_sizes(labels, MOST_SEEDS)
        values = update_hyperparameters(value_key, components, values, atoms, rows, labels, sizes)
        return values, atoms, labels

    atoms = jax.vmap(components.given(values).sample_atom)(jax.random.split(key, MOST_SEEDS))
    values, _, labels = jax.lax.fori_loop(0, _PASSES, one_pass, (values, atoms, pooled))
    return values, labels
