"""The protocols for weights."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, as_real, require, require_size
from dpjax.core.special import log_rising
from dpjax.core.variates import log_gamma, open_uniform
from dpjax.data.rows import cluster_sizes
from dpjax.distributions.learnable import Learnable, Values
from dpjax.weights.seating import Seating


class Weights(Learnable):
    """A prior on the weights of K slots, the last of which takes the mass that the others leave.

    Its state is a pytree with the learned settings in `values`.
    """

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, Any]:
        """Labels [N] from the prior, which may exceed the capacity, and the matching state."""
        raise NotImplementedError

    def start(self, key: Array, labels: Array, x: Any, capacity: int) -> Any:
        """A state for a chain to start from, roughly suited to `labels` [N]; -1 is a masked row."""
        raise NotImplementedError

    def update(
        self, key: Array, state: Any, labels: Array, sizes: Array, x: Any
    ) -> tuple[Any, Array]:
        """A move that leaves the state's law given the labels invariant; it may reorder slots.

        Returns:
            The state, and for each slot [K] the one whose rows and atom it takes over.
        """
        raise NotImplementedError

    def log_weights(self, state: Any, x: Any) -> Array:
        """Shape [K], for one row's x."""
        raise NotImplementedError

    def unassigned_mass(self, state: Any, x: Any) -> Array:
        """The mass at one row's x that the truncation leaves unassigned."""
        return jnp.exp(self.log_weights(state, x)[-1])

    def grown(self, state: Any, capacity: int) -> Any:
        """The state with more slots, all of no weight."""
        raise NotImplementedError

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """A capacity at which about `leftover_rows` rows would fall in the last slot."""
        return 64

    def tolerated_overflow(self, num_rows: int) -> float:
        """How many rows the last slot may hold on average before the capacity counts as binding."""
        return 0.02

    def _log_unassigned(self, state: Any) -> Any:
        """About the last slot's log weight, or 0 if that varies with x; for states of any axes."""
        return 0.0

    def _default_thin(self, num_rows: int) -> int:
        """The sweeps between draws, unless the user says."""
        return 1

    def _overflow(self, state: Any, num_rows: int) -> Any:
        """What a full buffer of the weights' own adds to the count of rows in the last slot."""
        return 0

    @property
    def group_column(self) -> int | None:
        """The column of x that holds a code for these weights, and so is no regressor."""
        return None

    def component_requirements(self, components: Any) -> Iterable[Requirement]:
        """Conditions on the components that these weights are mixed with."""
        return ()

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        """Conditions on the x of rows to be fitted, in the model's units, that new rows escape."""
        return ()

    def simulation_requirements(self, x: Any) -> Iterable[Requirement]:
        """Conditions on the x, in the model's units, at which the prior is drawn."""
        return ()

    def simulation_capacity(self, num_rows: int) -> int:
        return min(num_rows + 1, 4096)

    def _first_labels(self, labels: Array, x: Any, capacity: int) -> Array:
        """A possible partition that resembles `labels` [N]."""
        return labels

    def _fewest_slots(self) -> int:
        """The capacity below which `_first_labels` cannot succeed."""
        return 2


class Integrable(Weights):
    """Weights that integrate out, perhaps given some latent numbers, and need no truncation."""

    def _seating(self, state: Any) -> Seating:
        raise NotImplementedError

    def _redraw_latents(self, key: Array, state: Any, labels: Array, x: Any) -> Any:
        """Update what `_seating` holds fixed, unless `update` does."""
        return state

    def _require_seating_in_turn(self) -> None:
        """Refuse sizes at which moving one row at a time would take too long."""

    def _slots_in_turn(self, num_rows: int) -> int:
        """A capacity for moving one row at a time."""
        return self.slots_needed(num_rows, num_rows)

    def _slots_for_slices(self, num_rows: int) -> int:
        raise NotImplementedError


class Restrictable(Weights):
    """Weights of which a few slots can be redrawn far more cheaply than all."""

    def _restricted(
        self, key: Array, state: Any, slots: Array, labels: Array, x: Any
    ) -> Callable[[Array, Array], tuple[Any, Array]]:
        """A Gibbs update of the weights of ascending `slots` [M], while other rows keep `labels`.

        It takes a key and each row's place among those slots, or -1 for any other row. It returns
        the state, and those slots' log weights [M, N], up to a constant for each row.
        """
        raise NotImplementedError


class UrnState(Pytree):
    """The learned `values`, a `latent` number if the urn has one, and `log_weights` [K]."""

    values: Values
    latent: Array
    log_weights: Array


