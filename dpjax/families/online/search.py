"""Share clumps among clusters by variational EM, with splits and merges that raise its bound."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import entr

from dpjax.core.lanes import select, when
from dpjax.core.numerics import epsilon, real
from dpjax.core.special import matmul
from dpjax.core.status import Status, flag
from dpjax.families.online.clumps import Clumps, ratio, telling_scales
from dpjax.families.online.evidence import Climb, Evidence
from dpjax.moves.seeding import nearest_seeds

_MOST_ROUNDS, _STEPS = 16, ((3, 3), (24, 6), (8, 8))
"""The steps of EM are for the first round and the rest: going on, from seeds, and from one."""
_EARLY_RESTARTS, _RESTART_EVERY, _GAIN_A_ROW = (1, 3, 8, 24), 64, 0.02
_PROPOSALS, _SPLIT_STEPS, _LEAST_SIZE = 8, 8, 0.01
_LEAST_GAIN, _STRONG_GAIN = 2.0, 10.0
"""In nats: what a split must bring, and what it takes to claim the last room."""
_MOST_ROUNDING = 0.25
"""In nats a row. It about doubles a normal cluster's variance."""


class Found(NamedTuple):
    """Each clump's `shares` [K, U], the hyperparameters, and flags for a lack of room or digits."""

    shares: Array
    climb: Climb
    status: Array


class _Clusters(NamedTuple):
    """The clusters as they stand, and the `rounding` [K] of their log marginal likelihoods."""

    evidence: Evidence
    units: Clumps
    shares: Array
    totals: Array
    natural: Array
    rounding: Array

    @property
    def sizes(self) -> Array:
        return self.totals[:, 0]


def searched(
    key: Array, model: Any, origin: Array, units: Clumps, start: Found, num_updates: Array
) -> Found:
    """The search from `start`; or now and then a better one, from many clusters or from one.

    Going two at a time, it cannot divide a row of clusters, nor join several that fit one well.
    """
    capacity, is_present, is_first = len(start.shares), units.sizes > 0, num_updates == 0

    def seeded(_: Array) -> Array:
        offsets = units.offsets(units.centres(real(is_present)[None])[0])
        points = offsets * telling_scales(units, real(is_present), offsets)
        return nearest_seeds(jax.random.uniform(key, (capacity - 2,)), points, is_present)

    def attempt(index: Array, best: tuple[Found, Array]) -> tuple[Found, Array]:
        found, bound = best
        labels = when(index == 1, seeded, jnp.zeros(len(is_present), jnp.int32))
        shares = real((labels == jnp.arange(capacity)[:, None]) & is_present)
        # Hyperparameters that have settled on a few wide clusters would undo the seeds.
        climb = select(index == 1, Climb.of(model), found.climb)
        own = select(index == 0, start, start._replace(shares=shares, climb=climb))
        steps = jnp.array(_STEPS)[index]
        new, new_bound = _climbed(jax.random.fold_in(key, index), model, origin, units, own, steps)
        # Another partition changes many labels, which a slight gain is not worth.
        is_free = is_first | (_count(new) < _count(found))
        margin = jnp.where(is_free, 0, _STRONG_GAIN + _GAIN_A_ROW * units.sizes.sum())
        return select((index == 0) | (new_bound > bound + margin), (new, new_bound), best)

    is_due = jnp.isin(num_updates, jnp.array(_EARLY_RESTARTS)) | (num_updates % _RESTART_EVERY == 0)
    return lax.fori_loop(0, jnp.where(is_due, 3, 1), attempt, (start, real(0)))[0]


def _count(found: Found) -> Array:
    return jnp.sum(found.shares.max(1) > 0)


def _climbed(
    key: Array, model: Any, origin: Array, units: Clumps, start: Found, steps: Array
) -> tuple[Found, Array]:
    """Rounds of EM, merges and splits, until one changes nothing. A component is left empty."""

    def one_round(carry: Any) -> Any:
        index, found, *_ = carry
        clusters, climb, bound = _refined(model, origin, units, found, steps[jnp.minimum(index, 1)])
        shares, is_merged, was_forced, marginals = _merged(clusters)
        may_split = ~is_merged & (index < _MOST_ROUNDS - 1)
        shares, has_split, was_refused = _split(
            jax.random.fold_in(key, index), clusters._replace(shares=shares), marginals, may_split
        )
        sizes = clusters.sizes
        is_blurred = (clusters.rounding > _MOST_ROUNDING * sizes) & (20 * sizes > sizes.sum())
        status = start.status | flag(is_blurred.any(), Status.SPREAD_LOST)
        is_full = was_forced | was_refused | (found.status & Status.BUFFER_FULL.value > 0)
        found = Found(shares, climb, status | flag(is_full, Status.BUFFER_FULL))
        return index + 1, found, bound, is_merged.any() | has_split

    first = jnp.int32(0), start, real(0), jnp.array(True)
    last = lax.while_loop(lambda carry: carry[3] & (carry[0] < _MOST_ROUNDS), one_round, first)
    return last[1], last[2]


