"""What the variational method needs of a kind of weights.

Shapes have K components, N rows in a batch and P pairs of components. A row's shares are its
responsibilities: they add up to 1, or to 0 if it is masked.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.problems import Option, Problem
from dpjax.distributions.learnable import Values
from dpjax.weights import Weights

Statistics = dict[str, Array]

MERGE_EVERY = 3
"""The steps between the search's merges."""


class Step(NamedTuple):
    """What a step has decided by the time that the weights are updated.

    Attributes:
        moves: 1 where an old component's rows go to a new one, shape [K new, K old].
        order: the old component that each new one continues, shape [K].
        shares: the batch's, among the new components, shape [K, N].
        sizes: the new components' expected rows, shape [K].
        rate: the weight of this batch against all before it.
        scale: how many rows each of the batch's stands for.
        number: how many steps came before.
        may_merge: whether this is one of the search's steps that try a merge.
    """

    moves: Array
    order: Array
    shares: Array
    sizes: Array
    rate: Array
    scale: Array
    number: Array
    may_merge: Array


@dataclasses.dataclass(frozen=True)
class Factor:
    """The approximate posterior of some weights, as one batch of rows sees it.

    Attributes:
        weights: the prior, with its hyperparameters' priors.
        values: those hyperparameters, as point estimates.
        sizes: the components' expected rows, shape [K].
        statistics: whatever else this kind keeps between steps.
        x: the covariates of the batch that the methods are for.
    """

    weights: Any
    values: Values
    sizes: Array
    statistics: Statistics
    x: Any

    @property
    def given(self) -> Any:
        return self.weights.given(self.values)

    def start(self, shares: Array) -> Statistics:
        """The first statistics, from a first partition as shares [K, N]."""
        return {}

    def log_weights(self) -> Array:
        """The expected log weights at x, shape [K, N] or [K, 1]."""
        raise NotImplementedError

    def shares(self, log_likelihoods: Array) -> Array:
        """Shape [K, N], from the rows' expected log likelihoods [K, N]."""
        return jax.nn.softmax(log_likelihoods + self.log_weights(), axis=0)

    def bound(self, shares: Array) -> Array:
        """A lower bound on the labels' expected log prior, with the weights integrated out."""
        raise NotImplementedError

    def merge_gains(self, shares: Array, first: Array, second: Array) -> Array:
        """What merging each pair would add to `bound`, shape [P].

        The first K pairs are each component with itself, which stands for no merge.
        """
        raise NotImplementedError

    def order(self, sizes: Array) -> Array:
        """The order [K] in which to keep components of these sizes."""
        return jnp.argsort(-sizes)

    def updated(self, step: Step) -> tuple[Values, Statistics]:
        """The values and statistics after a step."""
        raise NotImplementedError

    def draws(self, keys: Array) -> Any:
        """For each key, a state of the weights such as a chain holds."""
        raise NotImplementedError


@functools.singledispatch
def factor_for(weights: Weights) -> type[Factor]:
    """The kind of factor that serves these weights."""
    raise ValueError(
        Problem(
            "Variational needs Dirichlet, PitmanYor, BetaSticks, HierarchicalDirichlet or "
            f"ProbitSticks weights, not {type(weights).__name__}",
            "use ",
            Option("method", "blocked"),
        )
    )


def pooled(each: Array, first: Array, second: Array) -> Array:
    """From the components' amounts [K, ...], each pair's [P, ...]; one with itself counts once."""
    distinct = real(first != second).reshape(-1, *[1] * (each.ndim - 1))
    return each[first] + distinct * each[second]


def over_parts(terms: Array, first: Array, second: Array) -> Array:
    """Each pair's term [P] less those of its two components, which are the first K."""
    return terms - terms[first] - terms[second]
