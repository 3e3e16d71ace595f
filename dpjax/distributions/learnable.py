"""Hyperparameters that are either numbers or priors, and the update for those with priors."""

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete
from dpjax.core.variates import choose, open_uniform
from dpjax.distributions.adapters import Foreign, as_distribution, is_discrete
from dpjax.distributions.base import Distribution, draw_shape
from dpjax.distributions.families import Family

Values = dict[str, Array]

REAL, POSITIVE = (-math.inf, math.inf), (0.0, math.inf)

_LATTICE = 16


def read_prior(value: Any, name: str) -> Distribution:
    """`value` as a prior that `constrain` can map the real line onto."""
    prior = as_distribution(value)
    support: Any = getattr(prior.wrapped if isinstance(prior, Foreign) else prior, "support", None)
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if is_discrete(prior) or getattr(support, "event_dim", 0) > 0:
        raise TypeError(
            f"the prior for {name!r} must be continuous, with each coordinate on an interval of "
            "its own; reparameterize it"
        )
    return prior


def constrain(prior: Distribution, free: Array) -> tuple[Array, Array]:
    """A value in the prior's support from any real one, and the log density of the latter.

    One unit of `free` is about the prior's spread, or a factor of e near a bound.
    """
    value, log_slope = _stretched(prior, free)
    density = prior.log_prob(value).sum() + log_slope.sum()
    return value, jnp.where(log_slope.min() > -jnp.inf, density, -jnp.inf)


def constrain_entries(prior: Distribution, free: Array) -> tuple[Array, Array]:
    """As `constrain`, with a log density for each entry. The prior's `log_prob` must give those."""
    value, log_slope = _stretched(prior, free)
    return value, jnp.where(log_slope > -jnp.inf, prior.log_prob(value) + log_slope, -jnp.inf)


def _stretched(prior: Distribution, free: Array) -> tuple[Array, Array]:
    """The value for each entry of `free`, and the log slope of that map."""

    def between(low: Array, high: Array, free: Array) -> tuple[Array, Array]:
        log_slope = jnp.log(high - low) + jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free)
        return low + (high - low) * jax.nn.sigmoid(free), log_slope

    def unbounded(centre: Array, spread: Array, free: Array) -> tuple[Array, Array]:
        return centre + spread * free, jnp.log(spread)

    value, log_slope = by_support(
        prior, free, between, lambda end, sign, free: (end + sign * jnp.exp(free), free), unbounded
    )
    # A value that rounds onto a bound has no way back, so it is ruled out.
    low, high = prior.bounds
    return value, jnp.where((value > low) & (value < high), log_slope, -jnp.inf)


def unconstrain(prior: Distribution, value: Array) -> Array:
    """The inverse of `constrain`, kept finite for a value on a bound."""

    def log_gap(end: Array, sign: int, value: Array) -> Array:
        return jnp.log(jnp.maximum(sign * (value - end), jnp.finfo(end.dtype).tiny))

    return by_support(
        prior,
        value,
        lambda low, high, value: log_gap(low, 1, value) - log_gap(high, -1, value),
        log_gap,
        lambda centre, spread, value: (value - centre) / spread,
    )


def by_support(prior: Distribution, point: Array, between: Any, beyond: Any, unbounded: Any) -> Any:
    """The case that suits each entry's bounds: `between` two, `beyond` one, or `unbounded`."""
    # A family's parameters are finite. Knowing the case saves much of a small sweep's compilation.
    has_low, has_high = (
        math.isfinite(end) if type(end) is float else isinstance(prior, Family) or jnp.isfinite(end)
        for end in prior.bounds
    )
    if type(has_low) is type(has_high) is bool:
        low, high = map(real, prior.bounds)
        if has_low and has_high:
            return between(low, high, point)
        if has_low or has_high:
            return beyond(low, 1, point) if has_low else beyond(high, -1, point)
        return unbounded(*_centre_and_spread(prior), point)
    # The cases that do not apply get harmless numbers, which keeps gradients finite.
    both, one = has_low & has_high, has_low ^ has_high
    low, high = map(real, prior.bounds)
    end, sign = jnp.select([has_low, has_high], [low, high]), jnp.where(has_low, 1, -1)
    return jax.tree.map(
        lambda *cases: jnp.where(both, cases[0], jnp.where(one, cases[1], cases[2])),
        between(jnp.where(both, low, 0), jnp.where(both, high, 1), point),
        beyond(end, sign, jnp.where(one, point, 0)),
        unbounded(*_centre_and_spread(prior), point),
    )


def _centre_and_spread(prior: Distribution) -> tuple[Array, Array]:
    spread = jnp.sqrt(prior.variance)
    spread = jnp.where(jnp.isfinite(spread), spread, getattr(prior, "scale", 1))
    return jnp.where(jnp.isfinite(prior.mean), prior.mean, getattr(prior, "loc", 0)), spread


