"""Points with positions and, optionally, edges between them; and their fields in low rank."""

import heapq
from collections.abc import Iterable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.fields import JITTER, Profile, closeness
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, as_real, is_concrete

MOST_POINTS = 2**17
_PIVOTS_A_RANK = 3


class Scene(Pytree):
    """N points, whose correlation falls with distance and across the edges between them.

    Neighbours are joined into regions, weakest mean edge first. Two points' correlation is scaled
    by 1 less the strength at which their regions join, or by 0 if they never do. That is an
    ultrametric, so the covariance stays positive definite, and a contour survives a gap in it.

    Args:
        positions: shape [N] or [N, D].
        pairs: the neighbouring points, shape [E, 2]. A pair that is listed twice counts twice.
        strengths: of the edge between each pair, from 0 to 1, shape [E].

    Attributes:
        places, gaps: each point's place in a row that keeps the regions together, and the strength
            of the join before each place.
    """

    positions: Any
    places: Any
    gaps: Any

    def __init__(self, positions: Any, pairs: Any = None, strengths: Any = None) -> None:
        table = as_real(positions, "positions")
        if np.ndim(table) not in (1, 2) or not table.size or len(table) > MOST_POINTS:
            raise ValueError(
                f"positions must have the shape [N] or [N, D], with N from 1 to {MOST_POINTS:,}; "
                f"got {list(np.shape(table))}"
            )
        count = len(table)
        places, gaps = np.arange(count, dtype=np.int32), np.zeros(count)
        if pairs is not None or strengths is not None:
            places, gaps = _joined(count, *_read_edges(count, pairs, strengths))
        # Only differences matter, and a far origin would cost float32 its digits.
        table = table.reshape(count, -1)
        self._assign(positions=table - table[0], places=places, gaps=gaps)
        self.__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield abs(self.positions) < np.inf, "positions must be finite"

    def __len__(self) -> int:
        return len(self.places)

    def _regions(self, strength: float) -> np.ndarray:
        """Each point's region [N], once no join is made that is stronger than this."""
        return np.cumsum(np.asarray(self.gaps) > strength)[np.asarray(self.places)]

    def _padded(self, count: int) -> Self:
        xp: Any = np if is_concrete(self) else jnp
        return self.replace(
            positions=xp.pad(self.positions, ((0, count - len(self)), (0, 0))),
            places=xp.append(self.places, xp.arange(len(self), count, dtype=np.int32)),
            gaps=xp.pad(self.gaps, (0, count - len(self))),
        )

    def _correlations(self, point: Any, covariance: Profile, length_scale: Any) -> Array:
        """Of all the points [N] with one."""
        positions, places, gaps = real(self.positions), jnp.asarray(self.places), real(self.gaps)
        later = jnp.arange(len(self)) > places[point]
        before = lax.cummax(jnp.roll(jnp.where(later, 0, gaps), -1).at[-1].set(0), reverse=True)
        joins = jnp.where(later, lax.cummax(jnp.where(later, gaps, 0)), before)
        return closeness(covariance, positions, positions[point], length_scale) * (
            1 - joins[places]
        )

    def _loadings(self, present: Array, covariance: Profile, length_scale: Any, rank: int) -> Array:
        """F [rank, N], for which F'F is near the correlations and never above them on the diagonal.

        They are the leading eigenvectors of a Cholesky factor whose pivots are spread in proportion
        to the variance that is left (Chen, Epperly, Tropp and Webber 2022).
        """
        count = max(min(_PIVOTS_A_RANK * rank, len(self)), rank)

        def add(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            factor, left = carry
            through = jnp.cumsum(jnp.where(left > JITTER, left, 0))
            share = (index + 1) * (5**0.5 - 1) / 2 % 1
            pivot = jnp.argmax((through >= share * through[-1]) & (left > JITTER))
            row = self._correlations(pivot, covariance, length_scale)
            row -= jnp.matmul(factor[:, pivot], factor, precision="highest")
            row = jnp.where(present & (through[-1] > 0), row * lax.rsqrt(left[pivot]), 0)
            return factor.at[index].set(row), left - row**2

        start = jnp.zeros((count, len(self)), float), real(present)
        factor, _ = lax.fori_loop(0, count, add, start)
        vectors = jnp.linalg.eigh(jnp.matmul(factor, factor.T, precision="highest"))[1]
        return jnp.matmul(vectors[:, -rank:].T, factor, precision="highest")


def _read_edges(count: int, pairs: Any, strengths: Any) -> tuple[np.ndarray, np.ndarray]:
    if not is_concrete(pairs, strengths):
        raise TypeError("regions are joined on the host, so build a Scene's edges outside jit")
    pairs, strengths = (
        np.asarray(as_real(pairs, "pairs")),
        np.asarray(as_real(strengths, "strengths")),
    )
    if strengths.ndim != 1 or pairs.shape != (len(strengths), 2):
        raise ValueError(
            "pairs and strengths must have the shapes [E, 2] and [E]; "
            f"got {list(pairs.shape)} and {list(strengths.shape)}"
        )
    if not np.isin(pairs, np.arange(count)).all() or np.any(pairs[:, 0] == pairs[:, 1]):
        raise ValueError(f"each pair must name two different points, from 0 to {count - 1}")
    if not np.all((strengths >= 0) & (strengths <= 1)):
        raise ValueError("strengths must lie from 0 to 1")
    return pairs.astype(np.int64), strengths


def _joined(count: int, pairs: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average linkage, as a `Scene`'s places and gaps. A region is a chain from its first point."""
    distinct, which = np.unique(np.sort(pairs, 1), axis=0, return_inverse=True)
    totals, lengths = np.bincount(which.ravel(), strengths), np.bincount(which.ravel())
    borders: list[dict[int, tuple[float, int]]] = [{} for _ in range(count)]
    queue = []
    for (one, other), total, length in zip(distinct.tolist(), totals, lengths, strict=True):
        borders[one][other] = borders[other][one] = total, length
        queue.append((total / length, length, one, other))
    heapq.heapify(queue)
    last, following, gaps = list(range(count)), [-1] * count, np.ones(count)
    while queue:
        strength, length, kept, gone = heapq.heappop(queue)
        if borders[kept].get(gone, (0, 0))[1] != length:
            continue
        if len(borders[kept]) < len(borders[gone]):
            kept, gone = gone, kept
        following[last[kept]], last[kept], gaps[gone] = gone, last[gone], strength
        del borders[kept][gone], borders[gone][kept]
        for other, (total, length) in borders[gone].items():
            old = borders[kept].get(other, (0.0, 0))
            total, length = borders[kept][other] = borders[other][kept] = (
                total + old[0],
                length + old[1],
            )
            del borders[other][gone]
            heapq.heappush(queue, (total / length, length, kept, other))
        borders[gone] = {}
    row = []
    for point in np.setdiff1d(np.arange(count), following).tolist():
        while point >= 0:
            row.append(point)
            point = following[point]
    return np.argsort(row).astype(np.int32), gaps[row]
