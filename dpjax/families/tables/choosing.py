"""The choice of a column's scale."""

import numpy as np

from dpjax.data.schema import Variable
from dpjax.families.tables.intervals import inner_points, truncated
from dpjax.families.tables.scales import Scale, candidates

_MOST_ROWS, _EM_STEPS = 4096, 12


def best_scale(
    variable: Variable,
    values: np.ndarray,
    bounds: np.ndarray | None,
    design: np.ndarray | None = None,
) -> Scale:
    """That on which a linear model in `design` [N, M] has the highest likelihood, standardized.

    This is Box and Cox's (1964) method, with another family of maps. A `design` may be that of the
    first rows alone.
    """
    rows = np.flatnonzero(~np.isnan(values))
    ends = values[rows]
    if bounds is not None:
        # An interval that starts at 0 is no sign of a mass there.
        low, high = bounds[:, rows]
        ends = np.append(low[(low != 0) | (high == 0)], high)
        ends = ends[np.isfinite(ends)] if np.isfinite(ends).any() else values[rows]
    scales = list(candidates(variable, ends))
    rows = rows if design is None else rows[rows < len(design)]
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
    basis = np.zeros((len(rows), 0))
    if design is not None and len(scales) > 1:
        basis, sizes, _ = np.linalg.svd(design[rows] - design[rows].mean(0), full_matrices=False)
        basis = (basis * sizes / np.sqrt(1 + sizes**2))[:, : len(rows) // 3]
    few = values[rows], None if bounds is None else bounds[:, rows]
    scales = [_standardized(scale, scale.cells(*few)) for scale in scales]
    return max(scales, key=lambda scale: _log_likelihood(scale, *few, basis) if scales[1:] else 0)


def _standardized(scale: Scale, cells: np.ndarray) -> Scale:
    points = inner_points(cells)
    points = points[~np.isnan(points)]
    if not len(points) or not np.ptp(points):
        centre = float(points[0]) if len(points) else 0.0
        return scale.shifted(centre, 1.0 if scale.is_discrete else abs(centre) or 1.0)
    # A far outlier must not set the unit, nor a block of equal values make it 0.
    centre = np.median(points)
    typical = np.quantile(abs(points - centre)[points != centre], 0.75, method="lower")
    return scale.shifted(centre, typical / 1.15)


def _log_likelihood(
    scale: Scale, values: np.ndarray, bounds: np.ndarray | None, basis: np.ndarray
) -> float:
    cells = np.nan_to_num(scale.cells(values, bounds), nan=0.0, posinf=np.inf, neginf=-np.inf)
    is_exact = cells[0] == cells[1]
    latent, doubt = np.nan_to_num(inner_points(cells)), np.zeros(1)
    for _ in range(1 if is_exact.all() else _EM_STEPS):
        fitted = latent.mean() + basis @ (basis.T @ latent)
        variance = np.mean((latent - fitted) ** 2 + doubt) + 1e-6
        log_probs, latent, doubt = truncated(cells, fitted, variance)
    return float(log_probs.sum() + scale.log_slope(values[is_exact]).sum())
