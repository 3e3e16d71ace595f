"""Data augmentation for components whose formulas need whole rows."""

import functools

from jax import Array

from dpjax.components.base import Atom, Components
from dpjax.components.subjects import BySubject, as_rows
from dpjax.data.rows import Rows
from dpjax.data.subjects import Panel
from dpjax.distributions.learnable import Values
from dpjax.mixture import Mixture
from dpjax.moves.state import ChainState


def with_whole_rows(
    key: Array, state: ChainState, model: Mixture, rows: Rows
) -> tuple[ChainState, Mixture, Rows]:
    """The state, model and rows for one sweep, with draws for missing entries if need be."""
    part = model.components
    components, own, labels, _ = as_rows(part, rows, state.labels, state.capacity)
    atoms, whole = completed(components, key, state.component_values, state.atoms, own, labels)
    if not isinstance(part, BySubject):
        rows = rows.replace(y=whole.y)
    elif whole is not own:
        panel = Panel.of(part.panel.rows.replace(y=whole.y), part.panel.subjects)
        model = model.replace(components=part.replace(panel=panel))
    return state.replace(atoms=atoms), model, rows


@functools.singledispatch
def completed(
    components: Components, key: Array, values: Values, atoms: Atom, rows: Rows, labels: Array
) -> tuple[Atom, Rows]:
    return atoms, rows
