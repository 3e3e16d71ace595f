"""A language model's predictive probabilities, given one seating of its context tree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.threefry import unrolled
from dpjax.core.variates import open_uniform
from dpjax.families.language.contexts import ContextTree, count_visits, ranges
from dpjax.families.language.model import LanguageModel


class Counts(NamedTuple):
    """The tokens' levels, and the customers and tables [2, ...] of each pair and each node."""

    levels: Array
    pairs: Array
    nodes: Array


class Cuts(NamedTuple):
    """The tokens of the nodes whose edges some contexts end inside, once for each such context.

    Attributes:
        nodes, depths: the node below the cut, and the length of the context.
        fronts, pair_fronts: where the cut's entries begin, and those of its pair.
    """

    tokens: np.ndarray
    nodes: np.ndarray
    depths: np.ndarray
    fronts: np.ndarray
    pair_fronts: np.ndarray


class Queries(NamedTuple):
    """Words to score, each after a context that `ContextTree.locate` has found.

    Attributes:
        pairs: the word's deepest pair, or -1.
        fronts, pair_fronts: the context's place among the cuts, and the word's; -1 if it has none.
    """

    nodes: np.ndarray
    depths: np.ndarray
    pairs: np.ndarray
    fronts: np.ndarray
    pair_fronts: np.ndarray


def ask(
    tree: ContextTree, nodes: np.ndarray, depths: np.ndarray, words: np.ndarray
) -> tuple[Queries, Cuts]:
    """What `log_predictive` needs, padded to one of a few sizes so that it seldom compiles."""
    pairs, starts = tree.deepest_pairs(nodes, words), tree.nodes.pair_starts
    inside = np.flatnonzero(depths < tree.nodes.depths[nodes])
    codes = nodes[inside] * (depths.max() + 1) + depths[inside]
    _, examples, cut_of = np.unique(codes, return_index=True, return_inverse=True)
    below, lengths = nodes[inside[examples]], depths[inside[examples]]
    sizes, widths = tree.nodes.sizes[below], starts[below + 1] - starts[below]
    count_visits(0, sizes.sum())
    cut_pairs = ranges(starts[below], widths)
    pair_sizes = tree.pairs.sizes[cut_pairs]
    cut_fronts, cut_pair_fronts = sizes.cumsum() - sizes, pair_sizes.cumsum() - pair_sizes
    cuts = (
        ranges(tree.pairs.firsts[cut_pairs], pair_sizes),
        *(np.repeat(each, sizes) for each in (below, lengths, cut_fronts)),
        np.repeat(cut_pair_fronts, pair_sizes),
    )
    fronts, pair_fronts = np.full((2, len(nodes)), -1)
    fronts[inside] = cut_fronts[cut_of]
    offsets = pairs[inside] - starts[nodes[inside]]
    seen = offsets >= 0
    pair_fronts[inside[seen]] = cut_pair_fronts[
        ((widths.cumsum() - widths)[cut_of] + offsets)[seen]
    ]
    return Queries(*_padded((nodes, depths, pairs, fronts, pair_fronts))), Cuts(*_padded(cuts))


@jax.jit
def count(tree: ContextTree, levels: Array) -> Counts:
    """The counts of a seating."""
    choices, pairs = tree.choices, tree.pairs
    rise = jnp.arange(len(choices.tokens)) - (choices.starts[:-1] + levels)[choices.tokens]
    ones, zeros = jnp.ones_like(pairs.nodes), jnp.zeros_like(tree.nodes.sizes)
    by_pair = [ones.at[choices.pairs].add(present) for present in (rise >= 0, rise > 0)]
    by_node = [zeros.at[pairs.nodes].add(each) for each in by_pair]
    return Counts(levels, jnp.stack(by_pair), jnp.stack(by_node))


