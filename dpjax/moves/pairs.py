"""Moves on pairs of overlapping normal clusters, with the labels summed out.

Given their labels, such clusters exchange rows by a random walk, which takes thousands of sweeps on
many rows. These moves change a pair's shares and atoms at once, and keep its total weight, mean and
variance, as Richardson and Green's (1997) do. The data then hardly notice.

An urn's weights are jumps of intensity w ** (-1 - discount), so no move changes the dimension: a
split turns a tiny jump into part of a large cluster, and a merge turns that part into a tiny jump
with an atom from the prior. Like the assignment, this is exact as far as the truncation is: only
jumps above the leftover mass take part, and each is taken to have a component.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp, ndtri
from jax.scipy.stats import norm

from dpjax.components.normal import Normal
from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, require_size, static
from dpjax.core.variates import choose, choose_by_weights, open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import MoveInfo, needs
from dpjax.moves.jumps import JumpMoves, heaviest_first
from dpjax.moves.state import ChainState

_LARGE_ROWS, _MOST_TINY = 3.0, 0.05
_SPLITS = 0.3
"""The share of the moves that are splits. As many are merges, and the rest are random walks."""


_SPREADS, _MOST_ODDS = (1.0, 0.7), 0.5
"""A split's gap and log variance ratio are normal. Its log odds are uniform up to the last."""


class _Normals(NamedTuple):
    log_weights: Array
    means: Array
    variances: Array

    @property
    def atoms(self) -> dict[str, Array]:
        return {"mean": self.means, "variance": self.variances}


class PairMoves(JumpMoves):
    """Split, merge or rebalance pairs of overlapping clusters, and then draw all labels.

    It needs urn weights and scalar `Normal` components. Above a truncation level of 64, or of
    2 ** 25 over the rows, it only draws the labels.

    Args:
        num_proposals: in each sweep.
    """

    num_proposals: int = static(default=12)

    def __post_init__(self) -> None:
        require_size("num_proposals", self.num_proposals)
        super().__post_init__()

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield from super().requirements_on(model)
        is_scalar = isinstance(model.components, Normal) and not model.components.row_shape
        yield needs(self, model.components, is_scalar, "scalar Normal components")

    def _moved(
        self, key: Array, state: ChainState, model: Any, rows: Rows
    ) -> tuple[ChainState, MoveInfo]:
        count = self.num_proposals
        move_key, atom_key, label_key = jax.random.split(key, 3)
        components = model.components.given(state.component_values)
        discount = model.weights.given(state.weights.values).discount
        order, size, floor = heaviest_first(state, rows)
        every = _at(
            _Normals(state.weights.log_weights, state.atoms["mean"], state.atoms["variance"]), order
        )
        edge = jnp.maximum(jnp.log(jnp.minimum(_LARGE_ROWS / rows.count, _MOST_TINY)), floor + 1)

        def log_terms(parts: _Normals) -> Array:
            return parts.log_weights[:, None] + components.log_likelihoods(parts.atoms, rows)

        # One component at a time, or XLA would find each row's largest term again for each.
        listed = list(log_terms(every))
        scale = functools.reduce(jnp.maximum, listed)
        listed = [jnp.exp(each - scale) for each in listed]
        others = sum(listed[size:])

        def move(carry: Any, noise: Any) -> tuple[Any, Array]:
            (parts, terms, density), (uniforms, fresh) = carry, noise
            new, pair, log_ratio = _propose(
                uniforms[1:], fresh, parts, components, discount, floor, edge
            )
            own = jnp.exp(jnp.minimum(log_terms(_at(new, pair)) - scale, 60))
            stays = real(jnp.arange(size) != pair[:, None]).prod(0)
            moved = sum(map(jnp.multiply, stays, terms), others + own[0] + own[1])
            log_ratio += jnp.where(rows.mask, jnp.log(moved / density), 0).sum()
            accepted = jnp.log(uniforms[0]) < log_ratio
            parts, own, density = select(accepted, (new, own, moved), (parts, terms[pair], density))
            return (parts, terms.at[pair].set(own), density), accepted

        fresh = jax.vmap(components.sample_atom)(jax.random.split(atom_key, count))
        start = _at(every, slice(size)), jnp.stack(listed[:size]), sum(listed[:size], others)
        noise = open_uniform(move_key, (count, 7)), fresh
        (parts, terms, _), accepted = lax.scan(move, start, noise)
        every = jax.tree.map(lambda old, new: old.at[:size].set(new), every, parts)
        labels = choose_by_weights(open_uniform(label_key, (len(rows),)), [*terms, *listed[size:]])
        return state.replace(
            labels=jnp.where(rows.mask, labels % state.capacity, -1),
            atoms=every.atoms,
            weights=state.weights.replace(log_weights=every.log_weights),
        ), MoveInfo(accepted.sum(), count)


