"""From a noisy sequence of divergences to a verdict."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import LongSum, real
from dpjax.core.ordering import running_sums
from dpjax.core.pytree import Pytree


class Smoothed(NamedTuple):
    """For each sample: the statistic, whether it is low enough, and whether the sample counted.

    Attributes:
        points: how many have counted by then, in earlier blocks too.
    """

    statistic: Array
    low_enough: Array
    scored: Array
    points: Array
    state_after: Callable[[Array], Any]


class Smoother(Pytree):
    """Turns divergences into a statistic. Its state carries over from interval to interval."""

    _default_min_samples: ClassVar[int] = 30

    def _init(self) -> Any:
        return None

    def _smooth(
        self, state: Any, divergences: Array, numbers: Array, threshold: Array, points: Array
    ) -> Smoothed:
        """Judge `divergences` [N] of the samples `numbers` [N], after `points` scored samples."""
        raise NotImplementedError


class Realized(Smoother):
    """Stop at the first divergence below the threshold (15). One lucky sample is enough."""

    _default_min_samples: ClassVar[int] = 1

    def _smooth(
        self, state: Any, divergences: Array, numbers: Array, threshold: Array, points: Array
    ) -> Smoothed:
        scored = jnp.isfinite(divergences)
        points += running_sums(real(scored))
        return Smoothed(divergences, divergences < threshold, scored, points, lambda count: state)


class Modelled(Smoother):
    """Fit KL_n = n ** -c by least squares in logs; stop when the fit is below the threshold (18).

    A divergence of zero or infinity has no logarithm, and stays out of the fit.
    """

    def _init(self) -> tuple[LongSum, ...]:
        return LongSum.of(0), LongSum.of(0)

    def _smooth(
        self, state: Any, divergences: Array, numbers: Array, threshold: Array, points: Array
    ) -> Smoothed:
        log_numbers = jnp.log(real(numbers))
        terms = self._terms(log_numbers, jnp.log(divergences))
        scored = (divergences > 0) & (divergences < jnp.inf)
        counts, *gains = (running_sums(jnp.where(scored, term, 0)) for term in (real(1), *terms))
        points += counts
        sums = [total.high + (total.low + gain) for total, gain in zip(state, gains, strict=True)]
        defined = (sums[1] > 0) & (numbers > 1)
        fit = jnp.where(defined, sums[0] / sums[1] * log_numbers, jnp.inf)

        def state_after(count: Array) -> tuple[LongSum, ...]:
            last = jnp.maximum(count - 1, 0)
            taken = [jnp.where(count > 0, gain[last], 0) for gain in gains]
            return tuple(total.add(gain) for total, gain in zip(state, taken, strict=True))

        limit = self._log_threshold(threshold, sums, points)
        return Smoothed(jnp.exp(fit), fit < limit, scored, points, state_after)

    def _terms(self, x: Array, y: Array) -> list[Array]:
        """The summands of the paper's a and b."""
        return [x * y, x * x]

    def _log_threshold(self, threshold: Array, sums: list[Array], points: Array) -> Array:
        return jnp.log(threshold)


class Adaptive(Modelled):
    """As `Modelled`, with the fit's root mean square residual for the threshold (Remark 1).

    The rule's own threshold is not used. This is lax: it tends to stop at `min_samples`.
    """

    def _init(self) -> tuple[LongSum, ...]:
        return *super()._init(), LongSum.of(0)

    def _terms(self, x: Array, y: Array) -> list[Array]:
        return [*super()._terms(x, y), y * y]

    def _log_threshold(self, threshold: Array, sums: list[Array], points: Array) -> Array:
        a, b, squares = sums
        return jnp.log(jnp.maximum(squares - a * a / b, 0) / points) / 2
