"""Choose a tracker's hyperparameters by gradient descent on its predictive score."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.promotion import promoting
from dpjax.core.pytree import Pytree, is_concrete, require, require_size
from dpjax.core.status import checked
from dpjax.core.warning import warn
from dpjax.data.samples import read_batches
from dpjax.distributions.families import POSITIVE_PARAMETERS, Family
from dpjax.sequential.base_measure import BaseMeasure
from dpjax.sequential.tracking.tracker import Tracker

_HYPERPARAMETERS = "forgetting", "concentration", "base"
_FEWEST_REMEMBERED = 5


class Tuned(Pytree):
    """The best `tracker` met, its mean `score`, and the `history` of scores on the way."""

    tracker: Any
    score: Array
    history: Array
    status: Array


@promoting
def tune(
    tracker: Any,
    batches: Any,
    lengths: ArrayLike | None = None,
    *,
    over: str | Sequence[str] = "forgetting",
    skip: int = 1,
    num_steps: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Tuned:
    """Minimize `tracker.score(batches, lengths).mean(skip)`, from the tracker's own values.

    For an `OnlineMixture` the score is minus the mean of `track_from(0, batches).log_prob`.

    Args:
        tracker: where the search starts; a `Tracker` or an `OnlineMixture`.
        batches: shape [intervals, samples], or as for `Tracker.track_from`.
        lengths: how many in each batch are real, shape [intervals].
        over: any of "forgetting", "concentration" and "base" (one of the built-in families).
            An `OnlineMixture` learns all but the first as it goes.
        skip: how many intervals to learn from before scoring begins.
        num_steps: of the optimizer; by default 80, or 20 for an `OnlineMixture`.
        optimizer: acts on the factor's logit, the logs of positive parameters, and the others in
            units of the base's spread. The default is Adam with a decaying rate.

    Returns:
        A `Tuned`, with the best `tracker` met and its `score`.

    Example:
        >>> import dpjax as dp
        >>> prior = dp.DirichletProcess(dp.distributions.Normal(), concentration=1.0)
        >>> tracker = dp.Tracker(dp.Learner(prior), forgetting=0.9)
        >>> drifting = [[t + k / 8 for k in range(8)] for t in range(6)]
        >>> float(dp.tune(tracker, drifting, num_steps=10).tracker.forgetting) < 0.9
        True
    """
    over = (over,) if isinstance(over, str) else tuple(over)
    steps = None if num_steps is None else require_size("num_steps", num_steps)
    skip = require_size("skip", skip, low=0)
    return tuned(tracker, batches, lengths, over, skip, steps, optimizer)


@functools.singledispatch
def tuned(tracker: Any, *arguments: Any) -> Tuned:
    """`tune` for each kind of tracker, with its arguments in order."""
    raise TypeError("tune starts from a tracker, such as dpjax.Tracker(learner, 0.9)")


@tuned.register(Tracker)
def _tuned_tracker(
    tracker: Tracker,
    batches: Any,
    lengths: Any,
    over: tuple[str, ...],
    skip: int,
    num_steps: int | None,
    optimizer: optax.GradientTransformation | None,
) -> Tuned:
    prior = tracker.learner.prior
    if not over or set(over) - set(_HYPERPARAMETERS):
        raise ValueError(f"over must name some of {_HYPERPARAMETERS}; got {over}")
    if "forgetting" in over and np.ndim(tracker.forgetting):
        raise ValueError("tune finds one factor; for a schedule, differentiate tracker.score")
    if over != ("forgetting",) and (prior.weights.size or len(prior.measure.parts) > 1):
        raise ValueError("the concentration and base can be tuned only in a prior with no samples")
    if "base" in over and not isinstance(prior.base, Family):
        raise ValueError("tune knows the built-in bases; for others, differentiate tracker.score")
    if over != ("forgetting",):
        require([(prior.prior_concentration > 0, "start from a concentration above 0")])
    batches, lengths = read_batches(batches, lengths, ())
    require_scored(lengths, skip)
    found = checked(_descend(tracker, batches, lengths, over, skip, num_steps or 80, optimizer))
    if "forgetting" in over and is_concrete(found, lengths):
        _warn_if_short(
            float(found.tracker.forgetting), float(np.sum(lengths) / np.count_nonzero(lengths))
        )
    return found


def _warn_if_short(factor: float, batch_size: float) -> None:
    """The score hardly sees the tails, so on a smooth series it favours the last few samples."""
    if batch_size * (1 + factor) < _FEWEST_REMEMBERED * (1 - factor):
        warn(
            f"the best factor, {factor:.2f}, remembers only about "
            f"{batch_size * (1 + factor) / (1 - factor):.1f} samples, so bands of quantiles will "
            "be too narrow; track the series' differences, or use larger batches"
        )


def require_scored(lengths: Any, skip: int) -> None:
    require([(lengths[skip:].sum() > 0, f"there are no samples after the first {skip} intervals")])


def descended(
    value_and_grad: Callable[[Any], tuple[Array, Any]],
    moves: Any,
    num_steps: int,
    optimizer: optax.GradientTransformation | None,
) -> tuple[Array, Any, Array]:
    """The lowest loss met from the first `moves`, the moves that gave it, and each step's loss."""
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.4, num_steps), 0.7, 0.9)

    def step(carry: Any, _: None) -> tuple[Any, Array]:
        moves, state, best = carry
        value, gradient = value_and_grad(moves)
        updates, state = optimizer.update(gradient, state, moves)
        best = select(value < best[0], (value, moves), best)
        return (optax.apply_updates(moves, updates), state, best), value

    carry = moves, optimizer.init(moves), (real(jnp.inf), moves)
    (_, _, (lowest, best)), history = jax.lax.scan(step, carry, length=num_steps)
    return lowest, best, history


