"""Simulated tables whose truth is known, and fits that the tests share."""

import functools
import warnings

import numpy as np
import pandas as pd

import dpjax as dp

TRIAL = {"y": "days", "x": ["dose", "arm", "noise"], "group": "site", "censored": "alive"}


def animals(count=300, seed=0):
    """Two kinds, in each of which length and weight have a correlation of 0.9."""
    random = np.random.default_rng(seed)
    large = random.random(count) < 0.4
    first, second = random.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], count).T
    return pd.DataFrame(
        {
            "kind": np.where(large, "large", "small"),
            "length": first + 8 * large - 3,
            "weight": np.exp(0.2 * second + large),
            "eggs": random.negative_binomial(2, 0.4, count) * large,
            "home": np.where(large, "=reef", random.choice(["bay", "none"], count, p=[0.8, 0.2])),
            "rank": pd.Categorical.from_codes(
                large + random.integers(2, size=count), ["low", "mid", "high"], ordered=True
            ),
            "fat": random.beta(2, 5, count),
            "seen": np.datetime64("2020-01-01")
            + (random.integers(50, size=count) + 400 * large).astype("m8[D]"),
        }
    )


def with_gaps(table):
    return table.mask(np.random.default_rng(1).random(table.shape) < 0.15)


def log_days(table):
    return 3 + 0.5 * table["dose"] + 0.4 * (table["arm"] == "new")


def trial(count=300, seed=0):
    """Lognormal lifetimes with a spread of 0.3, of which about a third are censored."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "dose": random.uniform(-1, 1, count),
            "arm": random.choice(["old", "new", "dummy"], count),
            "noise": random.normal(size=count),
            "site": random.integers(10, size=count),
        }
    )
    days = np.exp(log_days(table) + (table.site - 4.5) / 15 + 0.3 * random.normal(size=count))
    ends = random.uniform(5, 70, count)
    return table.assign(days=np.minimum(days, ends), alive=ends < days)


def quiet_fit(table, **options):
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        return dp.fit(0, table, **options)


@functools.cache
def joint_fit():
    return quiet_fit(with_gaps(animals()), num_chains=2)


@functools.cache
def trial_fit():
    return quiet_fit(trial(), **TRIAL, num_chains=2)
