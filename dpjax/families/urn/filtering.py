"""The particle filter, a row at a time. Atoms are integrated out, and proposals are optimal."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree
from dpjax.core.status import Status, flag, flag_invalid
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.moving import MovingNormal, drifted


class ParticleState(Pytree):
    """P weighted urns of K components each. Its size does not depend on how much it has seen.

    Attributes:
        counts: each component's living rows, shape [K, P]. Where there are none, the rest is stale.
        identities: the number, in the stream, of the row that founded each component's cluster.
        statistics, posteriors: what all of a cluster's rows, dead or alive, say of its atom.
        values, component_values: each particle's learned hyperparameters, shape [P].
        log_weights: normalized, shape [P].
        time: of the last row, in the model's units.
        log_evidence: of all the rows so far. Its exponential is unbiased.
        status: failure flags; see `dpjax.check`.
    """

    counts: Array
    identities: Array
    statistics: Array
    posteriors: Any
    values: Values
    component_values: Values
    log_weights: Array
    time: Array
    num_rows: Array
    log_evidence: Array
    status: Array

    @property
    def tallies(self) -> Array:
        """`statistics`, under its name in version 0.1."""
        return self.statistics


class Assignment(NamedTuple):
    """A row's log density, the effective particles left, and each one's parent and label [P]."""

    log_prob: Array
    effective_size: Array
    parents: Array
    labels: Array


def empty_urns(key: Array, model: PolyaUrn, num_particles: int, capacity: int) -> ParticleState:
    keys = jax.random.split(key, (2, num_particles))
    component_values = jax.vmap(model.components.draw_values)(keys[1])
    width = 1 + sum(leaf.size for leaf in jax.tree.leaves(model.components.no_statistics()))
    statistics = jnp.zeros((capacity, num_particles, width), float)
    counts = jnp.zeros((capacity, num_particles), jnp.int32)
    shapes = jax.eval_shape(
        jax.vmap(_posteriors, (None, None, 0)), model, component_values, statistics
    )
    return ParticleState(
        counts,
        counts,
        statistics,
        jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes),
        jax.vmap(model.weights.draw_values)(keys[0]),
        component_values,
        jnp.full(num_particles, -math.log(num_particles), float),
        real(-jnp.inf),
        jnp.int32(0),
        real(0),
        flag_invalid(model),
    )


def observe(
    key: Array,
    state: ParticleState,
    model: PolyaUrn,
    threshold: Any,
    y: Any,
    time: Any,
    real_row: Any,
) -> tuple[ParticleState, Assignment]:
    """Resample if need be, let time pass, and assign one row. The caller sums the evidence."""
    age_key, choice_key = jax.random.split(key)
    size = len(state.log_weights)
    uniforms, own = open_uniform(choice_key, (size + 1,)), jnp.arange(size, dtype=jnp.int32)
    due = real_row & (effective_size(state.log_weights) <= threshold * size)
    state, parents = when(due, lambda old: _resampled(uniforms[-1], old[0]), (state, own))
    elapsed = jnp.where(state.num_rows > 0, time - state.time, 0)
    state = when(elapsed > 0, lambda old: _aged(age_key, old, model, elapsed), state)

    def options(values: Values, posteriors: Any) -> tuple[Array, Array, Array]:
        components = model.components.given(values)
        fits = jax.vmap(lambda each: components.log_predictive(each, y, None))(posteriors)
        return fits, components.log_prior_predictive(y, None), components.row_statistics(y, None)

    fits, new_fit, packed = jax.vmap(options, (0, 1), (1, 0, 0))(
        state.component_values, state.posteriors
    )
    counts, opening = state.counts, model.weights.given(state.values).concentration
    joining = jnp.where(counts > 0, jnp.log(real(counts)) + fits, -jnp.inf)
    terms = jnp.concatenate([joining, (jnp.log(opening) + new_fit)[None]])
    log_fits = logsumexp(terms, 0) - jnp.log(counts.sum(0) + opening)
    log_weights = state.log_weights + jnp.where(real_row, log_fits, 0)
    log_prob = jnp.where(real_row, logsumexp(log_weights), 0)
    log_weights -= log_prob

    chosen, capacity = choose(uniforms[:-1], terms), len(counts)
    vacant = jnp.where(counts > 0, capacity, jnp.arange(capacity, dtype=jnp.int32)[:, None]).min(0)
    wants = real_row & (chosen == capacity)
    born = wants & (vacant < capacity)
    # With no vacant component the row joins the last one's cluster, and the state is flagged.
    labels = jnp.clip(jnp.where(chosen == capacity, vacant, chosen), 0, capacity - 1)
    totals = jnp.where(born[:, None], 0, state.statistics[labels, own]) + jnp.where(
        real_row, packed, 0
    )

    def written(table: Array, values: Array) -> Array:
        return table.at[labels, own].set(values, unique_indices=True, mode="promise_in_bounds")

    here = labels == jnp.arange(capacity)[:, None]
    status = flag((wants & ~born).any(), Status.BUFFER_FULL)
    state = state.replace(
        counts=counts + (here & real_row),
        identities=jnp.where(here & born, state.num_rows, state.identities),
        statistics=written(state.statistics, totals),
        posteriors=jax.tree.map(
            written, state.posteriors, _posteriors(model, state.component_values, totals)
        ),
        log_weights=log_weights,
        time=jnp.maximum(state.time, time),
        num_rows=state.num_rows + real_row,
        status=state.status | status | flag(~jnp.isfinite(log_prob), Status.NUMERICAL),
    )
    return state, Assignment(log_prob, effective_size(log_weights), parents, labels)


def filter_rows(
    key: Array, state: ParticleState, model: PolyaUrn, threshold: Any, rows: Rows
) -> tuple[ParticleState, Array, Array]:
    """The state after rows in the order of time, and each one's log density and effective size."""

    def step(state: ParticleState, row: Any) -> tuple[ParticleState, Any]:
        # Keys follow the rows' numbers, so one key may serve a whole stream, however it is cut.
        state, assigned = observe(
            jax.random.fold_in(key, state.num_rows), state, model, threshold, *row
        )
        return state, assigned[:2]

    state, (log_probs, sizes) = lax.scan(step, state, (rows.y, rows.x, rows.mask))
    return state, log_probs, sizes


