"""The part of a process that is not samples: a weighted sum of fixed distributions."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import epsilon, real
from dpjax.core.pytree import Pytree
from dpjax.distributions import Distribution
from dpjax.distributions.adapters import marginal
from dpjax.distributions.base import draw_shape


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
        choice_key, *keys = jax.random.split(key, len(self.parts) + 1)
        draws = [part.sample(k, (count,)) for part, k in zip(self.parts, keys, strict=True)]
        chosen = jax.random.categorical(choice_key, self.log_weights, shape=(count,))
        return jnp.stack(draws)[chosen, jnp.arange(count)]

    def integral(self, function: Callable[[Array], Any]) -> Any:
        """The unnormalized integral of a function of one sample."""
        totals = [weighted_sum(function, *_nodes(part, weight)) for weight, part in self.terms()]
        return jax.tree.map(lambda *terms: sum(terms), *totals)


def weighted_sum(function: Callable[[Array], Any], points: Array, weights: Array) -> Any:
    """The sum of weight times `function`, to which points of no weight add nothing, even NaN."""
    # Standing a real point in for the others keeps NaN out of gradients too.
    live = (weights > 0).reshape(-1, *[1] * (points.ndim - 1))
    values = jax.vmap(function)(jnp.where(live, points, points[jnp.argmax(weights)]))
    return jax.tree.map(
        lambda value: jnp.tensordot(weights, jnp.where(weights.any(), real(value), 0), 1), values
    )


def _nodes(part: Distribution, weight: Array) -> tuple[Array, Array]:
    """Quadrature on the logit of the quantile for scalars; a fixed sample for vectors."""
    if draw_shape(part):
        count = 2**16
        return part.sample(jax.random.key(0), (count,)), jnp.full(count, weight / count)
    reach = -jnp.log(real(4 * epsilon()))
    logits = jnp.linspace(-reach, reach, 4096)
    shares = jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)
    return part.icdf(jax.nn.sigmoid(logits)), weight * shares / shares.sum()
