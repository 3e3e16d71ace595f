"""Running a program: its `draw` argument, and the distribution that it returns."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.distributions.adapters import as_distribution
from dpjax.distributions.families import Normal, total_log_prob

Level = Literal["shared", "cluster", "subject"]
LEVELS: tuple[Level, ...] = "shared", "cluster", "subject"

Visit = Callable[[Level, str, Any], Array]
"""From a parameter's level, name and prior, its value."""


class Draw:
    """The first argument of a program. Each method names a parameter, and returns its value.

    A prior is a continuous distribution, ours or NumPyro's, whose shape is the parameter's. It may
    be a dict of priors too, nested or not: the value is then a like dict, and its parts are named
    as in "name.layer.kernel".
    """

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def shared(self, name: str, prior: Any) -> Any:
        """A parameter with one value for all rows. Its prior may read earlier shared ones."""
        return self._drawn("shared", name, prior)

    def cluster(self, name: str, prior: Any) -> Any:
        """One with a value for each cluster. Its prior may read shared and cluster parameters."""
        return self._drawn("cluster", name, prior)

    def subject(self, name: str, prior: Any) -> Any:
        """One with a value for each subject.

        Its prior may read any earlier parameter, and whatever of x is constant within subjects.
        """
        return self._drawn("subject", name, prior)

    def _drawn(self, level: Level, name: str, priors: Any) -> Any:
        if not isinstance(name, str) or not name or name.startswith("_"):
            raise TypeError(
                f"draw.{level} takes a name with no leading underscore, then a prior; got {name!r}"
            )

        def one(path: Any, prior: Any) -> Array:
            whole = ".".join([name, *(jax.tree_util.keystr((key,), simple=True) for key in path)])
            if not is_distribution(prior):
                raise TypeError(
                    f"the prior of {whole!r} must be a distribution, such as "
                    f"distributions.Normal(0.0, 1.0); got {_described(prior)}"
                )
            return self._visit(level, whole, prior)

        return jax.tree.map_with_path(
            one, priors, is_leaf=lambda node: node is None or is_distribution(node)
        )


def run(function: Callable[..., Any], x: Any, visit: Visit) -> "RowDistribution":
    takes_x = x is not None or len(inspect.signature(function).parameters) > 1
    result = function(Draw(visit), *[x] * takes_x)
    if not is_distribution(result):
        raise TypeError(
            "a program must return the distribution of a row, such as "
            f"distributions.Normal(level, 1.0); got {_described(result)}"
        )
    return RowDistribution(result)


def is_distribution(value: Any) -> bool:
    return hasattr(value, "log_prob") and not isinstance(value, type)


def _described(value: Any) -> str:
    return "an array" if isinstance(value, jax.Array) else repr(value)


class RowDistribution:
    """What a program returned, with the methods that components need."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution

    def log_prob(self, y: Any) -> Array:
        support = getattr(self.distribution, "support", None)
        # NumPyro wants categories as integers, and it scores values outside a support too.
        given = y.astype(int) if getattr(support, "is_discrete", False) else y
        value = total_log_prob(self.distribution, given)
        possible = jnp.all(support(y)) if callable(support) else True
        return jnp.where(possible & ~jnp.isnan(value), value, -jnp.inf)

    def sample(self, key: Array) -> Any:
        if not hasattr(self.distribution, "sample"):
            raise NotImplementedError(f"to simulate rows, give {self._name} a method `sample`")
        return jax.tree.map(real, self.distribution.sample(key))

    def cdf(self, y: Array) -> Array:
        """For a vector, of each coordinate by itself."""
        given = self.distribution
        if self._name == "MultivariateNormal":
            given = Normal(given.mean, jnp.sqrt(given.variance))
        try:
            return (as_distribution(given) if hasattr(given, "support") else given).cdf(y)
        except (AttributeError, TypeError, NotImplementedError):
            raise NotImplementedError(
                f"the program's {self._name} has no CDF, and so no quantiles; return one of "
                "dpjax.distributions, or an object with a method `cdf(y)`"
            ) from None

    @property
    def mean(self) -> Array:
        if hasattr(self.distribution, "support"):
            return as_distribution(self.distribution).mean
        if not hasattr(self.distribution, "mean"):
            raise NotImplementedError(f"for means, give {self._name} an attribute `mean`")
        mean = self.distribution.mean
        return real(mean() if callable(mean) else mean)

    @property
    def _name(self) -> str:
        return type(self.distribution).__name__
