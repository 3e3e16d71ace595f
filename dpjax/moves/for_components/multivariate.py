"""The learned base measure of `MultivariateNormal` components.

The scale matrix is df L L'. Given K clusters' precisions, whose sum times df is A, the log
likelihood of L is K df log |L| - tr(L' A L) / 2. So its columns are independent, and normal below
the diagonal.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.components.multivariate import MultivariateNormal
from dpjax.components.statistics import by_cluster
from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.special import times
from dpjax.core.triangles import cholesky, rounding_floor, solve_lower
from dpjax.distributions import Normal
from dpjax.distributions.learnable import Values
from dpjax.moves.base import NO_PROPOSALS, MoveInfo, pooled
from dpjax.moves.base_measure import served_by_statistics, update_from_statistics
from dpjax.moves.scales import is_entrywise, update_scale
from dpjax.moves.walking import walk


@served_by_statistics.register(MultivariateNormal)
def _served(components: MultivariateNormal) -> set[str]:
    # A subclass may use its hyperparameters in other ways.
    if type(components) is not MultivariateNormal:
        return set()
    names, priors = {"mean_count", "df"}, components.priors
    if type(components.mean) is Normal:
        names.add("mean")
    if "_shared" in priors:
        names |= {"_shared", "shared_spread"}
        if "scale" in priors and components._shape_of("scale") and is_entrywise(components.scale):
            names.add("scale")
    return names & priors.keys()


@update_from_statistics.register(MultivariateNormal)
def _update(
    components: MultivariateNormal,
    key: Array,
    values: Values,
    atoms: Any,
    statistics: Any,
    origins: Array | None,
    occupied: Array,
) -> tuple[Values, Any, MoveInfo]:
    """`df` with the atoms integrated out, and the rest given a draw of them."""
    count_key, mean_key, matrix_key, walk_key = jax.random.split(key, 4)
    given = components.given(values)
    whiteners = jnp.where(occupied[:, None, None], atoms["whitener"], 0)
    offsets = jnp.where(occupied[:, None], atoms["mean"] - given.mean, 0)
    offsets = jax.vmap(times)(whiteners, offsets)
    if "mean_count" in values:
        kernel = occupied.sum() * offsets.shape[1] / 2, jnp.sum(offsets**2) / 2
        count = update_scale(count_key, components.mean_count, given.mean_count, *kernel)
        values = values | {"mean_count": count}
    if "mean" in values:
        step = _step_of_mean(
            components.given(values), mean_key, components.mean, whiteners, offsets
        )
        values = values | {"mean": given.mean + step}
        if origins is None:
            statistics = jax.vmap(_shifted, (0, None))(statistics, step)
    info = NO_PROPOSALS
    if "_shared" in values:
        values, info = update_scale_matrix(
            matrix_key, components, values, whiteners, occupied.sum()
        )

    def evaluate(changes: Values) -> tuple[Array, None]:
        each = by_cluster(components.given(values | changes), "log_marginal", statistics, origins)
        return jnp.where(occupied, each, 0).sum(), None

    if "df" in values:
        new, _, walked = walk(walk_key, {"df": components.df}, values, evaluate, (), 0.1, 2)
        values, info = values | new, pooled(info, walked)
    return values, statistics, info


def _step_of_mean(
    components: MultivariateNormal, key: Array, prior: Normal, whiteners: Array, offsets: Array
) -> Array:
    """A draw of `mean` less its present value, given the atoms' whitened `offsets` [K, D]."""
    design = jnp.sqrt(components.mean_count) * whiteners.reshape(-1, *components.row_shape)
    targets = jnp.sqrt(components.mean_count) * offsets.ravel()
    precisions = jnp.broadcast_to(real(prior.scale) ** -2, components.row_shape)
    information = jnp.matmul(design.T, design, precision="highest")
    factor = cholesky(information + rounding_floor(information) + jnp.diag(precisions))
    score = times(design.T, targets) + precisions * (prior.loc - components.mean)
    whitened = solve_lower(factor, score) + jax.random.normal(key, components.row_shape)
    return solve_lower(factor, whitened, transposed=True)


def _shifted(statistics: tuple[Array, ...], step: Array) -> tuple[Array, ...]:
    """The same rows' statistics, once their origin has moved by `step`."""
    count, total, squares = statistics
    pull = jnp.outer(step, count * step / 2 - total)
    return count, total - count * step, squares + (pull + pull.T)


def update_scale_matrix(
    key: Array, normal: Any, values: Values, whiteners: Array, count: Array
) -> tuple[Values, MoveInfo]:
    """New `shared_spread` and `scale`, with the rest of L integrated out; and then that rest.

    Args:
        whiteners: those of the `count` occupied components, and zeros for the others, shape
            [K, D, D].
    """
    walk_key, scale_key, normal_key, spare_key = jax.random.split(key, 4)
    given, (size,) = normal.given(values), normal.row_shape
    stacked = whiteners.reshape(-1, size)
    total = given.df * jnp.matmul(stacked.T, stacked, precision="highest")
    total += rounding_floor(total)

    def evaluate(changes: Values) -> tuple[Array, tuple[Array, Array]]:
        # With the precision as U U' for an upper triangle U, each column's law is a corner of U.
        spread = changes.get("shared_spread", given.shared_spread)
        upper = cholesky((total + jnp.eye(size) / spread**2)[::-1, ::-1])[::-1, ::-1]
        costs = jnp.maximum(jnp.diag(total) - jnp.sum(jnp.triu(upper, 1) ** 2, axis=1), 0)
        volume = jnp.sum(jnp.arange(size) * jnp.log(spread * jnp.diag(upper)))
        return -volume - jnp.sum(costs * given._diagonal_squares) / 2, (upper, costs)

    priors = {name: normal.priors[name] for name in values.keys() & {"shared_spread"}}
    new, (upper, costs), info = walk(walk_key, priors, values, evaluate, (), 0.05, 3)
    new = values | new
    if "scale" in values:
        floor = given.least_scale / given.df
        new["scale"] = update_scale(
            scale_key, normal.scale, values["scale"], count * given.df / 2, costs / 2, floor
        )
    given, below = normal.given(new), np.tril_indices(size, -1)
    noise = jnp.tril(jax.random.normal(normal_key, (size, size)), -1)
    factor = solve_lower(
        upper.T, noise + jnp.diag(jnp.diag(upper) * jnp.sqrt(given._diagonal_squares))
    )
    # With one coordinate nothing lies below the diagonal, and the one entry keeps its prior.
    spare = jax.random.normal(spare_key, (1,))
    new["_shared"] = factor[below] / given.shared_spread if size > 1 else spare
    return select(jnp.isfinite(new["_shared"]).all(), new, values), info
