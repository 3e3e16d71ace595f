"""The protocol for exchangeable weights that integrate out."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, as_real, require, require_size
from dpjax.core.special import log_gamma_function, log_rising
from dpjax.core.variates import open_uniform
from dpjax.data.rows import cluster_sizes
from dpjax.weights.base import Unvarying, UrnState, Weights


def expected_clusters(concentration: float, discount: float, num_rows: int) -> float:
    """The prior mean of the number of clusters, on the host."""
    # The formula's limit at 0 needs digamma; this discount is as good to six digits.
    discount, start = max(discount, 1e-7), concentration + 1
    exact = min(num_rows - 1, 1000)
    log_growth = float(np.log1p(discount / (start + np.arange(exact))).sum())
    middle = start + exact + (discount - 1) / 2
    log_growth += discount * math.log1p((num_rows - 1 - exact) / middle)
    return 1 + (concentration + discount) * math.expm1(log_growth) / discount


class Urn(Unvarying):
    """Exchangeable weights that integrate out, leaving a rule for seating rows in clusters.

    A row joins a cluster of m rows with weight m - `discount`, or else opens a new one.
    A subclass gives `discount`, `opening_weight`, `log_count_factor` and `sample_weights`. Their
    `latent` is a number given which the rule holds; it is 0 unless the urn has one.
    """

    if TYPE_CHECKING:

        @property
        def discount(self) -> Any: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(map(self._shape_of, self.domains)):
            raise ValueError(f"{type(self).__name__} takes single numbers; vmap over several")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        if "discount" not in self._domains:
            yield (self.discount >= 0) & (self.discount < 1), "an urn's discount must lie in [0, 1)"

    def sample_partition(self, key: Array, num_rows: int) -> Array:
        """Exact labels [`num_rows`] from the restaurant process, numbered by first appearance."""
        return _sample_partition(self, key, require_size("num_rows", num_rows))

    def log_partition_probability(self, sizes: ArrayLike) -> Array:
        """The log probability of one partition with these cluster sizes; zeros are padding."""
        self._require_fixed()
        values = as_real(sizes, "sizes")
        if np.ndim(values) != 1:
            raise ValueError("sizes must be a vector with an entry a cluster; vmap over several")
        with np.errstate(invalid="ignore"):
            whole = (values >= 0) & (values % 1 == 0) & (values.sum() > 0)
        require([(whole, "sizes must be whole numbers of at least 0, and not all 0")])
        return _log_partition_probability(self, real(values))

    def opening_weight(self, num_clusters: Array, latent: Array) -> Array:
        """The weight of a new cluster beside `num_clusters` others, given the `latent` number."""
        raise NotImplementedError

    def sample_weights(self, key: Array, sizes: Array, latent: Array) -> Array:
        """Log weights [K] given `latent` and `sizes` [K], whose occupied components come first."""
        raise NotImplementedError

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, UrnState]:
        value_key, label_key, weight_key = jax.random.split(key, 3)
        values = self.draw_values(value_key)
        labels, latent = self.given(values)._seat(label_key, num_rows)
        sizes = cluster_sizes(labels, capacity)
        return labels, UrnState(
            values, latent, self.given(values).sample_weights(weight_key, sizes, latent)
        )

    def simulation_capacity(self, num_rows: int) -> int:
        return Weights.simulation_capacity(self, num_rows)

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        if (urn := self._typical()) is None:
            return Weights.slots_needed(self, num_rows, leftover_rows)
        discount, (concentration, clusters) = float(urn.discount), urn._like_pitman_yor(num_rows)
        occupied = min(clusters + 3 * math.sqrt(clusters) + 2, num_rows)
        # The unoccupied sticks share about this many rows, and each leaves its expected part.
        opening = concentration + discount * (occupied + np.arange(2**15))
        log_left = math.log(opening[0]) + np.cumsum(
            -np.log1p((1 - discount) / (opening + discount))
        )
        return math.ceil(occupied) + 2 + int(np.sum(log_left > math.log(leftover_rows)))

    def _like_pitman_yor(self, num_rows: int) -> tuple[float, float]:
        """On the host: a comparable concentration, and about the prior's number of clusters."""
        with jax.ensure_compile_time_eval():
            concentration = float(self.opening_weight(jnp.int32(1), real(0)) - self.discount)
        return concentration, expected_clusters(concentration, float(self.discount), num_rows)

    def _openings(self, uniforms: Array) -> tuple[Array, Array]:
        """Which rows open a cluster, given open uniforms [N, 2]; and the final latent number."""

        def seat(counts: tuple[Array, Array], uniform: Array) -> tuple[Any, Array]:
            rows, clusters = counts
            opening = self.opening_weight(clusters, real(0))
            opens = (rows == 0) | (uniform < opening / (opening + rows - self.discount * clusters))
            return (rows + 1, clusters + opens), opens

        return jax.lax.scan(seat, (jnp.int32(0), jnp.int32(0)), uniforms[:, 0])[1], real(0)

    def log_count_factor(self, sizes: Array, latent: Array) -> Array:
        """log(V Gamma(rows)), for `sizes` [K] in which zeros are padding.

        p(partition, latent) is V times each cluster's (1 - discount) ... (size - 1 - discount).
        Alone, log V is near -log Gamma(rows), which in float32 would swamp what can be learned.
        """
        raise NotImplementedError

    def _log_marginal_count_factor(self, sizes: Array) -> Array:
        return self.log_count_factor(sizes, real(0))

    def _log_size_factor(self, sizes: Array) -> Array:
        terms = log_rising(jnp.maximum(sizes, 1), -self.discount) - log_gamma_function(
            1 - self.discount
        )
        return jnp.where(sizes > 0, terms, 0).sum()

    def _seat(self, key: Array, num_rows: int) -> tuple[Array, Array]:
        """The restaurant process with no buffer of clusters: joining rows copy earlier ones."""
        uniforms = open_uniform(key, (num_rows, 4))
        opens, latent = self._openings(uniforms[:, :2])
        rows = jnp.arange(num_rows, dtype=jnp.int32)
        clusters = jnp.cumsum(opens, dtype=jnp.int32) - opens
        # A cluster's weight is 1 - discount for its first row, and 1 for each of the others.
        joined = rows - clusters
        by_opener = uniforms[:, 2] * (rows - self.discount * clusters) >= joined
        rank = jnp.floor(uniforms[:, 3] * jnp.where(by_opener, clusters, joined)).astype(jnp.int32)
        openers_first = jnp.argsort(~opens, stable=True).astype(jnp.int32)
        place = jnp.where(
            by_opener, jnp.minimum(rank, clusters - 1), opens.sum() + jnp.minimum(rank, joined - 1)
        )
        parents = jnp.where(opens, rows, openers_first[place])
        roots = jax.lax.fori_loop(0, num_rows.bit_length(), lambda _, up: up[up], parents)
        return clusters[roots], latent


@jax.jit
def _log_partition_probability(urn: Urn, sizes: Array) -> Array:
    orderings = log_gamma_function(jnp.maximum(sizes, 1)).sum() - log_gamma_function(sizes.sum())
    return orderings + urn._log_size_factor(sizes) + urn._log_marginal_count_factor(sizes)


@jax.jit(static_argnums=2)
def _sample_partition(urn: Urn, key: Array, num_rows: int) -> Array:
    value_key, label_key = jax.random.split(key)
    return urn.given(urn.draw_values(value_key))._seat(label_key, num_rows)[0]
