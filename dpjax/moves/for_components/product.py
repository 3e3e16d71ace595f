"""The atoms and hyperparameters of a `Product`, each factor by the updates that it has alone."""

from typing import Any

import jax
from jax import Array

from dpjax.components.base import Atom, Components, refresh_empty
from dpjax.components.product import Product, without_gaps
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.moves.base import NO_PROPOSALS, MoveInfo, pooled
from dpjax.moves.base_measure import served_jointly, update_jointly
from dpjax.moves.hyperparameters import update_hyperparameters


@update_jointly.register(Product)
def _update(
    components: Product,
    key: Array,
    values: Values,
    atoms: Atom,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> tuple[Values, Atom, MoveInfo]:
    def moved(part: Components, key: Array, own: Values, atoms: Atom, y: Any) -> Any:
        assigned = rows.present_in(*without_gaps(part, y), labels, len(sizes))
        return _update_factor(part, key, own, atoms, *assigned)

    named = components._keys(key), components._by_factor(values), atoms, rows.y
    results = components._each(moved, *named)
    own, atoms, infos = ({name: each[i] for name, each in results.items()} for i in range(3))
    return components._from_factors(own), atoms, pooled(*infos.values())


def _update_factor(
    part: Components, key: Array, values: Values, atoms: Atom, *assigned: Any
) -> tuple[Values, Atom, MoveInfo]:
    atom_key, value_key, fresh_key, joint_key = jax.random.split(key, 4)
    served = {name: values[name] for name in served_jointly(part)}
    others = {name: value for name, value in values.items() if name not in served}
    if others or not served:
        atoms = part.given(values).update(atom_key, atoms, *assigned)
    if others:
        free = part.given(served)
        values = served | update_hyperparameters(value_key, free, others, atoms, *assigned)
        atoms = refresh_empty(fresh_key, part.given(values), atoms, assigned[-1])
    if not served:
        return values, atoms, NO_PROPOSALS
    return update_jointly(part, joint_key, values, atoms, *assigned)
