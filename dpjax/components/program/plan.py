"""What tracing a program reveals: its parameters, their shapes, and which of them read which."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, Var

from dpjax.components.program.draw import LEVELS, Level, run
from dpjax.distributions.charts import Chart, shape_of
from dpjax.distributions.learnable import Values

X = "_x"
"""Stands for the covariates among the things that a prior reads."""

_MOST_DENSE = {"shared": 40, "cluster": 16, "subject": 8}
"""At each level, the entries whose correlations the moves learn; the smallest parameters'."""


@dataclasses.dataclass(frozen=True)
class Site:
    """One named parameter, and the names that its prior `reads`."""

    name: str
    level: Level
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    reads: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return math.prod(self.free_shape)

    def placeholder(self) -> Array:
        """A value for when nothing that is used depends on it."""
        return jnp.full(self.shape, 0.5, float)


@dataclasses.dataclass(frozen=True)
class Plan:
    """A program's `sites` in the order of drawing, for rows of x with the leaves' `x_shapes`.

    The free coordinates of a level make one vector, in which the dense sites come first.
    """

    sites: tuple[Site, ...]
    x_structure: Any
    x_shapes: tuple[tuple[int, ...], ...]
    row_shape: tuple[int, ...] | None = None

    def at(self, level: Level) -> list[Site]:
        return [site for site in self.sites if site.level == level]

    def dense(self, level: Level) -> list[Site]:
        rising = sorted(self.at(level), key=lambda site: site.size)
        count = sum(np.cumsum([site.size for site in rising]) <= _MOST_DENSE[level])
        return [site for site in self.at(level) if site in rising[:count]]

    def size(self, level: Level) -> int:
        return sum(site.size for site in self.at(level))

    def dense_size(self, level: Level) -> int:
        return sum(site.size for site in self.dense(level))

    def flat(self, level: Level, free: Values) -> Array:
        parts = [jnp.ravel(free[site.name]) for site in self._ordered(level)]
        return jnp.concatenate(parts) if parts else jnp.zeros(0, float)

    def named(self, level: Level, vector: Array) -> Values:
        """The inverse of `flat`; of its dense part alone, if that is all the vector holds."""
        free, start = {}, 0
        for site in self._ordered(level):
            if start + site.size <= len(vector):
                free[site.name] = vector[start : start + site.size].reshape(site.free_shape)
            start += site.size
        return free

    def blank_x(self) -> Any:
        return self.x_structure.unflatten([jnp.ones(shape, float) for shape in self.x_shapes])

    def _ordered(self, level: Level) -> list[Site]:
        dense = self.dense(level)
        return dense + [site for site in self.at(level) if site not in dense]


def plan_of(function: Callable[..., Any], x: Any) -> Plan:
    """The plan of a program for covariates [N, ...], having checked it for mistakes."""
    leaves, structure = jax.tree.flatten(x)
    plan = Plan((), structure, tuple(np.shape(leaf)[1:] for leaf in leaves))
    sites: dict[str, Site] = {}
    row_shapes = []

    def note(level: Level, name: str, prior: Any) -> Array:
        if name in sites:
            raise ValueError(
                f"the program draws {name!r} twice; give each parameter a name of its own, and "
                "reuse the value that the first draw returns"
            )
        chart, shape = Chart(prior), shape_of(prior)
        if chart.is_discrete:
            raise TypeError(
                f"the prior of {name!r} is discrete, and gradients cannot move it; sum it out in "
                "the row's distribution, or let the clusters stand for its values"
            )
        sites[name] = Site(name, level, shape, chart.free_shape(shape))
        return sites[name].placeholder()

    def first_run() -> None:
        row = run(function, plan.blank_x(), note)
        with contextlib.suppress(NotImplementedError):
            row_shapes.append(getattr(jax.eval_shape(row.sample, jax.random.key(0)), "shape", None))

    try:
        jax.eval_shape(first_run)
    except Exception as error:
        given = (
            "x=None" if x is None else f"x of shape {jax.tree.unflatten(structure, plan.x_shapes)}"
        )
        error.add_note(f"A program is called as function(draw, x) for one row, here with {given}.")
        if any(plan.x_shapes) and not isinstance(x, dict):
            error.add_note("A table's row is a vector; to read columns by name, pass dict(table).")
        raise
    if not any(site.level == "cluster" for site in sites.values()):
        raise ValueError(
            "the program draws nothing for the clusters; call draw.cluster(name, prior)"
        )
    plan = dataclasses.replace(plan, sites=tuple(sites.values()), row_shape=[*row_shapes, None][0])
    reads = _reads(function, plan)
    for site in plan.sites:
        _require_order(site, reads[site.name], sites)
    found = (dataclasses.replace(site, reads=reads[site.name]) for site in plan.sites)
    return dataclasses.replace(plan, sites=tuple(found))


def _require_order(site: Site, reads: frozenset[str], sites: dict[str, Site]) -> None:
    where = f"the prior of the {site.level} parameter {site.name!r} depends on"
    for other in map(sites.__getitem__, sorted(reads - {X})):
        if LEVELS.index(other.level) > LEVELS.index(site.level):
            raise ValueError(
                f"{where} {other.name!r}, which has a value for each {other.level}; draw "
                f"{site.name!r} with draw.{other.level}, or {other.name!r} with draw.{site.level}"
            )
    if X in reads and site.level != "subject":
        raise ValueError(
            f"{where} x, which has a value for each row; bring x into the row's distribution "
            "instead, as in Normal(level + slope * x, 1.0)"
        )


def _reads(function: Callable[..., Any], plan: Plan) -> dict[str, frozenset[str]]:
    """For each site, the other names on which its prior's density depends."""

    def densities(inputs: dict[str, Any]) -> Values:
        found = {}

        def score(level: Level, name: str, prior: Any) -> Array:
            found[name] = prior.log_prob(inputs[name])
            return inputs[name]

        run(function, inputs[X], score)
        return found

    inputs = jax.eval_shape(
        lambda: {site.name: site.placeholder() for site in plan.sites} | {X: plan.blank_x()}
    )
    names = [frozenset([name]) for name in sorted(inputs) for _ in jax.tree.leaves(inputs[name])]
    sources = _sources(jax.make_jaxpr(densities)(inputs).jaxpr, names)
    pairs = zip(sorted(inputs.keys() - {X}), sources, strict=True)
    return {name: read - {name} for name, read in pairs}


def _sources(program: Jaxpr, inputs: list[frozenset[str]]) -> list[frozenset[str]]:
    """For each output of a traced program, the union of the inputs' sets that reach it."""
    reached: dict[Hashable, frozenset[str]] = dict(zip(program.invars, inputs, strict=True))

    def of(value: Any) -> frozenset[str]:
        return reached.get(value, frozenset()) if isinstance(value, Var) else frozenset()

    for step in program.eqns:
        taken = [of(value) for value in step.invars]
        if step.primitive.name == "jit":
            given = _sources(step.params["jaxpr"].jaxpr, taken)
        else:
            given = [frozenset().union(*taken)] * len(step.outvars)
        reached.update(zip(step.outvars, given, strict=True))
    return [of(value) for value in program.outvars]
