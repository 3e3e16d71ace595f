"""Covariates of any kind, with gaps, as the terms of an additive model."""

from typing import Any, NamedTuple, Self

import numpy as np

from dpjax.core.pytree import Pytree, static
from dpjax.families.tables.roles import Observed, Roles

_KNOTS, _MOST_SLOPES, _MOST_KERNEL_LEVELS = 64, 600, 12


class Inputs(NamedTuple):
    """N rows of covariates.

    Attributes:
        numbers: standardized, with their conditional means in the `gaps`, shape [N, P].
        codes: of the C categorical covariates [N, C], and of the `groups` [N]; -1 if unknown.
    """

    numbers: np.ndarray
    gaps: np.ndarray
    codes: np.ndarray
    groups: np.ndarray

    def at(self, rows: Any) -> "Inputs":
        return Inputs(*(each[rows] for each in self))


class Term(NamedTuple):
    """Features [N, m] whose coefficients have one prior variance.

    Attributes:
        is_main: whether it is a slope or a category's effects, which are not expected to vanish.
        unknown: the variance [N], in that unit, of what the features miss in an unknown level.
    """

    features: np.ndarray
    is_main: bool = False
    unknown: Any = 0.0


class Covariates(Pytree):
    """What was learned of the covariates alone.

    Attributes:
        knots: for each numeric one, some of its values and their ranks from 0 to 1, shape [2, Q].
        shares: of each categorical one's levels.
        has_gaps: in the fitted rows, for the numeric ones and then the others.
    """

    centres: Any
    spreads: Any
    correlation: Any
    knots: tuple[Any, ...]
    shares: tuple[Any, ...]
    has_gaps: Any
    numeric: tuple[str, ...] = static()
    categorical: tuple[str, ...] = static()
    group: str | None = static()
    num_groups: int = static()

    @classmethod
    def of(cls, roles: Roles, rows: Observed) -> Self:
        names = [name for name in roles.given if name != roles.group]
        categorical = tuple(name for name in names if roles[name].type == "category")
        numeric = tuple(name for name in names if name not in categorical)
        table = _table(rows, numeric)
        seen = [column[~np.isnan(column)] for column in table.T]
        seen = [each if len(each) else np.zeros(1) for each in seen]
        centres, spreads = (np.array([f(each) for each in seen]) for f in (np.mean, _spread))
        knots = tuple(
            _knots((each - c) / s) for each, c, s in zip(seen, centres, spreads, strict=True)
        )
        codes = _codes(rows, categorical)
        counts = [
            np.bincount(column + 1, minlength=len(roles[name].levels) + 1)[1:]
            for name, column in zip(categorical, codes.T, strict=True)
        ]
        return cls(
            centres,
            spreads,
            _correlation((table - centres) / spreads),
            knots,
            tuple(each / max(each.sum(), 1) for each in counts),
            np.append(np.isnan(table).any(0), (codes < 0).any(0)),
            numeric,
            categorical,
            roles.group,
            len(roles[roles.group].levels) if roles.group else 0,
        )

    def inputs(self, rows: Observed, roles: Roles) -> Inputs:
        table = _table(rows, self.numeric)
        is_levelled = np.array([bool(roles[name].levels) for name in self.numeric], bool)
        gaps = np.isnan(table) | (is_levelled & (table < 0))
        numbers = np.where(gaps, 0, (table - self.centres) / self.spreads)
        numbers = np.where(gaps, self._regressed(gaps, numbers), numbers)
        groups = _codes(rows, (self.group,))[:, 0] if self.group else np.full(rows.length, -1)
        return Inputs(numbers, gaps, _codes(rows, self.categorical), groups)

    def doubt(self, inputs: Inputs, slopes: np.ndarray) -> np.ndarray:
        """The variance [N] that the gaps leave in a line with these `slopes` [P]."""
        own = inputs.gaps * slopes
        pulls = own @ self.correlation
        return np.maximum(np.sum(own * (pulls - self._regressed(inputs.gaps, pulls)), axis=1), 0)

    def terms(self, inputs: Inputs) -> list[Term]:
        """The slopes first, then the categories' effects, then whatever may well be absent."""
        pairs = zip(inputs.codes.T, self.shares, strict=True)
        terms = [Term(column[:, None], True) for column in inputs.numbers.T]
        terms += [Term(indicators(codes, shares), True, codes < 0) for codes, shares in pairs]
        for column, knots in zip(inputs.numbers.T, self.knots, strict=True):
            orders = np.arange(1, min(knots.shape[1] - 1, 9 if len(self.numeric) <= 40 else 4))
            if len(orders):
                waves = np.cos(np.pi * np.interp(column, *knots)[:, None] * orders)
                terms.append(Term(waves * orders**-1.5))
        gaps = np.column_stack([inputs.gaps, inputs.codes < 0])[:, self.has_gaps.astype(bool)]
        terms += [Term(column[:, None] * 1.0) for column in gaps.T]
        if 0 < self.num_groups * len(self.numeric) <= _MOST_SLOPES:
            members, is_new = (
                inputs.groups[:, None] == np.arange(self.num_groups),
                inputs.groups < 0,
            )
            terms += [Term(members * x[:, None], False, is_new * x**2) for x in inputs.numbers.T]
        return terms

    def points(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Places [N, D] for a kernel, and the covariate that each coordinate belongs to [D]."""
        pairs = [*zip(inputs.codes.T, self.shares, strict=True)]
        pairs += [(inputs.groups, np.full(self.num_groups, 1 / max(self.num_groups, 1)))]
        blocks = [2 * np.arcsinh(column[:, None] / 2) for column in inputs.numbers.T]
        blocks += [indicators(*pair) for pair in pairs if 1 < len(pair[1]) <= _MOST_KERNEL_LEVELS]
        owners = np.repeat(np.arange(len(blocks)), [each.shape[1] for each in blocks])
        return np.hstack([np.zeros((len(inputs.groups), 0)), *blocks]), owners

    def _regressed(self, gaps: np.ndarray, values: np.ndarray) -> np.ndarray:
        """In rows with gaps, each coordinate's normal conditional mean given the known `values`."""
        found, rows = np.zeros_like(values), np.flatnonzero(gaps.any(1))
        for some in np.array_split(rows, 1 + len(rows) * self.correlation.size // 2**22):
            known = ~gaps[some]
            among = np.where(
                known[:, None] & known[..., None], self.correlation, np.eye(gaps.shape[1])
            )
            solved = np.linalg.solve(among, (values[some] * known)[..., None])[..., 0]
            found[some] = solved @ self.correlation
        return found


def indicators(codes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Shape [N, levels]. An unknown level has the `shares` of all."""
    return np.where(codes[:, None] < 0, shares, codes[:, None] == np.arange(len(shares)))


def _table(rows: Observed, names: tuple[str, ...]) -> np.ndarray:
    return np.reshape([rows.values[name] for name in names], (len(names), rows.length)).T


def _codes(rows: Observed, names: tuple[str, ...]) -> np.ndarray:
    return np.nan_to_num(_table(rows, names), nan=-1).astype(int)


def _spread(values: np.ndarray) -> float:
    return float(values.std()) if np.ptp(values) else np.inf


def _knots(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS), method="nearest"))
    return np.stack([distinct, np.linspace(0, 1, len(distinct))])


def _correlation(table: np.ndarray) -> np.ndarray:
    """From the rows that have both of a pair, made definite."""
    present, table = ~np.isnan(table) * 1.0, np.nan_to_num(table)
    squares = (table**2).T @ present
    pairs = present.T @ present
    matrix = table.T @ table / np.sqrt(squares * squares.T + 1e-12) * pairs / (pairs + 2)
    np.fill_diagonal(matrix, 1)
    sizes, axes = np.linalg.eigh(matrix)
    # A negative eigenvalue shows how far pairs from different rows can be trusted.
    return (axes * np.maximum(sizes, 0.01 - 2 * sizes.min(initial=0))) @ axes.T
