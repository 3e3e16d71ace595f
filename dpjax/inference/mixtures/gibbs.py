"""The sweep that every Markov chain here shares. Methods differ only in how they seat rows.

A sweep seats the rows, perhaps splits or merges a cluster with the atoms and weights integrated
out, and then draws weights, atoms and learned settings. So every state is a whole posterior draw.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components import Conjugate
from dpjax.core.lanes import when
from dpjax.core.numerics import epsilon
from dpjax.core.problems import Option, Problem
from dpjax.core.pytree import require_size, static
from dpjax.core.status import Status, flag
from dpjax.core.threefry import unrolled
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.inference.mixtures.method import Info, Method
from dpjax.inference.mixtures.seeding import MOST_SEEDS, seed_labels, seed_values
from dpjax.inference.mixtures.split_merge import split_or_merge
from dpjax.mixture import Latent, Mixture
from dpjax.weights import Urn
from dpjax.weights.base import Integrable

FEW_ROWS = 200
"""Up to here, moving one row at a time is quick and crosses between modes unaided."""

_FLOAT32_ROWS = 50_000


class ChainState(Latent):
    """A chain's current draw, with the count of sweeps made and of those that are warm-up."""

    sweep: Array
    num_warmup: Array

    @classmethod
    def at(cls, latent: Latent) -> Self:
        return cls(**vars(latent), sweep=jnp.int32(0), num_warmup=jnp.int32(0))

    @property
    def capacity(self) -> int:
        return jax.tree.leaves(self.atoms)[0].shape[self.sweep.ndim]


