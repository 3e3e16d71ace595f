"""An assignment in which a subject's own parameters go along to its new cluster."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.pytree import Requirement
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.assignment import Assignment
from dpjax.moves.base import MoveInfo
from dpjax.moves.gradient.joint import Joint, needs_gradients
from dpjax.moves.state import ChainState

_MOST_TERMS = 2**20


class NoncentredAssignment(Assignment):
    """`Assignment` with the parameters of `draw.subject` nearly integrated out.

    Given those parameters, a subject can hardly leave a narrow cluster. Here each keeps only their
    standard scores in a normal approximation to their posterior, whichever cluster it joins.
    """

    reads: ClassVar = "labels", "weights", "atoms"
    _is_tuned: ClassVar = True

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield from super().requirements_on(model)
        yield needs_gradients(self, model)

    def _assigned(
        self, key: Array, state: ChainState, model: Any, rows: Rows
    ) -> tuple[ChainState, MoveInfo]:
        joint = Joint(model.components, rows, state._tuning)
        position, old = joint.position(state)
        values = joint.shared(position.shared)[0]
        clusters = jax.vmap(lambda atom: joint.program.to_free("cluster", values | atom))(
            state.atoms
        )
        batch = state.capacity if state.capacity * joint.panel.present.size <= _MOST_TERMS else None
        fits = lax.map(lambda free: joint.in_cluster(position, free), clusters, batch_size=batch)
        log_weights = jax.vmap(
            lambda x: model.weights.log_weights(state.weights, x), out_axes=1, axis_size=len(rows)
        )(rows.x)
        log_joint = log_weights + jnp.where(fits < jnp.inf, fits, -jnp.inf)
        labels = choose(open_uniform(key, (len(rows),)), log_joint)
        moves = rows.mask & (labels >= 0)
        state = joint.with_subjects(
            state, position._replace(clusters=clusters), jnp.where(moves, labels, old)
        )
        return state.replace(labels=jnp.where(moves, labels, state.labels)), MoveInfo()
