"""Weigh a batch as evidence that the distribution has changed abruptly."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit, logsumexp

from dpjax.core.numerics import just_below
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.rule import Block

NUM_CELLS = 8


def chance_of_no_change(interval: Block, change_probability: Array) -> Array:
    """The posterior probability that the samples taken came from the distribution known so far.

    The paper's (38) reads a forgetting factor as just such a probability, but a prior one. Here the
    samples are counted in the predictive's octiles, and the counts are compared under two
    Dirichlets: the induced one, and a flat one. The coordinates of vectors share the prior chance
    of a change equally, so that more of them bring no more false alarms.
    """
    prior, samples = interval.prior, interval.samples
    if prior.sample_shape:
        (size,) = prior.sample_shape
        each = lax.map(
            lambda axis: _log_evidence(prior._marginal(axis), samples[:, axis], interval),
            jnp.arange(size),
        )
        evidence = logsumexp(each) - jnp.log(size)
    else:
        evidence = _log_evidence(prior, samples, interval)
    return jnp.where(interval.room > 0, jax.nn.sigmoid(-evidence - logit(change_probability)), 1)


def _log_evidence(prior: DirichletProcess, samples: Array, interval: Block) -> Array:
    """The log Bayes factor for a change in the distribution of scalar `samples`."""
    predictive = prior._predictive()
    edges = predictive.quantile(jnp.arange(1, NUM_CELLS) / NUM_CELLS)
    # A value that holds several octiles gets a cell to itself, or falls would count as ties.
    repeated = edges[:-1] == edges[1:]
    opens_run = jnp.pad(repeated, (0, 1)) & ~jnp.pad(repeated, (1, 0))
    edges = jnp.where(opens_run, just_below(edges), edges)
    masses = jnp.diff(jnp.pad(predictive.cdf(edges), 1, constant_values=(0, 1)))
    cells = jnp.sum(samples[:, None] > edges, axis=1)
    taken = interval.numbers <= interval.room
    hits = taken[:, None] & (cells[:, None] == jnp.arange(NUM_CELLS))
    earlier = jnp.where(hits, jnp.cumsum(hits, axis=0) - 1, 0).sum(1)

    def log_predictive(weight: Array) -> Array:
        # Half a count in each cell keeps one sample beyond the known range from being conclusive.
        count = weight * masses[cells] + 0.5 + earlier
        return jnp.log(count / (weight + NUM_CELLS / 2 + interval.numbers - 1))

    known = prior.concentration
    gains = log_predictive(jnp.minimum(known, NUM_CELLS / 2)) - log_predictive(known)
    return jnp.where(taken, gains, 0).sum()
