"""The picture of clusters' weights over time."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from dpjax.core.promotion import promoting
from dpjax.data.reading import as_covariates, in_order, read_covariates
from dpjax.plot.canvas import GREY, PALETTE, styled_axes
from dpjax.plot.mixtures import _labels
from dpjax.plot.scales import label_times
from dpjax.posterior.draws import Draws
from dpjax.posterior.fit import ClusterFit
from dpjax.posterior.partitions import contingency

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TIMES, _MOST_DRAWS, _MOST_BANDS = 512, 128, 128


@promoting
def cluster_weights(
    fit: ClusterFit,
    times: ArrayLike | None = None,
    *,
    partition: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The posterior mean weight of each cluster against one covariate, as stacked bands.

    A draw's cluster shares its weight among those of `partition` as it does its rows. The largest
    128 get a band each, in order of time; grey is the rest, and the clusters that no row has found.

    Args:
        times: where to draw, in the units of x; by default up to 512 of the fitted values.
        partition: one label a row; by default `fit.partition()`.
        ax: to draw on, and return; by default a new figure's.
    """
    if not isinstance(fit, ClusterFit):
        raise TypeError(f"cluster_weights draws the fit of a Mixture; got {type(fit).__name__}")
    present, draws = fit._label_draws()
    if getattr(fit.rows.x, "size", None) != len(present):
        raise ValueError("cluster_weights draws a fit with one covariate, such as time")
    x, units = np.asarray(fit.rows.x, float), fit.model.covariate_units
    places = (x if units is None else units.outward(x)).ravel()[present]
    grid = _grid(
        places if times is None else as_covariates(fit.model, in_order(fit.model, None, times)[1])
    )
    names, labels = np.unique(_labels(fit, partition)[present], return_inverse=True)
    sizes = np.bincount(labels)
    shown = np.argsort(-sizes, kind="stable")[:_MOST_BANDS]
    shown = shown[np.argsort((np.bincount(labels, places) / sizes)[shown], kind="stable")]
    bands = np.full(len(names), len(shown))
    bands[shown] = np.arange(len(shown))
    heights = _heights(fit, draws, bands[labels], len(shown), grid)

    if len(grid) == 1:
        grid, heights = grid + np.array([-1, 1]) * (abs(grid[0]) / 2 or 1), heights.repeat(2, 1)
    ax = styled_axes(ax)
    colours = [*(PALETTE[band % len(PALETTE)] for band in range(len(shown))), GREY]
    areas = ax.stackplot(grid, heights, colors=colours, linewidth=0)
    areas[-1].set(alpha=0.3, label="other and new clusters")
    if len(shown) <= len(PALETTE):
        for area, cluster in zip(areas[:-1], shown, strict=True):
            area.set_label(f"cluster {names[cluster]}: {sizes[cluster]:,}")
    else:
        areas[0].set_label(f"{len(shown)} clusters; colours repeat")
    ax.set(xlim=grid[[0, -1]], ylim=(0, 1), xlabel="time", ylabel="weight")
    ax.locator_params(axis="x", nbins=7)
    label_times(ax, fit)
    ax.grid(False)
    ax.legend(frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.16))
    return ax


def _grid(times: ArrayLike) -> np.ndarray:
    distinct = np.unique(np.asarray(times, float))
    if not len(distinct):
        raise ValueError("times must hold at least one value")
    return distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _MOST_TIMES)).astype(int)]


def _heights(
    fit: ClusterFit, draws: np.ndarray, bands: np.ndarray, count: int, grid: np.ndarray
) -> np.ndarray:
    """The mean weights [count + 1, times] of the rows' `bands` [N], given label draws [S, N]."""
    states = fit._labelled_draws().pooled()
    total, capacity = states.sizes.shape
    picks = np.linspace(0, total - 1, min(total, _MOST_DRAWS)).astype(int)
    # A variational fit has one set of labels for all its draws.
    found = contingency(bands, draws[picks % len(draws)].astype(np.intp))
    tables = np.zeros((len(picks), max(capacity, found.shape[1]), count + 1))
    tables[:, : found.shape[1], : found.shape[2]] = found
    tables[..., -1] += tables.sum(-1) == 0
    x = read_covariates(fit.model, grid.reshape(len(grid), *fit.rows.x.shape[1:]))
    states, shares = (
        jax.tree.map(lambda leaf: leaf[picks], states),
        tables / tables.sum(-1)[..., None],
    )
    return np.asarray(_mean_weights(fit._bare, states, shares, x), float).T


@jax.jit
def _mean_weights(model: Any, draws: Draws, shares: Array, x: Array) -> Array:
    def at(draw: Draws, own: Array, x: Array) -> Array:
        log_weights = model.weights.log_weights(draw.at(model, x, smooth=True).weights, x)
        return jnp.exp(log_weights) @ draw.by_component(model, x, own)

    return lax.map(
        lambda each: jax.vmap(at, (None, None, 0))(each[0], each[1], x), (draws, shares)
    ).mean(0)
