"""Rules that stop once a credible interval is narrow enough."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.core.settings import level_requirements
from dpjax.distributions.discrete import weight_before
from dpjax.sequential import predictive
from dpjax.sequential.moments import Moments
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.rule import Block, Rule, Scores, coordinate, scalar_process

_CHECK_BITS = 6
"""The quantile rule is checked 2 ** this times as the samples double."""

_WIDE_LEVEL, _FEWEST_BEYOND = 0.999, 20


def _requirements(rule: "MeanPrecision | QuantilePrecision") -> Iterable[Requirement]:
    yield (rule.tolerance > 0) & (rule.tolerance < math.inf), "tolerance must be finite and above 0"
    yield rule.min_samples >= 2, "min_samples must be at least 2: one sample shows no spread"
    yield from level_requirements(rule.level)


class MeanPrecision(Rule):
    """Stop once `mean_interval(level)` reaches no further than `tolerance` from its centre.

    For vectors every coordinate must. A wide prior inflates the interval; concentration 0 does not.
    """

    tolerance: Any
    min_samples: Any = 30
    _: dataclasses.KW_ONLY
    level: Any = 0.95

    def __post_init__(self) -> None:
        self._make_real(*self._children)
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        return _requirements(self)

    def requirements_on(self, prior: DirichletProcess) -> Iterable[Requirement]:
        yield (
            (prior.base.variance < math.inf) | (prior.prior_concentration == 0),
            "MeanPrecision needs a base with a finite variance, or concentration 0",
        )

    def init(self, prior: DirichletProcess, max_vertices: int) -> tuple[Moments, Array]:
        return prior.moments, real(0)

    def score(self, state: tuple[Moments, Array], block: Block) -> Scores:
        moments, seen = state
        _, variance = predictive.mean_and_variance(
            block.prior.measure, moments.running(block.values)
        )
        widest = variance[1:].reshape(block.size, -1).max(1)
        half_width = predictive.mean_half_width(widest, block.weight_before + 1, self.level)
        stop = (half_width <= self.tolerance) & (seen + block.numbers >= self.min_samples)
        unscored = jnp.zeros(block.size, bool)
        return Scores(
            half_width,
            stop,
            half_width,
            unscored,
            lambda count: (moments.add(block.values, count), seen),
        )

    def forget(
        self,
        state: tuple[Moments, Array],
        interval: Block,
        factor: Array,
        following: DirichletProcess,
    ) -> tuple[tuple[Moments, Array], Array]:
        _, seen = state
        return (following.moments, factor * (seen + interval.room)), jnp.int32(0)


class QuantilePrecision(Rule):
    """Stop once `quantile_interval(probability, level)` is at most twice `tolerance` wide.

    A check reads every sample. So beyond 128 samples it is made 64 times as their number doubles,
    which keeps the cost at n log n and overshoots by at most 1.6%.

    A narrow interval rests on the spacing of few samples, and stopping when that happens to be
    small loses coverage. So the 99.9% interval, scaled down as a normal one would be, must meet the
    tolerance too, and 20 samples must be expected beyond the quantile.

    Args:
        probability: one probability or several, all of which must be known well enough.
        axis: for vectors, the coordinate.
    """

    probability: Any
    tolerance: Any
    min_samples: Any = 30
    _: dataclasses.KW_ONLY
    level: Any = 0.95
    axis: int = static(default=0)

    def __post_init__(self) -> None:
        self._make_real(*self._children)
        if np.ndim(self.probability) > 1 or not np.size(self.probability):
            raise ValueError("probability must be a number or a list of numbers")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from _requirements(self)
        yield (
            (self.probability > 0) & (self.probability < 1),
            "probability must lie strictly between 0 and 1",
        )

    def init(self, prior: DirichletProcess, max_vertices: int) -> Array:
        scalar_process(prior, self.axis)
        return real(0)

    def score(self, state: Array, block: Block) -> Scores:
        probability = jnp.atleast_1d(real(self.probability))
        numbers = block.numbers
        (places,) = jnp.nonzero(_is_due(numbers), size=_most_due(block), fill_value=block.size)
        widths = self._widths(block, block.start + 1 + places, probability)
        half_width = jnp.full(block.size, jnp.inf, float).at[places].set(widths / 2, mode="drop")

        stop = (half_width <= self.tolerance) & (state + numbers >= self.min_samples)
        tail = jnp.minimum(probability, 1 - probability).min()
        stop &= (block.prior.moments.weight + numbers + 0.5) * tail >= _FEWEST_BEYOND
        return Scores(half_width, stop, half_width, jnp.zeros_like(stop), lambda count: state)

    def forget(
        self, state: Array, interval: Block, factor: Array, following: DirichletProcess
    ) -> tuple[Array, Array]:
        return factor * (state + interval.room), jnp.int32(0)

    @property
    def _short_block_limit(self) -> float:
        return 0

    def _widths(self, block: Block, numbers: Array, probability: Array) -> Array:
        """The widest interval after each of `numbers` samples, from one sort."""
        prior = scalar_process(block.prior, self.axis)
        samples = coordinate(block.samples, self.axis)
        atoms = jnp.concatenate([prior.atoms, samples, real(jnp.inf)[None]])
        weights = jnp.concatenate([prior.weights, jnp.ones_like(samples), real(0)[None]])
        order = jnp.argsort(atoms)
        atoms, weights, arrival = atoms[order], weights[order], order - len(prior.atoms)
        both = jnp.stack([real(self.level), jnp.maximum(real(self.level), _WIDE_LEVEL)])
        totals = (prior.concentration + numbers)[:, None]
        levels = jax.vmap(
            lambda level: predictive.quantile_levels(totals, probability, level), out_axes=2
        )(both)
        normal = ndtri((1 + both) / 2)

        def width(check: tuple[Array, Array]) -> Array:
            number, level = check
            before = weight_before(jnp.where(arrival < number, weights, 0))
            low, high = predictive.Predictive(prior.measure, atoms, before).quantile(level)
            return ((high - low).max(1) * normal[0] / normal).max()

        return lax.map(width, (numbers, jnp.moveaxis(levels, 1, 0)))


def _is_due(numbers: Array) -> Array:
    return numbers % (1 << jnp.maximum(31 - lax.clz(numbers) - _CHECK_BITS, 0)) == 0


def _most_due(block: Block) -> int:
    """The checks in a block. One of over 128 samples always ends where its buffer does."""

    def up_to(number: int) -> int:
        doublings = max(number.bit_length() - 1 - _CHECK_BITS, 0)
        return (doublings << _CHECK_BITS) + (number >> doublings)

    end = len(block.samples)
    return block.size if block.size <= 128 else up_to(end) - up_to(end - block.size)
