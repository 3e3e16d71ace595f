"""Several categorical columns at once."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from dpjax.components.base import Atom, Conjugate
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, as_real, require_size, static
from dpjax.core.special import log_rising
from dpjax.core.variates import choose, log_gamma, open_uniform
from dpjax.data.rows import RowCheck, Rows
from dpjax.distributions.learnable import POSITIVE


class MultivariateCategorical(Conjugate):
    """A row holds C codes, independent within a cluster. A code counts from 0, and NaN is a gap.

    A column's probabilities are Dirichlet(`concentration * frequencies`). Atoms hold
    "log_probabilities", with the levels of all the columns end to end.

    Args:
        num_categories: of each column.
        concentration: one number, or one for each column. The lower, the more clusters differ.
        frequencies: the probabilities' prior means, end to end; by default even in each column.
    """

    num_categories: tuple[int, ...] = static()
    concentration: Any = 1.0
    frequencies: Any = None

    domains: ClassVar = {"concentration": POSITIVE}
    takes_entry_mask: ClassVar = True
    _takes_gaps: ClassVar = True

    def __post_init__(self) -> None:
        if np.ndim(self.num_categories) != 1 or not len(self.num_categories):
            raise ValueError(
                f"num_categories needs a number for each column; got {self.num_categories}"
            )
        self._assign(
            num_categories=tuple(require_size("num_categories", n) for n in self.num_categories)
        )
        even = 1 / np.repeat(self.num_categories, self.num_categories)
        stated = even if self.frequencies is None else as_real(self.frequencies, "frequencies")
        if np.shape(stated) != even.shape:
            raise ValueError(f"frequencies must have {len(even)} entries, one for each level")
        self._assign(frequencies=stated)
        super().__post_init__()
        if self._shape_of("concentration") not in ((), self.row_shape):
            raise ValueError(f"concentration must be one number, or {self.row_shape[0]} of them")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        totals = self.frequencies @ (self._columns[:, None] == np.arange(len(self.num_categories)))
        yield self.frequencies > 0, "frequencies must be positive"
        yield abs(totals - 1) < 1e-4, "each column's frequencies must add up to 1"

    @property
    def quick_posterior(self) -> bool:  # type: ignore[override]
        return sum(self.num_categories) <= 256

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (len(self.num_categories),)

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        is_code = (y >= 0) & (y < np.array(self.num_categories)) & (y % 1 == 0)
        yield is_code | (y != y), "has a code that is not one of its column's, which count from 0"

    def log_prior(self, atom: Atom) -> Array:
        terms = self._counts * atom["log_probabilities"] - gammaln(self._counts)
        return terms.sum() + gammaln(self._concentrations).sum()

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        return jnp.append(atom["log_probabilities"], 0)[self._places(y)].sum()

    def log_likelihoods(self, atoms: Atom, rows: Rows) -> Array:
        table = jnp.pad(atoms["log_probabilities"].T, ((0, 1), (0, 0)))
        return jnp.asarray(sum(table[places] for places in self._places(rows.y).T)).T

    def sample(self, key: Array, atom: Atom, x: Any) -> Array:
        columns = jnp.split(atom["log_probabilities"], self._starts[1:])
        return real(jnp.stack(list(map(choose, open_uniform(key, self.row_shape), columns))))

    def statistics(self, y: Array, x: Any) -> tuple[Array, Array]:
        levels = np.arange(len(self._columns)) - self._starts[self._columns]
        return real(jnp.asarray(y)[self._columns] == levels), real(y == y)

    def no_statistics(self) -> tuple[Array, Array]:
        return jnp.zeros(len(self._columns), float), jnp.zeros(self.row_shape, float)

    def posterior(self, statistics: tuple[Array, Array]) -> tuple[Array, Array]:
        return self._counts + statistics[0], self._concentrations + statistics[1]

    def log_marginal(self, statistics: tuple[Array, Array]) -> Array:
        return self._log_marginals(statistics).sum()

    def log_predictive(self, posterior: tuple[Array, Array], y: Array, x: Any) -> Array:
        counts = jnp.append(posterior[0], 1)[self._places(y)]
        return jnp.where(jnp.isnan(y), 0, jnp.log(counts / posterior[1])).sum()

    def sample_posterior(self, key: Array, posterior: tuple[Array, Array]) -> Atom:
        logs = log_gamma(key, posterior[0])
        logs -= jax.ops.segment_max(logs, self._columns, len(self.num_categories))[self._columns]
        return {"log_probabilities": logs - jnp.log(self._by_column(jnp.exp(logs)))[self._columns]}

    def _log_marginals(self, statistics: tuple[Array, Array]) -> Array:
        """Of each column [C]."""
        each = self._by_column(log_rising(self._counts, statistics[0]))
        return each - log_rising(self._concentrations, statistics[1])

    def _totals(self, y: Array, labels: Array, capacity: int) -> tuple[Array, Array]:
        """K clusters' statistics, with no table of rows by levels."""
        counts = jnp.zeros((capacity + 1, len(self._columns) + 1), float)
        counts = counts.at[labels[:, None], self._places(y)].add(1)[:-1, :-1]
        return counts, jax.vmap(self._by_column)(counts)

    def _by_column(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self._columns, len(self.num_categories))

    def _places(self, y: Array) -> Array:
        """Among all the levels; a gap's is one past the last."""
        return jnp.where(jnp.isnan(y), len(self._columns), y + self._starts).astype(jnp.int32)

    @property
    def _columns(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.num_categories)), self.num_categories)

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum((0, *self.num_categories[:-1]))

    @property
    def _concentrations(self) -> Array:
        return jnp.broadcast_to(real(self.concentration), self.row_shape)

    @property
    def _counts(self) -> Array:
        return self._concentrations[self._columns] * self.frequencies
