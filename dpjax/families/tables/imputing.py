"""The filling of a table's gaps."""

import datetime
from typing import Any

import jax
import numpy as np
from jax import Array

from dpjax.data.columns import DAY, EPOCH
from dpjax.data.schema import Variable
from dpjax.data.sheets import Sheet
from dpjax.families.tables.normals import generator
from dpjax.families.tables.roles import Observed

Filled = dict[str, np.ndarray]


def summaries(fit: Any, rows: Observed, probabilities: list[float]) -> list[Filled]:
    """For each probability, the outcomes with that quantile in their gaps; a category's mode."""
    tables, wanted = _copies(fit, rows, len(probabilities))
    for some, of in fit._predictor(len(wanted)).forecasts(rows.at(wanted)) if len(wanted) else ():
        for name in fit._roles.outcomes:
            if not len(gaps := np.flatnonzero(np.isnan(rows.values[name][wanted[some]]))):
                continue
            part, variable = of(name, gaps), fit._roles[name]
            for table, probability in zip(tables, probabilities, strict=True):
                if variable.type == "category":
                    values = fit._chances(variable, part).mean(1).argmax(1)
                else:
                    latent = part.quantile(probability, per_draw=False)[:, 0]
                    values = fit._scale(name).outward(latent)
                table[name][wanted[some][gaps]] = values
    return tables


def draws(fit: Any, key: Array, rows: Observed, count: int) -> list[Filled]:
    """The outcomes with their gaps drawn together, each table from one draw of the parameters."""
    (tables, wanted), predictor = _copies(fit, rows, count), fit._predictor()
    places = (np.arange(count) + generator(key).random()) * len(predictor.digest.order) / count
    for table, place, own in zip(tables, places, jax.random.split(key, count), strict=True):
        if len(wanted):
            drawn = predictor.sample(own, rows.at(wanted), np.full(len(wanted), int(place)))
            for name, values in table.items():
                values[wanted] = np.where(np.isnan(values[wanted]), drawn[name], values[wanted])
    return tables


def filled(fit: Any, sheet: Sheet, rows: Observed, table: Filled) -> Any:
    """The user's table with those values in its gaps. An interval gets them at both its ends."""
    columns, unchanged, roles = {}, set(), fit._roles
    uppers = dict(roles.censored) if roles.censoring == "interval" else {}
    for outcome, values in table.items():
        gaps, variable = np.isnan(rows.values[outcome]), roles[outcome]
        new = variable.rounded(values[gaps])
        for name in {outcome, uppers.get(outcome, outcome)} & {*sheet.names} if gaps.any() else ():
            columns[name], is_alike = _column(sheet, name, variable, gaps, new)
            unchanged |= {name} if is_alike else set()
    return sheet.replaced(columns, unchanged)


def _copies(fit: Any, rows: Observed, count: int) -> tuple[list[Filled], np.ndarray]:
    """Of the outcomes; and the rows that lack some."""
    own = {name: rows.values[name] for name in fit._roles.outcomes}
    wanted = np.flatnonzero(np.isnan(list(own.values())).any(0))
    return [{name: each.copy() for name, each in own.items()} for _ in range(count)], wanted


def _column(
    sheet: Sheet, name: str, variable: Variable, gaps: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The column with `new` values in its `gaps`, and whether its data type still suits it."""
    whole = np.fromiter(sheet.original(name), object, len(gaps))
    cells = sheet.cells(name)
    present = cells.present & ~gaps
    example = whole[np.argmax(present)] if present.any() else None
    is_timed = isinstance(example, datetime.date | datetime.time | datetime.timedelta)
    is_text = variable.type == "date" and isinstance(example, str)
    if variable.levels or is_timed or is_text:
        shown = variable.shown(new) if variable.levels else new
        if is_text:
            shown = np.datetime_as_string(variable.shown(new), "D" if variable.is_whole else "s")
        whole[gaps], whole[~gaps & ~present] = [_like(v, example) for v in shown.tolist()], None
        return whole, example is not None
    values = variable.read(cells, is_bound=True)
    values[gaps] = new
    return variable.shown(values), example is not None and not isinstance(example, str)


def _like(value: Any, example: Any) -> Any:
    """A level, or a number of days or hours, in the form of the column's own cells."""
    if isinstance(example, datetime.date):
        is_text = isinstance(value, str)
        time = datetime.datetime.fromisoformat(value) if is_text else EPOCH + _seconds(value)
        if not isinstance(example, datetime.datetime):
            return time.date()
        zone = example.tzinfo
        return time.replace(tzinfo=time.tzinfo or datetime.UTC).astimezone(zone) if zone else time
    if isinstance(example, datetime.time):
        return (EPOCH + _seconds(value / 24)).time()
    if isinstance(example, datetime.timedelta):
        return _seconds(value)
    if isinstance(example, float | bool):
        return type(example)(value) if isinstance(value, float | bool) else value
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return str(value) if isinstance(example, str) else value


def _seconds(days: float) -> datetime.timedelta:
    return datetime.timedelta(seconds=round(days * DAY.total_seconds()))
