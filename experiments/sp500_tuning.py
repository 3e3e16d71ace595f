"""Tune the forgetting factor on daily S&P 500 returns, and score its quantile forecasts.

Each batch of five days is predicted from the earlier ones, from batch 50 on. The data are from
Kevin Sheppard's `arch` package.
"""

import jax
import numpy as np
from _shared import save_text, set_up
from arch.data import sp500

import dpjax as dp
from dpjax import distributions

DAYS = 5
WARM_UP = 50
WINDOW_DAYS = 250
WINDOW_CHOICES = (10, 20, 30, 45, 60, 90, 125, 250, 500)
PROBABILITIES = np.arange(1, 20) / 20
NUM_BLOCKS = 19


def pinball(batches, quantiles):
    """Each batch's loss under the quantiles [batches, probabilities] made after the one before."""
    misses = batches[WARM_UP:, :, None] - quantiles[WARM_UP - 1 : -1, None, :]
    return np.mean(misses * (PROBABILITIES - (misses < 0)), axis=(1, 2))


def window_losses(batches, days):
    returns = batches.ravel()
    ends = range(DAYS, returns.size + 1, DAYS)
    quantiles = [np.quantile(returns[max(end - days, 0) : end], PROBABILITIES) for end in ends]
    return pinball(batches, np.array(quantiles))


@jax.jit
def track(tracker, batches):
    return tracker.track_from(batches, record=lambda belief: belief.quantile(PROBABILITIES))


def tuned_losses(batches, training):
    """The factor tuned on `training`, and its losses on `batches`."""
    # Like the windows, this tracker has the samples alone, with room to merge none of them.
    prior = dp.DirichletProcess(distributions.Normal(0.0, 1.0), concentration=0.0)
    start = dp.Tracker(dp.Learner(prior), forgetting=0.5, capacity=batches.size)
    tracker = dp.tune(start, training, skip=WARM_UP).tracker
    path = track(tracker, batches)
    dp.check(path)
    return float(tracker.forgetting), pinball(batches, np.asarray(path.recorded))


def table(batches, training, scored):
    """Forecasts tuned on `training`, compared on the `scored` slice of the losses."""
    factor, tuned = tuned_losses(batches, training)
    days = min(WINDOW_CHOICES, key=lambda days: window_losses(training, days).mean())
    rows = {
        f"Window, tuned to {days} days": window_losses(batches, days),
        f"Window of {WINDOW_DAYS} days": window_losses(batches, WINDOW_DAYS),
        "All history": window_losses(batches, batches.size),
    }
    lines = [
        "| Forecast | Pinball loss | Above the tracker |",
        "|---|--:|--:|",
        f"| Tracker, tuned to {factor:.3f} | {tuned[scored].mean():.4f} | |",
    ]
    for name, losses in rows.items():
        gaps = (losses - tuned)[scored]
        # Volatility clusters, so the error comes from the means of long blocks.
        blocks = [block.mean() for block in np.array_split(gaps, NUM_BLOCKS)]
        error = np.std(blocks, ddof=1) / np.sqrt(NUM_BLOCKS)
        lines.append(f"| {name} | {losses[scored].mean():.4f} | {gaps.mean():.4f} ± {error:.4f} |")
    return "\n".join(lines)


def main():
    set_up()
    prices = sp500.load()["Adj Close"].to_numpy()
    batches = 100 * np.diff(np.log(prices)).reshape(-1, DAYS)
    half = len(batches) // 2
    text = "\n\n".join(
        [
            "Tuned and scored on all the data:",
            table(batches, batches, slice(None)),
            "Tuned on the first half, scored on the second:",
            table(batches, batches[:half], slice(half - WARM_UP, None)),
        ]
    )
    print(text)
    save_text(text, "sp500_tuning.md")


if __name__ == "__main__":
    main()
