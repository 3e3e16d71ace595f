"""Random-walk Metropolis for the atoms of `Custom` components."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax.components.base import Atom, refresh_empty
from dpjax.components.custom import Custom
from dpjax.core.numerics import real
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import constrain, unconstrain
from dpjax.moves.atoms import update_atoms
from dpjax.moves.base import MoveInfo


@update_atoms.register(Custom)
def _walk(
    components: Custom, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array
) -> tuple[Atom, MoveInfo]:
    _, unravel = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], atoms))

    def to_free(atom: Atom) -> Array:
        return ravel_pytree({n: unconstrain(p, atom[n]) for n, p in components.prior.items()})[0]

    def from_free(free: Array) -> tuple[Atom, Array]:
        pairs = {name: constrain(components.prior[name], z) for name, z in unravel(free).items()}
        log_prior = real(sum(density for _, density in pairs.values()))
        return {name: value for name, (value, _) in pairs.items()}, log_prior

    def log_terms(free: Array) -> tuple[Array, Array]:
        atoms, log_priors = jax.vmap(from_free)(free)
        own = jax.tree.map(lambda leaf: leaf[labels], atoms)
        return log_priors, jax.vmap(components.log_prob)(own, rows.y, rows.x)

    def step(carry: Any, item: tuple[Array, Array]) -> tuple[Any, Array]:
        (free, (log_priors, by_row)), (coordinate, (size, direction, chance)) = carry, item
        # Steps spread over three decades suit any prior's width without adaptation.
        move = 10 ** (0.7 - 3 * size**2) * jax.scipy.special.ndtri(direction) / jnp.sqrt(sizes + 1)
        moved = free.at[:, coordinate].add(move)
        new_priors, new_by_row = log_terms(moved)
        # Summing differences, not differencing sums, keeps float32 accurate in large clusters.
        changes = jnp.where(new_by_row == by_row, 0, new_by_row - by_row)
        gain = new_priors - log_priors + jax.ops.segment_sum(changes, labels, len(sizes))
        accept = jnp.log(chance) < gain
        kept = (
            jnp.where(accept, new_priors, log_priors),
            jnp.where(accept[labels], new_by_row, by_row),
        )
        return (jnp.where(accept[:, None], moved, free), kept), jnp.sum(accept & (sizes > 0))

    walk_key, fresh_key = jax.random.split(key)
    free = jax.vmap(to_free)(atoms)
    coordinates = jnp.tile(jnp.arange(free.shape[1]), components.num_steps)
    uniforms = open_uniform(walk_key, (len(coordinates), 3, len(sizes)))
    (free, _), accepted = jax.lax.scan(step, (free, log_terms(free)), (coordinates, uniforms))
    atoms = refresh_empty(fresh_key, components, jax.vmap(from_free)(free)[0], sizes)
    return atoms, MoveInfo(accepted.sum(), len(coordinates) * jnp.sum(sizes > 0))
