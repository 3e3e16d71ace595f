"""Longer chains for a fit whose predictions have not converged, within a budget.

The budget counts work and not seconds, so that a fit does not depend on the machine's speed.
"""

from dpjax.posterior.diagnostics import effective_size, r_hat
from dpjax.posterior.fit import Fit

MOST_SWEEPS, MOST_WORK = 32_000, 2**34
_GOOD_R_HAT, _ENOUGH_EFFECTIVE = 1.05, 50


def affordable_sweeps(fit: Fit) -> int:
    """Each chain's budget. Covariates bring moves that cost several passes over the rows."""
    rows = fit.rows
    work = (
        (len(rows) + 500)
        * fit.method.capacity
        * (8 + rows.num_columns)
        * (1 if rows.x is None else 3)
    )
    return min(MOST_WORK // work, MOST_SWEEPS)


def next_thin(fit: Fit, num_sweeps: int) -> int:
    """The sweeps a draw for a new set of draws, after so many that become warm-up; 0 to stop."""
    most = (affordable_sweeps(fit) - num_sweeps) // fit.draws.overflow.shape[1]
    if most < 2 * fit.thin:
        return 0
    traces = [trace for name, trace in fit.traces().items() if name.startswith("log_density")]
    worst, fewest = max(map(r_hat, traces)), min(map(effective_size, traces))
    if not (worst > _GOOD_R_HAT or fewest < _ENOUGH_EFFECTIVE):
        return 0
    thin = fit.thin * (2 if fewest >= _ENOUGH_EFFECTIVE else 4)
    # What would be too little for a further round is better spent on this one.
    return thin if 3 * thin <= most else most
