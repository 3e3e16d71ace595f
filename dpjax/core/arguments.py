"""What common arguments must satisfy, and what to say when a summary does not exist."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from jax import Array

from dpjax.core.pytree import Requirement, as_real, is_concrete, require


def concentration_requirements(weight: Any) -> Iterable[Requirement]:
    yield (weight >= 0) & (weight < math.inf), "concentration must be finite and at least 0"


def factor_requirements(factor: Any) -> Iterable[Requirement]:
    yield (factor >= 0) & (factor <= 1), "a forgetting factor must lie between 0 and 1"


def level_requirements(level: Any) -> Iterable[Requirement]:
    yield (level > 0) & (level < 1), "level must lie strictly between 0 and 1, such as 0.95"


def read_level(level: Any) -> Any:
    level = as_real(level, "level")
    if np.ndim(level):
        raise ValueError("level must be one number; use vmap for several")
    require(level_requirements(level))
    return level


def read_probabilities(values: Any) -> Any:
    values = as_real(values, "probabilities")
    require([((values >= 0) & (values <= 1), "probabilities must lie between 0 and 1")])
    return values


def read_values(values: Any) -> Any:
    values = as_real(values, "values")
    require([(values == values, "values must not be NaN")])
    return values


def defined(name: str, moment: Array, status: Any = 0) -> Array:
    """`moment`, unless it is known to be missing. NaN in a failed replication is left alone."""
    if unexplained_nan(moment, status):
        raise ValueError(
            f"the base measure has no {name}, so the predictive has none; use quantiles, "
            "concentration 0 or a base with lighter tails"
        )
    return moment


def unexplained_nan(values: Array, status: Any) -> bool:
    """Whether `values` are known to hold NaN in a replication whose `status` is clear."""
    if not is_concrete(values, status):
        return False
    return bool(np.isnan(np.asarray(values))[np.asarray(status) == 0].any())
