"""Pictures of sequential learning."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from dpjax.core.arguments import read_level
from dpjax.core.promotion import promoting
from dpjax.data.samples import each_batch
from dpjax.plot.canvas import BLUE, DARK, GREY, RED, date_axis, percent, styled_axes
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.run import Run
from dpjax.sequential.tracking.path import Path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 4000


@promoting
def cdf(posterior: DirichletProcess, level: float = 0.95, *, ax: "Axes | None" = None) -> "Axes":
    """The predictive CDF between its 0.5% and 99.5% quantiles, with a pointwise credible band.

    Args:
        posterior: a `DirichletProcess` over scalars.
        level: the probability that the band holds at a point.
        ax: to draw on, and return; by default a new figure's.
    """
    require_one(posterior)
    ends = np.asarray(_quantiles(posterior, np.linspace(0.005, 0.995, 256)))
    margin = (ends[-1] - ends[0]) / 20 or abs(ends[0]) / 20 or 1
    # The quantiles put grid points on the steps, and where a long tail would leave too few.
    grid = np.sort(np.append(ends, np.linspace(ends[0] - margin, ends[-1] + margin, 512)))
    middle, (low, high) = _band(posterior, grid, read_level(level))
    ax = styled_axes(ax)
    ax.step(grid, middle, where="post", color=DARK, linewidth=1.4, label="predictive CDF")
    label = f"{percent(level)} credible band"
    ax.fill_between(grid, low, high, step="post", color=BLUE, alpha=0.3, lw=0, label=label)
    ax.set(xlabel="value", ylabel="probability", ylim=(-0.02, 1.02))
    ax.margins(x=0)
    ax.legend(frameon=False, loc="lower right")
    return ax


def trace(run: Run, threshold: float | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """The rule's statistic at each sample of a run made with `trace=True`, and where it stopped.

    Args:
        threshold: where to draw a line for the target, if anywhere.
        ax: to draw on, and return; by default a new figure's.
    """
    if not isinstance(run, Run):
        raise TypeError("trace draws a Learner's run; for a fit's chains, use plot.chains")
    require_one(run)
    if run.trace is None:
        raise ValueError("the run has no trace; learn it again with trace=True")
    count = int(run.num_samples)
    statistic, realized = (np.asarray(values)[:count] for values in run.trace)
    ax = styled_axes(ax)
    if not np.array_equal(statistic, realized):
        ax.plot(*_drawable(realized), ".", color=GREY, ms=2, alpha=0.4, label="each sample")
    ax.plot(*_drawable(statistic), color=DARK, linewidth=1.4, label="the rule's statistic")
    if threshold is not None:
        ax.axhline(threshold, color=RED, linestyle="--", linewidth=1, label="target")
    if run.stopped:
        ax.axvline(count, color=GREY, linestyle=":", linewidth=1, label=f"stop at {count:,}")
    if threshold or len(_drawable(statistic)[0]):
        ax.set_yscale("log")
    ax.set(xlabel="samples", ylabel="statistic", xlim=(0, 1.03 * max(count, 1)))
    ax.legend(frameon=False, loc="upper center", markerscale=3)
    return ax


@promoting
def fan(
    quantiles: Path | ArrayLike,
    probabilities: ArrayLike,
    times: Any = None,
    *,
    samples: Sequence[ArrayLike] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Quantiles over time, as nested bands from the outermost pair inward.

    Args:
        quantiles: shape [intervals, P], or a path tracked with
            `record=lambda posterior: posterior.quantile(probabilities)`.
        probabilities: rising, shape [P]. If P is odd, the middle one is a line.
        times: a number, date or label for each interval; by default its index.
        samples: the batches, as they were tracked, to draw as dots.
        ax: to draw on, and return; by default a new figure's.
    """
    recorded = quantiles.recorded if isinstance(quantiles, Path) else quantiles
    values, levels = np.asarray(recorded, float), np.asarray(probabilities, float)
    if values.ndim != 2 or not values.size or levels.shape != values.shape[1:]:
        raise ValueError(
            f"expected quantiles of shape [intervals, {levels.size}]; got {list(values.shape)}. "
            "Track with record=lambda posterior: posterior.quantile(probabilities)"
        )
    if np.any(np.diff(levels) <= 0):
        raise ValueError("the probabilities must rise")
    samples = None if samples is None else list(each_batch(samples))
    for name, entries in [("times", times), ("samples", samples)]:
        if entries is not None and len(entries) != len(values):
            raise ValueError(f"{name} has {len(entries)} entries for {len(values)} intervals")
    ax = styled_axes(ax)
    places = time_axis(ax, range(len(values)) if times is None else times)
    across, rows = places, values
    if len(places) == 1:
        across, rows = places + np.array([-0.5, 0.5]), values.repeat(2, axis=0)
    pairs = len(levels) // 2
    for index in range(pairs):
        low, high = rows[:, index], rows[:, -1 - index]
        label = f"{percent(levels[index])} to {percent(levels[-1 - index])}"
        alpha = 0.25 + 0.6 * index / pairs
        ax.fill_between(across, low, high, color=BLUE, alpha=alpha, lw=0, label=label)
    if len(levels) % 2:
        label = "median" if levels[pairs] == 0.5 else percent(levels[pairs])
        ax.plot(across, rows[:, pairs], color=DARK, linewidth=1.1, label=label)
    if samples is not None:
        _dots(ax, places, samples, values)
    ax.margins(x=0)
    legend_below(ax)
    return ax


