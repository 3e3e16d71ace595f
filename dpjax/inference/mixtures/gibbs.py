"""A mixture's Markov chain: some moves, made in turn."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.pytree import require, require_size
from dpjax.core.status import Status, flag
from dpjax.core.threefry import unrolled
from dpjax.data.rows import Rows
from dpjax.inference.mixtures.method import Info, Method
from dpjax.inference.mixtures.starting import first_state
from dpjax.mixture import Mixture
from dpjax.moves.augmentation import augmented, is_augmented, whole_model
from dpjax.moves.base import Move, MoveInfo, pooled
from dpjax.moves.defaults import FEW_ROWS
from dpjax.moves.gradient.joint import Joint
from dpjax.moves.missing import with_whole_rows
from dpjax.moves.seeding import least_capacity
from dpjax.moves.state import Acceptances, ChainState
from dpjax.weights.base import UrnState


class Gibbs(Method):
    """A Markov chain on labels, atoms, weights and hyperparameters."""

    def _moves(self, model: Mixture, rows: Rows) -> tuple[Move, ...]:
        raise NotImplementedError

    def _leading_moves(self, model: Mixture) -> tuple[Move, ...]:
        """Those that decide what the chain needs, whatever the rows."""
        raise NotImplementedError

    @property
    def _is_sequential(self) -> bool:
        """Whether a sweep takes the rows one at a time."""
        raise NotImplementedError

    def _require_support(self, model: Mixture) -> None:
        super()._require_support(model)
        whole = whole_model(model)
        for move in self._leading_moves(whole):
            require(move.requirements_on(whole))

    def _prepared(self, model: Mixture, num_rows: int) -> Self:
        method = super()._prepared(model, num_rows)
        if self.capacity is not None:
            require_size("capacity", self.capacity, low=least_capacity(model.weights))
        return method

    def _capacity_wanted(self, model: Mixture, num_rows: int) -> int:
        model = whole_model(model)
        return max(move.capacity(model, num_rows) for move in self._leading_moves(model))

    def _tolerance(self, model: Mixture, num_rows: int) -> float:
        model = whole_model(model)
        return max(move.tolerance(model, num_rows) for move in self._leading_moves(model))

    def _thin(self, model: Mixture, num_rows: int) -> int:
        model = whole_model(model)
        return max(move.thin(model, num_rows) for move in self._leading_moves(model))

    def _start(self, key: Array, model: Mixture, rows: Rows) -> ChainState:
        assert self.capacity is not None
        first = self._moves(model, rows)[0]
        state = first_state(key, first, model, rows, self.capacity, self._is_sequential)
        return self._counting(state, model, rows)

    def _counting(self, state: ChainState, model: Mixture, rows: Rows) -> ChainState:
        """Chains' state, ready to tune these moves and count their proposals; afresh, if new."""
        moves = self._moves(model, rows)
        if state._tuning is None and any(move._is_tuned for move in moves):
            blank = Joint.of(model.components, rows, None).tuning
            state = state.replace(
                _tuning=jax.tree.map(
                    lambda leaf: jnp.broadcast_to(leaf, state.sweep.shape + leaf.shape), blank
                )
            )
        names = _names(moves)
        if state._acceptances is not None and state._acceptances.names == names:
            return state
        counts = jnp.zeros((*state.sweep.shape, len(names), 2), float)
        return state.replace(_acceptances=Acceptances(counts, names))

    def _step(self, key: Array, state: ChainState, model: Mixture, rows: Rows) -> tuple[Any, Info]:
        moves = self._moves(model, rows)
        fill_key, *keys = jax.random.split(unrolled(key), 1 + len(moves))
        state, model, rows = with_whole_rows(fill_key, state, model, rows)
        # A row that has no label yet could not be completed.
        is_gradual = any(move._is_gradual for move in moves) and not is_augmented(model)
        whole, completed, reports = whole_model(model), None, []
        share = _share_admitted(state, len(rows)) if is_gradual else 1.0
        for key, move in zip(keys, moves, strict=True):
            data, part = rows, model
            if move._sees_gaps or not is_augmented(model):
                completed = None
            else:
                if completed is None:
                    state, completed = augmented(jax.random.fold_in(key, 2**31), state, model, rows)
                data, part = completed, whole
            if is_gradual:
                # A row joins the chain when it is first assigned.
                admitted = rows.mask & (_scatter(len(rows)) <= share)
                data = rows.replace(mask=state.labels >= 0 if "labels" in move.reads else admitted)
            # The values that went into completing the rows are none of the move's business.
            values, held = (
                state.component_values,
                model.components.priors.keys() - part.components.priors,
            )
            own = {name: value for name, value in values.items() if name not in held}
            with jax.named_scope(type(move).__name__):
                state, report = _made(move, key, state.replace(component_values=own), part, data)
            state = state.replace(component_values=values | state.component_values)
            reports.append(report)

        counts, overflows = jnp.split(jnp.stack(reports), [2], axis=1)
        if (old := state._acceptances) is not None and old.names == _names(moves):
            counts = old.counts + jnp.where(state.sweep < state.num_warmup, 0, counts)
            state = state.replace(_acceptances=old.replace(counts=counts))
        is_nan = jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(state.atoms)]).any()
        status = state.status | flag(is_nan, Status.NUMERICAL)
        overflow = jnp.where(share < 1, 0, overflows.max()).astype(jnp.int32)
        info = Info(jnp.sum(state.sizes > 0), overflow)
        return state.replace(sweep=state.sweep + 1, status=status), info


