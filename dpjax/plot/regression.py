"""The picture of a distribution that changes with a covariate."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from dpjax.components.program.marginal import Marginal
from dpjax.core.numerics import real
from dpjax.core.promotion import promoting
from dpjax.data.reading import as_new_covariates, in_order, read_covariates
from dpjax.mixture import Mixture
from dpjax.plot.canvas import RED, percent, styled_axes
from dpjax.plot.scales import (
    fitted_values,
    is_discrete,
    is_near,
    label_times,
    off_the_scale,
    stepped_edges,
)
from dpjax.posterior.draws import Draws
from dpjax.posterior.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CELLS_ACROSS, _CELLS_UP = 96, 128
_MOST_ATOMS, _FEWEST_DRAWS = 2**13, 64


@promoting
def conditional(
    fit: Fit,
    covariate: int = 0,
    at: ArrayLike | None = None,
    probabilities: ArrayLike = (0.1, 0.9),
    *,
    coordinate: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The predictive density of scalar y over one covariate, with its mean and quantiles.

    All rows are drawn as dots, whatever their other covariates; far outliers are counted in the
    legend. The picture averages evenly spaced draws, 128 of them if there are 64 components.

    Args:
        covariate: the column of x that runs across.
        at: a row of x that gives the other columns' values; by default their medians.
        probabilities: of the quantile curves, which end where they leave the picture.
        coordinate: if the rows of y are vectors, the column to draw.
        ax: to draw on, and return; by default a new figure's.
    """
    values, points = _rows(fit, coordinate)
    held = _held(points, covariate, _row(fit.model, at))
    levels = np.ravel(probabilities).astype(float)
    if not np.all((levels > 0) & (levels < 1)):
        raise ValueError("probabilities must lie strictly between 0 and 1")
    places, discrete = points[:, covariate], is_discrete(fit)
    near_across, near_up = is_near(places), is_near(values)
    across, sides = _columns(places[near_across])
    edges = _edges(values[near_up], discrete)
    grid = np.where(np.arange(len(held)) == covariate, across[:, None], held)
    # Each of a program's atoms may cost an integral over a new subject's parameters.
    budget = 0 if isinstance(fit._bare.components, Marginal) else _MOST_ATOMS
    below, means = _predict(thinned(fit, budget), edges, grid, coordinate)
    quantiles = np.array([np.interp(levels, each, edges, np.nan, np.nan) for each in below])
    if discrete:
        quantiles = np.ceil(quantiles - 0.5)

    ax = styled_axes(ax)
    _shade(ax, sides, edges, np.diff(below) / np.diff(edges), discrete)
    near = near_across & near_up
    label = "data" + off_the_scale(np.sum(~near))
    (dots,) = ax.plot(places[near], values[near], "o", color="black", label=label)
    size = float(np.clip(40 / np.sqrt(len(values)), 1.2, 4))
    dots.set(markersize=size, markeredgewidth=0, rasterized=len(values) > 5000)
    dots.set_alpha(float(np.clip(30 / np.sqrt(len(values)), 0.05, 0.6)))
    _curves(ax, across, sides, means, quantiles, levels, discrete)
    ax.set(xlim=sides[[0, -1]], ylim=edges[[0, -1]], ylabel="value")
    ax.set_xlabel(f"covariate {covariate}" if len(held) > 1 else "covariate")
    ax.locator_params(axis="x", nbins=7)
    ax.locator_params(axis="y", integer=discrete)
    if len(across) == 1:
        ax.set_xticks(across)
    label_times(ax, fit)
    ax.legend(
        frameon=False,
        ncols=3,
        markerscale=4 / size,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.14),
    )
    return ax


def medians(points: np.ndarray) -> np.ndarray:
    """Of each column of [N, D]: the lower one, so that a code of 0 or 1 is never a half."""
    return np.quantile(points, 0.5, axis=0, method="lower")


