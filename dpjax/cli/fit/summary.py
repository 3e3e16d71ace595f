"""What `dpjax fit` says about a fit, as JSON and as text."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dpjax.cli.arguments.fit import CONDITIONAL_MODELS, TIME_MODELS
from dpjax.cli.fit import conditional, groups
from dpjax.cli.fit.columns import Columns
from dpjax.cli.report import aligned, counted, finite, held_out_line, number_format, plain
from dpjax.cli.wording import in_flags
from dpjax.posterior.fit import Fit

_CLUSTERS_SHOWN, _COUNTS_SHOWN = 20, 8
_METHODS = {"urngibbs": "blocked"}


def describe(fit: Fit, labels: np.ndarray, data: Columns, options: Namespace) -> dict[str, Any]:
    """The result's fields that follow from the fit and its partition `labels`."""
    (num_chains, num_draws), sampled = fit.num_clusters.shape, fit.keys is not None
    counts, times = np.unique(fit.num_clusters, return_counts=True)
    by_row = np.full(len(data.table), None)
    by_row[data.rows] = labels.tolist()
    found, timed = fit.diagnostics(), options.model in TIME_MODELS and not data.has_places
    curves = options.model in CONDITIONAL_MODELS or (timed and len(data.names) == 1)
    method = type(fit.method).__name__.lower()
    filtered = getattr(fit, "filtered", None)
    return {
        "model": options.model,
        "method": _METHODS.get(method, method),
        "columns": data.names,
        "covariates": data.covariates,
        "num_rows": len(labels),
        "num_skipped": data.num_skipped,
        "seed": options.seed,
        "num_chains": num_chains,
        "num_warmup": _num_warmup(fit, options) if sampled else None,
        "num_draws": num_draws,
        "thin": fit.thin if sampled else None,
        "conditional": conditional.describe(fit, data) if curves else None,
        "groups": groups.describe(labels, data) if data.groups else None,
        "log_evidence": filtered and finite(filtered.log_evidence),
        "clusters": [_cluster(label, labels == label, data, timed) for label in np.unique(labels)],
        "num_clusters": {
            str(count): float(share)
            for count, share in zip(counts, times / times.sum(), strict=True)
        },
        "diagnostics": {
            in_flags(name, data.position): {
                "mean": finite(found.mean[name]),
                "standard_deviation": finite(found.standard_deviation[name]),
                "r_hat": finite(found.r_hat[name]) if sampled else None,
                "effective_size": finite(found.effective_size[name]) if sampled else None,
            }
            for name in found.mean
        },
        "labels": by_row.tolist(),
    }


def _cluster(label: int, rows: np.ndarray, data: Columns, timed: bool) -> dict[str, Any]:
    members = data.values[rows]
    spread = members.std(0, ddof=1).tolist() if len(members) > 1 else [None] * members.shape[1]
    centre = members.mean(0).tolist()
    life = data.x_columns[0].shown(np.quantile(data.points[rows], [0, 1])) if timed else None
    return {
        "label": int(label),
        "size": len(members),
        "centre": centre,
        "spread": spread,
        "life": life,
        "place": data.points[rows].mean(0).tolist() if data.has_places else None,
    }


def readable(result: dict[str, Any]) -> str:
    chains = f"{counted(result['num_chains'], 'chain')} of " if result["thin"] else ""
    columns = ", ".join(map(plain, result["columns"]))
    if result["covariates"]:
        columns += f" given {', '.join(map(plain, result['covariates']))}"
    lines = [
        f"Fitted {result['model']} to {counted(result['num_rows'], 'row')} of "
        f"{columns}: {result['method']} method, "
        f"{chains}{counted(result['num_draws'], 'draw')}.",
        "",
        *(line for section in _findings(result) for line in (*section, "")),
        *_diagnostic_lines(result),
    ]
    if test := result["test"]:
        lines += ["", held_out_line(test)]
    return "\n".join(lines)


def _findings(result: dict[str, Any]) -> Iterator[Iterable[str]]:
    if result["model"] not in CONDITIONAL_MODELS:
        yield _cluster_lines(result)
    if not result["covariates"]:
        yield _count_lines(result["num_clusters"])
    if result["groups"]:
        yield groups.lines(result)
    if result["conditional"]:
        yield conditional.lines(result)
    if result["log_evidence"] is not None:
        yield [f"Log evidence: {result['log_evidence']:.2f}"]


def _cluster_lines(result: dict[str, Any]) -> Iterator[str]:
    clusters = result["clusters"][:_CLUSTERS_SHOWN]
    columns = [
        ["cluster", *(str(each["label"]) for each in clusters)],
        ["rows", *(f"{each['size']:,}" for each in clusters)],
        ["share", *(f"{each['size'] / result['num_rows']:.1%}" for each in clusters)],
    ]
    for index, name in enumerate(result["columns"]):
        centres, spreads = ([each[key][index] for each in clusters] for key in ("centre", "spread"))
        show = number_format(centres, min(filter(None, spreads), default=0))
        columns.append([f"{plain(name, 20)} mean", *map(show, centres)])
        columns.append(["sd", *("-" if value is None else show(value) for value in spreads)])
    if clusters[0]["life"]:
        for end, name in enumerate(["first", "last"]):
            columns.append([name, *(conditional.as_text(c["life"][end]) for c in clusters)])
    if clusters[0]["place"]:
        for name, values in zip(
            result["covariates"], zip(*(c["place"] for c in clusters), strict=True), strict=True
        ):
            columns.append(
                [plain(name, 20), *map(number_format(values, np.ptp(values) / 10), values)]
            )
    yield f"The best single partition has {counted(len(result['clusters']), 'cluster')}:"
    yield from aligned(list(zip(*columns, strict=True)))
    if hidden := result["clusters"][_CLUSTERS_SHOWN:]:
        rows = counted(sum(each["size"] for each in hidden), "row")
        yield f"The others hold {rows}; --json gives them all."


def _count_lines(shares: dict[str, float]) -> Iterator[str]:
    shown = sorted(sorted(shares, key=lambda count: -shares[count])[:_COUNTS_SHOWN], key=int)
    table = [["clusters", *shown], ["probability", *(f"{shares[count]:.1%}" for count in shown)]]
    if others := [share for count, share in shares.items() if count not in shown]:
        table = [[*table[0], "other"], [*table[1], f"{sum(others):.1%}"]]
    yield "The posterior of the number of clusters, which counts small and passing ones too:"
    yield from aligned(table)


def _diagnostic_lines(result: dict[str, Any]) -> list[str]:
    forms = {"mean": ".4g", "standard_deviation": ".3g", "r_hat": ".2f", "effective_size": ",.0f"}
    table = [["", "mean", "sd", "R-hat", "effective size"]] + [
        [name, *("-" if row[key] is None else format(row[key], forms[key]) for key in forms)]
        for name, row in result["diagnostics"].items()
    ]
    return aligned(table if result["thin"] else [row[:3] for row in table])


def _num_warmup(fit: Fit, options: Namespace) -> int:
    """Unless it was given, chains that had not converged will have lengthened it."""
    if options.warmup is not None:
        return options.warmup
    return int(fit.state.sweep[0]) - fit.thin * fit.num_clusters.shape[1]
