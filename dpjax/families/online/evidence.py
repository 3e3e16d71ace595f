"""What a conjugate mixture says of clusters, given sums of their rows' sufficient statistics."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax import components
from dpjax.components.functions import RandomFunction
from dpjax.components.product import Product
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree
from dpjax.core.special import log_gamma_function
from dpjax.distributions.learnable import Values, constrain, unconstrain

_FIRST_STEP, _LEAST_STEP, _MOST_STEP, _MOST_FREE = 0.2, 0.003, 1.0, 40.0
_WITH_PLAIN_STATISTICS = (
    components.Normal,
    components.MultivariateNormal,
    components.Poisson,
    components.Bernoulli,
    components.Categorical,
    components.MultivariateCategorical,
    components.Multinomial,
)


@functools.singledispatch
def held(part: Any) -> set[str]:
    """The hyperparameters with priors that old rows' statistics depend on, and so cannot move."""
    return set() if type(part) in _WITH_PLAIN_STATISTICS else set(part.priors)


held.register(
    components.LinearRegression,
    lambda part: part.priors.keys() & {"mean", "shared_spread", "_shared"},
)
held.register(RandomFunction, lambda part: part.priors.keys() - {"shape", "rate"})


@held.register(Product)
def _held_by_factors(part: Product) -> set[str]:
    return set(part._from_factors(part._each(lambda own: dict.fromkeys(held(own)))))


@functools.singledispatch
def _cautious(part: Any) -> Values:
    """Values for hyperparameters whose estimates would shut out clusters unlike the first few."""
    return {}


@_cautious.register(components.MultivariateNormal)
def _few_degrees_of_freedom(part: components.MultivariateNormal) -> Values:
    if "df" not in part.priors:
        return {}
    return {"df": jnp.clip(real(3 * part.row_shape[0]), *part.df.bounds)}


_cautious.register(Product, lambda part: part._from_factors(part._each(_cautious)))


def _learned_priors(model: Any) -> tuple[dict[str, Any], ...]:
    fixed = held(model.components) | _cautious(model.components).keys()
    own = {name: prior for name, prior in model.components.priors.items() if name not in fixed}
    return model.weights.priors, own


def _central(model: Any) -> tuple[Array, Any]:
    """The learned hyperparameters' starts as one unconstrained vector, and what unravels it."""
    starts = model.weights.central_values(), model.components.central_values()
    flat, unravel = ravel_pytree(
        [
            {name: unconstrain(prior, real(start[name])) for name, prior in priors.items()}
            for priors, start in zip(_learned_priors(model), starts, strict=True)
        ]
    )
    return real(flat), unravel


class Climb(Pytree):
    """Hyperparameters on their way to the mode, by the gradient's signs alone (Rprop).

    Signs suit a target whose scale changes with the rows remembered, and which never stands still.

    Attributes:
        free: their unconstrained values, shape [H].
        steps: the last step of each, with its sign.
    """

    free: Array
    steps: Array

    @classmethod
    def of(cls, model: Any) -> Self:
        free = _central(model)[0]
        return cls(free, jnp.full_like(free, _FIRST_STEP))

    def along(self, gradient: Array) -> Self:
        sizes = jnp.abs(self.steps) * jnp.where(gradient * self.steps > 0, 1.2, 0.5)
        steps = jnp.clip(sizes, _LEAST_STEP, _MOST_STEP) * jnp.where(gradient > 0, 1, -1)
        free = jnp.clip(self.free + steps, -_MOST_FREE, _MOST_FREE)
        return self.replace(free=jnp.where(jnp.abs(gradient) > 0, free, self.free), steps=steps)


class Evidence(NamedTuple):
    """A model with numbers for its hyperparameters. `totals` are sums of `row_statistics`."""

    urn: Any
    components: Any
    values: tuple[Values, Values]
    log_prior: Array

    @classmethod
    def of(cls, model: Any, free: Array, origin: Array) -> Self:
        priors, log_prior = _learned_priors(model), real(0)
        starts = model.components.central_values() | _cautious(model.components)
        values: tuple[Values, Values] = {}, starts
        for own, named, chosen in zip(priors, _central(model)[1](free), values, strict=True):
            for name, prior in own.items():
                chosen[name], density = constrain(prior, named[name])
                log_prior += density
        part = model.components.given(values[1]).with_origin(origin)
        return cls(model.weights.given(values[0]), part, values, log_prior)

    def log_marginals(self, totals: Array) -> Array:
        """Shape [K], from `totals` [K, 1 + S]."""
        part = self.components
        return jax.vmap(lambda own: part.log_marginal(part.unpack_statistics(own)))(totals)

    def log_joint(self, totals: Array) -> Array:
        """Of the hyperparameters, the clusters' sizes and their rows."""
        sizes = jax.lax.stop_gradient(totals[:, 0])
        whole = jnp.where(sizes >= jnp.minimum(0.5, sizes.max()), jnp.maximum(sizes, 1), 0)
        partition = self.urn.log_count_factor(whole, real(0)) + self.urn._log_size_factor(whole)
        partition += log_gamma_function(jnp.maximum(whole, 1)).sum()
        partition -= log_gamma_function(whole.sum())
        return self.log_prior + partition + self.log_marginals(totals).sum()

    def posteriors(self, totals: Array) -> Any:
        """Those of K clusters, and then of a new one."""
        part = self.components
        with_new = jnp.pad(totals, ((0, 1), (0, 0)))
        return jax.vmap(lambda own: part.posterior(part.unpack_statistics(own)))(with_new)

    def counts(self, sizes: Array) -> Array:
        """The urn's weights [K + 1]. Less than a row counts as that share of a cluster."""
        clusters = jnp.minimum(sizes, 1)
        opening = self.urn.opening_weight(clusters.sum(), real(0))
        # A negative concentration could outweigh the discount of part of a cluster.
        opening = jnp.maximum(opening, 0.01 * self.urn.discount)
        return jnp.append(sizes - self.urn.discount * clusters, opening)

    def log_weights(self, sizes: Array) -> Array:
        counts = self.counts(sizes)
        return jnp.where(
            counts > 0, jnp.log(jnp.where(counts > 0, counts, 1) / counts.sum()), -jnp.inf
        )

    def log_terms(self, totals: Array, y: Any, x: Any) -> Array:
        """log(weight times predictive density) of each cluster and a new one, shape [K + 1, N]."""
        by_row = jax.vmap(self.components.log_predictive, (None, 0, 0))
        fits = jax.vmap(by_row, (0, None, None))(self.posteriors(totals), y, x)
        return fits + self.log_weights(totals[:, 0])[:, None]

    def size_terms(self, sizes: Array, all_sizes: Array) -> Array:
        """What a cluster of each of `sizes` adds to the log prior of a partition."""
        discount, log_opening = self.urn.discount, jnp.log(self.counts(all_sizes)[-1])
        rising = log_gamma_function(jnp.maximum(sizes, 1) - discount)
        return jnp.minimum(sizes, 1) * log_opening + rising - log_gamma_function(1 - discount)
