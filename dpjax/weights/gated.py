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

from dpjax.core.fields import Profile, needs_points, profile_at, require_profile
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, is_concrete, static
from dpjax.core.sticks import draw_sticks
from dpjax.distributions.adapters import as_distribution
from dpjax.distributions.base import draw_shape
from dpjax.distributions.learnable import POSITIVE
from dpjax.weights.sticks import Sticks

_TRIAL_POINTS, _FEW_ROWS = 256, 512


class Gated(Sticks):
    """p_k(x) = V_k gate(x, c_k), for V_k ~ Beta(shape, concentration) and c_k ~ `locations`.

    A stick's row holds the logit of V, and then c. With `everywhere` it ends in a standard normal
    number, below whose quantile at `everywhere` the gate is 1 for all x.
    """

    locations: Any
    everywhere: Any = dataclasses.field(default=None, kw_only=True)

    _reach: ClassVar[str]
    """The hyperparameter that says how far a stick reaches."""

    def _gate(self, apart: Array) -> Array:
        """A number from 0 to 1 for each distance, in units of the reach."""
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
            if self._shape_of(name) not in ((), (self.dimension,) * (name == self._reach)):
                each = f", or {self.dimension} like a location" * (name == self._reach)
                raise ValueError(f"{name} must be one number{each}")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        if (share := self.everywhere) is not None:
            is_share = (share > 0) & (share < 1) & (np.ndim(share) == 0)
            yield is_share, "everywhere must be one number strictly between 0 and 1, or None"

    @property
    def dimension(self) -> int:
        """The coordinates of a row of x."""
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
        return self._shares(jnp.reshape(x, (-1, 1)), stick[None])[0, 0]

    def shares_at(self, shared: Any, x: Array) -> Callable[[Array], Array]:
        if type(self).share is not Gated.share:
            return super().shares_at(shared, x)
        return functools.partial(self._shares, real(x).reshape(len(x), -1).T)

    def _shares(self, columns: Array, sticks: Array) -> Array:
        """Of sticks [L, S] at x [D, N]. With the rows last, all of it is one vectorized kernel."""
        scales = jnp.broadcast_to(1 / real(getattr(self, self._reach)), (len(columns),))
        entries = zip(columns, sticks[:, self._place].T, scales, strict=True)
        offsets = [(column[None] - place[:, None]) * scale for column, place, scale in entries]
        gates = self._gate(
            jnp.abs(offsets[0]) if len(offsets) == 1 else jnp.sqrt(sum(each**2 for each in offsets))
        )
        if self.everywhere is not None:
            gates = jnp.where(sticks[:, -1:] < ndtri(real(self.everywhere)), 1, gates)
        return jax.nn.sigmoid(sticks[:, :1]) * gates

    @property
    def _place(self) -> slice:
        """Where a stick's row holds its location."""
        return slice(1, 1 + self.dimension)

    @property
    def _num_ranks(self) -> int:
        return int(self.everywhere is not None)

    def idle(self, stick: Array) -> Array:
        return stick.at[0].set(-1e4)

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """For a row at a typical location. Where rows are remote, their own sticks serve them.

        On few rows, spare components cost less than compiling again, so no gate is counted on.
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
    return given.shares_at(None, points)(sticks).mean(0), taken / (taken + passed)


class KernelSticks(Gated):
    """Kernel stick-breaking (Dunson and Park 2008): stick k takes V_k gate(|x - c_k| / bandwidth).

    V_k ~ Beta(shape, concentration). A distribution in place of a number is its prior.

    Args:
        locations: the distribution of c_k; its draws have the shape of a row of x.
        bandwidth: one number, or one for each coordinate of x.
        gate: "exponential", "gaussian", "matern32", "matern52", or your own function from arrays
            of scaled distances to numbers from 0 to 1.
        everywhere: the probability that a stick has no gate, and takes V_k at every x. Such sticks
            serve remote rows, and bound the components needed however small the bandwidth becomes.
    """

    concentration: Any = 1.0
    bandwidth: Any = 1.0
    shape: Any = 1.0
    gate: Profile = static(default="exponential")

    domains: ClassVar = {"bandwidth": POSITIVE, "concentration": POSITIVE, "shape": POSITIVE}
    _reach: ClassVar = "bandwidth"

    def __post_init__(self) -> None:
        require_profile(self.gate, "gate")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        if callable(self.gate):
            tried = self.gate(jnp.linspace(0.0, 5.0, 51))
            yield (tried >= 0) & (tried <= 1), "the gate's values must lie from 0 to 1"

    def _gate(self, apart: Array) -> Array:
        return real(profile_at(self.gate, apart))

    def _beta_parameters(self) -> tuple[Any, Any]:
        return self.shape, self.concentration


class LocalDirichlet(Gated):
    """The local Dirichlet process (Chung and Dunson 2011): x uses the sticks within `radius` of it.

    The measure at each x is a Dirichlet process, and those over two radii apart are independent.

    Args:
        locations: as for `KernelSticks`. Let them reach a radius beyond the rows of x.
        radius: one number, or one for each coordinate of x.
        everywhere: as for `KernelSticks`. Distant measures then share those sticks.
        concentration: of each x's Dirichlet process. It and the radius may be given priors.
    """

    concentration: Any = 1.0
    radius: Any = 1.0

    domains: ClassVar = {"radius": POSITIVE, "concentration": POSITIVE}
    _reach: ClassVar = "radius"

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        if self.everywhere is None and "radius" not in self.priors and is_concrete(self, x):
            points = np.asarray(x).reshape(len(x), -1)
            gaps = points - np.clip(points, *map(np.asarray, self.locations.bounds))
            near = np.linalg.norm(gaps / np.asarray(self.radius), axis=1) < 1
            yield near, f"no stick can reach row {np.argmin(near)} of x; widen locations or radius"

    def _gate(self, apart: Array) -> Array:
        return real(apart < 1)

    def _beta_parameters(self) -> tuple[Any, Any]:
        return 1.0, self.concentration
