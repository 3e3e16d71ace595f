"""Gestational age against the mother's serum DDE, and the risk of a preterm birth.

Usage: gestation.py FILE. The file has a header, then DDE and the age in days. The data are the
2,312 births of Longnecker et al. (2001), as `dde` in Tommaso Rigon's R package LSBP (MIT licence).
"""

import sys

import jax
import numpy as np
from _shared import save_figure, save_text, set_up
from matplotlib.figure import Figure

import dpjax as dp

PRETERM, DOSES = 259.0, np.array([10.0, 30.0, 60.0, 100.0])
WORST_R_HAT = 1.05


def converged_fit(name, days, dde):
    """A default fit. Print the worst R-hat of its density, and exit if that is too high."""
    fit = dp.infer(jax.random.key(0), getattr(dp.presets, name)(days, dde), days, dde)
    r_hats = fit.diagnostics().r_hat
    worst = np.max([r_hats[trace] for trace in r_hats if trace.startswith("log_density")])
    print(f"{name}: the density's worst R-hat is {worst:.3f}", flush=True)
    if not worst <= WORST_R_HAT:
        sys.exit(f"{name} has not converged, so nothing is drawn")
    return fit


def draw_densities(fit, left, middle):
    dp.plot.conditional(fit, ax=left).set(xlabel="DDE, µg/L", ylabel="gestation, days")
    # Beside the bar, its label would run into the next panel's.
    bar = left.collections[0].colorbar
    bar.set_label("")
    bar.ax.set_title("density", fontsize="medium", loc="left")
    ages = np.linspace(190, 320, 131)
    for dose, shade in zip(DOSES, ["#9ecae1", "#4292c6", "#08519c", "black"], strict=True):
        middle.plot(ages, fit.density(ages, np.full(131, dose)), color=shade, label=f"DDE {dose:g}")


def main(path):
    set_up(float64=False)
    dde, days = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    grid = np.linspace(dde.min(), np.quantile(dde, 0.995), 40)
    figure = Figure(figsize=(13, 4), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=[1.2, 1, 1])
    lines = ["| Model | " + " | ".join(f"DDE {dose:g}" for dose in DOSES) + " |", "|---" * 5 + "|"]
    for index, name in enumerate(["probit_sticks", "local", "single_p"]):
        fit = converged_fit(name, days, dde)
        # Ages are whole days, so "before day 259" is "below 258.5".
        places, limit = np.append(DOSES, grid), PRETERM - 0.5
        risks = np.array([fit.cdf(limit, places), *fit.cdf_interval(limit, places)])
        cells = ["{:.2f} ({:.2f} to {:.2f})".format(*each) for each in risks.T[: len(DOSES)]]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
        risk, low, high = risks[:, len(DOSES) :]
        right.plot(grid, risk, color=f"C{index}", label=name)
        if not index:
            right.fill_between(grid, low, high, alpha=0.2, lw=0, label="its 95% band")
            draw_densities(fit, left, middle)

    groups = np.array_split(np.argsort(dde), 12)
    observed = np.transpose([(dde[g].mean(), np.mean(days[g].round() < PRETERM)) for g in groups])
    right.plot(*observed, "k.", label="observed, in twelfths")
    middle.axvline(PRETERM, color="0.6", lw=0.8)
    middle.set(xlabel="gestation, days", ylabel="density")
    right.set(xlabel="DDE, µg/L", ylabel="risk of birth before day 259", ylim=(0, None))
    right.set_title("Data: Longnecker et al. (2001)", loc="right", fontsize=8, color="0.4")
    middle.legend(frameon=False)
    right.legend(frameon=False, loc="lower right", fontsize="small")
    for ax in middle, right:
        ax.spines[["top", "right"]].set_visible(False)
    print(table := "\n".join(lines))
    save_text(table, "gestation.md")
    save_figure(figure, "gestation.png")


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else print(__doc__)
