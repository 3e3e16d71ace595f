"""Stick-breaking in a fixed order, where the share that each stick takes depends on x."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.pytree import Pytree, Requirement
from dpjax.distributions.learnable import Values
from dpjax.weights.dependent import LOG_FLOOR, Dependent


class StickState(Pytree):
    """The learned `values`, a row of real numbers for each of K - 1 `sticks`, and `shared` work."""

    values: Values
    sticks: Array
    shared: Any


class Sticks(Dependent):
    """w_k(x) = p_k(x) prod_{l < k} (1 - p_l(x)), for independent sticks.

    A stick is a row of S real numbers. A subclass gives `sample_sticks`, `log_stick_prior`, `share`
    and `idle`, and is then fitted by Metropolis moves with the labels summed out. Each
    hyperparameter in `domains` may be learned.
    """

    def sample_sticks(self, key: Array, count: int) -> Array:
        """Shape [count, S], from the prior."""
        raise NotImplementedError

    def log_stick_prior(self, stick: Array) -> Array:
        """The log density of one stick, up to terms free of it and of learned hyperparameters."""
        raise NotImplementedError

    def log_delay(self, stick: Array) -> Array:
        """What each place further back adds to `log_stick_prior`, as a discount makes it do."""
        return jnp.zeros((), float)

    def prepared(self) -> Any:
        """Whatever `share` needs that follows from the hyperparameters alone."""
        return None

    def share(self, shared: Any, stick: Array, x: Array) -> Array:
        """p(x) for one stick [S] and one row. `shared` is what `prepared` gave."""
        raise NotImplementedError

    def idle(self, stick: Array) -> Array:
        """The stick, changed so that it takes nothing anywhere."""
        raise NotImplementedError

    def _state_of(self, values: Values, sticks: Array) -> StickState:
        return StickState(values, sticks, self.given(values).prepared())

    def sample_state(self, key: Array, capacity: int) -> StickState:
        value_key, stick_key = jax.random.split(key)
        values = self.draw_values(value_key)
        return self._state_of(values, self.given(values).sample_sticks(stick_key, capacity - 1))

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        yield x is not None, f"{type(self).__name__} needs covariates; pass x"

    def log_weights(self, state: StickState, x: Any) -> Array:
        given = self.given(state.values)
        shares = jax.vmap(lambda stick: given.share(state.shared, stick, x))(state.sticks)
        # A product with a triangle is several times as fast as XLA's running sum.
        earlier = jnp.tri(len(shares) + 1, len(shares), -1, dtype=shares.dtype)
        log_left = jnp.maximum(jnp.log1p(-shares), LOG_FLOOR)
        return jnp.pad(jnp.log(shares), (0, 1)) + jnp.matmul(earlier, log_left, precision="highest")

    def _log_weights_of_rows(self, state: StickState, x: Any) -> Array:
        if type(self).log_weights is not Sticks.log_weights:
            return super()._log_weights_of_rows(state, x)
        shares = self.given(state.values).shares_at(state.shared, x)(state.sticks)

        def broken(left: Array, share: Array) -> tuple[Array, Array]:
            return jnp.maximum(left * (1 - share), math.exp(LOG_FLOOR)), left * share

        left, taken = jax.lax.scan(broken, jnp.ones_like(shares[0]), shares)
        return jnp.log(jnp.concatenate([taken, left[None]]))

    def grown(self, state: StickState, capacity: int) -> StickState:
        spare = jnp.tile(self.idle(state.sticks[-1]), (capacity - 1 - len(state.sticks), 1))
        return state.replace(sticks=jnp.concatenate([state.sticks, spare]))

    def shares_at(self, shared: Any, x: Array) -> Callable[[Array], Array]:
        """A function from sticks [L, S] to their `share` [L, N] at x; a subclass may be quicker."""
        return jax.vmap(lambda stick: jax.vmap(lambda x: self.share(shared, stick, x))(x))
