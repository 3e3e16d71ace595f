"""Default fits from several seeds: the whole wait, and the worst R-hat of the density.

Usage: convergence.py [FILE] [--models NAME ...] [--seeds N]. A CSV file, whose header is followed
by covariates and then the response, gets the presets for density regression. With none, the
hierarchy is fitted to the S&P 500's daily returns by month. Only the first seed has to compile.
"""

import argparse
import time
import warnings

import numpy as np

from dpjax import ConvergenceWarning, infer, presets

MODELS = ["linked_base", "probit_sticks", "local", "kernel_sticks", "single_p", "order_based"]


def monthly_returns():
    from arch.data import sp500

    returns = 100 * np.log(sp500.load()["Adj Close"]).diff().dropna()
    return returns.to_numpy(), np.asarray(12 * returns.index.year + returns.index.month)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?")
parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
parser.add_argument("--seeds", type=int, default=3)
options = parser.parse_args()
warnings.simplefilter("ignore", ConvergenceWarning)
if options.file:
    table = np.loadtxt(options.file, delimiter=",", skiprows=1)
    y, x = table[:, -1], table[:, :-1]
else:
    y, x = monthly_returns()
for name in options.models if options.file else ["hierarchical"]:
    for seed in range(options.seeds):
        start = time.perf_counter()
        fit = infer(seed, getattr(presets, name)(y, x), y, x)
        seconds, found = time.perf_counter() - start, fit.diagnostics()
        densities = [trace for trace in found.r_hat if trace.startswith("log_density")]
        print(
            f"{name}, seed {seed}: {seconds:.0f} s, {fit.state.sweep[0]:,} sweeps, R-hat "
            f"{max(map(found.r_hat.get, densities)):.3f}, "
            f"{min(map(found.effective_size.get, densities)):.0f} effective draws"
            + "; it warns"
            * bool(found.trouble),
            flush=True,
        )