def _propose(
    uniforms: Array,
    fresh: dict[str, Array],
    parts: _Normals,
    components: Any,
    discount: Any,
    floor: Array,
    edge: Array,
) -> tuple[_Normals, Array, Array]:
    """The new components, the pair that changed, and the log ratio of their priors and proposals.

    Tiny jumps have log weights from `floor` to `edge`, and large ones above that.
    """
    kind, pick, stretch, *rest = uniforms
    splits, merges, normals = kind < _SPLITS, kind > 1 - _SPLITS, ndtri(jnp.stack(rest))

    def log_chances(parts: _Normals, to_split: Array) -> Array:
        """Of choosing each pair [guest, host]."""
        large, tiny = parts.log_weights >= edge, parts.log_weights > floor
        by_weight = jnp.where((tiny & ~large)[:, None] & large, parts.log_weights, -jnp.inf)
        claims = parts.log_weights + norm.logpdf(
            parts.means[:, None], parts.means, jnp.sqrt(parts.variances)
        )
        both = large[:, None] & large & ~jnp.eye(len(large), dtype=bool)
        by_claim = jnp.where(both, jax.nn.log_softmax(claims, axis=1), -jnp.inf)
        scores = jnp.where(to_split, by_weight, by_claim)
        return scores - logsumexp(scores)

    forth = log_chances(parts, splits)
    chosen = choose(pick, forth.ravel())
    pair = jnp.stack(jnp.divmod(jnp.maximum(chosen, 0), len(forth)))
    old = _at(parts, pair)
    log_total, (mean, variance, contrast) = logsumexp(old.log_weights), _pooled(old)
    mean, variance = select(splits, (old.means[1], old.variances[1]), (mean, variance))

    least_odds = edge - log_total
    drawn = jnp.append(
        least_odds + stretch * (_MOST_ODDS - least_odds), jnp.array(_SPREADS) * normals[1:]
    )
    walked = contrast + jnp.array([1.5, 0.6, 0.6]) * 30 ** -(stretch**2) * normals
    contrast = jnp.select([splits, merges], [drawn, contrast], walked)
    apart = _parted(log_total, mean, variance, contrast)
    log_tiny = floor + stretch * (edge - floor)
    together = _Normals(
        jnp.stack([log_tiny, log_total + jnp.log1p(-jnp.exp(log_tiny - log_total))]),
        jnp.stack([fresh["mean"], mean]),
        jnp.stack([fresh["variance"], variance]),
    )
    changed = select(merges, together, apart)
    new = jax.tree.map(lambda leaf, own: leaf.at[pair].set(own), parts, changed)

    def log_density(two: _Normals, is_together: Array) -> Array:
        """The pair's prior, given its total weight and moments, over the density that draws it."""
        log_priors, shares = jax.vmap(components.log_prior)(two.atoms), two.log_weights - log_total
        as_one = log_priors[1] - shares[1] + jnp.log(edge - floor)
        within = jnp.sum(jnp.exp(shares) * two.variances)
        as_two = (
            jnp.sum(log_priors + jnp.log(two.variances)) + jnp.log(variance) / 2 - jnp.log(within)
        )
        log_draw = norm.logpdf(contrast[1:], 0, jnp.array(_SPREADS)).sum()
        log_draw -= jnp.log(_MOST_ODDS - least_odds)
        as_two -= jnp.where(splits | merges, log_draw, 0)
        return jnp.where(is_together, as_one, as_two) - discount * shares.sum()

    log_ratio = log_density(changed, merges) - log_density(old, splits)
    log_ratio += log_chances(new, merges)[*pair] - forth[*pair]
    possible = (chosen >= 0) & (~merges | (contrast[0] < _MOST_ODDS))
    return new, pair, jnp.where(possible, log_ratio, -jnp.inf)


def _pooled(two: _Normals) -> tuple[Array, Array, Array]:
    """A pair's mean and variance; and its contrast: log odds, scaled gap and log variance ratio."""
    shares, gap = jax.nn.softmax(two.log_weights), two.means[0] - two.means[1]
    variance = jnp.sum(shares * two.variances) + shares.prod() * gap**2
    log_odds, log_ratio = (
        two.log_weights[0] - two.log_weights[1],
        jnp.log(jnp.divide(*two.variances)),
    )
    contrast = jnp.stack([log_odds, gap * lax.rsqrt(variance), log_ratio])
    return two.means[1] + shares[0] * gap, variance, contrast


def _parted(log_total: Array, mean: Array, variance: Array, contrast: Array) -> _Normals:
    """The inverse of `_pooled`. Too wide a gap gives negative variances, and so a NaN prior."""
    log_odds, gap, log_ratio = contrast
    signs, ratios = jnp.array([1.0, -1.0]), jnp.exp(jnp.stack([log_ratio, 0.0]))
    log_shares = jax.nn.log_sigmoid(signs * log_odds)
    shares = jnp.exp(log_shares)
    within = variance * (1 - shares.prod() * gap**2)
    means = mean + signs * shares[::-1] * gap * jnp.sqrt(variance)
    return _Normals(log_total + log_shares, means, within * ratios / jnp.sum(shares * ratios))


def _at(parts: _Normals, index: Any) -> _Normals:
    return jax.tree.map(lambda leaf: leaf[index], parts)
