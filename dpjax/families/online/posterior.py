"""What an online mixture believes at one time, in the user's units."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import is_concrete, over_replications
from dpjax.core.variates import log_gamma
from dpjax.data.rows import Rows
from dpjax.families.online.batches import by_factor
from dpjax.families.online.state import OnlineState, over_terms, scores
from dpjax.mixture import Mixture, named_values
from dpjax.posterior.draws import Draws
from dpjax.posterior.predicting import Predicting
from dpjax.weights.base import UrnState

_NUM_DRAWS = 400


class OnlinePosterior(Predicting):
    """The methods of `Predicting`, and the clusters of the moment in the order of their numbers.

    Densities are exact given the state. The other predictions average over 400 draws from it.
    """

    status: Array
    _state: OnlineState

    _describes_rows: ClassVar = False

    @property
    def numbers(self) -> Array:
        """The clusters' numbers, shape [K]; -1 for an empty component."""
        return self._state.numbers

    @property
    def sizes(self) -> Array:
        """What forgetting has left of each cluster's rows, shape [K]."""
        return self._state.sizes

    @property
    @over_replications
    def centres(self) -> Any:
        """Each cluster's mean y, shape [K, ...]; NaN where it has no values."""
        return self._outward(centres_of(self._state, self.rows.y))

    @property
    @over_replications
    def values(self) -> dict[str, Array]:
        """The hyperparameters that have priors, as point estimates."""
        of_weights, of_components = self._state._evidence(self._bare).values
        return named_values(UrnState(of_weights, real(0), real(0)), of_components)

    @over_replications
    def membership(self, y: Any, x: Any = None, *, mask: Any = None) -> Array:
        """Each row's chance of each cluster in `numbers`, and last of a new one: [rows, K + 1]."""
        return self._by_row(_membership, y, x, mask)

    @over_replications
    def anomaly(self, y: Any, x: Any = None, *, mask: Any = None) -> Array:
        """The log of how much better the prior explains each row than the clusters do: [rows].

        It has no units. Typical rows score below 0, and those far from every cluster or in a very
        rare one above it. With no clusters it is 0.
        """
        return self._by_row(lambda *given: _scores(*given)[1], y, x, mask)

    def _by_row(self, function: Callable[..., Array], y: Any, x: Any, mask: Any) -> Array:
        rows, status, single = self._new_rows(y, x, mask)
        values = function(self._bare, self._state, rows.y, rows.x).T
        xp: Any = np if is_concrete(values) else jnp
        values = xp.where(status == 0, xp.where(rows.mask, values, 0), xp.nan).T
        return jax.device_put(values[0] if single else values)

    def _new_rows(self, y: Any, x: Any, mask: Any) -> tuple[Rows, Array, bool]:
        return super()._new_rows(by_factor(self.model, y), x, mask)

    def _log_predictive(self, y: Any, x: Any) -> Array:
        return _scores(self._bare, self._state, y, x)[0]

    @property
    def _predictive_draws(self) -> Draws:
        return _draws(self._bare, self._state)


_scores = jax.jit(scores)


def centres_of(state: OnlineState, like: Any) -> Any:
    """In the model's units, with the structure of the rows of y `like` [N, ...]."""
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([leaf[0].size for leaf in leaves])
    parts = jnp.split(state._clumps.centres(state._shares), ends, axis=1)
    pairs = zip(parts, leaves, strict=False)
    return jax.tree.unflatten(
        structure, [part.reshape(-1, *leaf.shape[1:]) for part, leaf in pairs]
    )


@jax.jit
def _membership(model: Mixture, state: OnlineState, y: Any, x: Any) -> Array:
    return over_terms(lambda terms: jax.nn.softmax(terms, axis=0).T, model, state, y, x)


@jax.jit
def _draws(model: Mixture, state: OnlineState) -> Draws:
    """Shape [1, draws, K + 1, ...]. One key serves every state, so answers move smoothly."""
    evidence = state._evidence(model)
    posteriors, counts = evidence.posteriors(state._totals), evidence.counts(state.sizes)
    sizes = jnp.append(state.sizes > 0, False).astype(jnp.int32)

    def draw(key: Array) -> Draws:
        keys = jax.random.split(key, len(counts) + 1)
        atoms = jax.vmap(evidence.components.sample_posterior)(keys[1:], posteriors)
        logs = jnp.where(counts > 0, log_gamma(keys[0], jnp.where(counts > 0, counts, 1)), -jnp.inf)
        weights = UrnState(evidence.values[0], real(0), jax.nn.log_softmax(logs))
        return Draws(sizes, atoms, weights, evidence.values[1], jnp.int32(0))

    draws = jax.vmap(draw)(jax.random.split(jax.random.key(0), _NUM_DRAWS))
    return jax.tree.map(lambda leaf: leaf[None], draws)
