"""Distributions made from others: a foreign object, or one coordinate of a vector."""

import contextlib
import copy
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.distributions.base import Distribution, draw_shape
from dpjax.distributions.counts import Counts
from dpjax.distributions.discrete import Discrete
from dpjax.distributions.families import Normal

_SLACK = 1e-5
"""What rounding may do to a foreign CDF."""


class _NoCdf(TypeError):
    pass


def as_distribution(value: Any) -> Distribution:
    """`value` with the full `Distribution` interface."""
    if isinstance(value, Distribution):
        return value
    if isinstance(value, type) or not hasattr(value, "sample"):
        raise TypeError(
            "expected a distribution with sample(key, shape), such as "
            f"dpjax.distributions.Normal(0.0, 1.0) or one of NumPyro's; got {value!r}"
        )
    if jax.tree_util.all_leaves([value]):
        return Foreign(None, _Snapshot(value))
    return Foreign(jax.tree.map(_detached, value), None)


def _detached(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


class _Snapshot:
    """A plain object as it is now. Compiled code is reused only while its attributes stay so."""

    def __init__(self, value: Any) -> None:
        self.original = value
        self.value = copy.copy(value)
        self.attributes = {name: _detached(v) for name, v in getattr(value, "__dict__", {}).items()}
        getattr(self.value, "__dict__", {}).update(self.attributes)

    def __hash__(self) -> int:
        return id(self.original)

    def __eq__(self, other: object) -> bool:
        def same(a: Any, b: Any) -> bool:
            return a is b or (isinstance(a, np.ndarray) and np.array_equal(a, b))

        return (
            isinstance(other, _Snapshot)
            and self.original is other.original
            and self.attributes.keys() == other.attributes.keys()
            and all(same(v, other.attributes[name]) for name, v in self.attributes.items())
        )


class Foreign(Distribution):
    """A NumPyro distribution, or any object with its method names.

    One that is a pytree is held in `traced`, so its parameters can be swept and differentiated.
    """

    traced: Any
    constant: Any = static()

    @property
    def wrapped(self) -> Any:
        return self.constant.value if self.traced is None else self.traced

    def requirements(self) -> Iterable[Requirement]:
        # NumPyro checks its parameters only when they are concrete. Its checks on whole vectors
        # and matrices are left out, since rounding alone can fail them.
        for name, constraint in getattr(self.traced, "arg_constraints", {}).items():
            value = vars(self.traced).get(name)
            checkable = type(constraint).__name__ != "_Dependent" and not constraint.event_dim
            if value is not None and checkable:
                yield constraint(value), f"{type(self.traced).__name__}'s {name} is out of range"

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return real(self.wrapped.sample(key, sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        value = real(value)
        if getattr(self.wrapped, "event_shape", ()):
            return self.wrapped.log_prob(value)
        low, high = self.bounds
        outside = (value < low) | (value > high) | jnp.isinf(value)
        interior = self._interior
        if not self._knows_its_support:
            with contextlib.suppress(_NoCdf):
                strays, interior = self._strays(jnp.where(outside, interior, value))
                outside |= strays
        inside = self.wrapped.log_prob(jnp.where(outside, interior, value))
        return jnp.where(outside, -jnp.inf, inside)

    def cdf(self, value: ArrayLike) -> Array:
        value = jnp.floor(real(value)) if self._is_discrete else real(value)
        low, high = self.bounds
        below = (value < low) if self._is_discrete else (value <= low)
        # NumPyro's formulas give NaN or nonsense outside the support.
        outside = below | (value >= high) | jnp.isinf(value)
        below |= value == -jnp.inf
        interior = self._interior
        if not self._knows_its_support:
            strays, interior = self._strays(jnp.where(outside, interior, value))
            below |= strays & ~outside & (value < interior)
            outside |= strays
        inside = self._formula(jnp.where(outside, interior, value))
        # What still fails inside the support is overflow, far out in a tail.
        inside = jnp.where(jnp.isnan(inside) & (jnp.abs(value) > 1e15), value > 0, inside)
        return jnp.where(
            outside, ~below, jnp.where(inside < 0, 0, jnp.where(inside > 1, 1, inside))
        )

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        if hasattr(self.wrapped, "log_mass"):
            return self.wrapped.log_mass(low, high)
        if not self._is_discrete:
            return _continuous_log_mass(self, real(low), real(high))
        first, last = jnp.ceil(real(low)), jnp.ceil(real(high)) - 1
        first = jnp.maximum(first, self.bounds[0])
        # The first point's mass bounds the cell's from below where the CDFs round to 1.
        floor = jnp.where(
            first <= jnp.minimum(last, self.bounds[1]), self.log_prob(first), -jnp.inf
        )
        return jnp.fmax(jnp.log(jnp.maximum(self.cdf(last) - self.cdf(first - 1), 0)), floor)

    @property
    def mean(self) -> Array:
        return self._moment("mean")

    @property
    def variance(self) -> Array:
        return self._moment("variance")

    @property
    def bounds(self) -> tuple[Any, Any]:
        support = getattr(self.wrapped, "support", None)
        low, high = (
            getattr(support, "lower_bound", -jnp.inf),
            getattr(support, "upper_bound", jnp.inf),
        )
        if (inner := self._untransformed) is None:
            return low, high
        # NumPyro declares the range of the last transform, whatever went into it.
        ends = [real(bound) for bound in jax.lax.stop_gradient(inner).bounds]
        for transform in jax.lax.stop_gradient(self.wrapped.transforms):
            ends = [transform(end) for end in ends]
        first, last = jnp.minimum(*ends), jnp.maximum(*ends)
        # A declared end that agrees is kept, since it has a gradient.
        narrower = first < last
        return (
            jnp.where(narrower & (first > low), first, low),
            jnp.where(narrower & (last < high), last, high),
        )

    @property
    def _untransformed(self) -> "Foreign | None":
        """The continuous scalar of which this is a NumPyro transform, if that is monotone."""
        wrapped = self.wrapped
        if type(wrapped).__name__ != "TransformedDistribution" or not is_numpyro(self):
            return None
        inner = wrapped.base_dist
        while type(inner).__name__ == "ExpandedDistribution":
            inner = inner.base_dist
        if wrapped.event_shape or inner.support.is_discrete:
            return None
        return Foreign(inner, None) if all(map(_is_monotone, wrapped.transforms)) else None

    @property
    def _knows_its_support(self) -> bool:
        if type(self.wrapped).__name__ != "TransformedDistribution":
            return is_numpyro(self)
        return (inner := self._untransformed) is not None and inner._knows_its_support

    def _formula(self, value: Array) -> Array:
        try:
            return self.wrapped.cdf(value)
        except (AttributeError, NotImplementedError):
            raise _NoCdf(
                f"{type(self.wrapped).__name__} has no cdf, which CDFs, quantiles and the KL rules "
                "need of a base measure; choose a base that has one"
            ) from None

    def _strays(self, value: Array) -> tuple[Array, Array]:
        """Where the formula is no CDF, since it leaves [0, 1] or falls; and a point where it is."""
        fixed, value = jax.lax.stop_gradient((self, value))
        here = fixed._formula(value)
        draw = fixed.sample(jax.random.key(0))
        side, toward = jnp.sign(draw - value), value + (draw / 64 - value / 64)
        nearer = fixed._formula(jnp.floor(toward) if self._is_discrete else toward)
        falls = jnp.fmax(side * (here - nearer), side * (here - fixed._formula(draw))) > _SLACK
        # Invalid parameters give NaN everywhere, which must not pass for an empty support.
        valid = ~jnp.isnan(value + fixed._formula(draw))
        return valid & (falls | ~(jnp.abs(here - 0.5) <= 0.5 + _SLACK)), draw

    @property
    def _interior(self) -> Array:
        """A point of the support, to stand in for those outside it."""
        low, high = (jax.lax.stop_gradient(real(bound)) for bound in self.bounds)
        one_sided = jnp.clip(0, low + 1, high - 1)
        point = jnp.where(jnp.isfinite(high - low), low / 2 + high / 2, one_sided)
        return jnp.floor(point) if self._is_discrete else point

    @property
    def _is_discrete(self) -> bool:
        return getattr(getattr(self.wrapped, "support", None), "is_discrete", False)

    def _moment(self, name: str) -> Array:
        try:
            moment = getattr(self.wrapped, name)
        except (AttributeError, NotImplementedError):
            return real(jnp.nan)
        return real(moment() if callable(moment) else moment)


# Compiled, since NumPyro warns when it can see that a node has rounded onto an open bound.
_continuous_log_mass = jax.jit(Distribution.log_mass)


def is_numpyro(distribution: Any) -> bool:
    """Whether this holds one of NumPyro's own classes."""
    kind = type(distribution.wrapped) if isinstance(distribution, Foreign) else object
    return kind.__module__.startswith("numpyro.")


def _is_monotone(transform: Any) -> bool:
    try:
        return transform.sign is not None
    except (AttributeError, NotImplementedError):
        return False


def is_discrete(distribution: Distribution) -> bool:
    if isinstance(distribution, Foreign):
        return distribution._is_discrete
    return isinstance(distribution, Discrete | Counts)


def marginal(distribution: Distribution, axis: int) -> Distribution:
    """One coordinate of a distribution over vectors."""
    if isinstance(distribution, Discrete):
        return distribution.replace(atoms=distribution.atoms[:, axis])
    wrapped = distribution.wrapped if isinstance(distribution, Foreign) else None
    if type(wrapped).__name__ == "MultivariateNormal":
        return Normal(distribution.mean[axis], jnp.sqrt(distribution.variance[axis]))
    size = draw_shape(distribution)[0]
    # These wrappers hide the CDF of what they hold, which broadcasts over the coordinates anyway.
    while wrapped is not None and type(wrapped).__name__ in ("Independent", "ExpandedDistribution"):
        wrapped = wrapped.base_dist
        distribution = as_distribution(wrapped)
    return Coordinate(distribution, axis, size) if draw_shape(distribution) else distribution


class Coordinate(Distribution):
    """One of the `size` coordinates of a distribution whose methods work coordinatewise."""

    joint: Distribution
    axis: int = static()
    size: int = static()

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._pick(self.joint.sample(key, sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        return self._pick(self.joint.log_prob(real(value)[..., None]))

    def cdf(self, value: ArrayLike) -> Array:
        return self._pick(self.joint.cdf(real(value)[..., None]))

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        return self._pick(self.joint.log_mass(real(low)[..., None], real(high)[..., None]))

    @property
    def mean(self) -> Array:
        return self._pick(self.joint.mean)

    @property
    def variance(self) -> Array:
        return self._pick(self.joint.variance)

    @property
    def bounds(self) -> tuple[Any, Any]:
        low, high = self.joint.bounds
        return self._pick(low), self._pick(high)

    def _pick(self, values: Array) -> Array:
        return jnp.broadcast_to(values, (*jnp.shape(values)[:-1], self.size))[..., self.axis]
