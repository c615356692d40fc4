"""Reading the boxes, points or masks with which a user points out objects, and the names for them."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from scipy import ndimage
from torch import Tensor

from volparts.common.errors import VolpartsError
from volparts.config.checks import MOST_PROMPTS, checked_names, checked_prompts
from volparts.cues.prompts import Prompt
from volparts.io.photos import PhotoLike, read_values


def read_prompts(
    size: tuple[int, int],
    box: ArrayLike | None = None,
    point: ArrayLike | None = None,
    mask: PhotoLike | Sequence[PhotoLike] | None = None,
    name: str | Sequence[str | None] | None = None,
) -> list[Prompt]:
    """Read the user's prompts for a photo of this size.

    Each may be one or several. A mask may also be a label image, whose objects come in the order of their labels.
    """
    boxes, points = checked_prompts(box, point, mask)
    prompts = [Prompt(_rectangle(corners, size), "box") for corners in boxes]
    prompts += [Prompt(_rectangle([*place, *place], size), "point") for place in points]
    for source in _each_mask(mask, size):
        prompts += [Prompt(Image.fromarray(np.uint8(255) * area), "mask") for area in _objects(read_mask(source, size))]
    if len(prompts) > MOST_PROMPTS:
        raise VolpartsError(f"there are {len(prompts)} masks, and the limit is {MOST_PROMPTS}")
    for place, prompt in enumerate(prompts):
        if not prompt.mask.getbbox():
            which = f"{prompt.kind} {place + 1}" if len(prompts) > 1 else "the box, point or mask"
            raise VolpartsError(f"{which} holds no pixel of this photo of {size} (width, height)")
    names = checked_names(name, len(prompts))
    return [prompt._replace(name=own) for prompt, own in zip(prompts, names, strict=True)]


def read_mask(source: PhotoLike, size: tuple[int, int]) -> Float[np.ndarray, "h w"]:
    """Read a mask's alpha, if some of it is transparent, and else its brightness."""
    channels = read_values(source)
    if channels.shape[1::-1] != size:
        name = source if isinstance(source, str | os.PathLike) else "the mask"
        raise VolpartsError(f"{name} is {channels.shape[1::-1]} and the photo {size} (width, height)")
    see_through = channels.shape[2] == 4 and channels[..., 3].min() < channels[..., 3].max()
    return np.nan_to_num(channels[..., 3] if see_through else channels[..., :3].max(2))


def _rectangle(corners: Sequence[float], size: tuple[int, int]) -> Image.Image:
    picture = Image.new("L", size)
    ImageDraw.Draw(picture).rectangle(np.round(corners).clip(-1, max(size)).tolist(), 255)
    return picture


def _each_mask(mask: Any, size: tuple[int, int]) -> list[PhotoLike]:
    """Several come as a list, or stacked in an array of booleans, as segmenters give them."""
    if mask is None:
        return []
    if isinstance(mask, np.ndarray | Tensor) and mask.ndim > 2 and tuple(mask.shape[-2:]) == size[::-1]:
        is_picture = mask.ndim == 3 and len(mask) in (3, 4) and "bool" not in str(mask.dtype)
        return [mask] if is_picture else list(mask)
    if isinstance(mask, list | tuple) and not mask:
        raise VolpartsError("mask is an empty list")
    return list(mask) if isinstance(mask, list | tuple) else [mask]


def _objects(values: Float[np.ndarray, "h w"]) -> list[Bool[np.ndarray, "h w"]]:
    """Split a label image. Any other mask is cut at half the brightest, which suits soft ones and JPEGs."""
    levels, counts = np.unique(values[values > 0], return_counts=True)
    if len(levels) > 1 and (levels.astype(float) % 1 == 0).all():
        # Each step of a soft edge is a thin line, so labels are known by their even insides.
        is_even = (ndimage.maximum_filter(values, 3) == ndimage.minimum_filter(values, 3)) & (values > 0)
        inner_levels, inner_counts = np.unique(values[is_even], return_counts=True)
        is_label = np.isin(levels, inner_levels[inner_counts > 0.3 * counts[np.isin(levels, inner_levels)]])
        if len(levels) == 2 or (is_label.sum() > 1 and is_label.mean() > 0.5):
            return [values == level for level in levels]
    return [values > max(values.max().item() / 2, 0)]
