"""The presets for density regression: the cost of a sweep from 1e4 to 1e5 rows, or a default fit.

Usage: regression_speed.py [FILE] [--models NAME ...]. With a CSV file, whose header is followed by
covariates and then the response, it times a whole default fit to it, compilation included.
"""

import argparse
import functools
import time
import warnings

import jax
import numpy as np
from _timing import alternate, ratio

import dpjax as dp
from dpjax.core.compiling import tuned_jit

MODELS = ["linked_base", "single_p", "kernel_sticks", "local", "order_based", "probit_sticks"]
CAPACITY, SWEEPS = 32, 2


def default_fit(name, table):
    y, x, start = table[:, -1], table[:, :-1], time.perf_counter()
    fit = dp.infer(jax.random.key(0), getattr(dp.presets, name)(y, x), y, x)
    seconds, found = time.perf_counter() - start, fit.diagnostics()
    worst = max(r for trace, r in found.r_hat.items() if trace.startswith("log_density"))
    return (
        f"{seconds:.0f} s, capacity {fit.method.capacity}, worst R-hat of the density {worst:.3f}"
    )


def sweeps(state, model, y, x):
    step = dp.inference.Blocked(CAPACITY).step
    keys = jax.random.split(jax.random.key(1), SWEEPS)
    return jax.lax.scan(lambda state, key: step(key, state, model, y, x), state, keys)


def growth(name):
    random, runs = np.random.default_rng(0), {}
    x = random.uniform(-2, 2, 10**5)
    y = np.where(random.normal(size=len(x)) < x, 2 + x, -x) + random.normal(0, 0.5, len(x))
    model = getattr(dp.presets, name)(y[: 10**4], x[: 10**4])
    for size in 10**4, 10**5:
        data = model, y[:size], x[:size]
        state = dp.inference.Blocked(CAPACITY).init(jax.random.key(0), *data)
        runs[size] = functools.partial(tuned_jit(sweeps, True), state, *data)
    small, large = alternate(runs, 3).values()
    each = 1e3 * np.median(small["times"]) / SWEEPS
    return f"{each:.0f} ms a sweep at 1e4 rows, {ratio(large, small):.1f} times that at 1e5"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?")
parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
options = parser.parse_args()
warnings.simplefilter("ignore", dp.ConvergenceWarning)
table = options.file and np.loadtxt(options.file, delimiter=",", skiprows=1)
for name in options.models:
    print(f"{name}: {default_fit(name, table) if options.file else growth(name)}", flush=True)
