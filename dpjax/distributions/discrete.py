"""Weighted points on the line or in space."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.distributions.base import Distribution


def staircase(atoms: Array, weights: Array) -> tuple[Array, Array]:
    """Sorted scalar atoms [K], and the weight before each place in that order [K + 1]."""
    order = jnp.argsort(jnp.where(weights > 0, atoms, jnp.inf))
    atoms = jnp.where(weights > 0, atoms, jnp.inf)[order]
    return atoms, jnp.pad(jnp.cumsum(weights[order]), (1, 0))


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
        chosen = jax.random.choice(key, len(self.weights), sample_shape, p=real(self.weights))
        return real(self.atoms)[chosen]

    def log_prob(self, value: ArrayLike) -> Array:
        return self.log_mass(value, jnp.nextafter(real(value), jnp.inf))

    def cdf(self, value: ArrayLike) -> Array:
        atoms, before = self._steps()
        return before[jnp.searchsorted(atoms, real(value), side="right")]

    def icdf(self, probability: ArrayLike) -> Array:
        atoms, before = self._steps()
        place = jnp.searchsorted(before[1:], real(probability))
        return atoms[jnp.minimum(place, jnp.sum(self.weights > 0) - 1)]

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        atoms, before = self._steps()
        start, end = (before[jnp.searchsorted(atoms, real(edge))] for edge in (low, high))
        return jnp.log(jnp.maximum(end - start, 0))

    @property
    def mean(self) -> Array:
        return jnp.average(real(self.atoms), axis=0, weights=real(self.weights))

    @property
    def variance(self) -> Array:
        return jnp.average((self.atoms - self.mean) ** 2, axis=0, weights=real(self.weights))

    def _steps(self) -> tuple[Array, Array]:
        if jnp.ndim(self.atoms) != 1:
            raise ValueError("vectors have no CDF; use Discrete(atoms[:, axis], weights)")
        atoms, before = staircase(real(self.atoms), real(self.weights))
        return atoms, before / before[-1]
