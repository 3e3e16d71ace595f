"""The one place where a user's y, x and mask become rows for a mixture."""

from collections.abc import Iterable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.problems import Phrase, Problem, Row
from dpjax.core.pytree import as_real, is_concrete, require
from dpjax.core.status import Status
from dpjax.data.labels import (
    Labels,
    arranged,
    by_label,
    columns_of,
    is_array,
    is_labelled_row,
    mask_by_label,
    require_rows_in_step,
)
from dpjax.data.rows import RowCheck, Rows, size_checks, size_limit
from dpjax.data.subjects import Panel, Subjects, subjects_of
from dpjax.data.units import Units, as_numbers

MOST_ROWS = 2**24


class Model(Protocol):
    """What reading asks of a mixture."""

    @property
    def weights(self) -> Any: ...

    @property
    def components(self) -> Any: ...

    @property
    def units(self) -> Units | None: ...

    @property
    def covariate_units(self) -> Units | None: ...

    @property
    def _known_labels(self) -> tuple[Labels, ...]: ...

    def _components_at(self, x: Any) -> Any: ...


def as_arrays(tree: Any, name: str) -> Any:
    """Lists and table columns become float arrays; dicts and tuples of arrays stay pytrees."""
    return jax.tree.map(lambda leaf: as_real(leaf, name), tree, is_leaf=is_array)


def as_column(y: Any) -> Any:
    """A table of one column [N, 1] as [N]."""
    return y[:, 0] if getattr(y, "shape", ())[1:] == (1,) else y


def as_responses(model: Model, y: Any) -> Any:
    """`as_arrays`, for y that is `in_order`."""
    return as_arrays(as_numbers(model.units, y), "y")


def as_covariates(model: Model, x: Any) -> Any:
    """Likewise, with names or dates as numbers if the model's units take them."""
    return as_arrays(as_numbers(model.covariate_units, x), "x")


def as_new_covariates(model: Model, x: Any, mask: Any = None) -> Any:
    """`as_covariates` for a prediction, in which a group may be unknown."""
    units = model.covariate_units
    return as_arrays(x if units is None or x is None else units._for_prediction(x, mask), "x")


def in_order(model: Model, y: Any, x: Any, mask: Any = None) -> tuple[Any, Any, Any]:
    """The three with any labelled columns in the model's order."""
    of_y, of_x = model._known_labels
    columns = dict(of_y).get("", ()) or columns_of(y)
    is_own_row = is_labelled_row(y, columns) and is_labelled_row(mask, columns)
    mask = by_label(mask, columns, "mask") if is_own_row else mask_by_label(mask, columns)
    require_rows_in_step(
        **_without_rows(y=(y, of_y), x=(x, of_x)), mask=None if is_own_row else mask
    )
    return arranged(y, of_y, "y"), arranged(x, of_x, "x"), mask


def _without_rows(**named: tuple[Any, Labels]) -> dict[str, Any]:
    """Those that are not a series that stands for one row, whose index would name columns."""
    return {
        name: values
        for name, (values, labels) in named.items()
        if isinstance(values, dict) or not is_labelled_row(values, dict(labels).get("", ()))
    }


def read_rows(
    model: Model,
    y: Any,
    x: Any,
    mask: Any,
    *,
    may_be_empty: bool = False,
    takes_mask: bool = True,
) -> tuple[Rows, Array]:
    """The rows in the model's units, and the status of any check that had to wait for values.

    Args:
        takes_mask: whether the user's call has a `mask=`, which a message may then advise.
    """
    if y is None:
        raise TypeError("y must hold the data; got None")
    y, x, mask = in_order(model, y, x, mask)
    y, x = as_responses(model, y), as_covariates(model, x)
    y = as_column(y) if model.components.row_shape == () else y
    count = _count_rows(model, y, x)
    x = _inward(model, x)
    xp: Any = np if is_concrete(y, x, mask, model.units) else jnp
    y, x = jax.tree.map(xp.asarray, (y, x))
    present = _read_mask(model, mask, y, count, xp)
    real_rows = present.reshape(count, -1).any(1)
    if model.units is not None:
        y = model.units.inward(y)
    if present.ndim > 1:
        y = xp.where(present, y, xp.nan)

    good = real_rows.any() | may_be_empty
    require([(good, "the mask leaves no rows; it is True where a value is present")])
    with np.errstate(invalid="ignore"):
        for fine, fault in _row_checks(model, y, x, present, takes_mask):
            fine = fine.reshape(count, -1).all(1) | ~real_rows
            if is_concrete(fine) and not np.all(fine):
                raise ValueError(Phrase(Row(int(np.argmin(fine))), " ", fault))
            good &= fine.all()

    order, first = xp.arange(count), xp.argmax(real_rows)
    if mask is not None:
        # Padding may hold anything, NaN included, so it is overwritten with a real row.
        y, x = jax.tree.map(lambda leaf: leaf[xp.where(real_rows, order, first)], (y, x))
        order = xp.argsort(~real_rows, stable=True)
    y, x = jax.tree.map(lambda leaf: leaf.astype(jnp.result_type(float)), (y, x))
    status = xp.where(good, np.int32(0), np.int32(Status.NONFINITE_SAMPLE.value))
    return jax.device_put((Rows(y, x, real_rows, order.astype(np.int32)), status))


