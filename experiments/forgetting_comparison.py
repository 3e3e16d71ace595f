"""Fixed, tuned and adaptive forgetting against rolling windows and river's streaming quantiles.

Each method forecasts the deciles of the next batch of a normal stream. Whatever is tuned sees one
separate training stream of the same kind, and all methods are scored on the same test streams.
"""

import jax
import numpy as np
from _shared import save_figure, save_text, set_up
from matplotlib.figure import Figure
from river import stats
from scipy.stats import norm

import dpjax as dp
from dpjax import distributions

BATCH = 20
NUM_INTERVALS, NUM_TRAINING_INTERVALS, WARM_UP = 200, 1000, 20
NUM_STREAMS = 30
PROBABILITIES = np.arange(1, 10) / 10
FACTOR, CHANGE_PROBABILITY = 0.9, 0.01
FACTOR_CHOICES = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 1.0)
WINDOW_CHOICES = BATCH * np.array([1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 1000])
SCENARIOS = ("Stationary", "Slow drift", "Jumps in mean", "Jumps in spread")
PLOTTED = ("Slow drift", "Jumps in mean")


def simulate(generator, scenario, count):
    """Batches [count, BATCH], and the true mean and standard deviation [count] of each."""
    mean, spread = np.zeros(count), np.ones(count)
    regime = np.cumsum(generator.random(count) < 1 / 40)
    if scenario == "Slow drift":
        mean = np.cumsum(generator.normal(0, 0.05, count))
    elif scenario == "Jumps in mean":
        mean = generator.normal(0, 1.5, count + 1)[regime]
    elif scenario == "Jumps in spread":
        spread = generator.lognormal(0, 0.7, count + 1)[regime]
    return generator.normal(mean[:, None], spread[:, None], (count, BATCH)), mean, spread


def observed_loss(batches, quantiles):
    """The pinball loss of each interval's quantiles on the next batch; all that tuning may see."""
    misses = batches[WARM_UP:, :, None] - quantiles[WARM_UP - 1 : -1, None, :]
    return np.mean(misses * (PROBABILITIES - (misses < 0)))


def excess_loss(mean, spread, quantiles):
    """How far the expected pinball loss lies above that of the true quantiles, in percent."""
    mean, spread = mean[WARM_UP:, None], spread[WARM_UP:, None]
    scores = (quantiles[WARM_UP - 1 : -1] - mean) / spread
    expected = spread * (norm.pdf(scores) + scores * (norm.cdf(scores) - PROBABILITIES))
    return 100 * (expected.mean() / np.mean(spread * norm.pdf(norm.ppf(PROBABILITIES))) - 1)


def tracker_with(factor, change_probability=None):
    prior = dp.DirichletProcess(distributions.Normal(0.0, 1.0), concentration=0.0)
    return dp.Tracker(
        dp.Learner(prior), factor, capacity=1024, change_probability=change_probability
    )


@jax.jit
def track(tracker, batches):
    return tracker.track_from(batches, record=lambda belief: belief.quantile(PROBABILITIES))


def forgetting(factor, change_probability=None):
    def forecast(batches):
        path = track(tracker_with(factor, change_probability), batches)
        dp.check(path)
        return np.asarray(path.recorded)

    return forecast


def window(length):
    def forecast(batches):
        values = batches.ravel()
        ends = range(BATCH, values.size + 1, BATCH)
        return np.array([np.quantile(values[max(n - length, 0) : n], PROBABILITIES) for n in ends])

    return forecast


def streaming(make):
    def forecast(batches):
        quantiles = np.zeros((len(batches), len(PROBABILITIES)))
        for place, probability in enumerate(PROBABILITIES):
            statistic = make(probability)
            for index, batch in enumerate(batches.tolist()):
                for value in batch:
                    statistic.update(value)
                quantiles[index, place] = statistic.get()
        return quantiles

    return forecast


def methods(training):
    """Each method's forecast function, and the parameters chosen on the `training` batches."""

    def best(choices, method):
        return min(choices, key=lambda choice: observed_loss(training, method(choice)(training)))

    tuned = float(dp.tune(tracker_with(FACTOR), training, skip=WARM_UP).tracker.forgetting)
    adaptive = best(FACTOR_CHOICES, lambda factor: forgetting(factor, CHANGE_PROBABILITY))
    length = int(best(WINDOW_CHOICES, window))
    forecasts = {
        f"Fixed at {FACTOR}": forgetting(FACTOR),
        "Tuned": forgetting(tuned),
        f"Adaptive at {FACTOR}": forgetting(FACTOR, CHANGE_PROBABILITY),
        "Adaptive, tuned": forgetting(adaptive, CHANGE_PROBABILITY),
        "Window, tuned": window(length),
        "river RollingQuantile, tuned": streaming(lambda p: stats.RollingQuantile(p, length)),
        "river Quantile": streaming(stats.Quantile),
    }
    return forecasts, f"{tuned:.2f}; {adaptive:g}; {length:,}"


def draw(ax, scenario, forecasts, stream):
    batches, mean, _ = stream
    ax.plot(mean, color="0.2", linewidth=2, label="Truth")
    for name in (f"Fixed at {FACTOR}", "Tuned", "Adaptive, tuned", "river Quantile"):
        medians = forecasts[name](batches)[:-1, len(PROBABILITIES) // 2]
        ax.plot(range(1, len(batches)), medians, linewidth=1, label=name)
    ax.set(title=scenario, xlabel="interval", ylabel="forecast median")


def main():
    set_up()
    generator = np.random.default_rng(0)
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes = dict(zip(PLOTTED, figure.subplots(1, 2), strict=True))
    columns, choices = [], []
    for scenario in SCENARIOS:
        forecasts, chosen = methods(simulate(generator, scenario, NUM_TRAINING_INTERVALS)[0])
        streams = [simulate(generator, scenario, NUM_INTERVALS) for _ in range(NUM_STREAMS)]
        losses = {
            name: np.array([excess_loss(*truth, forecast(batches)) for batches, *truth in streams])
            for name, forecast in forecasts.items()
        }
        # The streams are shared, so a difference has a smaller error than its two terms suggest.
        for name in ("Window, tuned", "Adaptive, tuned"):
            losses[f"*{name}* minus *Tuned*"] = losses[name] - losses["Tuned"]
        columns.append({name: str(dp.summarize(values)) for name, values in losses.items()})
        choices.append(chosen)
        if scenario in axes:
            draw(axes[scenario], scenario, forecasts, streams[0])

    rows = [["Method", *SCENARIOS], ["---", *["--:"] * len(SCENARIOS)]]
    rows += [[name, *(column[name] for column in columns)] for name in columns[0]]
    rows.append(["Chosen factor; adaptive factor; window", *choices])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    print(table)
    save_text(table, "forgetting_comparison.md")
    legend = axes[PLOTTED[0]].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=5, frameon=False)
    save_figure(figure, "forgetting_comparison.png")


if __name__ == "__main__":
    main()
