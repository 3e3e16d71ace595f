"""From the options to a learner, and from its run to the report."""

import time
import warnings
from argparse import Namespace
from typing import Any

import numpy as np

from dpjax import Learner, plot, stopping
from dpjax.cli import report
from dpjax.cli.arguments.common import SAMPLE_LIMIT
from dpjax.cli.errors import InputError
from dpjax.cli.feeds import Feed, feed_of
from dpjax.cli.outputs import check_outputs, saved_figure
from dpjax.cli.priors import OPENING, Base, Prior, choose_base, opening_length
from dpjax.cli.runtime import padded, padded_size
from dpjax.cli.stop.result import headline, readable, result_of
from dpjax.core.progress import progress_bar
from dpjax.sequential.dependence import AutocorrelationWarning
from dpjax.sequential.run import Run

_FIRST_BUFFER = 4096
_LONGEST_CONSTANT_START = 1000


def run(options: Namespace) -> None:
    check_outputs({"--plot": options.plot}, [("FILE", options.file)])
    feed = feed_of(options)
    limit = options.max_samples or SAMPLE_LIMIT
    prior, min_samples = _opening(feed, options, limit)
    learner = _learner(prior, min_samples, len(feed.names), options)
    # The report has its own words for this.
    warnings.filterwarnings("ignore", category=AutocorrelationWarning)
    outcome, values = _learn(learner, feed, limit)
    result = result_of(outcome, prior, min_samples, feed, options)
    if options.plot:
        _draw(learner, outcome, values, result, feed.names, options)
    report.emit(result, readable(result, prior), options.json)


def _opening(feed: Feed, options: Namespace, limit: int) -> tuple[Prior, int]:
    """The prior, and the fewest samples to take: never fewer than those that chose it."""
    if len(feed.names) > 1:
        return Prior(Base("normal", (0.0, 1.0)), 0.0), options.min_samples or OPENING
    weight = options.concentration
    if weight is None:
        weight = 0.0 if options.precise else 1.0
    if options.prior:
        return Prior(options.prior, weight), options.min_samples or OPENING
    values = np.zeros(0)
    while True:
        wanted = options.min_samples or opening_length(values, _LONGEST_CONSTANT_START)
        seen = len(values)
        if seen >= min(wanted, limit):
            break
        values = feed.more(seen, min(wanted, limit))
        if len(values) == seen:
            break
    values = values[:wanted]
    return Prior(choose_base(values), weight, len(values)), wanted


def _learner(prior: Prior, min_samples: int, num_columns: int, options: Namespace) -> Learner:
    process, level = prior.process(num_columns), options.level
    if not options.precise:
        return Learner(process, stopping.PredictiveKL(options.threshold, min_samples))
    shared = {
        "relative": options.relative,
        "correlated": options.correlated,
        "joint": options.joint,
    }
    if not options.quantile:
        if prior.concentration and not np.isfinite(process.base.variance):
            raise InputError(
                f"the prior {prior.base} has no finite variance, so the mean is never known to a "
                "tolerance; pass --concentration 0, --quantile or another --prior"
            )
        rule = stopping.MeanPrecision(options.tolerance, min_samples, level=level, **shared)
        return Learner(process, rule)
    if options.joint:
        level **= 1 / num_columns
    rules = [
        stopping.QuantilePrecision(
            options.quantile, each, min_samples, level=level, axis=axis, **shared
        )
        for axis, each in enumerate(np.broadcast_to(options.tolerance, num_columns))
    ]
    return Learner(process, rules[0] if num_columns == 1 else stopping.AllOf(*rules))


def _learn(learner: Learner, feed: Feed, limit: int) -> tuple[Run, np.ndarray]:
    """Score all the samples afresh whenever more arrive, until the rule is met or they end.

    A buffer grows only once it is full, so the size that gives the answer does not depend on when
    the samples came. Gathering for as long as the last scoring took keeps up with a fast producer.
    """
    seen, seconds, traced = 0, 0.0, isinstance(learner.rule, stopping.PredictiveKL)
    with progress_bar(None, "samples") as bar:
        while seen < limit:
            values = feed.more(seen, min(padded_size(seen + 1, _FIRST_BUFFER), limit), seconds)
            if len(values) == seen:
                break
            started = time.monotonic()
            outcome = learner.learn_from(padded(values, _FIRST_BUFFER), len(values), trace=traced)
            if outcome.stopped:
                break
            bar.update(len(values) - seen)
            seen, seconds = len(values), time.monotonic() - started
    return outcome, values


def _draw(
    learner: Learner,
    outcome: Run,
    values: np.ndarray,
    result: dict[str, Any],
    names: list[str],
    options: Namespace,
) -> None:
    """A row of panels for each column."""
    stored, several = padded(values, _FIRST_BUFFER), len(names) > 1
    with saved_figure(options.plot) as figure:
        figure.set_size_inches(10 + 4 * options.correlated, 1.5 + 3 * len(names))
        rows = figure.subplots(len(names), 2 + options.correlated, squeeze=False)
        for axis, (name, (*series, left, right)) in enumerate(zip(names, rows, strict=True)):
            label, own = report.plain(name), result["columns"][name] if several else result
            plot.cdf(
                outcome.posterior.marginal(axis) if several else outcome.posterior,
                options.level,
                ax=left,
            )
            if None in own["quantile_intervals"][min(own["quantiles"])]:
                left.set_title("The samples show no spread, so the band is too narrow", loc="left")
            left.set_xlabel(label, parse_math=False)
            for ax in series:
                plot.transient(outcome, axis, ax=ax).set_ylabel(label, parse_math=False)
            if options.precise:
                plot.narrowing(learner, stored, axis, length=len(values), ax=right)
                right.set_ylabel(
                    f"{'quantiles' if options.quantile else 'mean'} of {label}", parse_math=False
                )
            else:
                plot.trace(outcome, options.threshold, ax=right).set_ylabel("KL divergence")
        figure.suptitle(headline(result))
