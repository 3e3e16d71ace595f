"""Random-walk Metropolis for the atoms of `Custom` and `Program` components."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax.components.base import Atom, Components, refresh_empty
from dpjax.components.custom import Custom
from dpjax.components.program.marginal import ProgramBySubject
from dpjax.components.program.planned import Planned
from dpjax.components.subjects import BySubject, for_rows
from dpjax.core.numerics import real
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import constrain, unconstrain
from dpjax.moves.atoms import update_atoms
from dpjax.moves.base import MoveInfo

_PROGRAM_STEPS = 2, 8
"""The fewest and the most in a sweep. They are for small clusters; `Hamiltonian` moves the rest."""


@update_atoms.register(Custom)
def _walk_custom(
    components: Custom, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array
) -> tuple[Atom, MoveInfo]:
    _, unravel = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], atoms))

    def to_free(atom: Atom) -> Array:
        return ravel_pytree({n: unconstrain(p, atom[n]) for n, p in components.prior.items()})[0]

    def from_free(free: Array) -> tuple[Atom, Array]:
        pairs = {name: constrain(components.prior[name], z) for name, z in unravel(free).items()}
        log_prior = real(sum(density for _, density in pairs.values()))
        return {name: value for name, (value, _) in pairs.items()}, log_prior

    free = jax.vmap(to_free)(atoms)
    coordinates = jnp.tile(jnp.arange(free.shape[1]), components.num_steps)
    return _walk(key, components, free, from_free, coordinates, rows, labels, sizes)


@update_atoms.register(Planned)
@update_atoms.register(ProgramBySubject)
def _walk_program(
    components: Components, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array
) -> tuple[Atom, MoveInfo]:
    program, (pick_key, walk_key) = for_rows(components), jax.random.split(key)

    def to_scores(atom: Atom) -> Array:
        free = program.plan.named("cluster", program.to_free("cluster", program.values | atom))
        return program.scores("cluster", free, program.values)

    def from_scores(scores: Array) -> tuple[Atom, Array]:
        return program.from_scores("cluster", scores, program.values)[::2]

    size, (fewest, most) = program.plan.size("cluster"), _PROGRAM_STEPS
    first = jax.random.randint(pick_key, (), 0, size) if size > most else 0
    coordinates = (first + jnp.arange(min(max(size, fewest), most))) % size
    scores = jax.vmap(to_scores)(atoms)
    return _walk(walk_key, components, scores, from_scores, coordinates, rows, labels, sizes)


def _walk(
    key: Array,
    components: Components,
    free: Array,
    from_free: Callable[[Array], tuple[Atom, Array]],
    coordinates: Array,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> tuple[Atom, MoveInfo]:
    """A step along each of some coordinates of `free` [K, C], whose unit is the prior's spread."""

    def log_terms(free: Array) -> tuple[Array, Array]:
        atoms, log_priors = jax.vmap(from_free)(free)
        own = jax.tree.map(lambda leaf: leaf[labels], atoms)
        if isinstance(components, BySubject):
            return log_priors, components.log_totals(own, rows, by_subject=True)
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
    uniforms = open_uniform(walk_key, (len(coordinates), 3, len(sizes)))
    (free, _), accepted = jax.lax.scan(step, (free, log_terms(free)), (coordinates, uniforms))
    atoms = refresh_empty(fresh_key, components, jax.vmap(from_free)(free)[0], sizes)
    return atoms, MoveInfo(accepted.sum(), len(coordinates) * jnp.sum(sizes > 0))
