"""Pictures of a fitted table, under its own names."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax.core.promotion import promoting
from dpjax.families.tables.answers import interval
from dpjax.families.tables.fit import TableFit
from dpjax.families.tables.profiles import profile_draws, shown_levels
from dpjax.families.tables.roles import Observed
from dpjax.plot.canvas import GREY, PALETTE, date_axis, percent, short, styled_axes
from dpjax.plot.mixtures import density_of
from dpjax.plot.ridges import draw_ridges, spread_groups
from dpjax.plot.scales import is_near

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TRAITS, _AVERAGED_ROWS, _GRID_POINTS, _MOST_LEVELS = 24, 64, 80, 30


def profiles(fit: TableFit, level: float = 0.95, *, ax: "Axes | None" = None) -> "Axes":
    """How far each cluster's means and shares lie from the table's, with credible intervals.

    It draws up to eight clusters of over 1%, and the 24 means or shares in which they differ most.

    Args:
        ax: to draw on, and return; by default a new figure's.
    """
    partition = _table_fit(fit).partition()
    shares, found = profile_draws(fit, partition)
    traits = {}
    for name, draws in found.items():
        variable, values = fit._roles[name], fit._values[name]
        if not variable.levels:
            traits[short(name)] = draws, np.nanstd(values)
        codes = shown_levels(draws.mean(0), shares.mean(0)) if variable.levels else ()
        for code in codes[len(variable.levels) == 2 :]:
            traits[f"{short(name)} = {short(variable.labels[code])}"] = (
                draws[..., code],
                np.std(values == code),
            )
    scores = {
        name: (draws - np.nansum(draws * shares, axis=1, keepdims=True)) / spread
        for name, (draws, spread) in traits.items()
        if spread
    }
    sizes = {name: np.nansum(each**2 * shares) for name, each in scores.items()}
    names = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_TRAITS]
    ax, count = styled_axes(ax), int(np.clip(np.sum(shares.mean(0) > 0.01), 1, len(PALETTE)))
    for cluster in range(count):
        draws = np.reshape([scores[name][:, cluster] for name in names], (len(names), len(shares)))
        places = np.arange(len(names)) + 0.7 * ((cluster + 0.5) / count - 0.5)
        ax.hlines(places, *interval(draws, level), color=PALETTE[cluster], linewidth=1.2)
        label = f"cluster {cluster}: {shares[:, cluster].mean():.0%}"
        ax.plot(draws.mean(1), places, "o", color=PALETTE[cluster], markersize=4, label=label)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_yticks(
        range(len(names)), names, parse_math=False, fontsize=min(10, 200 / max(len(names), 1))
    )
    ax.set(ylim=(len(names) - 0.5, -0.6), xlabel="standard deviations from the table's mean")
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def effect(
    fit: TableFit,
    covariate: str,
    by: str | None = None,
    level: float = 0.95,
    *,
    quantile: float | None = None,
    exceedance: Any = None,
    column: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The outcome's mean as one covariate is set to each value, averaged over 64 of the rows.

    Args:
        by: a column of up to eight levels, to draw a curve for the rows of each.
        quantile, exceedance: a probability or a value, to draw that in place of the mean.
        column: the outcome, if the fit has several.
        ax: to draw on, and return; by default a new figure's.
    """
    name = _table_fit(fit)._ordered(column)
    variable, values = _predictor(fit, covariate, name, "covariate")
    seen, strata = values[~np.isnan(values)], _few_strata(fit, by, name)
    if variable.levels:
        grid = np.sort(np.argsort(-np.bincount(seen.astype(int)))[:_MOST_LEVELS]).astype(float)
    else:
        grid = np.linspace(seen[is_near(seen)].min(), seen[is_near(seen)].max(), _GRID_POINTS // 2)
        grid = np.unique(grid.round()) if variable.type == "count" else grid
    ax, handles = styled_axes(ax), []
    for index, (colour, members) in enumerate(zip(PALETTE, strata.values(), strict=False)):
        few = fit._typical_rows(members, _AVERAGED_ROWS // len(strata))
        rows = fit._observed.at(np.tile(few, len(grid)))
        rows.values[covariate] = np.repeat(grid, len(few))
        rows.bounds.pop(covariate, None)
        draws = fit._asked(rows, name, quantile, exceedance).reshape(len(grid), len(few), -1)
        draws = draws.mean(1)
        if variable.levels:
            places = np.arange(len(grid)) + 0.5 * ((index + 0.5) / len(strata) - 0.5)
            ax.vlines(places, *interval(draws, level), color=colour, alpha=0.5, linewidth=3)
            handles += ax.plot(places, draws.mean(1), "o", color=colour)
        else:
            ax.fill_between(grid, *interval(draws, level), color=colour, alpha=0.25, lw=0)
            handles += ax.plot(grid, draws.mean(1), color=colour)
    if variable.levels:
        labels = [short(variable.labels[int(code)]) for code in grid]
        turn = 90 * (len("".join(labels)) > 50)
        ax.set_xticks(range(len(grid)), labels, parse_math=False, rotation=turn)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    else:
        marks = seen[is_near(seen)][:: 1 + len(seen) // 500]
        ax.plot(
            marks, 0 * marks + 0.015, "|", color=GREY, alpha=0.4, transform=ax.get_xaxis_transform()
        )
    if variable.type == "date":
        date_axis(ax)
    ax.set_xlabel(short(covariate), parse_math=False)
    ax.set_ylabel(_summary_label(fit._roles[name], quantile, exceedance), parse_math=False)
    _legend(ax, handles, by, strata, f"{percent(level)} credible intervals")
    return ax


def _summary_label(outcome: Any, quantile: float | None, exceedance: Any) -> str:
    name = short(outcome.name)
    if quantile is not None:
        return f"{percent(quantile)} quantile of {name}"
    if exceedance is not None:
        return f"P({name} > {short(str(exceedance))})"
    is_event = len(outcome.levels) == 2 and outcome.type == "binary"
    if is_event and not isinstance(outcome.levels[0], float):
        return f"P({name} = {short(outcome.labels[1])})"
    return f"mean {name}"


def survival(
    fit: TableFit,
    by: str | None = None,
    level: float = 0.95,
    *,
    column: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The survival curve with a credible band, over Kaplan and Meier's (1958) steps.

    With covariates it is the mean curve of 512 typical rows. The steps need censoring on the right.

    Args:
        by: a column of up to eight levels, to draw a curve for each.
        column: the outcome, if the fit has several.
        ax: to draw on, and return; by default a new figure's.
    """
    name = _table_fit(fit)._ordered(column)
    values, strata = fit._values[name], _few_strata(fit, by, name)
    low, high = fit._bounds.get(name, (values, values))
    start = np.nanmin(values) if fit._roles[name].type in ("real", "date") else 0
    grid, ax = np.linspace(start, np.nanmax(values), _GRID_POINTS), styled_axes(ax)
    scale, handles = fit._scale(name), []
    for colour, members in zip(PALETTE, strata.values(), strict=False):
        draws = _averaged(
            fit,
            members,
            by,
            name,
            grid,
            lambda part, v: part.tail(scale.through(v), -1.0),
            8 * _AVERAGED_ROWS,
        )
        ax.fill_between(grid, *interval(draws, level), color=colour, alpha=0.2, lw=0)
        handles += ax.plot(grid, draws.mean(1), color=colour)
        own = members[~np.isnan(values[members])]
        if len(own) and ((low == high) | (high == np.inf))[own].all():
            times, alive = kaplan_meier(
                values[own], (low == high)[own], (fit._weights * fit._repeats)[own]
            )
            ax.step(
                np.append(start, times),
                np.append(1, alive),
                where="post",
                color=colour,
                linewidth=0.7,
            )
    title = f"{percent(level)} bands" + "; Kaplan-Meier steps" * (len(ax.lines) > len(handles))
    _legend(ax, handles, by, strata, title)
    ax.set_xlabel(short(name), parse_math=False)
    ax.set(ylabel="probability of a higher value", ylim=(0, 1.02), xlim=(grid[0], grid[-1]))
    if fit._roles[name].type == "date":
        date_axis(ax)
    return ax


@promoting
def densities(
    fit: TableFit,
    by: str | None = None,
    level: float = 0.95,
    *,
    column: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """An outcome's density in each group, with credible bands; of over 24 groups, an even spread.

    Args:
        by: a column of levels; by default the fit's group, if it has one.
        column: the outcome, if the fit has several.
        ax: to draw on, and return; by default a new figure's.
    """
    name, by = _table_fit(fit)._ordered(column), by or fit._roles.group
    values, scale, strata = fit._values[name], fit._scale(name), _strata(fit, by, name)
    samples = [values[members][~np.isnan(values[members])] for members in strata.values()]
    shown = spread_groups(np.array([each.mean() if len(each) else np.nan for each in samples]))
    seen = values[~np.isnan(values)]
    low, high = seen[is_near(seen)].min(), seen[is_near(seen)].max()
    grid = np.linspace(low - (high - low) / 10, high + (high - low) / 10, _GRID_POINTS)
    grid = grid[~fit._roles[name].outside(grid.round() if scale.is_discrete else grid)]
    grid = np.unique(grid.round().clip(0, high)) if scale.is_discrete else grid
    labels, members, curves = list(strata), list(strata.values()), []
    for place in shown:
        draws = _averaged(
            fit, members[place], by, name, grid, lambda part, v: part.density(scale, v)
        )
        curves.append([draws.mean(1), *interval(draws, level)])
    ax = styled_axes(ax)
    draw_ridges(
        ax, grid, np.array(curves), [labels[p] for p in shown], [samples[p] for p in shown], level
    )
    ax.set_xlabel(short(name), parse_math=False)
    extent = f", {len(shown)} of {len(strata):,}" * (len(shown) < len(strata))
    ax.set_ylabel(f"{short(by)}{extent} (rows)" if by else "density", parse_math=False)
    if fit._roles[name].type == "date":
        date_axis(ax)
    return ax


density_of.register(TableFit, lambda fit, level, ax: densities(fit, level=level, ax=ax))


def kaplan_meier(
    times: np.ndarray, is_event: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the share that is estimated to outlive each."""
    distinct, places = np.unique(times, return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, weights)[::-1])[::-1]
    return distinct, np.cumprod(
        1 - np.bincount(places, weights * is_event) / np.maximum(at_risk, 1e-300)
    )


def _table_fit(fit: Any) -> TableFit:
    if not isinstance(fit, TableFit):
        raise TypeError(f"this draws a result of dpjax.fit; got {type(fit).__name__}")
    return fit


def _predictor(fit: TableFit, name: str, outcome: str, argument: str) -> tuple[Any, np.ndarray]:
    if name not in (usable := fit._roles.given or [n for n in fit._roles.names if n != outcome]):
        raise ValueError(f"{argument} must be one of {list(usable)}; got {name!r}")
    return fit._roles[name], fit._values[name]


def _strata(fit: TableFit, by: str | None, outcome: str) -> dict[str, np.ndarray]:
    """The rows at each level."""
    if by is None:
        return {"all rows": np.arange(fit.num_rows)}
    variable, values = _predictor(fit, by, outcome, "by")
    found = np.unique(values[~np.isnan(values)])
    if not variable.levels and len(found) > _MOST_LEVELS:
        raise ValueError(f"by must have levels, and {by!r} is {variable.type}; see effect")
    labels = [variable.labels[int(each)] if variable.levels else f"{each:g}" for each in found]
    return {
        label: np.flatnonzero(values == each) for label, each in zip(labels, found, strict=True)
    }


def _few_strata(fit: TableFit, by: str | None, outcome: str) -> dict[str, np.ndarray]:
    if len(strata := _strata(fit, by, outcome)) > len(PALETTE):
        raise ValueError(f"by must have at most {len(PALETTE)} levels; {by!r} has {len(strata)}")
    return strata


def _legend(ax: "Axes", handles: list[Any], by: str | None, strata: Any, title: str) -> None:
    prefix = f"{short(by)} = " if by else ""
    labels = [f"{prefix}{short(label)} ({len(members):,})" for label, members in strata.items()]
    for text in ax.legend(handles, labels, frameon=False, title=title).get_texts():
        text.set_parse_math(False)


def _averaged(
    fit: TableFit,
    members: np.ndarray,
    by: str | None,
    name: str,
    grid: np.ndarray,
    function: Any,
    count: int = _AVERAGED_ROWS,
) -> np.ndarray:
    """A function of the outcome [grid, draws] among some rows, with any covariates averaged out."""
    rows: Observed = fit._observed.at(fit._typical_rows(members, count)).only(
        fit._roles.given or [by]
    )
    rows = rows if set(fit._roles.given) - {by} else rows.at(np.arange(1))

    def summary(part: Any, some: np.ndarray) -> np.ndarray:
        return np.stack([function(part, np.full(len(some), value)) for value in grid], axis=1)

    return fit._over(rows, name, summary, True).mean(0)
