"""The marginal likelihood of a stretch whose distribution is drawn from a Dirichlet process.

The process is centred on the pooled distribution, so a stretch's counts in any cells are
Dirichlet-multinomial. Which cells matter is unknown: the first split is always made, and each
later one with probability 1/2, as in the optional Pólya tree of Wong and Ma (2010). Within a cell
that is left whole, samples follow the pooled distribution.
"""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.sequential.changes.cells import DEPTH, NUM_CELLS

CONCENTRATION = 2.0


class Base(NamedTuple):
    """The pooled distribution, for the cells of every round in turn; shapes [..., 2, K, 1].

    Attributes:
        shares: each cell's probability.
        offsets: its term in the likelihood of an empty stretch.
        concentration: the process's, one number.
    """

    shares: Array
    offsets: Array
    concentration: Array

    @classmethod
    def of(cls, counts: Array, concentration: Array | float = CONCENTRATION) -> Self:
        """From the whole series' counts [..., 2, NUM_CELLS]."""
        counts = _every_round(real(counts)[..., None])
        shares = counts / jnp.maximum(counts[..., :1, :], 1)
        prior = concentration * jnp.where(shares > 0, shares, 1)
        return cls(shares, _log_term(prior, prior), real(concentration))


def log_evidence(counts: Array, base: Base) -> Array:
    """The log likelihood [..., S] of S stretches, less that under the pooled distribution.

    Args:
        counts: their weights in the cells of both views, shape [..., 2, NUM_CELLS, S]. A stretch
            goes by either view with probability 1/2.
    """
    counts, shares = _every_round(counts), jnp.where(base.shares > 0, base.shares, 1)
    expected = (base.concentration + counts[..., :1, :]) * shares
    terms = _log_term(base.concentration * shares + counts, expected) - base.offsets
    terms = jnp.where(base.shares > 0, terms, 0)
    mixed = terms[..., NUM_CELLS - 1 :, :]
    for level in reversed(range(DEPTH)):
        whole, split = terms[..., 2**level - 1 : 2 ** (level + 1) - 1, :], _paired(mixed)
        mixed = _log_mean(whole, split) if level else split - whole
    return _log_mean(mixed[..., 0, 0, :], mixed[..., 1, 0, :])


def pooled(evidence: Array, weights: Array) -> Array:
    """The log evidence [S] of all coordinates, from that of each [C, S] and their weights [C].

    Either all depart from their pooled distributions, or each does with probability 1 / C; so a
    change in one is not drowned by the rest.
    """
    count = len(evidence)
    if count == 1:
        return evidence[0]
    sparse = jnp.logaddexp(math.log1p(-1 / count), evidence - math.log(count))
    return _log_mean((weights[:, None] * evidence).sum(0), (weights[:, None] * sparse).sum(0))


def _every_round(counts: Array) -> Array:
    """From the last round's cells [..., NUM_CELLS, S], those of all rounds, the whole first."""
    members = [np.repeat(np.eye(2**k), NUM_CELLS >> k, axis=1) for k in range(DEPTH + 1)]
    return jnp.matmul(real(np.concatenate(members)), counts, precision="highest")


def _paired(values: Array) -> Array:
    return values[..., 0::2, :] + values[..., 1::2, :]


def _log_mean(first: Array, second: Array) -> Array:
    return jnp.maximum(first, second) + jnp.log(0.5 + 0.5 * jnp.exp(-jnp.abs(first - second)))


def _log_term(x: Array, expected: Array) -> Array:
    """ln Γ(x) - x ln(expected) + expected, plus a constant, within 5e-6.

    The last two terms cancel between a cell and its halves. With them, Stirling's series at x + 2
    has no large parts, which would leave float32 no digits for a long stretch.
    """
    y = x + 2
    series = (1 / 12 - (1 / 360 - 1 / 1260 / y**2) / y**2) / y
    rest = jnp.log(y / x * jnp.sqrt(y) / (x + 1)) + series
    return x * jnp.log(y / expected) - (x - expected) + rest
