"""A split-merge move for components that are not conjugate (after Jain and Neal 2007).

Two anchors propose to split their cluster, or to merge their two. Newton's method fits one atom to
all the members, and EM fits two. That launch never reads how the members are now divided, nor their
atoms, so it serves both directions. Atoms are proposed from Student t densities about the fits.
"""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import select
from dpjax.core.pytree import Requirement
from dpjax.core.special import matmul
from dpjax.core.triangles import solve_lower
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo
from dpjax.moves.gradient.curvature import inverse_root
from dpjax.moves.gradient.joint import Joint, Position, needs_gradients, product
from dpjax.moves.partitions import needs_partition_prior, partition_prior
from dpjax.moves.state import ChainState

_POOLED_STEPS, _STEPS, _DEGREES, _CANDIDATES = 2, 8, 8, 4


class LaplaceSplitMerge(Move):
    """Propose to split a cluster or merge two, with new atoms and with the weights integrated out.

    It needs urn weights, `BetaSticks` or `SpatialGamma`; and `Program` or `Custom` components with
    second derivatives and at most 16 numbers in an atom. `overflow` is as for `SplitMerge`.
    """

    reads: ClassVar = "labels", "atoms"
    integrates_out: ClassVar = ("weights",)
    _is_tuned: ClassVar = True

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield needs_partition_prior(self, model.weights)
        yield needs_gradients(self, model)

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        joint = Joint.of(model.components, data, state._tuning)
        if not has_small_atoms(joint):
            raise ValueError("LaplaceSplitMerge takes atoms of at most 16 numbers; leave it out")
        uniform_key, atom_key, target_key, settle_key, fresh_key = jax.random.split(key, 5)
        uniforms = open_uniform(uniform_key, (len(data) + _CANDIDATES + 3,))
        (position, labels), anchors = (
            joint.position(state),
            _anchors(joint, uniforms[len(data) : -1]),
        )
        kept, parted = pair = labels[anchors]
        splitting, members = kept == parted, data.mask & ((labels == kept) | (labels == parted))
        free, launch = members.at[anchors].set(False), _launched(joint, position, members, anchors)

        # The three atoms are those of the two parts, and of the whole.
        is_new = jnp.array([splitting, splitting, ~splitting])
        present = position.clusters[jnp.append(pair, kept)]
        atoms = jnp.where(is_new[:, None], launch.draw(atom_key), present)
        log_priors, fits = _scored(joint, position, atoms)
        odds = launch.log_odds + fits[1] - fits[0]
        second = jnp.where(
            splitting, uniforms[: len(data)] < jax.nn.sigmoid(odds), labels == parted
        )
        second = (free & second).at[anchors[1]].set(True)
        log_sides = jax.nn.log_sigmoid(jnp.where(second, odds, -odds))
        gains = jnp.where(second, fits[1], fits[0]) - fits[2] - jnp.where(free, log_sides, 0)

        prior = partition_prior(model.weights)(model.weights, state.weights)
        merged = state.sizes.at[parted].set(0).at[kept].set(members.sum(dtype=jnp.int32))
        sides = jnp.stack([members & ~second, second])
        log_prior, vacant = prior.log_split(target_key, merged, pair, sides, data.x)
        log_atoms = jnp.sum(jnp.array([1, 1, -1]) * (log_priors - launch.log_prob(atoms)))
        log_split = log_prior + log_atoms + jnp.where(members, gains, 0).sum()
        accept = (data.count > 1) & (
            jnp.log(uniforms[-1]) < jnp.where(splitting, log_split, -log_split)
        )

        target = jnp.where(splitting, vacant, kept)
        first, other = jnp.where(splitting, atoms[:2], atoms[2])
        position = position._replace(
            clusters=position.clusters.at[kept].set(first).at[target].set(other)
        )
        new = state.replace(labels=jnp.where(second, target, state.labels))
        new = joint.state(fresh_key, new, position, jnp.where(second, target, labels))
        state = select(accept, new, state)
        weights = prior.settled(settle_key, state.labels, data.x, state.labels[anchors])
        return state.replace(weights=weights), MoveInfo(accept, 1, splitting & jnp.isnan(log_prior))


def has_small_atoms(joint: Joint) -> bool:
    return joint.plan.size("cluster") == joint.plan.dense_size("cluster")


class _Launch(NamedTuple):
    """Three atoms' `modes` [3, C] and upper `roots` [3, C, C] of spread; the second part's odds."""

    modes: Array
    roots: Array
    log_odds: Array

    def draw(self, key: Array) -> Array:
        normals = jax.random.normal(key, (3, _DEGREES + self.modes.shape[1]))
        scores = normals[:, _DEGREES:] / jnp.sqrt(jnp.mean(normals[:, :_DEGREES] ** 2, 1))[:, None]
        return self.modes + jax.vmap(product)(self.roots, scores)

    def log_prob(self, atoms: Array) -> Array:
        lower, total = jnp.swapaxes(self.roots, 1, 2), _DEGREES + atoms.shape[1]
        squares = jnp.sum(solve_lower(lower, atoms - self.modes, transposed=True) ** 2, 1)
        constant = math.lgamma(total / 2) - math.lgamma(_DEGREES / 2)
        constant -= atoms.shape[1] / 2 * math.log(_DEGREES * math.pi)
        log_volumes = jnp.log(jnp.diagonal(lower, axis1=1, axis2=2)).sum(1)
        return constant - log_volumes - total / 2 * jnp.log1p(squares / _DEGREES)


