"""What `infer` and `extend` do with a `TopicModel`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import is_concrete, on_device
from dpjax.core.status import Status
from dpjax.data.labels import Columns, columns_of, require_rows_in_step
from dpjax.families.topics.fit import TopicFit
from dpjax.families.topics.gibbs import TopicGibbs
from dpjax.families.topics.kernel import TopicKernel
from dpjax.families.topics.model import TopicModel
from dpjax.inference.driver import Chains, extend_chains, run_chains
from dpjax.inference.fitting import Options, extend_fit, fit_model


@fit_model.register(TopicModel)
def _fit(model: TopicModel, key: Array, y: Any, x: Any, options: Options) -> TopicFit:
    sizes = options.sizes(1, 200, 100)
    method = TopicGibbs() if options.method in (None, "blocked") else options.method
    if not isinstance(method, TopicGibbs):
        raise ValueError(f'a topic model takes "blocked" or inference.TopicGibbs; got {method!r}')
    if options.mask is not None:
        raise ValueError("a topic model takes no mask; set the counts to leave out to 0")
    require_rows_in_step(y=y, x=x)
    corpus, x = on_device(model._read(y, x, fitted=True))
    capacity, num_seeds = method._sizes(model, corpus)
    settled = method.replace(capacity=capacity, num_seeds=num_seeds)
    kernel = TopicKernel(settled, model, (corpus, x), 3 * sizes[1] // 4)
    called: dict[str, Any] = {"model": model, "data": (corpus, x), "method": settled}
    return _finished(run_chains(kernel, key, sizes, options, **called), columns_of(y))


@extend_fit.register(TopicFit)
def _extend(fit: TopicFit, num_draws: int, options: Options) -> TopicFit:
    if not is_concrete(fit) or np.ndim(fit.status):
        raise ValueError("extend takes one topic fit, outside jit and vmap")
    kernel = TopicKernel(fit.method.replace(num_seeds=1), fit.model, (fit.corpus, fit.x))
    kept = ((fit.draws, fit.kept),)
    chains = Chains(kernel, fit.keys, fit.state, fit.thin, fit.num_sweeps, kept, fit.stride)
    return _finished(extend_chains(chains, num_draws, options, fit), fit._words)


def _finished(chains: Chains, words: Columns) -> TopicFit:
    kernel, ((draws, kept),) = chains.kernel, chains.kept
    assert isinstance(kernel, TopicKernel)
    xp: Any = np if is_concrete(chains.state) else jnp
    overflow = xp.asarray(draws["overflow"])
    status = xp.bitwise_or.reduce(xp.asarray(chains.state.status))
    binding = overflow.sum(dtype=float) > 2 * kernel.tolerated(overflow.size)
    status |= binding * np.int32(Status.SLOTS_FULL.value)
    counts = on_device((np.int32(chains.num_sweeps), status))
    fields: Any = *kernel.data, draws, kept, chains.state, chains.keys, *counts
    fields += chains.thin, chains.stride, words
    return TopicFit(kernel.model, *fields)
