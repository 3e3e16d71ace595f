"""The one place where users' samples become arrays."""

import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import as_real, is_concrete
from dpjax.core.status import Status, flag
from dpjax.sequential.moments import per_row


def read_samples(
    samples: Any, lengths: Any, shape: tuple[int, ...], axes: tuple[str, ...] = ("samples",)
) -> tuple[Any, Any]:
    """Check shapes, and values where they are known.

    Args:
        samples: shape [*axes, *shape].
        lengths: how many along the last of `axes` are real; None for all.
        shape: the shape of one sample.
        axes: the names of the leading axes, for messages.
    """
    samples = as_real(samples, "samples")
    actual = np.shape(samples)
    if len(actual) != len(axes) + len(shape) or actual[len(axes) :] != shape:
        expected = ", ".join([*axes, *map(str, shape)])
        raise ValueError(
            f"expected samples of shape [{expected}] to match the base measure; got {list(actual)}"
        )
    *leading, width = actual[: len(axes)]
    if lengths is None:
        lengths = np.full(leading, width, np.int32)
    lengths = np.asarray(lengths) if is_concrete(lengths) else jnp.asarray(lengths)
    if lengths.shape != tuple(leading) or (lengths.size and lengths.dtype.kind not in "iu"):
        raise ValueError(f"lengths must be integers of shape {leading}; got {lengths!r}")
    if is_concrete(lengths) and np.any((lengths < 0) | (lengths > width)):
        raise ValueError(f"lengths must lie between 0 and the {width} stored samples")
    if is_concrete(samples, lengths):
        _check_values(np.asarray(samples), np.arange(width) < lengths[..., None])
    return samples, lengths.astype(np.int32)


def _check_values(samples: np.ndarray, in_use: np.ndarray) -> None:
    values = samples[in_use]
    working = np.dtype(jnp.result_type(float))
    bad = ~(np.abs(values) <= np.finfo(working).max)
    if bad.any():
        row = np.argwhere(bad)[0, 0]
        raise ValueError(
            f"sample {np.argwhere(in_use)[row].tolist()} is {values[row]}, which is not a finite "
            f"{working}; remove it, or pass a length if it is padding"
        )
    if len(values) > 1 and values.dtype.itemsize > working.itemsize:
        rounding = np.abs(values - values.astype(working)).max(axis=0)
        spread = np.ptp(values, axis=0)
        if np.any((spread > 0) & (rounding > 1e-2 * spread)):
            warnings.warn(
                "float32 is too coarse for these samples' spread; subtract their offset, or call "
                'jax.config.update("jax_enable_x64", True)',
                stacklevel=4,
            )


def usable_prefix(samples: Array, length: Array) -> tuple[Array, Array, Array]:
    """Cut `samples` [N, ...] at `length` or at the first one that is not finite.

    Returns:
        The samples with zeros for values that are not finite, the number before the cut, and the
        status to raise if a caller needs more than those.
    """
    samples = real(samples)
    size = len(samples)
    finite = jnp.isfinite(samples).all(axis=tuple(range(1, samples.ndim)))
    first_bad = jnp.where(finite, size, jnp.arange(size, dtype=jnp.int32)).min(initial=size)
    status = flag(first_bad < jnp.minimum(length, size), Status.NONFINITE_SAMPLE)
    status |= flag((length < 0) | (length > size), Status.INVALID_SETTING)
    cleaned = jnp.where(per_row(finite, samples), samples, 0)
    return cleaned, jnp.clip(length, 0, first_bad).astype(jnp.int32), status
