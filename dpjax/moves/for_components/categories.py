"""The learned concentrations of `MultivariateCategorical` components."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from dpjax.components.base import Atom
from dpjax.components.categories import MultivariateCategorical
from dpjax.components.statistics import posterior_atoms
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values, constrain, constrain_entries, unconstrain
from dpjax.moves.base import NO_PROPOSALS, MoveInfo, pooled
from dpjax.moves.base_measure import update_jointly
from dpjax.moves.scales import is_entrywise


@update_jointly.register(MultivariateCategorical)
def _update(
    components: MultivariateCategorical,
    key: Array,
    values: Values,
    atoms: Atom,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> tuple[Values, Atom, MoveInfo]:
    value_key, atom_key = jax.random.split(key)
    statistics, info = components._totals(rows.y, labels, len(sizes)), NO_PROPOSALS
    if values:
        values, info = _step(value_key, components, values["concentration"], statistics)
    return values, posterior_atoms(atom_key, components.given(values), statistics), info


def _step(
    key: Array, part: MultivariateCategorical, value: Array, statistics: Any
) -> tuple[Values, MoveInfo]:
    """A Metropolis step for every column at once, with the atoms integrated out."""
    prior = part.concentration
    is_apart = bool(value.shape) and is_entrywise(prior)

    def target(free: Array) -> tuple[Array, Array]:
        value, log_prior = (constrain_entries if is_apart else constrain)(prior, free)
        each = jax.vmap(part.given({"concentration": value})._log_marginals)(statistics)
        return value, log_prior + (each.sum(0) if is_apart else each.sum())

    normal, length, chance = open_uniform(key, (3, *value.shape))
    old = unconstrain(prior, value)
    (_, new), (before, after) = jax.vmap(target)(jnp.stack([old, old + ndtri(normal) * 8**-length]))
    accept = jnp.log(chance if is_apart else chance.ravel()[0]) < after - before
    return {"concentration": jnp.where(accept, new, value)}, pooled(MoveInfo(accept))
