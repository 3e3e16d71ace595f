"""What can be read off a process: predictive summaries, and credible intervals for F."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from dpjax.core.arguments import (
    defined,
    read_level,
    read_probabilities,
    read_values,
    unexplained_nan,
)
from dpjax.core.numerics import per_row, real
from dpjax.core.pytree import over_replications
from dpjax.sequential import dispersion, predictive
from dpjax.sequential.base_measure import BaseMeasure, weighted_sum
from dpjax.sequential.belief import Belief
from dpjax.sequential.cells import cell_weights, read_edges


class Summaries(Belief):
    """The half of a `DirichletProcess` that only reads its state."""

    def mean(self) -> Array:
        """The predictive mean (11), for each coordinate."""
        return defined("mean", self._mean_and_variance()[0], self.status)

    def variance(self) -> Array:
        """The predictive variance, for each coordinate."""
        return defined("variance", self._mean_and_variance()[1], self.status)

    def expectation(self, function: Callable[[Array], Any] | None = None) -> Any:
        """The predictive mean of a function of one sample; by default, of the tracked one.

        The base's share is integrated numerically; see the manual for the accuracy.

        Args:
            function: takes one sample, and gives an array or a pytree of arrays.

        Returns:
            The same shapes as the function's result.
        """
        result = self._expectation(function)
        if any(unexplained_nan(leaf, self.status) for leaf in jax.tree.leaves(result)):
            raise ValueError(
                "the function is NaN at a sample or somewhere in the base's support; choose a "
                "base within its domain, or concentration 0"
            )
        return result

    def cdf(self, values: ArrayLike) -> Array:
        """The predictive P(X <= value), in the shape of `values`."""
        return self._cdf(read_values(values))

    def quantile(self, probabilities: ArrayLike) -> Array:
        """The smallest values at which the predictive CDF reaches `probabilities`.

        Args:
            probabilities: from 0 to 1, in any shape.

        Returns:
            The same shape.
        """
        return self._quantile(read_probabilities(probabilities))

    def mean_interval(self, level: ArrayLike = 0.95) -> tuple[Array, Array]:
        """A central credible interval for the mean of F, by the normal approximation.

        Args:
            level: the probability that an interval holds.

        Returns:
            (low, high), each in the shape of one sample.
        """
        mean, variance = self.mean(), self.variance()
        if self._importance is not None:
            variance *= self._mean_inflation()
        return _around(mean, variance, self.concentration, read_level(level))

    def cdf_interval(self, values: ArrayLike, level: ArrayLike = 0.95) -> tuple[Array, Array]:
        """Exact pointwise credible intervals for F(value): a band, given a grid of values.

        Args:
            values: in any shape.
            level: the probability that an interval holds.

        Returns:
            (low, high), each in the shape of `values`.
        """
        return self._cdf_interval(read_values(values), read_level(level))

    def quantile_interval(
        self, probabilities: ArrayLike, level: ArrayLike = 0.95
    ) -> tuple[Array, Array]:
        """Exact pointwise credible intervals for quantiles of F.

        Args:
            probabilities: from 0 to 1, in any shape.
            level: the probability that an interval holds.

        Returns:
            (low, high), each in the shape of `probabilities`.
        """
        return self._quantile_interval(read_probabilities(probabilities), read_level(level))

    @over_replications
    def dirichlet(self, edges: ArrayLike) -> Array:
        """The parameters [K + 1] of the Dirichlet that K rising edges induce (12).

        The cells are (-inf, first), [first, second), ..., [last, inf).
        """
        self._require_scalar()
        return cell_weights(self._measure(), self.atoms, self.weights, read_edges(edges))

    def _measure(self) -> BaseMeasure:
        if self.measure.weights.ndim > 1:
            raise ValueError(
                "an array of concentrations is only a schedule for a Tracker's alternative; "
                "to sweep the concentration, build the process under jax.vmap"
            )
        return self.measure

    def _require_scalar(self) -> None:
        if self.sample_shape:
            raise ValueError(
                "this summary is for scalars; choose a coordinate with .marginal(axis)"
            )

    def _predictive(self) -> predictive.Predictive:
        self._require_scalar()
        return predictive.Predictive.of(self._measure(), self.atoms, self.weights)

    @over_replications
    @jax.jit
    def _mean_and_variance(self) -> tuple[Array, Array]:
        base = predictive.never_empty(self._measure(), self.moments.weight)
        return predictive.mean_and_variance(base, self.moments)

    @over_replications
    @jax.jit
    def _mean_inflation(self) -> Array:
        return dispersion.mean_inflation(self, *self._mean_and_variance())

    @over_replications
    def _expectation(self, function: Callable[[Array], Any] | None) -> Any:
        # The function stays outside jit, where every new lambda would compile everything again.
        if function is not None:
            atoms = self.atoms, self.weights
            return weighted_sum(function, *_nodes(self._measure(), self.moments.weight, atoms)[:2])
        if self.tracked is None:
            raise ValueError("pass a function, or build the prior with tracked=")
        points, shares, total = _nodes(self._measure(), self.moments.weight, None)
        from_base = weighted_sum(self.tracked, points, shares)
        return jax.tree.map(lambda a, b: a + b / total, from_base, self.tracked_sum)

    @over_replications
    @jax.jit
    def _cdf(self, values: Array) -> Array:
        return self._predictive().cdf(real(values))

    @over_replications
    @jax.jit
    def _quantile(self, probabilities: Array) -> Array:
        return self._predictive().quantile(real(probabilities))

    @over_replications
    @jax.jit
    def _cdf_interval(self, values: Array, level: Array) -> tuple[Array, Array]:
        totals = dispersion.concentration_at(self, real(values))
        low, high = predictive.cdf_bounds(totals, self._cdf(values), _valid(level))
        return low, high

    @over_replications
    @jax.jit
    def _quantile_interval(self, probabilities: Array, level: Array) -> tuple[Array, Array]:
        totals = dispersion.concentration_at(self, self._quantile(probabilities))
        levels = predictive.quantile_levels(totals, real(probabilities), _valid(level))
        # The levels have no gradient, and the rest of one would mislead.
        low, high = lax.stop_gradient(self)._quantile(levels)
        return low, high


def _valid(level: Array) -> Array:
    """A traced level cannot be refused, so one out of range becomes NaN."""
    return jnp.where((level > 0) & (level < 1), real(level), jnp.nan)


@jax.jit
def _around(mean: Array, variance: Array, total: Array, level: Array) -> tuple[Array, Array]:
    half_width = predictive.mean_half_width(variance, per_row(total, mean), _valid(level))
    return mean - half_width, mean + half_width


@jax.jit
def _nodes(
    base: BaseMeasure, sample_weight: Array, atoms: tuple[Array, Array] | None
) -> tuple[Array, Array, Array]:
    """Points that integrate the base and any atoms, their predictive shares, and the total."""
    base = predictive.never_empty(base, sample_weight)
    points, weights = base.nodes()
    if atoms is not None:
        points, weights = jnp.concatenate([points, atoms[0]]), jnp.concatenate([weights, atoms[1]])
    total = base.total + sample_weight
    return points, weights / total, total
