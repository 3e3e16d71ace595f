"""The components' hyperparameters with the atoms integrated out, and then the atoms."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components.base import Atom, Components
from dpjax.components.statistics import origins_of, posterior_atoms, totals_about
from dpjax.components.subjects import as_rows, innermost
from dpjax.core.pytree import Requirement
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, is_registered, needs, or_gibbs
from dpjax.moves.state import ChainState


class BaseMeasureUpdate(Move):
    """Update the hyperparameters that the atoms would hold back together with the atoms.

    It serves the normal, regression, Gaussian process, ANOVA, linked and spatial components, with
    the kinds of prior that the presets give them. `HyperparameterUpdate` serves any others.
    """

    reads: ClassVar = ("labels",)
    redraws: ClassVar = "atoms", "hyperparameters"

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        components, rows, labels, sizes = as_rows(
            model.components, data, state.labels, state.capacity
        )
        values, atoms, info = update_jointly(
            components, key, state.component_values, state.atoms, rows, labels, sizes
        )
        return state.replace(component_values=values, atoms=atoms), or_gibbs(info)

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        part = innermost(model.components)
        met = is_registered(update_jointly, part) or bool(served_by_statistics(part))
        yield needs(self, part, met, "components with a joint update for their priors")

    def _covers(self, model: Mixture) -> set[str]:
        return {"atoms", *served_jointly(model.components)}


@functools.singledispatch
def update_jointly(
    components: Any,
    key: Array,
    values: Values,
    atoms: Atom,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> tuple[Values, Atom, MoveInfo]:
    """New values and atoms; by default, from conjugate components' sufficient statistics.

    Components whose clusters share parameters keep those among the values, and register a case.
    Values whose names start with an underscore are working state, which fits do not report.
    """
    value_key, atom_key = jax.random.split(key)
    own = {name: values[name] for name in sorted(served_by_statistics(components))}
    others = {name: value for name, value in values.items() if name not in own}
    given = components.given(values)
    origins = origins_of(given, rows, labels, len(sizes))
    statistics = totals_about(given, origins, rows, labels)
    part = components.given(others)

    def updated(own: Values, atoms: Atom, statistics: Any) -> Any:
        own, statistics, info = update_from_statistics(
            part, value_key, own, atoms, statistics, origins, sizes > 0
        )
        return own, statistics, jnp.array(info[:2], jnp.int32)

    # The atoms are drawn before the values and again after them, in a loop so as to compile once.
    def turn(index: Array, carry: Any) -> Any:
        (own, statistics, _), key = carry[0], jax.random.fold_in(atom_key, index)
        atoms = posterior_atoms(key, part.given(own), statistics, origins)
        return lax.cond(index == 0, updated, lambda *_: carry[0], own, atoms, statistics), atoms

    start = (own, statistics, jnp.zeros(2, jnp.int32)), atoms
    (own, _, counts), atoms = lax.fori_loop(0, 2, turn, start)
    return others | own, atoms, MoveInfo(*counts)


def served_jointly(components: Components) -> set[str]:
    """The hyperparameters with priors that `BaseMeasureUpdate` learns."""
    part = innermost(components)
    return set(part.priors) if is_registered(update_jointly, part) else served_by_statistics(part)


@functools.singledispatch
def served_by_statistics(components: Components) -> set[str]:
    """The hyperparameters with priors that `update_from_statistics` learns."""
    return set()


@functools.singledispatch
def update_from_statistics(
    components: Components,
    key: Array,
    values: Values,
    atoms: Any,
    statistics: Any,
    origins: Array | None,
    occupied: Array,
) -> tuple[Values, Any, MoveInfo]:
    """Leave the values' law invariant, given K clusters' statistics and a draw of their `atoms`.

    The atoms may be integrated out on the way, so they must be drawn again afterwards.

    Returns:
        The new values, the statistics that the same rows have under them, and the counts.
    """
    raise NotImplementedError
