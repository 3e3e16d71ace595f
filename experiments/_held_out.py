"""Held-out log densities of presets at their defaults, beside a Gaussian process's."""

import time
import warnings

import jax
import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import dpjax as dp


class Scores:
    """A table of models, scored on every fifth row of y given x, and fitted to the others."""

    def __init__(self, y, x):
        held = np.arange(len(y)) % 5 == 4
        self.train, self.test = (y[~held], x[~held]), (y[held], x[held])
        self.found = {}

    def fit(self, name, uses_x=True):
        train, test = (rows[: 1 + uses_x] for rows in (self.train, self.test))
        start = time.process_time()
        # The table gives each fit's R-hat.
        with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
            fit = dp.infer(jax.random.key(0), getattr(dp.presets, name)(*train), *train)
        seconds, r_hats = time.process_time() - start, fit.diagnostics().r_hat
        print(fit.summary(), flush=True)
        density = max(value for trace, value in r_hats.items() if "density" in trace)
        mixing = f"{density:.2f} | {max(r_hats.values()):.2f} | {seconds:.0f}"
        self.found[f"`{name}`"] = np.asarray(fit.log_prob(*test)), mixing
        return fit

    def add(self, name, log_densities):
        self.found[name] = log_densities, " | | "

    def table(self):
        """With each model's distance from the last, and its standard error over rows."""
        heading = (
            "Model | Log density | Less the last | R-hat, density | R-hat, worst | CPU seconds"
        )
        lines, last = [f"| {heading} |", "|---" + "|--:" * 5 + "|"], [*self.found.values()][-1][0]
        for name, (logs, mixing) in self.found.items():
            error = np.std(logs - last, ddof=1) / np.sqrt(len(logs))
            gap = "" if logs is last else f"{np.mean(logs - last):.2f} ± {error:.2f}"
            lines.append(f"| {name} | {logs.mean():.2f} | {gap} | {mixing} |")
        print(*lines, sep="\n")
        return "\n".join(lines)


def gaussian_process(y, x, smoothness):
    """A Matérn process plus white noise for y [N] at x [N, P], by maximum likelihood."""
    kernel = 1.0 * kernels.Matern(x.std(0).mean(), nu=smoothness) + kernels.WhiteKernel(0.3)
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)
