"""The assignment of rows under weights that depend on x."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.pytree import Requirement
from dpjax.core.status import Status, flag
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.assignment import Assignment
from dpjax.moves.base import MoveInfo, needs
from dpjax.moves.state import ChainState
from dpjax.weights.dependent import LOG_FLOOR, Dependent


class DependentAssignment(Assignment):
    """`Assignment` for `Dependent` weights, with a warm-up that lets clusters find their places.

    Many rows pin a stick's place and reach, so a chain must find its way while they are few.
    """

    _is_gradual: ClassVar = True

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield needs(self, model.weights, isinstance(model.weights, Dependent), "Dependent weights")

    def _assigned(
        self, key: Array, state: ChainState, model: Any, rows: Rows
    ) -> tuple[ChainState, MoveInfo]:
        log_fits = model.components.given(state.component_values).log_likelihoods(state.atoms, rows)
        # A cluster that formed in the last component could never leave it, so at first none may.
        is_early = 2 * state.sweep < state.num_warmup
        log_fits = log_fits.at[-1].add(jnp.where(is_early, LOG_FLOOR / 4, 0))
        weights, order, labels, info = self._drawn(
            key, model.weights, state.weights, log_fits, rows
        )
        # Atoms of bounded support may take some sweeps to cover every row.
        is_lost = (rows.mask & ~(log_fits.max(0) > -jnp.inf)).any() & (state.sweep >= 50)
        return state.replace(
            # A row that no component can reach goes to the last, where the overflow shows it.
            labels=jnp.where(rows.mask, labels % state.capacity, -1),
            atoms=jax.tree.map(lambda leaf: leaf[order], state.atoms),
            weights=weights,
            status=state.status | flag(is_lost, Status.NUMERICAL),
        ), info

    def _drawn(
        self, key: Array, weights: Any, state: Any, log_fits: Array, rows: Rows
    ) -> tuple[Any, Array, Array, MoveInfo]:
        """What `_explored` gives, with new labels [N]; -1 where no component is possible."""
        explore_key, label_key = jax.random.split(key)
        state, order, info = self._explored(explore_key, weights, state, log_fits, rows)
        log_weights = weights._log_weights_of_rows(state, rows.x)
        labels = choose(open_uniform(label_key, (len(rows),)), log_weights + log_fits[order])
        return state, order, labels, info

    def _explored(
        self, key: Array, weights: Any, state: Any, log_fits: Array, rows: Rows
    ) -> tuple[Any, Array, MoveInfo]:
        """Moves of the weights with the labels summed out, given the log likelihoods [K, N].

        Given its rows, a cluster can hardly move or change places. Without them it can.

        Returns:
            The weights' state; for each component [K], the one whose atom it takes; the counts.
        """
        return state, jnp.arange(len(log_fits), dtype=jnp.int32), MoveInfo()


def relative_fits(log_fits: Array, rows: Rows) -> Array:
    """Likelihoods [K, N] as shares of each row's best, and 1 for masked rows."""
    # The floor keeps a row's density positive where its best components are out of reach.
    fits = jnp.exp(jnp.maximum(log_fits - log_fits.max(0), LOG_FLOOR))
    return jnp.where(rows.mask & ~jnp.isnan(fits), fits, 1)
