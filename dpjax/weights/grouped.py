"""An independent Dirichlet process for each group of covariates."""

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.fields import needs_points
from dpjax.core.groups import Groups, require_groups
from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete, static
from dpjax.core.sticks import log_stick_weights
from dpjax.core.variates import open_uniform
from dpjax.distributions.learnable import POSITIVE, REAL, Values
from dpjax.weights.dependent import Dependent
from dpjax.weights.pitman_yor import Dirichlet


class GroupedState(Pytree):
    """The learned `values`, and the groups' `log_weights` [G, K].

    `waits` [K - 1] are unit exponentials that give a new group's sticks at any concentration.
    """

    values: Values
    log_weights: Array
    waits: Array


class GroupedDirichlet(Dependent):
    """Dirichlet weights for each group by itself; for `LinkedNormal` atoms on the same groups.

    The concentration at x is `concentration * exp(slope'x) * modulation(x)`. A group takes it at
    its design point; an x in no group, at the nearest place in the box around the design points.

    Args:
        groups: a `Groups`, which says to which each x belongs.
        slope: one number, or one for each coordinate of x.
        modulation: a positive function of a point, which is a number if x has one coordinate.
    """

    groups: Groups
    concentration: Any = 1.0
    slope: Any = 0.0
    modulation: Callable[[Array], Array] | None = static(default=None)

    domains: ClassVar = {"concentration": POSITIVE, "slope": REAL}

    def __post_init__(self) -> None:
        require_groups(self.groups)
        super().__post_init__()
        dimension = self.groups.dimension
        if self._shape_of("concentration"):
            raise ValueError("concentration must be one number; vary it by slope or modulation")
        if self._shape_of("slope") not in ((), (dimension,)):
            raise ValueError(f"slope must be one number, or {dimension} like a row of x")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        if self.modulation is not None:
            factors = jax.vmap(self._factor)(real(self.groups.points))
            yield (
                (factors > 0) & (factors < math.inf) & (factors.ndim == 1),
                "the concentration's function must give one positive number at each design point",
            )

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, x, self.groups.dimension)

    def model_requirements(self, model: Any) -> Iterable[Requirement]:
        components = model.components
        # Atoms that groups shared would give the components an identity, which `update` ignores.
        ours, theirs = map(jax.tree.leaves, (self.groups, getattr(components, "groups", None)))
        mismatch = "GroupedDirichlet weights need LinkedNormal components with the same groups"
        yield list(map(np.shape, ours)) == list(map(np.shape, theirs)), mismatch
        for own, other in zip(ours, theirs, strict=True):
            yield own == other, mismatch

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        yield (
            _all_grouped(self.groups, x),
            "some rows of x are in no group; build the model from the x that it is fitted to",
        )

    def concentration_at(self, x: Array) -> Array:
        """The concentration at one point x, given numbers for the hyperparameters."""
        points = real(self.groups.points)
        point = jnp.clip(jnp.atleast_1d(x), points.min(0), points.max(0))
        return self.concentration * jnp.exp(jnp.sum(self.slope * point)) * self._factor(point)

    def sample_state(self, key: Array, capacity: int) -> GroupedState:
        value_key, weight_key = jax.random.split(key)
        counts = jnp.zeros((self.groups.count, capacity), float)
        return self._draw(weight_key, self.draw_values(value_key), counts)

    def log_weights(self, state: GroupedState, x: Any) -> Array:
        def fresh(_: Array) -> Array:
            log_left = -state.waits / self.given(state.values).concentration_at(x)
            return log_stick_weights(jnp.log(-jnp.expm1(log_left)), log_left)

        group, count = self.groups.index(x), self.groups.count
        return when(group == count, fresh, state.log_weights[jnp.minimum(group, count - 1)])

    def grown(self, state: GroupedState, capacity: int) -> GroupedState:
        old, extra = state.log_weights, capacity - state.log_weights.shape[1]
        return state.replace(
            log_weights=jnp.hstack(
                [old[:, :-1], jnp.full((len(old), extra), -jnp.inf), old[:, -1:]]
            ),
            waits=jnp.pad(state.waits, (0, extra)),
        )

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """For groups of one size, at the largest of their central concentrations."""
        if not is_concrete(self):
            return super().slots_needed(num_rows, leftover_rows)
        largest = float(_largest_concentration.lower(self).compile()(self))
        count = self.groups.count
        # A learned concentration may well end up at twice its prior's mean.
        urn = Dirichlet(largest * (2 if self.priors else 1))
        return urn.slots_needed(math.ceil(num_rows / count), leftover_rows / count)

    def _factor(self, point: Array) -> Array:
        if self.modulation is None:
            return real(1)
        return real(self.modulation(point[0] if len(point) == 1 else point))

    def _concentrations(self) -> Array:
        return jax.vmap(self.concentration_at)(real(self.groups.points))

    def _draw(self, key: Array, values: Values, counts: Array) -> GroupedState:
        def draw(key: Array, concentration: Array, sizes: Array) -> Array:
            # With no discount, this does not need the occupied components to come first.
            urn = Dirichlet().replace(concentration=concentration)
            return urn.sample_weights(key, sizes, real(0))

        keys = jax.random.split(key, len(counts) + 1)
        log_weights = jax.vmap(draw)(keys[1:], self.given(values)._concentrations(), counts)
        waits = -jnp.log(open_uniform(keys[0], (counts.shape[1] - 1,)))
        return GroupedState(values, log_weights, waits)


@jax.jit
def _all_grouped(groups: Groups, x: Array) -> Array:
    return jnp.all(jax.vmap(groups.index)(x) < groups.count)


@jax.jit
def _largest_concentration(weights: GroupedDirichlet) -> Array:
    return weights.given(weights.central_values())._concentrations().max()
