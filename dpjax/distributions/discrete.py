"""Weighted points on the line or in space."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.numerics import divide, real
from dpjax.core.pytree import Requirement
from dpjax.distributions.base import Distribution, only_probabilities


def weight_before(weights: Array) -> Array:
    """The weight before each place [K + 1]: never falling, and flat over weights of zero."""
    # XLA sums each prefix in its own order, so a plain cumsum wobbles by a rounding error.
    sums = jnp.cumsum(weights)
    fixed = jax.lax.stop_gradient(sums)
    level = jax.lax.cummax(jnp.where(weights > 0, fixed, 0))
    return jnp.pad(level + (sums - fixed), (1, 0))


def staircase(atoms: Array, weights: Array) -> tuple[Array, Array]:
    """Sorted scalar atoms [K], and the weight before each place in that order [K + 1]."""
    atoms, weights = _by_value(atoms, weights)
    return atoms, weight_before(weights)


def choose(key: Array, weights: Array, shape: tuple[int, ...]) -> Array:
    """Indices drawn in proportion to `weights` [K]; never one of no weight."""
    through = weight_before(weights)[1:]
    return jnp.searchsorted(through, through[-1] * (1 - jax.random.uniform(key, shape)))


class Discrete(Distribution):
    """Point masses: a draw from a Dirichlet process, or a resampling source.

    Attributes:
        atoms: shape [K] or [K, D]. Vectors can be sampled and have coordinatewise moments.
        weights: shape [K], in proportion to the probabilities.
    """

    atoms: Any
    weights: Any

    def __post_init__(self) -> None:
        self._make_real("atoms", "weights")
        if jnp.ndim(self.weights) != 1 or jnp.shape(self.atoms)[:1] != jnp.shape(self.weights):
            raise ValueError("Discrete needs one weight for each atom")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        total = self.weights.sum()
        yield abs(self.atoms) < math.inf, "Discrete needs finite atoms"
        yield self.weights >= 0, "Discrete needs weights of at least 0"
        yield (total > 0) & (total < math.inf), "Discrete needs a finite, positive total weight"

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return real(self.atoms)[choose(key, real(self.weights), sample_shape)]

    def log_prob(self, value: ArrayLike) -> Array:
        return self._log_weight(real(value), real(value), "right")

    def cdf(self, value: ArrayLike) -> Array:
        atoms, before = self._steps()
        below = before[jnp.searchsorted(atoms, real(value), side="right")]
        return jnp.where(jnp.isnan(real(value)), jnp.nan, below)

    def icdf(self, probability: ArrayLike) -> Array:
        atoms, before = self._steps()
        probability = real(probability)
        value = atoms[jnp.searchsorted(before[1:], probability)]
        return only_probabilities(probability, jnp.where(probability == 1, self.bounds[1], value))

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        return self._log_weight(real(low), real(high), "left")

    @property
    def bounds(self) -> tuple[Any, Any]:
        atoms, live = real(self.atoms).T, self.weights > 0
        return jnp.where(live, atoms, jnp.inf).min(-1), jnp.where(live, atoms, -jnp.inf).max(-1)

    @property
    def mean(self) -> Array:
        return jnp.average(real(self.atoms), axis=0, weights=real(self.weights))

    @property
    def variance(self) -> Array:
        return jnp.average((self.atoms - self.mean) ** 2, axis=0, weights=real(self.weights))

    def _log_weight(self, low: Array, high: Array, side: str) -> Array:
        """Of the atoms from `low` up to `high`, which `side="right"` includes."""
        atoms, weights = self._sorted()
        before = weight_before(weights)
        start, end = jnp.searchsorted(atoms, low), jnp.searchsorted(atoms, high, side=side)
        # The first atom's weight bounds the cell's from below where the sums round it away.
        weight = jnp.maximum(before[end] - before[start], weights[start])
        return jnp.log(divide(jnp.where(end > start, weight, 0), before[-1]))

    def _steps(self) -> tuple[Array, Array]:
        atoms, weights = self._sorted()
        before = weight_before(weights)
        return atoms, divide(before, before[-1])

    def _sorted(self) -> tuple[Array, Array]:
        if jnp.ndim(self.atoms) != 1:
            raise ValueError("vectors have no CDF; use Discrete(atoms[:, axis], weights)")
        return _by_value(real(self.atoms), real(self.weights))


def _by_value(atoms: Array, weights: Array) -> tuple[Array, Array]:
    """Both sorted by atom, with the atoms of no weight moved to infinity."""
    atoms, weights = jax.lax.sort((jnp.where(weights > 0, atoms, jnp.inf), weights), num_keys=1)
    return atoms, weights
