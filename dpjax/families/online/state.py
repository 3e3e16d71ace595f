"""An online mixture's state, and the steps that change it, in the model's units."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree
from dpjax.core.special import matmul
from dpjax.core.status import Status, flag
from dpjax.data.rows import Rows, in_chunks
from dpjax.families.online.clumps import Clumps, ratio, regrouped
from dpjax.families.online.evidence import Climb, Evidence
from dpjax.families.online.search import Found, searched

_CLUMPS_A_COMPONENT, _CHUNK_ROWS = 8, 4096
_RETIRED_BELOW, _STALE_BELOW = 0.05, 1 / 30

COARSE = Status.BUFFER_FULL | Status.SPREAD_LOST
"""The flags after which an answer is still whole."""


class OnlineState(Pytree):
    """All that an `OnlineMixture` remembers. Its size is fixed.

    Attributes:
        numbers: the number of the cluster in each component, shape [K]; -1 if it is empty.
        num_intervals: how many have ended.
        status: failure flags; see `dpjax.check`.
    """

    numbers: Array
    num_intervals: Array
    status: Array
    _totals: Array
    _clumps: Clumps
    _shares: Array
    _climb: Climb
    _origin: Array
    _num_born: Array
    _num_updates: Array
    _units: Array

    @classmethod
    def _empty(cls, model: Any, example: Rows, capacity: int, units: Array) -> Self:
        part, room = model.components.given(model.components.central_values()), capacity
        room *= _CLUMPS_A_COMPONENT
        clumps = jax.tree.map(
            lambda leaf: jnp.zeros((room, *leaf.shape[1:]), leaf.dtype),
            jax.eval_shape(lambda: Clumps.of(part, example)),
        )
        origin, zero = part.statistics_origin(example.at(jnp.int32(0))[0]), jnp.int32(0)
        memory = clumps.totals[:capacity], clumps, jnp.zeros((capacity, room), float)
        numbers = jnp.full(capacity, -1, jnp.int32)
        return cls(numbers, zero, zero, *memory, Climb.of(model), real(origin), zero, zero, units)

    @property
    def sizes(self) -> Array:
        """What is left of each cluster's rows, shape [K]."""
        return self._totals[..., 0]

    def _evidence(self, model: Any) -> Evidence:
        return Evidence.of(model, self._climb.free, self._origin)


class Scored(Pytree):
    """An interval's rows. Each field has shape [samples].

    Attributes:
        labels: the number of each row's likeliest cluster, given the interval; -1 for padding.
        log_prob: its log predictive density before the interval was seen; 0 for padding.
        anomaly: its `OnlinePosterior.anomaly` before the interval was seen; 0 for padding.
    """

    labels: Array
    log_prob: Array
    anomaly: Array


def over_terms(
    function: Callable[[Array], Any], model: Any, state: OnlineState, y: Any, x: Any
) -> Any:
    """`function` of the rows' `Evidence.log_terms`, a chunk at a time. Rows lead in its results."""
    evidence, count = state._evidence(model), len(jax.tree.leaves(y)[0])
    chunks = lax.map(
        lambda chunk: function(evidence.log_terms(state._totals, *chunk)),
        in_chunks((y, x), _CHUNK_ROWS),
    )
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], chunks)


def scores(model: Any, state: OnlineState, y: Any, x: Any) -> tuple[Array, Array]:
    """The rows' log predictive densities [N], and their anomaly scores."""
    log_new, is_empty = state._evidence(model).log_weights(state.sizes)[-1], state.sizes.max() == 0

    def of(terms: Array) -> tuple[Array, Array]:
        known = lax.stop_gradient(logsumexp(terms[:-1], axis=0)) - jnp.log1p(-jnp.exp(log_new))
        anomaly = lax.stop_gradient(terms[-1] - log_new - known)
        return logsumexp(terms, axis=0), jnp.where(is_empty, 0, anomaly)

    return over_terms(of, model, state, y, x)


def updated(key: Array, model: Any, state: OnlineState, rows: Rows) -> tuple[OnlineState, Scored]:
    """The state after some rows, of which any or all may be masked."""
    log_prob, anomaly = scores(model, state, rows.y, rows.x)

    def absorb(state: OnlineState, chunk: Any) -> tuple[OnlineState, None]:
        key, y, x, mask = chunk
        some = Rows(y, x, mask, jnp.arange(len(mask), dtype=jnp.int32))
        return when(mask.any(), lambda state: _absorbed(key, model, state, some), state), None

    chunks = in_chunks((rows.y, rows.x, rows.mask), _CHUNK_ROWS)
    state, _ = lax.scan(absorb, state, (jax.random.split(key, len(chunks[2])), *chunks))
    nearest = over_terms(lambda terms: terms[:-1].argmax(0), model, state, rows.y, rows.x)
    is_sound = jnp.isfinite(state._totals).all() & ~(jnp.isnan(log_prob) & rows.mask).any()
    return state.replace(status=state.status | flag(~is_sound, Status.NUMERICAL)), Scored(
        jnp.where(rows.mask, state.numbers[nearest], -1),
        jnp.where(rows.mask, log_prob, 0),
        jnp.where(rows.mask, anomaly, 0),
    )


