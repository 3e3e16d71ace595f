"""The layout for places in a plane."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import epsilon, real
from dpjax.core.pytree import as_real, is_concrete
from dpjax.weights.spatial.layouts import MOST_INDICES, Effort, Layout
from dpjax.weights.spatial.patches import Patches

_USUAL_CELLS, _MOST_SIDES, _LARGEST_SPANS = 512, 4096, 8

_MEAN_CHORD = math.pi * math.sqrt(3) / 4
"""Of a hexagon of side 1: pi times its area over its perimeter."""

_MARGIN = np.array([1 / math.pi, 1 / math.e])
"""From the lattice's origin to the places' corner, in sides: no round number is on a line."""


class Hexagons(Layout):
    """Every jump lives on a hexagon in a plane, so dependence fades with distance in any direction.

    The hexagons' widths are about exponential. Along any line a jump lasts one window on average,
    and places h apart share about exp(-h / window) of their mass. The hexagons lie on a lattice of
    triangular cells, within each of which the weights are constant. The indices are the cells that
    hold a place.

    Args:
        places: those at which rows may lie, shape [N, 2], with both coordinates in one unit. They
            may repeat, and may not be traced.
        side: of a cell and of the smallest hexagon. The places may fill at most 1,024 cells, and
            span at most 4,096 sides. By default it shrinks until there are three cells for every
            four distinct places, or 512 cells.
    """

    places: Any
    side: Any = None

    _origin: Any = dataclasses.field(init=False, repr=False)
    _patches: Any = dataclasses.field(init=False, repr=False)

    _point_shape: ClassVar = (2,)
    _noun: ClassVar = "places"

    def __post_init__(self) -> None:
        if not is_concrete(self.places, self.side):
            raise TypeError("places and side decide the model's shapes, so make them outside jit")
        places = np.asarray(as_real(self.places, "places"), np.float64)
        if places.shape[1:] != (2,) or not len(places):
            raise ValueError(f"places must have shape [N, 2], not empty; got {list(places.shape)}")
        if not np.isfinite(places).all():
            raise ValueError("places must be finite")
        places, span = np.unique(places, axis=0), np.ptp(places, axis=0).max()
        side = _usual_side(places, span or 1.0) if self.side is None else as_real(self.side, "side")
        if np.ndim(side) or not (0 < side < math.inf and span <= _MOST_SIDES * side):
            raise ValueError(
                f"side must be one finite number above 0, and at least 1/{_MOST_SIDES:,} of the "
                f"places' span, {span:g}"
            )
        if 800 * epsilon() * np.abs(places).max() > side:
            raise ValueError(
                "places are too far from 0 for this precision; subtract one, or enable float64"
            )
        side = float(side)
        cells = _occupied(places, side)
        if cells.shape[1] > MOST_INDICES:
            raise ValueError(
                f"the places may fill at most {MOST_INDICES:,} cells; got {cells.shape[1]:,}. "
                "Raise side, or leave it out"
            )
        patches = Patches.of(cells, _LARGEST_SPANS * max(span / side, 1))
        self._assign(places=places, side=side, _origin=_origin(places, side), _patches=patches)
        super().__post_init__()

    @property
    def count(self) -> int:
        """The number of indices, T."""
        return self._patches.cells.shape[-1]

    def index(self, x: Array) -> Array:
        """The cell [...] of each of `x` [..., 2]; -1 if it holds none of the places."""
        cells, own = jnp.asarray(self._patches.cells), self._cell(x)
        found = jnp.searchsorted(_keys(cells), _keys(own)).clip(max=self.count - 1)
        return jnp.where((cells[:, found] == own).all(0), found, -1).astype(jnp.int32)

    def _is_index(self, x: Array) -> Array:
        return self.index(x) >= 0

    def _regions(self, window: Array, mass: Array) -> Patches:
        patches = jax.tree.map(jnp.asarray, self._patches)
        return patches.replace(masses=(self._by_size(window, mass) / patches.depths)[patches.kinds])

    def _by_size(self, window: Array, mass: Array) -> Array:
        """The mass that a place sees in each size of hexagon."""
        log_sides = jnp.log(real(self._patches.sides))
        # Without this floor every mass but the smallest hexagons' could round to 0.
        chords = _MEAN_CHORD * real(self._patches.sides) / jnp.maximum(window / self.side, 1 / 8)
        # A place sees widths in proportion to their area, and the sizes are spaced in logs.
        log_shares = 3 * log_sides - 2 * chords + jnp.log(jnp.asarray(jnp.gradient(log_sides)))
        return (mass * jax.nn.softmax(log_shares, axis=1)).sum(0)

    def _blocks(self, window: Array) -> Array:
        """Rhombi about a window wide, each of which fits in a hexagon of the same side."""
        widest = jnp.log2(real(self._patches.sides[-1]))
        level = jnp.clip(jnp.ceil(jnp.log2(window.max() / self.side)), 1, jnp.round(widest))
        i, j, _ = jnp.asarray(self._patches.cells) >> level.astype(jnp.int32)
        blocks = jnp.unique(_keys((i, j, i + j)), return_inverse=True, size=self.count)[1]
        return blocks.astype(jnp.int32)

    def _rivals(self, regions: Any, current: Array, used: Array, coin: Array) -> Array:
        """The hexagons over a cluster's first cell, on its own level and the next up or down."""
        levels = regions.levels[regions.kinds[current]][:, None]
        levels = levels - (levels + coin) % 2 + jnp.arange(2)
        highest, first = len(regions.parents) - 1, jnp.argmax(used, axis=1, keepdims=True)
        rivals = regions.over[regions.parents[levels.clip(0, highest), first]]
        exists = (levels >= 0) & (levels <= highest)
        return jnp.where(exists[..., None], rivals, -1).reshape(len(used), -1)

    def _nearby(self, regions: Any, current: Array, uniforms: Array) -> Array:
        steps = (uniforms[0] * regions.neighbours.shape[1]).astype(jnp.int32)
        return regions.neighbours[current, steps]

    @property
    def _effort(self) -> Effort:
        # Hexagons overlap too much for many to move at once, and large ones have rows on all edges.
        return Effort(min(4 + self.count // 8, 32), 8, thinning=16.0, stretches=3)

    def _seen_from(
        self, x: Array, lives: Any, log_totals: Array, window: Array, mass: Array
    ) -> tuple[Array, Array, Array]:
        patches, cell = jax.tree.map(jnp.asarray, self._patches), self._cell(x)
        over, depths = patches.spans(slice(None), cell, cell), patches.depths
        seen = jax.ops.segment_sum(over.astype(jnp.int32), patches.kinds, len(depths))
        masses = self._by_size(window, mass) / depths
        # Only the cells' totals of the small jumps are kept, so another x borrows the nearest's.
        nearest = jnp.argmin(jnp.abs(patches.cells - cell[:, None]).sum(0))
        log_total = log_totals[nearest] + jnp.log(jnp.sum(masses * seen) / mass.sum())
        return over[lives], log_total, jnp.sum(masses * (depths - seen))

    def _cell(self, x: Array) -> Array:
        return _strips(jnp, (real(x) - real(self._origin)) / self.side)


def _strips(xp: Any, points: Any) -> Any:
    """The cells [3, ...] of points [..., 2] that are measured in sides from the origin."""
    # No hexagon reaches as far as this bound, which keeps the numbers within int32.
    east, north = xp.moveaxis(xp.clip(points, -(2**20), 2**20), -1, 0)
    slanted = xp.stack([east - north / math.sqrt(3), north * (2 / math.sqrt(3))])
    i, j = whole = xp.floor(slanted)
    return xp.stack([i, j, i + j + ((slanted - whole).sum(0) >= 1)]).astype(np.int32)


def _keys(cells: Any) -> Any:
    """Numbers in the order of (i, j, k), distinct for cells within the places' span."""
    i, j, k = cells
    return i * 2**15 + 2 * j + (k - i - j)


def _origin(places: np.ndarray, side: float) -> np.ndarray:
    return places.min(0) - _MARGIN * side


def _occupied(places: np.ndarray, side: float) -> np.ndarray:
    """The cells [3, T], in order, that hold a place or into which float32 might round one."""
    slack = min(8 * np.finfo(np.float32).eps * (1 + np.abs(places).max() / side), 0.01)
    nudges = slack * np.array([(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)])
    cells = _strips(np, (places - _origin(places, side)) / side + nudges[:, None]).reshape(3, -1)
    return cells[:, np.unique(_keys(cells), return_index=True)[1]]


def _usual_side(places: np.ndarray, span: float) -> float:
    side = span
    for finer in span * 2 ** -np.arange(0.25, math.log2(_MOST_SIDES) + 0.1, 0.25):
        if (count := _occupied(places, finer).shape[1]) > _USUAL_CELLS:
            break
        side = finer
        if 4 * count >= 3 * len(places):
            break
    return side
