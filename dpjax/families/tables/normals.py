"""The prediction of one column: for each row and draw, a mixture of normals on its latent line."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.components.censored import log_normal_between
from dpjax.core.normal import normal_cdf
from dpjax.families.tables.scales import Scale

_BATCH_TERMS, _HALVINGS, _REACH = 2**17, 32, 1e9
_NODES = np.linspace(-5.0, 5.0, 33)
"""Evenly spaced, since the kink at the edge of a range would spoil Gauss's rule."""


class Normals(NamedTuple):
    """Arrays [R, S, K] for rows, draws and components. Each draw's weights add up to 1.

    Attributes:
        is_spare: which components hold no rows, and so are draws from the prior.
    """

    log_weights: Any
    means: Any
    spreads: Any
    is_spare: Any

    def at(self, rows: Any) -> "Normals":
        return Normals(*(np.broadcast_to(each, self.log_weights.shape)[rows] for each in self))

    def log_density(self, scale: Scale, values: np.ndarray, bounds: Any = None) -> np.ndarray:
        """Shape [R, S], of a column's own `values` [R] or their `bounds`."""
        cells = scale.cells(values, bounds)
        slopes = np.where(cells[0] == cells[1], scale.log_slope(values), 0)
        logs = self._by_batch(_log_prob, np.where(np.isnan(cells), 0, cells).T)
        return logs + np.where(np.isnan(cells[0]), -np.inf, slopes)[:, None]

    def density(self, scale: Scale, values: np.ndarray) -> np.ndarray:
        return np.exp(self.log_density(scale, values))

    def responsibilities(self, cells: np.ndarray) -> np.ndarray:
        """Shape [R, S, K]: the components' chances, given latent cells [2, R]."""
        return self._by_batch(_responsibilities, cells.T)

    def tail(self, points: np.ndarray, sign: float) -> np.ndarray:
        """Shape [R, S]: the mass below latent `points` [R], or with a `sign` of -1, above."""
        return self._by_batch(lambda part, points: _tail(part, points, sign), points)

    def quantile(self, probability: float, *, per_draw: bool) -> np.ndarray:
        """Latent; shape [R, S], or [R, 1] for all the draws together."""
        return self._by_batch(lambda part: _quantile(part, probability, per_draw))

    def mean(self, scale: Scale) -> np.ndarray:
        """Shape [R, S], in the column's units. A spare component's prior may have none."""
        first, cuts, rises = scale.steps()
        both = self._by_batch(lambda part: _means(part, scale, cuts, rises))
        return first + both[..., 0] + scale._unit * both[..., 1]

    def sample(self, random: np.random.Generator, draws: np.ndarray) -> np.ndarray:
        """A latent value for each row, from its own one of the `draws` [R]."""
        rows = np.arange(len(draws))
        own = self.at((rows, draws))
        picks = rows, np.argmax(own.log_weights + random.gumbel(size=own.means.shape), axis=1)
        return random.normal(own.means[picks], own.spreads[picks])

    def _by_batch(self, function: Callable[..., Array], *by_row: np.ndarray) -> np.ndarray:
        """Batches of one size mean one compilation, however many rows a user asks for."""
        count, draws, width = self.log_weights.shape
        size = min(max(_BATCH_TERMS // (draws * width), 1), 128)
        results = []
        for rows in batches(count, size):
            results.append(function(self.at(rows), *(each[rows] for each in by_row)))
        return np.concatenate(results, dtype=float)[:count]


def generator(key: Array) -> np.random.Generator:
    """For draws on the host that follow a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def batches(count: int, size: int) -> np.ndarray:
    """The indices of so many rows [batches, size], with the last row as padding."""
    return np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)


def _log_terms(part: Normals, cells: Array) -> Array:
    ends = cells.T[..., None, None]
    return part.log_weights + log_normal_between(part.means, part.spreads**2, *ends)


@jax.jit
def _log_prob(part: Normals, cells: Array) -> Array:
    return logsumexp(_log_terms(part, cells), axis=-1)


@jax.jit
def _responsibilities(part: Normals, cells: Array) -> Array:
    return jax.nn.softmax(jnp.maximum(_log_terms(part, cells), -1e30))


@jax.jit
def _tail(part: Normals, points: Array, sign: float) -> Array:
    scores = sign * (points[:, None, None] - part.means) / part.spreads
    return jnp.minimum(jnp.sum(jnp.exp(part.log_weights) * normal_cdf(scores), axis=-1), 1)


@jax.jit(static_argnums=2)
def _quantile(part: Normals, probability: float, per_draw: bool) -> Array:
    if not per_draw:
        part = Normals(*(each.reshape(len(each), 1, -1) for each in part))
    weights, sign = jax.nn.softmax(part.log_weights), jnp.where(probability < 0.5, 1, -1)
    slopes = sign / part.spreads

    # Halving the inverse sinh finds a point of any size with the same few steps.
    def halve(step: Array, middle: Array) -> Array:
        tail = jnp.sum(
            weights * normal_cdf((jnp.sinh(middle)[..., None] - part.means) * slopes), -1
        )
        is_short = sign * (tail - jnp.minimum(probability, 1 - probability)) < 0
        return middle + jnp.where(is_short, 1, -1) * np.arcsinh(_REACH) / 2.0 ** (step + 1)

    return jnp.sinh(lax.fori_loop(0, _HALVINGS, halve, jnp.zeros(weights.shape[:2], float)))


@jax.jit
def _means(part: Normals, scale: Scale, cuts: Array, rises: Array) -> Array:
    weights = jax.nn.softmax(part.log_weights - jnp.where(part.is_spare, 100, 0))

    def total(function: Callable[[Array], Array], points: Any, sizes: Any) -> Array:
        def add(sums: Array, item: Any) -> tuple[Array, None]:
            return sums + item[1] * function(item[0]), None

        return jnp.sum(weights * lax.scan(add, 0 * weights, (points, sizes))[0], axis=-1)

    stepped = total(lambda cut: normal_cdf((part.means - cut) / part.spreads), cuts, rises)
    heights = np.exp(-(_NODES**2) / 2)
    excess = total(
        lambda z: scale._excess(part.means + z * part.spreads), _NODES, heights / heights.sum()
    )
    return jnp.stack([stepped, excess], axis=-1)
