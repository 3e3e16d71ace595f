"""The protocol for weights that change with a covariate."""

from typing import Any, ClassVar

import jax
from jax import Array

from dpjax.core.variates import choose, open_uniform
from dpjax.weights.base import Weights

LOG_FLOOR = -60.0


class Dependent(Weights):
    """Weights that depend on x. They do not integrate out, so the last component truncates them."""

    varies_with_x: ClassVar = True

    def sample_state(self, key: Array, capacity: int) -> Any:
        """A state of `capacity` components from the prior, learned hyperparameters included."""
        raise NotImplementedError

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
