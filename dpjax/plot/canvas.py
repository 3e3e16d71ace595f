"""The axes and colours that every picture shares."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DARK, BLUE, GREY, RED = "#12395e", "#2b7bba", "#70757a", "#b3402a"
PALETTE = (BLUE, "#e08214", "#2e8b57", RED, "#7b5ea7", "#17becf", "#d670ad", "#8c6d31")


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError(
            'plots need matplotlib; run pip install ".[plot]" in a clone of dpjax'
        ) from error


def styled_axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        require_matplotlib()
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def date_axis(ax: "Axes") -> None:
    from matplotlib import dates

    locator = dates.AutoDateLocator(minticks=3, maxticks=12)
    ax.xaxis_date()
    ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))


def short(name: object) -> str:
    """A user's name for something, on one line of at most 30 letters."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())
    return text[:29] + "…" if text[30:] else text


def percent(probability: float) -> str:
    return f"{100 * probability:.6g}%"
