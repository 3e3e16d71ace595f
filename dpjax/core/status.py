"""Sticky flags: how compiled code reports a failure without harming other replications."""

import dataclasses
import enum
import types
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.pytree import Pytree, Requirement, is_concrete, nodes

Result = TypeVar("Result")


class Status(enum.IntFlag):
    """The bits of a result's `status`. Zero means that nothing went wrong."""

    NONFINITE_SAMPLE = 1
    """A sample was NaN or infinite, or not of the model's kind."""
    INVALID_SETTING = 2
    """A traced argument was out of range."""
    BUFFER_FULL = 4
    """A process had no room for another atom."""
    VERTICES_FULL = 8
    """A stopping rule had no room for another vertex."""
    OVERFLOW = 16
    """The samples' squares overflowed."""
    SLOTS_FULL = 32
    """A fit's truncation level was too low for its clusters."""
    NUMERICAL = 64
    """An atom became NaN, or no cluster could explain some row."""
    SPREAD_LOST = 128
    """The samples' spread, or a tolerance, is too fine for the working precision."""
    NOT_BINARY = 256
    """A rule for a proportion met a sample other than 0 and 1."""


_ADVICE = {
    Status.NONFINITE_SAMPLE: (
        "a sample was NaN or infinite, or not of the model's kind; remove it or repair the "
        "source, and mark padding with length=, lengths= or mask="
    ),
    Status.INVALID_SETTING: (
        "a traced argument was out of range (a threshold, factor, concentration, length or "
        "distribution parameter); pass the same values outside jit and vmap to learn which"
    ),
    Status.BUFFER_FULL: "the buffer of atoms was full; raise capacity=",
    Status.VERTICES_FULL: (
        "the stopping rule's vertices outgrew their buffer; raise Tracker(max_vertices=) or "
        "lower the forgetting factor"
    ),
    Status.OVERFLOW: "the samples' squares overflowed; rescale them or enable float64",
    Status.SLOTS_FULL: (
        "the truncation level was too low; pass a method with a larger capacity, such as "
        "inference.Blocked(capacity=128), or for a large discount use the collapsed method"
    ),
    Status.NUMERICAL: (
        "a cluster's parameters became NaN, or no cluster can explain some row; check the data "
        "against the components' support, scale the prior to them, or enable float64"
    ),
    Status.SPREAD_LOST: (
        "the samples' spread, or the tolerance, is too fine for the working precision; subtract "
        'their offset, rescale them, or call jax.config.update("jax_enable_x64", True)'
    ),
    Status.NOT_BINARY: (
        "ProportionPrecision takes samples of 0 and 1; give it whether the event happened, as in "
        "wait > 10, or use MeanPrecision"
    ),
}


class StatusError(ValueError):
    """A result carries a failure flag."""


def flag(condition: ArrayLike, status: Status) -> Array:
    """`status` where `condition` holds, otherwise zero."""
    return jnp.where(condition, jnp.int32(status.value), jnp.int32(0))


def flag_unmet(requirements: Iterable[Requirement]) -> Array:
    """`INVALID_SETTING` unless every condition holds."""
    met = jnp.asarray(True)
    for condition, _ in requirements:
        met &= jnp.all(condition)
    return flag(~met, Status.INVALID_SETTING)


def flag_invalid(tree: Any) -> Array:
    """`INVALID_SETTING` if any part of `tree` was built from traced values out of range."""
    return flag_unmet(need for node in nodes(tree) for need in node.requirements())


