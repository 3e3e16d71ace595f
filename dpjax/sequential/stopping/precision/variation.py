"""Whether a stream has varied often enough for its variance to be believed.

Most samples of a rare event tie, and the variance rests on the few that do not. Those are counted
by the steps between successive samples, two for each, which needs no search for the common value.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import per_row, real

FEWEST_EVENTS = 10
"""As in the usual condition for a proportion's normal interval."""

_COMMON = 1 / 3
"""If this share of the steps move, then no value is rare."""


class Variation(NamedTuple):
    """Sums over the steps between successive samples, for each coordinate.

    Attributes:
        last: the latest sample, if `started`.
        sums: the number of steps, of those that moved, and their total size; [3, ...].
        largest: the size of the largest step.
    """

    last: Array
    started: Array
    sums: Array
    largest: Array

    @classmethod
    def of(cls, atoms: Array, weights: Array) -> Self:
        """Of an earlier posterior's `atoms` [K, ...], each step as faded as its older end."""
        values = jnp.concatenate([jnp.zeros((1, *atoms.shape[1:]), float), atoms])
        weights = jnp.pad(weights, (1, 0))
        shares = jnp.minimum(jnp.minimum(weights[:-1], weights[1:]), 1)
        last = jnp.where(weights > 0, jnp.arange(len(values)), 0).max()
        terms = _terms(values, shares)
        return cls(values[last], last > 0, _totals(terms), terms[-1].max(0, initial=0))

    def add(self, samples: Array, count: Array) -> Self:
        """With the first `count` of `samples` [N, ...]."""
        values, counted = self._steps(samples)
        terms = _terms(values, counted & (jnp.arange(len(samples)) < count))
        started, largest = self.started | (count > 0), jnp.maximum(self.largest, terms[-1].max(0))
        return type(self)(values[count], started, self.sums + _totals(terms), largest)

    def discount(self, factor: Array) -> Self:
        return self._replace(sums=factor * self.sums, largest=factor * self.largest)

    def judge(self, samples: Array) -> tuple[Array, Array]:
        """After each of `samples` [N, ...]: whether any step has moved, and whether enough have."""
        terms = _terms(*self._steps(samples))
        steps, moves, size = (
            self.sums[k] + jnp.cumsum(term, axis=0) for k, term in enumerate(terms)
        )
        largest = jnp.maximum(self.largest, lax.cummax(terms[-1]))
        return moves > 0, _is_enough(steps, moves, size, largest)

    @property
    def enough(self) -> Array:
        steps, moves, size = self.sums
        return _is_enough(steps, moves, size, self.largest)

    def _steps(self, samples: Array) -> tuple[Array, Array]:
        counted = self.started | (jnp.arange(len(samples)) > 0)
        return jnp.concatenate([self.last[None], samples]), counted


def _is_enough(steps: Array, moves: Array, size: Array, largest: Array) -> Array:
    # Events count by their size beside the largest. Half a step allows for rounding.
    many = size >= (2 * FEWEST_EVENTS - 0.5) * largest
    return (moves > 0) & ((moves >= _COMMON * steps) | many)


def _terms(values: Array, shares: Array) -> tuple[Array, Array, Array]:
    """What each step between `values` [N + 1, ...] adds to each of the sums."""
    sizes = jnp.abs(jnp.diff(values, axis=0))
    shares = jnp.broadcast_to(per_row(real(shares), sizes), sizes.shape)
    return shares, jnp.where(sizes > 0, shares, 0), jnp.where(shares > 0, shares * sizes, 0)


def _totals(terms: tuple[Array, ...]) -> Array:
    return jnp.stack([term.sum(0) for term in terms])
