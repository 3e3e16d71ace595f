"""A fit of four rows and one of padding, with its exact posterior in SciPy."""

import functools
import warnings

import jax
import numpy as np
from scipy import stats

import dpjax as dp
from dpjax import components, inference, weights
from dpjax.posterior.diagnostics import effective_size

Y = np.array([7.0, 8.0, np.nan, 11.0, 22.0])
MASK = ~np.isnan(Y)
REAL = Y[MASK]
ORIGIN, SCALE, MEAN_COUNT, SHAPE, RATE, DISCOUNT = 10.0, 2.0, 0.2, 2.0, 1.0, 0.25
METHOD = inference.Collapsed(10)


def model(concentration=1.0):
    return dp.Mixture(
        weights.PitmanYor(concentration, DISCOUNT),
        components.Normal(0.0, MEAN_COUNT, SHAPE, RATE),
        dp.Units(ORIGIN, SCALE),
    )


def run(num_draws=2000, concentration=1.0, method=METHOD, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dp.ConvergenceWarning)
        arguments = jax.random.key(0), model(concentration), Y, None, 4, 50, num_draws
        return dp.infer(*arguments, method=method, mask=MASK, **options)


fit = functools.cache(run)


def student(values):
    """The law of one more row in a cluster of these, in the user's units."""
    count, offsets = MEAN_COUNT + len(values), values - ORIGIN
    shape = SHAPE + len(values) / 2
    rate = RATE * SCALE**2 + (np.sum(offsets**2) - offsets.sum() ** 2 / count) / 2
    return stats.t(
        2 * shape, ORIGIN + offsets.sum() / count, np.sqrt(rate / shape * (1 + 1 / count))
    )


def partitions(concentration=1.0):
    return dp.testing.exact_partitions(model(concentration), REAL)


def assignments(y=REAL, concentration=1.0):
    """For each partition and label of a new row: its probability, the members and the row's law."""
    for labels, probability in dp.testing.exact_partitions(model(concentration), y).items():
        count = max(labels) + 1
        for label in range(count + 1):
            members = np.equal(labels, label)
            weight = members.sum() - DISCOUNT if label < count else concentration + DISCOUNT * count
            yield probability * weight / (concentration + len(y)), members, student(y[members])


def predictive(function, points, y=REAL, concentration=1.0):
    return sum(p * getattr(law, function)(points) for p, _, law in assignments(y, concentration))


def by_draw(fit, function, points):
    """F's "pdf" or "cdf" [points, chains, draws], in plain NumPy."""
    draws, points = jax.device_get(fit.draws), np.reshape(points, (-1, 1, 1, 1))
    means, spreads = ORIGIN + SCALE * draws.atoms["mean"], SCALE * draws.atoms["variance"] ** 0.5
    values = getattr(stats.norm, function)(points, means, spreads)
    if function == "pdf":
        leftover = student(REAL[:0]).pdf(points[..., 0])
        values[..., -1] = np.where(draws.sizes[..., -1] > 0, values[..., -1], leftover)
    return np.sum(np.exp(draws.weights.log_weights) * values, axis=-1)


def error(traces):
    """The Monte Carlo standard error of the mean of each of `traces` [..., chains, draws]."""
    flat = np.reshape(traces, (-1, *traces.shape[-2:])).astype(float)
    errors = [trace.std() / np.sqrt(effective_size(trace)) for trace in flat]
    return np.reshape(errors, traces.shape[:-2])


def assert_near(found, exact, errors):
    np.testing.assert_array_less(np.abs(np.asarray(found) - exact) / (errors + 2e-6), 4.5)
