"""A fit's label-free draws, for ArviZ."""

import warnings
from typing import Any

import numpy as np

from dpjax.components import Program
from dpjax.core.promotion import promoting
from dpjax.posterior.diagnostics import require_one_known
from dpjax.posterior.fit import ClusterFit
from dpjax.posterior.fitted import Fitted
from dpjax.posterior.subjects import SubjectFit

_MOST_ENTRIES = 2**28


@promoting
def to_arviz(fit: Fitted, *, log_likelihood: bool = False) -> Any:
    """An `InferenceData` (ArviZ 0.x) or `DataTree` (1.x) whose posterior holds `fit.traces()`.

    A `Program`'s shared and subject parameters are there whole, under their names, the latter with
    the axis "subject".

    Args:
        fit: one fit from `infer`, of any kind that has draws, and not a stack of them. A trace
            named "log_likelihood" becomes "total_log_likelihood".
        log_likelihood: add the group that `arviz.loo` needs: "y" [chain, draw, row], the log
            density of each unmasked row under each draw's mixture, in the data's units. It is for
            a `Mixture` or a `PolyaUrn`. With subjects it is given the row's subject.
    """
    arviz = _import_arviz()
    require_one_known(fit)
    traces = {str(name): trace for name, trace in fit.traces().items()}
    if "log_likelihood" in traces:
        # ArviZ keeps this name for a group of its own.
        traces["total_log_likelihood"] = traces.pop("log_likelihood")
    groups = {"posterior": traces}
    if not traces:
        raise ValueError(f"a {type(fit).__name__} has no draws to export")
    names: dict[str, Any] = {"dims": {}, "coords": {}}
    if isinstance(getattr(fit.model, "components", None), Program):
        groups["posterior"] = _with_program_values(fit, traces, names)
    if log_likelihood:
        if not isinstance(fit, ClusterFit):
            raise ValueError(
                f"a {type(fit).__name__} has no log likelihood by row and draw; drop "
                "log_likelihood=, and compare on held-out data"
            )
        groups["log_likelihood"] = {"y": _log_likelihood(fit, names)}
        # With subjects it needs the labels, which a large fit keeps for only some of the draws.
        step = fit.label_stride if isinstance(fit, SubjectFit) else 1
        groups["posterior"] = {name: each[:, ::step] for name, each in groups["posterior"].items()}
    # Given the other version's call, 0.x takes the groups for variables and does not complain.
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **names)
    return arviz.from_dict(groups, **names)


def _with_program_values(fit: Any, traces: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    """Whole parameters in place of their entries' traces, with the subjects as an axis."""
    if own := [site.name for site in fit._bare.components.plan.at("subject")]:
        prefixed = [
            name if name not in fit.draws.weights.values else f"component_{name}" for name in own
        ]
        names["dims"] |= {name: ["subject"] for name in prefixed}
        names["coords"]["subject"] = fit.subjects
    others = {name: each for name, each in traces.items() if name.split("[")[0] not in fit.values}
    return others | {name: np.asarray(value) for name, value in fit.values.items()}


def _log_likelihood(fit: ClusterFit, names: dict[str, Any]) -> np.ndarray:
    scored = fit._scored("rows") if isinstance(fit, SubjectFit) else fit._scored()
    present = np.flatnonzero(scored.units.mask)
    shape = (*scored.draws.overflow.shape, len(present))
    if np.prod(shape) > _MOST_ENTRIES:
        raise ValueError(
            f"the log likelihood would have the shape {list(shape)}, over {_MOST_ENTRIES:,} "
            "entries; fit with fewer num_draws, or use fit.waic() or fit.lpml()"
        )
    names["dims"]["y"], names["coords"]["row"] = ["row"], present
    return scored.log_probs()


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
