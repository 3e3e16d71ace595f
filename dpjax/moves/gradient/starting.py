"""Where a program's chain starts, and the faults that show there."""

from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.components.program.draw import LEVELS
from dpjax.components.program.plan import X
from dpjax.core.compiling import hasty_jit
from dpjax.core.problems import Phrase, Problem, Row
from dpjax.core.status import Status, flag
from dpjax.core.threefry import unrolled
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.mixture import Latent, Mixture
from dpjax.moves.gradient.joint import Joint, Position
from dpjax.moves.seeding import possible_labels, seed_labels
from dpjax.moves.state import ChainState

_TRIES, _SEEDS, _NUDGE = 32, 6, 1e-6


def first_program_state(key: Array, model: Mixture, units: Rows, capacity: int) -> ChainState:
    """One cluster, at the priors' centres if the density is finite there."""
    joint, labels = Joint.of(model.components, units, None), jnp.where(units.mask, jnp.int32(0), -1)
    position, is_sound = _first_position(joint)
    values = joint.shared(position.shared)[0]
    atom = joint.cluster(position.clusters[0], values)[0]
    atoms = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (capacity, *leaf.shape)), atom)
    labels = possible_labels(model.weights, labels, units.x, capacity)
    weights = model.weights.start(key, labels, units.x, capacity)
    status = flag(~is_sound, Status.NUMERICAL) | flag(
        _varying(joint, position).any(), Status.INVALID_SETTING
    )
    state = ChainState._at(Latent(labels, atoms, weights, values, status))
    return joint.with_subjects(state.replace(_tuning=joint.tuning), position, 0 * labels)


