"""The generalized Polya urn (Caron, Davy and Doucet 2007): an urn that forgets its rows."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes, when
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.core.thinning import thin
from dpjax.core.variates import choose, open_uniform
from dpjax.distributions.base import Distribution
from dpjax.distributions.learnable import POSITIVE
from dpjax.weights.base import UrnState, Weights

_OWN_MODEL = (
    "Evolving weights depend on the rows seen at each time, so they go in dpjax.PolyaUrn rather "
    "than Mixture, and are fitted by infer's own methods for it"
)
_CHANCES = "survival", "size_biased"


class Arrivals(NamedTuple):
    """N rows from the prior, in the order of time.

    Attributes:
        order: the rows' indices.
        gaps: the time since the row before.
        labels, births: each row's component, and its cluster's number by birth.
        born, crowded: whether it founded a cluster, and whether no component was vacant for that.
        counts: the living rows once it has arrived, shape [N, K].
    """

    order: Array
    gaps: Array
    labels: Array
    births: Array
    born: Array
    crowded: Array
    counts: Array

    def by_row(self, tree: Any) -> Any:
        """From the order of time to that of the rows."""
        return jax.tree.map(lambda leaf: leaf.at[self.order].set(leaf), tree)


class Evolving(Weights):
    """A row joins a cluster in proportion to its living rows, and rows die as time passes.

    A cluster whose rows have all died never returns. The rows of any one time are a sample from a
    Dirichlet process. Each hyperparameter is a number, or a prior.

    Args:
        concentration: the weight of a new cluster.
        survival: the probability that a row lives through one unit of time.
        size_biased: the probability that a unit of time does not thin the rows, but empties one
            cluster, chosen in proportion to its living rows. It implies `whole_steps`.
        whole_steps: whether times are rounded to whole units.
    """

    concentration: Any = 1.0
    survival: Any = 0.7
    size_biased: Any = None
    whole_steps: bool = static(default=False)

    domains: ClassVar = {"concentration": POSITIVE} | dict.fromkeys(_CHANCES, (0.0, 1.0))

    def __post_init__(self) -> None:
        never = isinstance(self.size_biased, int | float | None) and not self.size_biased
        if never:
            self._assign(size_biased=None)
        self._assign(whole_steps=bool(self.whole_steps) or not never)
        super().__post_init__()
        if any(self._shape_of(name) for name in self._hyperparameters):
            raise ValueError("Evolving takes single numbers; vmap over several")

    def requirements(self) -> Iterable[Requirement]:
        for name, value in self._hyperparameters.items():
            is_prior = isinstance(value, Distribution)
            low, high = value.bounds if is_prior else (value, value)
            if name in _CHANCES:
                yield (low >= 0) & (high <= 1), f"Evolving's {name} must lie in [0, 1]"
            else:
                positive = low >= 0 if is_prior else (low > 0) & (high < np.inf)
                yield positive, "Evolving's concentration must be finite and above 0"

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        yield (
            hasattr(x, "shape") and x.ndim > 0 and x.shape[1:] in ((), (1,)),
            "x must hold each row's time, with the shape [rows]",
        )

    def model_requirements(self, model: Any) -> Iterable[Requirement]:
        """Conditions on the model that these weights go in."""
        yield getattr(model, "_follows_time", False), _OWN_MODEL

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        yield False, _OWN_MODEL

    def simulate(self, key: Array, num_rows: int, x: Any, capacity: int) -> tuple[Array, Any]:
        value_key, delete_key, choice_key = jax.random.split(key, 3)
        values, delete_keys = self.draw_values(value_key), jax.random.split(delete_key, num_rows)
        urn = self.given(values)
        found = urn._arrivals(delete_keys, choice_key, real(x).reshape(num_rows), capacity)
        return found.by_row(found.births), urn._state(values, found.counts[-1])

    def log_weights(self, state: UrnState, x: Any) -> Array:
        return state.log_weights

    def _arrivals(self, delete_keys: Array, choice_key: Array, x: Array, capacity: int) -> Arrivals:
        """Rows at the times `x` [N], for fixed hyperparameters; `delete_keys` has shape [N]."""
        order = jnp.argsort(self._clock(x), stable=True)
        times = self._clock(x)[order]

        def arrive(carry: Any, row: Any) -> tuple[Any, Any]:
            (counts, names, births), (key, uniform, elapsed) = carry, row
            counts = when(elapsed > 0, lambda old: self._delete(key, old, elapsed), counts)
            chosen = choose(uniform, jnp.log(jnp.append(real(counts), self.concentration)))
            born = chosen == capacity
            label = jnp.where(born, jnp.argmin(counts), chosen)
            name, crowded = jnp.where(born, births, names[label]), born & (counts[label] > 0)
            counts, names = counts.at[label].add(1), names.at[label].set(name)
            return (counts, names, births + born), (label, name, born, crowded, counts)

        empty, gaps = jnp.zeros(capacity, jnp.int32), jnp.diff(times, prepend=times[:1])
        inputs = delete_keys, open_uniform(choice_key, x.shape), gaps
        return Arrivals(order, gaps, *lax.scan(arrive, (empty, empty, jnp.int32(0)), inputs)[1])

    def _state(self, values: Any, counts: Array) -> UrnState:
        """The chances [K + 1] that a next row joins each component, or founds a cluster."""
        masses = jnp.append(real(counts), self.concentration)
        return UrnState(values, real(counts.sum()), jnp.log(masses / masses.sum()))

    def _clock(self, x: Any) -> Any:
        """Times in the model's units as the urn counts them."""
        return (x + 0.5) // 1 if self.whole_steps else x

    def _log_survival(self, elapsed: Array) -> Array:
        return jnp.where(elapsed > 0, elapsed * jnp.log(self.survival), 0)

    def _delete(self, key: Array, counts: Array, elapsed: Array) -> Array:
        """Each component's living rows [K, ...] after some time, for hyperparameters [...]."""
        if self.size_biased is None:
            return thin(key, counts, self._log_survival(elapsed))

        def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            done, old = carry
            choice_key, thin_key = jax.random.split(jax.random.fold_in(key, done))
            kind, pick = open_uniform(choice_key, (2, *old.shape[1:]))
            labels = lax.broadcasted_iota(jnp.int32, old.shape, 0)
            emptied = jnp.where(labels == choose(pick, jnp.log(real(old))), 0, old)
            thinned = thin(thin_key, old, self._log_survival(real(1)))
            new = jnp.where(kind < self.size_biased, emptied, thinned)
            return done + 1, jnp.where(done < elapsed, new, old)

        def pending(carry: tuple[Array, Array]) -> Array:
            return max_over_lanes((carry[0] < elapsed) & (carry[1] > 0))

        return lax.while_loop(pending, step, (jnp.int32(0), counts))[1]

    def _between(
        self, key: Array, counts: Array, later: Array, elapsed: Array, remaining: Array
    ) -> Array:
        """As `delete`, given that `later` [K] are alive once a further time, maybe infinite, ends.

        With size-biased deletion that time must be infinite, or `elapsed` 0.
        """
        if self.size_biased is not None:
            return self._delete(key, counts, elapsed)
        first, second = self._log_survival(elapsed), self._log_survival(remaining)
        # The chance that a row which is to die has not died yet.
        log_spared = first + jnp.log(jnp.expm1(second) / jnp.expm1(first + second))
        log_spared = jnp.where(first < 0, log_spared, 0)
        return later + thin(key, counts - later, log_spared)

    @property
    def _hyperparameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.domains if vars(self)[name] is not None}

    def _read_hyperparameter(self, name: str) -> None:
        if name != "size_biased" or self.size_biased is not None:
            super()._read_hyperparameter(name)
