"""The urn by enumeration, in plain Python: every assignment and every deletion of a few rows."""

import collections
import itertools
import math

import numpy as np
from scipy import stats

from dpjax.components import Normal
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.moving import MovingNormal
from dpjax.families.urn.weights import Evolving

Y = np.array([-1.0, 0.3, 2.5, -0.8, 2.0])
X = np.array([0.0, 0.0, 1.0, 3.0, 3.0])
ATOMS = 0.2, 0.5, 3.0, 2.0


def model(survival=0.7, size_biased=None, persistence=None, concentration=1.0):
    atoms = Normal(*ATOMS) if persistence is None else MovingNormal(*ATOMS, persistence)
    return PolyaUrn(Evolving(concentration, survival, size_biased), atoms)


def thinned(counts, survival):
    for left in itertools.product(*(range(count + 1) for count in counts)):
        terms = (
            math.comb(m, s) * survival**s * (1 - survival) ** (m - s)
            for m, s in zip(counts, left, strict=True)
        )
        yield left, math.prod(terms)


def deleted(counts, urn, elapsed):
    if urn.size_biased is None:
        yield from thinned(counts, urn.survival**elapsed)
    elif not elapsed or not any(counts):
        yield counts, 1.0
    else:
        options = [(left, (1 - urn.size_biased) * p) for left, p in thinned(counts, urn.survival)]
        for k, count in enumerate(counts):
            emptied = (*counts[:k], 0, *counts[k + 1 :])
            options.append((emptied, urn.size_biased * count / sum(counts)))
        for left, first in options:
            for last, rest in deleted(left, urn, elapsed - 1):
                yield last, first * rest


def prior(urn, x, ghost=None):
    """Of each partition of rows at ascending times. Row `ghost` is assigned, but adds no count."""
    states = {((), ()): 1.0}
    for row, elapsed in enumerate(np.diff(x, prepend=x[0])):
        new = collections.defaultdict(float)
        for (labels, old), chance in states.items():
            for counts, lived in deleted(old, urn, elapsed):
                total = sum(counts) + urn.concentration
                for k, weight in enumerate((*counts, urn.concentration)):
                    grown = [*counts, 0][: max(len(counts), k + 1)]
                    grown[k] += row != ghost
                    new[(*labels, k), tuple(grown)] += chance * lived * weight / total
        states = {state: chance for state, chance in new.items() if chance}
    partitions = collections.defaultdict(float)
    for (labels, _), chance in states.items():
        partitions[labels] += chance
    return partitions


def marginal(part, y, x):
    """A cluster's rows are a multivariate t, whose shape holds the means' correlations."""
    correlations = getattr(part, "persistence", 1.0) ** np.abs(x[:, None] - x)
    shape = (np.eye(len(y)) + correlations / part.mean_count) * part.rate / part.shape
    return stats.multivariate_t.pdf(y, np.full(len(y), part.mean), shape, 2 * part.shape)


def joint(model, y=Y, x=X, ghost=None):
    subsets = itertools.product([False, True], repeat=len(y))
    each = {s: marginal(model.components, y[list(s)], x[list(s)]) for s in subsets if any(s)}
    return {
        labels: chance * math.prod(each[tuple(k == own for own in labels)] for k in set(labels))
        for labels, chance in prior(model.weights, x, ghost).items()
    }


def evidence(model, y=Y, x=X, ghost=None):
    return sum(joint(model, y, x, ghost).values())


def predictive(model, value, time, y=Y, x=X):
    place = np.searchsorted(x, time, "right")
    wider = np.insert(y, place, value), np.insert(x, place, time)
    return evidence(model, *wider, ghost=place) / evidence(model, y, x)


def partition_scores(model, labels, y=Y, x=X):
    """z-scores of how often `labels` [chains, draws, N] hold each partition."""
    chances = joint(model, y, x)
    mates = np.argmax(labels[..., None] == labels[..., None, :], -1)
    scores = []
    for partition, chance in chances.items():
        chance /= sum(chances.values())
        rates = np.all(mates == [partition.index(k) for k in partition], -1).mean(1)
        variance = max(rates.var(ddof=1), chance * (1 - chance) / labels.shape[1])
        scores.append((rates.mean() - chance) / np.sqrt(variance / len(labels)))
    return np.array(scores)


def assert_mean(draws, expected):
    """Within four standard errors, along the first axis."""
    draws = np.asarray(draws, float)
    error = draws.std(0, ddof=1) / np.sqrt(len(draws))
    assert np.all(np.abs(draws.mean(0) - expected) <= 4 * error + 1e-5), (draws.mean(0), expected)