def thinned(fit: Fit, num_atoms: int) -> Fit:
    """For predictions alone: evenly spaced draws of each chain, with about `num_atoms` in all."""
    chains, draws, capacity = fit.draws.sizes.shape
    kept = min(-(-max(num_atoms // capacity, _FEWEST_DRAWS) // chains), draws)
    picks = np.arange(kept) * draws // kept
    return fit.replace(draws=jax.tree.map(lambda leaf: np.asarray(leaf)[:, picks], fit.draws))


def _rows(fit: Fit, coordinate: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The real rows' y [N] and x [N, D], in the user's units."""
    (values, present), x, units = fitted_values(fit), fit.rows.x, fit.model.covariate_units
    if x is None:
        raise ValueError("conditional draws a fit with covariates; without them, see density")
    if coordinate is not None:
        size = values.shape[1] if values.ndim == 2 else 0
        if not isinstance(coordinate, int | np.integer) or not 0 <= coordinate < size:
            raise ValueError(f"coordinate must be a column of y [rows, D]; got {coordinate!r}")
        values = values[:, coordinate]
    if not all(hasattr(each, "ndim") for each in (fit.rows.y, x)) or values.ndim > 1 or x.ndim > 2:
        raise ValueError(
            "conditional draws y of shape [rows] against x of [rows] or [rows, D]; for vectors, "
            "pass coordinate="
        )
    points = np.asarray(x, float) if units is None else units.outward(x)
    return values[present], points.reshape(len(points), -1)[present]


def _row(model: Mixture, at: Any) -> Any:
    """`at` as numbers in the order of the fitted columns."""
    at = as_new_covariates(model, in_order(model, None, at)[1])
    return at[0] if np.shape(at)[:-1] == (1,) else at


def _held(points: np.ndarray, covariate: int, at: ArrayLike | None) -> np.ndarray:
    dimension = points.shape[1]
    if not isinstance(covariate, int | np.integer) or not 0 <= covariate < dimension:
        raise ValueError(
            f"covariate must be a column of x, 0 to {dimension - 1}; got {covariate!r}"
        )
    held = medians(points) if at is None else np.atleast_1d(np.asarray(at, float))
    if held.shape != (dimension,):
        raise ValueError(f"at must be a row of x, of shape [{dimension}]; got {list(held.shape)}")
    return held


def _columns(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where to predict [C], and the sides of the cells [C + 1]."""
    distinct = np.unique(places)
    if len(distinct) == 1:
        return distinct, distinct + np.array([-1, 1]) * (abs(distinct[0]) / 2 or 1)
    even, step = np.linspace(distinct[0], distinct[-1], _CELLS_ACROSS, retstep=True)
    # A model may know a dose that was tried far better than one beside it, so cells move onto rows.
    after = np.searchsorted(distinct, even).clip(1, len(distinct) - 1)
    nearest = distinct[after - (even - distinct[after - 1] < distinct[after] - even)]
    across = np.where(np.abs(nearest - even) <= step / 2, nearest, even)
    return across, np.append(even - step / 2, even[-1] + step / 2)


def _edges(values: np.ndarray, discrete: bool) -> np.ndarray:
    low, high = values.min(), values.max()
    if discrete:
        margin = (high - low) // 6
        return stepped_edges(max(low - margin, 0), high + margin, 1, _CELLS_UP)
    margin = (high - low) / 6 or abs(low) / 2 or 1
    return np.linspace(low - margin, high + margin, _CELLS_UP + 1)


def _predict(
    fit: Fit, edges: np.ndarray, grid: np.ndarray, coordinate: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The CDF [C, edges] and the mean [C] at the rows of `grid`, all in the user's units."""
    model, units = fit.model, fit.model.units
    x = read_covariates(model, grid.reshape(len(grid), *fit.rows.x.shape[1:]))
    if coordinate is not None:
        edges = np.repeat(edges[:, None], fit.rows.y.shape[1], axis=1)
    y = real(edges if units is None else units.inward(edges))
    below, means = jax.device_get(_on_grid(fit._bare, fit._predictive_draws, y, x))
    # Rounding can make a CDF dip.
    below = np.maximum.accumulate(below.astype(float), axis=1)
    means = means if units is None else units.outward(means)
    return (
        (below, means) if coordinate is None else (below[..., coordinate], means[..., coordinate])
    )


@jax.jit
def _on_grid(model: Mixture, draws: Draws, y: Array, x: Array) -> tuple[Array, Array]:
    # Unlike a list of pairs, a grid finds the weights once for each x, and the CDFs of atoms that
    # ignore x once for each y. Differences of a CDF lose no peak that is narrower than a cell.
    def of_draw(draw: Draws) -> Any:
        def at(x: Array) -> tuple[Array, Array]:
            return jax.vmap(lambda y: draw.cdf(model, y, x))(y), draw.mean(model, x)

        return jax.vmap(at)(x)

    below, means = lax.map(of_draw, draws.pooled())
    return below.mean(0), means.mean(0)


def _shade(
    ax: "Axes", sides: np.ndarray, edges: np.ndarray, heights: np.ndarray, discrete: bool
) -> None:
    from matplotlib.colors import PowerNorm

    # On a linear scale, the x with the narrowest density would leave all the others blank.
    norm = PowerNorm(0.5, vmin=0)
    mesh = ax.pcolormesh(sides, edges, heights.T, cmap="Blues", norm=norm, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="probability" if discrete else "density", pad=0.02)
    ax.grid(False)


def _curves(
    ax: "Axes",
    across: np.ndarray,
    sides: np.ndarray,
    means: np.ndarray,
    quantiles: np.ndarray,
    levels: np.ndarray,
    discrete: bool,
) -> None:
    if len(across) == 1:
        across, means, quantiles = sides, means.repeat(2), quantiles.repeat(2, axis=0)
    ax.plot(across, means, color=RED, linewidth=1.6, label="mean")
    style = "steps-mid" if discrete else "default"
    for line in ax.plot(across, quantiles, "--", color=RED, linewidth=1, drawstyle=style)[:1]:
        line.set_label(f"quantile{'s' * (len(levels) > 1)}: {', '.join(map(percent, levels))}")