def _made(
    move: Move, key: Array, state: ChainState, model: Mixture, data: Rows
) -> tuple[ChainState, Array]:
    """The state after a move, if it is due, and its `MoveInfo` as a vector."""

    def step(old: tuple[ChainState, Array]) -> tuple[ChainState, Array]:
        result = move.step(key, old[0], model, data)
        _require_result(move, old[0], result)
        return result[0], jnp.stack([real(each) for each in pooled(result[1])])

    nothing = state, jnp.zeros(len(MoveInfo._fields), float)
    return step(nothing) if move.every == 1 else when(state.sweep % move.every == 0, step, nothing)


def _require_result(move: Move, old: ChainState, result: Any) -> None:
    name = f"{type(move).__name__}.step"
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], MoveInfo):
        raise TypeError(f"{name} must return the state and a moves.MoveInfo(accepted, proposed)")
    before, after = (
        {jax.tree_util.keystr(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(each)}
        for each in (old, result[0])
    )
    if changed := sorted(before.items() ^ after.items()):
        place = changed[0][0]
        raise TypeError(
            f"{name} must keep the state's shapes, but state{place} went from "
            f"{before.get(place)} to {after.get(place)}"
        )


def _names(moves: tuple[Move, ...]) -> tuple[str, ...]:
    """Their classes' names, numbered from the second of a kind."""
    kinds = [type(move).__name__ for move in moves]
    ranks = [kinds[: place + 1].count(kind) for place, kind in enumerate(kinds)]
    return tuple(kind + f" {rank}" * (rank > 1) for kind, rank in zip(kinds, ranks, strict=True))


def _share_admitted(state: ChainState, num_rows: int) -> Array:
    """The share of the rows that a sweep sees. It rises to 1 over the first half of warm-up."""
    remaining = 1 - (2 * state.sweep + 1) / jnp.maximum(state.num_warmup, 1)
    return min(FEW_ROWS / num_rows, 1.0) ** jnp.maximum(remaining, 0)


def _scatter(count: int) -> np.ndarray:
    """Numbers in [0, 1) that spread evenly over any run of rows."""
    return np.arange(count) * (5**0.5 - 1) / 2 % 1


@jax.jit(static_argnums=3)
def grown(key: Array, state: ChainState, model: Mixture, capacity: int) -> ChainState:
    """The state at a higher truncation level."""
    components, last = model.components.given(state.component_values), state.capacity - 1
    fresh = jax.vmap(components.sample_atom)(jax.random.split(key, capacity - state.capacity))
    atoms = jax.tree.map(lambda *parts: jnp.concatenate(parts), state.atoms, fresh)
    weights, swapped = model.weights.grown(state.weights, capacity), np.arange(capacity)
    swapped[[last, -1]] = capacity - 1, last
    if isinstance(weights, UrnState):
        # A cluster that stayed last would count as overflow at every level.
        return state.replace(
            atoms=atoms, weights=weights.replace(log_weights=weights.log_weights[swapped])
        )
    # Otherwise the last component has whatever the others leave, so its rows must follow it.
    return state.replace(
        labels=jnp.where(state.labels == last, capacity - 1, state.labels),
        atoms=jax.tree.map(lambda leaf: leaf[swapped], atoms),
        weights=weights,
    )
