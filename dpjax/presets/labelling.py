"""What every preset does with labelled data."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.promotion import promoting
from dpjax.core.pytree import is_concrete
from dpjax.data.labels import (
    Labels,
    columns_of,
    index_of,
    is_series,
    labels_of,
    mask_by_label,
    require_rows_in_step,
    rows_by_label,
)

Preset = TypeVar("Preset", bound=Callable[..., Any])

_DATA = "x", "mask", "extra_groups", "sites", "site_covariates"


def labelled(preset: Preset) -> Preset:
    """Give a preset its mask in the order of y's columns, and its model the labels of y and x."""

    @functools.wraps(preset)
    @promoting
    def build(y: Any, *arguments: Any, **options: Any) -> Any:
        y, arguments = _on_host(y), tuple(map(_on_host, arguments))
        options |= {name: _on_host(options[name]) for name in _DATA if name in options}
        x = arguments[0] if arguments else options.get("x")
        if "mask" in options:
            options["mask"] = mask_by_label(options["mask"], columns_of(y))
        require_rows_in_step(y=y, x=x, mask=options.get("mask"))
        # A series' name waits for `infer`, so that the models of several columns can be stacked.
        tables = (None if is_series(each) else each for each in (y, x))
        return preset(y, *arguments, **options)._labelled(*tables)

    return cast(Preset, build)


def _on_host(values: Any) -> Any:
    """A known JAX array as NumPy's, since under `jit` any operation on it would be traced."""
    if not isinstance(values, jax.Array) or not is_concrete(values):
        return values
    # Integers are rounded as `infer` will round them.
    is_whole = jnp.issubdtype(values.dtype, jnp.integer)
    return np.asarray(values).astype(jnp.result_type(float) if is_whole else values.dtype)


def site_tables(y: Any, sites: Any, covariates: Any) -> tuple[Any, Any, tuple[Labels, Labels]]:
    """The sites and their covariates in the order of y's columns, and the labels of y and of x.

    Only kriging has an x: a site's coordinates and then its covariates.
    """
    sites = rows_by_label(sites, columns_of(y), "sites")
    covariates = rows_by_label(covariates, columns_of(y), "site_covariates")
    covariates = rows_by_label(covariates, index_of(sites), "site_covariates")
    parts = [dict(labels_of(each)).get("", ()) for each in (sites, covariates) if each is not None]
    names = sum(parts, ())
    is_named = all(parts) and len(set(names)) == len(names)
    site_names = index_of(sites)
    by_name = not columns_of(y) and site_names and all(isinstance(n, str) for n in site_names)
    return sites, covariates, ((("", site_names),) if by_name else (), (("", names),) * is_named)
