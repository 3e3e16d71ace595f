"""Simulation-based calibration (Talts and others 2018) of a logistic program, in one `replicate`.

Each replication draws everything from the prior, fits the rows, and ranks the truth among 99 draws.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from _shared import save_figure, save_text, set_up
from matplotlib.figure import Figure
from scipy import stats

import dpjax as dp
from dpjax.distributions import Bernoulli, LogNormal, Normal

NUM_DATA_SETS, NUM_DRAWS, NUM_BINS = 200, 99, 10
SUBJECTS, X = np.arange(240) // 8, np.random.default_rng(0).normal(size=240)


def logistic(draw, x):
    intercept = draw.shared("intercept", Normal(0.0, 1.0))
    slope = draw.shared("slope", Normal(0.0, 1.0))
    spread = draw.shared("spread", LogNormal(-0.7, 0.5))
    level = draw.cluster("level", Normal(0.0, 2.0))
    return Bernoulli(logits=intercept + draw.subject("own", Normal(level, spread)) + slope * x)


MODEL = dp.Mixture(dp.weights.Dirichlet(1.0), dp.components.Program(logistic))


def quantities(values, labels, y):
    """Of the truth or of one draw. The likelihood shows a sampler that ignores the data."""
    logits = values["intercept"] + values["own"][SUBJECTS] + values["slope"] * X
    return {name: values[name] for name in ("intercept", "slope", "spread")} | {
        "first subject": values["own"][0],
        "clusters": jnp.sum(jnp.diff(jnp.sort(labels)) != 0) + 1.0,
        "log likelihood": Bernoulli(logits=logits).log_prob(y).sum(),
    }


def ranks(key):
    data_key, fit_key, tie_key = jax.random.split(key, 3)
    y, truth = MODEL.simulate(data_key, len(X), X, subjects=SUBJECTS)
    fit = dp.infer(fit_key, MODEL, y, X, 1, 300, NUM_DRAWS, subjects=SUBJECTS, thin=10)
    first_chain = jax.tree.map(lambda leaf: leaf[0], (fit.values, fit.labels))
    drawn = jax.vmap(quantities, (0, 0, None))(*first_chain, y)

    def rank(true, draws):
        ties = jax.random.randint(tie_key, (), 0, 1 + jnp.sum(draws == true))
        return jnp.sum(draws < true) + ties

    return jax.tree.map(rank, quantities(truth.values, truth.labels, y), drawn), fit.status


def main():
    set_up(float64=False)
    start = time.perf_counter()
    found, status = dp.replicate(ranks, 0, NUM_DATA_SETS)
    lines = [f"{time.perf_counter() - start:.0f} s; {np.count_nonzero(status)} fits were flagged"]
    figure = Figure(figsize=(12, 2.4), layout="constrained")
    band = stats.binom.interval(0.99, NUM_DATA_SETS, 1 / NUM_BINS)
    for ax, (name, each) in zip(figure.subplots(1, 6, sharey=True), found.items(), strict=True):
        counts = ax.hist(each, NUM_BINS, range=(0, NUM_DRAWS + 1), rwidth=0.9)[0]
        lines.append(f"{name}: p = {stats.chisquare(counts).pvalue:.2f}")
        ax.axhspan(*band, color="0.9", zorder=0)
        ax.set(title=name, xlabel="rank of the truth")
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("data sets, with 99% band")
    print("\n".join(lines))
    save_text("\n".join(lines), "program_calibration.txt")
    save_figure(figure, "program_calibration.png")


if __name__ == "__main__":
    main()
