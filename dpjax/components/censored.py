"""Values that are known only to lie between bounds."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Atom, Components, Coordinatewise
from dpjax.components.normal import log_normal
from dpjax.components.wrapping import Wrapping
from dpjax.core.normal import log_normal_interval, truncated_normal
from dpjax.core.numerics import epsilon, first_true
from dpjax.core.pytree import Requirement
from dpjax.core.variates import open_uniform
from dpjax.data.rows import RowCheck, size_checks


class Censored(Wrapping):
    """y is a pair of arrays (low, high), and a value of `inner` lies in low < value <= high.

    Equal bounds are an exact value. (t, inf) is censored on the right, (-inf, t) on the left, and
    (-inf, inf) is missing. A fit's `cdf`, `quantile`, `mean` and `sample` are of the value itself.

    Args:
        inner: components with a `cdf`, whose rows are numbers or independent coordinates. Normal
            ones are exact far into their tails; others resolve a chance down to about 1e-7, or
            1e-16 in float64.
    """

    _takes_gaps: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        name = type(self.inner).__name__
        is_separable = not self.inner.row_shape or isinstance(self.inner, Coordinatewise)
        if type(self.inner).cdf is Components.cdf or not is_separable or self.inner._takes_gaps:
            raise TypeError(
                "Censored needs components with a cdf, whose rows are numbers or independent "
                f"coordinates, such as Normal, Poisson or LinearRegression; got {name}"
            )

    def model_requirements(self, model: Any) -> Iterable[Requirement]:
        yield model.units is None, "Censored components take no units; rescale the bounds instead"
        yield from super().model_requirements(model)

    def row_checks(self, y: Any) -> Iterable[RowCheck]:
        if not isinstance(y, tuple) or len(y) != 2:
            raise TypeError("Censored components take y as a tuple of two arrays, (low, high)")
        low, high = y
        yield (
            (low <= high) & (low < jnp.inf) & (high > -jnp.inf),
            "needs bounds with low <= high, and -inf or inf in place of an unknown one",
        )
        for end in y:
            yield from ((fine | (abs(end) == jnp.inf), fault) for fine, fault in size_checks(end))
        for fine, fault in self.inner.row_checks(low):
            yield fine | (low < high), fault

    def log_prob(self, atom: Atom, y: Any, x: Any) -> Array:
        low, high = y
        if (normal := self.inner._normal(atom, x)) is not None:
            return log_normal_between(normal[0], normal[1], low, high).sum()
        below, through = self._shares(atom, y, x)
        between = jnp.where(low < high, jnp.log(jnp.maximum(through - below, epsilon() ** 2)), 0)
        if self.inner.takes_entry_mask:
            return between.sum() + self.inner.log_prob(atom, jnp.where(low < high, jnp.nan, low), x)
        return jnp.where(low < high, between, self.inner.log_prob(atom, low, x))

    def _shares(self, atom: Atom, y: Any, x: Any) -> list[Array]:
        """The CDF at both bounds."""
        return [
            jnp.where(jnp.isinf(end), end > 0, self.inner.cdf(atom, jnp.nan_to_num(end), x))
            for end in y
        ]

    def _filled(self, key: Array, atoms: Atom, y: Any, x: Any, labels: Array) -> Array:
        """A value between each pair of bounds."""

        def draw(uniform: Array, label: Array, y: Any, x: Any) -> Array:
            (low, high), atom = y, jax.tree.map(lambda leaf: leaf[label], atoms)
            if (normal := self.inner._normal(atom, x)) is not None:
                mean, spread = normal[0], jnp.sqrt(normal[1])
                score = truncated_normal(uniform, (low - mean) / spread, (high - mean) / spread)
                return jnp.clip(mean + spread * score, low, high)
            below, through = self._shares(atom, y, x)
            target = jnp.minimum(below + uniform * (through - below), 1 - 4 * epsilon())
            ends = jnp.clip(jnp.stack(y), -1e12, 1e12)
            value = first_true(lambda value: self.inner.cdf(atom, value, x) >= target, *ends)
            return jnp.where(low < high, value, low)

        return jax.vmap(draw)(open_uniform(key, y[0].shape), labels, y, x)


def log_normal_between(mean: Array, variance: Array, low: Array, high: Array) -> Array:
    """A normal's log chance of lying between the bounds; where they are equal, its log density."""
    scale = jax.lax.rsqrt(variance)
    between = log_normal_interval((low - mean) * scale, (high - low) * scale, (high - mean) * scale)
    return jnp.where(low < high, between, log_normal(low - mean, variance))
