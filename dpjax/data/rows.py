"""A data set in a fixed shape, and passes over it in chunks that stay in cache."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from dpjax.core.backend import DEVICE_ENTRIES, on_cpu
from dpjax.core.numerics import epsilon, real
from dpjax.core.pytree import Pytree

RowCheck = tuple[Any, str]
"""For each row, whether it is acceptable; and what is wrong with those that are not."""

_MOST_MULTIPLIED = 128


class Rows(Pytree):
    """Rows of `y` and `x` (pytrees with a leading axis of N), some of which may be padding.

    Attributes:
        mask: which rows are real, shape [N]. The others hold a copy of a real one.
        real_first: the rows' indices, the real ones first.
    """

    y: Any
    x: Any
    mask: Array
    real_first: Array

    @classmethod
    def of(cls, y: Any, x: Any, count: int) -> Self:
        """So many rows, all real."""
        return cls(y, x, *jax.device_put((np.ones(count, bool), np.arange(count, dtype=np.int32))))

    def __len__(self) -> int:
        return self.mask.shape[-1]

    @property
    def count(self) -> Array:
        return jnp.sum(self.mask, dtype=jnp.int32)

    @property
    def num_columns(self) -> int:
        """The numbers in one row of y and x."""
        return sum(leaf.size for leaf in jax.tree.leaves((self.y, self.x))) // len(self)

    def as_table(self) -> Array:
        """Every number of each row, y's first, shape [N, `num_columns`]."""
        leaves = [leaf.reshape(len(self), -1) for leaf in jax.tree.leaves((self.y, self.x))]
        return jnp.concatenate(leaves, axis=1, dtype=float)

    def at(self, index: Array) -> tuple[Any, Any]:
        """y and x at an index or several."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], (self.y, self.x))

    def present_in(
        self, y: Any, present: Array, labels: Array, capacity: int
    ) -> tuple[Self, Array, Array]:
        """The rows, labels and sizes for a part `y` of the rows that only some have."""
        labels = jnp.where(present, labels, -1)
        return self.replace(y=y, mask=self.mask & present), labels, cluster_sizes(labels, capacity)

    def subsample(self, uniforms: Array) -> Self:
        """One real row from each of `len(uniforms)` equal strata, or all if they are fewer."""
        size, count = len(uniforms), self.count
        places = jnp.arange(size, dtype=jnp.int32)
        ends = jnp.floor(jnp.arange(size + 1) * (count / size)).astype(jnp.int32)
        spread = ends[:-1] + jnp.floor(uniforms * jnp.diff(ends)).astype(jnp.int32)
        chosen = jnp.minimum(jnp.where(count > size, spread, places), count - 1)
        y, x = self.at(jnp.asarray(self.real_first)[chosen])
        return self.replace(y=y, x=x, mask=places < count, real_first=places)

    def totals(self, function: Callable[[Any, Any], Any], labels: Array, capacity: int) -> Any:
        """Each component's sum of `function(y, x)` over its rows; label -1 counts nowhere."""
        example, unravel = ravel_pytree(function(*self.at(jnp.int32(0))))

        def chunk_totals(y: Any, x: Any, labels: Array) -> Array:
            values = jax.vmap(lambda y, x: ravel_pytree(function(y, x))[0])(y, x)
            if capacity > _MOST_MULTIPLIED:
                return jax.ops.segment_sum(values, labels - 1, capacity)
            # Scattered sums go a row at a time on a CPU, and in no fixed order on a GPU.
            members = real(labels == jnp.arange(1, capacity + 1, dtype=labels.dtype)[:, None])
            return jnp.matmul(
                members, jnp.where(labels[:, None] > 0, values, 0), precision="highest"
            )

        # Summing within chunks first also keeps float32 accurate over millions of rows.
        size = min(2048, max(64, 2**18 // len(example)))
        chunks = in_chunks((self.y, self.x, labels + 1), size)
        width = 1 if on_cpu() else max(DEVICE_ENTRIES // (size * (len(example) + capacity)), 1)
        return jax.vmap(unravel)(_summed(chunk_totals, chunks, width))


def _summed(function: Callable[..., Array], chunks: Any, width: int) -> Array:
    """The sum of `function` over the leading axis, of which so many go at once."""

    def group_total(group: Any) -> Array:
        if width == 1:
            return function(*jax.tree.map(lambda leaf: leaf[0], group))
        return jax.vmap(function)(*group).sum(0)

    groups = in_chunks(chunks, width)
    if len(jax.tree.leaves(groups)[0]) == 1:
        return group_total(jax.tree.map(lambda leaf: leaf[0], groups))
    return lax.map(group_total, groups).sum(0)


def size_limit() -> float:
    """Sums of squares, and their products with counts, must stay finite."""
    return 1e12 if epsilon() > 1e-10 else 1e120


def size_checks(y: Any) -> Iterable[RowCheck]:
    """That each entry is within `size_limit`, or else NaN."""
    fault = "in the model's units; drop or rescale it, or enable float64"
    yield (abs(y) <= size_limit()) | (y != y), f"is beyond {size_limit():g} {fault}"


def in_chunks(tree: Any, largest: int) -> Any:
    """Arrays [N, ...] as equal chunks [count, size, ...], padded with zeros."""

    def split(leaf: Array) -> Array:
        count = max(math.ceil(len(leaf) / largest), 1)
        size = math.ceil(len(leaf) / count)
        padding = [(0, count * size - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding).reshape(count, size, *leaf.shape[1:])

    return jax.tree.map(split, tree)


def cluster_sizes(labels: Array, capacity: int) -> Array:
    """How many of `labels` [N] each component has; label -1 counts nowhere."""
    return jax.ops.segment_sum(jnp.ones_like(labels), labels, capacity)
