"""A Beta factor for each of some Beta sticks (Blei and Jordan 2006)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import digamma

from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.core.sticks import log_stick_weights, split_logs
from dpjax.core.variates import log_gamma
from dpjax.distributions.learnable import Values
from dpjax.inference.mixtures.factors.base import Factor, Statistics, Step, factor_for, pooled
from dpjax.moves.for_weights.beta_sticks import stick_counts
from dpjax.moves.weight_update import log_stick_likelihood
from dpjax.weights import BetaSticks
from dpjax.weights.base import UrnState

_LEARN_EVERY = 16


class BetaFactor(Factor):
    """The components' sizes are all that it needs."""

    def log_weights(self) -> Array:
        return expected_log_weights(self.given, self.sizes)[:, None]

    def bound(self, shares: Array) -> Array:
        return log_label_prior(self.given, shares.sum(1))

    def merge_gains(self, shares: Array, first: Array, second: Array) -> Array:
        return stick_gains(
            self.given, pooled(shares.sum(1), first, second), first, second, len(shares)
        )

    def updated(self, step: Step) -> tuple[Values, Statistics]:
        due = step.may_merge | (step.number % _LEARN_EVERY == 0)
        return when(due, lambda old: learned(self.weights, old, step.sizes), self.values), {}

    def draws(self, keys: Array) -> UrnState:
        shapes = posterior_shapes(self.given, self.sizes)
        return lax.map(
            lambda key: UrnState(self.values, real(0), draw_log_weights(key, shapes)), keys
        )


factor_for.register(BetaSticks, lambda _: BetaFactor)


def posterior_shapes(sticks: BetaSticks, sizes: Array) -> Array:
    """The sticks' Beta parameters [2, K - 1], given components of these sizes [K]."""
    return jnp.stack(sticks.stick_parameters(len(sizes) - 1)) + jnp.stack(stick_counts(sizes))


def expected_log_weights(sticks: BetaSticks, sizes: Array) -> Array:
    """Shape [K], given components of these sizes [K]."""
    taken, left, whole = digamma(_with_sum(posterior_shapes(sticks, sizes)))
    return log_stick_weights(taken - whole, left - whole)


def draw_log_weights(key: Array, shapes: Array) -> Array:
    """Shape [K], from the sticks' Beta parameters [2, K - 1]."""
    return log_stick_weights(*split_logs(*log_gamma(key, shapes)))


def log_label_prior(sticks: BetaSticks, sizes: Array) -> Array:
    """The log probability of labels with these component sizes, the sticks integrated out."""
    prior, counts = sticks.stick_parameters(len(sizes) - 1), stick_counts(sizes)
    taken, left, whole = log_rising(_with_sum(prior), _with_sum(counts))
    return jnp.sum(taken + left - whole)


def stick_gains(
    sticks: BetaSticks, sizes: Array, first: Array, second: Array, capacity: int
) -> Array:
    """What each merge adds to `log_label_prior`, from the pairs' `sizes` [P], largest first."""
    places = jnp.arange(capacity)
    merged = jnp.where(places == second[:, None], 0, sizes[:capacity])
    merged = jnp.where(places == first[:, None], sizes[:, None], merged)
    each = jax.vmap(log_label_prior, (None, 0))(sticks, lax.top_k(merged, capacity)[0])
    return each - each[0]


def learned(sticks: BetaSticks, values: Values, sizes: Array) -> Values:
    """The hyperparameters, moved toward their mode given components of these sizes [K]."""
    counts = stick_counts(sizes)

    def log_likelihood(part: BetaSticks) -> Array:
        return log_stick_likelihood(*part.stick_parameters(len(sizes) - 1), *counts)

    return sticks.update_values(None, values, log_likelihood)


def _with_sum(pair: Any) -> Array:
    return jnp.stack([pair[0], pair[1], pair[0] + pair[1]])
