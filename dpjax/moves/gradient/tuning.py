"""What warm-up learns for the gradient moves. None of it depends on how clusters are numbered."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from dpjax.components.program.draw import LEVELS
from dpjax.components.program.plan import Plan
from dpjax.core.pytree import Pytree

FIRST_STEP_SIZE = 0.25


class Curvature(Pytree):
    """Means over warm-up, in the d shared, c cluster and u subject entries that are dense.

    Attributes:
        shared_anchor, anchors: the shared coordinates [d], and each subject's others [S, c + u].
        slopes: the gradient of a subject's log likelihood in its own coordinates, shape [S, u].
        own: its Fisher information between those and all, shape [S, u, d + c + u].
        corner, arms: the information when subjects follow their transport: the total for the shared
            coordinates [d, d], and each subject's between its cluster's and both, [S, c, d + c].
        cluster_prior: what one cluster's prior adds to it, shape [d + c, d + c].
    """

    shared_anchor: Array
    anchors: Array
    slopes: Array
    own: Array
    corner: Array
    arms: Array
    cluster_prior: Array


class Tuning(Pytree):
    """The `curvature`, and the state of the Hamiltonian move.

    Attributes:
        count: the adaptations so far.
        log_masses: for each level, what the curvature missed in each coordinate.
        averaging: the fields of BlackJAX's state for dual averaging.
        trajectories: since warm-up, how many diverged and how many there were.
    """

    curvature: Curvature
    count: Array
    log_masses: tuple[Array, ...]
    averaging: tuple[Array, ...]
    trajectories: Array

    @classmethod
    def blank(cls, plan: Plan, num_subjects: int) -> Self:
        """Each subject counts as one observation of unit precision."""
        d, c, u = map(plan.dense_size, LEVELS)
        arm = jnp.eye(c, d + c, d)
        curvature = Curvature(
            jnp.zeros(d),
            jnp.zeros((num_subjects, c + u)),
            jnp.zeros((num_subjects, u)),
            jnp.zeros((num_subjects, u, d + c + u)),
            jnp.eye(d),
            jnp.broadcast_to(arm, (num_subjects, *arm.shape)),
            jnp.pad(arm, ((d, 0), (0, 0))),
        )
        masses = tuple(jnp.zeros(plan.size(level)) for level in LEVELS)
        averaging = restarted(FIRST_STEP_SIZE)
        return cls(curvature, jnp.int32(0), masses, averaging, jnp.zeros(2, jnp.int32))


def restarted(step_size: Any) -> tuple[Array, ...]:
    """The state of dual averaging, with both its iterate and its average at this step size."""
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    state = dual_averaging_adaptation(0.0)[0](step_size)
    state = state._replace(log_step_size_avg=state.log_step_size)
    return tuple(jnp.asarray(each, float) for each in state)
