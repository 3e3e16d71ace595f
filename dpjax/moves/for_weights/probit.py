"""What the moves do with `ProbitSticks`."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.special import gammaln, ndtri

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.core.variates import open_uniform
from dpjax.distributions.learnable import Values, constrain, unconstrain
from dpjax.moves.base import NO_PROPOSALS, MoveInfo, pooled
from dpjax.moves.for_weights.probit_regression import Regression, positive_normal
from dpjax.moves.sticks import StickProposals, stick_proposals
from dpjax.moves.weight_update import start_weights, update_weights
from dpjax.weights.pitman_yor import PitmanYor
from dpjax.weights.probit import CHEAP_ROWS, ProbitSticks
from dpjax.weights.probit_layers import (
    layer_signs,
    log_threshold_tilt,
    mean_margins,
    sample_thresholds,
)
from dpjax.weights.sticks import StickState

_RELAXATION = 0.85
_REACH = "length_scale", "nugget"


class ProbitProposals(StickProposals):
    num_moves: ClassVar = 2

    @classmethod
    def thin(cls, num_rows: int) -> int:
        # Other sticks follow a sweep of many rows with restricted scans, which these cannot.
        return 1 if num_rows <= CHEAP_ROWS else 3

    def reach(self, num_rows: int) -> Iterable[str]:
        # On many rows, steps that keep the normals fixed are too short to be worth their cost.
        return _REACH if num_rows <= CHEAP_ROWS else ()

    def step_sizes(self) -> float:
        return 1.5


stick_proposals.register(ProbitSticks, lambda _: ProbitProposals)


@start_weights.register(ProbitSticks)
def _start(weights: ProbitSticks, key: Array, labels: Array, x: Any, capacity: int) -> StickState:
    """Each layer's least-squares fit to margins that would settle its rows."""
    values, signs = weights.central_values(), layer_signs(labels, capacity - 1)
    given = weights.given(values)
    basis = given.prepared()
    sticks = Regression.of(given._design(basis, x), 2 * signs, signs != 0).mean
    return StickState(values, sticks, basis)


@update_weights.register(ProbitSticks)
def _update(
    weights: ProbitSticks, key: Array, state: StickState, labels: Array, sizes: Array, x: Any
) -> tuple[StickState, Array, MoveInfo]:
    """Albert and Chib's (1993) step: given each row's margins, a layer is a linear regression.

    The margins are in units of their noise, since the fields' own values would pin the nugget.
    """
    margin_key, field_key, stick_key, urn_key = jax.random.split(key, 4)
    signs = layer_signs(labels, len(state.sticks))
    means = mean_margins(state.sticks, weights.given(state.values)._design(state.shared, x))
    # In reverse, since a kernel that wrote over what it reads would not be vectorized on a CPU.
    drawn = positive_normal(open_uniform(margin_key, signs.shape), (signs * means)[::-1])
    margins = signs * drawn[::-1]
    state, fit, scores, walked = _move_fields(weights, field_key, state, margins, signs != 0, x)
    counts = jnp.cumsum(sizes[::-1])[:0:-1]
    sticks, redrawn = _redraw_sticks(weights.given(state.values), stick_key, fit, scores, counts)
    # Where even the factor's floor is too little, `StickMoves` alone moves the stick.
    sticks = jnp.where(jnp.isfinite(sticks).all(1, keepdims=True), sticks, state.sticks)
    state = _update_urn(weights, urn_key, state.replace(sticks=sticks), counts > 0)
    return state, jnp.arange(len(sizes), dtype=jnp.int32), pooled(walked, redrawn)


def _log_tilts(weights: ProbitSticks, thresholds: Array) -> Array:
    return log_threshold_tilt(thresholds, *weights._urn.stick_parameters(len(thresholds)))