def _anchors(joint: Joint, uniforms: Array) -> Array:
    """A random subject, and among a few others the one whose clusters were most like its own.

    That is as they were in warm-up, so the choice cancels from the acceptance ratio.
    """
    rows, count = joint.units, joint.units.count
    one = jnp.minimum(jnp.floor(uniforms[0] * count).astype(jnp.int32), count - 1)
    gaps = jnp.minimum(jnp.floor(uniforms[2:] * (count - 1)).astype(jnp.int32), count - 2)
    one, others = rows.real_first[one], rows.real_first[(one + 1 + gaps) % count]
    (d, c, _), curvature = joint.dense_sizes, joint.tuning.curvature
    offsets = curvature.anchors[others, :c] - curvature.anchors[one, :c]
    distances = jnp.sum(matmul(offsets, curvature.arms[one, :, d:]) * offsets, 1)
    looked_at = jnp.arange(_CANDIDATES) < uniforms[1] * _CANDIDATES
    return jnp.stack([one, others[jnp.argmin(jnp.where(looked_at, distances, jnp.inf))]])


def _scored(joint: Joint, position: Position, atoms: Array) -> tuple[Array, Array]:
    """Three atoms' log priors [3], and every subject's log density under each [3, S]."""
    values = joint.shared(position.shared)[0]
    return jax.vmap(
        lambda free: (joint.cluster(free, values)[1], joint.in_cluster(position, free))
    )(atoms)


def _launched(joint: Joint, position: Position, members: Array, anchors: Array) -> _Launch:
    (d, c, _), curvature = joint.dense_sizes, joint.tuning.curvature
    values, count = joint.shared(position.shared)[0], len(members)

    def total(shares: Array, each: Array) -> Array:
        return jnp.where(shares > 0, shares * each.T, 0).sum(-1).T

    def local(atom: Array) -> Any:
        """The value, gradient and Hessian of each subject's term, and of the prior as one more."""

        def terms(copies: Array) -> Array:
            fits = joint.subjects(position.shared, copies[:-1], position.subjects)
            return jnp.append(fits, joint.cluster(copies[-1], values)[1])

        def slopes(atom: Array) -> Any:
            found, pull = jax.vjp(terms, jnp.broadcast_to(atom, (count + 1, c)))
            (gradients,) = pull(jnp.ones_like(found))
            return gradients, (found, gradients)

        hessians, (found, gradients) = jax.jacfwd(slopes, has_aux=True)(atom)
        return found, gradients, hessians

    arms = jnp.concatenate([curvature.arms, curvature.cluster_prior[None, d:]])

    def newton(shares: Array, gradients: Array, hessians: Array) -> tuple[Array, Array]:
        # The information stands in where a kink or an inflection leaves no curvature.
        information = total(shares, arms[..., d:])
        root = inverse_root(0.03 * information - total(shares, hessians), information, 1e-4)
        return product(root, product(root.T, total(shares, gradients))), root

    def improve(index: Array, carry: Any) -> Any:
        shares, atoms, before, steps, roots, lengths = carry
        tried = atoms + lengths[:, None] * steps
        found, gradients, hessians = jax.vmap(local)(tried)
        is_better = (index == 0) | (jax.vmap(total)(shares, found - before) >= -0.01)
        atoms, found = (
            jnp.where(is_better[:, None], *each) for each in ((tried, atoms), (found, before))
        )

        # The members first go to the anchor that pulls the pooled atom most as they do.
        pulls = jax.vmap(product, (None, 0))(roots[2].T, gradients[2])
        distances = jnp.sum((pulls[:, None] - pulls[anchors]) ** 2, -1)
        odds = jnp.log(shares[1, :-1].sum() / shares[0, :-1].sum()) + found[1] - found[0]
        second = jnp.where(
            index == _POOLED_STEPS, distances[:, 1] < distances[:, 0], jax.nn.sigmoid(odds)
        )
        second = jnp.nan_to_num(second).at[anchors].set(jnp.arange(2.0))
        parts = (jnp.stack([1 - second, second]) * shares[2]).at[:, -1].set(1)
        shares = shares.at[:2].set(jnp.where(index < _POOLED_STEPS, shares[:2], parts))

        new = jax.vmap(newton)(shares, gradients, hessians)
        steps, roots = jax.vmap(select)(is_better, new, (steps, roots))
        return shares, atoms, found, steps, roots, jnp.where(is_better, 1, lengths / 4)

    # Where the members' clusters were in warm-up, less what the shared parameters took over since.
    shares = jnp.append(members, True).astype(float)
    arm = total(shares, arms)
    root = inverse_root(arm[:, d:], arm[:, d:])
    drift = product(arm[:, :d], position.shared[:d] - curvature.shared_anchor)
    start = total(members / members.sum(), curvature.anchors[:, :c]) - product(
        root, product(root.T, drift)
    )
    first = shares, start, jnp.zeros(count + 1), jnp.zeros(c), root, jnp.ones(())
    carry = jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), first)
    shares, atoms, _, steps, roots, lengths = lax.fori_loop(0, _STEPS, improve, carry)
    return _Launch(
        atoms + lengths[:, None] * steps,
        roots,
        jnp.log(shares[1, :-1].sum() / shares[0, :-1].sum()),
    )
