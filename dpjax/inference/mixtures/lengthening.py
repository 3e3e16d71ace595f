"""Longer chains for a fit that has not converged, within a budget.

The budget counts work and not seconds, so that a fit does not depend on the machine's speed.
"""

from dpjax.posterior.diagnostics import is_density
from dpjax.posterior.fit import Fit

MOST_SWEEPS, MOST_WORK = 32_000, 2**34
_GOOD_R_HAT, _NEARLY_ENOUGH = 1.05, 35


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
    """The sweeps a draw for a new set of draws, after so many that become warm-up; 0 to stop.

    The density may use all of the budget, and the other traces a quarter.
    """
    budget, num_draws = affordable_sweeps(fit), fit.draws.overflow.shape[1]
    if budget - num_sweeps < 2 * fit.thin * num_draws:
        return 0
    found = fit.diagnostics()
    if any(value > _GOOD_R_HAT for name, value in found.r_hat.items() if is_density(name)) or any(
        map(is_density, found._unmixed)
    ):
        most = (budget - num_sweeps) // num_draws
    else:
        most = (budget // 4 - num_sweeps) // num_draws * bool(found._unmixed)
    if most < 2 * fit.thin:
        return 0
    thin = fit.thin * (2 if min(found.effective_size.values()) >= _NEARLY_ENOUGH else 4)
    # What would be too little for a further round is better spent on this one.
    return thin if 3 * thin <= most else most
