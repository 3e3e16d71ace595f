"""What `infer` and `extend` do with a language model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import is_concrete
from dpjax.families.language.contexts import ContextTree
from dpjax.families.language.fit import LanguageFit
from dpjax.families.language.franchise import (
    SETTLING_SWEEPS,
    Franchise,
    FranchiseState,
    Restaurants,
    sweep,
    unseated,
)
from dpjax.families.language.model import LanguageModel
from dpjax.inference.driver import Chains, Kernel, extend_chains, run_chains
from dpjax.inference.fitting import Options, extend_fit, fit_model


@fit_model.register(LanguageModel)
def _fit(model: LanguageModel, key: Array, y: Any, x: Any, options: Options) -> LanguageFit:
    if x is not None or options.mask is not None:
        raise ValueError("a language model takes no x or mask; pass sequences of any lengths as y")
    method = Franchise() if options.method in (None, "collapsed") else options.method
    if not isinstance(method, Franchise):
        raise ValueError(f"a language model's method is inference.Franchise(); got {method!r}")
    num_chains, num_warmup, num_draws, thin = options.sizes(4, 200, 500)
    tree, sizes = model.index(y), (num_chains, SETTLING_SWEEPS + num_warmup, num_draws, thin)
    kernel = FranchiseKernel(method, model, unseated(model, tree))
    called: dict[str, Any] = {
        "model": model,
        "data": tree,
        "method": method,
        "num_warmup": num_warmup,
    }
    return _finished(run_chains(kernel, key, sizes, options, **called), tree)


@extend_fit.register(LanguageFit)
def _extend(fit: LanguageFit, num_draws: int, options: Options) -> LanguageFit:
    if not is_concrete(fit) or np.ndim(fit.status):
        raise ValueError("extend takes one language fit, outside jit and vmap")
    kernel = FranchiseKernel(fit.method, fit.model, unseated(fit.model, fit.tree))
    kept = (((fit.values, fit.num_tables), fit.levels),)
    chains = Chains(kernel, fit.keys, fit.state, fit.thin, fit.num_sweeps, kept, fit.stride)
    return _finished(extend_chains(chains, num_draws, options, fit), fit.tree)


class FranchiseKernel(Kernel):
    """A draw is the hyperparameters and the number of tables, and its snapshot is the seating."""

    data: FranchiseState

    def start(self, keys: Array) -> Restaurants:
        return jax.vmap(lambda _: self.data.chain)(keys)

    def step(self, key: Array, number: Array, state: Restaurants, report: None) -> tuple[Any, None]:
        return sweep(key, self.data.replace(chain=state), self.model, number), None

    def record(self, key: Array, state: Restaurants, report: None) -> tuple[Any, Array]:
        num_tables = state.seating.tables.sum(dtype=jnp.int32)
        return (state.values, num_tables), state.seating.levels.astype(jnp.int16)

    @property
    def tuned(self) -> bool:
        return False

    def make_room(self, chains: Chains) -> int:
        most = max(self.method.max_seatings // chains.num_chains, 1)
        return 1 << (chains.planned // (most + 1)).bit_length()


def _finished(chains: Chains, tree: ContextTree) -> LanguageFit:
    kernel, ((draws, levels),) = chains.kernel, chains.kept
    fields: Any = *draws, levels, kernel.method, chains.state, chains.keys, kernel.data.status
    fields += chains.num_sweeps, chains.thin, chains.stride
    return LanguageFit(kernel.model, tree, *fields)
