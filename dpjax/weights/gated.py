"""Sticks that each have a location, and take less the farther x is from it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from dpjax.core.fields import Profile, closeness, distance, needs_points, require_profile
from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, is_concrete, static
from dpjax.core.variates import open_uniform
from dpjax.distributions.adapters import as_distribution, is_discrete
from dpjax.distributions.base import draw_shape
from dpjax.distributions.learnable import POSITIVE
from dpjax.weights.base import Restrictable
from dpjax.weights.dependent import LOG_FLOOR, draw_sticks, update_sticks
from dpjax.weights.sticks import Sticks, StickState

_TRIAL_POINTS, _FEW_ROWS = 256, 512

_weighed = functools.partial(jnp.matmul, precision="highest")


class Gated(Sticks, Restrictable):
    """p_k(x) = V_k gate(x, c_k), for V_k ~ Beta(shape, concentration) and c_k ~ `locations`.

    A stick's row holds the logit of V, and then c. With `everywhere` it ends in a standard normal
    number, below whose quantile at `everywhere` the gate is 1 for all x.
    """

    locations: Any
    everywhere: Any = dataclasses.field(default=None, kw_only=True)

    def _gate_at(self, x: Array, location: Array) -> Array:
        """A number from 0 to 1, for two points [D]."""
        raise NotImplementedError

    def _beta_parameters(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        if not hasattr(self.locations, "log_prob"):
            raise TypeError("locations must be a distribution, such as Uniform(low, high)")
        self._assign(locations=as_distribution(self.locations))
        if self.everywhere is not None:
            self._make_real("everywhere")
        super().__post_init__()
        if len(draw_shape(self.locations)) > 1:
            raise ValueError("a draw of locations must be a number, or a vector like a row of x")
        for name in self.domains:
            if self._shape_of(name) not in ((), (self.dimension,) * (name in self._shaping)):
                each = f", or {self.dimension} like a location" * (name in self._shaping)
                raise ValueError(f"{name} must be one number{each}")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        if (share := self.everywhere) is not None:
            is_share = (share > 0) & (share < 1) & (np.ndim(share) == 0)
            yield is_share, "everywhere must be one number strictly between 0 and 1, or None"

    @property
    def dimension(self) -> int:
        return math.prod(draw_shape(self.locations))

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, x, self.dimension)

    def sample_sticks(self, key: Array, count: int) -> Array:
        stick_key, location_key = jax.random.split(key)
        taken, passed = self._beta_parameters()
        logits = draw_sticks(stick_key, jnp.full(count, taken), passed)
        ranks = jax.random.normal(jax.random.fold_in(key, 2), (count, self._num_ranks))
        return jnp.column_stack([logits, self.locations.sample(location_key, (count,)), ranks])

    def log_stick_prior(self, stick: Array) -> Array:
        taken, passed = self._beta_parameters()
        log_beta = taken * jax.nn.log_sigmoid(stick[0]) + passed * jax.nn.log_sigmoid(-stick[0])
        location = stick[self._place].reshape(draw_shape(self.locations))
        log_rank = -jnp.sum(stick[self._place.stop :] ** 2) / 2
        return log_beta + self.locations.log_prob(location).sum() + log_rank

    def share(self, shared: Any, stick: Array, x: Array) -> Array:
        gate = self._gate_at(jnp.atleast_1d(x), stick[self._place])
        if self.everywhere is not None:
            gate = jnp.where(stick[-1] < ndtri(real(self.everywhere)), 1, gate)
        return jax.nn.sigmoid(stick[0]) * gate

    @property
    def _place(self) -> slice:
        """Where a stick's row holds its location."""
        return slice(1, 1 + self.dimension)

    @property
    def _num_ranks(self) -> int:
        return int(self.everywhere is not None)

    def idle(self, stick: Array) -> Array:
        return stick.at[0].set(-1e4)

    def _exchanges(
        self, key: Array, count: int, shares_of: Callable[[Array], Array]
    ) -> Callable[..., tuple[Array, Array, Array]]:
        """Each stick keeps its total weight over the rows, and half of the time changes location.

        A stick that comes first must lie where its rows are; one that comes second need not.
        """
        fresh_key, choice_key = jax.random.split(key)
        fresh = self.sample_sticks(fresh_key, 2 * count).reshape(count, 2, -1)
        moving = open_uniform(choice_key, (count, 2, 1)) < 0.5
        first, second = self._beta_parameters()

        def exchange(index: Array, pair: Array, shares: Array, left: Array) -> Any:
            new = jnp.where(moving[index], fresh[index], pair[::-1])
            gates = shares_of(new.at[:, 0].set(jnp.inf))
            masses = _weighed(jnp.stack([shares[1] * (1 - shares[0]), shares[0]]), left)
            front = masses[0] / _weighed(gates[0], left)
            back = masses[1] / _weighed(gates[1] * (1 - front * gates[0]), left)
            before, after = jax.nn.sigmoid(pair[:, 0]), jnp.stack([front, back])
            gains = first * jnp.log(after / before)
            gains += (second - 1) * jnp.log((1 - after) / (1 - before))
            # Nearer to 0 or 1, rounding would spoil the way back.
            possible = jnp.all(jnp.abs(jnp.append(before, after) - 0.5) < 0.4999)
            new = new.at[:, 0].set(jax.scipy.special.logit(after))
            return new, after[:, None] * gates, jnp.where(possible, gains.sum(), -jnp.inf)

        return exchange

    def _step_sizes(self) -> Array:
        reach = jnp.broadcast_to(real(getattr(self, self._shaping[0])), (self.dimension,))
        return jnp.pad(reach, (1, self._num_ranks), constant_values=2.0)

    def start(self, key: Array, labels: Array, x: Any, capacity: int) -> StickState:
        """Sticks from the prior, except that those with rows are even and lie at one of them."""
        values = self.central_values()
        sticks = self.given(values).sample_sticks(key, capacity - 1)
        members = labels == jnp.arange(capacity - 1)[:, None]
        points = x.reshape(len(labels), -1)
        own = jnp.pad(points[jnp.argmax(members, axis=1)], ((0, 0), (1, self._num_ranks)))
        allowed = jax.vmap(self.given(values).log_stick_prior)(own) > -jnp.inf
        return self._state_of(values, jnp.where((members.any(1) & allowed)[:, None], own, sticks))

    def update(
        self, key: Array, state: StickState, labels: Array, sizes: Array, x: Any
    ) -> tuple[StickState, Array]:
        """A row that passed a stick either found its gate shut, or found it open and was refused.

        Given which, the sticks are those of a Dirichlet process. Locations move in `explore`.
        """
        gate_key, stick_key = jax.random.split(key)
        given, slots = self.given(state.values), jnp.arange(len(sizes), dtype=jnp.int32)
        was_open = given._open_gates(gate_key, state.sticks, slots[:-1], labels, x)
        passed = jnp.sum(was_open & (labels > slots[:-1, None]), axis=1)
        values, logits = update_sticks(
            stick_key, self, state.values, type(self)._beta_parameters, sizes[:-1], passed
        )
        return state.replace(values=values, sticks=state.sticks.at[:, 0].set(logits)), slots

    def _restricted(
        self, key: Array, state: StickState, slots: Array, labels: Array, x: Any
    ) -> Callable[[Array, Array], tuple[StickState, Array]]:
        """The chosen sticks' gates are drawn open or shut for each row, and stay so."""
        given, every = self.given(state.values), jnp.arange(len(state.sticks))
        is_open = given._open_gates(key, state.sticks[slots], slots, labels, x)
        is_other = (labels != slots[:, None]).all(0)
        passed_by_others = jnp.sum(is_open & is_other & (labels > slots[:, None]), axis=1)
        others_before = (every < slots[:, None]) & (every != slots[:, None]).all(0)
        log_left = jnp.maximum(jnp.log(1 - given._shares(None, state.sticks, x)), LOG_FLOOR)
        reach = jnp.matmul(real(others_before), log_left, precision="highest")
        reach, ranks = jnp.where(is_open, reach, -jnp.inf), jnp.arange(len(slots))[:, None]
        first, second = given._beta_parameters()

        def redraw(key: Array, places: Array) -> tuple[StickState, Array]:
            taken = real(places == ranks).sum(1)
            passed = passed_by_others + real(is_open & (places > ranks)).sum(1)
            logits = draw_sticks(key, first + taken, second + passed)
            log_weights = reach + jax.nn.log_sigmoid(logits)[:, None]
            for rank, log_refused in enumerate(jax.nn.log_sigmoid(-logits)):
                log_weights += jnp.where(is_open[rank] & (ranks > rank), log_refused, 0)
            return state.replace(sticks=state.sticks.at[slots, 0].set(logits)), log_weights

        return redraw

    def _open_gates(self, key: Array, sticks: Array, slots: Array, labels: Array, x: Any) -> Array:
        """A draw of which gates [sticks, N] are open, given the labels."""
        gates = self._shares(None, sticks.at[:, 0].set(jnp.inf), x)
        refused = jnp.where(labels > slots[:, None], jax.nn.sigmoid(-sticks[:, :1]), 1)
        return self._found_open(key, gates * refused, 1 - gates) | (labels == slots[:, None])

    def _found_open(self, key: Array, refused: Array, shut: Array) -> Array:
        return open_uniform(key, shut.shape) * (refused + shut) >= shut

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """For a row at a typical location. Where rows are remote, their own sticks serve them.

        On few rows, spare slots cost less than compiling again, so no gate is counted on.
        """
        if not is_concrete(self):
            return super().slots_needed(num_rows, leftover_rows)
        gates, taken = jax.device_get(_mean_gates.lower(self).compile()(self))
        gate = np.median(gates)
        if self.everywhere is not None:
            gate = self.everywhere + (1 - self.everywhere) * gate * (num_rows > _FEW_ROWS)
        rate = float(gate * taken)
        leftover = (1 - rate) ** np.arange(1, 1025)
        return 2 + int(np.sum(leftover > min(leftover_rows / num_rows, 0.01)))


