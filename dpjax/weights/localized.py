"""The protocol for weights whose clusters each exist at only some x."""

from collections.abc import Callable
from typing import Any

from jax import Array

from dpjax.weights.base import Integrable

LogFit = Callable[[Array], Array]
"""From a slot for each row [N], the rows' log likelihoods under those slots' atoms."""


class Localized(Integrable):
    """Clusters exist at only some x, so not every partition is possible. Nothing is truncated.

    The last slot holds the mass of the jumps that have no slot, and never any rows.
    """

    def _reseat(
        self, key: Array, state: Any, labels: Array, x: Any, log_fit: LogFit, slices: bool
    ) -> tuple[Any, Array, Array]:
        """Move all the rows at once, by the slice sampler or else the weights' own best way.

        It redraws the latent numbers too.

        Returns:
            The state, the labels, and whether a jump that the move needed had no slot.
        """
        raise NotImplementedError
