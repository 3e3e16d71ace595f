"""The protocol for weights that change with a covariate."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.core.variates import choose, log_gamma, open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.weights.base import Weights

Part = TypeVar("Part", bound="Dependent")

LOG_FLOOR = -60.0


class Dependent(Weights):
    """Weights that depend on x. They do not integrate out, so the last slot truncates the prior."""

    _shaping: ClassVar[tuple[str, ...]] = ()
    """The settings that say how far sticks reach, as against how much they take."""

    def sample_state(self, key: Array, capacity: int) -> Any:
        """A draw from the prior, learned settings included."""
        raise NotImplementedError

    def _explore(self, key: Array, state: Any, log_fits: Array, rows: Rows) -> tuple[Any, Array]:
        """A move with the labels summed out, made just before the rows are seated afresh.

        Given its rows, a cluster can hardly move or change places. Without them it can.

        Args:
            log_fits: each slot's log likelihood for each row, shape [K, N].

        Returns:
            The state, and for each slot [K] the one whose atom it takes over.
        """
        return state, jnp.arange(len(log_fits), dtype=jnp.int32)

    def _reseat(
        self, key: Array, state: Any, log_fits: Array, rows: Rows
    ) -> tuple[Any, Array, Array]:
        """What `explore` gives, and then new labels [N]; -1 where no slot is possible."""
        explore_key, seat_key = jax.random.split(key)
        state, order = self._explore(explore_key, state, log_fits, rows)
        log_weights = jax.vmap(lambda x: self.log_weights(state, x), out_axes=1)(rows.x)
        labels = choose(open_uniform(seat_key, (len(rows),)), log_weights + log_fits[order])
        return state, order, labels

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, Any]:
        state_key, label_key = jax.random.split(key)
        state = self.sample_state(state_key, capacity)
        log_weights = jax.vmap(lambda x: self.log_weights(state, x), out_axes=1)(x)
        return choose(open_uniform(label_key, (num_rows,)), log_weights), state

    def tolerated_overflow(self, num_rows: int) -> float:
        # Places at the edge are reached by few sticks, so a stricter limit would be dear. This one
        # is still far below the sampling error of any weight.
        return max(0.25, num_rows / 2000)

    def simulation_capacity(self, num_rows: int) -> int:
        return min(4 * self.slots_needed(num_rows, self.tolerated_overflow(num_rows) / 10), 4096)


def relative_fits(log_fits: Array, rows: Rows) -> Array:
    """Likelihoods [K, N] as shares of each row's best, and 1 for masked rows."""
    # The floor keeps a row's density positive where its best slots are out of reach.
    fits = jnp.exp(jnp.maximum(log_fits - log_fits.max(0), LOG_FLOOR))
    return jnp.where(rows.mask & ~jnp.isnan(fits), fits, 1)


def draw_sticks(key: Array, taken: Array, passed: Array) -> Array:
    """The logits of sticks V ~ Beta(taken, passed); V itself would round to 1 in float32."""
    first, second = log_gamma(key, jnp.stack(jnp.broadcast_arrays(taken, passed)))
    return first - second


def update_sticks(
    key: Array,
    weights: Part,
    values: Values,
    parameters: Callable[[Part], tuple[Any, Any]],
    taken: Array,
    passed: Array,
    log_rest: Callable[[Part], Any] = lambda part: 0.0,
) -> tuple[Values, Array]:
    """Settings and the logits of Beta sticks, given the rows that each took and that it passed.

    The settings on which the prior's two `parameters` depend are drawn with the sticks summed out.
    `log_rest` is any other term of their log likelihood. The `_shaping` settings are left alone.
    """
    value_key, stick_key = jax.random.split(key)
    counts = real(jnp.stack([taken, passed, taken + passed]))

    def log_likelihood(part: Part) -> Array:
        first, second = parameters(part)
        starts = jnp.stack(jnp.broadcast_arrays(first, second, first + second)).reshape(3, -1)
        each = log_rising(starts, counts)
        return jnp.sum(each[0] + each[1] - each[2]) + log_rest(part)

    held = {name: value for name, value in values.items() if name in weights._shaping}
    free = {name: value for name, value in values.items() if name not in held}
    values = held | weights.given(held).update_values(value_key, free, log_likelihood)
    first, second = parameters(weights.given(values))
    return values, draw_sticks(stick_key, first + counts[0], second + counts[1])
