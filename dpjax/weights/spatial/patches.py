"""Hexagonal regions on a triangular lattice.

Three families of parallel lines cut the plane into triangles, called cells. A cell is named by its
strip in each family, (i, j, k) with k - i - j either 0 or 1, and a hexagon is a run of strips in
each. Shifting those numbers right by a bit gives the lattice of twice the side, a level up.
"""

import functools
import itertools
import operator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.weights.spatial.regions import Regions, log_segment_sums

_MOST_STEPS = 4
"""A hexagon's side is at most so many of its own lattice's, and above level 0 over half as many."""

_STEPS = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1)])
_BEYOND = 2**30


class Patches(Regions):
    """The R hexagons that cover any of T cells.

    Attributes:
        cells: their strips, shape [3, T].
        low, high: each hexagon's first strips, and those just beyond its last, shape [3, R].
        sides: the S sizes of hexagon, ascending, in sides of a cell.
        levels: the level of each size [S].
        depths: how many hexagons of each size [S] lie over any one point of the plane.
        kinds: each hexagon's place among the sizes, shape [R].
        parents: at each of L levels, which of M triangles holds each cell, shape [L, T].
        over: the hexagons of a triangle's own level that cover it, [M, C], padded with -1.
        neighbours: those a step away in place or size [R, 21]; itself where that covers no cell.
    """

    cells: Array
    low: Array
    high: Array
    sides: Array
    levels: Array
    depths: Array
    kinds: Array
    parents: Array
    over: Array
    neighbours: Array

    @classmethod
    def of(cls, cells: np.ndarray, largest: float) -> Self:
        """With sides from 1 to at least `largest`, and no mass yet. It is built on the host."""
        steps, parents = _covering_steps(), []
        # By level and triangle: each hexagon's side, its centre, and its side in its own lattice.
        found: list[np.ndarray] = []
        for level in range(1 + max(int(np.ceil(np.log2(largest / _MOST_STEPS))), 0)):
            (i, j, k), parent = np.unique(cells >> level, axis=1, return_inverse=True)
            parents.append(parent.ravel() + sum(len(each) for each in found))
            own = steps[k - i - j] + np.column_stack([0 * i, i, j])[:, None]
            is_new = (level == 0) | (2 * own[..., :1] > _MOST_STEPS)
            found.append(np.where(is_new, np.dstack([own << level, own[..., 0]]), 0))
        table = np.concatenate(found)
        used, over = table[..., 0] > 0, np.full(table.shape[:2], -1)
        codes, first, over[used] = np.unique(_codes(*table[used].T[:3]), True, True)
        side, a, b, count = table[used][first].T
        sides, example, kinds = np.unique(side, True, True)
        centres, strides = np.stack([a, b, a + b]), sides // count[example]

        neighbours = []
        for change, step in itertools.product((-1, 0, 1), _STEPS):
            other = np.clip(kinds + change, 0, len(sides) - 1)
            # The finer of the two lattices sets the step, so that the way back is as likely.
            shift = step[:, None] * np.minimum(strides[kinds], strides[other])
            wanted = _codes(sides[other], *(centres[:2] + shift))
            place = np.searchsorted(codes, wanted).clip(max=len(codes) - 1)
            neighbours.append(np.where(codes[place] == wanted, place, np.arange(len(codes))))
        by_size = sides, np.log2(strides).round(), 3 * count[example] ** 2
        geometry = cells, centres - side, centres + side, *by_size, kinds
        tables: Any = (
            np.array(each, np.int32)
            for each in (*geometry, parents, over, np.transpose(neighbours))
        )
        return cls(None, *tables)  # type: ignore[arg-type]

    def covers(self, regions: Array) -> Array:
        return self.spans(regions[..., None], self.cells, self.cells)

    def covering(self, index: Array) -> Array:
        return self.spans(slice(None), self.cells[:, index], self.cells[:, index])

    def holds(self, regions: Array, used: Array) -> Array:
        least = [jnp.where(used, each, _BEYOND).min(1, keepdims=True) for each in self.cells]
        most = [jnp.where(used, each, -_BEYOND).max(1, keepdims=True) for each in self.cells]
        return self.spans(regions, least, most)

    def spans(self, regions: Any, least: Any, most: Any) -> Array:
        """Whether `regions` include the strips from `least` to `most`, both [3, ...]."""
        bounds = zip(self.low, self.high, least, most, strict=True)
        inside = [(low[regions] <= a) & (b < high[regions]) for low, high, a, b in bounds]
        return functools.reduce(operator.and_, inside)

    def log_sum_by_region(self, log_values: Array) -> Array:
        tiled = jnp.tile(log_values, len(self.parents))
        by_triangle = log_segment_sums(tiled, self.parents.ravel(), len(self.over))
        repeated = jnp.repeat(by_triangle, self.over.shape[1])
        return log_segment_sums(repeated, self.over.ravel(), len(self.kinds))

    def log_sum_by_index(self, log_values: Array) -> Array:
        by_triangle = logsumexp(jnp.where(self.over < 0, -jnp.inf, log_values[self.over]), axis=1)
        return logsumexp(by_triangle[self.parents], axis=0)


def _covering_steps() -> np.ndarray:
    """For each way up of a triangle, its hexagons' sides and their centres less (i, j): [2, C, 3].

    A side of n gives 3 n ** 2 of them either way, so every point of the plane sees the same mass.
    """
    return np.array(
        [
            [
                (side, a, b)
                for side in range(1, _MOST_STEPS + 1)
                for a, b in itertools.product(range(1 - side, side + 1), repeat=2)
                if -side < a + b - up <= side
            ]
            for up in (0, 1)
        ]
    )


def _codes(side: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """One number for each hexagon, in order of size."""
    return (side.astype(np.int64) << 42) + (a.astype(np.int64) << 21) + b
