"""Reading the box, point or mask with which a user picks out one object."""

import os

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from scipy import ndimage

from volparts.common.errors import VolpartsError
from volparts.config import check_prompt
from volparts.cues.prompts import Prompt
from volparts.io.photos import PhotoLike, read_values

MOST_LABELS = 32  # a mask of more values is soft, or noisy


def read_prompt(
    size: tuple[int, int], box: ArrayLike | None = None, point: ArrayLike | None = None, mask: PhotoLike | None = None
) -> Prompt | None:
    check_prompt(box, point, mask)
    if mask is not None:
        picture = _one_object(read_mask(mask, size))
    elif (corners := box if point is None else np.tile(point, 2)) is not None:
        picture = Image.new("L", size)
        ImageDraw.Draw(picture).rectangle(np.ravel(corners).round().clip(-1, max(size)).tolist(), 255)
    else:
        return None
    if not picture.getbbox():
        raise VolpartsError(f"the box, point or mask holds no pixel of this photo of {size} (width, height)")
    return Prompt(picture, "mask" if mask is not None else "box" if point is None else "point")


def read_mask(source: PhotoLike, size: tuple[int, int]) -> Float[np.ndarray, "h w"]:
    """A mask's alpha, if some of it is transparent, and else its brightness."""
    channels = read_values(source)
    if channels.shape[1::-1] != size:
        name = source if isinstance(source, str | os.PathLike) else "the mask"
        raise VolpartsError(f"{name} is {channels.shape[1::-1]} and the photo {size} (width, height)")
    see_through = channels.shape[2] == 4 and channels[..., 3].min() < channels[..., 3].max()
    return np.nan_to_num(channels[..., 3] if see_through else channels[..., :3].max(2))


def _one_object(values: Float[np.ndarray, "h w"]) -> Image.Image:
    """Cutting at half the brightest suits soft masks, and those saved as JPEG, but would choose among labels."""
    levels = np.unique(values[values > 0]).astype(float)
    if 1 < len(levels) <= MOST_LABELS and (levels % 1 == 0).all():
        # Each step of a soft edge is a thin line, so a label is known by its area, or by having no steps beside it.
        areas = sum(ndimage.binary_erosion(values == level, np.ones((3, 3))).any() for level in levels)
        if areas > 1 or len(levels) == 2:
            raise VolpartsError(
                f"the mask holds {len(levels)} labels, {levels[0]:g} to {levels[-1]:g}: give a mask of one"
            )
    return Image.fromarray(np.uint8(255) * (values > max(values.max().item() / 2, 0)))