def _refined(
    model: Any, origin: Array, units: Clumps, found: Found, count: Array
) -> tuple[_Clusters, Climb, Array]:
    """So many steps of EM, and the bound as it was before the last."""
    means = ratio(units.totals, units.sizes[:, None]).T

    def step(_: Array, carry: Any) -> Any:
        shares, totals, _, climb, _ = carry
        # The marginal likelihood's gradient is the expected natural parameter.
        log_joint, (natural, gradient) = jax.value_and_grad(
            lambda totals, free: Evidence.of(model, free, origin).log_joint(totals), (0, 1)
        )(totals, climb.free)
        sizes = jnp.where(totals[:, 0] >= jnp.minimum(_LEAST_SIZE, totals[:, 0].max()), totals.T, 0)
        log_weights = Evidence.of(model, climb.free, origin).log_weights(sizes[0])[:-1]
        new = jax.nn.softmax(matmul(natural, means) + log_weights[:, None], axis=0)
        new = jnp.where(units.sizes > 0, new, 0)
        return new, matmul(new, units.totals), natural, climb.along(gradient), (shares, log_joint)

    totals = matmul(found.shares, units.totals)
    start = found.shares, totals, jnp.zeros_like(totals), found.climb, (found.shares, real(0))
    shares, totals, natural, climb, (before, log_joint) = lax.fori_loop(0, count, step, start)
    bound = log_joint + matmul(entr(before), units.sizes).sum()
    sizes, evidence = totals[:, 0], Evidence.of(model, climb.free, origin)
    rounding = epsilon() * (jnp.abs(natural * totals).sum(1) + sizes * jnp.log1p(sizes))
    return _Clusters(evidence, units, shares, totals, natural, rounding), climb, bound


def _worth_apart(clusters: _Clusters, first: Array, second: Array) -> Array:
    """Of pairs of shares [P, U]: what the bound gains by two clusters, but for their likelihood.

    A cluster that drifts leaves a trail of fading rows, which a second would fit. So parts that
    overlap are charged what their rows' ages say of which is which. If nothing fades, that is 0.
    """
    units = clusters.units
    pairs = jnp.stack([first, second, first + second])
    sizes, recent = matmul(pairs, units.sizes), matmul(pairs[:2], units.recent)
    overlap = matmul(entr(first) + entr(second) - entr(first + second), units.sizes)
    freshness = ratio(recent, sizes[:2])
    # What is left of a row is about uniform over a steady stream's weight, so of variance 1 / 12.
    ageing = 6 * ratio(sizes[0] * sizes[1], sizes[2]) * (freshness[0] - freshness[1]) ** 2
    priors = clusters.evidence.size_terms(sizes, clusters.sizes)
    return priors[0] + priors[1] - priors[2] + jnp.maximum(overlap - ageing, 0)


def _merged(clusters: _Clusters) -> tuple[Array, Array, Array, Array]:
    """The new shares, which clusters took part [K], whether it cost much, and the log marginals."""
    evidence, _, shares, totals, natural, rounding = clusters
    indices, is_live = jnp.arange(len(totals)), clusters.sizes > 0
    fits = matmul(ratio(totals, totals[:, :1]), natural.T) + jnp.log(clusters.sizes)
    partners = jnp.where(is_live & (indices != indices[:, None]), fits, -jnp.inf).argmax(1)
    own, pooled = evidence.log_marginals(jnp.vstack([totals, totals + totals[partners]])).reshape(
        2, -1
    )
    gains = pooled - own - own[partners] - _worth_apart(clusters, shares, shares[partners])
    gains = jnp.where(is_live & (is_live.sum() > 1), jnp.nan_to_num(gains, nan=-1e30), -jnp.inf)
    doubt, num_empty = rounding + rounding[partners], jnp.sum(~is_live)
    is_cheap = gains > -_STRONG_GAIN - doubt
    makes_room = (indices == gains.argmax()) & ((num_empty < 1) | ((num_empty < 2) & is_cheap))
    priorities = jnp.where(makes_room, jnp.inf, jnp.where(gains > doubt, gains, -jnp.inf))
    # A pair merges if it is the best of those that either of the two is in.
    is_in = (indices == indices[:, None]) | (partners == indices[:, None])
    best = jnp.where(is_in, priorities, -jnp.inf).argmax(1)
    leaves = (priorities > -jnp.inf) & (best == indices) & (best[partners] == indices)
    moves = real(jnp.where(leaves, partners, indices) == indices[:, None])
    was_forced = (leaves & ~is_cheap).any()
    return matmul(moves, shares), (is_in & leaves).any(1), was_forced, own


