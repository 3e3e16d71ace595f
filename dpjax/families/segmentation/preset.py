"""The segmentation model for photographs."""

from collections.abc import Sequence

import numpy as np

from dpjax.components import Multinomial
from dpjax.core.promotion import promoting
from dpjax.families.segmentation.model import Segmentation
from dpjax.families.segmentation.scene import Scene
from dpjax.families.segmentation.superpixels import Superpixels
from dpjax.weights import PitmanYor

_OBSERVATIONS = 2000
"""What an image's colours and textures count for in all, whatever its superpixels."""

_PIXELS_AN_OBSERVATION = 8
"""At least. Textures are blurred, and in a tiny image that blur would form layers of its own."""

_MOST_COUNTS = 19_000


@promoting
def segmentation(
    images: Superpixels | Sequence[Superpixels], detail: float = 1.0
) -> tuple[Segmentation, list[np.ndarray], list[Scene]]:
    """The model, y and x for `infer`. Several images share their categories of appearance.

    Only the 127 commonest bins are kept apart, or 255 for several images.

    Args:
        images: what `images.superpixels` returns, or a list of those.
        detail: the weight of colour and texture against smoothness; more gives more segments.
    """
    several = [images] if isinstance(images, Superpixels) else list(images)
    if not several or not all(isinstance(each, Superpixels) for each in several):
        raise TypeError("segmentation takes the result of images.superpixels, or a list of them")
    if not 0 < detail < np.inf:
        raise ValueError("detail must be finite and above 0")
    shares = np.max([each.counts.sum(0) / each.counts.sum() for each in several], axis=0)
    common, rare = np.split(np.argsort(-shares, kind="stable"), [255 if several[1:] else 127])
    y = [np.column_stack([each.counts[:, common], each.counts[:, rare].sum(1)]) for each in several]
    worths = [min(each.regions.size / _PIXELS_AN_OBSERVATION, _OBSERVATIONS) for each in several]
    y = [each * (worth / max(worths)) for each, worth in zip(y, worths, strict=True)]
    # Only proportions matter, and a flat image's few superpixels may hold too much for float32.
    shrink = min(_MOST_COUNTS / max(each.sum(1).max() for each in y), 1)
    y = [np.rint(each * shrink) for each in y]
    pooled = np.concatenate(y).sum(0)
    model = Segmentation(
        PitmanYor(20.0, 0.5),
        # Soft histograms touch most bins, and a sparser prior would charge each layer for them all.
        Multinomial(len(pooled), 0.01 + 100 * pooled / pooled.sum()),
        # Correlation then falls across edges, and hardly with distance.
        length_scale=10.0,
        nugget=0.0005,
        categories=PitmanYor(1.0, 0.5) if several[1:] else None,
        power=detail * sum(worths) / pooled.sum(),
        rank=24,
    )
    return model, y, [each.scene for each in several]
