"""A chain's first state."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components.base import Conjugate, refresh_empty
from dpjax.components.subjects import summaries
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Latent, Mixture
from dpjax.moves.assignment import Assignment
from dpjax.moves.atoms import AtomUpdate
from dpjax.moves.augmentation import augment, is_augmented, whole_model, whole_rows
from dpjax.moves.base import Move, is_registered
from dpjax.moves.collapsed import assign_in_turn
from dpjax.moves.defaults import FEW_ROWS, collapses_quickly
from dpjax.moves.gradient.joint import is_program
from dpjax.moves.gradient.starting import first_program_state
from dpjax.moves.missing import with_whole_rows
from dpjax.moves.partitions import partition_prior
from dpjax.moves.seeding import MOST_SEEDS, possible_labels, seed_labels, seed_values
from dpjax.moves.state import ChainState
from dpjax.moves.weight_update import WeightUpdate

_PILOT_ROWS, _PILOT_SWEEPS, _PILOT_POWER = 512, 150, 1.2
_POOLED_SWEEPS, _FIRST_ATOMS = 16, 256


def first_state(
    key: Array, first: Move, model: Mixture, rows: Rows, capacity: int, is_sequential: bool
) -> ChainState:
    """A state with as much in it as the `first` move of a sweep reads."""
    if is_augmented(model):
        return _first_augmented(key, model, rows, capacity)
    if is_program(model.components):
        return first_program_state(key, model, rows, capacity)
    if is_sequential and "atoms" in first.integrates_out:
        return _seeded(key, model, rows, capacity)
    # A subsample would leave some x with no cluster in reach.
    if is_registered(possible_labels, model.weights):
        return _piloted(key, model, rows, rows, capacity)
    pick_key, pilot_key, *keys = jax.random.split(key, 6)
    few = rows.subsample(open_uniform(pick_key, (min(len(rows), _PILOT_ROWS),)))
    state = _piloted(pilot_key, model, few, rows, capacity)
    state = state.replace(labels=jnp.where(rows.mask, jnp.int32(0), -1))
    if "labels" in first.reads or "labels" not in first.redraws:
        state, model, rows = with_whole_rows(keys[0], state, model, rows)
        for key, move in zip(keys[1:], (Assignment(), WeightUpdate(), AtomUpdate()), strict=True):
            state, _ = move.step(key, state, model, rows)
    return state


def _first_augmented(key: Array, model: Mixture, rows: Rows, capacity: int) -> ChainState:
    """The start for rows that a model of one cluster has completed."""
    atom_key, pool_key, start_key, label_key = jax.random.split(key, 4)
    whole, values = whole_model(model), model.components.central_values()
    part = whole.components.given(whole.components.central_values())
    labels, read = jnp.where(rows.mask, jnp.int32(0), -1), whole_rows(model, rows)

    def turn(index: Any, carry: Any) -> Any:
        fill_key, update_key = jax.random.split(jax.random.fold_in(pool_key, index))
        values, y = augment(model.components, fill_key, carry[0], carry[1], rows, labels)
        return (
            values,
            part.update(update_key, carry[1], read.replace(y=y), labels, rows.count[None]),
            y,
        )

    atoms = jax.vmap(part.sample_atom)(atom_key[None])
    if model.components.shares_parameters:
        # Groups' effects would make up for an atom that lay far out, and then hold it there.
        atoms = jax.vmap(part.sample_atom)(jax.random.split(atom_key, _FIRST_ATOMS))
        best = jax.vmap(part.log_prior)(atoms).argmax()
        atoms = jax.tree.map(lambda leaf: leaf[best][None], atoms)
    start = values, atoms
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(turn, 0, start)[2])
    values, _, y = lax.fori_loop(0, _POOLED_SWEEPS, turn, (*start, blank))
    state = first_state(start_key, Assignment(), whole, read.replace(y=y), capacity, False)
    state, _ = Assignment().step(label_key, state, whole, read.replace(y=y))
    return state.replace(component_values=values | state.component_values)


def _seeded(key: Array, model: Mixture, rows: Rows, capacity: int) -> ChainState:
    """Labels from seeds, and atoms that mean nothing until they are first updated."""
    seed_key, value_key, weight_key = jax.random.split(key, 3)
    values = model.components.central_values()
    atom = jax.eval_shape(model.components.given(values).sample_atom, key)
    atoms = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), atom)
    labels = seed_labels(
        open_uniform(seed_key, (min(capacity // 2, MOST_SEEDS),)), summaries(model.components, rows)
    )
    values, labels = seed_values(value_key, model.components, values, rows, labels)
    labels = possible_labels(model.weights, labels, rows.x, capacity)
    weights = model.weights.start(weight_key, labels, rows.x, capacity)
    return ChainState._at(Latent(labels, atoms, weights, values, jnp.int32(0)))


def _piloted(key: Array, model: Mixture, few: Rows, rows: Rows, capacity: int) -> ChainState:
    """A fit to a `few` of the rows.

    On many rows a blocked sampler empties a spare cluster very slowly, so it must start with few.
    The pilot's target is slightly sharpened, which starves a cluster that only repeats another.
    """
    seed_key, fill_key, pilot_key, weight_key, fresh_key, atom_key = jax.random.split(key, 6)
    state, model, few = with_whole_rows(
        fill_key, _seeded(seed_key, model, few, capacity), model, few
    )
    components = model.components.given(state.component_values)
    if collapses_quickly(model) and len(rows) > FEW_ROWS:
        prior = partition_prior(model.weights)(model.weights, state.weights)

        def sweep(index: Array, labels: Array) -> Array:
            key = jax.random.fold_in(pilot_key, index)
            return assign_in_turn(key, prior, components, few, labels, capacity, _PILOT_POWER)[0]

        labels = lax.fori_loop(0, _PILOT_SWEEPS, sweep, state.labels)
        weights = model.weights.start(weight_key, labels, few.x, capacity)
        state = state.replace(labels=labels, weights=weights)

    def improve(index: Any, atoms: Any) -> Any:
        key = jax.random.fold_in(atom_key, index)
        return components.update(key, atoms, few, state.labels, state.sizes)

    if isinstance(components, Conjugate):
        return state.replace(atoms=improve(0, state.atoms))
    atoms = refresh_empty(fresh_key, components, state.atoms, 0 * state.sizes)
    return state.replace(atoms=lax.fori_loop(0, 50, improve, atoms))
