"""Pictures of topic models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax.core.pytree import as_real, require_size
from dpjax.families.topics.fit import TopicFit
from dpjax.plot.canvas import BLUE, DARK, styled_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def topics_over_time(
    fit: TopicFit,
    vocabulary: Sequence[Any] | None = None,
    *,
    x: Any = None,
    num_topics: int = 15,
    num_words: int = 4,
    ax: "Axes | None" = None,
) -> "Axes":
    """A band for each of the largest topics, as wide as its share of each time's documents.

    All the bands have one scale. If the model has times, a line runs through those at which the
    topic is alive in most draws.

    Args:
        vocabulary: the words, to label each band with its `num_words` most distinctive.
        x: each document's time, if the model was fitted without.
        num_topics: how many get a band.
        ax: to draw on, and return; by default a new figure's.
    """
    if not isinstance(fit, TopicFit):
        raise TypeError(f"this draws the fit of a TopicModel; got {type(fit).__name__}")
    if (x is None) == (fit.x is None):
        raise ValueError(
            "pass x, each document's time, if and only if the model was fitted without"
        )
    x = np.asarray(as_real(fit.x if x is None else x, "x"))
    lengths = np.asarray(fit.corpus.lengths)
    if x.shape != lengths.shape or not np.isfinite(x).all():
        raise ValueError(f"x must hold a finite time for each of the {len(lengths):,} documents")
    words = fit.top_words(vocabulary, num_words=num_words, distinctive=True)
    words = words[: require_size("num_topics", num_topics)]
    times, periods = np.unique(x[lengths > 0], return_inverse=True)
    shares = np.zeros((len(times), len(words)))
    np.add.at(shares, periods, fit.proportions()[lengths > 0, : len(words)])
    shares /= np.bincount(periods)[:, None]
    order = np.argsort(times @ shares / shares.sum(0))
    alive = None if fit.x is None else fit.alive(times) > 0.5

    ax = styled_axes(ax)
    for row, topic in enumerate(order):
        half = 0.7 * shares[:, topic] / shares.max()
        ax.fill_between(times, row - half, row + half, color=BLUE, alpha=0.8, linewidth=0)
        if alive is not None:
            ax.plot(times, np.where(alive[:, topic], row, np.nan), color=DARK, linewidth=0.7)
    labels = [" ".join(map(str, words[topic])) for topic in order]
    ax.set_yticks(range(len(order)), labels, parse_math=False)
    ax.set(ylim=(len(order) - 0.2, -0.8), xlabel=f"time (the widest band is {shares.max():.0%})")
    ax.grid(axis="y", visible=False)
    return ax
