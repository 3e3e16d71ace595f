"""Control flow that stays cheap under `vmap`.

`vmap` turns a branch into "compute both" and gives each lane of a loop its own counter, which turns
slices into gathers. Reducing the condition over the lanes first keeps real branches and slices.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from dpjax.core.backend import on_cpu
from dpjax.core.promotion import promoting

Tree = TypeVar("Tree")


@custom_vmap
def max_over_lanes(value: Array) -> Array:
    """The largest of an integer or Boolean array, over every enclosing `vmap` too."""
    return jnp.max(value)


@max_over_lanes.def_vmap
def _max_over_lanes_batched(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return max_over_lanes(value), False


def select(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` on whole pytrees, with a scalar condition."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


def when(condition: Array, change: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`change(tree)` where `condition` holds; skipped altogether if it holds in no lane."""
    return lax.cond(
        max_over_lanes(condition), lambda: select(condition, change(tree), tree), lambda: tree
    )


def in_turn(function: Callable[[Array], Tree]) -> Callable[[Array], Tree]:
    """A function of one matrix that the CPU applies a lane at a time. It has no gradient.

    A batched LAPACK call waits on the pool that runs it, so two in one program can deadlock.
    """
    serial = sequential_vmap(lambda matrix: function(matrix))
    return lambda matrix: (serial if on_cpu() else function)(matrix)


def only_where(condition: Array, function: Callable[..., Tree], *arrays: Any) -> Tree:
    """`function(*arrays)`, unspecified where `condition` fails, and without gradients.

    The CPU visits lanes in turn and skips those that do not need it; an accelerator does better
    by computing them all.
    """
    arrays = lax.stop_gradient(arrays)
    if not on_cpu():
        return function(*arrays)
    shapes = jax.eval_shape(function, *arrays)

    def skip(*arrays: Any) -> Tree:
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)

    @custom_vmap
    def if_needed(needed: Array, arrays: Any) -> Tree:
        return lax.cond(needed, function, skip, *arrays)

    @if_needed.def_vmap
    @promoting
    def each_lane(size: int, batched: Any, needed: Array, arrays: Any) -> tuple[Tree, Any]:
        def lane(index: Array) -> Tree:
            def own(tree: Any, mapped: Any) -> Any:
                return jax.tree.map(lambda leaf, has: leaf[index] if has else leaf, tree, mapped)

            # Cutting a lane out copies it, so that too waits for the condition.
            wanted = max_over_lanes(own(needed, batched[0]))
            return lax.cond(wanted, lambda: if_needed(*own([needed, arrays], batched)), skip)

        return lax.map(lane, jnp.arange(size)), jax.tree.map(lambda _: True, shapes)

    return if_needed(condition, arrays)
