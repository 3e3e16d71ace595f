"""The update of components' hyperparameters, from every term in which each appears."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Components, refresh_empty
from dpjax.components.subjects import as_rows
from dpjax.core.pytree import Requirement, static
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, needs
from dpjax.moves.state import ChainState

_FINE_SPACINGS = 0.3, 0.03, 3e-3, 3e-4, 3e-5
"""Rows can pin a hyperparameter far more tightly than a few atoms can."""


class HyperparameterUpdate(Move):
    """Draw the components' hyperparameters given the occupied atoms and the rows.

    Each is drawn from a row of evenly spaced points about its value, so nothing is tuned.

    Args:
        names: those to update; by default all that have priors.
    """

    names: tuple[str, ...] | None = static(default=None)

    reads: ClassVar = "labels", "atoms"
    redraws: ClassVar = ("hyperparameters",)

    def __post_init__(self) -> None:
        if self.names is not None:
            self._assign(names=(self.names,) if isinstance(self.names, str) else tuple(self.names))
        super().__post_init__()

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        (value_key, fresh_key), old = jax.random.split(key), state.component_values
        components, rows, labels, sizes = as_rows(
            model.components, data, state.labels, state.capacity
        )
        held = {name: old[name] for name in old.keys() - set(self.names or old)}
        free = {name: value for name, value in old.items() if name not in held}
        values = held | update_hyperparameters(
            value_key, components.given(held), free, state.atoms, rows, labels, sizes
        )
        # The empty components' atoms would hold the values back, so they were left out.
        atoms = refresh_empty(fresh_key, components.given(values), state.atoms, state.sizes)
        return state.replace(component_values=values, atoms=atoms), MoveInfo()

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        part = model.components
        yield needs(self, part, not part.shares_parameters, "clusters that share no parameters")
        for name in self.names or ():
            yield name in part.priors, f"the components have no prior for {name!r}"

    def _covers(self, model: Mixture) -> set[str]:
        return set(self.names or model.components.priors)


def update_hyperparameters(
    key: Array,
    components: Components,
    values: Values,
    atoms: Any,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> Values:
    """A Gibbs update of those that have priors, given the occupied atoms and the rows' labels.

    Only those that appear in `log_prob` cost a pass over the rows.
    """
    prior_key, likelihood_key = jax.random.split(key)
    priors, in_rows = components.priors, in_likelihood(components, values, rows)
    # A class whose atoms' prior has no hyperparameter need not have a `log_prior`.
    in_atoms = _read_by(lambda values: components.given(values).sample_atom(key), values)

    def log_prior(part: Components) -> Any:
        return jnp.where(sizes > 0, jax.vmap(part.log_prior)(atoms), 0).sum() if in_atoms else 0.0

    held = {name: value for name, value in values.items() if name in in_rows or name not in priors}
    values = components.given(held).update_values(prior_key, values, log_prior) | held
    if not in_rows:
        return values
    own = jax.tree.map(lambda leaf: leaf[labels], atoms)
    before = jax.vmap(components.given(values).log_prob)(own, rows.y, rows.x)
    before = jnp.where(jnp.isfinite(before), before, 0)

    def log_joint(part: Components) -> Array:
        # Summing differences, not differencing sums, keeps float32 accurate over many rows.
        changes = jax.vmap(part.log_prob)(own, rows.y, rows.x) - before
        return log_prior(part) + jnp.where(labels >= 0, changes, 0).sum()

    held = {name: value for name, value in values.items() if name not in in_rows}
    free = components.given(held)
    return free.update_values(likelihood_key, values, log_joint, _FINE_SPACINGS) | held


def in_likelihood(components: Components, values: Values, rows: Rows) -> set[str]:
    """The learned hyperparameters that `log_prob` reads."""
    atom = jax.eval_shape(components.given(values).sample_atom, jax.random.key(0))

    def log_prob(values: Values, atom: Any) -> Array:
        return components.given(values).log_prob(atom, *rows.at(jnp.int32(0)))

    return _read_by(log_prob, values, atom) & components.priors.keys()


def _read_by(function: Callable[..., Any], values: Values, *others: Any) -> set[str]:
    """The names of the values that enter any operation of `function(values, *others)`."""
    program = jax.make_jaxpr(function)(values, *others).jaxpr
    used = {id(each) for step in program.eqns for each in step.invars}
    used.update(map(id, program.outvars))
    names = [name for name in sorted(values) for _ in jax.tree.leaves(values[name])]
    return {name for name, each in zip(names, program.invars, strict=False) if id(each) in used}
