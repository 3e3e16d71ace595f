"""Hamiltonian Monte Carlo on all the continuous parameters at once, by BlackJAX's kernel."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from dpjax.components.subjects import BySubject
from dpjax.core.lanes import max_over_lanes, select, when
from dpjax.core.pytree import Requirement, require_size, static
from dpjax.core.special import matmul
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo
from dpjax.moves.gradient.curvature import learned, whitening
from dpjax.moves.gradient.joint import Joint, Position, is_program, needs_gradients
from dpjax.moves.gradient.starting import seeded
from dpjax.moves.gradient.tuning import Tuning, restarted
from dpjax.moves.state import ChainState

_TARGET_ACCEPTANCE, _STEP_SIZES = 0.8, (1e-8, 1.0)
_DIVERGENCE_COST = 3.0
"""The further rejections for which a divergence counts, when the step size is tuned alone."""

_LENGTHS = 1.0, 2.4
"""Of a trajectory. At a quarter of a period, pi / 2, a standard normal forgets where it began."""

_FEW_ROWS, _MANY_ROWS = 10, 10_000
_PILOT, _POOLED = 100, 50
"""The pilot's transitions, and how many of them come before its clusters are seeded."""

_MEMORY = 4
"""Adaptation looks back over about one in this many of the sweeps so far."""


class Hamiltonian(Move):
    """Move the shared, cluster and subject parameters together, given the labels.

    It needs `Program` or `Custom` components. The metric is the Fisher information that warm-up
    finds for each subject, summed over each cluster as it now stands. So steps suit a cluster's
    size, and follow the ridge between a shared intercept and the clusters' levels. The step size is
    adapted during warm-up too, and divergent trajectories after it are counted.

    Args:
        max_steps: the most leapfrog steps in a trajectory.
    """

    max_steps: int = static(default=64)

    redraws: ClassVar = "atoms", "hyperparameters"
    _is_tuned: ClassVar = True

    def __post_init__(self) -> None:
        require_size("max_steps", self.max_steps)
        super().__post_init__()

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield needs_gradients(self, model)

    def thin(self, model: Mixture, num_rows: int) -> int:
        # Overlapping clusters mix slowly, and on few rows more sweeps cost less than compiling did.
        part = model.components
        rows = len(part.panel.rows) if isinstance(part, BySubject) else num_rows
        return 3 if is_program(part) and rows <= _MANY_ROWS else 1

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        joint = Joint.of(model.components, data, state._tuning)
        is_fresh: Any = is_program(model.components) and joint.tuning.count == 0
        # A metric that still follows the chain would flatter the step size, so it is fixed first.
        last = jnp.where(state.num_warmup >= 60, state.num_warmup // 2, state.num_warmup)
        learns = is_fresh | (state.sweep < last)

        def transition(index: Array, carry: tuple[ChainState, Array]) -> tuple[ChainState, Array]:
            state, (seed_key, move_key) = carry[0], jax.random.split(jax.random.fold_in(key, index))
            tuned = joint.replace(tuning=state._tuning)
            if is_program(model.components):
                state = when(
                    is_fresh & (index == _POOLED),
                    lambda old: seeded(seed_key, old, model, tuned),
                    state,
                )
            adapts = is_fresh | (state.sweep < state.num_warmup)
            restarts = jnp.where(
                is_fresh, (index == _POOLED // 2) | (index == _POOLED + 10), state.sweep == last
            )
            return self._moved(move_key, state, tuned, adapts, learns, restarts)

        # A program's first use is a pilot run, which shares this loop so as to be compiled with it.
        count = max_over_lanes(jnp.where(is_fresh, _PILOT, 1))
        state, accepted = lax.fori_loop(
            0, count, transition, (state.replace(_tuning=joint.tuning), jnp.array(False))
        )
        return state, MoveInfo(accepted)

    def _moved(
        self,
        key: Array,
        state: ChainState,
        joint: Joint,
        adapts: Array,
        learns: Array,
        restarts: Array,
    ) -> tuple[ChainState, Array]:
        """The step size `adapts`, and `restarts` from its average; the metric `learns`."""
        move_key, fresh_key, learn_key = jax.random.split(key, 3)
        position, labels = joint.position(state)
        log_latest, log_average = joint.tuning.averaging[:2]
        step_size = jnp.exp(jnp.where(adapts, log_latest, log_average))
        # BlackJAX's kinetic energy is a product, which a GPU may otherwise round to ten bits.
        with jax.default_matmul_precision("highest"):
            trip = _trajectory(
                move_key, joint, position, labels, state.sizes, step_size, self.max_steps
            )
        state = select(trip.accepted, joint.state(fresh_key, state, trip.position, labels), state)
        tuning = when(learns, lambda _: _with_metric(learn_key, joint, trip, labels), joint.tuning)
        chance = jnp.where(trip.diverged & ~learns, -_DIVERGENCE_COST, trip.chance)
        averaging = select(adapts, _averaged(tuning, chance, restarts), tuning.averaging)
        counts = jnp.where(adapts, 0, jnp.array([trip.diverged, 1], jnp.int32))
        return state.replace(
            _tuning=tuning.replace(averaging=averaging, trajectories=tuning.trajectories + counts)
        ), trip.accepted


class _Trip(NamedTuple):
    """Where a transition led, its `chance` of acceptance, and each coordinate's log curvature."""

    position: Position
    accepted: Array
    diverged: Array
    chance: Array
    log_curvatures: tuple[Array, ...]


def _trajectory(
    key: Array,
    joint: Joint,
    start: Position,
    labels: Array,
    sizes: Array,
    step_size: Array,
    max_steps: int,
) -> _Trip:
    from blackjax.mcmc import hmc

    changes = whitening(joint, labels, sizes)
    origin, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, start))

    def placed(point: Array) -> Position:
        return jax.tree.map(jnp.add, start, changes(unravel(point)))

    def terms(point: Array) -> Any:
        return joint.terms(placed(point), labels, sizes > 0)

    before, pull = jax.vjp(terms, origin)

    def log_density(point: Array) -> Any:
        # Summing differences, not differencing sums, keeps float32 accurate over many rows.
        return sum(jnp.sum(new - old) for new, old in zip(terms(point), before, strict=True))

    # A small cluster's curvature can be far from what its rows had in other clusters. It is made
    # heavy, so that it cannot spoil the whole trajectory, and left to `AtomUpdate`.
    rows = jax.ops.segment_sum(joint.panel.counts, labels, len(sizes))
    lightness: Any = 1.0, ((rows + 0.1) / (rows + _FEW_ROWS))[:, None] ** 2, 1.0
    triples = zip(start, joint.tuning.log_masses, lightness, strict=True)
    inverse_mass = [
        jnp.broadcast_to(share * jnp.exp(-log), like.shape) for like, log, share in triples
    ]

    kernel_key, noise_key = jax.random.split(key)
    stretch, jitter, caution = open_uniform(noise_key, (3,))
    step_size = jnp.clip(step_size, *_STEP_SIZES) * (0.8 + 0.4 * jitter)
    length = _LENGTHS[0] + stretch * (_LENGTHS[1] - _LENGTHS[0])
    num_steps = jnp.clip(jnp.round(length / step_size), 1, max_steps).astype(jnp.int32)
    # A few short trajectories let a chain leave a place that is far sharper than warm-up saw.
    step_size *= jnp.minimum(20 * caution, 1) ** 2
    first = hmc.HMCState(origin, jnp.zeros((), float), pull(jax.tree.map(jnp.ones_like, before))[0])
    last, info = hmc.build_kernel()(
        kernel_key, first, log_density, step_size, ravel_pytree(inverse_mass)[0], num_steps
    )
    end: Any = info.proposal
    secants = unravel(
        jnp.log(jnp.abs((end.logdensity_grad - first.logdensity_grad) / end.position))
    )
    shares = None, sizes / sizes.sum(), joint.units.mask / joint.units.count
    curvatures = tuple(map(_pooled, secants, joint.tuning.log_masses, shares))
    return _Trip(
        placed(last.position), info.is_accepted, info.is_divergent, info.acceptance_rate, curvatures
    )


