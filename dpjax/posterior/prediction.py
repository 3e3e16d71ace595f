"""Predictions in the model's units. Rows go in blocks, so memory follows the draws."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.core.numerics import first_true
from dpjax.posterior.blocks import InBlocks, log_mean_over_draws, over_rows
from dpjax.posterior.draws import Draws


def _log_mean(values: Array) -> Array:
    return logsumexp(values) - math.log(len(values))


def _ends(values: Array, level: Array) -> Array:
    """The central interval [2, ...] of values [draws, ...]."""
    return jnp.quantile(values, jnp.stack([1 - level, 1 + level]) / 2, axis=0, method="nearest")


def _at(model: Any, draws: Draws, x: Any, smooth: bool) -> Draws:
    """All chains' draws as they stand at one row's x."""
    return jax.vmap(lambda draw: draw.at(model, x, smooth=smooth))(draws.pooled())


def _log_probs(model: Any, draws: Draws, row: Any, smooth: bool) -> Array:
    return jax.vmap(lambda draw: draw.log_prob(model, row[0], row[1], smooth=smooth))(
        _at(model, draws, row[1], smooth)
    )


@InBlocks
def log_prob(model: Any, draws: Draws, y: Any, x: Any) -> Array:
    return log_mean_over_draws(model, draws, (y, x))


@InBlocks
def log_prob_draws(model: Any, draws: Draws, y: Any, x: Any) -> Array:
    """Shape [rows, chains * draws]."""
    return over_rows(lambda values: values, model, draws, (y, x))


@InBlocks
def log_prob_interval(model: Any, draws: Draws, y: Any, x: Any, level: Array) -> Array:
    return over_rows(lambda values: _ends(values, level), model, draws, (y, x))


@InBlocks
def pointwise_scores(model: Any, draws: Draws, y: Any, x: Any) -> tuple[Array, Array]:
    """For each row, its log mean density and the variance of its log density."""

    def scores(values: Array) -> tuple[Array, Array]:
        return _log_mean(values), values.var(ddof=1)

    return over_rows(scores, model, draws, (y, x))


@jax.jit
def log_ordinates(
    model: Any, draws: Draws, labels: Array | None, y: Any, x: Any
) -> tuple[Array, Array]:
    """Each row's log density given the others, as a harmonic mean; and the draws' effective share.

    With the draws' `labels` [chains, draws, N], atoms that no other row uses are integrated out.
    The identity still holds, and a row's own atom no longer vouches for it.
    """

    def ordinate(item: Any) -> tuple[Array, Array]:
        (row, own_labels), others = item, draws
        if own_labels is not None:
            own = own_labels[..., None] == jnp.arange(draws.sizes.shape[-1])
            others = draws.replace(sizes=draws.sizes - own)
        inverses = -_log_probs(model, others, row, own_labels is not None)
        return -_log_mean(inverses), 1 / (len(inverses) * jnp.sum(jax.nn.softmax(inverses) ** 2))

    return lax.map(ordinate, ((y, x), None if labels is None else jnp.moveaxis(labels, -1, 0)))


@InBlocks
def cdf(model: Any, draws: Draws, y: Array, x: Any, level: Array | None) -> Array:
    """The posterior mean, or with a `level` the interval."""

    def at(row: Any) -> Array:
        here = _at(model, draws, row[1], level is None)
        values = jax.vmap(lambda draw: draw.cdf(model, *row))(here)
        return values.mean(0) if level is None else _ends(values, level)

    return lax.map(at, (y, x))


@jax.jit
def mean(model: Any, draws: Draws, x: Any, level: Array | None) -> Array:
    """The posterior mean of F's mean, or with a `level` its interval on a leading axis."""

    def at(x: Any) -> Array:
        values = jax.vmap(lambda draw: draw.mean(model, x))(_at(model, draws, x, level is None))
        return values.mean(0) if level is None else _ends(values, level)

    return at(None) if x is None else jnp.moveaxis(lax.map(at, x), 0, int(level is not None))


@InBlocks
def quantile(model: Any, draws: Draws, probabilities: Array, x: Any, level: Array | None) -> Array:
    """For each row of `probabilities` and `x`, the predictive's quantile or F's interval."""
    edge = jnp.full(
        model.components.row_shape or (), jnp.finfo(jnp.result_type(float)).max ** 0.75, float
    )

    def at(row: Any) -> Array:
        pooled = _at(model, draws, row[1], level is None)

        def invert(function: Any) -> Array:
            return first_true(lambda y: function(y) >= row[0], -edge, edge)

        if level is None:
            return invert(
                lambda y: jax.vmap(lambda draw: draw.cdf(model, y, row[1]))(pooled).mean(0)
            )
        return _ends(
            jax.vmap(lambda draw: invert(lambda y: draw.cdf(model, y, row[1])))(pooled), level
        )

    return lax.map(at, (probabilities, x))


@jax.jit(static_argnums=4)
def sample(model: Any, draws: Draws, key: Array, x: Any, count: int) -> Any:
    pooled = draws.pooled()

    def one(row: Any) -> Any:
        pick_key, label_key, row_key = jax.random.split(row[0], 3)
        index = jax.random.randint(pick_key, (), 0, len(pooled.overflow))
        draw = jax.tree.map(lambda leaf: leaf[index], pooled).at(model, row[1], smooth=True)
        return draw.sample(model, label_key, row_key, row[1])

    # Every row of a batch holds a whole draw.
    entries = sum(leaf[0].size for leaf in jax.tree.leaves(pooled))
    batch = min(count, 8192, max(2**22 // entries, 1))
    return lax.map(one, (jax.random.split(key, count), x), batch_size=batch)


@jax.jit
def membership(model: Any, draws: Draws, overlaps: Array, y: Any, x: Any) -> Array:
    """Shape [rows, C + 1], given each label's share in C clusters and in "new", [draws, K, C + 1].

    The terms are pooled before normalizing, since the new row is evidence about the draw too.
    """

    def at(row: Any) -> Array:
        terms = jax.vmap(lambda draw: draw.log_terms(model, *row, smooth=True))(draws.pooled())
        shares = jax.vmap(lambda draw, own: draw.by_component(model, row[1], own))
        chances = jax.nn.softmax(terms, axis=None)
        return jnp.tensordot(chances, shares(draws.pooled(), overlaps), 2, precision="highest")

    return lax.map(at, (y, x))
