"""The presets for density regression: the cost of a sweep from 1e4 to 1e5 rows.

Usage: regression_speed.py [--models NAME ...]
"""

import argparse
import functools

import jax
import numpy as np
from _timing import alternate, ratio

import dpjax as dp
from dpjax.core.compiling import tuned_jit

MODELS = ["linked_base", "single_p", "kernel_sticks", "local", "order_based", "probit_sticks"]
CAPACITY, SWEEPS = 32, 2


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
parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
options = parser.parse_args()
for name in options.models:
    print(f"{name}: {growth(name)}", flush=True)
