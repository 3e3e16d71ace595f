"""`dpjax fit` for a whole table, by `dpjax.fit`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import dpjax
from dpjax import plot
from dpjax.cli import report
from dpjax.cli.feeds import table_of
from dpjax.cli.notes import convergence_notes
from dpjax.cli.outputs import saved_figure, writing
from dpjax.cli.tables import blaming, columns_of, fitted_columns
from dpjax.cli.wording import in_flags
from dpjax.data.files.table import Table

_CLUSTERS_SHOWN = 8


# Every column is standardized in float64 first, and any Python session can then load the fit.
@jax.enable_x64(False)
def run(table: Table, options: Namespace) -> None:
    notes: list[str] = []
    with blaming(table, notes):
        columns, roles = _read(table, options)
    test = options.test and table_of(options.test, options, options.y + options.x)
    with blaming(table, notes):
        sizes = {f"num_{name}": getattr(options, name) for name in ("chains", "warmup", "draws")}
        fit = dpjax.fit(
            options.seed, columns, **roles, **sizes, thin=options.thin, method=options.method
        )
        doubts = convergence_notes("raise --draws, --thin or --warmup", table.position)
    if options.save:
        with writing("--save", options.save) as unfinished:
            dpjax.save(unfinished, fit)
    given = fit._roles.given
    result: dict[str, Any] = {
        "model": "table",
        "columns": list(fit._roles.outcomes),
        "covariates": list(given),
        "types": fit.types,
        "num_rows": len(table),
        "num_skipped": 0,
        "seed": options.seed,
        "clusters": _records(fit.clusters()),
        "importance": _records(fit.importance()) if given else None,
        "labels": [None if label < 0 else label for label in fit.partition().tolist()],
        "converged": not doubts,
        "test": None,
    }
    if test:
        with blaming(test, notes):
            result["test"] = report.held_out(fit.log_prob(fitted_columns(test, fit, options)), 0)
    if options.plot:
        _draw(fit, result, options)
    report.emit(
        result | {"notes": notes + doubts}, "\n".join(_lines(fit, result, table)), options.json
    )


def _read(table: Table, options: Namespace) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The columns, and the arguments of `fit` that name them."""
    y, x = ([table.column_name(name) for name in each] for each in (options.y, options.x))
    others = {
        role: table.column_name(name)
        for role in ("group", "censored", "counts", "weights")
        if (name := getattr(options, role))
    }
    types = {table.column_name(name): kind for name, kind in options.types}
    wanted = {*y, *x, *others.values(), *types} if y else table.columns
    stated = types | ({others["group"]: "category"} if "group" in others else {})
    columns = columns_of(table, (name for name in table.columns if name in wanted), stated, options)
    censoring = options.censoring or "right"
    return columns, {
        "y": y or None,
        "x": x or None,
        "types": types,
        "censoring": censoring,
        **others,
    }


def _records(columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    def value(cell: Any) -> Any:
        if isinstance(cell, np.datetime64):
            return str(cell.astype("datetime64[D]"))
        return report.finite(cell) if isinstance(cell, np.floating) else cell.item()

    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, map(value, row), strict=True)) for row in rows]


def _lines(fit: Any, result: dict[str, Any], table: Table) -> Iterator[str]:
    chains, draws = fit.num_clusters.shape
    sizes = f"{report.counted(chains, 'chain')} of {report.counted(draws, 'draw')}"
    yield f"Fitted {report.counted(len(table), 'row')}: {sizes}."
    yield from ["", *(report.plain(line, 200) for line in fit._column_lines()), ""]
    if result["importance"]:
        yield "The log density that a row loses, on average, when a covariate is shuffled:"
        rows = [
            [report.plain(each["covariate"]), _shown(each["lost"], ".3f")]
            for each in result["importance"]
        ]
        yield from report.aligned(rows)
    else:
        yield from _cluster_lines(result["clusters"])
    found = fit.diagnostics()
    worst = max(found.r_hat, key=lambda name: found.r_hat[name])
    name = in_flags(worst, table.position)
    yield from [
        "",
        f"The largest R-hat is {found.r_hat[worst]:.2f}, for {name}.",
    ]
    if result["test"]:
        yield from ["", report.held_out_line(result["test"])]


def _cluster_lines(clusters: list[dict[str, Any]]) -> Iterator[str]:
    shown = clusters[:_CLUSTERS_SHOWN]
    rows = [
        [name, *(f"{each[key]:,}" for each in shown)]
        for name, key in (("cluster",) * 2, ("rows", "size"))
    ]
    for name in shown[0]:
        values = [each[name] for each in shown]
        is_rare = "=" in name and all(isinstance(value, float) and value < 0.2 for value in values)
        if f"{name}_low" in shown[0] and not is_rare:
            rows.append(
                [report.plain(name), *(_shown(v, ".2f" if "=" in name else ".4g") for v in values)]
            )
    count = report.counted(len(clusters), "cluster")
    which = f"; the largest {len(shown)} have" if len(shown) < len(clusters) else ", with"
    yield f"The best single partition has {count}{which} these means and shares:"
    yield from report.aligned(rows)
    yield "--json gives every cluster and level, with intervals."


def _shown(value: Any, form: str) -> str:
    return format(value, "z" + form) if isinstance(value, float) else value or "-"


def _draw(fit: Any, result: dict[str, Any], options: Namespace) -> None:
    roles = fit._roles
    is_ordered = len(roles.outcomes) == 1 and roles[roles.outcomes[0]].type != "category"
    with saved_figure(options.plot) as figure:
        ax = figure.subplots()
        if not is_ordered:
            plot.profiles(fit, ax=ax)
        elif roles.censored and roles.censoring in ("right", "event"):
            plot.survival(fit, ax=ax)
        elif covariates := [
            e["covariate"] for e in result["importance"] or () if e["covariate"] != roles.group
        ]:
            plot.effect(fit, covariates[0], ax=ax)
        else:
            plot.densities(fit, ax=ax)