def seeded(key: Array, state: ChainState, model: Mixture, joint: Joint) -> ChainState:
    """From a fit of about one cluster, clusters of the subjects that pull its atom the same way.

    Clusters of like y would take over the covariates' effects, and give them back slowly.
    """
    (seed_key, weight_key), units, capacity = jax.random.split(key), joint.units, state.capacity
    (shared, clusters, subjects), labels = joint.position(state)
    pulls = jax.grad(lambda own: joint.subjects(shared, own, subjects).sum())(clusters[labels])
    pulls /= jnp.maximum(joint.panel.counts, 1)[:, None]
    uniforms = open_uniform(seed_key, (min(capacity // 2, _SEEDS),))
    labels = possible_labels(
        model.weights, seed_labels(uniforms, units.replace(y=pulls, x=None)), units.x, capacity
    )
    largest = jnp.argmax(state.sizes)
    return state.replace(
        labels=labels,
        atoms=jax.tree.map(lambda leaf: jnp.broadcast_to(leaf[largest], leaf.shape), state.atoms),
        weights=model.weights.start(weight_key, labels, units.x, capacity),
    )


def require_sound_start(model: Mixture, units: Rows) -> None:
    """Name the parameter or the row at which no start has a finite density and gradient."""
    is_sound, has_slopes, varying = jax.device_get(hasty_jit(_tried, True)(model, units))
    _refuse(varying)
    if is_sound and has_slopes:
        return
    if is_sound:
        raise ValueError(
            "the program's gradient is not finite at the start; a usual cause is a NaN in the "
            "branch that jnp.where does not take, or a square root of 0"
        )
    by_site, by_row = jax.device_get(hasty_jit(_examined, True)(model, units))
    where = f"at the priors' centres, nor at {_TRIES - 1} draws near them"
    for name, density in by_site.items():
        if not np.isfinite(density).all():
            raise ValueError(
                f"the log prior of {name!r} is not finite {where}; check its arguments, such as a "
                "scale that can be negative"
            )
    cause = Phrase(
        "the log density of ", Row(int(np.argmin(np.isfinite(by_row)))), f" is not finite {where}"
    )
    remedy = (
        "check that y can take that value, that scales are positive, and that x is of modest size"
    )
    raise ValueError(Problem(cause, remedy))


def require_one_prior_each(model: Mixture, units: Rows) -> None:
    """That no subject's rows disagree about its prior."""
    _refuse(np.asarray(_varying_at_centre(model, units)))


def _refuse(varying: np.ndarray) -> None:
    if varying.any():
        row = Row(int(varying.argmax()))
        cause = Phrase("a subject's prior reads x, which changes within the subject of ", row)
        raise ValueError(Problem(cause, "bring that covariate into the row's distribution instead"))


@jax.jit
def _varying_at_centre(model: Mixture, units: Rows) -> Array:
    joint = Joint.of(model.components, units, None)
    return _varying(joint, _candidate(joint, jnp.int32(0)))


def _first_position(joint: Joint) -> tuple[Position, Array]:
    """The priors' centres, or else a draw near them; and whether the density is finite."""

    def attempt(carry: Any) -> Any:
        position = _candidate(joint, carry[0])
        return carry[0] + 1, position, jnp.isfinite(_log_density(joint, position))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(_candidate, joint, jnp.int32(0)))
    start = jnp.int32(0), blank, jnp.array(False)
    return lax.while_loop(lambda carry: ~carry[2] & (carry[0] < _TRIES), attempt, start)[1:]


def _log_density(joint: Joint, position: Position) -> Array:
    terms = joint.terms(position, jnp.zeros(len(joint.units), jnp.int32), True)
    return terms[0] + terms[1].sum() + terms[2].sum()


@jax.jit
def _candidate(joint: Joint, index: Array) -> Position:
    """With one cluster and no tuning. The higher the index, the further from the centre."""
    program, (shared, cluster, own) = (
        joint.program,
        np.cumsum([joint.plan.size(level) for level in LEVELS]),
    )
    noise = jax.random.normal(unrolled(jax.random.key(index)), (own,))
    scores = jnp.split(
        jnp.where(index == 0, 0, 3 * 1000 ** (index / _TRIES - 1)) * noise, [shared, cluster]
    )
    # At the very centre, a network's weights are all 0 and a norm has no gradient.
    nudged = program.from_scores("shared", scores[0], {})[1] + _NUDGE * noise[:shared]
    values = joint.shared(nudged)[0]
    atom, free, _ = program.from_scores("cluster", scores[1], values)
    placed = jax.vmap(
        lambda x: program.from_scores("subject", scores[2], values | atom, x)[1],
        axis_size=len(joint.units),
    )
    dense = joint.plan.dense_size("subject")
    return Position(
        nudged, free[None] + _NUDGE, placed(joint.units.x).at[:, :dense].set(scores[2][:dense])
    )


def _varying(joint: Joint, position: Position) -> Array:
    """The rows whose x would give their subject another prior than its first row's does."""
    if not any(X in site.reads for site in joint.plan.at("subject")):
        return jnp.zeros(len(joint.panel.rows), bool)
    # At the centre a slope is often 0, which would hide its covariate.
    values = joint.shared(position.shared + 0.01 * jnp.sin(1 + jnp.arange(len(position.shared))))[0]
    known = values | joint.cluster(position.clusters[0] + 0.01, values)[0]
    scores = jnp.full(joint.plan.size("subject"), 0.5)
    placed = jax.vmap(lambda x: joint.program.from_scores("subject", scores, known, x)[:2])
    return joint.panel.varies(placed(joint.panel.rows.x), rounding=1e-5)


def _tried(model: Mixture, units: Rows) -> tuple[Array, Array, Array]:
    joint = Joint.of(model.components, units, None)
    position, is_sound = _first_position(joint)
    slopes = jax.grad(lambda at: _log_density(joint, at))(position)
    return is_sound, jnp.isfinite(sum(map(jnp.sum, slopes))), _varying(joint, position)


def _examined(model: Mixture, units: Rows) -> tuple[Values, Array]:
    """At the centre, the log priors in the order of their levels, and each row's log density."""
    joint = Joint.of(model.components, units, None)
    centre, program, rows = _candidate(joint, jnp.int32(0)), joint.program, joint.panel.rows
    values = joint.shared(centre.shared)[0]
    own = joint.placed(
        centre.shared, jnp.tile(centre.clusters, (len(units), 1)), centre.subjects
    ).values
    by_site: Values = OrderedDict()
    for level in LEVELS:
        by_site |= jax.vmap(
            lambda own, x, level=level: program.log_densities(level, values | own, x)
        )(own, units.x)
    own = jax.tree.map(lambda leaf: leaf[joint.panel.subjects.codes], own)
    by_row = jax.vmap(lambda own, y, x: program.row(values | own, x).log_prob(y))(
        own, rows.y, rows.x
    )
    return by_site, jnp.where(rows.mask, by_row, 0)
