"""A split-merge move with sequential allocation (Jain and Neal 2004; Dahl 2003), in blocks.

Two anchor rows propose to split their cluster, or to merge their two. The other members are
allocated in blocks that grow with the rows already placed. That is nearly as good a proposal as one
row at a time, in a few dozen steps, and its probability is known exactly.
"""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes, when
from dpjax.core.numerics import epsilon
from dpjax.core.problems import Phrase
from dpjax.core.pytree import Requirement, require_size, static
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, needs_conjugate
from dpjax.moves.partitions import PartitionPrior, needs_partition_prior, partition_prior
from dpjax.moves.state import ChainState

_CANDIDATES, _SHARPEST = 8, 100.0
_FLOAT32_ROWS = 50_000


class SplitMerge(Move):
    """Propose to split a cluster or merge two, with the weights and atoms integrated out.

    It needs conjugate components, and urn weights, `BetaSticks` or `SpatialGamma`. In float32 the
    acceptance ratio is too coarse beyond 50,000 rows, so there the move is made only in warm-up.
    `overflow` is 1 if a split had no component to go to.

    Args:
        num_proposals: each time that the move is made.
    """

    num_proposals: int = static(default=1)

    reads: ClassVar[tuple[str, ...]] = ("labels",)
    integrates_out: ClassVar[tuple[str, ...]] = "weights", "atoms"

    def __post_init__(self) -> None:
        require_size("num_proposals", self.num_proposals)
        super().__post_init__()

    def __repr__(self) -> str:
        more = f", num_proposals={self.num_proposals}" * (self.num_proposals > 1)
        return f"{type(self).__name__}(every={self.every}{more})"

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        return self._on_units(key, state, model, data, data)

    def _on_units(
        self, key: Array, state: ChainState, model: Mixture, units: Rows, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        """`step` for a partition of `units`, each of which stands for some of the `data`."""

        def move(old: Any) -> Any:
            def propose(state: ChainState, key: Array) -> Any:
                prior = self._prior(jax.random.fold_in(key, 2**31), state, model, units)
                state, *report = _split_or_merge(key, prior, state, model, units)
                return state, report

            count = self.num_proposals
            keys = jax.random.split(key, count) if count > 1 else key[None]
            new, (accepted, crowded) = lax.scan(propose, old[0], keys, unroll=count == 1)
            return new, accepted.sum(dtype=jnp.int32), jnp.int32(count), crowded.any()

        none: Any = state, jnp.int32(0), jnp.int32(0), jnp.array(False)
        if epsilon() < 1e-10 or len(data) <= _FLOAT32_ROWS:
            state, *counts = move(none)
        else:
            is_due = (data.count <= _FLOAT32_ROWS) | (state.sweep < state.num_warmup)
            state, *counts = when(is_due, move, none)
        return state, MoveInfo(*counts)

    def _prior(self, key: Array, state: ChainState, model: Mixture, rows: Rows) -> PartitionPrior:
        return partition_prior(model.weights)(model.weights, state.weights)

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        for met, message in (
            needs_partition_prior(self, model.weights),
            needs_conjugate(self, model),
        ):
            yield met, Phrase("split-merge moves need the partition's posterior: ", message)


def _split_or_merge(
    key: Array, prior: PartitionPrior, state: ChainState, model: Any, rows: Rows
) -> tuple[ChainState, Array, Array]:
    labels = state.labels
    uniform_key, lean_key, target_key, settle_key = jax.random.split(key, 4)
    components = model.components.given(state.component_values)
    uniforms = open_uniform(uniform_key, (len(rows) + _CANDIDATES + 4,))
    shift, chance = uniforms[-2:]
    anchors = _anchors(prior, components, rows, uniforms[len(rows) : -2])
    components = components.with_origin(components.statistics_origin(rows.at(anchors[0])[0]))
    kept, parted = labels[anchors]
    splitting, members = kept == parted, (labels == kept) | (labels == parted)
    involved = members.at[anchors].set(False)

    on_second = jnp.where(splitting, uniforms[: len(rows)], jnp.where(labels == parted, 0.0, 1.0))
    leanings = _leanings(lean_key, prior, rows, anchors)
    second, totals, log_proposal = _allocate(
        components, prior.discount, rows, anchors, *_scattered(involved, shift), on_second, leanings
    )
    second = second.at[anchors[1]].set(True)

    totals = jnp.concatenate([totals, totals.sum(0, keepdims=True)])
    evidence = jax.vmap(components.log_marginal)(jax.vmap(components.unpack_statistics)(totals))
    merged = state.sizes.at[parted].set(0).at[kept].set(members.sum(dtype=jnp.int32))
    sides = jnp.stack([members & ~second, second])
    log_prior, vacant = prior.log_split(target_key, merged, labels[anchors], sides, rows.x)
    log_split = log_prior + (evidence[0] + evidence[1] - evidence[2]) - log_proposal

    accept = (rows.count > 1) & (jnp.log(chance) < jnp.where(splitting, log_split, -log_split))
    labels = jnp.where(accept & second, jnp.where(splitting, vacant, kept), labels)
    weights = prior.settled(settle_key, labels, rows.x, labels[anchors])
    return state.replace(labels=labels, weights=weights), accept, splitting & jnp.isnan(log_prior)


def _anchors(prior: PartitionPrior, components: Any, rows: Rows, uniforms: Array) -> Array:
    """A random row, and the one most like it among a random number of others.

    Most pairs of rows lie in clusters that could never merge. This choice ignores the labels, so it
    cancels from the acceptance ratio.
    """
    count = rows.count
    one = jnp.minimum(jnp.floor(uniforms[0] * count).astype(jnp.int32), count - 1)
    gaps = jnp.minimum(jnp.floor(uniforms[2:] * (count - 1)).astype(jnp.int32), count - 2)
    one, others = rows.real_first[one], rows.real_first[(one + 1 + gaps) % count]
    near = components.with_origin(components.statistics_origin(rows.at(one)[0]))
    alone = near.posterior(near.statistics(*rows.at(one)))
    fits = jax.vmap(lambda y, x: near.log_predictive(alone, y, x))(*rows.at(others))
    if (affinities := prior.log_affinity(rows.at(one)[1], rows.at(others)[1])) is not None:
        fits += affinities
    looked_at = jnp.arange(_CANDIDATES) < uniforms[1] * _CANDIDATES
    return jnp.stack([one, others[jnp.argmax(jnp.where(looked_at, fits, -jnp.inf))]])


def _leanings(key: Array, prior: PartitionPrior, rows: Rows, anchors: Array) -> Array | None:
    """Log odds [N] for the second anchor from x alone. At its sharpest, x decides the split."""
    affinities = jax.vmap(lambda x: prior.log_affinity(x, rows.x), axis_size=2)(rows.at(anchors)[1])
    if affinities is None:
        return None
    return (affinities[1] - affinities[0]) * _SHARPEST ** (2 * open_uniform(key, ()) - 1)


def _scattered(involved: Array, shift: Array) -> tuple[Array, Array]:
    """The involved rows' indices and their number, in an order that spreads over sorted data.

    Steps of the golden ratio do that with no sort, and do not depend on the labels.
    """
    size = 1 << (len(involved) - 1).bit_length()
    stride = jnp.uint32(int(size * (math.sqrt(5) - 1) / 2) | 1)
    offset = (shift * size).astype(jnp.uint32)
    order = ((jnp.arange(size, dtype=jnp.uint32) * stride + offset) % size).astype(jnp.int32)
    wanted = jnp.pad(involved, (0, size - len(involved)))[order]
    places = jnp.cumsum(wanted, dtype=jnp.int32)
    members = (
        jnp.zeros(len(involved), jnp.int32)
        .at[jnp.where(wanted, places - 1, size)]
        .set(order, mode="drop")
    )
    return members, places[-1]


def _allocate(
    components: Any,
    discount: Array,
    rows: Rows,
    anchors: Array,
    members: Array,
    count: Array,
    uniforms: Array,
    leanings: Array | None,
) -> tuple[Array, Array, Array]:
    """Send each member to the second anchor if its uniform is at most that side's probability.

    A uniform of 0 or 1 forces the side, which is how a merge scores the split that it undoes.

    Returns:
        Which rows [N] went there; each side's size and statistics [2, 1 + S]; the log probability.
    """
    width = min(len(rows), max(64, min(len(rows) // 48, 8192)))
    members = jnp.pad(members, (0, width))

    def place(carry: Any) -> Any:
        done, sides, totals, log_proposal = carry
        block = jnp.clip(done // 4, 1, width)
        index = lax.dynamic_slice(members, (done,), (width,))
        live = jnp.arange(width) < jnp.minimum(block, count - done)
        y, x = rows.at(index)

        def scores(total: Array) -> Array:
            posterior = components.posterior(components.unpack_statistics(total))
            fits = jax.vmap(lambda y, x: components.log_predictive(posterior, y, x))(y, x)
            return jnp.log(total[0] - discount) + fits

        first, second = jax.vmap(scores)(totals)
        second = second if leanings is None else second + leanings[index]
        side = (uniforms[index] <= jax.nn.sigmoid(second - first)) & (uniforms[index] < 1)
        log_chances = jax.nn.log_sigmoid(jnp.where(side, second - first, first - second))
        shares = jnp.stack([live & ~side, live & side]).astype(float)
        totals += jnp.matmul(shares, jax.vmap(components.row_statistics)(y, x), precision="highest")
        sides = lax.dynamic_update_slice(sides, live & side, (done,))
        return done + block, sides, totals, log_proposal + jnp.where(live, log_chances, 0).sum()

    most = max_over_lanes(count)
    start = (
        jnp.int32(0),
        jnp.zeros(len(members), bool),
        jax.vmap(components.row_statistics)(*rows.at(anchors)),
        jnp.zeros((), float),
    )
    _, sides, totals, log_proposal = lax.while_loop(lambda carry: carry[0] < most, place, start)
    by_row = (
        jnp.zeros(len(rows), bool).at[jnp.where(sides, members, len(rows))].set(True, mode="drop")
    )
    return by_row, totals, log_proposal