def lattice_update(
    key: Array | None, free: Any, log_target: Callable[[Any], Array], spacings: tuple[float, ...]
) -> Any:
    """Update each coordinate of a pytree in turn, leaving `log_target` invariant.

    The current value takes a random place in a row of evenly spaced points, and one is drawn in
    proportion to the target (Liu and Sabatti 2000). That needs no tuning and no loop of unknown
    length. Each of `spacings` gives one pass. With no key, the best point is taken.
    """
    start, unravel = ravel_pytree(free)
    size = len(spacings) * len(start)
    uniforms = jnp.full((size, 3), 0.5) if key is None else open_uniform(key, (size, 3))

    def step(index: Array, point: Array) -> Array:
        place, stretch, pick = uniforms[index]
        spacing = jnp.asarray(spacings)[index // len(start)] * 4 ** (stretch - 0.5)
        moves = spacing * (jnp.arange(_LATTICE) - jnp.floor(place * _LATTICE))
        points = point + moves[:, None] * (jnp.arange(len(start)) == index % len(start))
        targets = jax.vmap(lambda each: log_target(unravel(each)))(points)
        targets = jnp.where(targets < jnp.inf, targets, -jnp.inf)
        chosen = jnp.argmax(targets) if key is None else choose(pick, targets)
        return jnp.where(targets.max() > -jnp.inf, points[chosen], point)

    return unravel(jax.lax.fori_loop(0, size, step, start))


class Learnable(Pytree):
    """A model part whose `domains` fields each hold a number, or a prior that means "learn it".

    Methods that need numbers are called on `given(values)`.
    """

    domains: ClassVar[dict[str, tuple[float, float]]] = {}
    may_be_zero: ClassVar[tuple[str, ...]] = ()
    _may_be_none: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name in self._domains:
            self._read_hyperparameter(name)
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        for name, (low, high) in self._domains.items():
            value, closed = getattr(self, name), name in self.may_be_zero
            where = f"{type(self).__name__}'s {name} must lie in {'(['[closed]}{low:g}, {high:g})"
            if isinstance(value, Distribution):
                first, last = value.bounds
                yield (first >= low) & (last <= high), f"{where}, and so must its prior"
            else:
                yield ((value >= low) if closed else (value > low)) & (value < high), where

    def covariate_requirements(self, x: Any) -> Iterable[Requirement] | None:
        """Conditions on the shape of x [N, ...], which may be None; None if the part ignores x."""
        return None

    @property
    def priors(self) -> dict[str, Distribution]:
        """The prior of each hyperparameter to learn, by name."""
        fields = {name: getattr(self, name) for name in self.domains}
        return {name: value for name, value in fields.items() if isinstance(value, Distribution)}

    def given(self, values: Values) -> Self:
        """This part with `values`, a dict of numbers by name, in place of those priors."""
        return self.replace(**values)

    def draw_values(self, key: Array) -> Values:
        """The learned hyperparameters by name, drawn from their priors."""
        values = {}
        for index, (name, prior) in enumerate(self.priors.items()):
            value = prior.sample(jax.random.fold_in(key, index))
            # A draw can round onto a bound, such as a discount of 1, where the part is undefined.
            (low, high), limits = prior.bounds, jnp.finfo(value.dtype)
            nudge = jnp.maximum(jnp.abs(value) * limits.eps, limits.tiny)
            values[name] = jnp.select(
                [value <= low, value >= high], [value + nudge, value - nudge], value
            )
        return values

    def central_values(self) -> Values:
        """A start for the learned hyperparameters: their priors' means, where those exist."""
        return {
            name: jnp.where(
                jnp.isfinite(prior._central),
                prior._central,
                constrain(prior, jnp.zeros(draw_shape(prior)))[0],
            )
            for name, prior in self.priors.items()
        }

    def _typical(self) -> Self | None:
        """This part at its central values, on the host; None if they are traced."""
        if not is_concrete(self):
            return None
        if not self.priors:
            return self
        # A compiled program runs at once even inside a trace, and is one compilation, not dozens.
        return self.given(jax.device_get(_central_values.lower(self).compile()(self)))

    def update_values(
        self,
        key: Array | None,
        values: Values,
        log_likelihood: Callable[[Self], Array],
        _spacings: tuple[float, ...] = (0.3, 0.04, 0.004),
    ) -> Values:
        """A Gibbs update of the learned hyperparameters; with no key, a step toward their mode.

        Args:
            values: their current numbers, by name.
            log_likelihood: from this part with numbers in place of its priors, the log density of
                whatever depends on them.

        Returns:
            The new numbers, by name.
        """
        if not (priors := self.priors):
            return values

        def constrained(free: Values) -> tuple[Values, Array]:
            pairs = {name: constrain(priors[name], free[name]) for name in priors}
            log_prior = sum(density for _, density in pairs.values())
            return {name: value for name, (value, _) in pairs.items()}, real(log_prior)

        def log_target(free: Values) -> Array:
            values, log_prior = constrained(free)
            return log_prior + log_likelihood(self.given(values))

        free = {name: unconstrain(priors[name], values[name]) for name in priors}
        return constrained(lattice_update(key, free, log_target, _spacings))[0]

    @property
    def _domains(self) -> dict[str, tuple[float, float]]:
        """`domains`, without the optional fields that are switched off."""
        unused = [name for name in self._may_be_none if getattr(self, name) is None]
        return {name: ends for name, ends in self.domains.items() if name not in unused}

    def _read_hyperparameter(self, name: str) -> None:
        value = getattr(self, name)
        if hasattr(value, "log_prob"):
            self._assign(**{name: read_prior(value, name)})
        else:
            self._make_real(name)

    def _shape_of(self, name: str) -> tuple[int, ...]:
        value = getattr(self, name)
        return draw_shape(value) if isinstance(value, Distribution) else np.shape(value)


_central_values = jax.jit(Learnable.central_values)
