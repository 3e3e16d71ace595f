"""Track the quantiles of daily S&P 500 returns, 1999 to 2018, a week of five days at a time.

Each week's quantiles are scored as forecasts of the next week's returns. The data come with
Kevin Sheppard's `arch` package.
"""

import jax
import numpy as np
from _shared import save_figure, save_text, set_up
from arch.data import sp500
from matplotlib.figure import Figure

import dpjax as dp
from dpjax import distributions, plot

DAYS = 5
WARM_UP_WEEKS = 50
PROBABILITIES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
FACTORS = (0.5, 0.8, 0.9, 0.97, 1.0)
PLOTTED_FACTOR = 0.9


def weekly_returns():
    """Log returns in percent [weeks, DAYS], and each week's last date."""
    prices = sp500.load()["Adj Close"]
    returns = 100 * np.diff(np.log(prices.to_numpy()))
    return returns.reshape(-1, DAYS), prices.index.to_numpy()[DAYS::DAYS]


def track(batches):
    """The quantiles [factors, weeks, probabilities] after each week."""
    learner = dp.Learner(dp.DirichletProcess(distributions.StudentT(df=4.0), concentration=2.0))

    def with_factor(factor):
        tracker = dp.Tracker(learner, factor, capacity=1024)
        return tracker.track_from(batches, record=lambda belief: belief.quantile(PROBABILITIES))

    paths = jax.lax.map(with_factor, np.array(FACTORS))
    dp.check(paths)
    print(f"Merging atoms changed no CDF by more than {paths.cdf_error.max():.4f}")
    return np.asarray(paths.recorded)


def forecast_table(batches, quantiles):
    lines = [
        "| Forgetting | Pinball loss | Days below the 5% quantile | Days above the 95% quantile |",
        "|--:|--:|--:|--:|",
    ]
    for factor, path in zip(FACTORS, quantiles, strict=True):
        misses = batches[WARM_UP_WEEKS:, :, None] - path[WARM_UP_WEEKS - 1 : -1, None, :]
        loss = np.mean(misses * (PROBABILITIES - (misses < 0)))
        below, above = np.mean(misses[..., 0] < 0), np.mean(misses[..., -1] > 0)
        lines.append(f"| {factor:g} | {loss:.4f} | {below:.1%} | {above:.1%} |")
    return "\n".join(lines)


def main():
    set_up()
    batches, dates = weekly_returns()
    quantiles = track(batches)
    table = forecast_table(batches, quantiles)
    print(table)
    save_text(table, "sp500_forecasts.md")

    figure = Figure(figsize=(9, 4), layout="constrained")
    shown = quantiles[FACTORS.index(PLOTTED_FACTOR)]
    ax = plot.fan(shown, PROBABILITIES, dates, samples=batches, ax=figure.subplots())
    ax.set_ylabel("daily log return, %")
    ax.set_title(f"S&P 500, weekly forgetting {PLOTTED_FACTOR}", loc="left")
    ax.set_title("Data: the arch package (Kevin Sheppard)", loc="right", fontsize=8, color="0.4")
    save_figure(figure, "sp500_quantiles.png")


if __name__ == "__main__":
    main()
