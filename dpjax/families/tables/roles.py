"""Which columns of a table play which part, and the reading of rows by them."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dpjax.core.problems import Option, Phrase, Problem, Row
from dpjax.core.pytree import Pytree, static
from dpjax.core.warning import warn
from dpjax.data.schema import Variable, inferred_type, is_identifier, unread_values, variable_of
from dpjax.data.sheets import Cells, Sheet

MOST_COLUMNS, MOST_LEVELS, MOST_LEVELS_IN_ALL, MOST_GROUPS = 128, 1000, 2500, 100_000
CENSORINGS = "right", "left", "interval", "event"

_FLAGS = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


@dataclass
class Observed:
    """Rows as numbers.

    Attributes:
        values: for each column [N], as `Variable.read` gives them.
        bounds: for a censored column, the ends [2, N] of each value; equal if it is exact.
    """

    length: int
    values: dict[str, np.ndarray]
    bounds: dict[str, np.ndarray] = field(default_factory=dict)

    def at(self, rows: np.ndarray) -> "Observed":
        values, bounds = (
            {n: v[..., rows] for n, v in each.items()} for each in (self.values, self.bounds)
        )
        return Observed(len(rows), values, bounds)

    def only(self, names: Any) -> "Observed":
        """With gaps in all the other columns."""
        blank = np.full(self.length, np.nan)
        values = {name: each if name in names else blank for name, each in self.values.items()}
        return Observed(self.length, values, {n: b for n, b in self.bounds.items() if n in names})


class Roles(Pytree):
    """The `variables` in the table's order; the `outcomes` are modelled, given the others.

    Attributes:
        censored: pairs of an outcome and the column that says how it is censored.
        notes: on what was left out.
    """

    variables: tuple[Variable, ...]
    outcomes: tuple[str, ...] = static()
    group: str | None = static()
    censored: tuple[tuple[str, str], ...] = static()
    censoring: str = static()
    notes: tuple[str, ...] = static()

    @classmethod
    def of(
        cls,
        sheet: Sheet,
        y: Any,
        x: Any,
        group: Any,
        types: Any,
        censored: Any,
        censoring: str,
        reserved: Sequence[str],
        repeats: np.ndarray | None = None,
    ) -> Self:
        """From the arguments of `fit`. The `reserved` columns have parts of their own.

        Rows with `repeats` are judged as in the long table.
        """
        outcomes, covariates = named(sheet, y, "y"), named(sheet, x, "x")
        groups = named(sheet, group, "group", most=1)
        if covariates and not outcomes:
            raise ValueError(Problem("there are covariates but no outcome", "pass ", Option("y")))
        if not isinstance(types, Mapping | None):
            raise TypeError('types must be a dict, such as {"visits": "count"}')
        stated = dict(
            zip(named(sheet, list(types or ()), "types"), (types or {}).values(), strict=True)
        )
        flags = _flags(sheet, censored, censoring, outcomes)
        taken = [*outcomes, *covariates, *groups, *flags.values(), *reserved]
        if repeated := [name for name in taken if taken.count(name) > 1]:
            raise ValueError(f"the column {repeated[0]!r} is named twice; give it one part")

        notes, asked = [], {*outcomes, *covariates, *groups}
        wanted = [n for n in sheet.names if n in asked or not (outcomes or n in taken)]
        if len(wanted) > MOST_COLUMNS:
            cause = f"{len(wanted):,} columns are more than the limit of {MOST_COLUMNS}"
            raise ValueError(Problem(cause, "choose some with ", Option("y")))
        variables = []
        for cells in map(sheet.cells, wanted):
            name, is_free = cells.name, cells.name not in {*asked, *stated, *flags}
            judged = cells
            if repeats is not None:
                judged = dataclasses.replace(
                    cells, values=np.repeat(cells.values, repeats.clip(1, 5))
                )
            if not cells.present.any():
                if not is_free:
                    raise ValueError(f"the column {name!r} is empty; choose another")
                notes.append(Problem(f"the column {name!r} is empty, so it is left out"))
            elif name not in (*stated, *groups) and (unread := unread_values(cells)):
                if not is_free:
                    raise unread
                cause, remedy = unread.args[0].cause, unread.args[0].remedy
                notes.append(Problem(Phrase(cause, ", so the column is left out"), remedy))
            elif is_free and is_identifier(judged):
                cause = f"the column {name!r} looks like an identifier, so it is left out"
                notes.append(Problem(cause, "to keep it, give it a type with ", Option("types")))
            else:
                kind = "category" if name in groups else stated.get(name)
                if kind is None:
                    kind = inferred_type(judged, is_modelled=name not in (*covariates, *flags))
                    kind = _censored_type(kind, censoring) if name in flags else kind
                variables.append(variable_of(cells, kind))
        modelled = outcomes or [each.name for each in variables if each.name not in groups]
        if not modelled:
            raise ValueError(f"no column is left to model: {'; '.join(notes) or 'there is none'}")
        for note in notes:
            warn(note)
        parts = (
            next(iter(groups), None),
            tuple(flags.items()),
            censoring,
            tuple(str(n.cause) for n in notes),
        )
        roles = cls(tuple(variables), tuple(modelled), *parts)
        for name in flags:
            if name not in modelled or roles[name].type in ("binary", "category"):
                raise ValueError(f"only an outcome with an order can be censored, not {name!r}")
        return roles

    def __getitem__(self, name: str) -> Variable:
        return next(each for each in self.variables if each.name == name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.variables)

    @property
    def given(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.outcomes)

    def require_few_levels(self, *, has_effects: bool) -> None:
        """`has_effects` says that the groups have effects of their own, which cost little."""
        total = 0
        for variable in self.variables:
            is_cheap, count = has_effects and variable.name == self.group, len(variable.levels)
            most, total = MOST_GROUPS if is_cheap else MOST_LEVELS, total + count * (not is_cheap)
            if count > most or total > MOST_LEVELS_IN_ALL:
                raise ValueError(
                    f"the column {variable.name!r} has {count:,} levels, and the limits are "
                    f"{most:,} for it and {MOST_LEVELS_IN_ALL:,} in all; pool its rare levels, or "
                    "leave it out"
                )

    def read(self, sheet: Sheet, required: Sequence[str], used: Any = None) -> Observed:
        """The `used` columns, by default all. Any other, or an absent one, is all gaps."""
        flags, used = dict(self.censored), self.names if used is None else used
        present = [name for name in self.names if name in used and name in sheet.names]
        needed = [*required, *(flags[name] for name in required if name in flags)]
        if absent := [name for name in needed if name not in sheet.names]:
            why = ", which says what is censored" * (absent[0] in flags.values())
            raise ValueError(
                f"the table lacks the column {absent[0]!r}{why}{_hint(absent[0], sheet)}"
            )
        if not sheet.length:
            raise ValueError("the table has no rows")
        if sheet.names and not {*sheet.names} & {*self.names}:
            raise ValueError(f"the table has none of the fitted columns, such as {self.names[0]!r}")
        spare = {
            name.casefold(): name
            for name in sheet.names
            if name not in (*self.names, *flags.values())
        }
        for name in sorted({*used} - {*sheet.names}):
            for alike in difflib.get_close_matches(name.casefold(), spare, 1, 0.8):
                cause = f"the table has {spare[alike]!r} but not {name!r}, which counts as unknown"
                warn(Problem(cause, "rename it if they are the same"))
        found = Observed(sheet.length, dict.fromkeys(self.names, np.full(sheet.length, np.nan)))
        for name in present:
            variable, cells = self[name], sheet.cells(name)
            values = found.values[name] = variable.read(cells)
            outcome = "it counts as a new group" if name == self.group else "it counts as unknown"
            variable.warn_of_unseen(cells, values, outcome)
            if flags.get(name) in sheet.names:
                ends = self._ends(variable, values, sheet.cells(flags[name]))
                found.bounds[name] = ends
                found.values[name] = np.where(
                    np.isnan(values) & (ends[1] < np.inf), ends[1], values
                )
        return found

    def _ends(self, variable: Variable, values: np.ndarray, cells: Cells) -> np.ndarray:
        if self.censoring == "interval":
            high = variable.read(cells, is_bound=True)
            if (faulty := high < values).any():
                raise cells.refusal(
                    faulty, f"below its lower bound {variable.name!r}", "correct it"
                )
            high = np.where(np.isnan(high), np.inf, high)
            # An open interval leaves out its bound, so that of a count or a level steps down.
            low = values - ((high == np.inf) & (variable.type in ("count", "ordinal")))
            return np.stack([np.where(np.isnan(low), -np.inf, low), high])
        flags = cells.each(lambda value: _FLAGS.get(str(value).lower()))
        if (faulty := np.isnan(flags) & cells.present).any():
            raise cells.refusal(faulty, "which is not true or false, nor 1 or 0", "recode it")
        if (faulty := np.isnan(flags) & ~np.isnan(values)).any():
            cause = Phrase(Row(int(np.argmax(faulty))), f" of column {cells.name!r} is empty")
            raise ValueError(Problem(cause, f"say whether its {variable.name!r} is censored"))
        is_open = flags == (self.censoring != "event")
        ends = np.stack([values, values])
        ends[int(self.censoring != "left"), is_open] = (
            -np.inf if self.censoring == "left" else np.inf
        )
        return np.where(np.isnan(values), [[-np.inf], [np.inf]], ends)


def named(sheet: Sheet, names: Any, option: str, most: int | None = None) -> list[str]:
    """One name or several as a list, having checked that the table has them."""
    if names is None:
        return []
    # A column's own values, given in place of its name, are refused below.
    is_names = (
        isinstance(names, Iterable) and not isinstance(names, str) and not hasattr(names, "iloc")
    )
    listed = list(names) if is_names else [names]
    if not all(isinstance(name, str | int) for name in listed) or len(listed) > (
        most or len(listed)
    ):
        wanted = "a column's name" + ", or a list of names" * (most is None)
        raise TypeError(Phrase(Option(option), f" takes {wanted}"))
    for name in map(str, listed):
        if name not in sheet.names:
            fault = f" names {name!r}, which the table lacks{_hint(name, sheet)}"
            raise ValueError(Phrase(Option(option), fault))
    return list(map(str, listed))


def _censored_type(recorded: str, censoring: str) -> str:
    """Recorded values show no upper end of the range, and whole bounds no count."""
    if recorded == "proportion" and censoring != "left":
        return "positive"
    return "positive" if censoring == "interval" and recorded in ("count", "binary") else recorded


def _hint(name: str, sheet: Sheet) -> str:
    nearest = difflib.get_close_matches(name, sheet.names, 1, 0.5)
    return f"; the nearest that it has is {nearest[0]!r}" if nearest else ""


def _flags(sheet: Sheet, censored: Any, censoring: str, outcomes: list[str]) -> dict[str, str]:
    if censoring not in CENSORINGS:
        raise ValueError(f"censoring must be one of {CENSORINGS}; got {censoring!r}")
    if isinstance(censored, Mapping):
        sides = (named(sheet, list(side), "censored") for side in (censored, censored.values()))
        return dict(zip(*sides, strict=True))
    flags = named(sheet, censored, "censored", most=1)
    if flags and len(outcomes) != 1:
        raise ValueError(
            Phrase(Option("censored"), " needs one outcome; name it with ", Option("y"))
        )
    return dict(zip(outcomes, flags, strict=False))
