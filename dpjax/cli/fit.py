"""`dpjax fit`: fit a preset mixture to columns of a table."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dpjax import ConvergenceWarning, Mixture, infer, plot, presets, save
from dpjax.cli import fit_conditional, fit_groups, fit_report, report
from dpjax.cli.columns import Columns
from dpjax.cli.errors import InputError
from dpjax.cli.figures import check_plot, saved_figure
from dpjax.cli.fit_arguments import TIME_MODELS
from dpjax.io.archive import require_writable
from dpjax.models.reading import read_rows
from dpjax.posterior.fit import Fit


def run(options: Namespace) -> None:
    _check_outputs(options)
    data = Columns(options.file, options)
    test = None if options.test is None else Columns(options.test, options, data.groups)
    preset = getattr(presets, options.model.replace("-", "_"))
    with _blaming(data):
        model = preset(data.y, data.x) if data.covariates else preset(data.y)
    if test:
        _check_test(test, data, model)

    with _blaming(data):
        fit, doubts = _infer(model, data, options)
        labels = fit.partition()
    result = fit_report.describe(fit, labels, data, options)
    result["converged"] = None if fit.keys is None else not doubts
    result["test"] = test and _score(fit, test)
    result["notes"] = [*data.notes(), *(test.notes() if test else ()), *_constants(data), *doubts]
    if data.groups:
        result["notes"] += fit_groups.notes(data, test)
    if options.save:
        with _saving():
            save(options.save, fit)
    if options.plot:
        _draw(fit, labels, data, options)
    report.emit(result, fit_report.readable(result), options.json)


def _check_outputs(options: Namespace) -> None:
    files = {"FILE": options.file, "--test": options.test}
    for flag, path in [("--plot", options.plot), ("--save", options.save)]:
        for other, taken in files.items():
            if path and taken and path.resolve() == Path(taken).resolve():
                raise InputError(f"{flag} {path} would overwrite {other}; name another file")
        files[flag] = path
    check_plot(options.plot)
    if options.save:
        with _saving():
            require_writable(options.save)


def _check_test(test: Columns, data: Columns, model: Mixture) -> None:
    for fitted, held in zip(data.covariates, test.covariates, strict=True):
        if (fitted in data.dated) != (held in test.dated):
            kind = "dates" if fitted in data.dated else "numbers"
            raise InputError(
                f"{test.table.path}: column {held!r} must hold {kind}, as in {data.table.path}"
            )
    with _blaming(test):
        read_rows(model, test.y, test.x, None)


@contextmanager
def _saving() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"--save: {error}") from error


@contextmanager
def _blaming(data: Columns) -> Iterator[None]:
    """Report the library's refusal as a fault in this file."""
    try:
        yield
    except ValueError as error:
        cause = data.located(str(error)).replace('method="blocked"', "--method blocked")
        cause = cause.replace(
            "Round them, as to weeks or months", "Round them; for dates, pass --period"
        )
        raise InputError(f"{data.table.path}: {cause}") from error


def _infer(model: Mixture, data: Columns, options: Namespace) -> tuple[Fit, list[str]]:
    """The fit, and a note for each of its convergence warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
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
    remedy = "raise --draws, --thin or --warmup"
    if options.method == "variational":
        remedy = "try another --seed, or drop --method"
    elif options.method == "particle":
        remedy = "raise --draws, or drop --method"
    doubts = []
    for each in caught:
        if issubclass(each.category, ConvergenceWarning):
            # What follows the semicolon is advice for Python.
            doubts.append(f"{data.located(str(each.message).partition('; ')[0])}; {remedy}")
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    return fit, doubts


def _score(fit: Fit, test: Columns) -> dict[str, Any]:
    scores = np.asarray(fit.log_prob(test.y, test.x))
    error = scores.std(ddof=1) / np.sqrt(len(scores)) if len(scores) > 1 else np.nan
    return {
        "num_rows": len(scores),
        "num_skipped": test.num_skipped,
        "mean_log_density": report.finite(scores.mean()),
        "standard_error": report.finite(error),
    }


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
            fit_groups.draw(fit, labels, data, left)
        elif options.model in TIME_MODELS:
            picture = plot.lives if options.model == "polya-urn" else plot.cluster_weights
            fit_conditional.label_axis(data, picture(fit, partition=labels, ax=left))
        elif data.covariates:
            fit_conditional.draw(fit, data, left)
        elif len(names) == 1:
            plot.density(fit, ax=left).set_xlabel(names[0], parse_math=False)
        else:
            plot.clusters(fit, partition=labels, ax=left).set_ylabel(names[1], parse_math=False)
            left.set_xlabel(names[0], parse_math=False)
        left.set_title(f"{options.model}, {report.counted(len(labels), 'row')}", loc="left")
