"""Data augmentation (Tanner and Wong 1987) for components whose rows show only part of a value.

Once the rest is drawn, the model is an ordinary mixture, which every move serves.
"""

import functools
from typing import Any

import jax
from jax import Array

from dpjax.components.base import Atom, Components, Conjugate
from dpjax.components.columns import ConjugateWithoutColumn, WithoutColumn
from dpjax.components.product import Product
from dpjax.components.subjects import BySubject
from dpjax.components.wrapping import Wrapping
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.mixture import Mixture
from dpjax.moves.state import ChainState


@functools.singledispatch
def uncovered(components: Components, x: Any) -> tuple[Components, Any]:
    """The components of the augmented rows, and the x that they read; x may be None."""
    return components, x


@functools.singledispatch
def augment(
    components: Components, key: Array, values: Values, atoms: Atom, rows: Rows, labels: Array
) -> tuple[Values, Any]:
    """The values with new draws of any that `uncovered` lacks, and y for those components."""
    return values, rows.y


def is_augmented(model: Mixture) -> bool:
    return uncovered(model.components, None)[0] is not model.components


def whole_model(model: Mixture) -> Mixture:
    return model.replace(components=uncovered(model.components, None)[0])


def whole_rows(model: Mixture, rows: Rows) -> Rows:
    """With the x of the augmented rows, which is all that the choice of moves needs."""
    return rows.replace(x=uncovered(model.components, rows.x)[1])


def augmented(key: Array, state: ChainState, model: Mixture, rows: Rows) -> tuple[ChainState, Rows]:
    """The state and the rows for `whole_model`."""
    values, y = augment(
        model.components, key, state.component_values, state.atoms, rows, state.labels
    )
    return state.replace(component_values=values), whole_rows(model, rows).replace(y=y)


@uncovered.register(Wrapping)
def _uncovered_inner(components: Wrapping, x: Any) -> tuple[Components, Any]:
    return uncovered(components.inner, x)


@augment.register(Wrapping)
def _augment_inner(
    components: Any, key: Array, values: Values, atoms: Atom, rows: Rows, labels: Array
) -> tuple[Values, Any]:
    own_key, inner_key = jax.random.split(key)
    y = components.given(values)._filled(own_key, atoms, rows.y, rows.x, labels)
    return augment(components.inner, inner_key, values, atoms, rows.replace(y=y), labels)


@uncovered.register(Product)
def _uncovered_factors(components: Product, x: Any) -> tuple[Components, Any]:
    factors = components._each(lambda part: uncovered(part, None)[0])
    if all(factors[name] is part for name, part in components.factors.items()):
        return components, x
    return Product(factors), x


@augment.register(Product)
def _augment_factors(
    components: Product, key: Array, values: Values, atoms: Atom, rows: Rows, labels: Array
) -> tuple[Values, Any]:
    def whole(part: Components, key: Array, own: Values, atoms: Atom, y: Any) -> Any:
        return augment(part, key, own, atoms, rows.replace(y=y), labels)[1]

    named = components._keys(key), components._by_factor(values), atoms, rows.y
    return values, components._each(whole, *named)


@uncovered.register(WithoutColumn)
def _uncovered_view(components: WithoutColumn, x: Any) -> tuple[Components, Any]:
    if (inner := uncovered(components.inner, None)[0]) is components.inner:
        return components, x
    kind = ConjugateWithoutColumn if isinstance(inner, Conjugate) else WithoutColumn
    return kind(inner, components.column, components.as_number), x


@augment.register(WithoutColumn)
def _augment_view(
    components: WithoutColumn, key: Array, values: Values, atoms: Atom, rows: Rows, labels: Array
) -> tuple[Values, Any]:
    return augment(components.inner, key, values, atoms, components._narrowed(rows), labels)


@uncovered.register(BySubject)
def _refuse_subjects(components: BySubject, x: Any) -> tuple[Components, Any]:
    if uncovered(components.inner, None)[0] is not components.inner:
        raise ValueError(
            "subjects= does not go with Censored, Incomplete or SharedRegression components; "
            "write the model as a Program, or use dpjax.fit with group="
        )
    return components, x