def effective_size(log_weights: Array) -> Array:
    return 1 / jnp.exp(2 * log_weights).sum()


def _posteriors(model: PolyaUrn, values: Values, statistics: Array) -> Any:
    """Of one component in each particle, from `statistics` [P, 1 + S]."""

    def posterior(values: Values, packed: Array) -> Any:
        components = model.components.given(values)
        return components.posterior(components.unpack_statistics(packed))

    return jax.vmap(posterior)(values, statistics)


def _resampled(uniform: Array, state: ParticleState) -> tuple[ParticleState, Array]:
    """Systematic resampling (Kitagawa 1996), and each new particle's parent."""
    size, through = len(state.log_weights), jnp.cumsum(jnp.exp(state.log_weights))
    marks = (jnp.arange(size) + uniform) / size * through[-1]
    parents = jnp.minimum(jnp.searchsorted(through, marks), size - 1).astype(jnp.int32)
    names = {"counts": 1, "identities": 1, "statistics": 1, "posteriors": 1}
    names |= {"values": 0, "component_values": 0}

    def taken(tree: Any, axis: int) -> Any:
        return jax.tree.map(lambda leaf: leaf.take(parents, axis, mode="clip"), tree)

    fields = {name: taken(getattr(state, name), axis) for name, axis in names.items()}
    return state.replace(**fields, log_weights=jnp.full(size, -math.log(size), float)), parents


def _aged(key: Array, state: ParticleState, model: PolyaUrn, elapsed: Array) -> ParticleState:
    state = state.replace(
        counts=model.weights.given(state.values)._delete(key, state.counts, elapsed)
    )
    if not isinstance(model.components, MovingNormal):
        return state

    def drift(values: Values, statistics: Array) -> Array:
        return drifted(model.components.given(values), statistics, elapsed)

    statistics = jax.vmap(drift, (0, 1), 1)(state.component_values, state.statistics)
    posteriors = jax.vmap(_posteriors, (None, None, 0))(model, state.component_values, statistics)
    return state.replace(statistics=statistics, posteriors=posteriors)
