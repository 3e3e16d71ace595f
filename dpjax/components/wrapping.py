"""Components that add something to others, and keep their atoms."""

from collections.abc import Iterable
from typing import Any, Self

from jax import Array

from dpjax.components.base import Atom, Components
from dpjax.core.pytree import Requirement
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import Values


class Wrapping(Components):
    """Rows that reveal, in part, a row of `inner`. A sweep draws the rest, then fits `inner`."""

    inner: Any

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Components):
            raise TypeError(
                f"{type(self).__name__} takes components, such as components.Normal(); "
                f"got {type(self.inner).__name__}"
            )
        super().__post_init__()

    @property
    def shares_parameters(self) -> bool:  # type: ignore[override]
        return self.inner.shares_parameters

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        return self.inner.row_shape

    @property
    def priors(self) -> dict[str, Distribution]:
        return self.inner.priors | super().priors

    def given(self, values: Values) -> Self:
        own = {name: value for name, value in values.items() if name in self.domains}
        others = {name: value for name, value in values.items() if name not in own}
        return self.replace(inner=self.inner.given(others), **own)

    def covariate_requirements(self, x: Any) -> Iterable[Requirement] | None:
        return self.inner.covariate_requirements(x)

    def model_requirements(self, model: Any) -> Iterable[Requirement]:
        return self.inner.model_requirements(model)

    def sample_atom(self, key: Array) -> Atom:
        return self.inner.sample_atom(key)

    def log_prior(self, atom: Atom) -> Array:
        return self.inner.log_prior(atom)

    def sample(self, key: Array, atom: Atom, x: Any) -> Any:
        return self.inner.sample(key, atom, x)

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        return self.inner.cdf(atom, y, x)

    def expectation(self, atom: Atom, x: Any) -> Array:
        return self.inner.expectation(atom, x)
