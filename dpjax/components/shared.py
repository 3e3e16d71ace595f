"""A regression that all clusters share, whose errors are the mixture."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.components.base import Atom, Components
from dpjax.components.normal import log_normal
from dpjax.components.wrapping import Wrapping
from dpjax.core.normal import normal_cdf
from dpjax.core.pytree import Requirement, require_size, static
from dpjax.distributions import Normal
from dpjax.distributions.learnable import POSITIVE, REAL

MOST_FEATURES = 4096


class SharedRegression(Wrapping):
    """y = b'f + u[g] + s e + a row of `inner`, where b and e are unit normals.

    A row of x ends in g, s and the features f. Any columns before those are for `inner` and the
    weights. With the features of a kernel, b'f is a Gaussian process; scale them to set its prior.
    The group g counts from 0, and -1 is a group never seen. s is a known extra spread, often 0.

    Args:
        inner: the errors: scalar `Normal` components, or `LinearRegression`.
        num_features: the length of f, at most 4,096.
        num_groups: each has an effect u ~ N(0, `group_spread` ** 2). With none, g is ignored.
    """

    num_features: int = static()
    num_groups: int = static(default=0)
    group_spread: Any = 1.0
    _coefficients: Any = dataclasses.field(default=None, kw_only=True, repr=False)
    _effects: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    domains: ClassVar = {"group_spread": POSITIVE, "_coefficients": REAL, "_effects": REAL}
    shares_parameters: ClassVar = True

    def __post_init__(self) -> None:
        require_size("num_features", self.num_features, high=MOST_FEATURES)
        require_size("num_groups", self.num_groups, low=0)
        self._assign(
            _coefficients=Normal(np.zeros(self.num_features), 1.0),
            _effects=Normal(np.zeros(max(self.num_groups, 1)), 1.0),
        )
        super().__post_init__()
        inner = self.inner
        if type(inner)._normal is Components._normal or inner.row_shape or inner.shares_parameters:
            raise TypeError(
                "SharedRegression's errors must be scalar Normal or LinearRegression components; "
                f"got {type(inner).__name__}"
            )

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        is_wide = np.ndim(x) == 2 and x.shape[1] >= self.num_features + 2
        yield is_wide, f"x must end in a group, a spread and {self.num_features} features"
        if is_wide:
            others, groups, _, _ = self._split(x)
            yield from self.inner.covariate_requirements(others) or ()
            if self.num_groups:
                is_code = (groups % 1 == 0) & (groups >= -1) & (groups < self.num_groups)
                yield is_code, f"a group in x must be from -1 to {self.num_groups - 1}"

    def log_prob(self, atom: Atom, y: Array, x: Array) -> Array:
        mean, variance = self._normal(atom, x)
        return log_normal(y - mean, variance)

    def sample(self, key: Array, atom: Atom, x: Array) -> Array:
        mean, variance = self._normal(atom, x)
        return mean + jnp.sqrt(variance) * jax.random.normal(key)

    def cdf(self, atom: Atom, y: Array, x: Array) -> Array:
        mean, variance = self._normal(atom, x)
        return normal_cdf((y - mean) * jax.lax.rsqrt(variance))

    def expectation(self, atom: Atom, x: Array) -> Array:
        return self._normal(atom, x)[0]

    def _normal(self, atom: Atom, x: Array) -> tuple[Array, Array]:
        (mean, variance), (shift, extra) = self.inner._normal(atom, self._split(x)[0]), self._own(x)
        return mean + shift, variance + extra

    def _own(self, x: Array) -> tuple[Array, Array]:
        """The mean and variance that are added to the errors, for one row of x or several."""
        _, groups, spreads, features = self._split(x)
        shift = jnp.matmul(features, self._coefficients, precision="highest")
        if not self.num_groups:
            return shift, spreads**2
        effects = jnp.where(groups < 0, 0, jnp.asarray(self._effects)[groups.astype(jnp.int32)])
        return shift + self.group_spread * effects, spreads**2 + (groups < 0) * self.group_spread**2

    def _split(self, x: Any) -> tuple[Any, Any, Any, Any]:
        """The others' columns, or None; g; s; and f."""
        lead = x.shape[-1] - self.num_features - 2
        return x[..., :lead] if lead else None, x[..., lead], x[..., lead + 1], x[..., lead + 2 :]
