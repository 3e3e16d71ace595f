"""Weigh a batch as evidence that the distribution has changed abruptly."""

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.sequential.rule import Block, coordinate, scalar_process

NUM_CELLS = 8


def chance_of_no_change(interval: Block, change_probability: Array) -> Array:
    """The posterior probability that the samples taken came from the distribution known so far.

    The paper's (38) reads a forgetting factor as just such a probability, but a prior one. Here the
    samples are counted in the predictive's octiles, and the counts are compared under two
    Dirichlets: the induced one, and a flat one. Vectors are judged on their first coordinate.
    """
    predictive = scalar_process(interval.prior, 0)._predictive()
    edges = predictive.quantile(jnp.arange(1, NUM_CELLS) / NUM_CELLS)
    masses = jnp.diff(jnp.pad(predictive.cdf(edges), 1, constant_values=(0, 1)))
    cells = jnp.sum(coordinate(interval.samples, 0)[:, None] > edges, axis=1)
    taken = interval.numbers <= interval.room
    hits = taken[:, None] & (cells[:, None] == jnp.arange(NUM_CELLS))
    earlier = jnp.where(hits, jnp.cumsum(hits, axis=0) - 1, 0).sum(1)

    def log_predictive(weight: Array) -> Array:
        # Half a count in each cell keeps one sample beyond the known range from being conclusive.
        count = weight * masses[cells] + 0.5 + earlier
        return jnp.log(count / (weight + NUM_CELLS / 2 + interval.numbers - 1))

    known = interval.prior.concentration
    gains = log_predictive(known) - log_predictive(jnp.minimum(known, NUM_CELLS / 2))
    log_odds = jnp.where(taken, gains, 0).sum() - jax.scipy.special.logit(change_probability)
    return jnp.where(interval.room > 0, jax.nn.sigmoid(log_odds), 1)
