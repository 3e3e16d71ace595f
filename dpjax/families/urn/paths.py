"""One history of the urn: how the filter gives it, and what follows from it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from dpjax.components import Conjugate
from dpjax.components.statistics import posterior_atoms
from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree
from dpjax.core.status import Status, flag
from dpjax.core.variates import open_uniform
from dpjax.distributions.learnable import Values
from dpjax.families.urn.filtering import ParticleState, empty_urns, observe
from dpjax.families.urn.fit import UrnDraws, birth_numbers
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.moving import drifted, moved
from dpjax.families.urn.series import Series

_CANDIDATES, _PILOT_PARTICLES, _REDRAWN = 48, 8, 0.5


class UrnPath(Pytree):
    """A chain's state: the rows' components and how many lived on, with the atoms integrated out.

    A cell is a component at a time, and a cluster is a run of cells that survivors link.

    Attributes:
        labels: the components of the rows in the order of time, shape [E].
        survivors: each cell's rows from earlier times, shape [T, K].
        log_evidence: the estimate by the filter that drew the path.
    """

    labels: Array
    survivors: Array
    values: Values
    component_values: Values
    log_evidence: Array
    sweep: Array
    status: Array

    @property
    def slots(self) -> Array:
        """`labels`, under its name in version 0.1."""
        return self.labels


class Traced(NamedTuple):
    """A filter's last state, and paths drawn from its genealogy.

    Attributes:
        effective_size: of the weights after each row, shape [E].
        effective_paths: how many equal families the paths amount to at the first row.
    """

    state: ParticleState
    paths: UrnPath
    effective_size: Array
    effective_paths: Array


def trace(
    key: Array,
    model: PolyaUrn,
    series: Series,
    num_particles: int,
    capacity: int,
    threshold: Any,
    num_paths: int,
) -> Traced:
    start_key, row_key, pick_key = jax.random.split(key, 3)
    rows, count = series.rows, len(series.times)

    def forward(carry: Any, row: Any) -> tuple[Any, Any]:
        (state, history), (index, period, *rest) = carry, row
        state, assigned = observe(
            jax.random.fold_in(row_key, index), state, model, threshold, *rest
        )
        history = lax.dynamic_update_index_in_dim(history, state.counts, period, 0)
        return (state, history), assigned

    start = empty_urns(start_key, model, num_particles, capacity)
    history = jnp.zeros((count, capacity, num_particles), jnp.int32)
    inputs = jnp.arange(len(rows)), series.period, rows.y, rows.x, rows.mask
    (state, history), assignments = lax.scan(forward, (start, history), inputs)
    state = state.replace(log_evidence=assignments.log_prob.sum())

    picks = pick_particles(pick_key, state.log_weights, num_paths)
    founders, lineage = lax.scan(
        lambda own, parents: (parents[own], own), picks, assignments.parents, reverse=True
    )
    families = jnp.zeros(num_particles).at[founders].add(1 / num_paths)
    ends = jnp.append(series.first[1:], len(rows)) - 1

    def path(pick: Array, line: Array) -> UrnPath:
        labels = assignments.labels[jnp.arange(len(rows)), line]
        counts = history[jnp.arange(count), :, line[ends]]
        values = jax.tree.map(lambda leaf: leaf[pick], (state.values, state.component_values))
        survivors = counts - cell_sizes(series, labels, capacity)
        rest = state.log_evidence, jnp.int32(0), state.status
        return UrnPath(labels, survivors, values[0], values[1], *rest)

    paths = jax.vmap(path, (0, 1))(picks, lineage)
    return Traced(state, paths, assignments.effective_size, 1 / jnp.sum(families**2))


def pick_particles(key: Array, log_weights: Array, count: int) -> Array:
    """Independent draws by weight."""
    through = jnp.cumsum(jnp.exp(log_weights))
    picks = jnp.searchsorted(through, open_uniform(key, (count,)) * through[-1])
    return jnp.minimum(picks, len(through) - 1).astype(jnp.int32)


def trace_given(
    key: Array, model: PolyaUrn, series: Series, values: Any, num_particles: int, capacity: int
) -> UrnPath:
    """One path from a filter at these hyperparameters of the weights and of the components."""
    fixed = model.replace(
        weights=model.weights.given(values[0]), components=model.components.given(values[1])
    )
    paths = trace(key, fixed, series, num_particles, capacity, 0.5, 1).paths
    path = jax.tree.map(lambda leaf: leaf[0], paths)
    return path.replace(values=values[0], component_values=values[1])


def pilot(key: Array, model: PolyaUrn, series: Series, capacity: int) -> UrnPath:
    """A start for a chain: the best of many small filters, each with some hyperparameters redrawn.

    The chain is slow to cross from a long memory to a short one, which a filter judges at once.
    """

    def attempt(key: Array, best: UrnPath | None) -> UrnPath:
        keys = jax.random.split(key, 4)
        values = model.weights.draw_values(keys[0]), model.components.draw_values(keys[1])
        if best is not None:
            fresh, unravel = ravel_pytree(values)
            old = ravel_pytree((best.values, best.component_values))[0]
            keeps = (open_uniform(keys[2], old.shape) > _REDRAWN) & (best.log_evidence > -jnp.inf)
            values = unravel(jnp.where(keeps, old, fresh))
        return trace_given(keys[3], model, series, values, _PILOT_PARTICLES, capacity)

    def improved(index: Array, best: UrnPath) -> UrnPath:
        new = attempt(jax.random.fold_in(key, index), best)
        return select(
            (new.log_evidence > best.log_evidence) | ~(best.log_evidence > -jnp.inf), new, best
        )

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, key, None))
    count = _CANDIDATES if model.weights.priors or model.components.priors else 1
    path = lax.fori_loop(0, count, improved, blank.replace(log_evidence=real(-jnp.inf)))
    # A crowded start is still a valid one, and so rough an estimate must not hold a chain back.
    return path.replace(
        status=path.status & ~Status.BUFFER_FULL.value,
        log_evidence=real(-jnp.inf),
    )


def cell_sizes(series: Series, labels: Array, capacity: int) -> Array:
    """The rows that arrive in each cell, shape [T, K]."""
    empty = jnp.zeros((len(series.times), capacity), jnp.int32)
    return empty.at[series.period, labels].add(series.rows.mask)


def following(table: Array) -> Array:
    """At each time, the next one's entry; 0 at the last."""
    return jnp.concatenate([table[1:], jnp.zeros_like(table[:1])])


