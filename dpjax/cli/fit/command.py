"""The steps of `dpjax fit`, from its options to its output."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np

from dpjax import Mixture, infer, plot, presets, save
from dpjax.cli import report
from dpjax.cli.arguments.fit import TIME_MODELS
from dpjax.cli.errors import InputError
from dpjax.cli.feeds import table_of
from dpjax.cli.fit import conditional, groups, places, summary
from dpjax.cli.fit.columns import Columns
from dpjax.cli.fit.table import run as fit_table
from dpjax.cli.notes import convergence_notes, take_warnings
from dpjax.cli.outputs import check_outputs, saved_figure, writing
from dpjax.cli.wording import message_of
from dpjax.data.codes import GroupWarning
from dpjax.data.files.dates import starts_with_date
from dpjax.data.files.table import Table
from dpjax.data.reading import read_rows
from dpjax.posterior.fit import Fit

_REMEDIES = {
    "variational": "try another --seed, or drop --method",
    "particle": "raise --draws, or drop --method",
}


def run(options: Namespace) -> None:
    inputs = [("FILE", options.file), ("--test", options.test)]
    check_outputs({"--plot": options.plot, "--save": options.save}, inputs)
    table = table_of(options.file, options, options.y + options.x)
    if options.model == "table" or (not options.is_model_stated and _has_text(table, options)):
        fit_table(table, options)
        return
    if options.warmup is None and options.model == "polya-urn":
        options.warmup = 500
    data = Columns(options.file, options, table=table)
    test = None if options.test is None else Columns(options.test, options, like=data)
    preset = getattr(presets, options.model.replace("-", "_"))
    with _blaming(data):
        model = preset(*data.frames)
    warned = _warnings(data)
    if test:
        with _blaming(test):
            read_rows(model, test.y, test.x, None)
        warned += _test_warnings(test)

    with _blaming(data):
        fit, doubts = _infer(model, data, options)
        labels = fit.partition()
    result = summary.describe(fit, labels, data, options)
    result["converged"] = None if fit.keys is None else not doubts
    warned += _warnings(data)
    result["test"] = test and report.held_out(fit.log_prob(test.y, test.x), test.num_skipped)
    if test:
        warned += [*test.notes(), *_test_warnings(test)]
    result["notes"] = [*data.notes(), *dict.fromkeys(warned), *_constants(data), *doubts]
    if data.groups:
        result["notes"] += groups.notes(data, test)
    if options.save:
        with writing("--save", options.save) as unfinished:
            save(unfinished, fit)
    if options.plot:
        _draw(fit, labels, data, options)
    report.emit(result, summary.readable(result), options.json)


def _has_text(table: Table, options: Namespace) -> bool:
    return not (options.date_format or options.period) and any(
        table.holds_text(name) and not starts_with_date(table, name)
        for name in options.y + options.x
    )


@contextmanager
def _blaming(data: Columns) -> Iterator[None]:
    """Report the library's refusal as a fault in this file."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{data.table.path}: {message_of(error, data.position)}") from error


def _warnings(data: Columns) -> list[str]:
    return [f"{data.table.path}: {text}" for text in take_warnings(position=data.position)]


def _test_warnings(test: Columns) -> list[str]:
    # New groups get a note of their own, which names them as the file does.
    take_warnings(GroupWarning)
    return _warnings(test)


def _infer(model: Mixture, data: Columns, options: Namespace) -> tuple[Fit, list[str]]:
    """The fit, and a note for each of its convergence warnings."""
    fit = infer(
        jax.random.key(options.seed),
        model,
        data.y,
        data.x,
        num_chains=options.chains,
        num_warmup=options.warmup,
        num_draws=options.draws,
        method=options.method,
        thin=options.thin,
    )
    remedy = _REMEDIES.get(options.method, "raise --draws, --thin or --warmup")
    return fit, convergence_notes(remedy, data.position)


def _constants(data: Columns) -> Iterator[str]:
    for name, spread in zip(data.names, np.ptp(data.values, axis=0), strict=True):
        if not spread:
            yield f"the column {name!r} has one value, so the prior alone sets its density's width"
    for name, spread in zip(data.covariates, np.ptp(data.points, axis=0), strict=True):
        if not spread:
            yield f"the column {name!r} has one value, so the data say nothing of its effect"


def _draw(fit: Fit, labels: np.ndarray, data: Columns, options: Namespace) -> None:
    names = [report.plain(name) for name in data.names]
    with saved_figure(options.plot) as figure:
        if fit.keys is None:
            left = figure.subplots()
        else:
            left, right = figure.subplots(1, 2, width_ratios=[2, 1])
            plot.chains(fit, ax=right).set_ylabel("occupied clusters")
            right.set_title(report.counted(len(fit.num_clusters), "chain"), loc="left")
        if data.groups:
            groups.draw(fit, labels, data, left)
        elif data.has_places:
            places.draw(labels, data, left)
        elif options.model in TIME_MODELS:
            picture = plot.lives if options.model == "polya-urn" else plot.cluster_weights
            conditional.label_axis(data, picture(fit, partition=labels, ax=left))
        elif data.covariates:
            conditional.draw(fit, data, left)
        elif len(names) == 1:
            plot.density(fit, ax=left).set_xlabel(names[0], parse_math=False)
        else:
            plot.clusters(fit, partition=labels, ax=left).set_ylabel(names[1], parse_math=False)
            left.set_xlabel(names[0], parse_math=False)
        left.set_title(f"{options.model}, {report.counted(len(labels), 'row')}", loc="left")
