"""Small programs that several test files share, and the closed forms of the Gaussian one."""

import jax.numpy as jnp
import numpy as np

from dpjax.distributions import Bernoulli, Gamma, LogNormal, Normal, Poisson

SUBJECTS = np.array(["b", "a", "b", "c", "d", "b"])
SLOPE, CENTRE, LEVEL, OWN, NOISE = 1.0, 1.5, 2.0, 0.4, 0.7
"""The Gaussian program's standard deviations."""


def gaussian(draw, x):
    slope = draw.shared("slope", Normal(0.0, SLOPE))
    centre = draw.shared("centre", Normal(0.0, CENTRE))
    level = draw.cluster("level", Normal(centre, LEVEL))
    return Normal(draw.subject("own", Normal(level, OWN)) + slope * x, NOISE)


def gaussian_covariance(x, subjects, clusters):
    """Of the rows, given each one's subject and cluster."""
    return (
        SLOPE**2 * np.outer(x, x)
        + CENTRE**2
        + LEVEL**2 * np.equal.outer(clusters, clusters)
        + OWN**2 * np.equal.outer(subjects, subjects)
        + NOISE**2 * np.eye(len(x))
    )


def logistic(draw, x):
    intercept = draw.shared("intercept", Normal())
    slope = draw.shared("slope", Normal())
    spread = draw.shared("spread", LogNormal(-0.5, 0.5))
    level = draw.cluster("level", Normal(0.0, 1.5))
    return Bernoulli(logits=intercept + draw.subject("own", Normal(level, spread)) + slope * x)


def counts(draw, x):
    """Every level is constrained, and each prior reads the level above."""
    rate = draw.shared("rate", Gamma(4.0, 4.0))
    means = draw.cluster("means", Gamma(jnp.full(2, 3.0), rate))
    return Poisson(draw.subject("own", Gamma(4.0, 4.0 / means)))
