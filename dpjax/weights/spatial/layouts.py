"""Layouts: which indices see which jumps of a spatial normalized measure.

A layout turns its windows and masses, both columns [S, 1] with a row for each time scale, into
regions. It also knows which regions are neighbours, and what an index outside its own would see.
"""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import epsilon, real
from dpjax.core.problems import Option, Problem
from dpjax.core.pytree import Pytree, Requirement, is_concrete
from dpjax.weights.spatial import regions as shapes
from dpjax.weights.spatial.regions import Regions, Runs

MOST_INDICES, MOST_SUBSETS = 1024, 4096


class Effort(NamedTuple):
    """How many proposals of each kind a sweep makes.

    Attributes:
        passes, width: so many times, it tries to move or resize so many clusters at once.
        thinning: the rows that keep their labels meanwhile are fewer by a random factor up to this.
        stretches: of all the jumps at once, together with a learned mass.
    """

    passes: int
    width: int
    thinning: float = 1.0
    stretches: int = 0


class Layout(Pytree):
    """T indices, and the regions that they share."""

    _reshapes: ClassVar[bool] = False
    """Whether the window changes which indices a region covers, and not just its mass."""

    _point_shape: ClassVar[tuple[int, ...]] = ()
    _noun: ClassVar[str] = "times"

    @property
    def count(self) -> int:
        raise NotImplementedError

    def _regions(self, window: Array, mass: Array) -> Regions:
        raise NotImplementedError

    def index(self, x: Array) -> Array:
        """The nearest of the T indices to each of `x` [...]."""
        raise NotImplementedError

    def _is_index(self, x: Array) -> Array:
        raise NotImplementedError

    def _blocks(self, window: Array) -> Array:
        """Labels [T] from 0 up, for a few groups of indices that one region can cover."""
        raise NotImplementedError

    def _rivals(self, regions: Regions, current: Array, used: Array, coin: Array) -> Array:
        """Sets of regions [K, C] or [1, C] around `current` [K]; any member gives the same set.

        They may depend on the indices that the clusters have `used` [K, T]. -1 is padding.
        """
        return jnp.arange(len(regions.masses), dtype=jnp.int32)[None]

    def _nearby(self, regions: Regions, current: Array, uniforms: Array) -> Array:
        """A symmetric proposal for each of `current` [K], from open `uniforms` [2, K]."""
        return jnp.floor(uniforms[0] * len(regions.masses)).astype(jnp.int32)

    @property
    def _effort(self) -> Effort:
        return Effort(12, 1 + self.count // 4)

    def _lives(self, regions: Any, current: Array, window: Array, uniforms: Array) -> Any:
        """Exact places for jumps in the regions `current` [K], as `seen_from` needs them."""
        return current

    def _seen_from(
        self, x: Array, lives: Any, log_totals: Array, window: Array, mass: Array
    ) -> tuple[Array, Array, Array]:
        """What one x sees, whether or not it is an index.

        Returns:
            Which jumps [K] are alive; the log total of small jumps whose totals at the indices are
            `log_totals` [T]; and the mass that x shares with no index.
        """
        raise NotImplementedError


class Cover(Layout):
    """Any overlap: region r is shared by the indices t for which `matrix[r, t]` is true.

    x is a column's number. A column that no row uses is a new index, at which a fit can predict.

    Args:
        matrix: Boolean, shape [R, T], for up to 4,096 regions and 1,024 indices.
        masses: one for all the regions, or one for each. The weights' `mass` multiplies them.
    """

    matrix: Any
    masses: Any = 1.0

    def __post_init__(self) -> None:
        self._make_real("matrix", "masses")
        shape = np.shape(self.matrix)
        if len(shape) != 2 or not (0 < shape[0] <= MOST_SUBSETS and 0 < shape[1] <= MOST_INDICES):
            raise ValueError(
                f"matrix must have shape [regions, indices], at most [{MOST_SUBSETS}, "
                f"{MOST_INDICES}]; got {list(shape)}"
            )
        if np.shape(self.masses) not in ((), shape[:1]):
            raise ValueError(f"masses must be one number, or one for each of {shape[0]} regions")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield (self.matrix == 0) | (self.matrix == 1), "matrix must hold only True and False"
        yield (self.masses > 0) & (self.masses < math.inf), "masses must be finite and above 0"
        yield self.matrix.sum(0) > 0, "every column of matrix needs a region that covers it"

    @property
    def count(self) -> int:
        """The number of indices, T."""
        return self.matrix.shape[-1]

    def _regions(self, window: Array, mass: Array) -> Regions:
        return shapes.cover_regions(self.matrix, mass[0, 0] * real(self.masses))

    def index(self, x: Array) -> Array:
        return jnp.clip(jnp.round(x), 0, self.count - 1).astype(jnp.int32)

    def _is_index(self, x: Array) -> Array:
        return x == self.index(x)

    def _blocks(self, window: Array) -> Array:
        widest = jnp.argmax(self.matrix * self.matrix.sum(1, keepdims=True), axis=0)
        return jnp.unique(widest, return_inverse=True, size=self.count)[1].astype(jnp.int32)

    def _seen_from(
        self, x: Array, lives: Any, log_totals: Array, window: Array, mass: Array
    ) -> tuple[Array, Array, Array]:
        index = self.index(x)
        log_total = jnp.where(x == index, log_totals[index], jnp.nan)
        return real(self.matrix)[lives, index] > 0, log_total, real(0)


class Timeline(Layout):
    """Jumps that are born and die on a line, seen at up to 1,024 ascending `times`."""

    times: Any

    def __post_init__(self) -> None:
        self._make_real("times")
        if np.ndim(self.times) != 1 or not len(self.times):
            raise ValueError(f"times must have shape [T], not empty; got {np.shape(self.times)}")
        if self.count > MOST_INDICES:
            raise ValueError(
                Problem(
                    f"there may be at most {MOST_INDICES:,} distinct times, since a sweep's cost "
                    f"grows as their square; got {self.count:,}",
                    "round them, as to weeks or months; for dates in a file, pass ",
                    Option("period", function="read_table"),
                )
            )
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        times = np.asarray(self.times) if is_concrete(self.times) else self.times
        yield abs(times) < math.inf, "times must be finite"
        yield times[1:] >= times[:-1], "times must be in ascending order; see numpy.unique"
        yield (
            (times[-1] - times[0] >= 1e4 * epsilon() * abs(times).max()) | (self.count == 1),
            "times are too far from 0 for this precision; subtract the first, or enable float64",
        )

    @property
    def count(self) -> int:
        """The number of indices, T."""
        return self.times.shape[-1]

    def _shared(self, apart: Array) -> Array:
        """The share of its mass that a time has in common with one so many windows away."""
        raise NotImplementedError

    def index(self, x: Array) -> Array:
        times = real(self.times)
        return jnp.searchsorted(times[:-1] + jnp.diff(times) / 2, x).astype(jnp.int32)

    def _is_index(self, x: Array) -> Array:
        return jnp.abs(x - real(self.times)[self.index(x)]) <= self._slack

    def _blocks(self, window: Array) -> Array:
        times = real(self.times)
        steps = jnp.diff(jnp.floor((times - times[0]) / (0.9 * window.max()))) > 0
        return jnp.pad(jnp.cumsum(steps, dtype=jnp.int32), (1, 0))

    def _lives(self, regions: Any, current: Array, window: Array, uniforms: Array) -> Array:
        """Births and deaths [2, K]."""
        times, first, last = self._padded, regions.first[current] + 1, regions.last[current] + 1
        births, deaths = self._draw_lives(regions, current, window, uniforms)
        # Rounding must not change which of the times a jump covers.
        births = jnp.minimum(jnp.maximum(births, times[first - 1] + self._slack), times[first])
        deaths = jnp.maximum(jnp.minimum(deaths, times[last + 1] - self._slack), times[last])
        return jnp.stack([births, deaths])

    def _seen_from(
        self, x: Array, lives: Any, log_totals: Array, window: Array, mass: Array
    ) -> tuple[Array, Array, Array]:
        times = self._padded
        x = jnp.where(self._is_index(x), times[self.index(x) + 1], x)
        gap = jnp.sum(times[1:-1] <= x)
        apart = jnp.stack([x - times[gap], times[gap + 1] - x, times[gap + 1] - times[gap]])
        earlier, later, both = (mass * self._shared(apart / window)).sum(0) / mass.sum()
        unseen = jnp.where(apart[0] > 0, jnp.clip((1 - earlier) - (later - both), 0, 1), 0)
        # Only the totals of the small jumps are kept, so between times they are interpolated.
        pulls = jnp.stack([earlier * (1 - later), later * (1 - earlier)]).clip(0)
        pulls = jnp.where(pulls.sum() > 0, pulls / pulls.sum(), 0.5)
        terms = jnp.log(pulls * (1 - unseen)) + jnp.pad(log_totals, 1, "edge")[gap + jnp.arange(2)]
        return (lives[0] <= x) & (x <= lives[1]), jnp.logaddexp(*terms), unseen * mass.sum()

    def _draw_lives(
        self, regions: Runs, current: Array, window: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        raise NotImplementedError

    @property
    def _padded(self) -> Array:
        return jnp.pad(real(self.times), 1, constant_values=(-jnp.inf, jnp.inf))

    @property
    def _slack(self) -> Array:
        """How far a change of units might round a time."""
        times = real(self.times)
        closest = jnp.diff(times).min() if self.count > 1 else 0
        return 2 * epsilon() * jnp.maximum(jnp.abs(times).max(), 1e-20) + 1e-3 * closest

    def _steps(self, uniforms: Array) -> Array:
        """Signed whole numbers, mostly small."""
        centred = 2 * uniforms - 1
        return (jnp.sign(centred) * jnp.floor((self.count + 2) ** centred**2)).astype(jnp.int32)


class Windows(Timeline):
    """Every jump lives for exactly one window, so times further apart are independent.

    Args:
        times: those at which rows may lie, ascending, shape [T], with T at most 1,024.
    """

    _reshapes: ClassVar = True

    def _regions(self, window: Array, mass: Array) -> Regions:
        return shapes.window_regions(self.times, window, mass)

    def _shared(self, apart: Array) -> Array:
        return jnp.maximum(1 - apart, 0)

    def _nearby(self, regions: Regions, current: Array, uniforms: Array) -> Array:
        moved = current + self._steps(uniforms[0])
        return jnp.where((moved >= 0) & (moved < len(regions.masses)), moved, current)

    def _draw_lives(
        self, regions: Runs, current: Array, window: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        edges = shapes.window_edges(real(self.times), window)[0]
        scale, place = jnp.divmod(current, 2 * self.count - 1)
        births = edges[scale, place] + uniforms[0] * jnp.diff(edges)[scale, place]
        return births, births + window[scale, 0]


class Lifetimes(Timeline):
    """Jumps live for exponential times whose mean is the window, so dependence fades gradually.

    Args:
        times: those at which rows may lie, ascending, shape [T], with T at most 1,024.
    """

    def _regions(self, window: Array, mass: Array) -> Regions:
        return shapes.lifetime_regions(self.times, window, mass)

    def _shared(self, apart: Array) -> Array:
        return jnp.exp(-apart)

    def _rivals(self, regions: Any, current: Array, used: Array, coin: Array) -> Array:
        """All the runs, at any scale, that share the first time or else the last."""
        times = jnp.arange(self.count, dtype=jnp.int32)
        first = jnp.where(coin, times, regions.first[current][:, None])
        last = jnp.where(coin, regions.last[current][:, None], times)
        starts = jnp.arange(0, len(regions.masses), self._runs, dtype=jnp.int32)[:, None]
        numbers = starts + (last * (last + 1) // 2 + first)[:, None]
        return jnp.where((first <= last)[:, None], numbers, -1).reshape(len(current), -1)

    def _nearby(self, regions: Any, current: Array, uniforms: Array) -> Array:
        steps, at_birth = self._steps(uniforms[0]), uniforms[1] < 0.5
        first = regions.first[current] + jnp.where(at_birth, steps, 0)
        last = regions.last[current] + jnp.where(at_birth, 0, steps)
        moved = current - current % self._runs + last * (last + 1) // 2 + first
        return jnp.where((first >= 0) & (first <= last) & (last < self.count), moved, current)

    def _draw_lives(
        self, regions: Runs, current: Array, window: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        first, last = regions.first[current], regions.last[current]
        times, mean = self._padded, window[current // self._runs, 0]
        gaps = jnp.diff(times)[jnp.stack([first, last + 1])]
        beyond = -mean * jnp.log1p(uniforms * jnp.expm1(-gaps / mean))
        return times[first + 1] - beyond[0], times[last + 1] + beyond[1]

    @property
    def _runs(self) -> int:
        return self.count * (self.count + 1) // 2
