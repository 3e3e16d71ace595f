"""What `infer` and `extend` do with a `Mixture`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import is_concrete, require
from dpjax.core.status import Status, flag
from dpjax.core.warning import warn
from dpjax.data.reading import read_rows
from dpjax.inference.driver import Chains, extend_chains, run_chains
from dpjax.inference.fitting import Options, extend_fit, fit_model
from dpjax.inference.mixtures.approximating import approximate
from dpjax.inference.mixtures.chains import MixtureKernel
from dpjax.inference.mixtures.gibbs import Gibbs
from dpjax.inference.mixtures.method import Method
from dpjax.inference.mixtures.named import Blocked, Collapsed, Slice, default_method
from dpjax.inference.mixtures.sweep import Sweep
from dpjax.inference.mixtures.variational import Variational
from dpjax.mixture import Mixture
from dpjax.posterior.fit import Fit

_METHODS = {"blocked": Blocked, "collapsed": Collapsed, "slice": Slice, "variational": Variational}


@fit_model.register(Mixture)
def _fit_mixture(model: Mixture, key: Array, y: Any, x: Any, options: Options) -> Fit:
    model, method, progress = model._labelled(y, x), options.method, options.progress
    rows, status = read_rows(model, y, x, options.mask)
    require(model.weights.fit_requirements(rows.x))
    chosen = _choose(method, model, len(rows))._prepared(model, len(rows))
    thin = chosen._thin(model, len(rows))
    _, num_warmup, num_draws, _ = sizes = options.sizes(4, 500, 1000, thin)
    if omission := chosen._omission(model):
        warn(omission)
    model._warn_of_regressed_codes(rows)
    bare = model._for_compiling(rows.x, rows.y)
    if not is_concrete(key, model, rows):
        model._require_traceable()
    if isinstance(chosen, Variational):
        options.refuse_checkpoint(chosen)
        chosen, state, draws, labels = approximate(key, chosen, bare, rows, num_draws, progress)
        status = _status(status, state.status, draws.overflow, 0.0)
        return Fit(model, rows, draws, labels, chosen, state, None, status, 1, 0, False)

    assert isinstance(chosen, Gibbs)
    kernel = MixtureKernel(chosen, bare, rows, method is None, num_warmup)
    called = {"model": model, "data": rows, "method": (chosen, kernel.automatic)}
    return _finished(model, run_chains(kernel, key, sizes, options, **called), status)


@extend_fit.register(Fit)
def _extend_mixture(fit: Fit, num_draws: int, options: Options) -> Fit:
    if fit.keys is None or np.ndim(fit.status):
        raise ValueError("extend takes one fit by a Markov chain; vmap it over several")
    bare = fit.model._for_compiling(fit.rows.x, fit.rows.y)
    kernel, kept = MixtureKernel(fit.method, bare, fit.rows, fit.automatic), (fit.draws, fit.labels)
    state = fit.method._counting(fit.state, bare, fit.rows)
    chains = Chains(kernel, fit.keys, state, fit.thin, state.sweep[0], (kept,), fit.label_stride)
    return _finished(fit.model, extend_chains(chains, num_draws, options, fit), fit.status)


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


def default_sweep(model: Mixture, y: Any, x: Any = None, *, mask: Any = None) -> Sweep:
    """The moves that `infer` would make for this model and these rows, to print or to edit.

    Args:
        y, x, mask: as for `infer`. Their sizes matter, since some moves pay only on many rows.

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
    rows, _ = read_rows(model._labelled(y, x), y, x, mask)
    method = default_method(model, len(rows))._prepared(model, len(rows))
    return Sweep(method._moves(model._for_compiling(rows.x, rows.y), rows))


def _finished(model: Mixture, chains: Chains, status: Array) -> Fit:
    kernel, ((draws, labels),) = chains.kernel, chains.kept
    assert isinstance(kernel, MixtureKernel)
    status = _status(status, chains.state.status, draws.overflow, kernel.tolerance)
    fields = kernel.method, chains.state, chains.keys, status, chains.thin, chains.stride
    return Fit(model, kernel.data, draws, labels, *fields, kernel.automatic)


@jax.jit
def _status(status: Array, by_chain: Array, overflow: Array, tolerance: float) -> Array:
    # The same allowance as in growing, so that a short run is not failed by one chance event.
    binding = overflow.sum() > 2 * tolerance * max(overflow.size, 100)
    return status | jnp.bitwise_or.reduce(by_chain.ravel()) | flag(binding, Status.SLOTS_FULL)
