"""Random draws from a posterior: of new samples, and of the unknown distribution itself."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import per_row
from dpjax.core.sticks import log_stick_weights
from dpjax.distributions import Discrete
from dpjax.distributions.discrete import choose
from dpjax.sequential.base_measure import BaseMeasure
from dpjax.sequential.predictive import never_empty


@functools.partial(jax.jit, static_argnames="shape")
def predictive_samples(
    key: Array, base: BaseMeasure, atoms: Array, weights: Array, shape: tuple[int, ...]
) -> Array:
    """Independent draws from the base and the atoms, in proportion to their weights."""
    base = never_empty(base, weights.sum())
    count = math.prod(shape)
    choice_key, base_key = jax.random.split(key)
    shares = jnp.concatenate([base.total[None], weights])
    chosen = choose(choice_key, shares, (count,))
    fresh = base.sample(base_key, count)
    old = jnp.concatenate([jnp.zeros((1, *atoms.shape[1:]), atoms.dtype), atoms])[chosen]
    return jnp.where(per_row(chosen == 0, fresh), fresh, old).reshape(shape + atoms.shape[1:])


@functools.partial(jax.jit, static_argnames="num_sticks")
def random_measure(
    key: Array,
    base: BaseMeasure,
    atoms: Array,
    weights: Array,
    dispersions: Array | None,
    num_sticks: int,
) -> Discrete:
    """Dirichlet mass on the atoms and on one stick-breaking draw from the base's process."""
    share_key, stick_key, atom_key = jax.random.split(key, 3)
    # 1 - V ~ Beta(v0, 1) is a power of a uniform; in logs it survives any concentration.
    waits = jax.random.exponential(stick_key, (num_sticks - 1,))
    log_left = jnp.where(base.total > 0, -waits / base.total, -jnp.inf)
    log_sticks = log_stick_weights(jnp.log(-jnp.expm1(log_left)), log_left)

    base = never_empty(base, weights.sum())
    scales = jnp.ones_like(weights) if dispersions is None else dispersions
    scales = jnp.pad(jnp.where(scales > 0, scales, 1), (1, 0), constant_values=1)
    counts = jnp.concatenate([base.total[None], weights]) / scales
    # Counts this small put all mass on one atom either way, but smaller ones overflow the logs.
    counts *= jnp.maximum(1e-10 / counts.max(), 1)
    log_gammas = jax.random.loggamma(share_key, jnp.where(counts > 0, counts, 1))
    log_shares = jnp.where(counts > 0, log_gammas + jnp.log(scales), -jnp.inf)
    log_weights = jnp.concatenate([log_shares[1:], log_shares[0] + log_sticks])
    fresh = base.sample(atom_key, num_sticks)
    return Discrete(jnp.concatenate([atoms, fresh]), jax.nn.softmax(log_weights))
