"""Data augmentation for components whose formulas need whole rows."""

import functools

from jax import Array

from dpjax.components.base import Atom, Components
from dpjax.components.columns import unwrapped
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.mixture import Mixture
from dpjax.moves.state import ChainState


def with_whole_rows(
    key: Array, state: ChainState, model: Mixture, rows: Rows
) -> tuple[ChainState, Rows]:
    """The state and the rows for one sweep, with draws for missing entries if need be."""
    components, own = unwrapped(model.components, rows)
    atoms, own = completed(components, key, state.component_values, state.atoms, own, state.labels)
    return state.replace(atoms=atoms), rows.replace(y=own.y)


@functools.singledispatch
def completed(
    components: Components, key: Array, values: Values, atoms: Atom, rows: Rows, labels: Array
) -> tuple[Atom, Rows]:
    return atoms, rows
