"""What `infer` and `extend` do with a `Mixture`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.promotion import promoting
from dpjax.core.pytree import is_concrete, require
from dpjax.core.status import Status, flag
from dpjax.core.warning import warn
from dpjax.data.rows import Rows
from dpjax.data.subjects import Subjects
from dpjax.inference.driver import Chains, extend_chains, run_chains
from dpjax.inference.fitting import Options, extend_fit, fit_model
from dpjax.inference.mixtures.approximating import approximate
from dpjax.inference.mixtures.chains import MixtureKernel
from dpjax.inference.mixtures.gibbs import Gibbs
from dpjax.inference.mixtures.job import Job
from dpjax.inference.mixtures.lengthening import next_thin
from dpjax.inference.mixtures.method import Method
from dpjax.inference.mixtures.named import Blocked, Collapsed, Slice, default_method
from dpjax.inference.mixtures.padding import padded_rows, resized_labels
from dpjax.inference.mixtures.sweep import Sweep
from dpjax.inference.mixtures.variational import Variational
from dpjax.mixture import Mixture
from dpjax.posterior.fit import Fit
from dpjax.posterior.subjects import SubjectFit

_METHODS = {"blocked": Blocked, "collapsed": Collapsed, "slice": Slice, "variational": Variational}


@fit_model.register(Mixture)
def _fit_mixture(model: Mixture, key: Array, y: Any, x: Any, options: Options) -> Fit:
    model, method, progress = model._labelled(y, x), options.method, options.progress
    _, rows, subjects, bare, units, status = job = Job.of(
        model, y, x, options.mask, options.subjects
    )
    require(model.weights.fit_requirements(units.x))
    padded = padded_rows(units, bare, method)
    chosen = _choose(method, job.described, len(padded))._prepared(job.described, len(padded))
    thin = chosen._thin(job.described, len(padded))
    _, num_warmup, num_draws, _ = sizes = options.sizes(4, 500, 1000, thin)
    if omission := chosen._omission(bare):
        warn(omission)
    job.check()
    if not is_concrete(key, model, rows):
        model._require_traceable()
    if isinstance(chosen, Variational):
        options.refuse_checkpoint(chosen)
        chosen, state, draws, labels = approximate(key, chosen, bare, rows, num_draws, progress)
        status = _status(status, state.status, draws.overflow, 0.0)
        return Fit(model, rows, draws, labels, chosen, state, None, status, 1, 0, False)

    assert isinstance(chosen, Gibbs)
    kernel = MixtureKernel(chosen, bare, padded, method is None, num_warmup)
    data = rows if subjects is None else (rows, subjects)
    called: dict[str, Any] = {
        "model": model,
        "data": data,
        "method": (chosen, kernel.automatic, options.leave_length_open),
    }

    def verdict(chains: Chains) -> int:
        if (
            not options.leave_length_open
            or (fit := _finished(model, rows, chains, status, subjects)).status
        ):
            return 0
        return next_thin(fit, chains.num_sweeps)

    chains = run_chains(kernel, key, sizes, options, verdict, **called)
    return _finished(model, rows, chains, status, subjects)


@extend_fit.register(Fit)
def _extend_mixture(fit: Fit, num_draws: int, options: Options) -> Fit:
    if fit.keys is None or np.ndim(fit.status):
        raise ValueError("extend takes one fit by a Markov chain; vmap it over several")
    subjects = fit._subjects if isinstance(fit, SubjectFit) else None
    bare, units = fit._bare._by_subject(fit.rows, subjects)
    units = padded_rows(units, bare, fit.method)
    kernel = MixtureKernel(fit.method, bare, units, fit.automatic)
    kept = fit.draws, resized_labels(fit.labels, len(kernel.rows))
    state = fit.state.replace(labels=resized_labels(fit.state.labels, len(units)))
    state = fit.method._counting(state, bare, units)
    chains = Chains(kernel, fit.keys, state, fit.thin, state.sweep[0], (kept,), fit.label_stride)
    return _finished(
        fit.model, fit.rows, extend_chains(chains, num_draws, options, fit), fit.status, subjects
    )


def _choose(method: str | Method | None, model: Mixture, num_rows: int) -> Method:
    if isinstance(method, Method):
        return method
    if method is not None:
        if not isinstance(method, str) or method not in _METHODS:
            raise ValueError(
                f"method must be one of {list(_METHODS)}, or from dpjax.inference; got {method!r}"
            )
        return _METHODS[method]()
    return default_method(model, num_rows)


@promoting
def default_sweep(
    model: Mixture, y: Any, x: Any = None, *, mask: Any = None, subjects: Any = None
) -> Sweep:
    """The moves that `infer` would make for this model and these rows, to print or to edit.

    Args:
        y, x, mask, subjects: as for `infer`. Sizes matter, since some moves pay only on many rows.

    Returns:
        A method for `infer`. Its `moves` are a tuple, from which to make another `Sweep`.

    Example:
        >>> import numpy as np
        >>> import dpjax as dp
        >>> model = dp.Mixture(dp.weights.Dirichlet(), dp.components.Poisson())
        >>> sweep = dp.inference.default_sweep(model, np.arange(300) % 7)
        >>> [type(move).__name__ for move in sweep.moves]
        ['Assignment', 'SplitMerge', 'WeightUpdate', 'AtomUpdate']
    """
    if fit_model.dispatch(type(model)) is not _fit_mixture:
        raise TypeError(
            f"moves serve a dpjax.Mixture; a {type(model).__name__} has its own methods"
        )
    job = Job.of(model._labelled(y, x), y, x, mask, subjects)
    units = padded_rows(job.units, job.compiled, None)
    method = default_method(job.described, len(units))._prepared(job.described, len(units))
    return Sweep(method._moves(job.compiled, units))


def _finished(
    model: Mixture, rows: Rows, chains: Chains, status: Array, subjects: Subjects | None
) -> Fit:
    kernel, ((draws, labels),) = chains.kernel, chains.kept
    assert isinstance(kernel, MixtureKernel)
    status = _status(status, chains.state.status, draws.overflow, kernel.tolerance)
    state = chains.state
    if subjects is None:
        state = state.replace(labels=resized_labels(state.labels, len(rows)))
    fields = kernel.method, state, chains.keys, status, chains.thin, chains.stride
    fit: Any = model, rows, draws, resized_labels(labels, len(rows)), *fields, kernel.automatic
    return Fit(*fit) if subjects is None else SubjectFit(*fit, subjects)  # type: ignore[call-arg]


@jax.jit
def _status(status: Array, by_chain: Array, overflow: Array, tolerance: float) -> Array:
    # The same allowance as in growing, so that a short run is not failed by one chance event.
    binding = overflow.sum() > 2 * tolerance * max(overflow.size, 100)
    return status | jnp.bitwise_or.reduce(by_chain.ravel()) | flag(binding, Status.SLOTS_FULL)
