"""Components for rows that have named columns of different kinds."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.components.base import Atom, Components, Conjugate
from dpjax.core.pytree import Requirement, is_concrete
from dpjax.data.rows import RowCheck, Rows, size_checks
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import Values


class Product(Components):
    """Factors that are independent within a cluster. y is a dict with an entry for each.

    It is conjugate if they all are. An entry that is NaN is missing at random. Atoms are dicts of
    the factors' atoms, and a factor's hyperparameter is named "factor.name".

    Args:
        factors: components by name. They all read the same x, if any.

    Example:
        >>> import dpjax as dp
        >>> parts = {"weight": dp.components.Normal(), "eggs": dp.components.Poisson()}
        >>> model = dp.Mixture(dp.weights.Dirichlet(), dp.components.Product(parts))
        >>> y, _ = model.simulate(0, 5)
        >>> y["eggs"].shape
        (5,)
    """

    factors: dict[str, Any]

    _takes_gaps: ClassVar = True

    def __new__(cls, factors: Any = None) -> Self:
        parts = list(factors.values()) if isinstance(factors, Mapping) else [None]
        is_conjugate = cls is Product and all(isinstance(part, Conjugate) for part in parts)
        return object.__new__(ConjugateProduct if is_conjugate else cls)  # type: ignore[return-value]

    def __post_init__(self) -> None:
        if not isinstance(self.factors, Mapping) or not self.factors:
            raise TypeError('Product takes a dict of components, such as {"age": Normal()}')
        for name, part in self.factors.items():
            if not isinstance(name, str) or not isinstance(part, Components):
                raise TypeError(f"Product takes components under names; got {name!r}: {part!r}")
            if part.shares_parameters or part._sized_for(None, None) is not part:
                raise TypeError(
                    f"the factor {name!r} is a program or has parameters that its clusters share, "
                    "which a Product cannot take; write all the columns as one Program"
                )
        self._assign(factors=dict(sorted(self.factors.items())))
        super().__post_init__()

    @property
    def priors(self) -> dict[str, Distribution]:
        named = self._each(lambda part: part.priors)
        return {_joined(factor, name): p for factor in named for name, p in named[factor].items()}

    def given(self, values: Values) -> Self:
        return self.replace(factors=self._each(_given, self._by_factor(values)))

    def covariate_requirements(self, x: Any) -> Iterable[Requirement] | None:
        needs = [part.covariate_requirements(x) for part in self.factors.values()]
        if all(need is None for need in needs):
            return None
        return [each for need in needs for each in need or ()]

    def model_requirements(self, model: Any) -> Iterable[Requirement]:
        for part in self.factors.values():
            yield from part.model_requirements(model)

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        if not isinstance(y, dict) or y.keys() != self.factors.keys():
            raise ValueError(f"this Product takes y as a dict with the keys {list(self.factors)}")
        for name, part in self.factors.items():
            shapes = {leaf.shape[1:] for leaf in jax.tree.leaves(y[name])}
            if part.row_shape is not None and shapes != {part.row_shape}:
                raise ValueError(f"y[{name!r}] needs rows of shape {part.row_shape}; got {shapes}")
            for fine, fault in _factor_checks(part, y[name]):
                yield fine, f"{fault} (in {name!r})"

    def sample_atom(self, key: Array) -> Atom:
        return self._each(lambda part, key: part.sample_atom(key), self._keys(key))

    def log_prior(self, atom: Atom) -> Array:
        return _total(self._each(lambda part, own: part.log_prior(own), atom))

    def log_prob(self, atom: Atom, y: Any, x: Any) -> Array:
        def fit(part: Components, own: Atom, y: Any) -> Array:
            return _if_present(part, y, lambda y: part.log_prob(own, y, x))

        return _total(self._each(fit, atom, y))

    def log_likelihoods(self, atoms: Atom, rows: Rows) -> Array:
        def fits(part: Components, own: Atom, y: Any) -> Array:
            y, present = without_gaps(part, y)
            return jnp.where(present, part.log_likelihoods(own, rows.replace(y=y)), 0)

        return _total(self._each(fits, atoms, rows.y))

    def sample(self, key: Array, atom: Atom, x: Any) -> Any:
        return self._each(lambda part, key, own: part.sample(key, own, x), self._keys(key), atom)

    def update(self, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array) -> Atom:
        def moved(part: Components, key: Array, own: Atom, y: Any) -> Atom:
            return part.update(
                key, own, *rows.present_in(*without_gaps(part, y), labels, len(sizes))
            )

        return self._each(moved, self._keys(key), atoms, rows.y)

    def _each(self, function: Callable[..., Any], *named: Any) -> dict[str, Any]:
        """By name, `function` of each factor and of its entries in some dicts."""
        return {
            name: function(part, *(each[name] for each in named))
            for name, part in self.factors.items()
        }

    def _keys(self, key: Array) -> dict[str, Array]:
        return dict(zip(self.factors, jax.random.split(key, len(self.factors)), strict=True))

    def _by_factor(self, values: Values) -> dict[str, Values]:
        return {
            factor: {
                n: values[_joined(factor, n)] for n in part.priors if _joined(factor, n) in values
            }
            for factor, part in self.factors.items()
        }

    def _from_factors(self, values: dict[str, Values]) -> Values:
        return {_joined(f, name): each for f in values for name, each in values[f].items()}


class ConjugateProduct(Product, Conjugate):
    """What `Product` makes of conjugate factors."""

    quick_posterior: ClassVar = False

    def statistics(self, y: Any, x: Any) -> Any:
        return self._each(lambda part, y: _if_present(part, y, lambda y: part.statistics(y, x)), y)

    def no_statistics(self) -> Any:
        return self._each(lambda part: part.no_statistics())

    def posterior(self, statistics: Any) -> Any:
        return self._each(lambda part, own: part.posterior(own), statistics)

    def log_marginal(self, statistics: Any) -> Array:
        return _total(self._each(lambda part, own: part.log_marginal(own), statistics))

    def log_predictive(self, posterior: Any, y: Any, x: Any) -> Array:
        def fit(part: Conjugate, own: Any, y: Any) -> Array:
            return _if_present(part, y, lambda y: part.log_predictive(own, y, x))

        return _total(self._each(fit, posterior, y))

    def sample_posterior(self, key: Array, posterior: Any) -> Atom:
        keys = self._keys(key)
        return self._each(lambda part, key, own: part.sample_posterior(key, own), keys, posterior)

    def statistics_origin(self, y: Any) -> Array:
        return jnp.concatenate([*self._each(lambda part, y: part.statistics_origin(y), y).values()])

    def with_origin(self, origin: Array) -> Self:
        def size(part: Conjugate) -> int:
            row = jnp.zeros(part.row_shape or (), float)
            return jax.eval_shape(part.statistics_origin, row).size

        ends = np.cumsum(list(self._each(size).values()))
        origins = dict(zip(self.factors, jnp.split(origin, ends[:-1]), strict=True))
        return self.replace(factors=self._each(lambda part, own: part.with_origin(own), origins))


def _without_gap(part: Components, y: Any) -> tuple[Any, Any]:
    """One row of a factor, with zeros for a gap that it cannot take; and whether it is there."""
    if part._takes_gaps or part.takes_entry_mask:
        return y, jnp.array(True)
    present = ~jnp.isnan(jax.tree.leaves(y)[0]).any()
    return jax.tree.map(lambda leaf: jnp.where(present, leaf, 0), y), present


def without_gaps(part: Components, y: Any) -> tuple[Any, Array]:
    """The same for rows [N, ...]."""
    return jax.vmap(functools.partial(_without_gap, part))(y)


def _if_present(part: Components, y: Any, function: Callable[[Any], Any]) -> Any:
    y, present = _without_gap(part, y)
    return jax.tree.map(lambda leaf: jnp.where(present, leaf, 0), function(y))


def _factor_checks(part: Components, y: Any) -> Iterable[RowCheck]:
    if part._takes_gaps:
        yield from part.row_checks(y)
        return
    leaves = jax.tree.leaves(y)
    xp: Any = np if is_concrete(y) else jnp
    gaps = xp.concatenate([xp.isnan(leaf).reshape(len(leaf), -1) for leaf in leaves], axis=1)
    if not part.takes_entry_mask:
        yield gaps.all(1) | ~gaps.any(1), "is partly missing, which needs Incomplete components"
    for leaf in leaves:
        yield from size_checks(leaf)
    for fine, fault in part.row_checks(y):
        yield fine.reshape(len(gaps), -1).all(1) | gaps.all(1), fault


def _joined(factor: str, name: str) -> str:
    """Working state keeps its leading underscore, so that fits do not report it."""
    return f"{'_' * name.startswith('_')}{factor}.{name}"


def _given(part: Components, values: Values) -> Components:
    return part.given(values)


def _total(terms: dict[str, Array]) -> Array:
    return functools.reduce(operator.add, terms.values())
