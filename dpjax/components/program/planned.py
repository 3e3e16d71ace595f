"""A program that knows its parameters: their draws, densities and free coordinates."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Atom, Components
from dpjax.components.program.draw import Level, RowDistribution, Visit, run
from dpjax.components.program.plan import Plan, Site
from dpjax.core.numerics import real
from dpjax.core.pytree import static
from dpjax.distributions import Distribution
from dpjax.distributions.adapters import as_distribution, is_discrete
from dpjax.distributions.charts import Chart
from dpjax.distributions.learnable import Values


class Planned(Components):
    """A program's rows given all its parameters, a subject's own included.

    The methods that take a `level` also take the values that are `known` at the levels above it,
    and for subjects a row of x.

    Attributes:
        values: the shared parameters, and any of one subject.
    """

    function: Callable[..., Any] = static()
    plan: Plan = static()
    values: Values

    shares_parameters: ClassVar = True
    _is_saved: ClassVar = False

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        return self.plan.row_shape

    def covariate_requirements(self, x: Any) -> tuple[()]:
        return ()

    def given(self, values: Values) -> Self:
        return self.replace(values=self.values | values)

    def draw_values(self, key: Array) -> Values:
        return self.drawn("shared", key, {})

    def central_values(self) -> Values:
        return self.from_scores("shared", jnp.zeros(self.plan.size("shared")), {})[0]

    def sample_atom(self, key: Array) -> Atom:
        return self.drawn("cluster", key, self.values)

    def log_prior(self, atom: Atom) -> Array:
        return self.log_density("cluster", self.values | atom)

    def log_prob(self, atom: Atom, y: Any, x: Any) -> Array:
        return self.row(self.values | atom, x).log_prob(y)

    def sample(self, key: Array, atom: Atom, x: Any) -> Any:
        return self.row(self.values | atom, x).sample(key)

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        return self.row(self.values | atom, x).cdf(y)

    def expectation(self, atom: Atom, x: Any) -> Array:
        return self.row(self.values | atom, x).mean

    def row(self, known: Values, x: Any) -> RowDistribution:
        return self._run(x, lambda level, name, prior: known[name])

    def row_support(self) -> tuple[bool, tuple[Any, ...]]:
        """Whether rows are counts, and their two bounds, with None for one that is not constant."""
        found: list[Any] = [(False, (None, None))]

        def inspect() -> None:
            known = {site.name: site.placeholder() for site in self.plan.sites}
            given = self.row(known, self.plan.blank_x()).distribution
            if isinstance(given, Distribution) or hasattr(given, "support"):
                given = as_distribution(given)
                low, high = (end if isinstance(end, int | float) else None for end in given.bounds)
                found.append((is_discrete(given), (low, high)))

        jax.eval_shape(inspect)
        return found[-1]

    def drawn(self, level: Level, key: Array, known: Values, x: Any = None) -> Values:
        """A level's parameters from their prior."""

        def draw(site: Site, prior: Any) -> tuple[Array, None]:
            return real(prior.sample(jax.random.fold_in(key, self.plan.sites.index(site)))), None

        return self.visit(level, known, x, draw)[0]

    def log_density(self, level: Level, known: Values, x: Any = None) -> Array:
        """The log prior of a level's parameters, which are known too."""
        return _total(self.log_densities(level, known, x).values())

    def log_densities(self, level: Level, known: Values, x: Any) -> Values:
        """Its terms, by name."""

        def score(site: Site, prior: Any) -> tuple[Array, Array]:
            return known[site.name], RowDistribution(prior).log_prob(known[site.name])

        return self.visit(level, known, x, score)[1]

    def to_free(self, level: Level, known: Values, x: Any = None) -> Array:
        """The free coordinates of a level's parameters, which are known too, as a vector."""

        def free(site: Site, prior: Any) -> tuple[Array, Array]:
            return known[site.name], Chart(prior).free(known[site.name])

        return self.plan.flat(level, self.visit(level, known, x, free)[1])

    def from_free(
        self, level: Level, free: Values, known: Values, x: Any = None
    ) -> tuple[Values, Array]:
        """The parameters at some free coordinates, and the log prior density of those."""
        values, densities = self.visit(
            level, known, x, lambda site, prior: Chart(prior).value(free[site.name])
        )
        return values, _total(densities.values())

    def from_scores(
        self, level: Level, scores: Array, known: Values, x: Any = None, rest: Any = ()
    ) -> tuple[Values, Array, Array]:
        """The parameters at a vector of scores, which are about standard normal in the prior.

        Args:
            rest: a vector of all the free coordinates, if `scores` holds only the dense ones.

        Returns:
            The parameters, their free coordinates as a vector, and the inputs' log prior density.
        """
        named, others = self.plan.named(level, scores), self.plan.named(level, rest)

        def place(site: Site, prior: Any) -> tuple[Array, Any]:
            if site.name in named:
                value, free, log_density = Chart(prior).from_scores(named[site.name])
            else:
                free = others[site.name]
                value, log_density = Chart(prior).value(free)
            return value, (free, log_density)

        values, found = self.visit(level, known, x, place)
        free = self.plan.flat(level, {name: each[0] for name, each in found.items()})
        return values, free, _total(each[1] for each in found.values())

    def scores(self, level: Level, free: Values, known: Values, x: Any = None) -> Array:
        """The scores of some free coordinates, as a vector."""

        def score(site: Site, prior: Any) -> tuple[Array, Array]:
            chart = Chart(prior)
            return chart.value(free[site.name])[0], chart.scores(free[site.name])

        return self.plan.flat(level, self.visit(level, known, x, score)[1])

    def visit(
        self, level: Level, known: Values, x: Any, function: Callable[[Site, Any], Any]
    ) -> tuple[Values, dict[str, Any]]:
        """Run the program; `function(site, prior)` gives a value and a by-product at this level."""
        sites, values, products = {site.name: site for site in self.plan.sites}, {}, {}

        def value_of(at: Level, name: str, prior: Any) -> Array:
            if at == level:
                values[name], products[name] = function(sites[name], prior)
                return values[name]
            is_above = at == "shared" or level == "subject"
            return known[name] if is_above else sites[name].placeholder()

        if self.plan.at(level):
            self._run(self.plan.blank_x() if x is None else x, value_of)
        return values, products

    def _run(self, x: Any, visit: Visit) -> RowDistribution:
        return run(self.function, x, visit)


def _total(terms: Any) -> Array:
    return real(sum(terms))
