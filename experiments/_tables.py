"""The usual tools for tables, each giving held-out log densities or filled cells."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize, stats
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor


def designs(train, test, x):
    """With an intercept, indicators for text, standardized numbers and medians in the gaps."""
    both = pd.get_dummies(pd.concat([train[x], test[x]]), drop_first=True).astype(float)
    first = both.iloc[: len(train)]
    both = ((both.fillna(first.median()) - first.mean()) / first.std()).loc[:, first.std() > 0]
    return np.split(np.column_stack([np.ones(len(both)), both]), [len(train)])


def least_squares(train, test, y, x, warp=lambda values: values):
    old, new = designs(train, test, x)
    fit = sm.OLS(warp(train[y].to_numpy(float)), old).fit()
    return stats.norm.logpdf(warp(test[y]), new @ fit.params, np.sqrt(fit.scale))


def least_squares_on_logs(train, test, y, x):
    return least_squares(train, test, y, x, np.log) - np.log(test[y].to_numpy())


def negative_binomial(train, test, y, x):
    old, new = designs(train, test, x)
    *slopes, excess = sm.NegativeBinomial(train[y].to_numpy(), old).fit(disp=0, maxiter=500).params
    return stats.nbinom.logpmf(test[y], 1 / excess, 1 / (1 + excess * np.exp(new @ slopes)))


def logistic(train, test, y, x):
    old, new = designs(train, test, x)
    yes = train[y].max()
    chances = sm.Logit((train[y] == yes).to_numpy(), old).fit(disp=0).predict(new)
    return np.log(np.where(test[y] == yes, chances, 1 - chances))


def weibull(train, test, y, x, censored):
    def log_probs(values, design, rows):
        scores = (np.log(rows[y].to_numpy()) - design @ values[1:]) * np.exp(values[0])
        return ~rows[censored] * (scores + values[0] - np.log(rows[y])) - np.exp(scores)

    old, new = designs(train, test, x)
    start = np.r_[0, np.log(train[y]).mean(), np.zeros(old.shape[1] - 1)]
    best = optimize.minimize(lambda values: -log_probs(values, old, train).sum(), start)
    return log_probs(best.x, new, test).to_numpy()


def random_intercepts(train, test, y, x, group):
    old, new = designs(train, test, x)
    fit = sm.MixedLM(train[y].to_numpy(), old, train[group].to_numpy()).fit()
    effects = test[group].map({name: np.asarray(e)[0] for name, e in fit.random_effects.items()})
    sizes = test[group].map(train[group].value_counts()).fillna(0).astype(float)
    doubts = 1 / (1 / np.asarray(fit.cov_re)[0, 0] + sizes / fit.scale)
    means = new @ fit.fe_params + effects.astype(float).fillna(0)
    return stats.norm.logpdf(test[y], means, np.sqrt(fit.scale + doubts))


def hide(table, seed=0):
    """The table with a fifth of its cells hidden, and which those are."""
    hidden = (np.random.default_rng(seed).random(table.shape) < 0.2) & table.notna()
    return table.mask(hidden), hidden


def imputation_errors(filled, table, hidden):
    """The numbers' mean absolute error over the median's, and the categories' share wrong."""
    ratios, wrong = [], []
    for name in table.columns[hidden.any()]:
        truth, guess = table.loc[hidden[name], name], filled.loc[hidden[name], name]
        if pd.api.types.is_numeric_dtype(truth):
            median = table.loc[~hidden[name], name].median()
            ratios.append((guess - truth).abs().mean() / (median - truth).abs().mean())
        else:
            wrong.append((guess != truth).mean())
    return np.mean(ratios), np.mean(wrong or np.nan)


def forest(table):
    """Three rounds of missForest (Stekhoven and Buhlmann 2012), with 50 trees."""
    numbers = table.select_dtypes("number").columns
    filled = table.fillna({**table.mode().iloc[0], **table[numbers].median()})
    for name in [*table.columns[table.isna().any()]] * 3:
        kind = RandomForestRegressor if name in numbers else RandomForestClassifier
        others, gaps = pd.get_dummies(filled.drop(columns=name)), table[name].isna()
        trees = kind(50, random_state=0).fit(others[~gaps], table.loc[~gaps, name])
        filled.loc[gaps, name] = trees.predict(others[gaps])
    return filled
