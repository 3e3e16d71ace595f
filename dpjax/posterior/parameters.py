"""The distribution of a program's parameter over new subjects, as a program of its own."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.program.draw import Draw, Level, run
from dpjax.components.program.plan import Plan, X
from dpjax.components.program.planned import Planned
from dpjax.components.program.program import Program
from dpjax.core.numerics import real
from dpjax.data.rows import Rows
from dpjax.distributions import Distribution
from dpjax.distributions.adapters import as_distribution, marginal
from dpjax.posterior.predicting import Predictions


class _OfParameter(Predictions):
    _describes_rows: ClassVar = False
    _is_saved: ClassVar = False


def distribution_of(fit: Any, name: str, entry: int | None) -> Predictions:
    if not isinstance(program := fit._bare.components, Planned):
        raise TypeError("distribution_of is for Program components; see fit.draws.atoms")
    sites = {site.name: site for site in program.plan.sites if site.level != "shared"}
    if name not in sites:
        raise ValueError(
            f"the clusters' and subjects' parameters are {list(sites)}, and shared ones are in "
            f"fit.values; got {name!r}"
        )
    shape = sites[name].shape
    if entry is not None and (len(shape) != 1 or entry not in range(shape[0])):
        raise ValueError(f"{name!r} has the shape {list(shape)}, and so no entry {entry!r}")
    read = set(sites[name].reads)
    for site in reversed(program.plan.at("subject")):
        read |= site.reads if site.name in read else set()
    has_x = X in read or fit.model.weights.varies_with_x
    part = Program(_PriorOf(program.function, program.plan, name, entry, frozenset(read)))
    model = fit.model.replace(components=part, _labels=((), fit.model._labels[1]))
    x = jax.tree.map(lambda leaf: leaf[:1], fit.rows.x) if has_x else None
    rows = Rows.of(jnp.zeros((1, *shape) if entry is None else 1), x, 1)
    return _OfParameter(
        model if has_x else model.replace(covariate_units=None), rows, fit.draws, fit.status
    )


@dataclasses.dataclass(frozen=True)
class _PriorOf:
    """A program whose row is the parameter `name`, which depends on those that are `read`."""

    function: Callable[..., Any]
    plan: Plan
    name: str
    entry: int | None
    read: frozenset[str]

    def __call__(self, draw: Draw, x: Any) -> Any:
        sites, found = {site.name: site for site in self.plan.sites}, {}

        def visit(level: Level, name: str, prior: Any) -> Array:
            is_needed = level != "subject" or name in self.read
            value = draw._visit(level, name, prior) if is_needed else sites[name].placeholder()
            found[name] = prior if level == "subject" else _Point(value)
            return value

        run(self.function, self.plan.blank_x() if x is None else x, visit)
        whole = found[self.name]
        return whole if self.entry is None else marginal(as_distribution(whole), self.entry)


class _Point(Distribution):
    value: Array

    _is_saved: ClassVar = False

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.broadcast_to(self.value, (*sample_shape, *self.value.shape))

    def _coordinate_shape(self) -> tuple[int, ...]:
        return self.value.shape

    def log_prob(self, value: Any) -> Array:
        raise NotImplementedError(
            "the clusters' values are point masses, so they have no density; use cdf, quantile or "
            "sample, or spread them with draw.subject"
        )

    def cdf(self, value: Any) -> Array:
        return real(value >= self.value)

    @property
    def mean(self) -> Array:
        return self.value
