"""The urn's particle filter beside a plain NumPy one, over tenfold ranges of time and particles.

Both work on all particles at once, in 16 components, and estimate the same evidence.
"""

import functools

import jax
import numpy as np
from _timing import alternate, ratio
from scipy.special import gammaln

import dpjax as dp
from dpjax import components, weights

CAPACITY, BATCH, CONCENTRATION, SURVIVAL = 16, 5, 1.0, 0.7
MEAN_COUNT, SHAPE, RATE = 0.1, 2.0, 1.0
MODEL = dp.PolyaUrn(
    weights.Evolving(CONCENTRATION, SURVIVAL), components.Normal(0.0, MEAN_COUNT, SHAPE, RATE)
)


def predictive(value, size, total, squares):
    weight, shape = MEAN_COUNT + size, SHAPE + size / 2
    spread = (2 * RATE + squares - total**2 / weight) * (1 + 1 / weight)
    log_peak = gammaln(shape + 0.5) - gammaln(shape) - np.log(np.pi * spread) / 2
    return np.exp(log_peak - (shape + 0.5) * np.log1p((value - total / weight) ** 2 / spread))


def plain_filter(batches, count):
    random, everyone = np.random.default_rng(0), np.arange(count)
    living, sums = np.zeros((count, CAPACITY), int), np.zeros((3, count, CAPACITY))
    shares, log_evidence = np.full(count, 1 / count), 0.0
    for batch in batches:
        living = random.binomial(living, SURVIVAL)
        sums *= living > 0
        for value in batch:
            if shares @ shares >= 2 / count:
                parents = random.choice(count, count, p=shares)
                living, sums, shares = living[parents], sums[:, parents], np.full(count, 1 / count)
            masses = living.astype(float)
            masses[everyone, living.argmin(1)] += CONCENTRATION
            through = np.cumsum(masses * predictive(value, *sums), axis=1)
            labels = np.argmax(through >= random.random((count, 1)) * through[:, -1:], axis=1)
            shares = shares * through[:, -1] / masses.sum(1)
            log_evidence, shares = log_evidence + np.log(shares.sum()), shares / shares.sum()
            living[everyone, labels] += 1
            sums[:, everyone, labels] += value ** np.arange(3)[:, None]
    return log_evidence


def our_filter(y, x, count):
    method, (first, second) = (
        dp.inference.Particle(count, CAPACITY),
        jax.random.split(jax.random.key(1)),
    )
    return method.step(second, method.init(first, MODEL), MODEL, y, x)[0].log_evidence


x = np.repeat(np.arange(1000.0), BATCH)
y = np.asarray(MODEL.simulate(jax.random.key(0), len(x), x)[0], float)
print("| Times | Particles | dpjax, s | NumPy, s | Ratio | Compile, s | Log evidences |")
for times, count in (100, 500), (1000, 500), (100, 5000):
    rows = slice(times * BATCH)
    runs = {
        "ours": functools.partial(our_filter, y[rows], x[rows], count),
        "plain": functools.partial(plain_filter, y[rows].reshape(times, BATCH), count),
    }
    ours, plain = alternate(runs, 3).values()
    print(
        f"| {times:,} | {count:,} | {np.median(ours['times']):.2f} | "
        f"{np.median(plain['times']):.2f} | {ratio(plain, ours):.1f} | {ours['compile']:.1f} | "
        f"{runs['ours']():.1f}, {runs['plain']():.1f} |",
        flush=True,
    )
