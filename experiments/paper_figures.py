"""Redraw Figures 1 to 4 of Quinn and Kárný (2007)."""

import jax
import numpy as np
from _shared import save_figure, set_up
from matplotlib.figure import Figure

import dpjax as dp
from dpjax.studies import paper

NUM_RUNS = 200


def panels(rows, columns, **options):
    figure = Figure(figsize=(9, 3 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def source_and_samples(run):
    figure, (left, right) = panels(1, 2)
    source, grid = paper.stopping_source(), np.linspace(16, 24, 401)
    for df, style in [(3.0, "-"), (300.0, "--")]:
        density = np.exp(source.replace(df=df).log_prob(grid))
        left.plot(grid, density, style, label=f"df = {df:g}")
    left.set(xlabel="x", ylabel="density", title="Student t, location 20, squared scale 1/3")
    left.legend(frameon=False)
    count = int(run.num_samples)
    right.plot(np.arange(1, count + 1), run.posterior.atoms[:count], ".", markersize=3)
    right.set(xlabel="n", ylabel="sample", title=f"One run of Algorithm 1, N = {count:,}")
    return figure


def divergences_and_stops(run, stops):
    figure, (left, right) = panels(1, 2)
    numbers = np.arange(1, int(run.num_samples) + 1)
    modelled, realized = (np.asarray(values)[: len(numbers)] for values in run.trace)
    totals = float(run.posterior.prior_concentration) + numbers
    left.semilogy(numbers, realized, ".", color="0.65", markersize=2, label="realized (21)")
    left.plot(numbers[1:], modelled[1:], label="modelled (18)")
    left.plot(numbers, np.log(totals / (totals - 1)), "--", label="reverse (26)")
    left.axhline(paper.THRESHOLD, color="black", linewidth=0.6, label="threshold")
    left.set(xlabel="n", ylabel="KL divergence", title="Divergences in one run")
    left.legend(frameon=False, markerscale=3, ncols=2)
    right.hist(stops["Algorithm 1"].num_samples, bins=15)
    right.set(xlabel="N", ylabel="runs", title=f"Stopping numbers in {NUM_RUNS} runs")
    return figure


def terminal_means(stops):
    figure, axes = panels(1, 3, sharey=True)
    for ax, name in zip(axes, paper.stopping_learners(), strict=True):
        ax.hist(stops[name].mean, bins=20)
        title = f"{name}, mean N = {stops[name].num_samples.mean():,.0f}"
        ax.set(xlabel="posterior mean (truth 20)", title=title)
    axes[0].set_ylabel("runs")
    return figure


def tracking(run):
    figure, axes = panels(2, 2, sharex=True, sharey="col", width_ratios=(3, 2))
    errors = run.decibels(run.mean)
    for index, (factor, (left, right)) in enumerate(zip(paper.FACTORS, axes, strict=True)):
        left.plot(run.mean[index], label="posterior mean")
        left.plot(run.truth[index], "--", label="true mean")
        left.set(ylabel="mean", title=f"Forgetting {factor}: squared error {errors[index]:.1f} dB")
        right.plot(run.num_samples[index], ".", markersize=4)
        right.set(ylabel="samples", title=f"Mean N = {run.num_samples[index].mean():.0f}")
    axes[0, 0].legend(frameon=False)
    axes[0, 1].set_ylim(bottom=0)
    for ax in axes[1]:
        ax.set_xlabel("interval")
    return figure


def main():
    set_up()
    run_key, study_key, tracking_key = jax.random.split(jax.random.key(0), 3)
    learner = paper.stopping_learners()["Algorithm 1"]
    run = learner.learn(run_key, paper.stopping_source(), trace=True)
    stops = dp.replicate(paper.stopping_trial, study_key, NUM_RUNS)
    tracked = jax.jit(paper.tracking_trial)(tracking_key)
    dp.check((stops, tracked))
    save_figure(source_and_samples(run), "figure1.png")
    save_figure(divergences_and_stops(run, stops), "figure2.png")
    save_figure(terminal_means(stops), "figure3.png")
    save_figure(tracking(tracked), "figure4.png")


if __name__ == "__main__":
    main()
