"""A user's own likelihood and prior, with no need for conjugacy."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Atom, Components
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, require_size, static
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import read_prior


class Custom(Components):
    """Components from a log density and independent priors; `Program` is more general.

    Atoms move by random-walk Metropolis, and by gradient moves if the density has derivatives.
    If the model is given an `x`, each function takes that row's x as a last argument.

    Args:
        prior: a continuous distribution for each named parameter; atoms are dicts with these keys.
        log_density: `(atom, y)` gives the log likelihood of one row.
        simulate: `(key, atom)` gives one row; needed only for simulation and predictive samples.
        distribution_function: `(atom, y)` gives P(Y <= y); needed only for CDFs and quantiles.
        mean_function: `(atom)` gives the mean of a row; needed only for predictive means.
        num_steps: Metropolis steps for each scalar parameter in a sweep.
    """

    prior: dict[str, Distribution]
    log_density: Callable[..., Array] = static()
    simulate: Callable[..., Any] | None = static(default=None)
    distribution_function: Callable[..., Array] | None = static(default=None)
    mean_function: Callable[..., Array] | None = static(default=None)
    num_steps: int = static(default=4)

    def __post_init__(self) -> None:
        if not isinstance(self.prior, dict) or not self.prior or not callable(self.log_density):
            raise TypeError("Custom takes a dict of named priors, then a function (atom, y)")
        require_size("num_steps", self.num_steps)
        self._assign(
            prior={name: read_prior(self.prior[name], name) for name in sorted(self.prior)}
        )
        super().__post_init__()

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return ()

    def sample_atom(self, key: Array) -> Atom:
        keys = jax.random.split(key, len(self.prior))
        return {name: self.prior[name].sample(k) for name, k in zip(self.prior, keys, strict=True)}

    def log_prior(self, atom: Atom) -> Array:
        return real(sum(prior.log_prob(atom[name]).sum() for name, prior in self.prior.items()))

    def log_prob(self, atom: Atom, y: Any, x: Any) -> Array:
        value = real(self.log_density(atom, y, *_if_given(x)))
        if value.shape:
            raise ValueError(f"log_density must give one number for a row; got shape {value.shape}")
        return jnp.where(jnp.isnan(value), -jnp.inf, value)

    def sample(self, key: Array, atom: Atom, x: Any) -> Any:
        if self.simulate is None:
            raise NotImplementedError("to simulate rows, give Custom simulate=")
        return self.simulate(key, atom, *_if_given(x))

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        if self.distribution_function is None:
            raise NotImplementedError("for CDFs and quantiles, give Custom distribution_function=")
        return self.distribution_function(atom, y, *_if_given(x))

    def expectation(self, atom: Atom, x: Any) -> Array:
        if self.mean_function is None:
            raise NotImplementedError("for means, give Custom mean_function=")
        return self.mean_function(atom, *_if_given(x))


def _if_given(x: Any) -> tuple[Any, ...]:
    return () if x is None else (x,)
