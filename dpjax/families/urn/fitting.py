"""What `infer` and `extend` do with a `PolyaUrn`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.compiling import tuned_jit
from dpjax.core.problems import Phrase, Problem, Row
from dpjax.core.pytree import is_concrete
from dpjax.core.status import Status, checked, flag, flag_invalid
from dpjax.core.threefry import unrolled
from dpjax.core.warning import warn
from dpjax.data.reading import as_covariates, in_order, read_rows
from dpjax.data.rows import Rows
from dpjax.distributions.base import Distribution
from dpjax.families.urn import chains, paths
from dpjax.families.urn.chains import UrnChain, UrnKernel
from dpjax.families.urn.fit import UrnFit
from dpjax.families.urn.gibbs import UrnGibbs
from dpjax.families.urn.metropolis import ParticleMetropolis
from dpjax.families.urn.model import PolyaUrn, refuse_subjects
from dpjax.families.urn.particle import Particle
from dpjax.families.urn.series import Series, arranged
from dpjax.inference.driver import Chains, extend_chains, run_chains
from dpjax.inference.fitting import Options, extend_fit, fit_model
from dpjax.posterior.diagnostics import ConvergenceWarning

_FEWEST_PATHS, _FEWEST_PARTICLES = 50, 5
_FROZEN = 0.9
"""If so many rows outlive the series, the Gibbs sampler finds hardly any that are free to move."""


@fit_model.register(PolyaUrn)
def _fit(model: PolyaUrn, key: Array, y: Any, x: Any, options: Options) -> UrnFit:
    refuse_subjects(options.subjects)
    if not is_concrete(x, options.mask, model.covariate_units):
        raise TypeError(
            "the times and the mask set the shapes of an urn's fit, so under jit and vmap close "
            "over them; or use inference.Particle().step, which takes traced ones"
        )
    model = model._labelled(y, x)
    y, x, mask = in_order(model, y, x, options.mask)
    rows, status = read_rows(model, y, x, mask)
    times, units = np.asarray(as_covariates(model, x)), model.covariate_units
    present: Any = np.ones(len(rows), bool) if mask is None else np.asarray(mask)
    present = present.reshape(len(rows), -1).any(1)
    times = times if units is None else units.inward(times)
    series = arranged(model, rows.y, times, present)
    if not is_concrete(key, model, rows):
        model._require_traceable()

    method = _choose(options.method, model, np.ptp(times[present]))
    if isinstance(method, Particle):
        options.refuse_checkpoint(method)
        chain = _choose(None, model, np.ptp(times[present]))
        return _filtered(key, method, chain, model, rows, status, series, options)
    method._require_support(model)
    if isinstance(method, UrnGibbs) and _outliving(model, np.ptp(times[present])) == 1:
        raise ValueError("at a survival of 1, UrnGibbs cannot move earlier rows; drop method=")
    kernel = UrnKernel.of(method, model._for_compiling(), series)
    sizes = options.sizes(*method._default_sizes)
    ran = run_chains(kernel, key, sizes, options, model=model, data=rows, method=method)
    return _gathered(model, rows, status, ran)


@extend_fit.register(UrnFit)
def _extend(fit: UrnFit, num_draws: int, options: Options) -> UrnFit:
    if not isinstance(fit.method, UrnChain) or np.ndim(fit.status) or not is_concrete(fit):
        raise ValueError("extend takes one fit by a Markov chain, outside jit and vmap")
    model: Any = fit.model
    series = arranged(model, fit.rows.y, fit.rows.x, fit.rows.mask)
    kernel = UrnKernel(fit.method, model._for_compiling(), series)
    kept = (fit.draws, fit.labels, np.zeros(fit.draws.overflow.shape, np.int32)), None
    begun = Chains(kernel, fit.keys, fit.state, fit.thin, fit.state.sweep[0], (kept,))
    ran = extend_chains(begun, num_draws, options, fit)
    return _gathered(model, fit.rows, fit.status, ran).replace(filtered=fit.filtered)


def _choose(method: Any, model: PolyaUrn, span: float) -> Any:
    if isinstance(method, Particle | UrnChain):
        return method
    named = {"particle": Particle, "blocked": UrnGibbs, "collapsed": UrnGibbs}
    if method is not None:
        if not isinstance(method, str) or method not in named:
            raise ValueError(
                f"for a PolyaUrn, method must be one of {list(named)}, or inference.Particle, "
                f"UrnGibbs or ParticleMetropolis; got {method!r}"
            )
        return named[method]()
    frozen = _outliving(model, span) > _FROZEN
    return ParticleMetropolis() if frozen or model.weights.size_biased is not None else UrnGibbs()


def _outliving(model: PolyaUrn, span: float) -> float:
    """The share of the first rows that outlive a series of several times; 0 if it is not known."""
    survival = model.weights.survival
    fixed = not isinstance(survival, Distribution) and is_concrete(survival)
    return float(survival) ** float(span) if fixed and span > 0 else 0.0


def _filtered(
    key: Array,
    method: Particle,
    chain: UrnChain,
    model: PolyaUrn,
    rows: Rows,
    status: Array,
    series: Series,
    options: Options,
) -> UrnFit:
    """Draws from the filter's genealogy or, with a warning, from one chain."""
    _, num_warmup, num_draws, thin = options.sizes(1, chain._default_sizes[1], 500, 2)
    bare, (filter_key, draw_key) = model._for_compiling(), jax.random.split(key)
    on_host = is_concrete(key, method, bare, series)
    while True:
        chains.require_history(series, method.num_particles, method.capacity)
        inputs = method, filter_key, bare, series, num_draws
        traced = tuned_jit(_trace, on_host, static_argnums=4)(*inputs)
        full = on_host and int(traced.state.status) == Status.BUFFER_FULL
        if not full or method.capacity == chains.MOST_COMPONENTS:
            break
        method = method.replace(capacity=min(2 * method.capacity, chains.MOST_COMPONENTS))
    state = checked(traced.state)
    if model.units is not None:
        volume = model.units._log_volume(rows.y) * rows.mask
        state = state.replace(log_evidence=state.log_evidence - volume.sum())
    if on_host and (fewest := np.min(traced.effective_size)) < _FEWEST_PARTICLES:
        row = np.argmax(np.asarray(series.place) == np.argmin(traced.effective_size))
        fault = f"the particles' weights collapsed to {fewest:.1f} effective ones at "
        doubt = Phrase(fault, Row(row), ", so the evidence is probably too low")
        message = Problem(doubt, "raise inference.Particle(num_particles=)")
        warn(message, ConvergenceWarning)

    if on_host and traced.effective_paths >= min(_FEWEST_PATHS, num_draws / 4):
        chains.require_room(bare, series, method.capacity, num_draws)
        draws, labels, flags = tuned_jit(_record, True)(draw_key, bare, series, traced.paths)
        status = _status(status, flags, draws.overflow)
        return UrnFit(model, rows, draws, labels, method, None, None, status, 1, 1, False, state)
    cause = "under jit and vmap the filter's genealogy cannot be judged"
    if on_host:
        cause = f"the filter's paths have only {float(traced.effective_paths):.1f} ancestors"
    warn(
        Problem(
            f"{cause}, so the draws are from one chain of {type(chain).__name__}, which is the "
            "fit's method",
            "its log_evidence is the filter's. For the filter's own draws, raise "
            "inference.Particle(num_particles=) or shorten the series",
        ),
        ConvergenceWarning,
    )
    kernel, sizes = UrnKernel.of(chain, bare, series), (1, num_warmup, num_draws, thin)
    ran = run_chains(kernel, draw_key, sizes, options)
    return _gathered(model, rows, status, ran).replace(filtered=state)


