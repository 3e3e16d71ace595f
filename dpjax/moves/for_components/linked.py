"""The update of `LinkedNormal` components: their base measure, its mean function, and the atoms."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy import special

from dpjax.components.base import Atom
from dpjax.components.linked import OF_ATOMS, OF_MEAN, LinkedNormal
from dpjax.core.fields import Basis
from dpjax.core.lanes import select
from dpjax.core.special import times
from dpjax.core.triangles import cholesky, log_determinant, rounding_floor, solve_lower
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values, constrain, unconstrain
from dpjax.moves.base import MoveInfo
from dpjax.moves.base_measure import update_jointly


@update_jointly.register(LinkedNormal)
def _update(
    components: LinkedNormal,
    key: Array,
    values: Values,
    atoms: Atom,
    rows: Rows,
    labels: Array,
    sizes: Array,
) -> tuple[Values, Atom, MoveInfo]:
    """The base measure given the occupied atoms; mu with the offsets summed out; the atoms.

    Given the offsets mu could hardly move, nor they given mu, so they are drawn as one block.
    """
    base_key, mean_key, atom_key = jax.random.split(key, 3)
    cells, counts = components._cells(rows, labels, len(sizes))
    offsets, variances = atoms["offset"].ravel(), atoms["variance"].ravel()
    values = _update_base(components, base_key, values, offsets, variances, counts > 0)
    values, info = update_mean(components, mean_key, values, rows, cells, counts, variances)
    return values, components.given(values).update(atom_key, atoms, rows, labels, sizes), info


def _update_base(
    components: LinkedNormal,
    key: Array,
    values: Values,
    offsets: Array,
    variances: Array,
    occupied: Array,
) -> Values:
    terms = jnp.stack([jnp.ones_like(offsets), offsets**2, jnp.log(variances), 1 / variances])
    count, squares, logs, precisions = jnp.where(occupied, terms, 0).sum(1)

    def log_likelihood(part: LinkedNormal) -> Array:
        each = part.shape * jnp.log(part._rate) - special.gammaln(part.shape)
        of_offsets = count * jnp.log(part.spread) + squares / (2 * part.spread**2)
        return count * each - part.shape * logs - part._rate * precisions - of_offsets

    held = {name: value for name, value in values.items() if name not in OF_ATOMS}
    return values | components.given(held).update_values(key, values, log_likelihood)


def _regress(
    components: LinkedNormal, rows: Rows, cells: Array, counts: Array, variances: Array
) -> tuple[Array, tuple[Basis | None, Array, Array]]:
    """The log evidence up to a constant; the basis; its normals' mean and root precision.

    Each occupied atom counts once, through the mean of its rows. Rows add only their
    differences from that mean, which say nothing of mu if they share one x.
    """
    basis = components._basis()
    table = jnp.column_stack([jax.vmap(lambda x: components._features(basis, x))(rows.x), rows.y])
    means = jax.ops.segment_sum(table, cells, len(counts)) / jnp.maximum(counts, 1)[:, None]
    noise = jnp.where(counts > 0, components.spread**2 + variances / jnp.maximum(counts, 1), 1)
    scales = jnp.where(cells < 0, 0, jax.lax.rsqrt(variances)[cells])
    design = jnp.vstack(
        [means * jax.lax.rsqrt(noise)[:, None], (table - means[cells]) * scales[:, None]]
    )
    products = jnp.matmul(design.T, design, precision="highest")
    gram = products[:-1, :-1]
    root = cholesky(jnp.eye(len(gram)) + gram + rounding_floor(gram))
    centre = solve_lower(root, solve_lower(root, products[:-1, -1]), transposed=True)
    # Explicit residuals keep the digits that a difference of sums of squares would lose.
    misfit = jnp.sum(times(design, jnp.append(centre, -1)) ** 2) + jnp.sum(centre**2)
    return -(misfit + jnp.log(noise).sum()) / 2 - log_determinant(root), (basis, centre, root)


def update_mean(
    components: LinkedNormal,
    key: Array,
    values: Values,
    rows: Rows,
    cells: Array,
    counts: Array,
    variances: Array,
) -> tuple[Values, MoveInfo]:
    """Metropolis steps for the hyperparameters with mu and the offsets summed out, and then mu."""
    priors = {name: prior for name, prior in components.priors.items() if name in OF_MEAN}
    start, unravel = ravel_pytree({n: unconstrain(p, values[n]) for n, p in priors.items()})

    def assess(point: Array) -> tuple[Array, Array, Values, Any]:
        pairs = {name: constrain(priors[name], free) for name, free in unravel(point).items()}
        learned = {name: value for name, (value, _) in pairs.items()}
        evidence, found = _regress(
            components.given(values | learned), rows, cells, counts, variances
        )
        return evidence + sum(density for _, density in pairs.values()), point, learned, found

    def step(best: Any, move: tuple[Array, Array]) -> tuple[Any, Array]:
        shift, log_uniform = move
        new = assess(best[1] + shift)
        accept = (log_uniform == -jnp.inf) | (new[0] - best[0] > log_uniform)
        return select(accept, new, best), accept

    move_key, normal_key = jax.random.split(key)
    moves = _moves(move_key, len(start), len(rows))
    # The first move stays put and is always accepted, so that `assess` is compiled once.
    blank = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(assess, start))
    best, accepted = jax.lax.scan(step, (blank[0], start, *blank[2:]), moves)
    learned: Any
    _, _, learned, (basis, centre, root) = best
    noise = jax.random.normal(normal_key, (len(centre) + 1,))
    normals = centre + solve_lower(root, noise[1:], transposed=True)
    values = values | learned
    info = MoveInfo(accepted.sum() - 1, len(accepted) - 1)
    return values | components.given(values)._mean_values(basis, normals, noise[0]), info


def _moves(key: Array, size: int, num_rows: int) -> tuple[Array, Array]:
    """Symmetric shifts of about two coordinates, on mixed scales, and their log thresholds."""
    # A move costs a pass over the rows, so few rows afford more.
    count = min(3 * size, (2 + size // 4) * max(1, min(4, 2000 // num_rows)))
    shift_key, pick_key, rest_key = jax.random.split(key, 3)
    picks, (scales, thresholds) = (
        open_uniform(pick_key, (count, size)),
        open_uniform(rest_key, (2, count)),
    )
    chosen = (picks * size < 1.5) | (picks == picks.min(1, keepdims=True, initial=1))
    shifts = chosen * jax.random.normal(shift_key, picks.shape) * 2 * 0.1 ** scales[:, None]
    return jnp.pad(shifts, ((1, 0), (0, 0))), jnp.append(-jnp.inf, jnp.log(thresholds))
