"""A change of units between the user's data and a model's."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import Pytree, Requirement, is_concrete


class Units(Pytree):
    """The model describes (y - origin) / scale, with a number or one for each coordinate.

    Known values are converted on the host in float64, so data keep their digits in float32 too.
    """

    origin: Any = 0.0
    scale: Any = 1.0

    def __post_init__(self) -> None:
        self._make_real("origin", "scale")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield abs(self.origin) < math.inf, "origin must be finite"
        yield (self.scale > 0) & (self.scale < math.inf), "scale must be finite and above 0"

    def inward(self, values: Any) -> Any:
        values, origin, scale = _together(values, self.origin, self.scale)
        return (values - origin) / scale

    def outward(self, values: Any) -> Any:
        values, origin, scale = _together(values, self.origin, self.scale)
        return origin + scale * values

    def log_volume(self, rows: Any) -> Any:
        """For each of `rows` [N, ...], what the change takes off its log density."""
        present = (rows == rows) * (np if is_concrete(self.scale) else jnp).log(self.scale)
        return present.reshape(len(rows), -1).sum(1)


def _together(*arrays: Any) -> Any:
    if is_concrete(arrays):
        return [np.asarray(array, np.float64) for array in jax.device_get(arrays)]
    return [jnp.asarray(array, float) for array in arrays]
