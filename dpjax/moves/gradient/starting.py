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
from dpjax.core.lanes import when
from dpjax.core.problems import Phrase, Problem, Row
from dpjax.core.status import Status, flag
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Latent, Mixture
from dpjax.moves.gradient.hamiltonian import Hamiltonian
from dpjax.moves.gradient.joint import Joint, Position
from dpjax.moves.seeding import possible_labels, seed_labels
from dpjax.moves.state import ChainState

_TRIES, _POOLED_STEPS, _STEPS, _SEEDS = 32, 50, 100, 6


def first_program_state(key: Array, model: Mixture, units: Rows, capacity: int) -> ChainState:
    """A fit with one cluster, and then with clusters of the subjects that pull it the same way.

    Clusters of like y would take over the covariates' effects, and give them back slowly.
    """
    seed_key, weight_key, move_key = jax.random.split(key, 3)
    joint, labels = Joint(model.components, units, None), jnp.where(units.mask, jnp.int32(0), -1)
    position, is_sound = _first_position(joint)
    values = joint.shared(position.shared)[0]
    atom = joint.cluster(position.clusters[0], values)[0]
    atoms = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (capacity, *leaf.shape)), atom)
    state = ChainState._at(Latent(labels, atoms, None, values, jnp.int32(0)))
    state = joint.with_subjects(state.replace(_tuning=joint.tuning), position, 0 * labels)

    def seeded(state: ChainState) -> ChainState:
        tuned = joint.retuned(state._tuning)
        (shared, clusters, subjects), labels = tuned.position(state)
        pulls = jax.grad(lambda own: tuned.subjects(shared, own, subjects)[0].sum())(
            clusters[labels]
        )
        pulls /= jnp.maximum(joint.panel.counts, 1)[:, None]
        uniforms = open_uniform(seed_key, (min(capacity // 2, _SEEDS),))
        labels = seed_labels(uniforms, units.replace(y=pulls, x=None))
        return state.replace(
            labels=possible_labels(model.weights, labels, units.x, capacity),
            atoms=jax.tree.map(lambda leaf: jnp.broadcast_to(leaf[0], leaf.shape), state.atoms),
        )

    def step(index: Array, state: ChainState) -> ChainState:
        state, key = (
            when(index == _POOLED_STEPS, seeded, state),
            jax.random.fold_in(move_key, index),
        )
        restarts = (index == _POOLED_STEPS // 2) | (index == _POOLED_STEPS + 10)
        return Hamiltonian(32).moved(key, state, joint.retuned(state._tuning), True, restarts)[0]

    state = lax.fori_loop(0, _STEPS, step, state)
    status = flag(~is_sound, Status.NUMERICAL) | flag(
        _varying(joint, position).any(), Status.INVALID_SETTING
    )
    return state.replace(
        weights=model.weights.start(weight_key, state.labels, units.x, capacity), status=status
    )


def require_sound_start(model: Mixture, units: Rows) -> None:
    """Name the parameter or the row at which no start has a finite density and gradient."""
    is_sound, varying, by_site, by_row = jax.device_get(hasty_jit(_examined, True)(model, units))
    if varying.any():
        cause = Phrase(
            "a subject's prior reads x, which changes within the subject of ",
            Row(int(varying.argmax())),
        )
        raise ValueError(Problem(cause, "bring that covariate into the row's distribution instead"))
    if is_sound:
        return
    where = f"at the priors' centres, nor at {_TRIES - 1} draws near them"
    for name, density in by_site.items():
        if not np.isfinite(density).all():
            raise ValueError(
                f"the log prior of {name!r} is not finite {where}; check its arguments, such as a "
                "scale that can be negative"
            )
    if not np.isfinite(by_row).all():
        row = Row(int(np.argmin(np.isfinite(by_row))))
        cause = Phrase("the log density of ", row, f" is not finite {where}")
        remedy = "check that y can take that value, that scales are positive, and that x is near 1 in size"
        raise ValueError(Problem(cause, remedy))
    raise ValueError(
        f"the program's gradient is not finite {where}; a usual cause is a NaN in the branch that "
        "jnp.where does not take, or a square root of 0"
    )


def _first_position(joint: Joint) -> tuple[Position, Array]:
    """The priors' centres, or else a draw near them; and whether density and gradient are finite."""
    labels = jnp.zeros(len(joint.units), jnp.int32)

    def attempt(carry: Any) -> Any:
        position = _candidate(joint, carry[0])
        value, slopes = jax.value_and_grad(
            lambda at: sum(map(jnp.sum, joint.terms(at, labels, True)))
        )(position)
        return carry[0] + 1, position, jnp.isfinite(sum(map(jnp.sum, slopes), value))

    start = jnp.int32(0), jax.tree.map(jnp.zeros_like, _candidate(joint, 0)), jnp.array(False)
    return lax.while_loop(lambda carry: ~carry[2] & (carry[0] < _TRIES), attempt, start)[1:]


def _candidate(joint: Joint, index: Any) -> Position:
    """With one cluster. The higher the index, the further from the centre."""
    program, keys = joint.program, jax.random.split(jax.random.key(index), 3)
    scale = jnp.where(index == 0, 0, 3 * 1000 ** (index / _TRIES - 1))
    shared, cluster, own = (
        scale * jax.random.normal(key, (joint.plan.size(level),))
        for key, level in zip(keys, LEVELS, strict=True)
    )
    values, shared, _ = program.from_scores("shared", shared, {})
    atom, cluster, _ = program.from_scores("cluster", cluster, values)
    free = jax.vmap(
        lambda x: program.from_scores("subject", own, values | atom, x)[1],
        axis_size=len(joint.units),
    )(joint.units.x)
    return Position(
        shared, cluster[None], joint.standardized(shared, jnp.tile(cluster, (len(free), 1)), free)
    )


def _varying(joint: Joint, position: Position) -> Array:
    """The rows whose x would give their subject another prior than its first row's does."""
    if not any(X in site.reads for site in joint.plan.at("subject")):
        return jnp.zeros(len(joint.panel.rows), bool)
    # At the centre a slope is often 0, which would hide its covariate.
    values = joint.shared(position.shared + 0.01 * jnp.sin(1 + jnp.arange(len(position.shared))))[0]
    known = values | joint.cluster(position.clusters[0] + 0.01, values)[0]
    scores = jnp.full(joint.plan.size("subject"), 0.5)
    placed = jax.vmap(lambda x: joint.program.from_scores("subject", scores, known, x)[1])
    return joint.panel.varies(placed(joint.panel.rows.x), rounding=1e-5)


def _examined(model: Mixture, units: Rows) -> Any:
    joint = Joint(model.components, units, None)
    (position, is_sound), centre, program = (
        _first_position(joint),
        _candidate(joint, 0),
        joint.program,
    )
    values = joint.shared(centre.shared)[0]
    known = values | joint.cluster(centre.clusters[0], values)[0]
    own = joint.subjects(
        centre.shared, jnp.tile(centre.clusters, (len(units), 1)), centre.subjects
    )[1]
    rows = joint.panel.rows
    known |= jax.tree.map(lambda leaf: leaf[0], own)
    by_site: dict[str, Array] = OrderedDict()
    for level in LEVELS:
        by_site |= program.log_densities(level, known, units.at(jnp.int32(0))[1])
    by_row = jax.vmap(
        lambda code, y, x: program.row(
            known | jax.tree.map(lambda leaf: leaf[code], own), x
        ).log_prob(y)
    )
    return (
        is_sound,
        _varying(joint, position),
        by_site,
        jnp.where(rows.mask, by_row(joint.panel.subjects.codes, rows.y, rows.x), 0),
    )
