"""What `infer` and `extend` do with a language model."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.pytree import is_concrete, on_device, stacked
from dpjax.inference.driver import Chains, Threaded, joined, one_chain
from dpjax.inference.fitting import Options, extend_fit, fit_model
from dpjax.inference.language.franchise import (
    SETTLING_SWEEPS,
    Franchise,
    FranchiseState,
    Restaurants,
    advance,
    unseated,
)
from dpjax.models.language.contexts import ContextTree
from dpjax.models.language.model import LanguageModel
from dpjax.posterior.language import LanguageFit


@fit_model.register(LanguageModel)
def _fit(model: LanguageModel, key: Array, y: Any, x: Any, options: Options) -> LanguageFit:
    if x is not None or options.mask is not None:
        raise ValueError("a language model takes no x or mask; pass sequences of any lengths as y")
    method = Franchise() if options.method in (None, "collapsed") else options.method
    if not isinstance(method, Franchise):
        raise ValueError(f"a language model's method is inference.Franchise(); got {method!r}")
    num_chains, num_warmup, num_draws, thin = options.sizes(4, 200, 500)
    tree, keys = model.index(y), jax.random.split(key, num_chains)
    start, stride = unseated(model, tree), _stride(method, num_chains, num_draws)
    state = jax.tree.map(lambda leaf: _repeated(leaf, num_chains), start.chain)
    chains = _Chains(model, start, keys, state, stride)
    chains.run(SETTLING_SWEEPS + num_warmup, num_draws, thin, options.progress)
    return chains.finished(tree, method, thin)


@extend_fit.register(LanguageFit)
def _extend(fit: LanguageFit, num_draws: int, progress: bool | None) -> LanguageFit:
    if not is_concrete(fit) or np.ndim(fit.status):
        raise ValueError("extend takes one language fit, outside jit and vmap")
    num_chains, made = fit.num_tables.shape
    stride = _stride(fit.method, num_chains, made + num_draws)
    start, step = unseated(fit.model, fit.tree), stride // fit.stride
    chains = _Chains(fit.model, start, fit.keys, fit.state, stride, fit.num_sweeps, made)
    chains.pieces = [(fit.values, fit.num_tables, np.asarray(fit.levels)[:, step - 1 :: step])]
    chains.run(0, num_draws, fit.thin, progress)
    return chains.finished(fit.tree, fit.method, fit.thin)


def _stride(method: Franchise, num_chains: int, num_draws: int) -> int:
    """The least power of two that keeps few enough seatings, so `extend` need only drop some."""
    return 1 << (num_draws // (max(method.max_seatings // num_chains, 1) + 1)).bit_length()


def _repeated(leaf: Any, count: int) -> Any:
    xp: Any = np if is_concrete(leaf) else jnp
    return xp.stack([leaf] * count)


@dataclasses.dataclass
class _Chains(Chains):
    """Chains in progress.

    Attributes:
        start: what all the chains share.
        pieces: the settings and the number of tables of each draw, and every `stride`-th seating.
    """

    model: LanguageModel
    start: FranchiseState
    keys: Array
    state: Restaurants
    stride: int
    num_sweeps: int = 0
    num_draws: int = 0
    pieces: list[Any] = dataclasses.field(default_factory=list)

    def finished(self, tree: ContextTree, method: Franchise, thin: int) -> LanguageFit:
        draws, state = on_device((joined(self.pieces), self.state))
        fields: Any = *draws, method, state, self.keys, self.start.status
        fields += self.num_sweeps, thin, self.stride
        return LanguageFit(self.model, tree, *fields)

    def _chunk_size(self) -> int:
        return max(2**20 // self.state.seating.levels.shape[-1], 1)

    def _draws_at_once(self) -> int:
        return self.stride - self.num_draws % self.stride

    def _warm_up(self, count: int) -> None:
        self._chunk(1, count)

    @functools.cached_property
    def _threads(self) -> Threaded:
        return Threaded(advance, self.keys[0], self.start, self.model, np.int32(0), np.int32(0))

    def _advanced(self, count: int, thin: int) -> tuple[Restaurants, Any]:
        threads, last = self._threads, jax.device_get(self.state)
        firsts = self.num_sweeps + thin * np.arange(count, dtype=np.int32)
        model, self.num_sweeps = jax.device_put(self.model), self.num_sweeps + count * thin

        def run(start: tuple[Array, Restaurants]) -> Any:
            (key, chain), records = start, []
            for first in firsts:
                state = self.start.replace(chain=chain)
                chain = threads.program(key, state, model, first, np.int32(thin))
                records.append(_record(jax.tree.map(np.asarray, chain)))
            return chain, stacked(records)

        starts = [(key, jax.device_put(one_chain(last, i))) for i, key in enumerate(self.keys)]
        return stacked(threads.map(run, starts))

    def _keep(self, piece: Any) -> None:
        self.num_draws += piece[1].shape[1]
        levels = self.state.seating.levels[:, None].astype(np.int16)
        self.pieces.append((*piece, levels[:, : int(self.num_draws % self.stride == 0)]))

    def _run_traced(self, num_warmup: int, num_draws: int, thin: int) -> None:
        def run(key: Array, chain: Restaurants) -> Any:
            def draw(carry: tuple[Restaurants, Array], index: Array) -> tuple[Any, Any]:
                first = jnp.where(index == 0, 0, num_warmup + index * thin)
                count = num_warmup + (index + 1) * thin - first
                chain = advance(key, self.start.replace(chain=carry[0]), self.model, first, count)
                levels = chain.seating.levels.astype(jnp.int16)
                kept = carry[1].at[index // self.stride].set(levels, mode="drop")
                return (chain, kept), _record(chain)

            blank = jnp.zeros((num_draws // self.stride, len(chain.seating.levels)), jnp.int16)
            indices = jnp.arange(num_draws, dtype=np.int32)
            (chain, kept), records = lax.scan(draw, (chain, blank), indices)
            return chain, (*records, kept)

        self.state, piece = jax.vmap(run)(self.keys, self.state)
        self.pieces, self.num_sweeps = [piece], num_warmup + num_draws * thin


def _record(chain: Restaurants) -> Any:
    return chain.values, chain.seating.tables.sum(dtype=np.int32)
