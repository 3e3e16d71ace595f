"""The compiled programs of an `OnlineMixture`, whose model is here as compiled code takes it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.compiling import is_tracing, serial_jit
from dpjax.core.numerics import real
from dpjax.core.pytree import is_concrete
from dpjax.core.status import flag_invalid
from dpjax.data.rows import Rows
from dpjax.families.online.posterior import centres_of
from dpjax.families.online.settling import Settling, settled
from dpjax.families.online.state import OnlineState, Scored, forgotten, updated


def run(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return serial_jit(function, is_concrete(arguments) and not is_tracing(), **options)(*arguments)


def checked_update(
    online: Any, key: Array, state: OnlineState, rows: Rows, status: Array
) -> tuple[OnlineState, Scored]:
    """Rows that failed a check are left out, so that they spoil nothing that came before."""
    state = state.replace(status=state.status | status | flag_invalid(online))
    return updated(key, online.model, state, rows.replace(mask=rows.mask & (status == 0)))


@jax.jit
def checked_forgetting(online: Any, state: OnlineState) -> OnlineState:
    state = state.replace(status=state.status | flag_invalid(online))
    return forgotten(state, real(online.forgetting))


def tracked(
    online: Any,
    key: Array,
    state: OnlineState,
    batches: Rows,
    status: Array,
    record: Callable[[OnlineState], Any] | None = None,
) -> Any:
    """The states before and after the last forgetting, and then the fields of the intervals."""

    def interval(carry: Any, rows: Rows) -> Any:
        own_key = jax.random.fold_in(key, carry[1].num_intervals)
        last, scored = checked_update(online, own_key, carry[1], rows, status)
        clusters = last.numbers, last.sizes, centres_of(last, rows.y)
        following = checked_forgetting(online, last)
        return (last, following), (scored, *clusters, record and record(last))

    states, along = lax.scan(interval, (state, state), batches)
    return *states, *along


def settled_on(
    size: int, key: Array, model: Any, state: OnlineState, rows: Rows, status: Array, bound: Array
) -> Settling:
    """`settled` on stored rows, so many at a time, with `bound` as the threshold."""
    order_key, key = jax.random.split(key)
    order = jax.random.permutation(order_key, len(rows))

    def batch(index: Array) -> tuple[Rows, Array]:
        places = index * size + jnp.arange(size, dtype=jnp.int32)
        y, x = rows.at(order[jnp.minimum(places, len(rows) - 1)])
        return Rows(y, x, places < len(rows), places - places[0]), status

    return settled(key, model, state, batch, -(-len(rows) // size), bound)
