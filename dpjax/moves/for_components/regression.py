"""The learned base measure of `LinearRegression` components, and the line that they share."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.regression import LinearRegression
from dpjax.core.lanes import select
from dpjax.core.special import times
from dpjax.core.triangles import cholesky, log_determinant, rounding_floor, solve_lower
from dpjax.distributions.learnable import Values
from dpjax.moves.base import NO_PROPOSALS, MoveInfo, pooled
from dpjax.moves.base_measure import served_by_statistics, update_from_statistics
from dpjax.moves.scales import update_scale
from dpjax.moves.walking import walk


@served_by_statistics.register(LinearRegression)
def _served(components: LinearRegression) -> set[str]:
    # A subclass may use its hyperparameters in other ways.
    if type(components) is not LinearRegression:
        return set()
    names = {"mean_count", "slope_count", "rate"}
    if "_shared" in components.priors:
        names |= {"_shared", "shared_spread"}
    return names & components.priors.keys()


@update_from_statistics.register(LinearRegression)
def _update(
    components: LinearRegression,
    key: Array,
    values: Values,
    atoms: Any,
    statistics: Any,
    origins: Array | None,
    occupied: Array,
) -> tuple[Values, Any, MoveInfo]:
    """The common line and the rate given the clusters' variances; the rest without them."""
    line_key, rate_key, walk_key = jax.random.split(key, 3)
    given = components.given(values)
    after = jax.vmap(given.posterior)(statistics)
    precisions = jnp.where(occupied, 1 / atoms["variance"], 0)
    info = NO_PROPOSALS
    if "_shared" in values:
        values, info = update_shared_line(line_key, components, values, after, precisions)
        step = components.given(values)._centre - given._centre
        statistics = jax.vmap(_shifted, (0, None))(statistics, step)
    if "rate" in values:
        kernel = occupied.sum() * given.shape, precisions.sum()
        values = values | {"rate": update_scale(rate_key, components.rate, values["rate"], *kernel)}

    def evaluate(changes: Values) -> tuple[Array, None]:
        each = jax.vmap(components.given(values | changes).log_marginal)(statistics)
        return jnp.where(occupied, each, 0).sum(), None

    priors = {
        name: components.priors[name] for name in values.keys() & {"mean_count", "slope_count"}
    }
    new, _, walked = walk(walk_key, priors, values, evaluate, (), 0.4, 3)
    return values | new, statistics, pooled(info, walked)


def _shifted(statistics: tuple[Array, ...], step: Array) -> tuple[Array, ...]:
    """The same rows' statistics, once the coefficients' prior mean has moved by `step`."""
    count, gram, cross, squares = statistics
    moved = cross - times(gram, step)
    return count, gram, moved, squares - jnp.sum(step * (cross + moved))


def update_shared_line(
    key: Array, lines: Any, values: Values, posteriors: dict[str, Array], precisions: Array
) -> tuple[Values, MoveInfo]:
    """A new `shared_spread` with the line integrated out, and then the line.

    Args:
        lines: `LinearRegression` components, with their priors.
        posteriors: of K components, under `values`.
        precisions: one over each component's variance, or 0 if it is empty, shape [K].
    """
    walk_key, normal_key = jax.random.split(key)
    given = lines.given(values)
    prior, size = given._precision, len(given.matrix)
    # A cluster whose rows have the products G informs the line by P - P (P + G)^-1 P, over its
    # variance. All is measured from the present line, where the residuals are small.
    halves = jnp.matmul(posteriors["root"], prior, precision="highest")
    halves = (jnp.sqrt(precisions)[:, None, None] * halves).reshape(-1, size)
    whole = precisions.sum() * prior
    information = whole - jnp.matmul(halves.T, halves, precision="highest") + rounding_floor(whole)
    pulls = jnp.sum(precisions[:, None] * (posteriors["mean"] - given._centre), axis=0)
    score, offset = jnp.sum(prior * pulls, axis=1), given._centre - given.mean

    def evaluate(changes: Values) -> tuple[Array, tuple[Array, Array]]:
        spread = changes.get("shared_spread", given.shared_spread)
        factor = cholesky(information + jnp.eye(size) / spread**2)
        whitened = solve_lower(factor, score - offset / spread**2)
        fit = jnp.sum(whitened**2 - (offset / spread) ** 2) / 2
        return fit - size * jnp.log(spread) - log_determinant(factor), (factor, whitened)

    priors = {name: lines.priors[name] for name in values.keys() & {"shared_spread"}}
    new, (factor, whitened), info = walk(walk_key, priors, values, evaluate, (), 0.2, 3)
    new = values | new
    step = solve_lower(factor, whitened + jax.random.normal(normal_key, (size,)), transposed=True)
    new["_shared"] = (offset + step) / lines.given(new).shared_spread
    return select(jnp.isfinite(new["_shared"]).all(), new, values), info