def _pooled(log_secants: Array, old: Array, shares: Array | None) -> Array:
    """The weighted mean over clusters or subjects, without what is undefined or wild."""
    each = jnp.where(jnp.isnan(log_secants), old, jnp.clip(log_secants, old - 5, old + 5))
    return each if shares is None else matmul(shares, each)


def _with_metric(key: Array, joint: Joint, trip: _Trip, labels: Array) -> Tuning:
    old = joint.tuning
    rate = _MEMORY / (_MEMORY + old.count)
    mass_rate = jnp.where(trip.diverged, 0, jnp.minimum(rate, 0.2))
    masses = jax.tree.map(
        lambda log, new: log + mass_rate * (new - log), old.log_masses, trip.log_curvatures
    )
    curvature = learned(key, joint, trip.position, labels, rate)
    return old.replace(curvature=curvature, count=old.count + 1, log_masses=masses)


def _averaged(tuning: Tuning, chance: Array, restarts: Array) -> tuple[Array, ...]:
    from blackjax.adaptation import step_size

    update = step_size.dual_averaging_adaptation(_TARGET_ACCEPTANCE)[1]
    averaging = update(step_size.DualAveragingAdaptationState(*tuning.averaging), chance)
    # At the longest step every trajectory may be accepted, which must not be stored up as credit.
    average = jnp.clip(jnp.exp(averaging.log_step_size_avg), *_STEP_SIZES)
    return select(restarts, restarted(average), tuple(averaging))
