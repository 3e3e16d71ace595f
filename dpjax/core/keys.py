"""Random keys: from a seed, and as plain integers for NumPy and files."""

from typing import Any

import jax
import numpy as np
from jax import Array


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def read_key(key: Any) -> Array:
    """A key as it is, or the key of an integer seed."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        if not 0 <= key < 2**32:
            raise ValueError(f"a seed must lie from 0 to 2 ** 32 - 1; got {key}")
        return jax.random.key(int(key))
    if not is_key(key) and getattr(key, "dtype", None) != np.uint32:
        raise TypeError(
            "the key must be jax.random.key(0) or an integer seed; got a "
            f"{type(key).__name__}, so check the order of the arguments"
        )
    return key


def plain(tree: Any) -> Any:
    """`tree` with each typed key replaced by its integers."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def typed_like(template: Any, data: Array) -> Array:
    """`data` as keys of the template's kind, or unchanged if that is no key."""
    return jax.random.wrap_key_data(data, dtype=template.dtype) if is_key(template) else data