def _move_fields(
    weights: ProbitSticks, key: Array, state: StickState, margins: Array, reached: Array, x: Array
) -> tuple[StickState, Regression, Array, MoveInfo]:
    """Metropolis steps on the length scale and the nugget, with the normals integrated out.

    Each stick keeps its standard scores under its layer's regression. Returns the state with
    its old sticks, the regressions under its new hyperparameters, and those scores [K - 1, S].
    """

    def regress(values: Values) -> tuple[StickState, Regression]:
        new = weights._state_of(values, state.sticks)
        return new, Regression.of(weights.given(values)._design(new.shared, x), margins, reached)

    priors = {name: prior for name, prior in weights.priors.items() if name in _REACH}
    if not priors:
        _, fit = regress(state.values)
        return state, fit, fit.scores(state.sticks), NO_PROPOSALS
    start, unravel = ravel_pytree(
        {name: unconstrain(prior, state.values[name]) for name, prior in priors.items()}
    )
    moves = 2 if len(x) > CHEAP_ROWS else 4
    uniforms = open_uniform(key, (1 + moves, 2 + len(start)))
    steps = ndtri(uniforms[:, 2:]) * 5 ** -uniforms[:, 1:2] * (1.5 / math.sqrt(len(start)))

    def step(carry: Any, item: Any) -> tuple[Any, Array]:
        (free, log_target, _, _, scores), (is_first, change, chance) = carry, item
        free += jnp.where(is_first, 0, change)
        pairs = {name: constrain(priors[name], z) for name, z in unravel(free).items()}
        new, fit = regress(state.values | {name: value for name, (value, _) in pairs.items()})
        scores = jnp.where(is_first, fit.scores(state.sticks), scores)
        tilts = _log_tilts(weights.given(new.values), fit.mean[:, 0] + fit.spread * scores[:, 0])
        target = jnp.sum(fit.log_evidence + tilts) + sum(each for _, each in pairs.values())
        accept = is_first | (jnp.log(chance) < target - log_target)
        return select(accept, (free, target, new, fit, scores), carry), accept

    # The first turn only scores the current hyperparameters, so that the regression compiles once.
    count, width = state.sticks.shape
    nothing = jnp.zeros(count, float)
    unfitted = Regression(jnp.zeros((count, width, width), float), state.sticks, nothing)
    items = jnp.arange(len(steps)) == 0, steps, uniforms[:, 0]
    (_, _, state, fit, scores), accepted = lax.scan(
        step, (start, real(0), state, unfitted, state.sticks), items
    )
    return state, fit, scores, MoveInfo(accepted.sum() - 1, moves)


def _redraw_sticks(
    weights: ProbitSticks, key: Array, fit: Regression, scores: Array, counts: Array
) -> tuple[Array, MoveInfo]:
    """For each layer of `counts` rows, propose new `scores` and a new scale for its margins.

    The scale (Liu and Wu 1999) lets a sharp boundary grow sharper or softer in one step. Both
    are overrelaxed (Adler 1981), which nearly doubles the pace at which a stick drifts.
    """
    uniforms = open_uniform(key, (len(scores), scores.shape[1] + 2))
    reached = counts > 0
    counts, misfit = jnp.where(reached, jnp.stack([real(counts), fit.misfit]), 1)
    # The log scale is nearly normal, with this mode and standard deviation.
    mode, unit = jnp.log(counts / misfit) / 2, lax.rsqrt(2 * counts)

    def stick_and_excess(scores: Array) -> tuple[Array, Array]:
        """The excess is the log of the target over the unit normal that proposals preserve."""
        offset = unit * scores[:, -1]
        sticks = jnp.exp(mode + offset)[:, None] * fit.mean + fit.deviations(scores[:, :-1])
        excess = counts * (offset + offset**2 - jnp.expm1(2 * offset) / 2)
        return sticks, jnp.where(reached, excess, 0) + _log_tilts(weights, sticks[:, 0])

    old = jnp.column_stack([scores, -mode / unit])
    new = math.sqrt(1 - _RELAXATION**2) * ndtri(uniforms[:, 1:]) - _RELAXATION * old
    sticks, excess = jax.vmap(stick_and_excess)(jnp.stack([old, new]))
    accept = jnp.log(uniforms[:, 0]) < excess[1] - excess[0]
    return jnp.where(accept[:, None], sticks[1], sticks[0]), MoveInfo(accept & reached, reached)


def _update_urn(weights: ProbitSticks, key: Array, state: StickState, reached: Array) -> StickState:
    """The concentration and discount. Thresholds that no row reached are redrawn after them."""
    values = {name: state.values[name] for name in weights._urn.priors}
    if not values:
        return state
    value_key, fresh_key = jax.random.split(key)
    thresholds = state.sticks[:, 0]

    def log_likelihood(urn: PitmanYor) -> Array:
        taken, passed = urn.stick_parameters(len(thresholds))
        each = log_rising(passed, taken) - gammaln(taken)
        return jnp.where(reached, each + log_threshold_tilt(thresholds, taken, passed), 0).sum()

    values = state.values | weights._urn.update_values(value_key, values, log_likelihood)
    shapes = weights.given(values)._urn.stick_parameters(len(thresholds))
    thresholds = jnp.where(reached, thresholds, sample_thresholds(fresh_key, *shapes))
    return state.replace(values=values, sticks=state.sticks.at[:, 0].set(thresholds))
