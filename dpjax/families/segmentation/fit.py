"""A fitted segmentation."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import require_size, static
from dpjax.distributions.learnable import Values
from dpjax.families.segmentation.model import Segmentation
from dpjax.posterior.fitted import Fitted


class SegmentationFit(Fitted):
    """The result of `infer` for a `Segmentation` of J scenes, each padded to N points.

    It is one estimate rather than draws, so it has no `traces`.

    Attributes:
        labels: each point's layer, frontmost first, shape [J, N]; -1 for padding.
        probabilities: of each point's layer, shape [J, N, K].
        categories: each layer's, shape [J, K]. Without shared ones, every layer has its own.
        score: the variational bound on the log evidence or, from expectation propagation, the
            log probability of the labels, the categories and the features together.
        status: failure flags; see `dpjax.check`.
    """

    model: Segmentation
    method: Any
    labels: Array
    probabilities: Array
    categories: Array
    score: Array
    status: Array
    lengths: tuple[int, ...] = static()

    @property
    def num_clusters(self) -> Array:
        """The layers that hold a point in each scene, shape [J]."""
        layers = jnp.arange(self.categories.shape[-1])
        return jnp.any(self.labels[..., None] == layers, axis=-2).sum(-1)

    @property
    def values(self) -> Values:
        """Empty, since a segmentation learns no hyperparameters."""
        return {}

    def partition(self, scene: int | None = None) -> Array:
        """One layer a point, shape [points]. `scene` says which, if there are several."""
        return self.labels[..., *self._points(scene)]

    def uncertainty(self, scene: int | None = None) -> Array:
        """The probability [points] that each is in another layer than `partition(scene)` says."""
        own = jnp.take_along_axis(self.probabilities, self.labels[..., None], -1)[..., 0]
        return jnp.maximum(1 - own[..., *self._points(scene)], 0)

    @property
    def _has_chains(self) -> bool:
        return False

    @property
    def _extent(self) -> str:
        return f"{np.sum(self.lengths):,} points"

    def _heading(self) -> list[str]:
        parts = self.model.weights, self.model.components, self.method
        return [
            "{} weights, {} components, {} method".format(*(type(part).__name__ for part in parts)),
            f"{self._extent} in {len(self.lengths)} scene{'s' * (len(self.lengths) > 1)}; "
            f"score {float(self.score):.2f}",
            f"Layers: {', '.join(map(str, np.asarray(self.num_clusters)))}",
        ]

    def _points(self, scene: int | None) -> tuple[int, slice]:
        if scene is None and len(self.lengths) > 1:
            raise ValueError(f"say which of the {len(self.lengths)} scenes, as in partition(0)")
        index = require_size("scene", scene or 0, 0, len(self.lengths) - 1)
        return index, slice(self.lengths[index])
