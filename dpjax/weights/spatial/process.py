"""Spatial normalized gamma processes, and their generalized gamma form (Rao and Teh 2009)."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.core.fields import needs_points
from dpjax.core.numerics import real
from dpjax.core.problems import Option, Problem
from dpjax.core.pytree import Requirement, is_concrete
from dpjax.core.variates import log_gamma, open_uniform
from dpjax.data.rows import cluster_sizes
from dpjax.distributions.learnable import POSITIVE, Values
from dpjax.weights.localized import Localized, LogFit
from dpjax.weights.pitman_yor import expected_clusters
from dpjax.weights.spatial import measure, moves
from dpjax.weights.spatial.layouts import Cover, Layout
from dpjax.weights.spatial.measure import FRESH_JUMPS, FRESH_SLOTS, SpatialSeating, SpatialState
from dpjax.weights.spatial.regions import Regions, by_scale
from dpjax.weights.spatial.settings import update_settings

MOST_SCALES = 8
_MOST_CELLS_IN_TURN = 2**20


class SpatialGamma(Localized):
    """The weights at x normalize the jumps that x sees, of one generalized gamma measure.

    At any one x they are `Normalized` weights, or without a discount a Dirichlet process's, whose
    mass is the total over the scales. Rows to be fitted or simulated must be at the layout's
    indices; a fit predicts at any time.

    Args:
        layout: `Lifetimes(times)`, `Windows(times)` or `Cover(matrix)`.
        mass, window: each a number or a prior; as vectors, one for each of up to 8 time scales.
            A `Cover` has no window.
    """

    layout: Layout
    mass: Any = 1.0
    window: Any = 1.0
    discount: Any = 0.0

    domains: ClassVar = {"mass": POSITIVE, "window": POSITIVE, "discount": (0.0, 1.0)}
    may_be_zero: ClassVar = ("discount",)

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout):
            raise TypeError("layout must be Lifetimes(times), Windows(times) or Cover(matrix)")
        super().__post_init__()
        shapes = {self._shape_of("mass"), self._shape_of("window")} - {()}
        if len(shapes) > 1 or shapes - {(count + 1,) for count in range(MOST_SCALES)}:
            raise ValueError(
                f"mass and window must be numbers, or vectors of one length up to {MOST_SCALES}"
            )
        if self._shape_of("discount"):
            raise ValueError("discount must be one number")
        if isinstance(self.layout, Cover) and (shapes or "window" in self.priors):
            raise ValueError("a Cover takes one mass and no window; give its regions `masses`")

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        yield from needs_points(self, x, 1)
        if isinstance(self.layout, Cover) and is_concrete(x):
            known, count = np.nan_to_num(x), self.layout.count
            yield (
                (known >= 0) & (known < count) & (known % 1 == 0),
                f"x must hold numbers of the cover's columns, from 0 to {count - 1}",
            )

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        yield (
            _all_indices(self.layout, x),
            "some rows of x are not among the layout's times; build the model from this x",
        )

    def simulation_requirements(self, x: Any) -> Iterable[Requirement]:
        return self.fit_requirements(x)

    def _regions(self) -> Regions:
        """Given numbers for the settings."""
        return self.layout._regions(*by_scale(self.window, self.mass))

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, Any]:
        if capacity < FRESH_SLOTS + 2:
            raise ValueError(f"SpatialGamma weights need a capacity of at least {FRESH_SLOTS + 2}")
        value_key, label_key, jump_key = jax.random.split(key, 3)
        values = self.draw_values(value_key)
        part, index = self.given(values), self._index(x)
        regions = part._regions()
        labels, current, log_latents = measure.draw_clusters(
            label_key, regions, real(part.discount), index, self.layout.count, capacity
        )
        log_sums, sizes = regions.log_sum_by_region(log_latents), cluster_sizes(labels, capacity)
        return labels, self._drawn(jump_key, values, log_latents, log_sums, current, sizes)

    def _first_labels(self, labels: Array, x: Any, capacity: int) -> Array:
        """Each block of indices is split by `labels`, as far as half the slots allow."""
        blocks = self.layout._blocks(real(self.given(self.central_values()).window))
        each = jnp.maximum((capacity - FRESH_SLOTS - 1) // (2 * blocks.max() + 2), 1)
        crossed = FRESH_SLOTS + blocks[self._index(x)] * each + labels % each
        return jnp.where(labels < 0, -1, jnp.minimum(crossed, capacity - 2))

    def start(self, key: Array, labels: Array, x: Any, capacity: int) -> SpatialState:
        values, log_counts = self.central_values(), jnp.log(real(self._counts(labels, x)))
        part, slots = self.given(values), jnp.arange(capacity, dtype=jnp.int32)
        log_sizes = jnp.log(real(cluster_sizes(labels, capacity)))
        lives = self.layout._lives(
            part._regions(), 0 * slots, part._window, jnp.zeros((2, capacity), float)
        )
        state = SpatialState(
            values,
            log_counts,
            0 * slots,
            log_sizes,
            log_sizes,
            lives,
            jnp.full_like(log_counts, -5),
            real(-jnp.inf),
            jnp.ones((2, FRESH_JUMPS), float),
        )
        seating = self._seating(state)
        state = seating.settled(key, state, labels, x, slots)
        return state.replace(log_jumps=log_sizes - seating.log_tilts[state.regions])

    def _reseat(
        self, key: Array, state: SpatialState, labels: Array, x: Any, log_fit: LogFit, slices: bool
    ) -> tuple[SpatialState, Array, Array]:
        seat_key, shift_key, latent_key = jax.random.split(key, 3)
        part, index = self.given(state.values), self._index(x)
        regions, seat = part._regions(), moves.seat_by_slices if slices else moves.seat_in_large
        labels, inexact = seat(seat_key, regions, state, labels, index, log_fit)
        state, labels = moves.shift_jumps(
            shift_key, self.layout, regions, part.discount, state, labels, index, log_fit
        )
        return self._redraw_latents(latent_key, state, labels, x), labels, inexact

    def _redraw_latents(self, key: Array, state: SpatialState, labels: Array, x: Any) -> Any:
        log_totals = state.log_totals(self.given(state.values)._regions())
        return state.replace(log_latents=log_gamma(key, self._counts(labels, x)) - log_totals)

    def _seating(self, state: SpatialState) -> SpatialSeating:
        part = self.given(state.values)
        regions = part._regions()
        log_tilts = jax.nn.softplus(regions.log_sum_by_region(state.log_latents))
        return SpatialSeating(part.discount, lambda _: 1.0, self.layout, regions, log_tilts)

    def _require_seating_in_turn(self) -> None:
        regions = jax.eval_shape(lambda part: part.given(part.central_values())._regions(), self)
        if len(regions.masses) * self.layout.count > _MOST_CELLS_IN_TURN:
            raise ValueError(
                Problem(
                    f"the collapsed method sums over regions for every row, so regions times "
                    f"indices may be at most {_MOST_CELLS_IN_TURN:,}; got {len(regions.masses):,} "
                    f"times {self.layout.count:,}",
                    "use ",
                    Option("method", "blocked"),
                    ", which samples the same posterior",
                )
            )

    def update(
        self, key: Array, state: SpatialState, labels: Array, sizes: Array, x: Any
    ) -> tuple[SpatialState, Array]:
        """The settings, the clusters' regions and then all the jumps, given u and the partition."""
        setting_key, jump_key = jax.random.split(key)
        order = jnp.roll(jnp.argsort(-sizes), FRESH_SLOTS).astype(jnp.int32)
        table = measure.count_table(labels, self._index(x), len(sizes), self.layout.count)
        values, log_latents, log_sums, current = update_settings(setting_key, self, state, table)
        drawn = self._drawn(jump_key, values, log_latents, log_sums, current[order], sizes[order])
        # Only a start with too few slots can leave a cluster that no region covers.
        return drawn.replace(
            log_bound=jnp.where(current.min() < 0, jnp.inf, drawn.log_bound)
        ), order

    def log_weights(self, state: SpatialState, x: Any) -> Array:
        part = self.given(state.values)
        alive, log_rest, unseen = self.layout._seen_from(
            real(x).reshape(()), state.lives, state.log_rest, *by_scale(part.window, part.mass)
        )
        log_fresh, log_beyond = measure.log_fresh_jumps(state.fresh, unseen, real(part.discount))
        log_held = jnp.where(alive, state.log_jumps, -jnp.inf)[FRESH_SLOTS:-1]
        log_jumps = jnp.hstack([log_fresh, log_held, jnp.logaddexp(log_rest, log_beyond)])
        return log_jumps - logsumexp(log_jumps)

    def _overflow(self, state: SpatialState, num_rows: int) -> Array:
        return state.log_bound == jnp.inf

    def grown(self, state: SpatialState, capacity: int) -> SpatialState:
        def padded(leaf: Array, value: Any) -> Array:
            widths = [(0, 0)] * (leaf.ndim - 1) + [(0, capacity - leaf.shape[-1])]
            return jnp.pad(leaf, widths, constant_values=value)

        return state.replace(
            regions=padded(state.regions, 0),
            log_jumps=padded(state.log_jumps, -jnp.inf),
            log_scaled=padded(state.log_scaled, -jnp.inf),
            lives=padded(state.lives, 0),
            # The new slots fill at the next update, so the old shortage must not count again.
            log_bound=real(-jnp.inf),
        )

    def tolerated_overflow(self, num_rows: int) -> float:
        """The share of sweeps in which a large jump may lack a slot."""
        return 0.01

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        return self._slots_above(num_rows, moves.LEAST_SCALED)

    def _slots_for_slices(self, num_rows: int) -> int:
        enough = self.slots_needed(num_rows, 0)
        return min(self._slots_above(num_rows, 1e-3 / enough), 16 * enough)

    def simulation_capacity(self, num_rows: int) -> int:
        enough = self.slots_needed(num_rows, 0)
        return max(min(4 * enough, 2**14), min(num_rows + FRESH_SLOTS + 1, 4096))

    def _fewest_slots(self) -> int:
        blocks = int(_extent.lower(self).compile()(self)[0]) if is_concrete(self) else 1
        return FRESH_SLOTS + 1 + blocks

    def _slots_above(self, num_rows: int, scaled: float) -> int:
        """Room for the clusters, and for the empty jumps above a scaled size."""
        if not is_concrete(self):
            return 64 + 2 * self.layout.count
        blocks, mass, total, discount = map(float, _extent.lower(self).compile()(self))
        # A learned window may well end up at a fraction of its prior's mean.
        turnover = min(total / mass * (3 if "window" in self.priors else 1), self.layout.count)
        clusters = turnover * expected_clusters(mass, discount, math.ceil(num_rows / turnover))
        tail = math.log1p(1 / scaled) * scaled ** -(discount / 2)
        wanted = clusters + (turnover * mass + discount * clusters) * tail
        return FRESH_SLOTS + 1 + math.ceil(max(wanted + 4 * math.sqrt(wanted) + 8, 2 * blocks))

    @property
    def _window(self) -> Array:
        return by_scale(self.window, self.mass)[0]

    def _index(self, x: Array) -> Array:
        return self.layout.index(x.ravel())

    def _counts(self, labels: Array, x: Array) -> Array:
        return cluster_sizes(jnp.where(labels < 0, -1, self._index(x)), self.layout.count)

    def _drawn(
        self,
        key: Array,
        values: Values,
        log_latents: Array,
        log_sums: Array,
        current: Array,
        sizes: Array,
    ) -> SpatialState:
        """The whole measure, given u, its sums by region, and the clusters' regions and sizes."""
        (jump_key, life_key, fresh_key), part = jax.random.split(key, 3), self.given(values)
        regions, log_tilts, discount = (
            part._regions(),
            jax.nn.softplus(log_sums),
            real(part.discount),
        )
        current, log_scaled, log_rest, log_bound = measure.draw_jumps(
            jump_key, regions, log_tilts, discount, sizes, jnp.maximum(current, 0)
        )
        uniforms = open_uniform(life_key, (2, len(sizes)))
        return SpatialState(
            values,
            log_latents,
            current,
            log_scaled - log_tilts[current],
            log_scaled,
            self.layout._lives(regions, current, part._window, uniforms),
            log_rest,
            log_bound,
            measure.draw_fresh(fresh_key, discount),
        )


@jax.jit
def _all_indices(layout: Layout, x: Array) -> Array:
    return layout._is_index(x).all()


@jax.jit
def _extent(weights: SpatialGamma) -> tuple[Array, ...]:
    """At central values: the blocks of a start, an index's mean mass, all mass, the discount."""
    part = weights.given(weights.central_values())
    regions = part._regions()
    mass = jnp.exp(regions.log_sum_by_index(jnp.log(regions.masses))).mean()
    return part.layout._blocks(part._window).max() + 1, mass, regions.masses.sum(), part.discount
