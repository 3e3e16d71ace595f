"""The part of a process that is not samples: a weighted sum of fixed distributions."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.numerics import epsilon, per_row, real
from dpjax.core.pytree import Pytree, is_concrete
from dpjax.distributions import Discrete, Distribution
from dpjax.distributions.adapters import marginal
from dpjax.distributions.base import draw_shape
from dpjax.distributions.discrete import choose


class BaseMeasure(Pytree):
    """v0 F0, and whatever alternatives forgetting has added to it.

    Attributes:
        parts: J distributions; the first is the prior's.
        weights: their weights, shape [J].
        log_weights: the same in logs. Flattening shrinks a weight geometrically, and the KL rules
            still need it long after it has underflowed.
    """

    parts: tuple[Distribution, ...]
    weights: Array
    log_weights: Array

    @classmethod
    def of(cls, part: Distribution, weight: Any) -> Self:
        weights = real(weight)[..., None]
        return cls((part,), weights, jnp.log(lax.stop_gradient(weights)))

    def replace(self, **changes: Any) -> Self:
        if "weights" in changes and "log_weights" not in changes:
            weights = changes["weights"] = real(changes["weights"])
            changes["log_weights"] = jnp.log(lax.stop_gradient(weights))
        return super().replace(**changes)

    @property
    def total(self) -> Array:
        return self.weights.sum(-1)

    def extended(self, parts: tuple[Distribution, ...]) -> Self:
        """With more parts, of no weight yet."""
        padding = (0, len(parts))
        return self.replace(
            parts=self.parts + parts,
            weights=jnp.pad(self.weights, padding),
            log_weights=jnp.pad(self.log_weights, padding, constant_values=-jnp.inf),
        )

    def place_of(self, part: Distribution) -> int:
        """The index of a part that is known to equal `part`; otherwise the next free one."""
        structure: Any = jax.tree.structure(part)
        for index, own in enumerate(self.parts):
            if is_concrete(own, part) and structure == jax.tree.structure(own):
                pairs = zip(jax.tree.leaves(own), jax.tree.leaves(part), strict=True)
                if all(np.array_equal(real(a), real(b)) for a, b in pairs):
                    return index
        return len(self.parts)

    def toward(self, targets: Array, factor: Array) -> Self:
        """Equation (49): keep `factor` of the weights and take the rest from `targets` [J]."""
        logs = jnp.logaddexp(
            jnp.log(factor) + self.log_weights, jnp.log1p(-factor) + jnp.log(targets)
        )
        # In this form a weight that is already at its target stays there exactly.
        weights = targets + factor * (self.weights - targets)
        return self.replace(weights=weights, log_weights=lax.stop_gradient(logs))

    def marginal(self, axis: int) -> Self:
        return self.replace(parts=tuple(marginal(part, axis) for part in self.parts))

    def terms(self) -> Iterator[tuple[Array, Distribution]]:
        return zip(self.weights, self.parts, strict=True)

    def mass_up_to(self, values: Array) -> Array:
        """The weight at or below `values`."""
        return real(sum(weight * part.cdf(values) for weight, part in self.terms()))

    def log_mass(self, low: Array, high: Array) -> Array:
        """The log of the weight in [low, high)."""
        first, *others = (
            log_weight + part.log_mass(low, high)
            for log_weight, part in zip(self.log_weights, self.parts, strict=True)
        )
        for other in others:
            first = jnp.logaddexp(first, other)
        return first

    def lowest_and_highest(self) -> tuple[Array, Array]:
        """The ends of the support; reversed infinities if there is no weight."""
        low, high = real(jnp.inf), real(-jnp.inf)
        for weight, part in self.terms():
            low = jnp.where(weight > 0, jnp.minimum(low, part.bounds[0]), low)
            high = jnp.where(weight > 0, jnp.maximum(high, part.bounds[1]), high)
        return low, high

    def sample(self, key: Array, count: int) -> Array:
        """Draws from the normalized measure, shape [count, ...]."""
        if len(self.parts) == 1:
            return self.parts[0].sample(key, (count,))
        choice_key, *keys = jax.random.split(key, len(self.parts) + 1)
        draws = [part.sample(k, (count,)) for part, k in zip(self.parts, keys, strict=True)]
        return jnp.stack(draws)[choose(choice_key, self.weights, (count,)), jnp.arange(count)]

    def nodes(self) -> tuple[Array, Array]:
        """Points and weights that integrate against this measure."""
        points, shares = zip(*map(_nodes, self.parts), strict=True)
        weights = [weight * share for weight, share in zip(self.weights, shares, strict=True)]
        return jnp.concatenate(points), jnp.concatenate(weights)


def weighted_sum(function: Callable[[Array], Any], points: Array, weights: Array) -> Any:
    """The sum of weight times `function`, to which points of no weight add nothing, even NaN."""
    return _sum_rows(jax.vmap(function)(_live_points(points, weights)), weights)


@jax.jit
def _live_points(points: Array, weights: Array) -> Array:
    # Standing a real point in for the others keeps NaN out of gradients too.
    return jnp.where(per_row(weights > 0, points), points, points[jnp.argmax(weights)])


@jax.jit
def _sum_rows(values: Any, weights: Array) -> Any:
    def total(rows: Array) -> Array:
        shares = per_row(weights, rows)
        return (shares * jnp.where(shares > 0, real(rows), 0)).sum(0)

    return jax.tree.map(total, values)


def _nodes(part: Distribution) -> tuple[Array, Array]:
    """Quadrature on the logit of the quantile for scalars; a fixed sample for vectors."""
    if isinstance(part, Discrete):
        return real(part.atoms), real(part.weights / part.weights.sum())
    if draw_shape(part):
        count = 2**16
        return part.sample(jax.random.key(0), (count,)), jnp.full(count, 1 / count, float)
    reach = -np.log(4 * epsilon())
    probabilities = 1 / (1 + np.exp(-np.linspace(-reach, reach, 4096)))
    shares = probabilities * (1 - probabilities)
    return part.icdf(real(probabilities)), real(shares / shares.sum())
