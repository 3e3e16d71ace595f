"""Images as points for a `Segmentation`. This needs scikit-image, from the `images` extra."""

try:
    import skimage  # noqa: F401
except ImportError as error:
    raise ImportError(
        'images need scikit-image; run pip install ".[images]" in a clone of dpjax'
    ) from error

from dpjax.families.segmentation.preset import segmentation
from dpjax.families.segmentation.superpixels import Superpixels, superpixels

__all__ = ["Superpixels", "segmentation", "superpixels"]
