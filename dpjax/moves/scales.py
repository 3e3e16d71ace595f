"""The Gibbs update of a hyperparameter whose likelihood has the form of a gamma density."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.variates import choose, open_uniform
from dpjax.distributions.base import Distribution, draw_shape
from dpjax.distributions.learnable import constrain_entries, unconstrain

_LATTICE = 16


def is_entrywise(prior: Distribution) -> bool:
    """Whether `log_prob` has a term for each entry of a draw, as `update_scale` needs."""
    draw = jax.ShapeDtypeStruct(draw_shape(prior), jnp.result_type(float))
    return jax.eval_shape(prior.log_prob, draw).shape == draw.shape


def update_scale(
    key: Array, prior: Distribution, value: Array, shape: Any, rate: Array, offset: Any = 0.0
) -> Array:
    """Update s, whose likelihood is (offset + s) ** shape * exp(-rate * s), under any prior.

    All entries move at once, each as in `lattice_update`. A single s serves every entry of `rate`.
    """
    if value.size == 1:
        shape, rate = jnp.broadcast_to(shape, jnp.shape(rate)).sum(), jnp.sum(rate)
    # Against a bound of the prior, the posterior is about one unit wide however sharp the rest is.
    spacings = jnp.stack(jnp.broadcast_arrays(real(0.8), 0.8 * jax.lax.rsqrt(shape + real(1))))
    uniforms = open_uniform(key, (len(spacings), 3, *value.shape))
    places = jnp.arange(_LATTICE).reshape(-1, *[1] * value.ndim)

    def step(index: Array, free: Array) -> Array:
        place, stretch, pick = uniforms[index]
        points = free + spacings[index] * 4 ** (stretch - 0.5) * (places - place * _LATTICE // 1)
        scales, log_priors = jax.vmap(lambda point: constrain_entries(prior, point))(points)
        targets = log_priors + shape * jnp.log((offset + scales) / (offset + value))
        targets -= rate * (scales - value)
        chosen = choose(pick, jnp.where(targets < jnp.inf, targets, -jnp.inf))
        return jnp.where(chosen < 0, free, jnp.take_along_axis(points, chosen[None], 0)[0])

    free = jax.lax.fori_loop(0, len(spacings), step, unconstrain(prior, value))
    return constrain_entries(prior, free)[0]
