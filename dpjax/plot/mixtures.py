"""Pictures of a fitted mixture, in the data's units."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from dpjax.core.promotion import promoting
from dpjax.data.codes import GroupNames
from dpjax.plot.canvas import BLUE, DARK, GREY, PALETTE, percent, styled_axes
from dpjax.plot.ridges import draw_ridges, group_names, spread_groups
from dpjax.plot.scales import fitted_values, is_discrete, is_near, off_the_scale, stepped_edges
from dpjax.posterior.diagnostics import require_one_known
from dpjax.posterior.fit import ClusterFit
from dpjax.posterior.fitted import Fitted
from dpjax.weights.hierarchical.base import Hierarchical

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_POINTS, _MOST_BINS, _MOST_PAIRED_ROWS, _SAMPLES = 384, 80, 500, 200


@promoting
def density(fit: ClusterFit, level: float = 0.95, *, ax: "Axes | None" = None) -> "Axes":
    """The predictive density of scalar data, with a pointwise credible band, over a histogram.

    Rows so far out that they would flatten the picture are counted in the legend. A fit of groups
    gets a density for each, or for an even spread of 24.

    Args:
        fit: or what its `distribution_of` or `for_subjects` returns, which has no histogram.
        level: the probability that the band holds at a point.
        ax: to draw on, and return; by default a new figure's.
    """
    return density_of(fit, level, ax)


@functools.singledispatch
def density_of(fit: Any, level: float, ax: "Axes | None") -> "Axes":
    """`density`, for which another kind of fit may register its own picture."""
    if (
        fit._describes_rows
        and isinstance(getattr(fit.model, "weights", None), Hierarchical)
        and np.shape(fit.rows.x)[1:] in ((), (1,))
    ):
        return _density_by_group(fit, level, ax)
    if fit._describes_rows or fit.rows.x is not None:
        values, present = fitted_values(fit)
    else:
        values = np.asarray(fit.sample(jax.random.key(0), _SAMPLES), float)
        present = np.ones(_SAMPLES, bool)
    if values.ndim != 1 or fit.rows.x is not None:
        raise ValueError(
            "density draws scalar data without covariates; for vectors, see clusters, "
            "and for covariates, conditional"
        )
    values = values[present]
    near = values[is_near(values)]
    discrete = is_discrete(fit)
    grid, edges = _whole_grid(near) if discrete else _smooth_grid(near)
    middle, (low, high) = fit.density(grid), fit.density_interval(grid, level=level)

    ax = styled_axes(ax)
    heights = np.histogram(near, edges)[0] / np.diff(edges) / len(values)
    label = "data" + off_the_scale(len(values) - len(near))
    if fit._describes_rows:
        ax.stairs(heights, edges, fill=True, color=GREY, alpha=0.3, linewidth=0, label=label)
    label = f"{percent(level)} credible band"
    if discrete:
        ax.vlines(grid, low, high, color=BLUE, alpha=0.5, linewidth=3, label=label)
        ax.plot(grid, middle, ".", color=DARK, label="predictive probability")
        ax.locator_params(axis="x", integer=True)
    else:
        ax.fill_between(grid, low, high, color=BLUE, alpha=0.3, lw=0, label=label)
        ax.plot(grid, middle, color=DARK, linewidth=1.4, label="predictive density")
    ax.locator_params(axis="x", nbins=6)
    ax.set(xlabel="value", ylabel="probability" if discrete else "density", ylim=(0, None))
    ax.margins(x=0)
    ax.legend(frameon=False, loc="best")
    return ax


def _density_by_group(fit: Any, level: float, ax: "Axes | None") -> "Axes":
    values, present = fitted_values(fit)
    if values.ndim != 1:
        raise ValueError("density draws scalar data; for vectors in groups, see clusters_by_group")
    names, units = (
        group_names(fit, None, fit.model.weights.num_groups, None),
        fit.model.covariate_units,
    )
    values, codes = values[present], np.ravel(fit.rows.x)[present]
    samples = [values[codes == code] for code in range(len(names))]
    shown = spread_groups(np.array([each.mean() if len(each) else np.nan for each in samples]))
    grid, curves = (
        (_whole_grid if is_discrete(fit) else _smooth_grid)(values[is_near(values)])[0],
        [],
    )
    grid = grid[:: 1 + len(grid) // 128]
    for code in shown:
        x = (
            units.names[code]
            if isinstance(units, GroupNames)
            else code
            if units is None
            else units.outward(code * 1.0)
        )
        x = np.full((len(grid), *fit.rows.x.shape[1:]), x)
        curves.append([fit.density(grid, x), *fit.density_interval(grid, x, level)])
    ax = styled_axes(ax)
    draw_ridges(
        ax, grid, np.array(curves), [names[c] for c in shown], [samples[c] for c in shown], level
    )
    ax.set(xlabel="value", ylabel="group (rows)")
    return ax


def clusters(
    fit: ClusterFit,
    coordinates: tuple[int, int] = (0, 1),
    *,
    partition: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Two coordinates of vector data, coloured by `partition`, by default `fit.partition()`.

    Clusters beyond the first eight are grey. Far outliers are counted in the legend.

    Args:
        coordinates: the two columns of y.
        ax: to draw on, and return; by default a new figure's.
    """
    values, present = fitted_values(fit)
    if values.ndim != 2 or values.shape[1] < 2:
        raise ValueError("clusters draws rows of two or more coordinates; for scalars, see density")
    if len(coordinates) != 2 or any(each not in range(values.shape[1]) for each in coordinates):
        raise ValueError(f"coordinates must be two of 0 to {values.shape[1] - 1}")
    labels, points = _labels(fit, partition)[present], values[present][:, list(coordinates)]
    near = is_near(points[:, 0]) & is_near(points[:, 1])
    ax = styled_axes(ax)
    size = float(np.clip(120 / np.sqrt(len(points)), 1.5, 7))
    groups = np.minimum(labels, len(PALETTE))
    for group in np.unique(groups):
        members, named = groups == group, group < len(PALETTE)
        name = f"cluster {group}" if named else "other clusters"
        (dots,) = ax.plot(*points[members & near].T, "o", color=(*PALETTE, GREY)[group], alpha=0.7)
        dots.set(markersize=size, markeredgewidth=0, rasterized=len(points) > 5000)
        dots.set_label(f"{name}: {members.sum():,}" + off_the_scale(np.sum(members & ~near)))
    ax.set(xlabel=f"coordinate {coordinates[0]}", ylabel=f"coordinate {coordinates[1]}")
    ax.legend(frameon=False, markerscale=7 / size, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def chains(fit: Fitted, name: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """A line for each chain's draws of one of `fit.traces()`, for any kind of fit.

    Args:
        name: by default the first, which is the number of clusters, topics or tables.
        ax: to draw on, and return; by default a new figure's.
    """
    require_one_known(fit)
    if not (traces := fit.traces()):
        raise ValueError(f"a {type(fit).__name__} has no draws to plot")
    name = next(iter(traces)) if name is None else name
    if name not in traces:
        raise ValueError(f"name must be one of {list(traces)}; got {name!r}")
    ax = styled_axes(ax)
    for index, values in enumerate(traces[name]):
        ax.plot(values, color=PALETTE[index % len(PALETTE)], linewidth=0.6, alpha=0.7)
    ax.set_xlabel("draw")
    ax.set_ylabel(name, parse_math=False)
    ax.locator_params(axis="y", integer=traces[name].dtype.kind in "iu", min_n_ticks=1)
    ax.margins(x=0)
    return ax


def co_clustering(
    fit: ClusterFit, *, partition: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The probability that two rows share a cluster, for up to 500 evenly spaced rows.

    They are ordered by `partition`, by default `fit.partition()`, and then by their first value.

    Args:
        ax: to draw on, and return; by default a new figure's.
    """
    values, present = fitted_values(fit)
    order = np.lexsort((values.reshape(len(values), -1)[:, 0], _labels(fit, partition)))
    order = order[present[order]]
    shown = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_PAIRED_ROWS)).astype(int)]
    ax = styled_axes(ax)
    image = ax.imshow(fit.co_clustering(shown), "Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="probability of sharing a cluster")
    rows = "rows" if len(shown) == len(order) else f"{len(shown)} of {len(order):,} rows"
    ax.set(xlabel=f"{rows}, by cluster", ylabel=f"{rows}, by cluster")
    ax.grid(False)
    return ax


def _labels(fit: ClusterFit, partition: Any) -> np.ndarray:
    labels = np.asarray(fit.partition() if partition is None else partition)
    present = np.asarray(fit.rows.mask)
    if labels.shape != present.shape or labels.dtype.kind not in "iu" or labels[present].min() < 0:
        raise ValueError(f"partition must hold a label from 0 up for each of {len(present)} rows")
    return labels


def _smooth_grid(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where to evaluate a density, and a histogram's edges."""
    low, high = values.min(), values.max()
    margin = (high - low) / 10 or abs(low) / 2 or 1
    # The quantiles put points on peaks that are narrower than the even spacing.
    peaks = np.quantile(values, np.linspace(0, 1, _GRID_POINTS // 3))
    grid = np.append(peaks, np.linspace(low - margin, high + margin, _GRID_POINTS - len(peaks)))
    bins = int(np.clip(3 * np.sqrt(len(values)), 8, _MOST_BINS))
    gaps = np.diff(np.unique(values))
    step = gaps.min() if len(gaps) else margin / 10
    if step < (high - low) / (20 * bins):
        return np.sort(grid), np.linspace(low, high, bins + 1)
    return np.sort(grid), stepped_edges(low, high, step, bins)


def _whole_grid(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for counts and categories."""
    low, high = values.min(), values.max()
    grid = np.unique(np.linspace(low, high, _GRID_POINTS).round())
    return grid, stepped_edges(low, high, 1, _MOST_BINS)
