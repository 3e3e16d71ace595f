"""The progress bar for work that runs in chunks."""

from typing import Any

import jax
from tqdm.auto import tqdm


def progress_bar(total: int | None, unit: str, show: bool | None = None, initial: int = 0) -> Any:
    """On standard error. With `show=None` it appears only on a terminal, after two seconds."""
    hidden = True if show is False or jax.process_index() else False if show else None
    return tqdm(
        total=total,
        initial=initial,
        unit=f" {unit}",
        disable=hidden,
        delay=0 if show else 2,
        leave=False,
    )
