"""Samples with several outputs, which may have names."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.distributions.families import Family
from dpjax.sequential.process import DirichletProcess


class Outputs(NamedTuple):
    """The shape of one sample, and the names of its coordinates if it has any."""

    shape: tuple[int, ...]
    names: tuple[str, ...] = ()


def like_outputs(values: Array, prior: DirichletProcess) -> Any:
    """One number for each coordinate, in the form of one sample."""
    if prior.names:
        return dict(zip(prior.names, values, strict=True))
    return values.reshape(prior.sample_shape)


def suited(prior: DirichletProcess, outputs: Outputs) -> DirichletProcess:
    """The prior with the outputs' names. A fresh one over scalars serves for each of several."""
    if prior.names and outputs.names and prior.names != outputs.names:
        raise ValueError(f"the outputs are {list(outputs.names)}, the prior's {list(prior.names)}")
    if len(outputs.shape) == 1 and is_widenable(prior):
        base = jax.tree.map(lambda leaf: jnp.broadcast_to(real(leaf), outputs.shape), prior.base)
        prior = type(prior)(base, prior.prior_concentration, tracked=prior.tracked)
    if outputs.shape != prior.sample_shape:
        raise ValueError(
            f"a sample has shape {outputs.shape}, the base measure's draws {prior.sample_shape}; "
            "an output is a number, a vector or a dict of numbers, and the base must match"
        )
    return prior._with(names=outputs.names or prior.names)


def is_widenable(prior: DirichletProcess) -> bool:
    fresh = not prior.weights.size and len(prior.measure.parts) == 1
    return fresh and not prior.sample_shape and isinstance(prior.base, Family)
