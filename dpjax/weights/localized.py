"""The protocol for weights whose clusters each exist at only some x."""

from collections.abc import Callable
from typing import Any

from jax import Array

from dpjax.weights.base import Weights
from dpjax.weights.seating import Seating

LogFit = Callable[[Array], Array]
"""From a slot for each row [N], the rows' log likelihoods under those slots' atoms."""


class Localized(Weights):
    """Clusters exist at only some x, so not every partition is possible. Nothing is truncated.

    The last slot holds the mass of the jumps that have no slot, and never any rows.
    """

    def _first_labels(self, labels: Array, x: Any, capacity: int) -> Array:
        """A possible partition that resembles `labels` [N]."""
        raise NotImplementedError

    def _reseat(
        self, key: Array, state: Any, labels: Array, x: Any, log_fit: LogFit, slices: bool
    ) -> tuple[Any, Array, Array]:
        """Move all the rows at once, by the slice sampler or else the weights' own best way.

        Returns:
            The state, the labels, and whether a jump that the move needed had no slot.
        """
        raise NotImplementedError

    def _redraw_latents(self, key: Array, state: Any, labels: Array, x: Any) -> Any:
        """Update what `seating` holds fixed. `reseat` does so by itself."""
        raise NotImplementedError

    def _seating(self, state: Any) -> Seating:
        raise NotImplementedError

    def _require_seating_in_turn(self) -> None:
        """Refuse sizes at which moving one row at a time would take too long."""

    def _slots_for_slices(self, num_rows: int) -> int:
        raise NotImplementedError

    def _fewest_slots(self) -> int:
        """The capacity below which `first_labels` cannot succeed."""
        raise NotImplementedError
