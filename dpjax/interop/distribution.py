"""dpjax's fits, measures and processes as NumPyro distributions. Importing this needs NumPyro."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.core.numerics import real
from dpjax.distributions import Distribution
from dpjax.distributions.adapters import is_discrete


class Bridge(dist.Distribution):
    """A `source`, with whatever else is `given` to its methods. Both may be traced."""

    pytree_data_fields = "source", "given"
    pytree_aux_fields = ("_support",)

    def __init__(
        self, source: Any, given: Any, support: Any, batch_shape: Any = (), event_shape: Any = ()
    ) -> None:
        self.source, self.given = source, given
        self._support = (
            dist.constraints.independent(support, len(event_shape)) if event_shape else support
        )
        super().__init__(batch_shape, event_shape)

    @property
    def support(self) -> Any:
        return self._support

    def _as_rows(self, value: Any) -> tuple[Array, tuple[int, ...]]:
        """The value with one leading axis, and the shape for which that stands."""
        leading = jnp.shape(value)[: jnp.ndim(value) - len(self.event_shape)]
        shape = jnp.broadcast_shapes(leading, self.batch_shape)
        rows = jnp.broadcast_to(real(value), shape + self.event_shape)
        return rows.reshape(-1, *self.event_shape), shape


class Predictive(Bridge):
    """A fit's posterior predictive, `given` any x."""

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.asarray(self.source.sample(key, sample_shape, self.given))

    def log_prob(self, value: Any) -> Array:
        rows, shape = self._as_rows(value)
        return self.source.log_prob(rows, self._x_for(shape)).reshape(shape)

    def cdf(self, value: Any) -> Array:
        rows, shape = self._as_rows(value)
        return self.source.cdf(rows, self._x_for(shape)).reshape(shape + self.event_shape)

    @property
    def mean(self) -> Array:
        return jnp.asarray(self.source.mean(self.given))

    def _x_for(self, shape: tuple[int, ...]) -> Any:
        if shape == self.batch_shape or not self.batch_shape:
            return self.given
        places = np.broadcast_to(np.arange(self.batch_shape[0]), shape).ravel()
        return jax.tree.map(lambda leaf: leaf[places], self.given)


class Atomic(Bridge):
    """Point masses at the `source` [K, ...], `given` their weights [K] and a list of any bases.

    A base is a weight and a distribution. The log density is against counting measure at the atoms,
    and the bases' own measure elsewhere.
    """

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        (weights, parts), (pick_key, *keys) = (
            self.given,
            jax.random.split(key, 1 + len(self.given[1])),
        )
        every = jnp.append(weights, real([weight for weight, _ in parts]))
        picks = jax.random.choice(pick_key, len(every), sample_shape, p=every / every.sum())
        values = jnp.asarray(self.source)[jnp.minimum(picks, len(weights) - 1)]
        for index, ((_, part), key) in enumerate(zip(parts, keys, strict=True)):
            is_own = (picks == len(weights) + index).reshape(
                sample_shape + (1,) * len(self.event_shape)
            )
            values = jnp.where(is_own, part.sample(key, sample_shape), values)
        return values

    def log_prob(self, value: Any) -> Array:
        (weights, parts), (rows, shape) = self.given, self._as_rows(value)
        total = weights.sum() + sum(weight for weight, _ in parts)

        def one(row: Array) -> Array:
            mass = jnp.sum(weights * (self.source == row).reshape(len(weights), -1).all(1))
            terms = [
                jnp.log(mass),
                *(_log_term(share, part, row, mass > 0) for share, part in parts),
            ]
            return logsumexp(jnp.stack(terms)) - jnp.log(total)

        return jax.lax.map(one, rows, batch_size=256).reshape(shape)

    def cdf(self, value: Any) -> Array:
        (weights, parts), (rows, shape) = self.given, self._as_rows(value)
        total = weights.sum() + sum(weight for weight, _ in parts)

        def one(row: Array) -> Array:
            below = jnp.sum(weights * (self.source <= row).T, axis=-1).T
            return sum((weight * part.cdf(row) for weight, part in parts), below) / total

        return jax.lax.map(one, rows, batch_size=256).reshape(shape + self.event_shape)

    @property
    def mean(self) -> Array:
        weights, parts = self.given
        moments = [jnp.where(weight > 0, weight * part.mean, 0) for weight, part in parts]
        total = weights.sum() + sum(weight for weight, _ in parts)
        return sum(moments, jnp.tensordot(weights, self.source, 1, precision="highest")) / total


def _log_term(weight: Array, part: Distribution, row: Array, is_atom: Array) -> Array:
    term = jnp.log(weight) + part.log_prob(row).sum()
    return term if is_discrete(part) else jnp.where(is_atom, -jnp.inf, term)
