"""Searches, merges, ranks and running sums, in the forms that XLA runs quickly."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes

IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
"""Options that spare an indexed update its checks."""


def take(values: Array, places: Array) -> Array:
    """`values[places]`, where a place out of range, even a negative one, means the nearer end."""
    return values.at[places].get(mode="clip", wrap_negative_indices=False)


def totals(terms: Array, groups: Array, count: int) -> Array:
    """The sum [count] of the `terms` [N] in each group; all of `groups` [N] must be in range."""
    return jnp.zeros(count, terms.dtype).at[groups].add(terms, **IN_RANGE)


def bisect(holds: Callable[[Array], Array], low: Array, span: Array) -> Array:
    """The first place from each of `low` [N] at which a falling predicate fails.

    It takes as many steps as `span` has bits, whatever the size of the buffers that it reads. If
    the predicate still holds `span` places on, the answer is some place at least that far.
    """

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        step, places = carry
        return step >> 1, places + step * holds(places + step - 1).astype(places.dtype)

    longest = max_over_lanes(jnp.asarray(span, jnp.int32))
    first = (1 << (32 - lax.clz(longest))) >> 1
    return lax.while_loop(lambda carry: carry[0] > 0, advance, (first, low))[1]


def merged_at(first: Array, second: Array, counts: tuple[Array, Array], ranks: Array) -> Array:
    """The codes at rising `ranks` [N] in two sorted runs together, of which `counts` are real."""
    beyond = ~first.dtype.type(0)

    def of(run: Array, count: Array, places: Array) -> Array:
        return jnp.where(places < count, take(run, places), beyond)

    def from_second(ranks: Array, low: Array, span: Array) -> Array:
        """How many of the codes below each rank come from the second run."""

        def is_below(places: Array) -> Array:
            rivals = of(first, counts[0], ranks - 1 - places)
            return (places < ranks) & (of(second, counts[1], places) < rivals)

        return bisect(is_below, low, span)

    # A search at every sixteenth rank leaves those between them only a few steps.
    posts = jnp.append(ranks[::16], ranks[-1])
    found = from_second(posts, jnp.zeros_like(posts), counts[1])
    places = from_second(ranks, jnp.repeat(found, 16)[: len(ranks)], jnp.diff(found).max())
    return jnp.minimum(of(first, counts[0], ranks - places), of(second, counts[1], places))


def ranked(codes: Array, live: Array) -> tuple[Array, Array]:
    """Ranks among the `live` ones of `to_ordered` codes [K]. It is slow under `vmap`.

    Returns:
        For each code, how many live ones are lower, or all of them if it is not live itself; and
        the same for each place in their sorted order.
    """
    return lax.platform_dependent(codes, live, cpu=_by_merging, default=_by_sorting)


def _by_sorting(codes: Array, live: Array) -> tuple[Array, Array]:
    places, num_live = jnp.arange(len(codes), dtype=jnp.int32), jnp.sum(live, dtype=jnp.int32)
    _, ordered, order = lax.sort((~live, codes, places), num_keys=2)
    firsts = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), places, 0))
    firsts = jnp.where(places < num_live, firsts, num_live)
    return jnp.zeros_like(places).at[order].set(firsts, **IN_RANGE), firsts


def _by_merging(codes: Array, live: Array) -> tuple[Array, Array]:
    """Sort what follows the run that is already in order, and merge the two.

    On the CPU, XLA compiles a loop that touches only a few numbers a turn as one native kernel.
    A larger loop is dozens of times slower, so each of these does just one thing.
    """
    size = len(codes)
    places = jnp.arange(size, dtype=jnp.int32)
    end = jnp.where(live, places + 1, 0).max()
    head = jnp.where(codes[1:] < codes[:-1], places[1:], size).min(initial=size)
    head = jnp.minimum(head, end)
    order = _merged(codes, _by_radix(codes, head, end), head, end)
    ordered, alive = take(codes, order), take(live, order).astype(jnp.int32)

    def rank(turn: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        place, first, ranks, firsts = carry
        opens = (_get(ordered, turn) != _get(ordered, turn - 1)).astype(jnp.int32)
        first = jnp.maximum(first, opens * place)
        ranks = _put(ranks, _get(order, turn), first)
        return place + _get(alive, turn), first, ranks, _put(firsts, place, first)

    zero = jnp.int32(0)
    num_live, _, ranks, firsts = lax.fori_loop(zero, end, rank, (zero, zero, places, places))
    return jnp.where(live, ranks, num_live), jnp.where(places < num_live, firsts, num_live)


def _merged(codes: Array, order: Array, middle: Array, end: Array) -> Array:
    """`order` [K] with its two sorted runs, which meet at `middle`, made into one."""
    places = jnp.arange(len(codes) + 1, dtype=jnp.int32)
    ordered, beyond = take(codes, take(order, places)), ~codes.dtype.type(0)
    left, right = (jnp.where(places < limit, ordered, beyond) for limit in (middle, end))

    # Only counting, with no choice between the runs, keeps unpredictable branches out of the loop.
    def advance(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        taken, history = carry
        taken += (_get(left, taken) <= _get(right, middle + turn - taken)).astype(jnp.int32)
        return taken, _put(history, turn + 1, taken)

    history = lax.fori_loop(jnp.int32(0), end, advance, (jnp.int32(0), places))[1]
    before, from_left = history[:-1], jnp.diff(history)
    return take(order, before + (1 - from_left) * (middle + places[:-1] - 2 * before))


def _by_radix(codes: Array, start: Array, end: Array) -> Array:
    """The order [K] that sorts `codes[start:end]`, a byte at a time, and leaves the rest."""
    places = jnp.arange(len(codes), dtype=jnp.int32)
    inside = ((places >= start) & (places < end)).astype(jnp.int32)

    def by_byte(index: Array, order: Array) -> Array:
        digits = ((take(codes, order) >> (8 * index).astype(codes.dtype)) & 255).astype(jnp.int32)
        sizes = totals(inside, digits, 256)
        free = start + jnp.cumsum(sizes, dtype=jnp.int32) - sizes

        # Each place is read a turn early. Read beside a write, it makes XLA copy the whole array.
        def move(place: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            target, free, moved = carry
            free = _put(free, _get(digits, place), target + 1)
            moved = _put(moved, target, _get(order, place))
            return _get(free, _get(digits, place + 1)), free, moved

        return lax.fori_loop(start, end, move, (_get(free, _get(digits, start)), free, order))[2]

    return lax.fori_loop(0, codes.dtype.itemsize, by_byte, places)


def _get(values: Array, place: Array) -> Array:
    return lax.dynamic_index_in_dim(values, place, 0, False, allow_negative_indices=False)


def _put(values: Array, place: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(values, value, place, 0, allow_negative_indices=False)


def running_sums(terms: Array) -> Array:
    """`cumsum` of finite floats [N], which on the CPU is far quicker as triangular products."""
    size = len(terms)
    if size < 16:
        return jnp.cumsum(terms)
    times = functools.partial(jnp.matmul, precision="highest")
    short = size <= 256
    rows = jnp.pad(terms, (0, -size % (16 if short else 256))).reshape(-1, 16)
    within = times(rows, jnp.tri(16, dtype=terms.dtype).T)
    if short:
        earlier = times(jnp.tri(len(rows), k=-1, dtype=terms.dtype), within[:, -1])
        return (within + earlier[:, None]).reshape(-1)[:size]
    earlier = jnp.pad(running_sums(within[:, -1])[:-1], (1, 0))
    # Broadcast along rows this short, the sum would not be vectorized.
    spread = times(earlier.reshape(-1, 16), jnp.repeat(jnp.eye(16, dtype=terms.dtype), 16, axis=1))
    return (within.reshape(-1) + spread.reshape(-1))[:size]
