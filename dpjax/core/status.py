"""Sticky flags: how compiled code reports a failure without harming other replications."""

import enum
from collections.abc import Iterable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.pytree import Requirement, is_concrete, nodes

Result = TypeVar("Result")


class Status(enum.IntFlag):
    """The bits of a result's `status`. Zero means that nothing went wrong."""

    NONFINITE_SAMPLE = 1
    """A sample was NaN or infinite, or not of the model's kind."""
    INVALID_SETTING = 2
    """A traced setting was out of range."""
    BUFFER_FULL = 4
    """A process had no room for another atom."""
    VERTICES_FULL = 8
    """A stopping rule had no room for another vertex."""
    OVERFLOW = 16
    """The samples' squares overflowed."""
    SLOTS_FULL = 32
    """A fit had too few slots for its clusters."""
    NUMERICAL = 64
    """An atom became NaN, or no cluster could explain some row."""


_ADVICE = {
    Status.NONFINITE_SAMPLE: (
        "a sample was NaN or infinite, or not of the model's kind; remove it or repair the "
        "source, and mark padding with length=, lengths= or mask="
    ),
    Status.INVALID_SETTING: (
        "a traced setting was out of range (a threshold, factor, concentration, length or "
        "distribution parameter); pass the same values outside jit and vmap to learn which"
    ),
    Status.BUFFER_FULL: "the buffer of atoms was full; raise capacity=",
    Status.VERTICES_FULL: (
        "the stopping rule's vertices outgrew their buffer; raise Tracker(max_vertices=) or "
        "lower the forgetting factor"
    ),
    Status.OVERFLOW: "the samples' squares overflowed; rescale them or enable float64",
    Status.SLOTS_FULL: (
        "the slots for clusters ran out; pass a method with a larger capacity, such as "
        "inference.Blocked(capacity=128), or for a large discount use the collapsed method"
    ),
    Status.NUMERICAL: (
        "a cluster's parameters became NaN, or no cluster can explain some row; check the data "
        "against the components' support, scale the prior to them, or enable float64"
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

    Call it outside `jit` and `vmap`.
    """
    flags = statuses(results)
    if not is_concrete(flags):
        raise TypeError("check needs values: return the results from jit or vmap, then check them")
    if failures := describe_failures(flags):
        raise StatusError(failures)


def checked(result: Result) -> Result:
    """`result`, after `check` if its values are known."""
    if is_concrete(statuses(result)):
        check(result)
    return result


def statuses(results: Any) -> list[Array]:
    """The `status` of everything in a pytree that has one."""
    return [node.status for node in nodes(results) if hasattr(node, "status")]


def describe_failures(flags: list[Array]) -> str:
    """A line for each kind of failure in some statuses; empty if there is none."""
    problems = []
    for status, advice in _ADVICE.items():
        hits = [np.asarray(value) & status.value for value in flags]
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