def _split(
    key: Array, clusters: _Clusters, marginals: Array, may_split: Array
) -> tuple[Array, Array, Array]:
    """The new shares, whether a cluster split, and whether one that clearly should could not."""
    choice_key, start_key = jax.random.split(key)
    units, shares, places = clusters.units, clusters.shares, jnp.arange(_PROPOSALS)
    is_open = may_split & (clusters.sizes > 1.5)
    # Whatever has changed lies in the recent rows.
    urgency = jnp.log(matmul(shares, units.recent)) + jax.random.gumbel(choice_key, is_open.shape)
    ranked = jnp.argsort(-jnp.where(is_open, jnp.maximum(urgency, -1e3), -jnp.inf))
    parents = ranked[places % jnp.maximum(is_open.sum(), 1)]
    first, second, parts = _halves(clusters, parents, _first_sides(start_key, clusters, parents))
    gains = parts - marginals[parents] + _worth_apart(clusters, first, second)
    gains -= 2 * clusters.rounding[parents]
    gains = jnp.where(is_open[parents] & (gains > _LEAST_GAIN), gains, 0)
    is_best = jnp.where(parents == parents[:, None], gains, -1).argmax(1) == places
    gains = jnp.where(is_best, gains, 0)

    is_empty, ranks = matmul(shares, units.sizes) == 0, jnp.argsort(jnp.argsort(-gains))
    is_strong = gains > _STRONG_GAIN
    # Else a weak split would take the room that a cheap merge has just made.
    splits = (gains > 0) & (ranks < is_empty.sum() - jnp.where(is_strong, 1, 2))
    children = jnp.argsort(~is_empty, stable=True)[jnp.minimum(ranks, len(shares) - 1)]
    for targets, part in (parents, first), (children, second):
        shares = shares.at[jnp.where(splits, targets, len(shares))].set(part, mode="drop")
    return shares, splits.any(), (is_strong & ~splits).any()


def _first_sides(key: Array, clusters: _Clusters, parents: Array) -> Array:
    """Which clumps [P, U] start in the second part. The proposals are of four kinds."""
    keys = jax.random.split(key, 1 + len(parents))
    units, shares = clusters.units, clusters.shares[parents]
    fits = matmul(clusters.natural[parents], ratio(units.totals, units.sizes[:, None]).T)

    def one(key: Array, kind: Array, shares: Array, centre: Array, fits: Array) -> Array:
        weights = ratio(shares * units.sizes, matmul(shares, units.sizes))
        points = jnp.where(weights[:, None] > 0, units.offsets(centre), 0)
        points *= jnp.where(kind == 2, 1, telling_scales(units, shares, points))
        uniforms = jax.random.uniform(key, (len(weights) + 2,))
        chances = jnp.cumsum(weights * jnp.where(kind == 3, 1, (points**2).sum(1)))
        anchor = points[jnp.argmax(chances > uniforms[0] * chances[-1])]
        return jnp.select(
            [kind == 0, kind == 3],
            [
                _worst_fitting(fits, weights, uniforms[1]),
                _around(anchor, points, weights, uniforms),
            ],
            _beyond(anchor, points, weights),
        )

    kinds = jax.random.permutation(keys[0], jnp.arange(len(parents)) % 4)
    return real(jax.vmap(one)(keys[1:], kinds, shares, units.centres(shares), fits))


def _worst_fitting(fits: Array, weights: Array, uniform: Array) -> Array:
    """For newcomers, outliers and heavy tails."""
    fits = jnp.where(weights > 0, fits - jnp.where(weights > 0, weights * fits, 0).sum(), 0)
    return fits < -3 * uniform * jnp.sqrt(jnp.sum(weights * fits**2))


def _around(anchor: Array, points: Array, weights: Array, uniforms: Array) -> Array:
    """From a third to a thirtieth of the weight, for one of many clusters that pass for one."""
    distances = ((points - anchor) ** 2).sum(1)
    is_drawn = uniforms[2:] < 3 * 10 ** uniforms[1] * weights
    return distances < jnp.where(is_drawn & (distances > 0), distances, jnp.inf).min()


def _beyond(anchor: Array, points: Array, weights: Array) -> Array:
    """The anchor's side, after a few steps of 2-means from it and the centre."""

    def sides(ends: Array) -> Array:
        return matmul(points - ends.mean(0), ends[1] - ends[0]) > 0

    def step(_: Array, ends: Array) -> Array:
        members = weights * (sides(ends) == jnp.array([[False], [True]]))
        return ratio(matmul(members, points), members.sum(1, keepdims=True))

    return sides(lax.fori_loop(0, 3, step, jnp.stack([0 * anchor, anchor])))


def _halves(clusters: _Clusters, parents: Array, sides: Array) -> tuple[Array, Array, Array]:
    """The two parts' shares [P, U] after EM within each parent, and their log marginal [P]."""
    units, shares, count = clusters.units, clusters.shares[parents], len(parents)
    means = ratio(units.totals, units.sizes[:, None]).T

    def step(_: Array, carry: Any) -> Any:
        parts = jnp.vstack([shares * (1 - carry[0]), shares * carry[0]])
        totals = matmul(parts, units.totals)
        marginals, pull_back = jax.vjp(clusters.evidence.log_marginals, totals)
        natural = pull_back(jnp.ones_like(marginals))[0].at[:, 0].set(jnp.log(totals[:, 0] + 1e-6))
        sides = jax.nn.sigmoid(matmul(natural[count:] - natural[:count], means))
        return sides, parts, marginals[:count] + marginals[count:]

    start = sides, jnp.vstack([shares, shares]), jnp.zeros(count, float)
    _, parts, marginals = lax.fori_loop(0, _SPLIT_STEPS, step, start)
    return parts[:count], parts[count:], marginals
