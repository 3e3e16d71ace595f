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
from dpjax.core.pytree import Requirement, is_concrete
from dpjax.core.variates import open_uniform
from dpjax.data.rows import cluster_sizes
from dpjax.distributions.learnable import POSITIVE, Values
from dpjax.weights.base import Weights
from dpjax.weights.spatial import measure
from dpjax.weights.spatial.layouts import Cover, Layout
from dpjax.weights.spatial.measure import FRESH_COMPONENTS, LEAST_SCALED, SpatialState
from dpjax.weights.spatial.regions import Regions, by_scale
from dpjax.weights.urn import expected_clusters

MOST_SCALES = 8


class SpatialGamma(Weights):
    """The weights at x normalize the jumps that x sees, of one generalized gamma measure.

    At any one x they are `Normalized` weights, or without a discount a Dirichlet process's, whose
    mass is the total over the scales. Rows to be fitted or simulated must be at the layout's
    indices; a fit predicts at any x. Nothing is truncated: the last component holds the mass of
    the jumps that have none of their own, and never any rows.

    Args:
        layout: `Lifetimes(times)`, `Windows(times)`, `Hexagons(places)` or `Cover(matrix)`.
        mass, window: each a number or a prior; as vectors, one for each of up to 8 scales.
            A `Cover` has no window.
    """

    layout: Layout
    mass: Any = 1.0
    window: Any = 1.0
    discount: Any = 0.0

    varies_with_x: ClassVar = True
    domains: ClassVar = {"mass": POSITIVE, "window": POSITIVE, "discount": (0.0, 1.0)}
    may_be_zero: ClassVar = ("discount",)

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout):
            raise TypeError(
                "layout must be Lifetimes(times), Windows(times), Hexagons(places) or Cover(matrix)"
            )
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
        yield from needs_points(self, x, math.prod(self.layout._point_shape))
        if isinstance(self.layout, Cover) and is_concrete(x):
            known, count = np.nan_to_num(x), self.layout.count
            yield (
                (known >= 0) & (known < count) & (known % 1 == 0),
                f"x must hold numbers of the cover's columns, from 0 to {count - 1}",
            )

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        yield (
            _all_indices(self.layout, x),
            f"some rows of x are not among the layout's {self.layout._noun}; "
            "build the model from this x",
        )

    def simulation_requirements(self, x: Any) -> Iterable[Requirement]:
        return self.fit_requirements(x)

    def _regions(self) -> Regions:
        """Given numbers for the hyperparameters."""
        return self.layout._regions(*by_scale(self.window, self.mass))

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, Any]:
        if capacity < FRESH_COMPONENTS + 2:
            raise ValueError(
                f"SpatialGamma weights need a capacity of at least {FRESH_COMPONENTS + 2}"
            )
        value_key, label_key, jump_key = jax.random.split(key, 3)
        values = self.draw_values(value_key)
        part, index = self.given(values), self._index(x)
        regions = part._regions()
        labels, current, log_latents = measure.draw_clusters(
            label_key, regions, real(part.discount), index, self.layout.count, capacity
        )
        log_sums, sizes = regions.log_sum_by_region(log_latents), cluster_sizes(labels, capacity)
        return labels, self._drawn(jump_key, values, log_latents, log_sums, current, sizes)

    def log_weights(self, state: SpatialState, x: Any) -> Array:
        part, point = self.given(state.values), real(x).reshape(self.layout._point_shape)
        alive, log_rest, unseen = self.layout._seen_from(
            point, state.lives, state.log_rest, *by_scale(part.window, part.mass)
        )
        log_fresh, log_beyond = measure.log_fresh_jumps(state.fresh, unseen, real(part.discount))
        log_held = jnp.where(alive, state.log_jumps, -jnp.inf)[FRESH_COMPONENTS:-1]
        log_jumps = jnp.hstack([log_fresh, log_held, jnp.logaddexp(log_rest, log_beyond)])
        return log_jumps - logsumexp(log_jumps)

    def grown(self, state: SpatialState, capacity: int) -> SpatialState:
        def padded(leaf: Array, value: Any) -> Array:
            widths = [(0, 0)] * (leaf.ndim - 1) + [(0, capacity - leaf.shape[-1])]
            return jnp.pad(leaf, widths, constant_values=value)

        return state.replace(
            regions=padded(state.regions, 0),
            log_jumps=padded(state.log_jumps, -jnp.inf),
            log_scaled=padded(state.log_scaled, -jnp.inf),
            lives=padded(state.lives, 0),
            # The new components fill at the next update, so the old shortage must not count again.
            log_bound=real(-jnp.inf),
        )

    def tolerated_overflow(self, num_rows: int) -> float:
        """The share of sweeps in which a large jump may lack a component."""
        return 0.01

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        return self._capacity_above(num_rows, LEAST_SCALED)

    def simulation_capacity(self, num_rows: int) -> int:
        enough = self.slots_needed(num_rows, 0)
        return max(min(4 * enough, 2**14), min(num_rows + FRESH_COMPONENTS + 1, 4096))

    def _capacity_above(self, num_rows: int, scaled: float) -> int:
        """Room for the clusters, and for the empty jumps above a scaled size."""
        if not is_concrete(self):
            return 64 + 2 * self.layout.count
        blocks, mass, total, discount = map(float, extent.lower(self).compile()(self))
        # A learned window may well end up at a fraction of its prior's mean.
        turnover = min(total / mass * (3 if "window" in self.priors else 1), self.layout.count)
        clusters = turnover * expected_clusters(mass, discount, math.ceil(num_rows / turnover))
        tail = math.log1p(1 / scaled) * scaled ** -(discount / 2)
        wanted = clusters + (turnover * mass + discount * clusters) * tail
        return FRESH_COMPONENTS + 1 + math.ceil(max(wanted + 4 * math.sqrt(wanted) + 8, 2 * blocks))

    @property
    def _window(self) -> Array:
        return by_scale(self.window, self.mass)[0]

    def _index(self, x: Array) -> Array:
        return self.layout.index(x.reshape(-1, *self.layout._point_shape))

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
def extent(weights: SpatialGamma) -> tuple[Array, ...]:
    """At central values: the blocks of a start, an index's mean mass, all mass, the discount."""
    part = weights.given(weights.central_values())
    regions = part._regions()
    mass = jnp.exp(regions.log_sum_by_index(jnp.log(regions.masses))).mean()
    return part.layout._blocks(part._window).max() + 1, mass, regions.masses.sum(), part.discount
