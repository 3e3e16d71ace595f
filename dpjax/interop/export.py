"""A fit's label-free draws, for ArviZ."""

import warnings
from typing import Any

import jax
import numpy as np

from dpjax.posterior import prediction
from dpjax.posterior.fit import ClusterFit
from dpjax.posterior.fitted import Fitted

_MOST_ENTRIES = 2**28


def to_arviz(fit: Fitted, *, log_likelihood: bool = False) -> Any:
    """An `InferenceData` (ArviZ 0.x) or `DataTree` (1.x) whose posterior holds `fit.traces()`.

    Args:
        fit: one fit from `infer`, of any kind that has draws, and not a stack of them. A trace
            named "log_likelihood" becomes "total_log_likelihood".
        log_likelihood: add the group that `arviz.loo` needs: "y" [chain, draw, row], the log
            density of each unmasked row under each draw's mixture, in the data's units. It is for
            a `Mixture` or a `PolyaUrn`.
    """
    arviz = _import_arviz()
    traces = {str(name): trace for name, trace in fit.traces().items()}
    if "log_likelihood" in traces:
        # ArviZ keeps this name for a group of its own.
        traces["total_log_likelihood"] = traces.pop("log_likelihood")
    groups = {"posterior": traces}
    if not traces:
        raise ValueError(f"a {type(fit).__name__} has no draws to export")
    names: dict[str, Any] = {}
    if log_likelihood:
        if not isinstance(fit, ClusterFit):
            raise ValueError(
                f"a {type(fit).__name__} has no log likelihood by row and draw; drop "
                "log_likelihood=, and compare on held-out data"
            )
        present = np.flatnonzero(fit.rows.mask)
        groups["log_likelihood"] = {"y": _pointwise(fit, present)}
        names = {"dims": {"y": ["row"]}, "coords": {"row": present}}
    # Given the other version's call, 0.x takes the groups for variables and does not complain.
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **names)
    return arviz.from_dict(groups, **names)


def _pointwise(fit: ClusterFit, present: np.ndarray) -> np.ndarray:
    shape = (*fit.draws.overflow.shape, len(present))
    if np.prod(shape) > _MOST_ENTRIES:
        raise ValueError(
            f"the log likelihood would have the shape {list(shape)}, over {_MOST_ENTRIES:,} "
            "entries; fit with fewer num_draws, or use fit.waic() or fit.lpml()"
        )
    y, x = jax.tree.map(lambda leaf: np.asarray(leaf)[present], (fit.rows.y, fit.rows.x))
    values = np.asarray(prediction.log_prob_draws(fit._bare, fit.draws, y, x)).T
    return (values - fit._log_volume(y).astype(values.dtype)).reshape(shape)


def _import_arviz() -> Any:
    try:
        with warnings.catch_warnings():
            # Once a day 0.23 announces 1.0, for which this module is ready.
            warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
            import arviz
    except ImportError as error:
        raise ImportError(
            'to_arviz needs ArviZ; run pip install ".[arviz]" in a clone of dpjax'
        ) from error
    return arviz
