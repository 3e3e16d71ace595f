"""A fit's data in the user's units, and the part of them that a picture can hold."""

from typing import Any

import jax
import numpy as np

from dpjax.components import Bernoulli, Categorical, Poisson
from dpjax.components.program.planned import Planned
from dpjax.data.units import Days
from dpjax.posterior.diagnostics import require_one_known
from dpjax.posterior.fit import ClusterFit


def is_discrete(fit: ClusterFit) -> bool:
    if isinstance(part := fit._bare.components, Planned):
        return part.row_support()[0]
    return isinstance(fit.model.components, Bernoulli | Categorical | Poisson)


def fitted_values(fit: ClusterFit) -> tuple[np.ndarray, np.ndarray]:
    """y in the user's units (for a pytree, its first array), and which rows are real."""
    require_one_known(fit)
    if not hasattr(fit, "rows"):
        raise TypeError(
            f"this plot does not draw a {type(fit).__name__}; for a table, see profiles, effect, "
            "survival and densities"
        )
    if not fit._describes_rows:
        raise TypeError("this plot shows the fitted rows, so give it the fit itself")
    values, units = np.asarray(jax.tree.leaves(fit.rows.y)[0], float), fit.model.units
    return values if units is None else units.outward(values), np.asarray(fit.rows.mask)


def label_times(ax: Any, fit: ClusterFit) -> None:
    """Show dates on the x axis, if the fit's times were given so."""
    if isinstance(fit.model.covariate_units, Days):
        from matplotlib import dates

        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def is_near(values: np.ndarray) -> np.ndarray:
    """Which values lie beyond the middle 90% by at most three times its width; NaN does not."""
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return np.zeros(len(values), bool)
    # At least one value at each end is left out, or an outlier among few rows would set the scale.
    cut = max(len(known) // 20, int(len(known) >= 8))
    low, high = known[cut], known[-1 - cut]
    reach = 3 * (high - low) or np.inf
    return (values >= low - reach) & (values <= high + reach)


def off_the_scale(count: Any) -> str:
    return f" ({count:,} off the scale)" if count else ""


def stepped_edges(low: float, high: float, step: float, bins: int) -> np.ndarray:
    """Bins that each span a whole number of steps, so that rounded data show no false comb."""
    width = step * np.ceil((high - low + step) / step / bins)
    return low - step / 2 + width * np.arange(np.floor((high - low + step / 2) / width) + 2)
