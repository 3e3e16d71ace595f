"""Pictures of a run that stops at a stated accuracy."""

import warnings
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from dpjax.core.promotion import promoting
from dpjax.plot.canvas import BLUE, DARK, GREY, RED, styled_axes
from dpjax.plot.sequential import require_one
from dpjax.sequential.learner import Learner
from dpjax.sequential.run import Run
from dpjax.sequential.stopping.combining import Combined
from dpjax.sequential.stopping.precision.quantiles import QuantilePrecision

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NUM_LOOKS, _NUM_POINTS = 40, 3000


def transient(run: Run, axis: int | str = 0, *, ax: "Axes | None" = None) -> "Axes":
    """A run's samples in order, on a log scale of time, with the discarded stretch shaded.

    Args:
        axis: for several outputs, the coordinate or its name.
        ax: to draw on, and return; by default a new figure's.
    """
    require_one(run)
    posterior = run.posterior.marginal(axis) if run.posterior.sample_shape else run.posterior
    count, discarded, held = int(run.num_samples), int(run.num_discarded), int(posterior.num_atoms)
    if not count:
        raise ValueError("the run has no samples")
    # A thinned run holds one sample of each stride, whose length is a power of two.
    spacing = 1 << (-(-count // held) - 1).bit_length()
    values = np.asarray(posterior.atoms)[:held][-((count - 1) // spacing + 1) :]
    places = np.unique(np.geomspace(1, len(values), _NUM_POINTS).round().astype(int) - 1)
    ax = styled_axes(ax)
    ax.plot(1 + spacing * places, values[places], color=BLUE, linewidth=0.6, label="samples")
    ax.plot([discarded + 1, count], [posterior.mean()] * 2, color=DARK, label="mean of the rest")
    label = f"{discarded:,} discarded"
    ax.axvspan(1, max(discarded, 1), color=RED, alpha=0.15, lw=0, label=label)
    ax.set(xscale="log", xlabel="sample", ylabel="value", xlim=(1, max(count, 2)))
    ax.legend(frameon=False)
    return ax


@promoting
def narrowing(
    learner: Learner,
    samples: Any,
    axis: int | str = 0,
    *,
    length: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The interval that a precision rule had at each stage of `learner.learn_from(samples)`.

    Args:
        axis: for several outputs, the coordinate or its name; for combined rules, the rule's place.
        length: how many of the samples are real.
        ax: to draw on, and return; by default a new figure's.
    """
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        run = learner.learn_from(samples, length)
        if run.interval is None or not (count := int(run.num_samples)):
            raise ValueError("there is no interval to draw; use a precision rule and some samples")
        counts = np.unique(
            np.geomspace(min(max(count / 100, 10), count), count, _NUM_LOOKS).round()
        )
        looks = [_ends(learner, learner.learn_from(samples, int(n)), axis) for n in counts]
    lows, highs = np.moveaxis(np.where(np.isfinite(looks), looks, np.nan), 0, -1)
    ax = styled_axes(ax)
    for index, (low, high) in enumerate(zip(lows, highs, strict=True)):
        label = "interval" * (index == 0)
        ax.fill_between(counts, low, high, color=BLUE, alpha=0.3, lw=0, label=label)
        ax.hlines(
            [low[-1], high[-1]], counts[0], count, DARK, "dashed", label=label and "the last", lw=1
        )
    if run.num_discarded > counts[0]:
        ax.axvspan(
            counts[0], int(run.num_discarded), color=RED, alpha=0.15, lw=0, label="discarded"
        )
    if run.stopped:
        ax.axvline(count, color=GREY, linestyle=":", linewidth=1, label=f"stop at {count:,}")
    # Early intervals can lie far off, inside a transient.
    if (reach := 6 * np.max(highs[:, -1] - lows[:, -1])) > 0:
        ax.set_ylim(*np.clip(ax.get_ylim(), lows[:, -1].min() - reach, highs[:, -1].max() + reach))
    ax.set(xscale="log", xlabel="samples", ylabel="estimate")
    ax.legend(frameon=False)
    return ax


def _ends(learner: Learner, run: Run, axis: int | str) -> np.ndarray:
    """Shape [2, intervals]."""
    ends, posterior = jax.device_get(run.interval), run.posterior
    if isinstance(learner.rule, Combined):
        ends = [jax.tree.leaves(end[axis]) for end in ends]
    elif posterior.sample_shape and not isinstance(learner.rule, QuantilePrecision):
        ends = [np.ravel(jax.tree.leaves(end))[posterior._axis(axis)] for end in ends]
    return np.reshape(ends, (2, -1))
