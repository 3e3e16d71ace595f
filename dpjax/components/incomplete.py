"""Correlated normal rows with gaps."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.components.base import Atom
from dpjax.components.multivariate import MultivariateNormal
from dpjax.components.wrapping import Wrapping
from dpjax.core.conditioning import Conditioned, conditioned
from dpjax.core.numerics import real
from dpjax.core.triangles import invert_lower
from dpjax.data.rows import RowCheck, Rows, in_chunks, size_checks

_CHUNK_ENTRIES = 2**19


class Incomplete(Wrapping):
    """`MultivariateNormal` rows in which any entry may be NaN, and is then missing at random.

    A row's density is that of the entries that it has, so correlations survive the gaps.

    Args:
        inner: the `MultivariateNormal` components.
    """

    takes_entry_mask: ClassVar = True
    _takes_gaps: ClassVar = True

    def __post_init__(self) -> None:
        if not isinstance(self.inner, MultivariateNormal):
            raise TypeError(
                f"Incomplete takes MultivariateNormal components, not {type(self.inner).__name__}; "
                "others take gaps in a Product, or with mask="
            )
        super().__post_init__()

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        return size_checks(y)

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        return conditioned(_covariance(atom), y - atom["mean"]).log_density

    def log_likelihoods(self, atoms: Atom, rows: Rows) -> Array:
        covariances, count = jax.vmap(_covariance, out_axes=-1)(atoms), len(rows.y)

        def fits(y: Array) -> Array:
            return _given_rows(covariances, atoms["mean"], y).log_density

        chunks = in_chunks(real(rows.y), max(_CHUNK_ENTRIES // covariances.size, 16))
        values = jnp.moveaxis(lax.map(fits, chunks), 1, 0)
        return values.reshape(len(values), -1)[:, :count]

    def _laws(self, atoms: Atom, y: Array) -> Conditioned:
        """Of the gaps in a few rows [N, D], under each of K atoms; shapes end in [K, N]."""
        found = _given_rows(jax.vmap(_covariance, out_axes=-1)(atoms), atoms["mean"], y)
        return found._replace(mean=found.mean + atoms["mean"].T[..., None])

    def _filled(self, key: Array, atoms: Atom, y: Array, x: Any, labels: Array) -> Array:
        """The rows with their gaps drawn: a free draw, corrected by Matheron's rule."""
        tables = invert_lower(atoms["whitener"]), atoms["mean"], jax.vmap(_covariance)(atoms)

        def fill(chunk: Any) -> Array:
            y, labels, noise = chunk
            root, mean, covariance = (each[labels].T for each in tables)
            free = mean + sum(map(jnp.multiply, root, noise.T))
            return jnp.where(jnp.isnan(y), (free + conditioned(covariance, y.T - free).mean).T, y)

        size = int(np.clip(_CHUNK_ENTRIES // y.shape[1] ** 2, 16, 2048))
        chunks = in_chunks((real(y), labels, jax.random.normal(key, y.shape)), size)
        return lax.map(fill, chunks).reshape(-1, y.shape[1])[: len(y)]


def _covariance(atom: Atom) -> Array:
    root = invert_lower(atom["whitener"])
    return jnp.matmul(root, root.T, precision="highest")


def _given_rows(covariances: Array, means: Array, y: Array) -> Conditioned:
    return conditioned(covariances[..., None], y.T[:, None] - means.T[..., None])
