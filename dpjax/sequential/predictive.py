"""Summaries of the predictive distribution: a base measure plus weighted atoms."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from dpjax.core.beta import beta_cdf, beta_quantile
from dpjax.core.lanes import select
from dpjax.core.numerics import first_true, invert
from dpjax.core.pytree import Pytree
from dpjax.distributions.discrete import staircase
from dpjax.sequential.base_measure import BaseMeasure
from dpjax.sequential.moments import Moments


def never_empty(base: BaseMeasure, sample_weight: Array) -> BaseMeasure:
    """With no weight at all the predictive is the prior's base, its limit as v0 falls to 0."""
    first = jnp.zeros_like(base.weights).at[0].set(1)
    unit = base.replace(weights=first, log_weights=jnp.log(first))
    return select(base.total + sample_weight == 0, unit, base)


def mean_and_variance(base: BaseMeasure, moments: Moments) -> tuple[Array, Array]:
    """Of base plus samples; NaN where a part with weight has no such moment."""
    total = base.total + moments.weight
    centre = moments.centre.value
    means = [jnp.where(weight > 0, part.mean, centre) for weight, part in base.terms()]
    shift = sum(w * (mean - centre) for w, mean in zip(base.weights, means, strict=True)) / total
    scatter = moments.scatter + moments.weight * shift**2
    for (weight, part), mean in zip(base.terms(), means, strict=True):
        scatter += weight * (jnp.where(weight > 0, part.variance, 0) + (mean - centre - shift) ** 2)
    return centre + shift, scatter / total


def mean_half_width(variance: Array, concentration: Array, level: Array) -> Array:
    """Half the normal credible interval for the mean of F, whose variance is exact."""
    return ndtri((1 + level) / 2) * jnp.sqrt(variance / (concentration + 1))


def tail_probabilities(level: Array, like: Array) -> Array:
    """The two probabilities that bound a central interval, shape [2, 1, ...]."""
    return jnp.stack([(1 - level) / 2, (1 + level) / 2]).reshape(2, *[1] * like.ndim)


def cdf_bounds(concentration: Array, cdf: Array, level: Array) -> Array:
    """Central intervals [2, ...] of F(x) ~ Beta(v Fn(x), v (1 - Fn(x)))."""
    tails = tail_probabilities(level, cdf)
    # As v falls to 0 the Beta splits between 0 and 1; a tiny v gives that limit.
    concentration = jnp.maximum(concentration, 1e-6)
    bounds = beta_quantile(concentration * cdf, concentration * (1 - cdf), tails)
    return jnp.where(jnp.isnan(cdf), jnp.nan, bounds)


def quantile_levels(concentration: Array, probability: Array, level: Array) -> Array:
    """The predictive's probabilities [2, ...] whose quantiles bound a quantile of F.

    F's quantile lies at or below x exactly when F(x) reaches the probability.
    """
    concentration, probability = jnp.broadcast_arrays(jnp.maximum(concentration, 1e-6), probability)
    tails = tail_probabilities(level, probability)
    zero = jnp.zeros((2, *probability.shape), float)

    def reached(cdf: Array) -> Array:
        return 1 - beta_cdf(concentration * cdf, concentration * (1 - cdf), probability) >= tails

    return first_true(reached, zero, zero + 1)


class Predictive(Pytree):
    """A scalar predictive with its atoms sorted, ready for many queries.

    Attributes:
        atoms: sorted, shape [K]; those of no weight may lie anywhere in the order.
        before: the atoms' weight before each place, shape [K + 1].
    """

    base: BaseMeasure
    atoms: Array
    before: Array

    @classmethod
    def of(cls, base: BaseMeasure, atoms: Array, weights: Array) -> Self:
        # A spare atom of no weight means that an empty buffer needs no special case.
        atoms, before = staircase(jnp.pad(atoms, (0, 1)), jnp.pad(weights, (0, 1)))
        return cls(never_empty(base, before[-1]), atoms, before)

    @property
    def total(self) -> Array:
        return self.base.total + self.before[-1]

    def cdf(self, values: Array) -> Array:
        from_atoms = self.before[jnp.searchsorted(self.atoms, values, side="right")]
        return jnp.minimum((self.base.mass_up_to(values) + from_atoms) / self.total, 1)

    def quantile(self, probabilities: Array) -> Array:
        """The smallest value whose CDF reaches each probability, within the support."""
        at_atoms = (self.base.mass_up_to(self.atoms) + self.before[1:]) / self.total
        place = jnp.searchsorted(at_atoms, probabilities)
        place = jnp.minimum(place, len(self.atoms) - 1)
        # Before that atom only the base adds weight, and it may get there first.
        missing = probabilities * self.total - self.before[place]
        smooth = jnp.where(self.base.total > 0, invert(self.base.mass_up_to, missing), jnp.inf)
        previous = jnp.where(place > 0, self.atoms[place - 1], -jnp.inf)
        value = jnp.minimum(jnp.maximum(smooth, previous), self.atoms[place])

        low, high = self.base.lowest_and_highest()
        live = jnp.diff(self.before) > 0
        low = jnp.minimum(low, jnp.where(live, self.atoms, jnp.inf).min())
        high = jnp.maximum(high, jnp.where(live, self.atoms, -jnp.inf).max())
        value = jnp.where((value < low) | (probabilities == 0), low, value)
        value = jnp.where((value > high) | (probabilities == 1), high, value)
        return jnp.where((probabilities >= 0) & (probabilities <= 1), value, jnp.nan)
