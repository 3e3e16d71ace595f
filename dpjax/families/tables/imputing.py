"""The filling of a table's gaps."""

from typing import Any

import jax
import numpy as np
from jax import Array

from dpjax.data.sheets import Sheet
from dpjax.families.tables.roles import Observed


def summaries(fit: Any, rows: Observed, probabilities: list[float]) -> list[dict[str, np.ndarray]]:
    """For each probability, the outcomes with that quantile in their gaps; a category's mode."""
    names = fit.roles.outcomes
    tables = [{name: rows.values[name].copy() for name in names} for _ in probabilities]
    wanted = np.flatnonzero(np.isnan([rows.values[name] for name in names]).any(0))
    for some, of in fit._predictor.forecasts(rows.at(wanted)) if len(wanted) else ():
        for name in names:
            gaps, variable = (
                np.flatnonzero(np.isnan(rows.values[name][wanted[some]])),
                fit.roles[name],
            )
            if not len(gaps):
                continue
            part = of(name, gaps)
            for table, probability in zip(tables, probabilities, strict=True):
                if variable.type == "category":
                    values = fit._chances(variable, part).mean(1).argmax(1)
                else:
                    values = fit._scale(name).outward(
                        part.quantile(probability, per_draw=False)[:, 0]
                    )
                table[name][wanted[some][gaps]] = values
    return tables


def draws(fit: Any, key: Array, rows: Observed, count: int) -> list[dict[str, np.ndarray]]:
    """The outcomes with their gaps drawn together, each table from one draw of the parameters."""
    names, tables = fit.roles.outcomes, []
    wanted = np.flatnonzero(np.isnan([rows.values[name] for name in names]).any(0))
    total = len(fit._predictor.digest.order)
    for index, own in enumerate(jax.random.split(key, count)):
        tables.append({name: rows.values[name].copy() for name in names})
        if len(wanted):
            draw = np.full(len(wanted), int((index + 0.5) * total / count))
            drawn = fit._predictor.sample(own, rows.at(wanted), draw)
            for name, values in tables[-1].items():
                values[wanted] = np.where(np.isnan(values[wanted]), drawn[name], values[wanted])
    return tables


def filled(fit: Any, sheet: Sheet, rows: Observed, table: dict[str, np.ndarray]) -> Any:
    """The user's table with those values in its gaps."""
    columns, unchanged = {}, set()
    for name, values in table.items():
        gaps, variable = np.isnan(rows.values[name]), fit.roles[name]
        if name not in sheet.names or not gaps.any():
            continue
        cells, new = (
            sheet.cells(name),
            variable.shown(np.round(values[gaps]) if variable.is_whole else values[gaps]),
        )
        kinds = {isinstance(value, str) for value in (*cells.values[~gaps][:100], *new[:100])}
        if variable.levels:
            whole = np.array(sheet.original(name), object)
            examples = whole[~gaps][:1]
            whole[gaps] = [_like(value, examples) for value in new.tolist()]
        else:
            whole = variable.shown(np.nan_to_num(values))
            whole[gaps] = new
        columns[name] = whole
        if not gaps.all() and (variable.levels or kinds == {False}):
            unchanged.add(name)
    return sheet.replaced(columns, unchanged)


def _like(level: Any, examples: np.ndarray) -> Any:
    """A level, spelled as the column's own cells are."""
    level = int(level) if isinstance(level, float) and level.is_integer() else level
    return str(level) if len(examples) and isinstance(examples[0], str) else level
