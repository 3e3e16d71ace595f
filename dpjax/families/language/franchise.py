"""Gibbs sampling for the language models: the seating, then the discounts and concentrations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, register, require_size, static
from dpjax.core.status import flag_invalid
from dpjax.core.threefry import unrolled
from dpjax.distributions.learnable import Values
from dpjax.families.language.contexts import ContextTree
from dpjax.families.language.kinds import NodeKinds, log_factors, sort_into_kinds
from dpjax.families.language.model import LanguageModel
from dpjax.families.language.reseating import ChoiceLayout, TokenSeating, draw_followers, reseat

SETTLING_SWEEPS = 3
"""The first sweeps hold the hyperparameters, as one table a pair would shrink the discounts."""


@register
class Restaurants(NamedTuple):
    """What a sweep changes: the seating, and the learned hyperparameters by name."""

    seating: TokenSeating
    values: Values


class FranchiseState(Pytree):
    """A chain's state, with the parts of the context tree that a sweep reads."""

    chain: Restaurants
    layout: ChoiceLayout
    node_kinds: NodeKinds
    status: Array

    @property
    def census(self) -> NodeKinds:
        """`node_kinds`, under its name in version 0.1."""
        return self.node_kinds

    @property
    def values(self) -> Values:
        """The learned hyperparameters, by name."""
        return self.chain.values


@register
class FranchiseInfo(NamedTuple):
    """What a sweep reports: the tables in all the tree's nodes."""

    num_tables: Array


class Franchise(Pytree):
    """The Gibbs sampler of `NGram` and `SequenceMemoizer`.

    Args:
        max_seatings: the most draws, over all chains, whose seatings `infer` keeps to predict with.
            Each chain keeps at least one.
    """

    max_seatings: int = static(default=32)

    def __post_init__(self) -> None:
        self._assign(max_seatings=require_size("max_seatings", self.max_seatings))

    def init(self, key: Array, model: LanguageModel, tree: ContextTree) -> FranchiseState:
        """A starting state, for the tree `model.index(y)`."""
        if not isinstance(model, LanguageModel) or not isinstance(tree, ContextTree):
            raise TypeError("Franchise takes an NGram or SequenceMemoizer, and its model.index(y)")
        state = unseated(model, tree)
        return state.replace(chain=advance(key, state, model, 0, SETTLING_SWEEPS))

    def step(
        self, key: Array, state: FranchiseState, model: LanguageModel
    ) -> tuple[FranchiseState, FranchiseInfo]:
        """One sweep: the new state, and its diagnostics."""
        chain = advance(key, state, model, SETTLING_SWEEPS, 1)
        return state.replace(chain=chain), FranchiseInfo(chain.seating.tables.sum())


def unseated(model: LanguageModel, tree: ContextTree) -> FranchiseState:
    """The state before any sweep."""
    tree = jax.device_get(tree)
    arrays = jax.tree.map(
        lambda leaf: leaf.astype(np.int32), (_fewest_tables(tree), *_arrange(tree))
    )
    seating, layout, node_kinds = jax.device_put(arrays)
    values, status = _begin(model)
    return FranchiseState(Restaurants(seating, values), layout, node_kinds, status)


@jax.jit
def advance(
    key: Array, state: FranchiseState, model: LanguageModel, first: int, count: int
) -> Restaurants:
    """`count` sweeps, numbered from `first`. A sweep's key follows from its number."""

    def turn(number: Array, chain: Restaurants) -> Restaurants:
        sweep_key = jax.random.fold_in(unrolled(key), number)
        return sweep(sweep_key, state.replace(chain=chain), model, number)

    return lax.fori_loop(first, first + count, turn, state.chain)


def _fewest_tables(tree: ContextTree) -> TokenSeating:
    """The seating with one table a pair."""
    nodes = tree.nodes
    tables, is_leaf = np.diff(nodes.pair_starts), np.diff(nodes.child_starts) == 0
    sent_up = np.bincount(nodes.parents[1:], tables[1:], len(tables))
    customers = np.where(is_leaf, nodes.sizes, sent_up)
    return TokenSeating._make((np.diff(tree.choices.starts) - 1, customers, tables))


def _arrange(tree: ContextTree) -> tuple[ChoiceLayout, NodeKinds]:
    nodes, choices = tree.nodes, tree.choices
    node_kinds, kinds = sort_into_kinds(nodes)
    owners = tree.pairs.nodes[choices.pairs]
    queue = np.argsort(nodes.levels[owners], stable=True)
    places = np.empty_like(queue)
    places[queue] = np.arange(len(queue))
    fronts = places - (choices.tokens - tree.pairs.firsts[choices.pairs] - 1)
    queued = choices.tokens[queue], nodes.levels[owners[queue]]
    layout = ChoiceLayout._make((choices.starts, owners, kinds[owners], places, fronts, *queued))
    return layout, node_kinds


def sweep(key: Array, state: FranchiseState, model: LanguageModel, number: Array) -> Restaurants:
    follower_key, value_key, seat_key = jax.random.split(key, 3)
    (seating, old), layout, node_kinds = state.chain, state.layout, state.node_kinds
    edges = model.given(old)._edges(node_kinds.above, node_kinds.depths)
    followers, by_kind = draw_followers(follower_key, seating.levels, layout, edges)

    def learn() -> Values:
        terms = log_factors(node_kinds, seating, by_kind)
        # Differences are summed, because the whole is too large for float32 to resolve them.
        current = terms(edges)
        return model.update_values(
            value_key,
            old,
            lambda new: jnp.sum(terms(new._edges(node_kinds.above, node_kinds.depths)) - current),
        )

    values = lax.cond(number >= SETTLING_SWEEPS, learn, lambda: old)
    edges, base = (
        model.given(values)._edges(node_kinds.above, node_kinds.depths),
        1 / model.vocabulary_size,
    )
    return Restaurants(reseat(seat_key, seating, followers, layout, edges, base), values)


@jax.jit
def _begin(model: LanguageModel) -> tuple[Values, Array]:
    return jax.tree.map(real, model.central_values()), flag_invalid(model)
