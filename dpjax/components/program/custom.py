"""`Custom` components as a program, for the moves that programs have."""

import functools
from typing import Any, ClassVar, NamedTuple

from jax import Array

from dpjax.components.base import Atom, Components
from dpjax.components.program.draw import Draw, RowDistribution, Visit, run
from dpjax.components.program.plan import plan_of
from dpjax.components.program.planned import Planned
from dpjax.components.subjects import innermost


class _OfCustom(Planned):
    """Its `function` takes the `components` first, whose priors may be traced."""

    components: Components

    _is_saved: ClassVar = False

    def _run(self, x: Any, visit: Visit) -> RowDistribution:
        return run(functools.partial(self.function, self.components), x, visit)


def as_program(components: Components, x: Any) -> Planned:
    """From components for single rows, with covariates [N, ...]."""
    if isinstance(components, Planned):
        return components
    return _OfCustom(
        _function, plan_of(functools.partial(_function, components), x), {}, components
    )


class _Likelihood(NamedTuple):
    components: Components
    atom: Atom
    x: Any

    def log_prob(self, y: Any) -> Array:
        return self.components.log_prob(self.atom, y, self.x)


def _function(components: Components, draw: Draw, x: Any) -> _Likelihood:
    priors = innermost(components).prior
    return _Likelihood(components, {name: draw.cluster(name, priors[name]) for name in priors}, x)
