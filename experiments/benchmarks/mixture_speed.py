"""Blocked Gibbs against BNPmix's slice sampler on 10,000 rows, and its cost up to a million.

Both run four chains on one core, on a new sample in each round. BNPmix is called if R has it.
"""

import functools
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import jax
import numpy as np
from _clusters import three_clusters
from _timing import alternate, available_cores, ratio

import dpjax as dp
from dpjax import components, inference, weights
from dpjax.posterior import prediction
from dpjax.posterior.diagnostics import effective_size

CHAINS, WARMUP, DRAWS, ROUNDS = 4, 500, 1000, 5
GRID = np.linspace(-5, 7, 13)

os.sched_setaffinity(0, available_cores()[:1])
warnings.simplefilter("ignore", dp.ConvergenceWarning)
model = dp.Mixture(weights.Dirichlet(1.0), components.Normal(0.0, 0.01, 2.0, 1.0))


def ours(y, seed):
    """Seconds, and each draw's density [points, chains, draws]."""
    start = time.perf_counter()
    fit = dp.infer(jax.random.key(seed), model, y, None, CHAINS, WARMUP, DRAWS)
    densities = np.exp(prediction.log_prob_draws(model, fit.draws, GRID, None))
    return time.perf_counter() - start, densities.reshape(len(GRID), CHAINS, DRAWS)


def bnpmix(y, seed):
    with tempfile.TemporaryDirectory() as folder:
        data, grid, output = (Path(folder, name) for name in ("data", "grid", "output"))
        np.savetxt(data, y)
        np.savetxt(grid, GRID)
        seconds, densities = 0.0, []
        for chain in range(CHAINS):
            arguments = map(str, (WARMUP, DRAWS, CHAINS * seed + chain))
            command = ["Rscript", Path(__file__).with_name("bnpmix_slice.R"), data, grid, output]
            seconds += float(subprocess.check_output([*command, *arguments]))
            densities.append(np.loadtxt(output))
    return seconds, np.transpose(densities, (2, 0, 1))


def has_bnpmix():
    probe = ["Rscript", "-e", "library(BNPmix)"]
    return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode


def compare():
    samplers = {"dpjax": ours}
    if has_bnpmix():
        samplers["BNPmix"] = bnpmix
    first, _ = ours(three_clusters(10_000), 0)
    compiling = first - ours(three_clusters(10_000), 0)[0]
    print(f"dpjax's compilation: {compiling:.0f} s")
    figures = {name: [] for name in samplers}
    for seed in range(ROUNDS):
        for name, sampler in samplers.items():
            seconds, densities = sampler(three_clusters(10_000, seed=seed), seed)
            sweep = 1e3 * seconds / (CHAINS * (WARMUP + DRAWS))
            size, wait = min(map(effective_size, densities)), compiling * (name == "dpjax")
            figures[name].append((sweep, size / seconds, size / (seconds + wait)))
            print(
                "{}: {:.2f} ms a sweep, {:.1f} effective draws a second".format(
                    name, *figures[name][-1]
                ),
                flush=True,
            )
    if "BNPmix" in figures:
        sweeps, draws, cold = np.median(np.divide(figures["dpjax"], figures["BNPmix"]), axis=0)
        print(
            f"Medians: sweeps {1 / sweeps:.1f} times as fast, {draws:.1f} times the effective "
            f"draws, and {cold:.1f} times with the compilation"
        )


def growth():
    method = inference.Blocked(capacity=32)

    @jax.jit
    def sweeps(state, y):
        keys = jax.random.split(jax.random.key(1), 20)
        return jax.lax.scan(lambda state, key: method.step(key, state, model, y), state, keys)

    runs = {}
    for size in 10**4, 10**5, 10**6:
        y = jax.numpy.asarray(three_clusters(size))
        # As in warm-up, so that every size makes its split-merge moves.
        state = method.init(jax.random.key(0), model, y).replace(num_warmup=np.int32(100))
        runs[size] = functools.partial(sweeps, state, y)
    results = alternate(runs, 5)
    for size, result in results.items():
        relative = ratio(result, results[10**4]) * 10**4 / size
        print(
            f"{size:>9,} rows: {50 * np.median(result['times']):.2f} ms a sweep, "
            f"{relative:.2f} times the cost a row"
        )


compare()
growth()