def check(results: Any) -> None:
    """Raise `StatusError` if any result in a pytree failed, naming where and what to do.

    It also reads a `status` that was returned without its result: alone, or under that name in a
    dict, named tuple or dataclass. Call it outside `jit` and `vmap`.

    Args:
        results: any result, or a pytree of them, with any leading axes of replications.

    Example:
        >>> import jax
        >>> import dpjax as dp
        >>> prior = dp.DirichletProcess(dp.distributions.Normal())
        >>> posteriors = jax.vmap(prior.update)(jax.numpy.array([1.0, float("nan")]))
        >>> try:
        ...     dp.check(posteriors)
        ... except dp.StatusError as error:
        ...     print(str(error)[:31])
        replication 1: a sample was NaN
    """
    flags = [results] if _may_be_status(results) else statuses(results)
    raise_failures(flags)
    if not flags and isinstance(results, tuple | list) and not hasattr(results, "_fields"):
        unnamed = [each for each in results if _may_be_status(each)]
        if is_concrete(unnamed) and describe_failures(unnamed):
            warnings.warn(
                "check cannot tell a status from other integers in a tuple or list; pass the "
                'status alone, or return it by name, as in {"status": run.status}',
                RuntimeWarning,
                stacklevel=2,
            )


def checked(result: Result) -> Result:
    """`result`, after `check` if its values are known."""
    if is_concrete(flags := statuses(result)):
        raise_failures(flags)
    return result


def raise_failures(flags: list[Array]) -> None:
    if not is_concrete(flags):
        raise TypeError("check needs values: return the results from jit or vmap, then check them")
    if failures := describe_failures(flags):
        raise StatusError(failures)


def statuses(results: Any) -> list[Array]:
    """Every `status` in some results, whether dpjax's own or the user's containers hold it."""
    return list(_statuses(results, named=False))


def _statuses(node: Any, named: bool) -> Iterator[Array]:
    if named and _holds_flags(node):
        yield node
    for name, part in _parts(node):
        inherited = named and isinstance(node, tuple | list | Mapping)
        yield from _statuses(part, inherited or (isinstance(name, str) and name == "status"))


def _parts(node: Any) -> Iterable[tuple[Any, Any]]:
    """What a container holds, by name. JAX knows no names in some, and cannot open others."""
    if isinstance(node, Array | np.ndarray | np.generic | float | int):
        return ()
    if isinstance(node, Pytree):
        names = dict.fromkeys((*node._children, "status"))
        parts = {name: getattr(node, name, None) for name in names}
        if type(own := parts["status"]) is int:
            parts["status"] = np.int32(own)
        return parts.items()
    if isinstance(node, Mapping):
        return node.items()
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return zip(node._fields, node, strict=True)
    if isinstance(node, types.SimpleNamespace):
        return vars(node).items()
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return [(each.name, getattr(node, each.name, None)) for each in dataclasses.fields(node)]
    children = jax.tree.leaves(node, is_leaf=lambda part: part is not node)
    own = getattr(node, "__dict__", {}).get("status")
    return [("status" if part is own else None, part) for part in children if part is not node]


def _holds_flags(value: Any) -> bool:
    """Whether these are integers that flags can make; a user's own status may be anything."""
    # A plain integer is far more often a code of the user's, such as 404.
    if not isinstance(value, Array | np.ndarray | np.generic | Status):
        return False
    if not jnp.issubdtype(getattr(value, "dtype", int), jnp.integer):
        return False
    if not is_concrete(value):
        return True
    numbers = np.asarray(value)
    return bool(np.all((numbers >= 0) & (numbers <= sum(Status))))


def _may_be_status(value: Any) -> bool:
    exact = isinstance(value, Status) or getattr(value, "dtype", None) == np.int32
    return exact and _holds_flags(value)


def describe_failures(flags: list[Array]) -> str:
    """A line for each kind of failure in some statuses; empty if there is none."""
    problems = []
    for status, advice in _ADVICE.items():
        hits = [np.asarray(value, np.int32) & status.value for value in flags]
        failed = sorted({tuple(index) for hit in hits for index in np.argwhere(hit).tolist()})
        if failed:
            problems.append(_name_replications([index for index in failed if index]) + advice)
    return "\n".join(problems)


def _name_replications(failed: list[tuple[int, ...]], most: int = 10) -> str:
    if not failed:
        return ""
    names = ", ".join(str(index[0] if len(index) == 1 else index) for index in failed[:most])
    more = f" and {len(failed) - most:,} more" if len(failed) > most else ""
    return f"replication{'s' if len(failed) > 1 else ''} {names}{more}: "
