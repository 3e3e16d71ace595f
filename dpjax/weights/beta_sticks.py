"""Stick-breaking with any Beta sticks (Ishwaran and James 2001)."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, is_concrete, require_size
from dpjax.core.sticks import log_stick_weights, split_logs
from dpjax.core.variates import choose, log_gamma, open_uniform
from dpjax.weights.base import Unvarying, UrnState

_MOST_FIRST_STICKS = 512


class BetaSticks(Unvarying):
    """w_k = V_k prod_{l < k} (1 - V_l), for independent V_k ~ Beta(a_k, b_k).

    A subclass writes `stick_parameters` alone. Each hyperparameter in `domains` may be learned. The
    weights sum to 1 if the sum of log(1 + a_k / b_k) is infinite; the last takes the rest.
    """

    def stick_parameters(self, num_sticks: int) -> tuple[Array, Array]:
        """a and b of the first sticks, each of shape [num_sticks]."""
        raise NotImplementedError

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        parameters = _central_parameters(self)
        name = f"{type(self).__name__}.stick_parameters(num_sticks)"
        yield (
            [jnp.shape(each) for each in parameters] == [(_MOST_FIRST_STICKS,)] * 2,
            f"{name} must give two arrays of shape [num_sticks]",
        )
        for each in parameters:
            # Far sticks that no fit reaches may underflow.
            yield (
                (each > 0) | ((each == 0) & (np.arange(len(each)) >= 32)),
                f"{name} must give numbers above 0",
            )

    def sample_log_weights(self, key: Array, capacity: int) -> Array:
        """Log weights [capacity] from the prior; the last is all the mass beyond the others."""
        value_key, stick_key = jax.random.split(key)
        given = self.given(self.draw_values(value_key))
        shapes = jnp.stack(given.stick_parameters(require_size("capacity", capacity, low=2) - 1))
        return log_stick_weights(*split_logs(*log_gamma(stick_key, shapes)))

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, UrnState]:
        value_key, stick_key, label_key = jax.random.split(key, 3)
        values = self.draw_values(value_key)
        log_weights = self.given(values).sample_log_weights(stick_key, capacity)
        labels = jax.vmap(choose, (0, None))(open_uniform(label_key, (num_rows,)), log_weights)
        return labels, UrnState(values, real(0), log_weights)

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """From the prior mean of the leftover mass, up to 512; `infer` raises it if need be."""
        if not is_concrete(self):
            return super().slots_needed(num_rows, leftover_rows)
        taken, passed = jax.device_get(_central_parameters.lower(self).compile()(self))
        leftover = num_rows * np.cumprod(passed / (taken + passed), dtype=float)
        return min(2 + int(np.sum(leftover > leftover_rows)), _MOST_FIRST_STICKS)

    def simulation_capacity(self, num_rows: int) -> int:
        return 4 * self.slots_needed(num_rows, 1e-3)


@jax.jit
def _central_parameters(weights: BetaSticks) -> tuple[Array, Array]:
    return weights.given(weights.central_values()).stick_parameters(_MOST_FIRST_STICKS)
