"""The update of the atoms given the labels."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Atom, Components
from dpjax.components.subjects import BySubject, as_rows
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, is_registered, pooled
from dpjax.moves.state import ChainState


class AtomUpdate(Move):
    """Draw each cluster's atom given its rows, and the empty components' atoms from the prior.

    Components that define `update` are moved by it; the rate is then the share of clusters whose
    atoms change. For `Custom` and `Program` it is that of the random walk's steps.
    """

    reads: ClassVar = ("labels",)
    redraws: ClassVar = ("atoms",)

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        components = model.components.given(state.component_values)
        rest: Any = data, state.labels, state.sizes
        if not is_registered(update_atoms, components):
            components, *rest = as_rows(components, data, state.labels, state.capacity)
        inputs: Any = key, state.atoms, *rest
        if type(components).update in (Components.update, BySubject.update):
            atoms, info = update_atoms(components, *inputs)
            return state.replace(atoms=atoms), info
        atoms = components.update(*inputs)
        changes = jax.tree.map(lambda a, b: (a != b).reshape(len(a), -1).any(1), atoms, state.atoms)
        occupied, changed = state.sizes > 0, jnp.stack(jax.tree.leaves(changes)).any(0)
        return state.replace(atoms=atoms), pooled(MoveInfo(changed & occupied, occupied))


@functools.singledispatch
def update_atoms(
    components: Components, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array
) -> tuple[Atom, MoveInfo]:
    """As `Components.update`, with the counts of proposals."""
    raise NotImplementedError(f"to be fitted, {type(components).__name__} needs `update`")