@jax.jit
def _mean_gates(gated: Gated) -> tuple[Array, Array]:
    """A located stick's mean gate at each of some points, and the mean of V, at central values."""
    given = gated.given(gated.central_values())
    taken, passed = given._beta_parameters()
    points = gated.locations.sample(jax.random.key(0), (_TRIAL_POINTS,)).reshape(_TRIAL_POINTS, -1)
    sticks = jnp.pad(points, ((0, 0), (1, gated._num_ranks)), constant_values=jnp.inf)
    return given._shares(None, sticks, points).mean(0), taken / (taken + passed)


class KernelSticks(Gated):
    """Kernel stick-breaking (Dunson and Park 2008): stick k takes V_k gate(|x - c_k| / bandwidth).

    V_k ~ Beta(shape, concentration). A distribution in place of a number is its prior.

    Args:
        locations: the distribution of c_k; its draws have the shape of a row of x.
        bandwidth: one number, or one for each coordinate of x.
        gate: "exponential", "gaussian", "matern32", "matern52", or your own function from arrays
            of scaled distances to numbers from 0 to 1.
        everywhere: the probability that a stick has no gate, and takes V_k at every x. Such sticks
            serve remote rows, and bound the slots needed however small the bandwidth becomes.
    """

    concentration: Any = 1.0
    bandwidth: Any = 1.0
    shape: Any = 1.0
    gate: Profile = static(default="exponential")

    domains: ClassVar = {"bandwidth": POSITIVE, "concentration": POSITIVE, "shape": POSITIVE}
    _shaping: ClassVar = ("bandwidth",)

    def __post_init__(self) -> None:
        require_profile(self.gate, "gate")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        if callable(self.gate):
            tried = self.gate(jnp.linspace(0.0, 5.0, 51))
            yield (tried >= 0) & (tried <= 1), "the gate's values must lie from 0 to 1"

    def _gate_at(self, x: Array, location: Array) -> Array:
        return real(closeness(self.gate, x, location, self.bandwidth))

    def _beta_parameters(self) -> tuple[Any, Any]:
        return self.shape, self.concentration

    def _balanced(
        self, sticks: Array, shares: tuple[Array, Array], reach: Array
    ) -> tuple[Array, Array, Array]:
        """A step in the location alone keeps the stick's total weight, unless V is near 0 or 1."""
        factor = _weighed(shares[0], reach) / _weighed(shares[1], reach)
        before = jax.nn.sigmoid(sticks[0, 0])
        after = before * factor
        was_clear, is_clear = jnp.abs(jnp.stack([before, after]) - 0.5) < 0.49
        log_jacobian = jnp.where(is_clear, jnp.log((1 - before) / (1 - after)), -jnp.inf)
        balanced = sticks[1].at[0].set(jax.scipy.special.logit(after))
        return select(
            was_clear & (sticks[0, 0] == sticks[1, 0]),
            (balanced, factor * shares[1], log_jacobian),
            (sticks[1], shares[1], real(0)),
        )

    def _carrying(self, key: Array, sticks: Array, x: Array) -> Callable[[Any], tuple[Array, Any]]:
        """Up to four sticks at the front keep their gates' values at the middle of the rows."""
        if is_discrete(self.locations):
            return super()._carrying(key, sticks, x)
        middle = x.reshape(len(x), -1).mean(0)
        chosen = jnp.arange(len(sticks))[:, None] < jnp.floor(5 * open_uniform(key, ()))

        def carried(other: KernelSticks) -> tuple[Array, Array]:
            stretch = jnp.where(chosen, other.bandwidth / self.bandwidth, jnp.ones_like(middle))
            shifts = (sticks[:, self._place] - middle) * (stretch - 1)
            return sticks.at[:, self._place].add(shifts), jnp.log(stretch).sum()

        return carried


