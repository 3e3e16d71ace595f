"""The protocols for weights."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.pytree import Pytree, Requirement
from dpjax.distributions.learnable import Learnable, Values


class Weights(Learnable):
    """A prior on the weights of K components; the last takes the mass that the others leave.

    Its state is a pytree with the learned hyperparameters in `values`. A direct subclass writes
    `simulate`, `log_weights`, `grown`, `start` and `update`; the other members have defaults.

    Attributes:
        varies_with_x: whether `log_weights` reads x.
    """

    varies_with_x: ClassVar[bool] = False

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, Any]:
        """Labels from the prior, and a state that matches them.

        Args:
            x: the rows' covariates [`num_rows`, ...], or None.
            capacity: the state's truncation level K.

        Returns:
            The labels [`num_rows`], which may exceed the capacity, and the state.
        """
        raise NotImplementedError

    def start(self, key: Array, labels: Array, x: Any, capacity: int) -> Any:
        """A state of `capacity` components for a chain to start from, roughly suited to the labels.

        Args:
            labels, x: as for `update`.
        """
        from dpjax.moves.weight_update import start_weights

        return start_weights(self, key, labels, x, capacity)

    def update(
        self, key: Array, state: Any, labels: Array, sizes: Array, x: Any
    ) -> tuple[Any, Array]:
        """A move that leaves the state's law given the labels invariant; it may reorder components.

        Args:
            labels: each row's component, shape [N]; -1 for a masked row.
            sizes: the rows in each component, shape [K].
            x: the rows' covariates [N, ...], or None.

        Returns:
            The state, and for each component [K] the one whose rows and atom it takes over.
        """
        # The library's weights hold no samplers, but a subclass may call theirs through `super`.
        from dpjax.moves.weight_update import update_weights

        return update_weights(self, key, state, labels, sizes, x)[:2]

    def log_weights(self, state: Any, x: Any) -> Array:
        """The log weights [K] of one `state`, at one row's x."""
        raise NotImplementedError

    def _log_weights_of_rows(self, state: Any, x: Any) -> Array:
        """`log_weights` at each row of x, shape [K, N]; or [K, 1] if they ignore it."""
        if not self.varies_with_x:
            return self.log_weights(state, None)[:, None]
        return jax.vmap(lambda x: self.log_weights(state, x), out_axes=1)(x)

    def unassigned_mass(self, state: Any, x: Any) -> Array:
        """The mass at one row's x that the truncation leaves unassigned."""
        return jnp.exp(self.log_weights(state, x)[-1])

    def grown(self, state: Any, capacity: int) -> Any:
        """The state with `capacity` components, of which the new ones have no weight."""
        raise NotImplementedError

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """A truncation level at which about `leftover_rows` of `num_rows` choose the last."""
        return 64

    def tolerated_overflow(self, num_rows: int) -> float:
        """How many of `num_rows` the last component may hold on average, before `infer` grows K."""
        return 0.02

    @property
    def group_column(self) -> int | None:
        """The column of x that holds a code for these weights, and so is no regressor."""
        return None

    def model_requirements(self, model: Any) -> Iterable[Requirement]:
        """Pairs of a condition on the model that these weights go in, and its message."""
        return ()

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        """Conditions on the x of rows to be fitted, in the model's units, that new rows escape."""
        return ()

    def simulation_requirements(self, x: Any) -> Iterable[Requirement]:
        """Conditions on the x, in the model's units, at which the prior is drawn."""
        return ()

    def simulation_capacity(self, num_rows: int) -> int:
        """The truncation level at which so many rows are simulated, unless the user says."""
        return min(num_rows + 1, 4096)


class UrnState(Pytree):
    """The learned `values`, a `latent` number if the urn has one, and `log_weights` [K]."""

    values: Values
    latent: Array
    log_weights: Array


class Unvarying(Weights):
    """Weights that ignore x, and whose state is an `UrnState`."""

    def log_weights(self, state: UrnState, x: Any) -> Array:
        return state.log_weights

    def grown(self, state: UrnState, capacity: int) -> UrnState:
        extra = capacity - len(state.log_weights)
        padded = jnp.pad(state.log_weights[:-1], (0, extra), constant_values=-jnp.inf)
        return state.replace(log_weights=jnp.append(padded, state.log_weights[-1]))

    def _require_fixed(self) -> None:
        if self.priors:
            name = next(iter(self.priors))
            raise ValueError(f"this needs a number for {name}; use .given({{{name!r}: value}})")
