"""Posterior draws of a mixture, and the distribution of a new row under each."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.components import Conjugate
from dpjax.core.pytree import Pytree
from dpjax.core.variates import choose, open_uniform
from dpjax.distributions.learnable import Values


class Draws(Pytree):
    """Each field has the leading axes [chains, draws]. The methods are for one draw.

    Attributes:
        sizes: the rows in each component, shape [..., K].
        atoms: each component's parameters. An empty component's are a draw from the prior.
        weights: the weights' state; for an urn, `weights.log_weights` has shape [..., K].
        component_values: the components' learned hyperparameters.
        overflow: what the method reported for the sweep.
    """

    sizes: Array
    atoms: Any
    weights: Any
    component_values: Values
    overflow: Array

    def pooled(self) -> Self:
        """With one leading axis for all chains' draws."""
        return jax.tree.map(lambda leaf: leaf.reshape(self.overflow.size, *leaf.shape[2:]), self)

    def padded(self, weights: Any, capacity: int) -> Self:
        """With more components, of no size or weight, before the last."""
        indices = jnp.minimum(jnp.arange(capacity), self.sizes.shape[-1] - 1)
        spare = (indices == indices[-1]).at[-1].set(False)
        return self.replace(
            sizes=jnp.where(spare, 0, jnp.asarray(self.sizes)[..., indices]),
            atoms=jax.tree.map(lambda leaf: jnp.asarray(leaf)[:, :, indices], self.atoms),
            weights=jax.vmap(jax.vmap(lambda state: weights.grown(state, capacity)))(self.weights),
        )

    def at(self, model: Any, x: Any, *, smooth: bool = False) -> "Draws":
        """The draw as it stands at one row's x, for models whose atoms change with it.

        With `smooth`, anything on which a prediction depends linearly may take its mean.
        """
        return self

    def by_component(self, model: Any, x: Any, shares: Array) -> Array:
        """For each component of `at`, the row of `shares` [labels, C + 1] for its rows' label.

        The last column stands for a new cluster.
        """
        return shares

    def log_terms(self, model: Any, y: Any, x: Any, *, smooth: bool) -> Array:
        """log(weight times likelihood) of each component [K].

        The leftover mass belongs to many unseen atoms, so it gets the prior predictive density if
        that is known. With `smooth`, so does every empty component: that leaves the posterior mean
        as it is and takes the noise out of its tails.
        """
        components, here = model.components.given(self.component_values), self.at(model, x)
        fits = jax.vmap(lambda atom: components.log_prob(atom, y, x))(here.atoms)
        if isinstance(components, Conjugate):
            unseen = (here.sizes == 0) & (smooth | (jnp.arange(len(fits)) == len(fits) - 1))
            fits = jnp.where(unseen, components.log_prior_predictive(y, x), fits)
        return model.weights.log_weights(here.weights, x) + fits

    def log_prob(self, model: Any, y: Any, x: Any, *, smooth: bool) -> Array:
        return logsumexp(self.log_terms(model, y, x, smooth=smooth))

    def average(self, model: Any, x: Any, function: Callable[[Any, Any], Array]) -> Array:
        """The weighted mean over the components of `function(components, atom)`."""
        components, here = model.components.given(self.component_values), self.at(model, x)
        values = jax.vmap(lambda atom: function(components, atom))(here.atoms)
        shares = jnp.exp(model.weights.log_weights(here.weights, x))
        shares = shares.reshape(-1, *[1] * (values.ndim - 1))
        return jnp.where(shares > 0, shares * values, 0).sum(0)

    def cdf(self, model: Any, y: Array, x: Any) -> Array:
        return jnp.minimum(self.average(model, x, lambda part, atom: part.cdf(atom, y, x)), 1)

    def sample(self, model: Any, label_key: Array, row_key: Array, x: Any) -> Any:
        label = choose(open_uniform(label_key, ()), model.weights.log_weights(self.weights, x))
        atom = jax.tree.map(lambda leaf: leaf[label], self.atoms)
        return model.components.given(self.component_values).sample(row_key, atom, x)

    def mean(self, model: Any, x: Any) -> Array:
        return self.average(model, x, lambda part, atom: part.expectation(atom, x))