class Urn(Integrable, Restrictable):
    """Exchangeable weights that integrate out, leaving a rule for seating rows in clusters.

    A row joins a cluster of m rows with weight m - `discount`, or else opens a new one.
    The weights are drawn given the unordered partition, with the slots sorted by size. That puts
    the labels in their best order at every sweep, which stepwise label swaps only approach.
    """

    if TYPE_CHECKING:

        @property
        def discount(self) -> Any: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(map(self._shape_of, self.domains)):
            raise ValueError(f"{type(self).__name__} takes single numbers; vmap over several")

    def sample_partition(self, key: Array, num_rows: int) -> Array:
        """Labels [N] from the restaurant process, numbered by first appearance. It is exact."""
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
        raise NotImplementedError

    def _seating(self, state: UrnState) -> Seating:
        urn = self.given(state.values)
        return Seating(urn.discount, lambda clusters: urn.opening_weight(clusters, state.latent))

    def sample_weights(self, key: Array, sizes: Array, latent: Array) -> Array:
        """Log weights [K] given `sizes` [K], whose occupied slots come first."""
        raise NotImplementedError

    def _draw_for_slices(self, key: Array, sizes: Array, latent: Array) -> tuple[Array, Array]:
        """Log weights [K] of single atoms on any scale, and a bound on those of all others."""
        log_weights = self.sample_weights(key, sizes, latent)
        is_leftover = (jnp.arange(len(sizes)) == len(sizes) - 1) & (sizes == 0)
        return jnp.where(is_leftover, -jnp.inf, log_weights), log_weights[-1]

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, UrnState]:
        value_key, label_key, weight_key = jax.random.split(key, 3)
        values = self.draw_values(value_key)
        labels, latent = self.given(values)._seat(label_key, num_rows)
        sizes = cluster_sizes(labels, capacity)
        return labels, UrnState(
            values, latent, self.given(values).sample_weights(weight_key, sizes, latent)
        )

    def start(self, key: Array, labels: Array, x: Any, capacity: int) -> UrnState:
        sizes = real(cluster_sizes(labels, capacity))
        return UrnState(self.central_values(), real(0), jnp.log(sizes / sizes.sum()))

    def update(
        self, key: Array, state: UrnState, labels: Array, sizes: Array, x: Any
    ) -> tuple[UrnState, Array]:
        latent_key, value_key, weight_key = jax.random.split(key, 3)
        order = jnp.argsort(-sizes).astype(jnp.int32)
        sizes = real(sizes[order])
        latent = self.given(state.values)._update_latent(latent_key, sizes, state.latent)
        values = self.update_values(
            value_key,
            state.values,
            lambda urn: urn._log_size_factor(sizes) + urn.log_count_factor(sizes, latent),
        )
        log_weights = self.given(values).sample_weights(weight_key, sizes, latent)
        return UrnState(values, latent, log_weights), order

    def _restricted(
        self, key: Array, state: UrnState, slots: Array, labels: Array, x: Any
    ) -> Callable[[Array, Array], tuple[UrnState, Array]]:
        """The state is left as it is, since `update` does not read its weights."""
        discount = self.given(state.values).discount

        def redraw(key: Array, places: Array) -> tuple[UrnState, Array]:
            sizes = real(places == jnp.arange(len(slots))[:, None]).sum(1)
            return state, log_gamma(key, jnp.maximum(sizes - discount, 0))[:, None]

        return redraw

    def log_weights(self, state: UrnState, x: Any) -> Array:
        return state.log_weights

    def _log_unassigned(self, state: UrnState) -> Array:
        return state.log_weights[..., -1]

    def grown(self, state: UrnState, capacity: int) -> UrnState:
        extra = capacity - len(state.log_weights)
        padded = jnp.pad(state.log_weights[:-1], (0, extra), constant_values=-jnp.inf)
        return state.replace(log_weights=jnp.append(padded, state.log_weights[-1]))

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        if (urn := self._typical()) is None:
            return super().slots_needed(num_rows, leftover_rows)
        discount, (concentration, clusters) = float(urn.discount), urn._like_pitman_yor(num_rows)
        occupied = min(clusters + 3 * math.sqrt(clusters) + 2, num_rows)
        # The unoccupied sticks share about this many rows, and each leaves its expected part.
        opening = concentration + discount * (occupied + np.arange(2**15))
        log_left = math.log(opening[0]) + np.cumsum(
            -np.log1p((1 - discount) / (opening + discount))
        )
        return math.ceil(occupied) + 2 + int(np.sum(log_left > math.log(leftover_rows)))

    def _slots_in_turn(self, num_rows: int) -> int:
        # Spare slots are cheap here, and growing would mean compiling again.
        return min(max(2 * super()._slots_in_turn(num_rows), 40), num_rows + 8)

    def _slots_for_slices(self, num_rows: int) -> int:
        return min(self.slots_needed(num_rows, 1 / 800), 512)

    def _like_pitman_yor(self, num_rows: int) -> tuple[float, float]:
        """On the host: a comparable concentration, and about the prior's number of clusters."""
        raise NotImplementedError

    def _openings(self, uniforms: Array) -> tuple[Array, Array]:
        """Which rows open a cluster, given open uniforms [N, 2]; and the final latent number."""
        raise NotImplementedError

    def log_count_factor(self, sizes: Array, latent: Array) -> Array:
        """The part of log p(partition, latent) that needs only the row and cluster counts.

        It leaves out -log Gamma(rows), as `_log_size_factor` does log Gamma(size): in float32 they
        would swamp the terms that depend on the settings.
        """
        raise NotImplementedError

    def _log_marginal_count_factor(self, sizes: Array) -> Array:
        return self.log_count_factor(sizes, real(0))

    def _update_latent(self, key: Array, sizes: Array, latent: Array) -> Array:
        return latent

    def _log_size_factor(self, sizes: Array) -> Array:
        terms = log_rising(jnp.maximum(sizes, 1), -self.discount) - gammaln(1 - self.discount)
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

    def _require_fixed(self) -> None:
        if self.priors:
            name = next(iter(self.priors))
            raise ValueError(f"this needs a number for {name}; use .given({{{name!r}: value}})")


@jax.jit
def _log_partition_probability(urn: Urn, sizes: Array) -> Array:
    orderings = gammaln(jnp.maximum(sizes, 1)).sum() - gammaln(sizes.sum())
    return orderings + urn._log_size_factor(sizes) + urn._log_marginal_count_factor(sizes)


@jax.jit(static_argnums=2)
def _sample_partition(urn: Urn, key: Array, num_rows: int) -> Array:
    value_key, label_key = jax.random.split(key)
    return urn.given(urn.draw_values(value_key))._seat(label_key, num_rows)[0]