class Gibbs(Method):
    """A Markov chain on labels, atoms, weights and learned settings.

    Args:
        split_merge_every: the sweeps between split-merge moves, or 0 for none. The default is 4
            for conjugate components on over 200 rows; on fewer, 1 if they have over two columns.
            In float32 the move's acceptance ratio is too coarse beyond 50,000 rows, so there it is
            made only during `infer`'s warm-up.
    """

    split_merge_every: int | None = static(default=None)

    def __post_init__(self) -> None:
        if self.split_merge_every is not None:
            require_size("split_merge_every", self.split_merge_every, low=0)
        super().__post_init__()

    def _require_support(self, model: Mixture) -> None:
        super()._require_support(model)
        if self.split_merge_every and not splits(model):
            raise ValueError(
                "split-merge moves need urn weights and conjugate components; "
                "SpatialGamma weights serve too"
            )

    def _prepared(self, model: Mixture, num_rows: int) -> Self:
        method = super()._prepared(model, num_rows)
        if self.capacity is not None:
            require_size("capacity", self.capacity, low=model.weights._fewest_slots())
        return method

    def _integrable(self, model: Mixture) -> Integrable:
        if not isinstance(model.weights, Integrable):
            raise ValueError(
                Problem(
                    f"{type(self).__name__} needs urn weights or SpatialGamma",
                    "use ",
                    Option("method", "blocked"),
                )
            )
        return model.weights

    def _seat(
        self, key: Array, state: ChainState, model: Mixture, rows: Rows
    ) -> tuple[ChainState, Array]:
        """The state with new labels, and the step's `overflow`."""
        raise NotImplementedError

    def _start(self, key: Array, model: Mixture, rows: Rows) -> ChainState:
        """Labels from seeds, and atoms that mean nothing until they are first updated."""
        assert self.capacity is not None
        values = model.components.central_values()
        atom = jax.eval_shape(model.components.given(values).sample_atom, key)
        atoms = jax.tree.map(lambda leaf: jnp.zeros((self.capacity, *leaf.shape), leaf.dtype), atom)
        labels = seed_labels(open_uniform(key, (min(self.capacity // 2, MOST_SEEDS),)), rows)
        values, labels = seed_values(
            jax.random.fold_in(key, 2), model.components, values, rows, labels
        )
        labels = model.weights._first_labels(labels, rows.x, self.capacity)
        weights = model.weights.start(jax.random.fold_in(key, 1), labels, rows.x, self.capacity)
        return ChainState.at(Latent(labels, atoms, weights, values, jnp.int32(0)))

    def _step(self, key: Array, state: ChainState, model: Mixture, rows: Rows) -> tuple[Any, Info]:
        seat_key, split_key, refresh_key = jax.random.split(unrolled(key), 3)
        state, rows = completed(jax.random.fold_in(unrolled(key), 3), state, model, rows)
        state, overflow = self._seat(seat_key, state, model, rows)
        every = self.split_merge_every
        if every := _default_splits(model, rows) if every is None else every:
            due = state.sweep % every == 0
            if epsilon() > 1e-10:
                due &= (rows.count <= _FLOAT32_ROWS) | (state.sweep < state.num_warmup)
            state = when(due, lambda old: split_or_merge(split_key, old, model, rows), state)
        state = refresh(refresh_key, state, model, rows)
        finite = jnp.all(
            jnp.array([~jnp.isnan(leaf).any() for leaf in jax.tree.leaves(state.atoms)])
        )
        state = state.replace(
            sweep=state.sweep + 1, status=state.status | flag(~finite, Status.NUMERICAL)
        )
        return state, Info(
            jnp.sum(cluster_sizes(state.labels, state.capacity) > 0), overflow.astype(jnp.int32)
        )


def _default_splits(model: Mixture, rows: Rows) -> int:
    """The sweeps between split-merge moves, or 0."""
    if not splits(model):
        return 0
    if len(rows) > FEW_ROWS or not integrates_out(model):
        return 4
    # In many columns a lone row cannot start a cluster, however few the rows are.
    if math.prod(model.components.row_shape or ()) > 2:
        return 1
    return 0 if seats_quickly(model) else 4


def integrates_out(model: Mixture) -> bool:
    return isinstance(model.weights, Urn) and isinstance(model.components, Conjugate)


def splits(model: Mixture) -> bool:
    """Whether the partition's posterior is known well enough for split-merge moves."""
    return isinstance(model.weights, Integrable) and isinstance(model.components, Conjugate)


def seats_quickly(model: Any) -> bool:
    """Whether moving one row at a time is both possible and cheap."""
    return integrates_out(model) and model.components.quick_posterior


def completed(key: Array, state: ChainState, model: Mixture, rows: Rows) -> tuple[ChainState, Rows]:
    """With draws for the missing entries, if the components need whole rows."""
    values = state.component_values
    atoms, rows = model.components._completed(key, values, state.atoms, rows, state.labels)
    return state.replace(atoms=atoms), rows


def refresh(key: Array, state: ChainState, model: Mixture, rows: Rows) -> ChainState:
    """Update everything but the partition."""
    weight_key, atom_key = jax.random.split(key)
    sizes = cluster_sizes(state.labels, state.capacity)
    weights, order = model.weights.update(weight_key, state.weights, state.labels, sizes, rows.x)
    places = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
    labels, sizes = jnp.where(rows.mask, places[state.labels], -1), sizes[order]

    atoms = jax.tree.map(lambda leaf: leaf[order], state.atoms)
    values, atoms = model.components._update_all(
        atom_key, state.component_values, atoms, rows, labels, sizes
    )
    return state.replace(labels=labels, atoms=atoms, weights=weights, component_values=values)


@jax.jit(static_argnums=3)
def grown(key: Array, state: ChainState, model: Mixture, capacity: int) -> ChainState:
    """The state with more slots. The last slot stays last, since it holds the leftover mass."""
    components, last = model.components.given(state.component_values), state.capacity - 1
    fresh = jax.vmap(components.sample_atom)(jax.random.split(key, capacity - state.capacity))
    return state.replace(
        labels=jnp.where(state.labels == last, capacity - 1, state.labels),
        atoms=jax.tree.map(
            lambda old, new: jnp.concatenate([old[:-1], new, old[-1:]]), state.atoms, fresh
        ),
        weights=model.weights.grown(state.weights, capacity),
    )
