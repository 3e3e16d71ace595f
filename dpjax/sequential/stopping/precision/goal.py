"""How precise is precise enough: tolerances as people state them, and the intervals they judge."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, as_real, static
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.conclusion import Obstacle
from dpjax.sequential.stopping.precision.estimating import Estimating

_MOST_SKEWNESS, _MILD_SKEWNESS, _ENOUGH_FOR_SKEW = 0.35, 0.1, 200


class Goal(NamedTuple):
    """What each of K targets must reach.

    Attributes:
        tolerance, relative: shape [K]; 0 where none was given.
        watched: which targets have either.
        level: of each target's own interval.
    """

    tolerance: Array
    relative: Array
    watched: np.ndarray
    level: Array

    @property
    def score(self) -> Array:
        """The normal quantile that goes with the level."""
        return -ndtri((1 - self.level) / 2)

    def allowed(self, estimates: Array) -> Array:
        """The greatest half-widths for `estimates` [..., K]."""
        either = jnp.maximum(self.tolerance, self.relative * jnp.abs(estimates))
        return jnp.where(self.watched, either, jnp.inf)

    def furthest(self, half_widths: Array, estimates: Array) -> tuple[Array, Array]:
        """Of `half_widths` [..., K], the largest for what is allowed, and whether all are met."""
        allowed = self.allowed(estimates)
        met = ((half_widths <= allowed) | ~self.watched).all(-1)
        if len(self.watched) == 1:
            return half_widths[..., 0], met
        excess = jnp.where(self.watched, half_widths / allowed, -1)
        worst = jnp.argmax(excess, axis=-1, keepdims=True)
        return jnp.take_along_axis(half_widths, worst, axis=-1)[..., 0], met

    def obstacles(self, low: Array, high: Array, estimates: Array) -> dict[Obstacle, Array]:
        wide = ~((high - low) / 2 <= self.allowed(estimates)) & self.watched
        near_zero = wide & (self.tolerance == 0) & (low <= 0) & (high >= 0)
        return {Obstacle.NEAR_ZERO: near_zero, Obstacle.TOO_WIDE: wide}


class Precision(Estimating):
    """A rule that stops once intervals are narrow enough."""

    _: dataclasses.KW_ONLY
    relative: Any = None
    joint: bool = static(default=False)

    def __post_init__(self) -> None:
        if self.tolerance is None and self.relative is None:
            raise TypeError("give a tolerance in the samples' units, or relative= such as 0.05")
        for name, value in self._given.items():
            if isinstance(value, Mapping):
                self._assign(**{name: {key: as_real(value[key], name) for key in value}})
            else:
                self._make_real(name)
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        for each in jax.tree.leaves(self.tolerance):
            yield (each > 0) & (each < math.inf), "tolerance must be finite and above 0"
        for each in jax.tree.leaves(self.relative):
            yield (each > 0) & (each < 1), "relative must lie between 0 and 1; 5% is 0.05"
        yield from super().requirements()

    @property
    def _given(self) -> dict[str, Any]:
        stated = {"tolerance": self.tolerance, "relative": self.relative}
        return {name: value for name, value in stated.items() if value is not None}

    def _targets(self, prior: DirichletProcess) -> tuple[tuple[int, ...], tuple[str, ...], str]:
        """The shape of what is estimated, any names for its entries, and what an entry is."""
        return prior.sample_shape, prior.names, "coordinate of a sample"

    def _require_shapes(self, prior: DirichletProcess) -> None:
        super()._require_shapes(prior)
        shape, names, target = self._targets(prior)
        for name, value in self._given.items():
            if isinstance(value, dict):
                if not value or value.keys() - set(names) or any(map(np.ndim, value.values())):
                    raise ValueError(
                        f"{name} by name needs one number for some of the outputs' names, which "
                        f"are {list(names)}; got {list(value)}"
                    )
            elif names and np.size(value) > 1:
                raise ValueError(f"the outputs are named {list(names)}, so give {name} as a dict")
            elif np.shape(value) not in ((), (1,), shape):
                raise ValueError(
                    f"{name} must be one number, or one for each {target} ({math.prod(shape)} "
                    f"here); got shape {np.shape(value)}. To compare tolerances, use vmap"
                )

    def _goal(self, prior: DirichletProcess) -> Goal:
        shape, names, _ = self._targets(prior)
        size = math.prod(shape)

        def for_each(value: Any) -> Array:
            if isinstance(value, dict):
                return real([value.get(name, 0) for name in names])
            return jnp.broadcast_to(real(0 if value is None else value), size)

        watched = np.zeros(size, bool)
        for value in self._given.values():
            watched |= [name in value for name in names] if isinstance(value, dict) else True
        level = real(self.level).reshape(())
        if self.joint:
            # Šidák's (1967) inequality holds for normal errors with any correlation.
            level **= 1 / int(watched.sum())
        return Goal(for_each(self.tolerance), for_each(self.relative), watched, level)


def student(score: Array, freedom: Array) -> Array:
    """The t quantile that goes with a normal one, by Fisher's expansion."""
    freedom, square = jnp.maximum(freedom, 1), score**2
    terms = [
        (square + 1) / 4,
        ((5 * square + 16) * square + 3) / 96,
        (((3 * square + 19) * square + 17) * square - 15) / 384,
    ]
    return score * (1 + sum(term / freedom**power for power, term in enumerate(terms, 1)))


def skewed_arms(score: Array, skewness: Array, count: Array) -> tuple[Array, Array]:
    """How many standard errors an interval reaches below and above a mean of `count` terms.

    Samples that have missed a long tail have both a low mean and a low variance. Hall's (1992)
    correction for that lengthens one arm. The other keeps its length, since the estimate of a
    skewness is too noisy to shorten it.
    """
    shift = jnp.clip(skewness, -_MOST_SKEWNESS, _MOST_SKEWNESS) * (2 * score**2 + 1) / 6
    shift = jnp.where(_is_clear(skewness, count), shift, 0)
    return score + jnp.maximum(-shift, 0), score + jnp.maximum(shift, 0)


def is_too_skewed(skewness: Array, count: Array, half_width: Array, allowed: Array) -> Array:
    """Whether to wait. A few skewed samples show only a small part of their source's skewness.

    A skewness that chance could explain counts only if the interval has little room to spare.
    """
    matters = _is_clear(skewness, count) | (2 * half_width > allowed)
    return matters & (jnp.abs(skewness) > _MILD_SKEWNESS) & (count < _ENOUGH_FOR_SKEW)


def _is_clear(skewness: Array, count: Array) -> Array:
    """Whether it is twice its standard error for normal samples."""
    return jnp.abs(skewness) * count > 2 * math.sqrt(6)
