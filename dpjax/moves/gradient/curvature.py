"""Fisher information at a position, and the linear map that it gives for any labels.

Information is estimated from the scores of rows that the model simulates, so it needs no second
derivative, is never negative, and is exactly zero along any ridge of the likelihood.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import epsilon
from dpjax.core.triangles import forced_cholesky, invert_lower
from dpjax.moves.gradient.joint import Joint, Position, product
from dpjax.moves.gradient.tuning import Curvature

_einsum = jax.tree_util.Partial(jnp.einsum, precision="highest")


def learned(key: Array, joint: Joint, position: Position, labels: Array, rate: Array) -> Curvature:
    """The joint's curvature, moved at this rate toward what holds at the position."""
    (d, c, u), panel, old = joint.dense_sizes, joint.panel, joint.tuning.curvature
    shared, clusters = position.shared, position.clusters[labels]

    def moved(change: Array) -> Any:
        """How subjects follow a change in the dense shared coordinates and in their cluster's."""
        placed = joint.placed(
            shared + jnp.pad(change[:d], (0, len(shared) - d)),
            clusters + jnp.pad(change[d:], (0, clusters.shape[1] - c)),
            position.subjects,
        )
        return (placed.free[:, :u], placed.scores), placed.free

    (drifts, residuals), free = jax.jacfwd(moved, has_aux=True)(jnp.zeros(d + c))
    whole, observed = _row_scores(key, joint, shared, clusters, free)
    own, scores = whole[..., d + c :], whole[..., : d + c]
    scores += _einsum("bgi,gij->bgj", own, panel.by_block(drifts))
    of_shared, of_clusters = _prior_slopes(joint, position)
    occupied = jnp.zeros(len(of_clusters)).at[labels].set(1)
    found = Curvature(
        shared_anchor=shared[:d],
        anchors=jnp.hstack([clusters[:, :c], free[:, :u]]),
        slopes=panel.merged(observed[..., d + c :].sum(0)),
        own=panel.merged(_einsum("bgi,bgj->gij", own, whole)),
        corner=_gram(scores[..., :d]) + _gram(residuals[..., :d]) + _gram(of_shared),
        arms=panel.merged(_einsum("bgi,bgj->gij", scores[..., d:], scores))
        + _einsum("sui,suj->sij", residuals[..., d:], residuals),
        cluster_prior=_gram(of_clusters * occupied[:, None, None]) / occupied.sum(),
    )
    is_finite = jnp.isfinite(sum(map(jnp.sum, jax.tree.leaves(found))))
    return jax.tree.map(
        lambda old, new: jnp.where(is_finite, old * (1 - rate) + rate * new, old), old, found
    )


def whitening(joint: Joint, labels: Array, sizes: Array) -> Callable[[Position], Position]:
    """A linear map to changes of position, from coordinates of about unit posterior spread.

    Each cluster follows the shared parameters to where its rows then want it. So a shared intercept
    and the clusters' levels move together along their ridge, as far as their priors allow.
    """
    (d, c, u), curvature, occupied = joint.dense_sizes, joint.tuning.curvature, sizes > 0
    arms = jax.ops.segment_sum(curvature.arms, labels, len(sizes)) + curvature.cluster_prior[d:]
    roots = jax.vmap(lambda arm: inverse_root(arm[:, d:], arm[:, d:]))(arms)
    crosses = _einsum("kji,kjd->kid", roots, arms[..., :d]) * occupied[:, None, None]
    corner = curvature.corner + occupied.sum() * curvature.cluster_prior[:d, :d]
    root = inverse_root(corner - _gram(crosses), corner)
    counts = joint.panel.counts

    def changes(white: Position) -> Position:
        shared = product(root, white.shared[:d])
        dense = jax.vmap(lambda root, cross, own: product(root, own - product(cross, shared)))(
            roots, crosses, white.clusters[:, :c]
        )
        return Position(
            jnp.append(shared, white.shared[d:]),
            jnp.hstack([dense, white.clusters[:, c:] / jnp.sqrt(1 + sizes[:, None])]),
            jnp.hstack(
                [white.subjects[:, :u], white.subjects[:, u:] / jnp.sqrt(1 + counts[:, None])]
            ),
        )

    return changes


def inverse_root(precision: Array, scale: Array, share: float | None = None) -> Array:
    """An upper triangle R with R R' about the inverse of a precision, which may be indefinite.

    A `share` of the diagonal of `scale` is added; by default enough to cover its rounding.
    """
    floor = (share or 32 * epsilon()) * jnp.abs(jnp.diagonal(scale)) + jnp.finfo(scale.dtype).tiny
    return invert_lower(forced_cholesky(precision + jnp.diag(floor), floor)).T


def _gram(vectors: Array) -> Array:
    """The sum of outer products over all the leading axes."""
    axes = tuple(range(vectors.ndim - 1))
    return jnp.tensordot(vectors, vectors, (axes, axes), precision="highest")


def _row_scores(
    key: Array, joint: Joint, shared: Array, clusters: Array, free: Array
) -> tuple[Array, Array]:
    """Gradients [B, G, d + c + u] of each row's log likelihood, at a simulated y and its own."""
    (d, c, u), program, panel = joint.dense_sizes, joint.program, joint.panel

    def one(own: tuple[Array, Array], row: Any, x: Any) -> tuple[Array, Array]:
        def distribution(dense: Array) -> Any:
            known = joint.shared(shared, dense[:d])[0]
            known |= joint.cluster(own[0], known, dense[d : d + c])[0]
            named = joint.named("subject", own[1], dense[d + c :])
            return program.row(known | program.from_free("subject", named, known, x)[0], x)

        (key, simulated), point = row, jnp.concatenate([shared[:d], own[0][:c], own[1][:u]])
        with contextlib.suppress(NotImplementedError):
            simulated = distribution(point).sample(key)
        both = jax.tree.map(lambda *each: jnp.stack(each[: 1 + (u > 0)]), simulated, row[1])
        scores = jax.vmap(jax.grad(lambda dense, y: distribution(dense).log_prob(y)), (None, 0))(
            point, both
        )
        return scores[0], scores[-1]

    # JAX's Poisson sampler takes only its default kind of key.
    keys = jax.random.split(
        jax.random.key(jax.random.bits(key), impl="threefry2x32"), panel.present.shape
    )
    found = panel.replace(y=(keys, panel.y)).each(one, (clusters, free))
    return jax.tree.map(lambda leaf: panel.masked(jnp.where(jnp.isfinite(leaf), leaf, 0)), found)


def _prior_slopes(joint: Joint, position: Position) -> tuple[Array, Array]:
    """Jacobians of the priors' scores: the shared [d, d], and each cluster's [K, c, d + c]."""
    (d, c, _), program, shared = joint.dense_sizes, joint.program, position.shared

    def of_shared(dense: Array) -> Array:
        return program.scores("shared", joint.named("shared", shared, dense), {})[:d]

    def of_cluster(dense: Array, cluster: Array) -> Array:
        known = joint.shared(shared, dense[:d])[0]
        return program.scores("cluster", joint.named("cluster", cluster, dense[d:]), known)[:c]

    points = jax.vmap(lambda cluster: jnp.append(shared[:d], cluster[:c]))(position.clusters)
    return jax.jacfwd(of_shared)(shared[:d]), jax.vmap(jax.jacfwd(of_cluster))(
        points, position.clusters
    )