def _gathered(model: PolyaUrn, rows: Rows, status: Array, ran: Chains) -> UrnFit:
    (((draws, labels, flags), _),) = ran.kept
    fields = ran.kernel.method, ran.state, ran.keys, _status(status, flags, draws.overflow)
    return UrnFit(model, rows, draws, labels, *fields, ran.thin, 1, False, None)


def _trace(method: Particle, key: Array, model: PolyaUrn, series: Series, count: int) -> Any:
    sizes = method.num_particles, method.capacity
    traced = paths.trace(unrolled(key), model, series, *sizes, method.threshold, count)
    state = traced.state.replace(status=traced.state.status | flag_invalid(method))
    return traced._replace(state=state)


def _record(key: Array, model: PolyaUrn, series: Series, traced: paths.UrnPath) -> Any:
    keys = jax.random.split(unrolled(key), len(traced.labels))
    found = lax.map(lambda each: paths.record(each[0], model, series, each[1]), (keys, traced))
    return jax.tree.map(lambda leaf: leaf[None], found)


@jax.jit
def _status(status: Array, flags: Array, overflow: Array) -> Array:
    binding = overflow.mean() > 2 * chains.TOLERANCE
    return status | jnp.bitwise_or.reduce(flags.ravel()) | flag(binding, Status.BUFFER_FULL)