def forgotten(state: OnlineState, factor: Array) -> OnlineState:
    """Stabilized forgetting, with the prior as the alternative.

    A conjugate posterior is the prior plus sums over rows, so its geometric mean with the prior
    only scales the sums. A cluster is retired, and its remains with it, once next to nothing is
    left or its rows have faded thirty times as far as the others'.
    """
    sizes, recent = state.sizes, lax.stop_gradient(matmul(state._shares, state._clumps.recent))
    is_stale = recent * sizes.sum() < _STALE_BELOW * sizes * recent.sum()
    stays = ((factor * sizes >= _RETIRED_BELOW) & ~is_stale) | ((factor == 1) & (sizes > 0))
    shares = state._shares * stays[:, None]
    left = jnp.where((stays == (sizes > 0)).all(), 1, shares.sum(0))
    clumps = state._clumps.scaled(factor * left)
    return state.replace(
        numbers=jnp.where(stays, state.numbers, -1),
        num_intervals=state.num_intervals + 1,
        _totals=factor * state._totals * stays[:, None],
        _clumps=clumps.replace(recent=factor * clumps.recent),
        _shares=ratio(shares, left),
    )


def _absorbed(key: Array, model: Any, state: OnlineState, rows: Rows) -> OnlineState:
    """Gradients pass through the sums alone: the clusters' members count as given."""
    search_key, group_key = jax.random.split(key)
    is_first, room = state.sizes.max() == 0, len(state._clumps.recent)
    origin = when(is_first, lambda _: _origin_of(model, state, rows), state._origin)
    state = state.replace(_origin=lax.stop_gradient(origin))
    fixed_model, fixed, fixed_rows = lax.stop_gradient((model, state, rows))
    fresh = Clumps.of(state._evidence(model).components, rows)
    units = jax.tree.map(lambda *both: jnp.concatenate(both), state._clumps, fresh)
    fixed_units = lax.stop_gradient(units)

    shares = _first_shares(fixed_model, fixed, fixed_rows)
    start = Found(jnp.hstack([fixed._shares, shares]), fixed._climb, state.status)
    num_updates = jnp.where(is_first, 0, state._num_updates)
    shares, climb, status = searched(
        search_key, fixed_model, fixed._origin, fixed_units, start, num_updates
    )
    numbers, num_born = _numbered(fixed, shares[:, :room], matmul(shares, fixed_units.sizes))
    order = jnp.argsort(jnp.where(numbers < 0, num_born, numbers))
    shares = shares[order]
    places = regrouped(group_key, fixed_units, shares, room)
    clumps, weights = jax.tree.map(
        lambda leaf: jax.ops.segment_sum(leaf, places, room),
        (units, (shares * fixed_units.sizes).T),
    )
    return state.replace(
        numbers=numbers[order],
        status=status,
        _totals=matmul(shares, units.totals),
        _clumps=clumps,
        _shares=ratio(weights.T, weights.sum(1)),
        _climb=climb,
        _num_born=num_born,
        _num_updates=num_updates + 1,
    )


def _origin_of(model: Any, state: OnlineState, rows: Rows) -> Array:
    """The median row. Sums about a point among the data keep most of their digits."""

    def median(leaf: Array) -> Array:
        return jnp.nanmedian(jnp.where(rows.mask, leaf.T, jnp.nan).T, axis=0)

    return real(state._evidence(model).components.statistics_origin(jax.tree.map(median, rows.y)))


def _first_shares(model: Any, state: OnlineState, rows: Rows) -> Array:
    """Shape [K, N]. Rows that no cluster suits go to an empty component, to be split there."""
    capacity = len(state.numbers)
    best = state._evidence(model).log_terms(state._totals, rows.y, rows.x).argmax(0)
    labels = jnp.where(best == capacity, state.sizes.argmin(), best)
    return real((labels == jnp.arange(capacity)[:, None]) & rows.mask)


def _numbered(old: OnlineState, shares: Array, sizes: Array) -> tuple[Array, Array]:
    """The new clusters' numbers [K], and the count of all so far.

    An old cluster and a new one are the same if each holds more of the other's recent rows than
    any other does. So the larger part keeps the number, in a merge and in a split.
    """
    overlaps = matmul(old._shares * old._clumps.recent, shares.T)
    sources = overlaps.argmax(0)
    is_same = (overlaps.argmax(1)[sources] == jnp.arange(len(sizes))) & (overlaps.max(0) > 0)
    is_born = ~is_same & (sizes > 0)
    ranks = jnp.argsort(jnp.argsort(-jnp.where(is_born, sizes, 0))).astype(jnp.int32)
    numbers = jnp.select([is_same, is_born], [old.numbers[sources], old._num_born + ranks], -1)
    return numbers, old._num_born + is_born.sum(dtype=jnp.int32)