def read_subjects(model: Model, ids: Any, rows: Rows) -> Subjects | None:
    """The subjects of some rows, having checked that each has one set of weights."""
    if ids is None:
        return None
    subjects = subjects_of(ids, rows.mask)
    if not model.weights.varies_with_x or not is_concrete(rows, subjects):
        return subjects
    if (varies := varies_for_weights(model, Panel.of(rows, subjects))).any():
        row = Row(int(np.argmax(varies)))
        cause = Phrase("the weights read x, which changes within the subject of ", row)
        remedy = "a subject has one cluster, so give it one x, or one group"
        raise ValueError(Problem(cause, remedy))
    return subjects


def varies_for_weights(model: Model, panel: Panel) -> Any:
    """The rows at which what the weights read differs from their subject's first row."""
    column, x = model.weights.group_column, panel.rows.x
    is_table = column is not None and getattr(x, "ndim", 0) == 2
    return panel.varies((np.asarray(x) if is_concrete(x) else x)[:, column] if is_table else x)


def read_covariates(model: Model, x: Any) -> Any:
    """Rows of x that come with no y, in the model's units."""
    x = _inward(model, as_covariates(model, in_order(model, None, x)[1]))
    for leaf in jax.tree.leaves(x):
        if not np.ndim(leaf) or not len(leaf):
            raise ValueError("x must have a leading axis of rows; write one value as [value]")
        if is_concrete(leaf) and (gaps := np.isnan(leaf).reshape(len(leaf), -1).any(1)).any():
            fault = (model.covariate_units or Units)._when_missing
            cause = Phrase("x must be finite, but ", Row(np.argmax(gaps)), f" {fault}")
            raise ValueError(Problem(cause, "drop it"))
        require(
            [
                (
                    abs(leaf) <= size_limit(),
                    f"x must be finite, and within {size_limit():g} model units",
                )
            ]
        )
    return jax.tree.map(real, x)


def _inward(model: Model, x: Any) -> Any:
    """x in the model's units, having checked its shape."""
    needs = [part.covariate_requirements(x) for part in (model.weights, model._components_at(x))]
    if x is not None and needs == [None, None]:
        raise ValueError("this model takes no x; neither its weights nor its components use one")
    for need in needs:
        require(need or ())
    return x if x is None or model.covariate_units is None else model.covariate_units.inward(x)


def _count_rows(model: Model, y: Any, x: Any) -> int:
    shape, name = model.components.row_shape, type(model.components).__name__
    arrays = jax.tree.leaves(y) if model.components._takes_gaps else [y]
    if shape is not None and any(np.shape(a)[1:] != shape or not np.ndim(a) for a in arrays):
        expected = ", ".join(["rows", *map(str, shape)])
        raise ValueError(
            f"these {name} components take y of shape [{expected}], which follows from the shapes "
            f"of their hyperparameters; got {jax.tree.map(np.shape, y)}"
        )
    lengths = [[len(leaf) if np.ndim(leaf) else 0 for leaf in jax.tree.leaves(v)] for v in (y, x)]
    if len({*lengths[0], *lengths[1]}) > 1:
        raise ValueError(f"every array needs as many rows; y has {lengths[0]} and x {lengths[1]}")
    count = lengths[0][0] if lengths[0] else 0
    if not 1 <= count <= MOST_ROWS:
        raise ValueError(f"y must have from 1 to {MOST_ROWS:,} rows; got {count:,}")
    return count


def _read_mask(model: Model, mask: Any, y: Any, count: int, xp: Any) -> Any:
    present = xp.ones(count, bool) if mask is None else xp.asarray(mask)
    by_entry = model.components.takes_entry_mask and present.shape == np.shape(y)
    if not by_entry and present.ndim == 2 and is_concrete(present):
        # A mask for each entry that only leaves out whole rows suits any components.
        is_by_row = present.shape == np.shape(y) and np.all(present == present[:, :1])
        present = present[:, 0] if is_by_row else present
    if present.dtype != bool or not (present.shape == (count,) or by_entry):
        raise ValueError(
            f"mask must be Boolean, True where present, of shape [{count}]; only Normal, Poisson, "
            "Bernoulli, MultivariateCategorical, Incomplete and SpatialField components take one "
            f"for each entry. Got {present.dtype}{list(present.shape)}"
        )
    return present


def _row_checks(model: Model, y: Any, x: Any, present: Any, takes_mask: bool) -> Iterable[RowCheck]:
    remedy = "drop it" + ", or pass mask=" * takes_mask
    gaps = {"y": Units._when_missing, "x": (model.covariate_units or Units)._when_missing}
    whole = None if model.components._takes_gaps else y
    for name, tree, absent in ("y", whole, present.ndim > 1 and ~present), ("x", x, False):
        for leaf in jax.tree.leaves(tree):
            yield (
                (abs(leaf) < np.inf) | absent,
                f"of {name} {gaps[name]}; {remedy}",
            )
            yield from ((fine, f"of {name} {fault}") for fine, fault in size_checks(leaf))
    for fine, fault in model.components.row_checks(y):
        yield fine, f"of y {fault}"
