"""July temperatures at held-out Colorado stations: the spatial DP against a Gaussian process.

    python experiments/colorado.py TEMPERATURES.csv STATIONS.csv

The data are COmonthlyMet from R's fields package (Nychka, Furrer, Paige and Sain; GPL). The first
file has a column "year", then July's mean temperature with a column "s10" for station 10, and no
gaps. The second has the columns "station", "lon", "lat" and "elev_m".
"""

import argparse

import jax
import numpy as np
from _shared import save_figure, save_text, set_up
from matplotlib.figure import Figure
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import dpjax as dp
from dpjax.posterior.kriging import krige
from dpjax.presets import single_p

NUM_DRAWS = 200


def read(temperatures, stations):
    """Temperatures [years, stations], and each station's east and north in km and height in m."""
    table, known = (np.genfromtxt(f, delimiter=",", names=True) for f in (temperatures, stations))
    names = table.dtype.names[1:]
    known = known[[list(known["station"]).index(int(name[1:])) for name in names]]
    east = 111.2 * np.cos(np.radians(known["lat"].mean())) * known["lon"]
    places = np.column_stack([east, 111.2 * known["lat"], known["elev_m"]])
    return np.column_stack([table[name] for name in names]), places


def spatial_dp(y, places, held, residual):
    """Means and log densities [years, held-out stations]."""
    seen = y[:, ~held]
    model = single_p(
        seen, sites=places[~held, :2], site_covariates=places[~held, 2], residual=residual
    )
    fit = dp.infer(jax.random.key(0), model, seen)
    print(fit.summary(), flush=True)
    years = (krige(fit, year, num_draws=NUM_DRAWS) for year in range(len(y)))
    found = [
        (year.mean(places[held]), year.log_prob(values, places[held]))
        for year, values in zip(years, y[:, held], strict=True)
    ]
    return np.swapaxes(found, 0, 1)


def gaussian_process(y, places, held):
    """Each year is a draw of one process, with a linear trend in height."""
    x = (places - places.mean(0)) / [200, 200, places[:, 2].std()]
    slope, intercept = np.polyfit(x[~held, 2], y[:, ~held].mean(0), 1)
    trend = intercept + slope * x[:, 2]
    kernel = 1.0 * kernels.Matern(nu=0.5) + kernels.WhiteKernel(0.3)
    process = GaussianProcessRegressor(kernel).fit(x[~held, :2], (y - trend)[:, ~held].T)
    means, spreads = process.predict(x[held, :2], return_std=True)
    means = trend[held] + means.T
    return np.array([means, norm.logpdf(y[:, held], means, spreads.T)])


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("paths", nargs="*")
    paths = parser.parse_args().paths
    if not paths:
        print(__doc__)
        return
    if len(paths) != 2:
        parser.error("give both files")
    set_up(float64=False)
    y, places = read(*paths)
    held = np.arange(len(places)) % 4 == 0
    found = {
        "Gaussian process": gaussian_process(y, places, held),
        "Spatial DP": spatial_dp(y, places, held, residual=True),
        "Spatial DP, white noise only": spatial_dp(y, places, held, residual=False),
    }
    lines = ["| Model | RMSE, °C | Log density | Less the GP's (s.e.) |", "|---|--:|--:|--:|"]
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    heights = places[held, 2]
    for index, (name, (means, logs)) in enumerate(found.items()):
        errors, gains = means - y[:, held], (logs - found["Gaussian process"][1]).mean(0)
        gain = f"{gains.mean():.2f} ({gains.std(ddof=1) / np.sqrt(len(gains)):.2f})"
        rmse = np.sqrt(np.mean(errors**2))
        lines.append(f"| {name} | {rmse:.2f} | {logs.mean():.2f} | {gain if index else ''} |")
        right.plot(heights, np.sqrt(np.mean(errors**2, 0)), "xo+"[index], mfc="none", label=name)
    print("\n".join(lines))
    save_text("\n".join(lines), "colorado.md")

    east, north = (places[:, :2] - places[:, :2].min(0)).T
    dots = left.scatter(east, north, c=y.mean(0), cmap="coolwarm")
    left.scatter(east[held], north[held], s=130, facecolors="none", edgecolors="black")
    figure.colorbar(dots, label="mean July temperature, °C")
    left.set(xlabel="km east", ylabel="km north", aspect="equal")
    left.set_title("Stations; the ringed ones are held out", loc="left")
    right.set(xlabel="height of the held-out station, m", ylabel="RMSE over years, °C", ylim=0)
    right.set_title("Data: COmonthlyMet, from R's fields", loc="right", fontsize=8, color="0.4")
    right.spines[["top", "right"]].set_visible(False)
    right.legend(frameon=False)
    save_figure(figure, "colorado.png")


if __name__ == "__main__":
    main()
