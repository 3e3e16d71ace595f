"""The time a sample, and the peak memory, as one run of Algorithm 1 grows tenfold."""

import functools

import jax
import numpy as np
from _timing import alternate, peak_megabytes, ratio

import dpjax as dp
from dpjax import distributions, stopping

SIZES = 100_000, 1_000_000

for x64 in False, True:
    with jax.enable_x64(x64):
        prior = dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), 3.0)
        learner = dp.Learner(prior, stopping.PredictiveKL(threshold=1e-30))
        samples = 20 + 3**-0.5 * np.random.default_rng(0).standard_t(3, max(SIZES))
        runs = {size: functools.partial(learner.learn_from, samples[:size]) for size in SIZES}
        results = alternate(runs, repeats=7)
        assert all(run().num_samples == size for size, run in runs.items())
    short, long = (1e9 * np.median(results[size]["times"]) / size for size in SIZES)
    print(
        f"float{64 if x64 else 32}: {short:.0f} ns a sample at 1e5, {long:.0f} at 1e6; "
        f"growth {ratio(results[SIZES[1]], results[SIZES[0]]) / 10:.2f}; "
        f"compile {results[SIZES[1]]['compile']:.1f} s; peak so far {peak_megabytes():.0f} MB"
    )
