"""Scores for change points (van den Burg and Williams 2020), and the methods that are compared."""

import warnings

import numpy as np
import ruptures

import dpjax as dp

MARGIN = 5


def cover(truth, found, length):
    """The mean, over positions, of the best Jaccard index of the true stretch with a found one."""
    true, ours = (np.unique([0, *cuts, length]) for cuts in (truth, found))
    shared = np.minimum.outer(true[1:], ours[1:]) - np.maximum.outer(true[:-1], ours[:-1])
    spanned = np.maximum.outer(true[1:], ours[1:]) - np.minimum.outer(true[:-1], ours[:-1])
    return np.diff(true) @ (shared / spanned).max(axis=1) / length


def f1(truths, found):
    """Precision against all the `truths` together, and mean recall. Position 0 counts in each."""

    def hits(truth):
        free = {0, *found}
        for place in sorted(truth):
            if near := [each for each in free if abs(each - place) <= MARGIN]:
                free.remove(min(near, key=lambda each: (abs(each - place), each)))
        return len({0, *found}) - len(free)

    truths = [{0, *truth} for truth in truths]
    precision = hits(set().union(*truths)) / len({0, *found})
    recall = np.mean([hits(truth) / len(truth) for truth in truths])
    return 2 * precision * recall / (precision + recall)


def ours(series):
    with warnings.catch_warnings(action="ignore"):
        return dp.change_points(series).locations.tolist()


def with_ruptures(search, model="l2", strength=None):
    """A search on standardized columns with their gaps interpolated.

    ruptures has no default penalty. This one is `strength` times ln T, by default Schwarz's: one
    for each coordinate's mean, and one for the place.
    """

    def find(series):
        table = np.array(series, float).reshape(len(series), -1)
        for column in table.T:
            gaps = np.isnan(column)
            column[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), column[~gaps])
        table = (table - table.mean(axis=0)) / table.std(axis=0)
        penalty = (strength or 1) * (table.shape[1] + 1) * np.log(len(table))
        if search == "pelt":
            # The same optimum as Pelt(jump=1), from ruptures' compiled version.
            kernel = "linear" if model == "l2" else model
            return ruptures.KernelCPD(kernel, min_size=2).fit_predict(table, pen=penalty)[:-1]
        return ruptures.Binseg(model, jump=1).fit_predict(table, pen=penalty)[:-1]

    return find


def markdown(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
