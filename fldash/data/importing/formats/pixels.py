"""One picture's file as a square of pixels."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from fldash.core import limits
from fldash.core.errors import InputError

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")


class TooLarge(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} has over {limits.PICTURE_PIXELS:,} pixels, which is the limit. Scale it down.")


@contextmanager
def opened(content: bytes, name: str) -> Iterator[Image.Image]:
    """Only its header is read."""
    with warnings.catch_warnings(action="ignore"):  # of odd metadata, and of sizes that are refused here
        try:
            picture = Image.open(io.BytesIO(content), formats=FORMATS)
        except Image.DecompressionBombError as error:
            raise TooLarge(name) from error
        if picture.width * picture.height > limits.PICTURE_PIXELS:
            raise TooLarge(name)
        yield picture


def square(picture: Image.Image, side: int) -> np.ndarray:
    """[1 or 3, side, side], upright and on white. Of uint8, or of float32 if it has over 8 bits of gray."""
    picture.draft(None, (2 * side, 2 * side))  # a JPEG is far quicker to decode at a fraction of its size
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        deep = Image.fromarray(np.nan_to_num(np.asarray(picture, np.float32), posinf=0, neginf=0))
        return np.asarray(deep.resize((side, side), Image.Resampling.BILINEAR))[None]
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("L" if picture.mode in ("1", "L") else "RGB")
    scaled = np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR))
    channels = np.atleast_3d(scaled).transpose(2, 0, 1)
    return channels[:1].copy() if (channels == channels[0]).all() else channels
