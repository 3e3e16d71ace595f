"""A fitted table."""

import functools
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array

from dpjax.core.arguments import read_level
from dpjax.core.keys import read_key
from dpjax.core.problems import Phrase, Row
from dpjax.core.pytree import require_size, static
from dpjax.data.sheets import Sheet, frame_of
from dpjax.distributions.learnable import Values
from dpjax.families.tables import imputing, profiles
from dpjax.families.tables.answers import Answering
from dpjax.families.tables.joint import JointLayout
from dpjax.families.tables.normals import generator
from dpjax.families.tables.roles import Observed
from dpjax.mixture import Mixture
from dpjax.posterior.diagnostics import Diagnostics
from dpjax.posterior.fitted import Fitted

_SHUFFLED_ROWS = 512


class TableFit(Answering, Fitted):
    """The result of `dpjax.fit`.

    Attributes:
        posterior: the `Fit` of `model`, whose rows are the table's on their latent scales.
        num_rows: of the table.
    """

    _values: dict[str, Any]
    _bounds: dict[str, Any]
    _counts: Any
    _survey: Any
    num_rows: int = static()

    _is_saved: ClassVar = True

    @property
    def model(self) -> Mixture:
        """A `Mixture` of public parts. `dpjax.fit` takes a changed one as `model=`."""
        return self.posterior.model

    @property
    def method(self) -> Any:
        return self.posterior.method

    @property
    def values(self) -> Values:
        return self.posterior.values

    @property
    def status(self) -> Array:
        return self.posterior.status

    @property
    def num_clusters(self) -> Array:
        """The occupied clusters, shape [chains, draws]."""
        return self.posterior.num_clusters

    @property
    def types(self) -> dict[str, str]:
        """Each fitted column's type, by name."""
        return {each.name: each.type for each in self._roles.variables}

    def log_prob(self, new: Any, *, per_draw: bool = False) -> Any:
        """Each row's log predictive density of its outcomes, given any covariates, shape [rows].

        A gap adds nothing, and a censored value the chance of its bounds. A level that was never
        seen has the chance 1 / (fitted rows + 1). With `per_draw` there is a last axis of draws.
        """
        sheet, roles = Sheet(new), self._roles
        rows = self._read(sheet, [name for name in roles.names if name != roles.group])
        values = self._log_probs(rows, per_draw)
        values = values if per_draw else _log_mean(values)
        return values[0] if sheet.is_single else values

    def impute(self, table: Any, num_tables: int | None = None, *, key: Array | int = 0) -> Any:
        """The same kind of table, with its outcomes' gaps filled given the rest of their rows.

        A number gets its median, and a category its mode. Censored values stay as they are.

        Args:
            num_tables: for multiple imputation, how many tables to draw at random instead.
            key: a JAX key or an integer seed, for those.

        Returns:
            A table, or a list of `num_tables`.
        """
        sheet, rows = self._to_fill(table)
        if num_tables is None:
            return imputing.filled(self, sheet, rows, *imputing.summaries(self, rows, [0.5]))
        count = require_size("num_tables", num_tables, high=10_000)
        tables = imputing.draws(self, read_key(key), rows, count)
        return [imputing.filled(self, sheet, rows, each) for each in tables]

    def impute_interval(self, table: Any, level: float = 0.95) -> tuple[Any, Any]:
        """(low, high), as `impute`'s table, that hold each missing number with that probability."""
        (sheet, rows), tail = self._to_fill(table), (1 - float(read_level(level))) / 2
        low, high = imputing.summaries(self, rows, [tail, 1 - tail])
        return imputing.filled(self, sheet, rows, low), imputing.filled(self, sheet, rows, high)

    def sample(self, key: Array | int, new: Any = 1) -> Any:
        """A frame of outcomes from the predictive: so many rows, or one for each row of a table."""
        if isinstance(new, int | np.integer):
            rows, _ = self._conditions(None, "")
            rows, new = rows.at(np.zeros(require_size("the number of rows", new), int)), None
        else:
            rows, _ = self._conditions(new, "")
            rows = rows.only(self._roles.given)
        key, predictor = read_key(key), self._predictor()
        order = generator(jax.random.fold_in(key, 1)).permutation(len(predictor.digest.order))
        drawn = predictor.sample(key, rows, np.resize(order, rows.length))
        columns = {
            name: self._roles[name].shown(self._roles[name].rounded(drawn[name]))
            for name in self._roles.outcomes
        }
        return frame_of(columns, self._library_for(new))

    def partition(self, loss: str = "vi") -> np.ndarray:
        """One label a row, 0 for the largest cluster; -1 for a row with no outcome. See `Fit`."""
        labels = self._partition if loss == "vi" else self.posterior.partition(loss)
        # Rows that were counted several times take their first copy's label.
        first = np.minimum(np.cumsum(self._repeats) - self._repeats, len(labels) - 1)
        labels = np.where(self._repeats > 0, labels[first], -1)
        return np.where(labels < 0, -1, np.searchsorted(np.unique(labels[labels >= 0]), labels))

    def membership(self, new: Any) -> np.ndarray:
        """Each row's chance of joining each of the `partition`'s C clusters or, last, a new one.

        Returns:
            Shape [rows, C + 1].
        """
        sheet, rows = self._to_fill(new)
        weights, predictor = self._padded(self._weights, 0), self._predictor(rows.length)
        shares = profiles.overlaps(predictor.digest, self._padded(self.partition(), -1), weights)
        shares = np.concatenate([shares, shares.sum(-1, keepdims=True) == 0], axis=-1)
        each = [np.tensordot(part, shares, 2) for part in predictor.responsibilities(rows)]
        values = np.concatenate(each)
        values /= values.sum(1, keepdims=True)
        return values[0] if sheet.is_single else values

    def clusters(self, level: float = 0.95) -> Any:
        """A frame with a row for each cluster of the `partition`.

        It has the "cluster", its "size" in rows, its "share" of the population, each number's mean
        under the column's name, and each level's share under "column=level". Each estimate has a
        credible interval, in columns that end in "_low" and "_high". Of over 12 levels it shows
        the commonest, and each cluster's own commonest.
        """
        return frame_of(profiles.cluster_table(self, self.partition(), level), self._library)

    def importance(self) -> Any:
        """A frame of each "covariate" and the mean log density "lost" by shuffling it, sorted."""
        if not self._roles.given:
            raise ValueError("importance is of covariates, and this fit has none; pass x= to fit")
        spread = self._typical_rows(np.arange(self.num_rows), _SHUFFLED_ROWS)
        rows = self._observed.at(np.random.default_rng(0).permutation(spread))
        whole, lost = _log_mean(self._log_probs(rows)), {}
        for name in self._roles.given:
            values = rows.values | {name: np.roll(rows.values[name], 1)}
            shuffled = Observed(rows.length, values, rows.bounds)
            lost[name] = np.mean(whole - _log_mean(self._log_probs(shuffled)))
        names = sorted(lost, key=lambda name: -lost[name])
        return frame_of({"covariate": names, "lost": [lost[n] for n in names]}, self._library)

    @property
    def _observed(self) -> Observed:
        return Observed(self.num_rows, self._values, self._bounds)

    @property
    def _repeats(self) -> np.ndarray:
        return np.ones(self.num_rows, int) if self._counts is None else self._counts

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(self.num_rows) if self._survey is None else self._survey

    @functools.cached_property
    def _partition(self) -> np.ndarray:
        return self.posterior.partition()

    def _typical_rows(self, members: np.ndarray, count: int) -> np.ndarray:
        """A systematic sample of some rows by weight, in the order of the first outcome."""
        members = members[np.argsort(self._values[self._roles.outcomes[0]][members], kind="stable")]
        through = np.cumsum((self._weights * self._repeats)[members])
        return members[np.searchsorted(through, (np.arange(count) + 0.5) / count * through[-1])]

    def _padded(self, values: np.ndarray, filler: float) -> np.ndarray:
        """From the table's rows to the `posterior`'s."""
        values = np.repeat(values, self._repeats)
        return np.pad(values, (0, len(self.posterior.rows) - len(values)), constant_values=filler)

    def _to_fill(self, table: Any) -> tuple[Sheet, Observed]:
        sheet, roles = Sheet(table), self._roles
        return sheet, self._read(sheet, [name for name in roles.given if name != roles.group])

    def _log_probs(self, rows: Observed, per_draw: bool = False) -> np.ndarray:
        roles = self._roles
        unseen = sum(rows.values[name] == -1 for name in roles.outcomes if roles[name].levels)
        penalty = np.broadcast_to(unseen * np.log(self._repeats.sum() + 1), rows.length)
        return (
            self._predictor(0 if per_draw else rows.length).log_prob(rows, roles.given)
            - penalty[:, None]
        )

    def _own_traces(self) -> dict[str, Any]:
        return {"num_clusters": self.num_clusters}

    @property
    def _convergence_warning(self) -> str:
        """Given covariates, no answer rests on how many clusters describe the errors."""
        watched = self._densities if self._roles.given else self.traces()
        return Diagnostics._of(watched).trouble

    def summary(self) -> str:
        """The model, each column's type and part, and then a table of the `diagnostics`."""
        table = self.diagnostics()._table()[: 1 + len(self.traces())]
        doubt = self._convergence_warning
        return "\n".join([*self._heading(), "", *table, *["", f"Warning: {doubt}"] * bool(doubt)])

    def _value_traces(self) -> dict[str, np.ndarray]:
        """The density at some rows, in place of hundreds of hyperparameters of latent scales."""
        return self._densities

    @functools.cached_property
    def _densities(self) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        ends = np.cumsum(self._repeats)
        for name, trace in self.posterior.traces().items():
            if isinstance(name, Phrase):
                (copy,) = (part.index for part in name.parts if isinstance(part, Row))
                row = Row(int(np.searchsorted(ends, copy, side="right")))
                found[Phrase("log_density[", row, "]")] = trace
            elif name == "group_spread":
                found[name] = trace
        return found

    def _heading(self) -> list[str]:
        kind = (
            "all the columns together"
            if isinstance(self._layout, JointLayout)
            else "a regression's errors"
        )
        notes = [f"Note: {note}" for note in self._roles.notes]
        return [
            f"A mixture for {kind}",
            *self.posterior._heading()[1:3],
            "",
            *self._column_lines(),
            *notes,
        ]

    def _column_lines(self) -> list[str]:
        roles, columns = self._roles, []
        width = max(map(len, roles.names))
        unused = int(np.sum(self._repeats) - self.posterior.rows.count)
        for variable in roles.variables:
            name, values = variable.name, self._values[variable.name]
            part = (
                "outcome"
                if name in roles.outcomes
                else "group"
                if name == roles.group
                else "covariate"
            )
            facts = [f"{len(variable.levels):,} levels"] * (len(variable.levels) > 2)
            facts += [" or ".join(variable.labels)] * (0 < len(variable.levels) <= 2)
            facts += [f"{np.isnan(values).sum():,} missing"] * bool(np.isnan(values).any())
            if name in self._bounds:
                facts.append(
                    f"{np.sum(np.less(*self._bounds[name]) & ~np.isnan(values)):,} censored"
                )
            columns.append(
                f"  {name:{width}}  {variable.type:10}  {part:9}  {', '.join(facts)}".rstrip()
            )
        return columns + [f"{unused:,} rows have no outcome, and so say nothing"] * bool(unused)


def _log_mean(values: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(values, axis=-1) - np.log(values.shape[-1])
