"""Which NumPyro distribution stands for each of dpjax's objects."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax import components
from dpjax.components.program.planned import Planned
from dpjax.components.subjects import innermost
from dpjax.core.numerics import real
from dpjax.core.promotion import promoting
from dpjax.data.labels import is_array
from dpjax.data.reading import in_order
from dpjax.distributions import Discrete
from dpjax.mixture import RandomMeasure
from dpjax.posterior.predicting import Predicting
from dpjax.sequential.predictive import never_empty
from dpjax.sequential.process import DirichletProcess


@promoting
def to_numpyro(source: Any, x: Any = None, *, name: str | None = None) -> Any:
    """A NumPyro distribution, to draw from or to observe with `numpyro.sample`.

    Args:
        source: a fit, or what its `for_subjects` or `distribution_of` returns, for the posterior
            predictive; a `DirichletProcess`, for its predictive; or a measure from the process's
            `draw` or a mixture's `sample_measure`. Only a fit has a smooth density, as NUTS needs.
        x: if a fit has covariates, one row, or several for a batch of distributions.
        name: for a mixture's measure, the entry of its atoms; by default the components' means.

    Returns:
        A distribution with `sample`, `log_prob`, `cdf` and `mean`.

    Example:
        >>> import numpyro
        >>> import dpjax as dp
        >>> process = dp.DirichletProcess(dp.distributions.Normal(), 1.0).update([2.0, 2.0, 5.0])
        >>> with numpyro.handlers.seed(rng_seed=0):
        ...     numpyro.sample("z", dp.interop.to_numpyro(process), sample_shape=(3,)).shape
        (3,)
    """
    from numpyro.distributions import constraints

    from dpjax.interop.distribution import Atomic, Predictive

    if np.ndim(getattr(source, "status", 0)):
        raise ValueError("to_numpyro takes one result, not a stack; vmap over several")
    if x is not None and not isinstance(source, Predicting):
        raise ValueError("x is for a fit; draw a measure at one x with sample_measure")
    if isinstance(source, Predicting):
        if not is_array(source.rows.y):
            raise TypeError("a NumPyro distribution has one array as its value, but y has several")
        batch, event = source._covariates(x)[1], source.rows.y.shape[1:]
        x = jax.tree.map(_array, in_order(source.model, None, x)[1], is_leaf=is_array)
        return Predictive(source, x, _support(source, constraints), batch, event)
    atoms, weights, parts = _masses(source, name)
    return Atomic(atoms, (weights, parts), constraints.real, (), atoms.shape[1:])


def _array(values: Any) -> Any:
    return values if isinstance(values, jax.Array) else np.asarray(values)


def _masses(source: Any, name: str | None) -> tuple[Any, Any, list[Any]]:
    if isinstance(source, DirichletProcess):
        # A spare atom of no weight means that an empty buffer needs no special case.
        weights = jnp.append(source.weights, 0)
        atoms = jnp.where(source.weights > 0, source.atoms.T, 0).T
        atoms = jnp.concatenate([atoms, jnp.zeros((1, *atoms.shape[1:]))])
        return atoms, weights, list(never_empty(source.measure, weights.sum()).terms())
    if isinstance(source, Discrete):
        return real(source.atoms), real(source.weights), []
    if not isinstance(source, RandomMeasure):
        raise TypeError(
            "to_numpyro takes a mixture's fit, a drawn measure or a process; got "
            + type(source).__name__
        )
    if source.weights.ndim > 1 and len(source.weights) > 1:
        raise ValueError("this measure is at several rows of x; draw it at one")
    if (source.means is None) if name is None else name not in source.atoms:
        raise ValueError(f"pass name= with one of the atoms' entries, {list(source.atoms)}")
    means = source.means if source.means is None or source.weights.ndim == 1 else source.means[0]
    return real(means if name is None else source.atoms[name]), source.weights.ravel(), []


def _support(fit: Predicting, constraints: Any) -> Any:
    """Where the predictive lives, as far as that is the same in every draw."""
    part = innermost(fit._bare.components)
    if isinstance(
        part,
        components.Poisson | components.Bernoulli | components.Categorical | components.Multinomial,
    ):
        return constraints.nonnegative_integer
    if not isinstance(part, Planned):
        return constraints.real
    is_count, ends = part.row_support()
    if is_count:
        return constraints.nonnegative_integer
    named: Any = {(0, np.inf): constraints.positive, (0, 1): constraints.unit_interval}
    return named.get(ends, constraints.real)
