"""What a process derives from its fields, worked out afresh when a user replaces one."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.arguments import concentration_requirements
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, as_real, require
from dpjax.core.status import flag_unmet
from dpjax.sequential.base_measure import weighted_sum
from dpjax.sequential.belief import Belief
from dpjax.sequential.moments import Moments

_OF_SAMPLES = frozenset({"atoms", "weights", "num_atoms"})
_NUMBERS = frozenset({"atoms", "weights", "prior_concentration"})


def edited(process: Belief, changes: dict[str, Any]) -> Belief:
    """The process with `changes`, and with whatever follows from them that they do not set."""
    # A tree of placeholders, such as vmap's in_axes, has nothing to derive.
    has_arrays = isinstance(process.status, jax.Array | np.ndarray | np.generic)
    if not has_arrays or not changes.keys() & {*_OF_SAMPLES, *_NUMBERS, "tracked"}:
        return process._with(**changes)
    numbers = {name: as_real(changes[name], name) for name in changes.keys() & _NUMBERS}
    new = process._with(**changes | {name: real(value) for name, value in numbers.items()})
    _require_shapes(process, new)
    require(_requirements(new))
    refresh = functools.partial(_refreshed, frozenset(changes))
    for _ in range(np.ndim(process.status)):
        refresh = jax.vmap(refresh)
    return refresh(process, new)


def _require_shapes(old: Belief, new: Belief) -> None:
    stack, weights, atoms = np.shape(old.status), new.weights.shape, new.atoms.shape
    if not weights or weights[:-1] != stack or atoms != (*weights, *old.sample_shape):
        raise ValueError(
            f"atoms of shape {atoms} do not suit weights of shape {weights} and samples of shape "
            f"{old.sample_shape}; give one weight for each place in the buffer, 0 if it is unused"
        )
    if new.prior_concentration.shape != old.prior_concentration.shape:
        raise ValueError(f"prior_concentration must keep its shape {old.prior_concentration.shape}")


def _requirements(process: Belief) -> list[Requirement]:
    return [
        (jnp.isfinite(process.atoms), "atoms must be finite"),
        (
            jnp.isfinite(process.weights) & (process.weights >= 0),
            "weights must be finite and at least 0",
        ),
        *concentration_requirements(process.prior_concentration),
    ]


def _refreshed(given: frozenset[str], old: Belief, new: Belief) -> Belief:
    derived: dict[str, Any] = {"status": new.status | flag_unmet(_requirements(new))}
    if "prior_concentration" in given:
        weights = new.measure.weights
        first = jnp.maximum(weights[..., 0] - old.prior_concentration + new.prior_concentration, 0)
        derived["measure"] = new.measure.replace(weights=weights.at[..., 0].set(first))

    numbers = jnp.arange(1, len(new.weights) + 1, dtype=jnp.int32)
    if "num_atoms" in given:
        new = new._with(weights=jnp.where(numbers <= new.num_atoms, new.weights, 0))
    if given & _OF_SAMPLES:
        in_use = (new.weights > 0) | (numbers <= old.num_atoms)
        derived["num_atoms"] = jnp.where(in_use, numbers, 0).max(initial=0)
        derived["moments"] = Moments.of(new.atoms, new.weights)
        derived["status"] |= new._lost_moments(derived["moments"], new.atoms, new.weights > 0)
        total = old.weights.sum()
        growth = new.weights.sum() / jnp.where(total > 0, total, 1)
        derived["misplaced_weight"] = growth * old.misplaced_weight
    if given & {*_OF_SAMPLES, "tracked"}:
        # A spare atom of no weight means that an empty buffer needs no special case.
        atoms = jnp.concatenate([new.atoms, jnp.zeros((1, *new.sample_shape), float)])
        weights = jnp.pad(new.weights, (0, 1))
        derived["tracked_sum"] = new.tracked and weighted_sum(new.tracked, atoms, weights)
    return new._with(**{name: value for name, value in derived.items() if name not in given})