@jax.jit
def log_predictive(
    key: Array,
    model: LanguageModel,
    tree: ContextTree,
    counts: Counts,
    queries: Queries,
    cuts: Cuts,
) -> Array:
    """Each query's log probability, for a model whose hyperparameters are numbers.

    The key fragments the tables of a cut edge. It does so the same way whatever else is asked.
    """
    fine = _fragment(unrolled(key), model, tree, counts.levels, cuts)
    cut, cut_pair = (
        jnp.zeros_like(fine).at[fronts].add(fine, mode="drop", wrap_negative_indices=False)
        for fronts in (cuts.fronts, cuts.pair_fronts)
    )
    parents, depths = tree.nodes.parents, tree.nodes.depths

    def back_off(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        """Add what one context gives the word, and go to its parent."""
        node, depth, pair, log_found, log_passed = carry
        here, parent = (pair >= 0) & (tree.pairs.nodes[pair] == node), parents[node]
        (customers, tables), (all_customers, all_tables) = (
            counts.pairs[:, pair],
            counts.nodes[:, node],
        )
        # The context at a cut has its node's tables, and their fragments for customers.
        is_cut = depth < depths[node]
        customers = jnp.where(is_cut, cut_pair[queries.pair_fronts], customers)
        all_customers = jnp.where(is_cut, cut[queries.fronts], all_customers)
        above = jnp.where(parent < 0, -1, depths[parent])
        log_concentration, log_discount = model._edges(above, depth)
        log_share = log_passed - jnp.log(jnp.exp(log_concentration) + all_customers)
        log_own = log_share + jnp.log(customers - tables - jnp.expm1(log_discount) * tables)
        log_rest = log_share + jnp.logaddexp(
            log_concentration, log_discount + jnp.log(real(all_tables))
        )
        return (
            jnp.where(node < 0, node, parent),
            above,
            jnp.where(here, tree.pairs.parents[pair], pair),
            jnp.where(here, jnp.logaddexp(log_found, log_own), log_found),
            jnp.where(node < 0, log_passed, log_rest),
        )

    certain = jnp.zeros(len(queries.nodes))
    start: Any = queries.nodes, queries.depths, queries.pairs, certain - jnp.inf, certain
    *_, log_found, log_passed = lax.while_loop(lambda carry: carry[0].max() >= 0, back_off, start)
    return jnp.logaddexp(log_found, log_passed - jnp.log(real(model.vocabulary_size)))


def _fragment(
    key: Array, model: LanguageModel, tree: ContextTree, levels: Array, cuts: Cuts
) -> Array:
    """Whether each token opens a table just below its cut, given the seating of the whole edge.

    With discounts d above the cut and e below, a customer who joins one of t tables has the weight
    c - d e t. Of that, e (f - d t) is for opening a new fragment beside the f there are.
    """
    nodes = tree.nodes
    upper = model._edges(nodes.depths[nodes.parents[cuts.nodes]], cuts.depths).log_discount
    lower = model._edges(cuts.depths, nodes.depths[cuts.nodes]).log_discount
    uniforms = jax.vmap(lambda token: open_uniform(jax.random.fold_in(key, token), ()))(cuts.tokens)
    first = cuts.pair_fronts == jnp.arange(len(cuts.tokens))
    rise = jnp.where(first, 1, nodes.levels[cuts.nodes] - levels[cuts.tokens])

    def seat(so_far: Array, entry: tuple[Array, ...]) -> tuple[Array, Array]:
        first, rise, uniform, discount, upper_rest, whole_rest = entry
        joiners, splinters, tables = jnp.where(first, 0, so_far)
        apart = uniform * (joiners + whole_rest * tables) < discount * (
            splinters + upper_rest * tables
        )
        change = jnp.stack([rise == 0, (rise == 0) & apart, rise > 0]).astype(jnp.int32)
        return jnp.stack([joiners, splinters, tables]) + change, change[1] + change[2]

    entries = first, rise, uniforms, jnp.exp(lower), -jnp.expm1(upper), -jnp.expm1(upper + lower)
    return lax.scan(seat, jnp.zeros(3, jnp.int32), entries)[1]


def _padded(columns: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    """As int32, with -1 added up to a power of two, or of eight for short ones."""
    size = len(columns[0])
    wanted = next((each for each in (512, 4096) if size <= each), 1 << (size - 1).bit_length())
    return [
        np.pad(each, (0, wanted - size), constant_values=-1).astype(np.int32) for each in columns
    ]
