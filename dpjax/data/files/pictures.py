"""A user's image file as an array."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from dpjax.data.files.errors import ReadError

_FORMATS = "PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM"
_ORIENTATION = 274
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
"""From EXIF's orientations to Pillow's. Its `exif_transpose` fails on any mistyped tag."""


def read_image(path: Path, most_pixels: int) -> np.ndarray:
    """Upright, as a viewer shows it: uint8 RGBA, or for deeper greys, floats from 0 to 1."""
    too_large = f"{path}: an image may have at most {most_pixels:,} pixels; scale it down"
    try:
        # Pillow's warnings are about metadata, or about sizes that are refused here.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > most_pixels:
                raise ReadError(too_large)
            # A camera's JPEG may carry previews as further frames.
            if getattr(file, "is_animated", False) and file.format != "MPO":
                raise ReadError(f"{path} holds several frames; save the one to segment by itself")
            # A TIFF turns itself as it loads.
            file.load()
            turn = _TURNS.get(file.getexif().get(_ORIENTATION, 1))
            upright = file if turn is None else file.transpose(Image.Transpose(turn))
            is_deep = upright.mode[0] in "IF"
            values = np.asarray(upright if is_deep else upright.convert("RGBA"))
    except ReadError:
        raise
    except Image.DecompressionBombError:
        raise ReadError(too_large) from None
    except UnidentifiedImageError:
        raise ReadError(
            f"{path} is not an image in one of {', '.join(_FORMATS)}; if it is, save it again "
            "with 8 or 16 bits a channel"
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged ({error}); save it again"
        raise ReadError(f"{path}: {cause}") from None
    return _scaled(path, values.astype(np.float32)) if is_deep else values


def _scaled(path: Path, grey: np.ndarray) -> np.ndarray:
    """White is the top of the fewest bits that hold the values, since cameras use 10, 12 or 14."""
    if not (np.isfinite(grey).all() and grey.min() >= 0):
        raise ReadError(f"{path} has negative or missing pixels; rescale it to run from 0 up")
    # Resampling can leave floats a little above 1.
    top = float(grey.max())
    return grey / (max(top, 1.0) if top < 2 else 2.0 ** int(np.ceil(top)).bit_length() - 1)
