"""Unconstrained coordinates for each family's atoms, with the prior's density in them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax import components
from dpjax.components.base import Atom
from dpjax.components.normal import LOG_TWO_PI
from dpjax.core.numerics import real
from dpjax.core.triangles import log_determinant
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import Values, constrain, unconstrain


class Chart(NamedTuple):
    """Functions of the components, with no priors on their hyperparameters, and one atom.

    Attributes:
        to_free: the atom's coordinates.
        from_free: the atom at some coordinates, and their normalized log prior density.
    """

    to_free: Callable[[Any, Atom], Values]
    from_free: Callable[[Any, Values], tuple[Atom, Array]]


def chart_of(part: components.Components) -> Chart:
    # A subclass may have changed the atoms or their prior, so the type must match exactly.
    if type(part) not in _CHARTS:
        raise TypeError(
            f"the atoms of {type(part).__name__} have no known unconstrained form; "
            "write them as components.Custom"
        )
    return _CHARTS[type(part)]


def unconstrain_all(priors: dict[str, Distribution], values: Values) -> Values:
    return {name: unconstrain(prior, values[name]) for name, prior in priors.items()}


def constrain_all(priors: dict[str, Distribution], free: Values) -> tuple[Values, Array]:
    """Values in the supports of independent priors, and the log density of `free`."""
    pairs = {name: constrain(prior, free[name]) for name, prior in priors.items()}
    log_prior = real(sum(density for _, density in pairs.values()))
    return {name: value for name, (value, _) in pairs.items()}, log_prior


def _normal_to_free(part: Any, atom: Atom) -> Values:
    return {"mean": atom["mean"], "log_variance": jnp.log(atom["variance"])}


def _normal_from_free(part: Any, free: Values) -> tuple[Atom, Array]:
    atom = {"mean": free["mean"], "variance": jnp.exp(free["log_variance"])}
    return atom, part.log_prior(atom) + free["log_variance"].sum()


def _regression_to_free(part: Any, atom: Atom) -> Values:
    return {"coefficients": atom["coefficients"], "log_variance": jnp.log(atom["variance"])}


def _regression_from_free(part: Any, free: Values) -> tuple[Atom, Array]:
    atom = {"coefficients": free["coefficients"], "variance": jnp.exp(free["log_variance"])}
    left_out = log_determinant(jnp.linalg.cholesky(part.matrix)) - len(part.matrix) * LOG_TWO_PI / 2
    return atom, part.log_prior(atom) + left_out + free["log_variance"]


def _multivariate_to_free(part: Any, atom: Atom) -> Values:
    whitener = atom["whitener"]
    return {
        "mean": atom["mean"],
        "log_diagonal": jnp.log(jnp.diag(whitener)),
        "below_diagonal": whitener[np.tril_indices(len(whitener), -1)],
    }


def _multivariate_from_free(part: Any, free: Values) -> tuple[Atom, Array]:
    (size,), logs = part.row_shape, free["log_diagonal"]
    whitener = jnp.diag(jnp.exp(logs)).at[np.tril_indices(size, -1)].set(free["below_diagonal"])
    atom = {"mean": free["mean"], "whitener": whitener}
    # `log_prior` leaves out det U for the mean and det U ** -(D + 1) for the Wishart. The map from
    # these coordinates to U'U has the Jacobian 2 ** D times the product of U_ii ** (i + 1), i >= 1.
    powers = 1 - (size + 1) + (np.arange(1, size + 1) + 1)
    constant = size * (math.log(2) - LOG_TWO_PI / 2 - (size - 1) * math.log(math.pi) / 4)
    return atom, part.log_prior(atom) + jnp.sum(real(powers) * logs) + constant


def _categorical_to_free(part: Any, atom: Atom) -> Values:
    return {"log_odds": atom["log_probabilities"][:-1] - atom["log_probabilities"][-1]}


def _categorical_from_free(part: Any, free: Values) -> tuple[Atom, Array]:
    atom = {"log_probabilities": jax.nn.log_softmax(jnp.pad(free["log_odds"], (0, 1)))}
    return atom, part.log_prior(atom)


_ALREADY_FREE = Chart(lambda part, atom: atom, lambda part, free: (free, part.log_prior(free)))
_CATEGORICAL = Chart(_categorical_to_free, _categorical_from_free)

_CHARTS = {
    components.Normal: Chart(_normal_to_free, _normal_from_free),
    components.MultivariateNormal: Chart(_multivariate_to_free, _multivariate_from_free),
    components.LinearRegression: Chart(_regression_to_free, _regression_from_free),
    components.Poisson: _ALREADY_FREE,
    components.Bernoulli: _ALREADY_FREE,
    components.Categorical: _CATEGORICAL,
    components.Multinomial: _CATEGORICAL,
    components.Custom: Chart(
        lambda part, atom: unconstrain_all(part.prior, atom),
        lambda part, free: constrain_all(part.prior, free),
    ),
}