def futures(components: Conjugate, series: Series, path: UrnPath) -> tuple[Array, Array]:
    """Sufficient statistics [T, K, 1 + S] of each cell's rows, and its cluster's from then on."""
    count, capacity = path.survivors.shape
    cells = jnp.where(series.rows.mask, series.period * capacity + path.labels, -1)
    own = series.rows.totals(components.row_statistics, cells, count * capacity).reshape(
        count, capacity, -1
    )

    def back(ahead: Array, cell: Any) -> tuple[Array, Array]:
        statistics, survivors, gap = cell
        total = statistics + ahead
        return jnp.where(survivors[:, None] > 0, drifted(components, total, gap), 0), total

    inputs = own, path.survivors, series.gaps
    return own, lax.scan(back, jnp.zeros_like(own[0]), inputs, reverse=True)[1]


def log_marginals(components: Conjugate, statistics: Array) -> Array:
    return jax.vmap(lambda packed: components.log_marginal(components.unpack_statistics(packed)))(
        statistics
    )


def sample_atoms(key: Array, components: Conjugate, series: Series, path: UrnPath) -> Any:
    """Each cell's atom [T, K, ...] given the path; an empty cell's is from the prior."""
    birth_key, move_key = jax.random.split(key)
    shape, (_, ahead) = path.survivors.shape, futures(components, series, path)
    flat = jax.vmap(components.unpack_statistics)(ahead.reshape(-1, ahead.shape[-1]))
    statistics, fresh = jax.tree.map(
        lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]),
        (flat, posterior_atoms(birth_key, components, flat)),
    )

    def forward(atoms: Any, cell: Any) -> tuple[Any, Any]:
        key, gap, survivors, known, fresh = cell
        atoms = jax.vmap(select)(survivors > 0, moved(key, components, atoms, gap, known), fresh)
        return atoms, atoms

    inputs = jax.random.split(move_key, shape[0]), series.gaps, path.survivors, statistics, fresh
    return lax.scan(forward, jax.tree.map(lambda leaf: leaf[0], fresh), inputs)[1]


def record(
    key: Array, model: PolyaUrn, series: Series, path: UrnPath
) -> tuple[UrnDraws, Array, Array]:
    """The path as a posterior draw, the user's rows' clusters numbered by birth, and a status."""
    atom_key, rest_key = jax.random.split(key)
    survivors, values = path.survivors, (path.values, path.component_values)
    counts = survivors + cell_sizes(series, path.labels, survivors.shape[1])
    atoms = sample_atoms(atom_key, model.components.given(values[1]), series, path)
    draw = UrnDraws.of(rest_key, model, *values, atoms, series.times, counts, survivors)
    names = birth_numbers(counts, survivors)[series.period, path.labels]
    broken = jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(atoms)]).any()
    labels = jnp.where(series.place < 0, -1, names[series.place])
    return draw, labels, path.status | flag(broken, Status.NUMERICAL)
