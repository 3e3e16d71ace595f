"""A study's results, gathered on the host."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.keys import plain, typed_like

MOST_BYTES = 2**35


def require_room(layout: Any, size: int) -> None:
    """That `size` rows, each shaped as `layout`, are within the limit."""
    leaves = jax.tree.leaves(jax.eval_shape(plain, layout))
    needed = size * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    if needed > MOST_BYTES:
        raise ValueError(
            f"the results would take {needed / 2**30:,.0f} GiB, and the limit is "
            f"{MOST_BYTES // 2**30}; keep less with reduce="
        )


class Storage:
    """One NumPy array for each leaf of `layout`, of which `filled` of `size` rows are done."""

    def __init__(self, layout: Any, size: int) -> None:
        self.layout, self.size, self.filled = layout, size, 0
        leaves = jax.tree.leaves(jax.eval_shape(plain, layout))
        self.arrays = [np.zeros((size, *leaf.shape), leaf.dtype) for leaf in leaves]

    def append(self, batch: list[Any], start: int = 0) -> int:
        """Add the rows that the study lacks of a batch from row `start`, and say how many."""
        skipped = self.filled - start
        count = min(len(batch[0]) - skipped, self.size - self.filled)
        for array, rows in zip(self.arrays, batch, strict=True):
            array[self.filled : self.filled + count] = np.asarray(rows)[skipped : skipped + count]
        self.filled += count
        return count

    def results(self, shape: tuple[int, ...]) -> Any:
        """The pytree with `shape` for its leading axes. This empties the storage as it goes."""

        def take(leaf: Any) -> Array:
            array = self.arrays.pop(0)
            return typed_like(leaf, jnp.asarray(array.reshape(shape + array.shape[1:])))

        return jax.tree.map(take, self.layout)
