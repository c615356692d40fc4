"""Reading the box, point or mask with which a user picks out one object."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from volparts.errors import VolpartsError
from volparts.io.photos import PhotoLike, open_photo
from volparts.selection import Selection


def check_selection(
    box: ArrayLike | None = None, point: ArrayLike | None = None, mask: PhotoLike | None = None
) -> None:
    """What can be checked without the photo."""
    if sum(given is not None for given in (box, point, mask)) > 1:
        raise VolpartsError("give only one of box, point and mask")
    for name, given, form in [("box", box, "x0,y0,x1,y1"), ("point", point, "x,y")]:
        values = np.ravel([] if given is None else given)
        numbers = values.dtype.kind in "iuf" and np.isfinite(values).all()
        if given is not None and not (numbers and len(values) == len(form.split(","))):
            raise VolpartsError(f"{name} must be {form}, not {given!s}")
        if len(values) == 4 and (values[:2] >= values[2:]).any():
            raise VolpartsError(f"box must be {form} with x0 < x1 and y0 < y1, not {given!s}")


def read_selection(
    size: tuple[int, int], box: ArrayLike | None = None, point: ArrayLike | None = None, mask: PhotoLike | None = None
) -> Selection | None:
    check_selection(box, point, mask)
    if mask is not None:
        picture = _mask(mask)
        if picture.size != size:
            raise VolpartsError(f"the mask is {picture.size} and the photo {size} (width, height)")
    elif (corners := box if point is None else np.tile(point, 2)) is not None:
        picture = Image.new("L", size)
        ImageDraw.Draw(picture).rectangle(np.ravel(corners).round().clip(-1, max(size)).tolist(), 255)
    else:
        return None
    if not picture.getbbox():
        raise VolpartsError(f"the box, point or mask holds no pixel of this photo of {size} (width, height)")
    return Selection(picture, bounds=point is None)


def _mask(source: PhotoLike) -> Image.Image:
    """Half of the brightest value is the cut, so that masks of 0 and 1, and those saved as JPEG, both work."""
    values = np.asarray(open_photo(source, ground="black").image).max(2)
    return Image.fromarray(np.uint8(255) * (values > values.max() / 2))
