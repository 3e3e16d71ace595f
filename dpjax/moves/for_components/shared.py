"""The coefficients and group effects of a `SharedRegression`, given each row's error component."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components.base import Atom, Components
from dpjax.components.normal import log_normal
from dpjax.components.shared import SharedRegression
from dpjax.core.special import times
from dpjax.core.triangles import cholesky, rounding_floor, solve_lower
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.moves.augmentation import augment, uncovered

_BLOCK = 32


@uncovered.register(SharedRegression)
def _errors(components: SharedRegression, x: Any) -> tuple[Components, Any]:
    return components.inner, None if x is None else components._split(x)[0]


@augment.register(SharedRegression)
def _augment(
    components: SharedRegression, key: Array, values: Values, atoms: Atom, rows: Rows, labels: Array
) -> tuple[Values, Any]:
    """The coefficients, the groups' spread and effects, and the errors: each without the later."""
    coefficient_key, spread_key, effect_key, error_key = jax.random.split(key, 4)
    given, count = components.given(values), components.num_groups
    others, groups, spreads, features = given._split(rows.x)
    own = jax.tree.map(lambda leaf: leaf[labels], atoms)
    means, variances = jax.vmap(given.inner._normal)(own, others)
    precisions = jnp.where(labels >= 0, 1 / (variances + given._own(rows.x)[1]), 0)
    groups = groups.astype(jnp.int32) if count else None

    coefficients, residuals = update_coefficients(
        coefficient_key, given, features, rows.y - means, precisions, groups
    )
    values = values | {"_coefficients": coefficients}
    information = score = jnp.zeros(1, float)
    if groups is not None:
        information, score = (
            jax.ops.segment_sum(each, groups, count)
            for each in (precisions, precisions * residuals)
        )

    alone = (labels >= 0) & (False if groups is None else groups < 0)

    def log_likelihood(part: SharedRegression) -> Array:
        # Terms that the spread does not change are left out, since they would swamp the others.
        shrinking = 1 + part.group_spread**2 * information
        squares = score**2 / jnp.where(information > 0, information, 1)
        unseen = log_normal(residuals, variances + spreads**2 + part.group_spread**2)
        return (
            jnp.where(alone, unseen, 0).sum()
            - jnp.sum(jnp.log(shrinking) + squares / shrinking) / 2
        )

    if "group_spread" in values:
        rest = {name: value for name, value in values.items() if name != "group_spread"}
        values = rest | components.given(rest).update_values(
            spread_key, values, log_likelihood, (0.3, 0.04)
        )
    spread = components.given(values).group_spread
    precision = 1 + spread**2 * information
    noise = jax.random.normal(effect_key, precision.shape)
    values = values | {"_effects": spread * score / precision + noise * lax.rsqrt(precision)}

    shifts, extras = components.given(values)._own(rows.x)
    share, errors = extras / (variances + extras), rows.y - shifts
    noise = jax.random.normal(error_key, errors.shape) * jnp.sqrt(share * variances)
    return values, errors - share * (errors - means) + noise


def update_coefficients(
    key: Array, given: Any, features: Array, targets: Array, precisions: Array, groups: Array | None
) -> tuple[Array, Array]:
    """Gibbs steps on blocks of the coefficients, with the groups' effects integrated out.

    Returns:
        The coefficients [M], and what they leave of the `targets` [N].
    """
    size = min(_BLOCK, given.num_features)
    starts = jnp.minimum(jnp.arange(0, given.num_features, size), given.num_features - size)

    def step(carry: Any, item: Any) -> tuple[Any, None]:
        (coefficients, residuals), (start, noise) = carry, item
        block = lax.dynamic_slice_in_dim(features, start, size, axis=1)
        old = lax.dynamic_slice_in_dim(coefficients, start, size)
        both = jnp.column_stack([block, residuals])
        weighted = precisions[:, None] * both
        products = whole = jnp.matmul(weighted.T, both, precision="highest")
        if groups is not None:
            totals = jax.ops.segment_sum(weighted, groups, given.num_groups)
            within = jax.ops.segment_sum(precisions, groups, given.num_groups)
            shrunk = totals / (within + given.group_spread**-2)[:, None]
            products -= jnp.matmul(shrunk.T, totals, precision="highest")
        factor = cholesky(products[:-1, :-1] + jnp.eye(size) + rounding_floor(whole[:-1, :-1]))
        whitened = solve_lower(factor, products[:-1, -1] - old) + noise
        change = solve_lower(factor, whitened, transposed=True)
        coefficients = lax.dynamic_update_slice_in_dim(coefficients, old + change, start, 0)
        return (coefficients, residuals - times(block, change)), None

    start = given._coefficients, targets - times(features, given._coefficients)
    return lax.scan(step, start, (starts, jax.random.normal(key, (len(starts), size))))[0]
