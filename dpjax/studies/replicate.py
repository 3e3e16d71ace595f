"""Run a function of a key many times."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.pytree import require_size


def replicate(function: Callable[[Array], Any], key: Array, num_replications: int) -> Any:
    """`function`'s results for `fold_in(key, i)`, stacked on a leading axis."""
    count = require_size("num_replications", num_replications, high=2**31 - 1)
    width = min(count, 64)
    indices = jnp.arange(count + -count % width).reshape(-1, width)

    def run(key: Array) -> Any:
        batch = jax.vmap(lambda index: function(jax.random.fold_in(key, index)))
        stacked = jax.lax.map(batch, indices)
        return jax.tree.map(
            lambda leaf: leaf.reshape(indices.size, *leaf.shape[2:])[:count], stacked
        )

    return jax.jit(run)(key)