class LocalDirichlet(Gated):
    """The local Dirichlet process (Chung and Dunson 2011): x uses the sticks within `radius` of it.

    The measure at each x is a Dirichlet process, and those over two radii apart are independent.

    Args:
        locations: as for `KernelSticks`. Let them reach a radius beyond the rows of x.
        radius: one number, or one for each coordinate of x.
        everywhere: as for `KernelSticks`. Distant measures then share those sticks.
    """

    concentration: Any = 1.0
    radius: Any = 1.0

    domains: ClassVar = {"radius": POSITIVE, "concentration": POSITIVE}
    _shaping: ClassVar = ("radius",)

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        if self.everywhere is None and "radius" not in self.priors and is_concrete(self, x):
            points = np.asarray(x).reshape(len(x), -1)
            gaps = points - np.clip(points, *map(np.asarray, self.locations.bounds))
            near = np.linalg.norm(gaps / np.asarray(self.radius), axis=1) < 1
            yield near, f"no stick can reach row {np.argmin(near)} of x; widen locations or radius"

    def _gate_at(self, x: Array, location: Array) -> Array:
        return real(distance(x, location, self.radius) < 1)

    def _beta_parameters(self) -> tuple[Any, Any]:
        return 1.0, self.concentration

    def _found_open(self, key: Array, refused: Array, shut: Array) -> Array:
        return shut == 0

    def _carrying(self, key: Array, sticks: Array, x: Array) -> Callable[[Any], tuple[Array, Any]]:
        """On a line, mostly hold still the edges that cut through the rows, which resist moving."""
        if self.dimension > 1:
            return super()._carrying(key, sticks, x)
        low, middle, high = x.min(), x.mean(), x.max()
        chosen = (jnp.arange(len(sticks)) < 8) & (open_uniform(key, ()) < 0.75)

        def sides(places: Array, radius: Array) -> Array:
            """Which way each stick lies from its inner edge; 0 if that is not among the rows."""
            side = jnp.sign(places - middle)
            edge = places - side * radius
            return side * (chosen & (edge > low) & (edge < high))

        before = sides(sticks[:, 1], self.radius)

        def carried(other: LocalDirichlet) -> tuple[Array, Array]:
            places = sticks[:, 1] + before * (other.radius - self.radius)
            undoable = jnp.all(sides(places, other.radius) == before)
            return sticks.at[:, 1].set(places), jnp.where(undoable, 0, -jnp.inf)

        return carried
