"""Restricted Gibbs scans: many cheap passes among a few large clusters.

Clusters that overlap exchange rows by a random walk, which takes hundreds of sweeps on thousands of
rows. A scan among a few components costs a small part of a sweep. They are those of some random
rows whose labels then stay, so that the scans cannot affect which components were chosen.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components.columns import unwrapped
from dpjax.components.statistics import origins_of, posterior_atoms, totals_about
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, is_registered, needs, needs_conjugate
from dpjax.moves.state import ChainState
from dpjax.weights.base import Weights

_CHOSEN, _ANCHORS, _ROWS_A_SCAN, _MOST_SCANS = 8, 32, 48, 48
_MOST_STATISTICS = 2**24

Redraw = Callable[[Array, Array], tuple[Any, Array]]
"""From a key and each row's place among M components, or -1: the weights' state, and those
components' log weights [M, N], up to a constant for each row."""


class RestrictedScans(Move):
    """Up to 48 Gibbs scans of the labels, weights and atoms of eight large clusters.

    It needs conjugate components, and weights of which a few are cheap to redraw: urns,
    hierarchies, `KernelSticks`, `LocalDirichlet` or `OrderBased`.
    """

    reads: ClassVar = "labels", "weights"
    integrates_out: ClassVar = "weights", "atoms"
    _settles_weights: ClassVar = True

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        anchor_key, weight_key, scan_key, lot_key = jax.random.split(key, 4)
        anchored = open_uniform(anchor_key, (len(data),)) < jnp.minimum(_ANCHORS / data.count, 0.5)
        votes = cluster_sizes(jnp.where(anchored, state.labels, -1), state.capacity)[:-1]
        chosen, is_open = choose_components(model.weights, lot_key, votes)
        members = (state.labels == chosen[:, None]) & is_open[:, None]
        among = members.any(0)
        redraw = restricted_update(
            model.weights, weight_key, state.weights, chosen, state.labels, data.x
        )

        components, rows = unwrapped(model.components.given(state.component_values), data)
        count = min(1 + len(rows) // _ROWS_A_SCAN, _MOST_SCANS)
        count = count if components.quick_posterior else -(-count // 4)
        components, rows = simplified(components, rows)
        first = jnp.where(among, jnp.argmax(members, axis=0), -1).astype(jnp.int32)
        by_row = jax.vmap(components.row_statistics)(rows.y, rows.x)
        origins = origins_of(components, rows, first, len(chosen))

        def scan(carry: Any, key: Array) -> tuple[Any, None]:
            (stick_key, label_key, atom_key), places = jax.random.split(key, 3), carry[1]
            if origins.size:
                statistics = totals_about(components, origins, rows, places)
            elif by_row.size <= _MOST_STATISTICS:
                shares = real(places == jnp.arange(len(chosen))[:, None])
                totals = jnp.matmul(shares, by_row, precision="highest")
                statistics = jax.vmap(components.unpack_statistics)(totals)
            else:
                totals = rows.totals(components.row_statistics, places, len(chosen))
                statistics = jax.vmap(components.unpack_statistics)(totals)
            atoms = posterior_atoms(atom_key, components, statistics, origins)
            weights, log_weights = redraw(stick_key, places)
            log_joint = log_weights + components.log_likelihoods(atoms, rows)
            drawn = choose(open_uniform(label_key, (len(rows),)), log_joint)
            # A kernel that wrote over what it reads would not be vectorized on a CPU.
            return (weights, jnp.where(among & ~anchored & (drawn >= 0), drawn, first)), None

        keys = jax.random.split(scan_key, count)
        weights, places = lax.scan(scan, (state.weights, first), keys)[0]
        labels = jnp.where(among, chosen[places], state.labels)
        return state.replace(labels=labels, weights=weights), MoveInfo()

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        met = is_registered(restricted_update, model.weights)
        yield needs(self, model.weights, met, "weights of which a few are cheap to redraw")
        yield needs_conjugate(self, model)


@functools.singledispatch
def restricted_update(
    weights: Weights, key: Array, state: Any, chosen: Array, labels: Array, x: Any
) -> Redraw:
    """A Gibbs update of the ascending components `chosen` [M], while other rows keep `labels`."""
    raise NotImplementedError


@functools.singledispatch
def choose_components(weights: Weights, key: Array, votes: Array) -> tuple[Array, Array]:
    """Those with the most `votes` [K - 1], ascending; and whether each one's rows may move."""
    chosen = jnp.sort(jnp.argsort(-votes)[:_CHOSEN]).astype(jnp.int32)
    return chosen, jnp.ones(len(chosen), bool)


@functools.singledispatch
def simplified(components: Any, rows: Rows) -> tuple[Any, Rows]:
    """Cheaper components and rows with the same likelihood, up to a constant for each row."""
    return components, rows
