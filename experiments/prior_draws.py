"""A draw from the prior of each model for density regression, and its correlation curve."""

import jax
import numpy as np
from _shared import save_figure, set_up
from matplotlib.figure import Figure

import dpjax as dp
from dpjax import components, distributions, weights

GRID, DESIGN = np.linspace(0.0, 10.0, 201), np.linspace(0.0, 10.0, 21)
ORIGIN, CAPACITY = 6, 96


def models():
    """All have concentration 1, and atoms whose means have about unit variance."""
    points, groups = components.Normal(0.0, 1.0, 50.0, 50.0), weights.Groups(DESIGN)
    curves = components.GaussianProcess(DESIGN, 2.0, 1.0, 0.0, 50.0, 50.0)
    linked = components.LinkedNormal(
        groups, spread=0.5, slope_scale=1e-3, points=DESIGN, amplitude=1.0, length_scale=2.0
    )
    places = distributions.Uniform(-1.5, 11.5)
    return {
        "linked_base": dp.Mixture(weights.GroupedDirichlet(groups), linked),
        "single_p": dp.Mixture(weights.Dirichlet(), curves),
        "kernel_sticks": dp.Mixture(
            weights.KernelSticks(places, bandwidth=1.5, gate="gaussian"), points
        ),
        "local": dp.Mixture(weights.LocalDirichlet(places, radius=1.5), points),
        "order_based": dp.Mixture(weights.OrderBased(-5.0, 15.0, 1.0, 1.0), points),
        "probit_sticks": dp.Mixture(
            weights.ProbitSticks(DESIGN[::2], length_scale=2.0, nugget=0.05), points
        ),
    }


def main():
    set_up(float64=False)
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[2, 1])
    panels, curves = left.subplots(2, 3, sharex=True, sharey=True), right.subplots()
    for index, (ax, (name, model)) in enumerate(zip(panels.flat, models().items(), strict=True)):
        key, colour = jax.random.key(index), f"C{index}"
        x = DESIGN if name == "linked_base" else GRID
        measure = model.sample_measure(key, x, capacity=CAPACITY)
        areas = 60 * np.asarray(measure.weights)
        ax.scatter(np.repeat(x, CAPACITY), measure.means, areas, colour, lw=0)
        ax.set(title=name, ylim=(-3.2, 3.2))
        found = model.correlation(key, DESIGN[ORIGIN:], num_draws=4000, capacity=CAPACITY)
        curves.plot(DESIGN[ORIGIN:] - DESIGN[ORIGIN], found[0], color=colour, label=name)
    left.supxlabel("x", fontsize="medium")
    left.supylabel("each atom's mean; area shows its weight", fontsize="medium")
    curves.set(xlabel=f"distance from x = {DESIGN[ORIGIN]:g}", ylabel="correlation of the measures")
    curves.legend(frameon=False)
    for ax in *panels.flat, curves:
        ax.spines[["top", "right"]].set_visible(False)
    save_figure(figure, "prior_draws.png")


if __name__ == "__main__":
    main()