def legend_below(ax: "Axes") -> None:
    ax.legend(
        frameon=False, ncols=5, markerscale=3, loc="upper center", bbox_to_anchor=(0.5, -0.12)
    )


def require_one(result: Any) -> None:
    if np.ndim(result.status):
        raise ValueError(
            "these are several replications; choose one with jax.tree.map(lambda x: x[0], results)"
        )


_quantiles = jax.jit(DirichletProcess.quantile)


@jax.jit
def _band(posterior: DirichletProcess, grid: Array, level: Array) -> Any:
    return posterior.cdf(grid), posterior.cdf_interval(grid, level)


def _drawable(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sample numbers and values that a log axis can show, thinned evenly to end at the last."""
    places = np.flatnonzero(np.isfinite(values) & (values > 0))
    places = places[:: -(1 + len(places) // _MOST_POINTS)][::-1]
    return places + 1, values[places]


def time_axis(ax: "Axes", times: Any) -> np.ndarray:
    """Label the axis, and return each interval's place on it."""
    from matplotlib import dates

    times = np.asarray(times.to_timestamp() if hasattr(times, "start_time") else times)
    if times.dtype.kind in "iuf":
        return times
    if isinstance(times[0], str):
        ticks = np.arange(0, len(times), 1 + (len(times) - 1) // 8)
        ax.set_xticks(ticks, times[ticks], parse_math=False)
        return np.arange(len(times))
    date_axis(ax)
    return np.asarray(dates.date2num(times))


def _dots(
    ax: "Axes", places: np.ndarray, samples: Sequence[ArrayLike], quantiles: np.ndarray
) -> None:
    """Draw the samples behind the fan; count those so far out that they would flatten it."""
    batches = [np.ravel(batch) for batch in samples]
    across, values = places.repeat([len(batch) for batch in batches]), np.concatenate(batches)
    low, high = np.nanmin(quantiles), np.nanmax(quantiles)
    reach = high - low or np.inf
    near = (values >= low - reach) & (values <= high + reach)
    label = "samples" if near.all() else f"samples ({np.sum(~near):,} off the scale)"
    (dots,) = ax.plot(across[near], values[near], ".", color=GREY, alpha=0.4, label=label)
    dots.set(markersize=3, markeredgewidth=0, zorder=0.9, rasterized=True)
