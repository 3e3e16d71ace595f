"""Typed random keys as plain integers, for NumPy and files, and back."""

from typing import Any

import jax
from jax import Array


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def plain(tree: Any) -> Any:
    """`tree` with each typed key replaced by its integers."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def typed_like(template: Any, data: Array) -> Array:
    """`data` as keys of the template's kind, or unchanged if that is no key."""
    return jax.random.wrap_key_data(data, dtype=template.dtype) if is_key(template) else data
