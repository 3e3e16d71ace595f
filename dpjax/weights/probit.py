"""Pitman-Yor sticks that act as thresholds on latent Gaussian processes."""

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.special import gammaln, ndtri

from dpjax.core.fields import Basis, Profile, needs_points, read_points, require_profile
from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, as_real, require, static
from dpjax.core.special import log_rising
from dpjax.core.variates import open_uniform
from dpjax.distributions.learnable import POSITIVE, Values, constrain, unconstrain
from dpjax.weights.pitman_yor import PitmanYor
from dpjax.weights.probit_layers import (
    Regression,
    layer_signs,
    log_normal_tails,
    log_threshold_tilt,
    mean_margins,
    normal_cdf,
    positive_normal,
    probit_design,
    sample_thresholds,
)
from dpjax.weights.sticks import Sticks, StickState

MOST_RANK = 128
"""A sweep holds about rank ** 2 / 2 numbers for each row."""

_MOST_FIRST_SLOTS = 256
_RELAXATION = 0.85
_CHEAP_ROWS = 1024
"""Up to here a sweep is quick beside its compilation, so it can afford more slots and moves."""


class ProbitSticks(Sticks):
    """A row joins the first stick k whose field g_k(x) lies below its threshold b_k.

    The fields are independent Gaussian processes of unit variance, and Phi(b_k) are Pitman-Yor
    sticks (Duan, Guindani and Gelfand 2007; Sudderth and Jordan 2008). A stick's row holds b and
    then the M normals of its field. A distribution in place of a number is its prior.

    Args:
        points: the fields' inducing points, shape [M] or [M, D], with M at most 128.
        length_scale: one number, or one for each coordinate of x.
        nugget: the share of a field's variance that is independent between rows. Near 0, x settles
            a row's cluster; near 1, the weights ignore x.
        covariance: "gaussian", "matern52", "matern32", "exponential", or your own positive definite
            function of scaled distance that is 1 at 0.
    """

    points: Any
    concentration: Any = 1.0
    length_scale: Any = 1.0
    nugget: Any = 0.1
    discount: Any = 0.0
    covariance: Profile = static(default="gaussian")

    domains: ClassVar = {"length_scale": POSITIVE, "nugget": (0.0, 1.0)} | PitmanYor.domains
    may_be_zero: ClassVar = ("nugget", "discount")
    _shaping: ClassVar = ("length_scale", "nugget")
    _num_moves: ClassVar = 2

    def __post_init__(self) -> None:
        require_profile(self.covariance, "covariance")
        self._assign(points=read_points(self.points))
        rank, dimension = self.points.shape
        if rank > MOST_RANK:
            raise ValueError(f"ProbitSticks takes at most {MOST_RANK} points; got {rank}")
        for name in self.domains:
            self._read_hyperparameter(name)
            each = name == "length_scale"
            if self._shape_of(name) not in ((), (dimension,) * each):
                raise ValueError(
                    f"{name} must be one number" + f", or {dimension} like a point" * each
                )
        super().__post_init__()
        if callable(self.covariance) and (typical := self._typical()) is not None:
            sound = jnp.isfinite(typical._shared().whitener).all()
            sound &= jnp.abs(self.covariance(jnp.zeros(1)) - 1) < 1e-6
            require([(sound, "covariance must be positive definite, and 1 at a distance of 0")])

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield from self._urn.requirements()

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, x, self.points.shape[-1])

    def covariance_error(self, x: Any) -> Array:
        """The most covariance that the low rank loses between two rows at any of the points `x`.

        What it loses is positive definite, so that is the most for two rows at the same point.
        `x` is in the model's units. Learned settings take their priors' means, unless `given`.
        """
        x = as_real(x, "x")
        require(self.covariate_requirements(x))
        require([(abs(x) < math.inf, "x must be finite")])
        given = self.given(self.central_values())
        kept = jnp.sum(jax.vmap(given._shared().features)(real(x)) ** 2, axis=1)
        return (1 - given.nugget) * jnp.maximum(1 - kept.min(), 0)

    def _shared(self) -> Basis:
        return Basis.of(self.points, self.length_scale, self.covariance)

    def sample_sticks(self, key: Array, count: int) -> Array:
        threshold_key, field_key = jax.random.split(key)
        thresholds = sample_thresholds(threshold_key, *self._urn.stick_parameters(count))
        return jnp.column_stack(
            [thresholds, jax.random.normal(field_key, (count, len(self.points)))]
        )

    def log_stick_prior(self, stick: Array) -> Array:
        taken, passed = self._urn.stick_parameters(1)
        return log_threshold_tilt(stick[0], taken[0], passed[0]) - jnp.sum(stick**2) / 2

    def _log_delay(self, stick: Array) -> Array:
        return self.discount * log_normal_tails(stick[0])[1]

    def share(self, shared: Basis, stick: Array, x: Array) -> Array:
        return normal_cdf(mean_margins(stick, probit_design(shared.features(x), self.nugget)))

    def _shares(self, shared: Basis, sticks: Array, x: Array) -> Array:
        return self._shares_at(shared, x)(sticks)

    def _shares_at(self, shared: Basis, x: Array) -> Callable[[Array], Array]:
        design = self._design(shared, x)
        return lambda sticks: normal_cdf(mean_margins(sticks, design))

    def idle(self, stick: Array) -> Array:
        # This takes 1e-23. A lower threshold would swamp the update of the discount.
        return jnp.zeros_like(stick).at[0].set(-10)

    def _step_sizes(self) -> float:
        return 1.5

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """The mean leftover is the Pitman-Yor process's, at every x."""
        if (typical := self._typical()) is None:
            return super().slots_needed(num_rows, leftover_rows)
        concentration, discount = float(typical.concentration), float(typical.discount)
        passed = concentration + discount * np.arange(1, _MOST_FIRST_SLOTS - 1)
        leftover = np.cumprod(passed / (passed + 1 - discount))
        needed = 2 + int(np.sum(leftover > min(leftover_rows / num_rows, 0.001)))
        # A smooth field often takes no rows at all, so sharp clusters spread over many more slots.
        return max(needed, min(32, 32 * _CHEAP_ROWS // num_rows))

    def _default_thin(self, num_rows: int) -> int:
        # Other sticks follow a sweep of many rows with restricted rounds, which these cannot.
        return 1 if num_rows <= _CHEAP_ROWS else 3

    def start(self, key: Array, labels: Array, x: Any, capacity: int) -> StickState:
        """Each layer's least-squares fit to margins that would settle its rows."""
        values, signs = self.central_values(), layer_signs(labels, capacity - 1)
        given = self.given(values)
        basis = given._shared()
        sticks = Regression.of(given._design(basis, x), 2 * signs, signs != 0).mean
        return StickState(values, sticks, basis)

    def update(
        self, key: Array, state: StickState, labels: Array, sizes: Array, x: Any
    ) -> tuple[StickState, Array]:
        """Albert and Chib's (1993) step: given each row's margins, a layer is a linear regression.

        The margins are in units of their noise, since the fields' own values would pin the nugget.
        """
        margin_key, setting_key, stick_key, urn_key = jax.random.split(key, 4)
        signs = layer_signs(labels, len(state.sticks))
        means = mean_margins(state.sticks, self.given(state.values)._design(state.shared, x))
        margins = signs * positive_normal(open_uniform(margin_key, signs.shape), signs * means)
        state, fit, scores = self._move_fields(setting_key, state, margins, signs != 0, x)
        counts = jnp.cumsum(sizes[::-1])[:0:-1]
        sticks = self.given(state.values)._redraw_sticks(stick_key, fit, scores, counts)
        # Where even the factor's floor is too little, `explore` alone moves the stick.
        sticks = jnp.where(jnp.isfinite(sticks).all(1, keepdims=True), sticks, state.sticks)
        state = self._update_urn(urn_key, state.replace(sticks=sticks), counts > 0)
        return state, jnp.arange(len(sizes), dtype=jnp.int32)

    @property
    def _urn(self) -> PitmanYor:
        return PitmanYor().replace(concentration=self.concentration, discount=self.discount)

    def _design(self, basis: Basis, x: Array) -> Array:
        return probit_design(jax.vmap(basis.features, out_axes=1)(x), self.nugget)

    def _log_tilts(self, thresholds: Array) -> Array:
        return log_threshold_tilt(thresholds, *self._urn.stick_parameters(len(thresholds)))

    def _move_settings(self, key: Array, state: StickState, fits: Array, x: Array) -> StickState:
        """On many rows, steps that keep the normals fixed are too short to be worth their cost."""
        return state if len(x) > _CHEAP_ROWS else super()._move_settings(key, state, fits, x)

    def _move_fields(
        self, key: Array, state: StickState, margins: Array, reached: Array, x: Array
    ) -> tuple[StickState, Regression, Array]:
        """Metropolis steps on the length scale and the nugget, with the normals integrated out.

        Each stick keeps its standard scores under its layer's regression. Returns the state with
        its old sticks, the regressions under its new settings, and those scores [K - 1, S].
        """

        def regress(values: Values) -> tuple[StickState, Regression]:
            new = self._state_of(values, state.sticks)
            return new, Regression.of(self.given(values)._design(new.shared, x), margins, reached)

        priors = {name: prior for name, prior in self.priors.items() if name in self._shaping}
        if not priors:
            _, fit = regress(state.values)
            return state, fit, fit.scores(state.sticks)
        start, unravel = ravel_pytree(
            {name: unconstrain(prior, state.values[name]) for name, prior in priors.items()}
        )
        moves = 2 if len(x) > _CHEAP_ROWS else 4
        uniforms = open_uniform(key, (1 + moves, 2 + len(start)))
        steps = ndtri(uniforms[:, 2:]) * 5 ** -uniforms[:, 1:2] * (1.5 / math.sqrt(len(start)))

        def step(carry: Any, item: Any) -> tuple[Any, None]:
            (free, log_target, _, _, scores), (is_first, change, chance) = carry, item
            free += jnp.where(is_first, 0, change)
            pairs = {name: constrain(priors[name], z) for name, z in unravel(free).items()}
            new, fit = regress(state.values | {name: value for name, (value, _) in pairs.items()})
            scores = jnp.where(is_first, fit.scores(state.sticks), scores)
            tilts = self.given(new.values)._log_tilts(fit.mean[:, 0] + fit.spread * scores[:, 0])
            target = jnp.sum(fit.log_evidence + tilts) + sum(each for _, each in pairs.values())
            accept = is_first | (jnp.log(chance) < target - log_target)
            return select(accept, (free, target, new, fit, scores), carry), None

        # The first turn only scores the current settings, so that the regression compiles once.
        count, width = state.sticks.shape
        nothing = jnp.zeros(count, float)
        unfitted = Regression(jnp.zeros((count, width, width), float), state.sticks, nothing)
        items = jnp.arange(len(steps)) == 0, steps, uniforms[:, 0]
        return lax.scan(step, (start, real(0), state, unfitted, state.sticks), items)[0][2:]

    def _redraw_sticks(self, key: Array, fit: Regression, scores: Array, counts: Array) -> Array:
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
            return sticks, jnp.where(reached, excess, 0) + self._log_tilts(sticks[:, 0])

        old = jnp.column_stack([scores, -mode / unit])
        new = math.sqrt(1 - _RELAXATION**2) * ndtri(uniforms[:, 1:]) - _RELAXATION * old
        sticks, excess = jax.vmap(stick_and_excess)(jnp.stack([old, new]))
        accept = jnp.log(uniforms[:, 0]) < excess[1] - excess[0]
        return jnp.where(accept[:, None], sticks[1], sticks[0])

    def _update_urn(self, key: Array, state: StickState, reached: Array) -> StickState:
        """The concentration and discount. Thresholds that no row reached are redrawn after them."""
        values = {name: state.values[name] for name in self._urn.priors}
        if not values:
            return state
        value_key, fresh_key = jax.random.split(key)
        thresholds = state.sticks[:, 0]

        def log_likelihood(urn: PitmanYor) -> Array:
            taken, passed = urn.stick_parameters(len(thresholds))
            each = log_rising(passed, taken) - gammaln(taken)
            return jnp.where(reached, each + log_threshold_tilt(thresholds, taken, passed), 0).sum()

        values = state.values | self._urn.update_values(value_key, values, log_likelihood)
        shapes = self.given(values)._urn.stick_parameters(len(thresholds))
        thresholds = jnp.where(reached, thresholds, sample_thresholds(fresh_key, *shapes))
        return state.replace(values=values, sticks=state.sticks.at[:, 0].set(thresholds))
