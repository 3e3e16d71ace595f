"""Choose an online mixture's factor by gradient descent on its one-step-ahead log density."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.status import Status, checked
from dpjax.data.rows import Rows
from dpjax.families.online import loops
from dpjax.families.online.batches import example_of, read_stream
from dpjax.families.online.model import OnlineMixture
from dpjax.families.online.state import OnlineState, Scored
from dpjax.sequential.tracking.tuning import Tuned, descended, moved_factor, require_scored, tuned

_NUM_STEPS, _USUAL_START = 20, 0.9


@tuned.register(OnlineMixture)
def _tuned_mixture(
    online: OnlineMixture,
    batches: Any,
    lengths: Any,
    over: tuple[str, ...],
    skip: int,
    num_steps: int | None,
    optimizer: Any,
) -> Tuned:
    if over != ("forgetting",):
        raise ValueError(
            'only "forgetting" is tuned in an OnlineMixture; give the rest priors, to be learned'
        )
    rows, status = read_stream(online.model, batches, lengths, None)
    require_scored(rows.mask.sum(1), skip)
    example = example_of(rows)
    arguments = online._bare(example), online._resumed(None, example), rows, status
    sizes = skip, num_steps or _NUM_STEPS, optimizer
    factor, lowest, history, status = loops.run(
        _descend, *sizes, *arguments, static_argnums=(0, 1, 2)
    )
    zeros: Any = np.zeros(rows.mask.shape)
    shift = _loss(online._outward(Scored(zeros, zeros, zeros), rows), rows, skip)
    return checked(
        Tuned(online.replace(forgetting=factor), lowest + shift, history + shift, status)
    )


def _loss(scored: Scored, rows: Rows, skip: int) -> Array:
    return -scored.log_prob[skip:].sum() / rows.mask[skip:].sum()


def _descend(
    skip: int,
    num_steps: int,
    optimizer: Any,
    online: OnlineMixture,
    state: OnlineState,
    rows: Rows,
    status: Array,
) -> tuple[Array, ...]:
    # From a factor of 1, the few steps would not reach those that forget much.
    start = jnp.where(online.forgetting == 1, _USUAL_START, real(online.forgetting))

    def loss(move: Array) -> Array:
        moved = online.replace(forgetting=moved_factor(start, move))
        return _loss(loops.tracked(moved, jax.random.key(0), state, rows, status)[2], rows, skip)

    # Forward derivatives of one number need no memory for the intervals.
    lowest, best, history = descended(
        lambda move: jax.jvp(loss, (move,), (real(1),)), real(0), num_steps, optimizer
    )
    status |= jnp.where(jnp.isfinite(lowest), 0, Status.NUMERICAL.value).astype(jnp.int32)
    return moved_factor(start, best), lowest, history, status
