"""S&P 500 returns grouped by month: clusters that are born and die, against one mixture for all.

Every fifth day is held out. The data come with Kevin Sheppard's `arch` package.
"""

import time
import warnings

import jax
import numpy as np
from _shared import save_figure, save_text, set_up
from arch.data import sp500
from matplotlib.figure import Figure

import dpjax as dp


def main():
    set_up(float64=False)
    # The table gives each fit's R-hat.
    warnings.simplefilter("ignore", dp.ConvergenceWarning)
    series = (100 * np.log(sp500.load()["Adj Close"]).diff()).dropna()
    y, years = series.to_numpy(), (series.index.year + (series.index.month - 1) / 12).to_numpy()
    fitted, months = np.arange(len(y)) % 5 < 4, np.unique(years)
    lines = ["| Model | Held-out log density | Gain | R-hat | Seconds |", "|---" + "|--:" * 4 + "|"]
    figure = Figure(figsize=(9, 9), layout="constrained")
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=[2, 3, 2])
    top.plot(years[fitted] + series.index.day[fitted] / 372, y[fitted], ".", ms=1.5, color="0.6")
    fits, plain = {}, None
    for name in "dirichlet_mixture", "hierarchical", "polya_urn", "spatial_gamma":
        rows = (y,) if plain is None else (y, years)
        train, test = ([column[part] for column in rows] for part in (fitted, ~fitted))
        start = time.perf_counter()
        fits[name] = fit = dp.infer(jax.random.key(0), getattr(dp.presets, name)(*train), *train)
        seconds, scores = time.perf_counter() - start, np.asarray(fit.log_prob(*test))
        plain = scores if plain is None else plain
        gain = f"{np.mean(scores - plain):.3f} ± {np.std(scores - plain) / len(scores) ** 0.5:.3f}"
        r_hat = max(r for trace, r in fit.diagnostics().r_hat.items() if "density" in trace)
        lines.append(f"| `{name}` | {scores.mean():.3f} | {gain} | {r_hat:.2f} | {seconds:.0f} |")
        print(fit.summary(), lines[-1], sep="\n", flush=True)

    for colour, name in ("C0", "polya_urn"), ("C1", "spatial_gamma"):
        fit = fits[name]
        few = fit.replace(
            draws=jax.tree.map(lambda leaf: leaf[:, :: len(leaf[0]) // 16], fit.draws)
        )
        bounds = few.quantile(np.array([0.05, 0.95]), months)
        top.step(months, bounds, where="post", color=colour, lw=0.9, label=[name, None])
    top.set(ylabel="daily log return, %", ylim=(-8, 8))
    top.set_title("5% and 95% quantiles. Data: the arch package (Kevin Sheppard)", loc="left")
    top.legend(frameon=False, ncols=2)
    top.spines[["top", "right"]].set_visible(False)
    dp.plot.lives(fits["polya_urn"], ax=middle).set_title("polya_urn", loc="left")
    dp.plot.cluster_weights(fits["spatial_gamma"], ax=bottom).set_title("spatial_gamma", loc="left")
    middle.set_xlabel("")
    bottom.set_xlabel("year")
    save_text("\n".join(lines), "sp500_months.md")
    save_figure(figure, "sp500_months.png")


if __name__ == "__main__":
    main()
