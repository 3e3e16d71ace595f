"""The volatility of daily S&P 500 returns, 2007 to 2009, under the order-based dependent process.

Each point in time brings a new variance, which takes a share of the days from those before it. The
data come with Kevin Sheppard's `arch` package, as does the GARCH(1, 1) model drawn for comparison.
"""

import jax
import numpy as np
from _shared import save_figure, save_text, set_up
from arch import arch_model
from arch.data import sp500
from matplotlib.figure import Figure
from scipy import stats

import dpjax as dp
from dpjax import components
from dpjax.presets import order_based

HELD_OUT_EVERY = 5


def daily_returns():
    """Log returns in percent, by date."""
    return (100 * np.log(sp500.load()["Adj Close"]).diff()).loc["2007":"2009"]


def main():
    set_up()
    series = daily_returns()
    returns, dates, days = series.to_numpy(), series.index.to_numpy(), np.arange(len(series))
    fitted = days % HELD_OUT_EVERY > 0
    # So large a count holds every cluster's mean at 0, which leaves a mixture of variances.
    normal = components.Normal(mean=0.0, mean_count=1e4, shape=1.5, rate=1.5)
    model = order_based(returns, days, ordering="arrivals", components=normal)
    fit = dp.infer(jax.random.key(0), model, returns, days, 2, mask=fitted)
    print(fit.summary())

    held_out = returns[~fitted]
    student = stats.t(*stats.t.fit(returns[fitted]))
    scores = {
        "Order-based, arrivals": fit.log_prob(held_out, days[~fitted]),
        "One Student t for all days": student.logpdf(held_out),
    }
    lines = ["| Model | Mean held-out log density |", "|---|--:|"]
    lines += [f"| {name} | {np.mean(values):.3f} |" for name, values in scores.items()]
    print("\n".join(lines))
    save_text("\n".join(lines), "sp500_volatility.md")

    @jax.jit
    def volatility(day):
        """The 5%, 50% and 95% points of the posterior of that day's standard deviation."""
        variances = jax.vmap(lambda draw: draw.average(model, day, lambda _, a: a["variance"]))
        return jax.numpy.quantile(variances(draws) ** 0.5, np.array([0.05, 0.5, 0.95]))

    draws = jax.tree.map(lambda leaf: leaf[::4], fit.draws.pooled())
    low, middle, high = np.transpose(
        [volatility(day) for day in model.covariate_units.inward(days)]
    )
    garch = arch_model(series, dist="t").fit(disp="off").conditional_volatility

    figure = Figure(figsize=(9, 4), layout="constrained")
    ax = figure.subplots()
    ax.plot(dates, np.abs(returns), ".", ms=2.5, color="0.6", label="absolute return")
    ax.fill_between(dates, low, high, color="C0", alpha=0.25, lw=0, label="90% band")
    ax.plot(dates, middle, color="C0", label="posterior median")
    ax.plot(dates, garch, color="C1", lw=0.8, label="GARCH(1, 1)")
    ax.set(ylabel="daily standard deviation, %", ylim=(0, None))
    ax.set_title("S&P 500 volatility, order-based arrivals", loc="left")
    ax.set_title("Data: the arch package (Kevin Sheppard)", loc="right", fontsize=8, color="0.4")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    save_figure(figure, "sp500_volatility.png")


if __name__ == "__main__":
    main()
