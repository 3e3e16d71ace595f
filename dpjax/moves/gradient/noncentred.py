"""An assignment in which a subject's own parameters go along to its new cluster."""

from collections.abc import Iterable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.pytree import Requirement
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.assignment import Assignment
from dpjax.moves.base import Move, MoveInfo
from dpjax.moves.gradient.joint import Joint, needs_gradients
from dpjax.moves.state import ChainState

_CHOSEN = 8


class NoncentredAssignment(Move):
    """Reassign subjects among eight heavy components, nearly as if they had no parameters.

    Given the values of `draw.subject`, a subject can hardly leave a narrow cluster. Here it keeps
    only their standard scores in a normal approximation to their posterior, wherever it goes. The
    components are drawn by their weights, and subjects in the others stay.
    """

    _is_tuned: ClassVar = True

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield from Assignment.requirements_on(self, model)  # type: ignore[arg-type]
        yield needs_gradients(self, model)

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        lots, uniforms = jnp.split(
            open_uniform(key, (state.capacity + len(data),)), [state.capacity]
        )
        log_weights = jax.vmap(
            lambda x: model.weights.log_weights(state.weights, x), out_axes=1, axis_size=len(data)
        )(data.x)
        # The last component stands for many, and counts as overflow.
        ranks = (jnp.exp(log_weights).mean(1) / -jnp.log(lots))[:-1]
        chosen = lax.top_k(ranks, min(_CHOSEN, len(ranks)))[1]

        joint = Joint.of(model.components, data, state._tuning)
        position, old = joint.position(state)
        values = joint.shared(position.shared)[0]
        clusters = jax.vmap(lambda atom: joint.program.to_free("cluster", values | atom))(
            state.atoms
        )
        fits = lax.map(lambda free: joint.in_cluster(position, free), clusters[chosen])
        drawn = choose(uniforms, log_weights[chosen] + jnp.where(fits < jnp.inf, fits, -jnp.inf))
        moves = (state.labels == chosen[:, None]).any(0) & (drawn >= 0)
        labels = jnp.where(moves, chosen[drawn], old)
        state = joint.with_subjects(state, position._replace(clusters=clusters), labels)
        return state.replace(labels=jnp.where(moves, labels, state.labels)), MoveInfo()
