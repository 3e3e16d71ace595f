"""The update of components' hyperparameters, from every term in which each appears."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values

if TYPE_CHECKING:
    from dpjax.components.base import Components

_FINE_SPACINGS = 0.3, 0.03, 3e-3, 3e-4, 3e-5
"""Rows can pin a hyperparameter far more tightly than a few atoms can."""


def update_hyperparameters(
    key: Array,
    components: "Components",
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

    def log_prior(part: "Components") -> Any:
        return jnp.where(sizes > 0, jax.vmap(part.log_prior)(atoms), 0).sum() if in_atoms else 0.0

    held = {name: value for name, value in values.items() if name in in_rows or name not in priors}
    values = components.given(held).update_values(prior_key, values, log_prior) | held
    if not in_rows:
        return values
    own = jax.tree.map(lambda leaf: leaf[labels], atoms)
    before = jax.vmap(components.given(values).log_prob)(own, rows.y, rows.x)
    before = jnp.where(jnp.isfinite(before), before, 0)

    def log_joint(part: "Components") -> Array:
        # Summing differences, not differencing sums, keeps float32 accurate over many rows.
        changes = jax.vmap(part.log_prob)(own, rows.y, rows.x) - before
        return log_prior(part) + jnp.where(labels >= 0, changes, 0).sum()

    held = {name: value for name, value in values.items() if name not in in_rows}
    free = components.given(held)
    return free.update_values(likelihood_key, values, log_joint, _FINE_SPACINGS) | held


def in_likelihood(components: "Components", values: Values, rows: Rows) -> set[str]:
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
