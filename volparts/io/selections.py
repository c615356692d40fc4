"""Reading the box, point or mask with which a user picks out one object."""

import os

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from volparts.errors import VolpartsError
from volparts.io.photos import PhotoLike, open_photo
from volparts.selection import Selection
from volparts.settings import check_selection


def read_selection(
    size: tuple[int, int], box: ArrayLike | None = None, point: ArrayLike | None = None, mask: PhotoLike | None = None
) -> Selection | None:
    check_selection(box, point, mask)
    if mask is not None:
        picture = read_mask(mask, size)
    elif (corners := box if point is None else np.tile(point, 2)) is not None:
        picture = Image.new("L", size)
        ImageDraw.Draw(picture).rectangle(np.ravel(corners).round().clip(-1, max(size)).tolist(), 255)
    else:
        return None
    if not picture.getbbox():
        raise VolpartsError(f"the box, point or mask holds no pixel of this photo of {size} (width, height)")
    return Selection(picture, bounds=point is None)


def read_mask(source: PhotoLike, size: tuple[int, int], cut: float = 0.5) -> Image.Image:
    """The pixels above `cut` times the brightest. A half suits masks of 0 and 1, and those saved as JPEG."""
    values = np.asarray(open_photo(source, ground="black").image).max(2)
    if values.shape[::-1] != size:
        name = source if isinstance(source, str | os.PathLike) else "the mask"
        raise VolpartsError(f"{name} is {values.shape[::-1]} and the photo {size} (width, height)")
    return Image.fromarray(np.uint8(255) * (values > cut * values.max()))
