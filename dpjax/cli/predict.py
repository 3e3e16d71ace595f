"""`dpjax predict`: a saved fit's answers for the rows of another file."""

import csv
import io
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import dpjax
from dpjax.cli import report
from dpjax.cli.errors import InputError
from dpjax.cli.feeds import table_of
from dpjax.cli.outputs import check_outputs, writing
from dpjax.cli.tables import blaming, fitted_columns
from dpjax.data.codes import GroupNames
from dpjax.data.columns import Calendar, read_column
from dpjax.data.files.numbers import looks_numeric
from dpjax.data.files.table import Table
from dpjax.data.frames import Frame, complete_rows
from dpjax.families.tables.fit import TableFit
from dpjax.posterior.fit import Fit

Answers = Iterator[tuple[str, Any]]
_USUAL_QUANTILES = 0.05, 0.5, 0.95


def run(options: Namespace) -> None:
    check_outputs({"--output": options.output}, [("FIT", options.fit), ("FILE", options.file)])
    fit, notes = _load(options.fit), []  # type: ignore[var-annotated]
    is_table = isinstance(fit, TableFit)
    table = table_of(options.file, options, fit._roles.given if is_table else [])
    columns: list[tuple[str, Any]] = list(zip(table.columns, table.cells, strict=True))
    is_double = jax.tree.leaves((fit.posterior if is_table else fit).rows.y)[0].dtype == np.float64
    with jax.enable_x64(is_double), blaming(table, notes):
        if is_table:
            read = fitted_columns(table, fit, options)
            added = [] if options.impute else list(_of_table(fit, read, options))
            read = fit.impute(read) if options.impute else read
            own = {table.column_name(name): values for name, values in read.items()}
            columns = [(name, own.get(name, texts)) for name, texts in columns]
        else:
            added = list(_of_mixture(fit, table, options, notes))
    for name, values in added:
        while name in dict(columns):
            name += "_predicted"
        columns.append((name, values))
    for note in notes:
        print(f"dpjax: {note}", file=sys.stderr)
    text = io.StringIO()
    cells = ([_cell(name), *map(_cell, values)] for name, values in columns)
    csv.writer(text, lineterminator="\n").writerows(zip(*cells, strict=True))
    if options.output is None:
        report.show(text.getvalue().removesuffix("\n"))
        return
    with writing("--output", options.output) as unfinished:
        unfinished.write_text(text.getvalue(), encoding="utf-8", newline="")


def _load(file: str) -> Any:
    try:
        fit = dpjax.load(file)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}; give a file from dpjax fit --save") from error
    except ValueError as error:
        raise InputError(str(error)) from error
    if not isinstance(fit, TableFit | Fit):
        raise InputError(f"{file} holds a {type(fit).__name__}; predict takes a mixture's fit")
    return fit.replace(_library="") if isinstance(fit, TableFit) else fit


def _of_table(fit: TableFit, columns: dict[str, np.ndarray], options: Namespace) -> Answers:
    roles = fit._roles
    is_asked = options.quantiles or options.exceedance
    spellings = {name.casefold(): name for name in roles.outcomes}
    if options.column and options.column not in roles.outcomes:
        options.column = spellings.get(options.column.casefold(), options.column)
    if options.column and options.column not in roles.outcomes:
        raise InputError(f"--column must be one of the fit's outcomes, {', '.join(roles.outcomes)}")
    if is_asked and not (options.column or roles.given or len(roles.outcomes) == 1):
        raise InputError("--quantiles and --exceedance are of one column; pass --column NAME")
    if options.column or roles.given or is_asked:
        for name in [options.column] if options.column else roles.outcomes:
            if roles[name].levels:
                chances = fit.probabilities(columns, column=name)
                yield f"{name}_likeliest", roles[name].shown(np.argmax([*chances.values()], axis=0))
                yield from ((f"P({name}={level})", each) for level, each in chances.items())
            if not roles[name].levels or is_asked:
                yield from _summaries(fit, name, options, columns, column=name)
    else:
        yield from _clusters(fit.membership(columns))
    if not options.column and columns.keys() >= {*roles.outcomes, *dict(roles.censored).values()}:
        yield "log_density", fit.log_prob(columns)


def _of_mixture(fit: Fit, table: Table, options: Namespace, notes: list[str]) -> Answers:
    """For a fit of a named model, which takes only complete rows."""
    y, x = (list(dict(labels).get("", ())) for labels in fit.model._known_labels)
    if not y or (fit.rows.x is not None and not x):
        raise InputError(f"{options.fit} does not name its columns; fit a table, or use dpjax.fit")
    if (
        options.impute
        or options.column
        or (len(y) > 1 and (options.quantiles or options.exceedance))
    ):
        raise InputError(f"{options.fit} cannot give that; fit again with --model table")
    stated = "group" if isinstance(fit.model.covariate_units, GroupNames) else None
    calendar, is_regression = Calendar(options.date_format), bool(x) and len(y) == 1
    covariates = [read_column(table, str(name), stated, calendar) for name in x]
    needed = [] if is_regression and y[0] not in table.columns else y
    outcomes = [read_column(table, str(name), "number", calendar) for name in needed]

    def spread(answers: Answers, rows: np.ndarray) -> Answers:
        if len(rows) < len(table):
            count = report.counted(len(table) - len(rows), "row")
            notes.append(f"{count} with an empty cell lack some answers; --model table takes gaps")
        for name, values in answers if len(rows) else ():
            whole = np.full(len(table), None)
            whole[rows] = np.asarray(values).tolist()
            yield name, whole

    def given(rows: np.ndarray) -> Any:
        return np.asarray(Frame(covariates, rows)) if x else None

    def scores(rows: np.ndarray) -> Answers:
        values = np.asarray(Frame(outcomes, rows))
        yield from (
            () if is_regression else _clusters(np.asarray(fit.membership(values, given(rows))))
        )
        yield "log_density", fit.log_prob(values, given(rows))

    if is_regression:
        rows = complete_rows(covariates)
        yield from spread(_summaries(fit, str(y[0]), options, given(rows)), rows)
    elif options.quantiles or options.exceedance:
        raise InputError(
            f"--quantiles and --exceedance need a fit with --x, and {options.fit} has none"
        )
    if outcomes:
        rows = complete_rows(outcomes + covariates)
        yield from spread(scores(rows), rows)


def _clusters(chances: np.ndarray) -> Answers:
    labels = chances.argmax(1)
    yield (
        "cluster",
        ["new" if label == chances.shape[1] - 1 else label for label in labels.tolist()],
    )
    yield "cluster_probability", chances.max(1)


def _summaries(fit: Any, name: str, options: Namespace, rows: Any, **named: Any) -> Answers:
    probabilities = options.quantiles or _USUAL_QUANTILES
    yield f"{name}_mean", fit.mean(rows, **named)
    quantiles = np.asarray(fit.quantile(probabilities, rows, **named))
    yield from zip((f"{name}_q{p:g}" for p in probabilities), quantiles.T, strict=True)
    for text in options.exceedance:
        value = float(text) if looks_numeric(text) and "," not in text else text
        yield f"P({name}>{text})", fit.exceedance(value, rows, **named)


def _cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, np.datetime64):
        value = (value + np.timedelta64(500, "us")).astype("datetime64[ms]").item()
    if value is None or value != value:
        return ""
    text = str(value).removesuffix(" 00:00:00") if not isinstance(value, str) else value
    if isinstance(value, float | np.floating):
        text = repr(float(value)).removesuffix(".0")
    is_number = looks_numeric(text) and text[-1].isdigit()
    return (
        "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number else text
    )
