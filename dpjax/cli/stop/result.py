"""What `dpjax stop` reports, as JSON and as text."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from dpjax import DirichletProcess
from dpjax.cli import report
from dpjax.cli.arguments.common import SAMPLE_LIMIT
from dpjax.cli.feeds import Feed
from dpjax.cli.priors import OPENING, Prior
from dpjax.cli.report import counted, finite, percent
from dpjax.sequential.predictive import quantile_levels
from dpjax.sequential.run import Run


def result_of(
    outcome: Run, prior: Prior, min_samples: int, feed: Feed, options: Namespace
) -> dict[str, Any]:
    probabilities = sorted({*options.probabilities, *options.quantile})
    count, stopped = int(outcome.num_samples), bool(outcome.stopped)
    samples = np.asarray(outcome.posterior.atoms)[:count].reshape(count, -1)
    columns = {
        name: _column(outcome, axis, _knows_spread(samples[:, axis], prior), probabilities, options)
        for axis, name in enumerate(feed.names)
    }
    ending = {SAMPLE_LIMIT: "limit", options.max_samples: "max_samples"}.get(count, "data")
    ending = "rule" if stopped else ending
    used = None if ending == "data" else count
    result = {
        "num_samples": count,
        "stopped": stopped,
        "ended_by": ending,
        "reason": outcome.reason,
        **({"columns": columns} if len(columns) > 1 else columns[feed.names[0]]),
        "level": options.level,
        "effective_size": float(outcome.effective_size),
        "num_discarded": int(outcome.num_discarded),
        "autocorrelated": bool(outcome.autocorrelated),
        "rule": _rule(options) | {"min_samples": min_samples},
        "statistic": finite(outcome.statistic)
        if stopped or np.ptp(samples, axis=0).any()
        else None,
        "prior": prior.as_json(),
        "num_skipped": feed.num_skipped(used),
        "num_unscored": int(outcome.num_unscored),
    }
    weight = result["effective_size"] + prior.concentration
    notes = [
        *feed.review(used),
        *report.common_notes(result | columns[feed.names[0]], prior, weight, probabilities),
        *_notes(result, prior, options),
    ]
    for name, column in zip(columns, samples.T, strict=True):
        prefix = f"{report.plain(name)}: " * (len(columns) > 1)
        notes += [prefix + note for note in _column_notes(column, stopped, options)]
    return result | {"notes": notes}


def _column(
    outcome: Run, axis: int, knows_spread: bool, probabilities: list[float], options: Namespace
) -> dict[str, Any]:
    """The estimates for one column. What the rule watched gets the interval that it judged."""
    several = bool(outcome.posterior.sample_shape)
    posterior = outcome.posterior.marginal(axis) if several else outcome.posterior
    mean, mean_interval, table = _estimates(posterior, np.array(probabilities), options.level)
    quantiles, ends = table[0], np.array(table[1:])
    if options.precise:
        judged = np.array(
            [end[axis] if several else end for end in jax.device_get(outcome.interval)]
        )
        if options.quantile:
            ends[:, np.searchsorted(probabilities, options.quantile)] = judged
        else:
            mean_interval = judged
    if not knows_spread:
        mean_interval, ends = [np.nan] * 2, ends * np.nan
    return {
        "mean": finite(mean),
        "quantiles": report.by_probability(probabilities, map(finite, quantiles)),
        "mean_interval": [finite(end) for end in mean_interval],
        "quantile_intervals": report.by_probability(
            probabilities, ([finite(end) for end in pair] for pair in ends.T)
        ),
    }


def _estimates(posterior: DirichletProcess, probabilities: np.ndarray, level: float) -> Any:
    """The mean, its interval, and rows [3, P] of quantiles with their lower and upper ends."""
    # This is `quantile_interval` in two parts, since the slower one to compile is the same for
    # every prior and buffer.
    ends = _quantile_levels(posterior.concentration, probabilities, level)
    return jax.device_get(_summaries(posterior, np.vstack([probabilities, ends]), level))


_quantile_levels = jax.jit(quantile_levels)


@jax.jit
def _summaries(posterior: DirichletProcess, probabilities: Array, level: float) -> Any:
    return posterior.mean(), posterior.mean_interval(level), posterior.quantile(probabilities)


def _rule(options: Namespace) -> dict[str, Any]:
    if not options.precise:
        return {"name": "predictive_kl", "threshold": options.threshold}
    rule = {"name": "mean_precision", "tolerance": options.tolerance}
    if options.quantile:
        rule |= {"name": "quantile_precision", "probabilities": options.quantile}
    given = {name: getattr(options, name) for name in ("relative", "correlated", "joint")}
    return rule | {name: value for name, value in given.items() if value}


def _knows_spread(samples: np.ndarray, prior: Prior) -> bool:
    """A prior chosen from equal samples has a width, but an arbitrary one."""
    return bool(np.ptp(samples) or (prior.concentration and not prior.chosen_from))


def _notes(result: dict[str, Any], prior: Prior, options: Namespace) -> Iterator[str]:
    if options.prior and options.concentration is None and not prior.concentration:
        yield "--prior has no weight with --tolerance unless you pass --concentration"
    if result["autocorrelated"]:
        yield (
            "the samples are autocorrelated, so the rule stops too soon and the intervals are too "
            "narrow; pass --correlated" + " with --tolerance or --relative" * (not options.precise)
        )


def _column_notes(samples: np.ndarray, stopped: bool, options: Namespace) -> Iterator[str]:
    if len(samples) == 1:
        yield "one sample says nothing of the spread; give more for credible intervals"
    elif not np.ptp(samples):
        remedy = "give more" if options.precise else "raise --min-samples"
        yield (
            f"all {len(samples):,} samples are equal, so they say nothing of the spread; "
            f"{remedy} if other values are rare"
        )
    elif stopped and not options.precise and 2 * len(np.unique(samples)) < len(samples):
        yield (
            "most samples repeat earlier ones, which ends the KL rule early; "
            "pass --tolerance to stop at a stated accuracy"
        )
    if np.ptp(samples) and len(samples) < OPENING:
        yield f"with only {len(samples)} samples, the intervals are likely to be too narrow"


def headline(result: dict[str, Any]) -> str:
    samples = counted(result["num_samples"], "sample")
    return {
        "rule": f"Stopped after {samples}: the rule was met.",
        "data": f"Not stopped: the data ran out after {samples}, before the rule was met.",
        "max_samples": f"Not stopped: --max-samples ended the run after {samples}.",
        "limit": f"Not stopped: the rule was not met within the limit of {samples} a run.",
    }[result["ended_by"]]


def readable(result: dict[str, Any], prior: Prior) -> str:
    rule, level = result["rule"], percent(result["level"])
    now = "" if result["statistic"] is None else f" (now {result['statistic']:.4g})"
    lines = [headline(result)]
    if not result["stopped"] and "threshold" not in rule:
        lines.append(f"Why:   {result['reason']}")
    lines.append(
        f"Rule:  {_goal(rule, level)}{now}, after at least {counted(rule['min_samples'], 'sample')}"
    )
    if rule.get("correlated"):
        lines.append(
            f"Worth: {result['effective_size']:,.0f} independent samples, after discarding the "
            f"first {result['num_discarded']:,}"
        )
    if "columns" not in result:
        return "\n".join([*lines, f"Prior: {prior}", "", *_table("", result, level)])
    for name, column in result["columns"].items():
        lines += ["", *_table(report.plain(name), column, level)]
    return "\n".join(lines)


def _goal(rule: dict[str, Any], level: str) -> str:
    if "threshold" in rule:
        return f"modelled KL divergence below {rule['threshold']:g}"
    targets = [f"the {percent(p)} quantile" for p in rule.get("probabilities", ())]
    limits = [", ".join(f"{each:g}" for each in np.ravel(rule["tolerance"] or []))]
    limits += [percent(rule["relative"])] if "relative" in rule else []
    jointly = " jointly" * rule.get("joint", False)
    within = " or ".join(filter(None, limits))
    return f"{' and '.join(targets) or 'the mean'} to within {within} at {level}{jointly}"


def _table(title: str, result: dict[str, Any], level: str) -> list[str]:
    rows = {"mean": [result["mean"], *result["mean_interval"]]} | {
        f"{percent(float(p))} quantile": [value, *result["quantile_intervals"][p]]
        for p, value in result["quantiles"].items()
    }
    widths = [high - low for _, low, high in rows.values() if None not in (low, high)]
    show = report.number_format(
        [value for row in rows.values() for value in row], min(filter(None, widths), default=0)
    )
    table = [[title, "estimate", f"{level} credible interval"]] + [
        [name, show(value), "undefined" if None in (low, high) else f"{show(low)} to {show(high)}"]
        for name, (value, low, high) in rows.items()
    ]
    return report.aligned(table)