def moved_factor(factor: Array, move: Array) -> Array:
    return jax.nn.sigmoid(jax.scipy.special.logit(jnp.clip(factor, 0.01, 0.999)) + move)


@jax.jit(static_argnums=(3, 4, 5, 6))
def _descend(
    tracker: Tracker,
    batches: Array,
    lengths: Array,
    over: tuple[str, ...],
    skip: int,
    num_steps: int,
    optimizer: optax.GradientTransformation | None,
) -> Tuned:
    start = tracker.score(batches, lengths)
    # Adam's epsilon is absolute, so the loss must not carry the samples' units.
    unit = jnp.where(start.mean(skip) > 0, start.mean(skip), 1)

    def loss(moves: dict[str, Array]) -> Array:
        score = _moved(tracker, moves).score(batches, lengths)
        return jnp.where(score.status == 0, score.mean(skip) / unit, jnp.inf)

    names = [name for name in over if name != "base"]
    names += [f"base.{name}" for name in tracker.learner.prior.base._children if "base" in over]
    moves = dict.fromkeys(names, real(0))
    lowest, best, history = descended(jax.value_and_grad(loss), moves, num_steps, optimizer)
    return Tuned(_moved(tracker, best), lowest * unit, history * unit, start.status)


def _moved(tracker: Tracker, moves: dict[str, Array]) -> Tracker:
    """The tracker with each named hyperparameter moved on a scale that has no constraints."""
    if "forgetting" in moves:
        tracker = tracker.replace(forgetting=moved_factor(tracker.forgetting, moves["forgetting"]))
    if moves.keys() == {"forgetting"}:
        return tracker
    prior = tracker.learner.prior
    base = prior.base
    for name in (name for name in base._children if f"base.{name}" in moves):
        value, move = getattr(prior.base, name), moves[f"base.{name}"]
        if name in POSITIVE_PARAMETERS:
            value *= jnp.exp(move)
        else:
            value += move * (getattr(prior.base, "scale", prior.base.variance**0.5))
        base = base.replace(**{name: value})
    weight = prior.prior_concentration * jnp.exp(moves.get("concentration", 0.0))
    prior = prior.replace(measure=BaseMeasure.of(base, weight), prior_concentration=weight)
    return tracker.replace(learner=tracker.learner.replace(prior=prior))
