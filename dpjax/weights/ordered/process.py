"""The order-based dependent Dirichlet process."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from dpjax.core.fields import distance, needs_points
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, as_real, is_concrete, require, static
from dpjax.core.sticks import draw_sticks
from dpjax.core.variates import choose, open_uniform
from dpjax.distributions.learnable import POSITIVE, Values
from dpjax.weights.dependent import Dependent
from dpjax.weights.ordered.priors import UniformCorrelation, require_ordering
from dpjax.weights.ordered.ranks import LAST, LATE, TAIL, OrderedState, log_left, sum_ahead

MOST_STICKS = 1024


class OrderBased(Dependent):
    """Sticks at the points of a Poisson process, in an order set by x (Griffin and Steel 2006).

    Each takes V ~ Beta(1, concentration) of what is left, so the measure at every x is a Dirichlet
    process. The components hold the points in a window. Those to spare stand for the points beyond
    it: a tail that comes after the others, in the same order everywhere.

    Args:
        low, high: the window's corners, shaped like a row of x. It must hold the rows to be fitted.
        rate: of the points, per unit of length or volume. As well as a number or a prior, on a line
            it may be `UniformCorrelation(distance)`, a prior given the concentration.
        ordering: "permutations" takes the nearest point first. "arrivals", on a line, takes the
            points up to x, the latest first.
    """

    low: Any
    high: Any
    concentration: Any = 1.0
    rate: Any = 1.0
    ordering: str = static(default="permutations")

    domains: ClassVar = {"concentration": POSITIVE, "rate": POSITIVE}

    def __post_init__(self) -> None:
        require_ordering(self.ordering)
        self._make_real("low", "high")
        shape = np.shape(self.low)
        if len(shape) > 1 or shape != np.shape(self.high) or 0 in shape:
            raise ValueError("low and high must be two numbers, or two vectors like a row of x")
        if self.ordering == "arrivals" and self.dimension > 1:
            raise ValueError('arrivals need x with one column; use ordering="permutations"')
        if isinstance(self.rate, UniformCorrelation):
            if self.dimension > 1:
                raise ValueError("UniformCorrelation holds on a line; give the rate a Gamma prior")
            self._assign(rate=self.rate.replace(ordering=self.ordering))
        super().__post_init__()
        if any(map(self._shape_of, self.domains)):
            raise ValueError("OrderBased's concentration and rate must be single numbers")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield self.low < self.high, "the window needs low below high"
        xp: Any = np if is_concrete(self.low, self.high) else jnp
        log_volume = xp.sum(xp.log10(self.high - self.low))
        yield abs(log_volume) < 30, "the window's volume must be from 1e-30 to 1e30; rescale x"

    @property
    def dimension(self) -> int:
        """The coordinates of a row of x."""
        return math.prod(np.shape(self.low))

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, x, self.dimension)

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        if is_concrete(x, self.low, self.high):
            points = np.asarray(x).reshape(len(x), -1)
            low, high = (np.asarray(end, points.dtype) for end in (self.low, self.high))
            within = ((points >= low) & (points <= high)).all(1)
            advice = "widen low and high, or build the preset from all the rows"
            yield within, f"row {np.argmin(within)} of x is outside OrderBased's window; {advice}"

    def correlation(self, distance: ArrayLike) -> Array:
        """Between the measures at two places on a line, for fixed hyperparameters.

        For permutations it supposes a window that reaches well beyond both.
        """
        if self.priors or self.dimension > 1:
            raise ValueError(
                "the closed form needs one dimension, and numbers for the concentration and the "
                "rate; Mixture.correlation simulates any other case"
            )
        apart = as_real(distance, "distance")
        require([((apart >= 0) & (apart < math.inf), "distance must be finite and at least 0")])
        between = self.rate * real(apart)
        if self.ordering == "arrivals":
            return jnp.exp(-between / (1 + self.concentration))
        decay = jnp.exp(-2 * between / (1 + self.concentration))
        return (1 + 2 * between / (2 + self.concentration)) * decay

    def draw_values(self, key: Array) -> Values:
        values = super().draw_values(key)
        if isinstance(self.rate, UniformCorrelation):
            rate_alone = self._given_concentration(values)
            values |= Dependent.draw_values(rate_alone, jax.random.fold_in(key, 2))
        return values

    def sample_state(self, key: Array, capacity: int) -> OrderedState:
        value_key, count_key, spot_key, stick_key = jax.random.split(key, 4)
        values, total = self.draw_values(value_key), capacity - 1
        given = self.given(values)
        count = choose(open_uniform(count_key, ()), given._log_count_probabilities(total))
        uniforms = open_uniform(spot_key, (total, 1 + self.dimension))
        inside = jnp.argsort(uniforms[:, 0]) < count
        logits = draw_sticks(stick_key, jnp.ones(total), given.concentration)
        return OrderedState(values, inside, uniforms[:, 1:], logits)

    def log_weights(self, state: OrderedState, x: Any) -> Array:
        given, point = self.given(state.values), jnp.atleast_1d(x)
        log_reach = self._log_reach(state, self._all_ranks(state, point[None])[:, 0])
        log_kept = given._log_kept(point)
        log_weights = log_kept + log_reach + jnp.pad(jax.nn.log_sigmoid(state.logits), (0, 1))
        is_last = jnp.arange(len(log_weights)) == len(log_weights) - 1
        last = jnp.logaddexp(log_weights[-1], jnp.log(-jnp.expm1(log_kept)))
        return jnp.where(is_last, last, log_weights)

    def grown(self, state: OrderedState, capacity: int) -> OrderedState:
        extra = 0, capacity - 1 - len(state.inside)
        return state.replace(
            inside=jnp.pad(state.inside, extra),
            spots=jnp.pad(state.spots, (extra, (0, 0)), constant_values=1),
            logits=jnp.pad(state.logits, extra, constant_values=-1e4),
        )

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        if (typical := self._typical()) is None:
            return super().slots_needed(num_rows, leftover_rows)
        # A learned hyperparameter may well come out at twice its prior mean.
        concentration = float(typical.concentration) * (1 + ("concentration" in self.priors))
        mean = float(typical.rate) * float(np.prod(np.subtract(self.high, self.low)))
        mean *= 1 + ("rate" in self.priors)
        if isinstance(self.rate, UniformCorrelation):
            mean *= (1 + float(typical.concentration)) / (1 + float(self.rate.concentration))
        points = mean + 4 * math.sqrt(mean) + 2
        sticks = math.log(max(num_rows / leftover_rows, 1e3)) / math.log1p(1 / concentration)
        # The earliest rows have no arrivals, and so need a whole tail.
        needed = max(points, sticks + mean * (self.ordering == "arrivals"))
        if not needed < MOST_STICKS:
            raise ValueError(
                f"these OrderBased weights need about {needed:.3g} sticks, and the limit is "
                f"{MOST_STICKS:,}; lower the rate or the concentration, or narrow the window"
            )
        return 1 + math.ceil(needed)

    def _ranks(self, inside: Array, spots: Array, x: Array) -> Array:
        """Shape [sticks, N], for rows of x; see `ranks`."""
        places, first = self._in_window(x), spots[:, :1]
        near: Any
        if self.ordering == "arrivals":
            near = jnp.where(first <= places[:, 0], 1 - first, LATE)
        else:
            sides = jnp.atleast_1d(real(self.high - self.low))
            sides /= self.dimension * sides.max()
            near = sum(
                (side * (spots[:, axis, None] - places[:, axis])) ** 2
                for axis, side in enumerate(sides)
            )
        return jnp.where(inside[:, None], near, TAIL + first)

    def _all_ranks(self, state: OrderedState, x: Array) -> Array:
        """Shape [K, N], with the last component."""
        inside, spots = jnp.pad(state.inside, (0, 1)), jnp.pad(state.spots, ((0, 1), (0, 0)))
        return self._ranks(inside, spots.at[-1].set(LAST - TAIL), x)

    def _log_reach(self, state: OrderedState, ranks: Array) -> Array:
        """The log of the mass that is left for each stick, given one row's `ranks` [K]."""
        terms = jnp.pad(log_left(state.logits), (0, 1))
        if self.ordering == "permutations":
            return sum_ahead(ranks, terms)
        # Every row has the order of the window's end, less the points at its front.
        at_end = self._all_ranks(state, jnp.full((1, 1), jnp.inf))[:, 0]
        late = ranks == LATE
        reach = sum_ahead(at_end, terms) - jnp.where(late, terms, 0).sum()
        return jnp.where(late, -jnp.inf, jnp.minimum(reach, 0))

    @property
    def _log_mean_count(self) -> Array:
        return jnp.log(self.rate) + jnp.log(self.high - self.low).sum()

    def _log_count_probabilities(self, most: int) -> Array:
        """Of 0 to `most` points: Poisson, given that the truncation level has room for them."""
        counts = jnp.arange(most + 1.0)
        return jax.nn.log_softmax(counts * self._log_mean_count - gammaln(counts + 1))

    def _in_window(self, x: Array) -> Array:
        """The spots [N, D] nearest to rows of x."""
        return jnp.clip((x.reshape(len(x), -1) - self.low) / (self.high - self.low), 0, 1)

    def _log_kept(self, point: Array) -> Array:
        """The log of the mean share left by unseen points, nearer to `point` than the window is."""
        gap = distance(point, jnp.clip(point, self.low, self.high), 1.0)
        half = self.dimension / 2
        log_ball = half * math.log(math.pi) - math.lgamma(half + 1)
        log_volume = self.dimension * jnp.log(gap) + log_ball * (self.ordering == "permutations")
        return -jnp.exp(jnp.log(self.rate) + log_volume) / (1 + self.concentration)

    def _given_concentration(self, values: Values) -> "OrderBased":
        """With a number for the concentration, and the rate's prior given that."""
        concentration, rate = values.get("concentration", self.concentration), self.rate
        if isinstance(rate, UniformCorrelation):
            rate = rate.replace(concentration=concentration)
        return self.replace(concentration=concentration, rate=rate)
