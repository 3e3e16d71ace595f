"""`infer` and `extend` for the language models."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.progress import progress_bar
from dpjax.core.pytree import is_concrete, stacked
from dpjax.core.status import checked
from dpjax.inference.fitting import Options, extend_fit, fit_model
from dpjax.inference.language.franchise import (
    SETTLING_SWEEPS,
    Franchise,
    FranchiseState,
    Restaurants,
    advance,
    unseated,
)
from dpjax.models.language.model import LanguageModel
from dpjax.posterior.diagnostics import ConvergenceWarning
from dpjax.posterior.language import LanguageFit

Run = tuple[Restaurants, Any, Any]
"""The chains' last states, their draws of the settings and tables, and their kept seatings."""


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
    skipped = SETTLING_SWEEPS + num_warmup
    plan = range(0, skipped), range(num_draws), thin, stride
    if is_concrete(key, model, start):
        run = _run(keys, start, model, [start.chain] * num_chains, *plan, options.progress)
    else:
        run = jax.vmap(lambda key: _run_traced(key, start, model, *plan))(keys)
    state, (values, num_tables), levels = run
    sizes = skipped + num_draws * thin, thin, stride
    return _finished(
        LanguageFit(
            model, tree, values, num_tables, levels, method, state, keys, start.status, *sizes
        )
    )


@extend_fit.register(LanguageFit)
def _extend(fit: LanguageFit, num_draws: int, progress: bool | None) -> LanguageFit:
    if not is_concrete(fit) or np.ndim(fit.status):
        raise ValueError("extend takes one language fit, outside jit and vmap")
    (num_chains, done), last = fit.num_tables.shape, jax.device_get(fit.state)
    stride = _stride(fit.method, num_chains, done + num_draws)
    chains = [jax.tree.map(lambda leaf, i=i: leaf[i], last) for i in range(num_chains)]
    plan = range(fit.num_sweeps, fit.num_sweeps), range(done, done + num_draws), fit.thin, stride
    state, *new = _run(fit.keys, unseated(fit.model, fit.tree), fit.model, chains, *plan, progress)
    step = stride // fit.stride
    old = [(fit.values, fit.num_tables), np.asarray(fit.levels)[:, step - 1 :: step]]
    (values, num_tables), levels = jax.device_put(
        jax.tree.map(lambda *parts: np.concatenate(parts, 1), old, new)
    )
    fit = fit.replace(values=values, num_tables=num_tables, levels=levels, state=state)
    return _finished(fit.replace(num_sweeps=fit.num_sweeps + num_draws * fit.thin, stride=stride))


def _stride(method: Franchise, num_chains: int, num_draws: int) -> int:
    """The least power of two that keeps few enough seatings, so `extend` need only drop some."""
    return 1 << (num_draws // (max(method.max_seatings // num_chains, 1) + 1)).bit_length()


def _run(
    keys: Array,
    start: FranchiseState,
    model: LanguageModel,
    chains: list[Restaurants],
    warmup: range,
    draws: range,
    thin: int,
    stride: int,
    progress: bool | None,
) -> Run:
    """Each chain on a thread: the sweeps numbered `warmup`, then the draws numbered `draws`."""
    # Threads do not inherit JAX's settings, so they get a program that is already compiled.
    zero, each_key, model = np.int32(0), list(keys), jax.device_put(model)
    program = advance.lower(each_key[0], start, model, zero, zero).compile()
    chains, kept = jax.device_put(chains), []
    levels = np.zeros((len(chains), draws.stop // stride, len(start.layout.starts) - 1), np.int16)
    total = len(warmup) + len(draws) * thin
    with ThreadPoolExecutor() as pool, progress_bar(total, "sweeps", progress) as bar:

        def advanced(first: int, count: int) -> list[Restaurants]:
            def one(key: Array, chain: Restaurants) -> Restaurants:
                numbers = np.int32(first), np.int32(count)
                return jax.block_until_ready(
                    program(key, start.replace(chain=chain), model, *numbers)
                )

            new = list(pool.map(one, each_key, chains))
            bar.update(count)
            return new

        size = max(2**20 // levels.shape[-1], 1)
        for first in warmup[::size]:
            chains = advanced(first, min(size, warmup.stop - first))
        for index, draw in enumerate(draws):
            chains = advanced(warmup.stop + index * thin, thin)
            on_host = jax.tree.map(np.asarray, chains)
            kept.append(stacked([_record(chain) for chain in on_host], 0))
            if (draw + 1) % stride == 0:
                levels[:, draw // stride] = [chain.seating.levels for chain in on_host]
    return jax.device_put(
        (stacked(chains, 0), stacked(kept, 1), levels[:, draws.start // stride :])
    )


def _run_traced(
    key: Array,
    start: FranchiseState,
    model: LanguageModel,
    warmup: range,
    draws: range,
    thin: int,
    stride: int,
) -> Run:
    """One chain, with the warm-up as part of the first draw so that the sweep compiles once."""

    def draw(carry: tuple[Restaurants, Array], index: Array) -> tuple[Any, Any]:
        first = jnp.where(index == 0, warmup.start, warmup.stop + index * thin)
        count = warmup.stop + (index + 1) * thin - first
        chain = advance(key, start.replace(chain=carry[0]), model, first, count)
        levels = (
            carry[1].at[index // stride].set(chain.seating.levels.astype(jnp.int16), mode="drop")
        )
        return (chain, levels), _record(chain)

    blank = jnp.zeros((len(draws) // stride, len(start.chain.seating.levels)), jnp.int16)
    (chain, levels), kept = lax.scan(
        draw, (start.chain, blank), jnp.arange(len(draws), dtype=np.int32)
    )
    return chain, kept, levels


def _record(chain: Restaurants) -> Any:
    return chain.values, chain.seating.tables.sum(dtype=np.int32)


def _finished(fit: LanguageFit) -> LanguageFit:
    if is_concrete(checked(fit)) and (trouble := fit.diagnostics().trouble):
        warnings.warn(trouble, ConvergenceWarning, stacklevel=5)
    return fit
