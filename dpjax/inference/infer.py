"""The front door to every model's inference."""

import os
from typing import Any

from jax import Array

from dpjax.core.compiling import make_room
from dpjax.core.keys import read_key
from dpjax.core.promotion import promoting
from dpjax.core.pytree import is_concrete, require_size
from dpjax.core.status import checked
from dpjax.core.warning import warn
from dpjax.inference.fitting import Options, extend_fit, fit_model
from dpjax.mixture import Mixture
from dpjax.posterior.diagnostics import ConvergenceWarning


@promoting
def infer(
    key: Array | int,
    model: Any,
    y: Any,
    x: Any = None,
    num_chains: int | None = None,
    num_warmup: int | None = None,
    num_draws: int | None = None,
    *,
    method: Any = None,
    mask: Any = None,
    subjects: Any = None,
    thin: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Any:
    """The posterior of a model given the rows of `y`, and of `x` if the model has covariates.

    Each kind of model has its own methods, default sizes and type of fit. A `Mixture` gets a `Fit`,
    by default of 4 chains with 500 sweeps of warmup and 1,000 draws each. Unless one of
    `num_warmup`, `num_draws` and `thin` is given, chains that have not converged go on, within a
    budget: their past becomes warm-up, and they take 1,000 new draws that are further apart.

    A truncation level that binds is raised, and chains that disagree draw a
    `ConvergenceWarning`. Under `jit`, `vmap` or `replicate` none of this is possible: a full
    buffer sets a flag for `check`.

    Args:
        key: a JAX key, or an integer seed.
        model: a `Mixture`, `PolyaUrn`, `TopicModel`, `NGram`, `SequenceMemoizer` or `Segmentation`.
        y, x: for a mixture, shape [rows, ...]. Other kinds of model say what they take.
        num_chains, num_warmup: the chains, and the sweeps that each drops at its start.
        num_draws: kept from each chain, `thin` sweeps apart.
        method: "blocked", "collapsed", "slice", "variational", "particle",
            "expectation_propagation", or one from `dpjax.inference`, as suits the model. A
            mixture's default is collapsed for few rows or very many clusters, otherwise blocked.
        mask: True for the rows that are present; or entries, for `Normal`, `Poisson`, `Bernoulli`.
        subjects: for a mixture, a name or a number for each row. Rows with the same one share a
            cluster, and the parameters of `draw.subject`.
        progress: whether to show a bar; by default, for long work on a terminal.
        checkpoint: a file in which Markov chains save their progress. The same call resumes from
            it, and on a CPU gives the fit of an uninterrupted run, bit for bit.

    Returns:
        The model's kind of fit, whose draws have the leading axes [chains, draws].

    Example:
        >>> import numpy as np
        >>> import dpjax as dp
        >>> y = np.repeat([2, 40], 10)
        >>> model = dp.Mixture(dp.weights.Dirichlet(0.2), dp.components.Poisson(1.0, 0.05))
        >>> fit = dp.infer(0, model, y)
        >>> fit.num_clusters.shape, np.bincount(fit.partition()).tolist()
        ((4, 1000), [10, 10])
    """
    if subjects is not None and not isinstance(model, Mixture):
        raise TypeError(f"subjects= is for a Mixture, not a {type(model).__name__}")
    make_room()
    options = Options(
        num_chains, num_warmup, num_draws, thin, method, mask, progress, checkpoint, subjects
    )
    return reported(fit_model(model, read_key(key), y, x, options))


@promoting
def extend(
    fit: Any,
    num_draws: int,
    *,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Any:
    """The fit with more draws from each chain, as if it had been run for longer.

    Args:
        fit: a result of `infer` by a Markov chain, with draws [chains, draws].
        num_draws: to add to each chain.
        progress, checkpoint: as for `infer`.

    Returns:
        A fit of the same kind, with draws [chains, draws + `num_draws`].

    Example:
        >>> import dpjax as dp
        >>> model = dp.Mixture(dp.weights.Dirichlet(0.2), dp.components.Poisson(1.0, 0.05))
        >>> fit = dp.infer(0, model, [2] * 10 + [40] * 10)
        >>> dp.extend(fit, 500).num_clusters.shape
        (4, 1500)
    """
    options = Options(progress=progress, checkpoint=checkpoint)
    return reported(extend_fit(fit, require_size("num_draws", num_draws), options))


def reported(fit: Any) -> Any:
    """The fit, once its failures are raised and its doubts are warned of."""
    if is_concrete(checked(fit)) and (message := getattr(fit, "_convergence_warning", "")):
        warn(message, ConvergenceWarning)
    return fit
