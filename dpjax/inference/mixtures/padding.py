"""Masked rows that bring a data set up to a round size, so that similar ones share a program."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.components.subjects import BySubject
from dpjax.core.pytree import is_concrete, nodes
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture

_MOST_PADDED = 100_000


def round_size(count: int) -> int:
    """At most an eighth more, from 100 rows on. On very many, compiling matters little."""
    if not 10 < count <= _MOST_PADDED:
        return count
    decade = 10 ** (len(str(count - 1)) - 1)
    if count <= 100:
        step = 5
    elif count <= 1000:
        step = 10 if count <= 200 else 25 if count <= 500 else 50
    else:
        step = decade // (10 if count <= 5 * decade else 4)
    return count + -count % step


def padded_rows(rows: Rows, model: Mixture, method: Any) -> Rows:
    """The rows as a chain takes them. A user's part may never have met a mask, so it gets none."""
    is_ours = all(type(each).__module__.startswith("dpjax.") for each in nodes((model, method)))
    if not is_ours or isinstance(model.components, BySubject):
        return rows
    xp: Any = np if is_concrete(rows) else jnp
    count, size = len(rows), round_size(len(rows))
    spare, order = np.arange(count, size, dtype=np.int32), xp.asarray(rows.real_first)
    places = xp.concatenate([np.arange(count), xp.broadcast_to(order[0], spare.shape)])
    y, x = jax.tree.map(lambda leaf: xp.asarray(leaf)[places], (rows.y, rows.x))
    mask = xp.pad(xp.asarray(rows.mask), (0, size - count))
    return jax.tree.map(jax.device_put, Rows(y, x, mask, xp.concatenate([order, spare])))


def resized_labels(labels: Any, size: int) -> Any:
    """Labels [..., N] for so many rows, of which any new ones are masked."""
    if labels.shape[-1] == size:
        return labels
    xp: Any = np if is_concrete(labels) else jnp
    widths = [(0, 0)] * (labels.ndim - 1) + [(0, max(size - labels.shape[-1], 0))]
    return jax.device_put(xp.pad(xp.asarray(labels)[..., :size], widths, constant_values=-1))
