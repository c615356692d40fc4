"""Turning whatever a user calls a photo into an upright RGB picture."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from volparts.errors import VolpartsError
from volparts.geometry import Camera

PhotoLike = str | os.PathLike[str] | Image.Image | np.ndarray | torch.Tensor
FILM_DIAGONAL = math.hypot(36, 24)  # millimetres
SENSOR_SHAPES = (4 / 3, 3 / 2, 16 / 9)


class Photo(NamedTuple):
    image: Image.Image
    camera: Camera  # from EXIF, or the default
    file: str | None


def open_photo(source: PhotoLike, channels: str = "rgb", ground: str = "white") -> Photo:
    """`ground` is the colour put behind transparency."""
    if channels not in ("rgb", "bgr"):
        raise VolpartsError(f"channels must be rgb or bgr, not {channels}")
    if isinstance(source, np.ndarray | torch.Tensor):
        source = _from_array(source, channels)
    if isinstance(source, Image.Image):
        return _upright(source, None, ground)
    if not isinstance(source, str | os.PathLike):
        raise VolpartsError(f"a photo is a path, a PIL image, an array or a tensor, not {type(source).__name__}")
    try:
        with Image.open(Path(source).expanduser()) as image:
            return _upright(image, os.fspath(source), ground)
    except UnidentifiedImageError as error:
        raise VolpartsError(f"{source}: not an image that Pillow can read") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise VolpartsError(f"{source}: {getattr(error, 'strerror', None) or error}") from error


def _upright(original: Image.Image, file: str | None, ground: str) -> Photo:
    image = ImageOps.exif_transpose(original)
    camera = _exif_camera(original.getexif().get_ifd(ExifTags.IFD.Exif), image.size) or Camera.default(image.size)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # any colour may hide under transparency
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
    return Photo(image.convert("RGB"), camera, file)


def _exif_camera(exif: dict[int, int], size: tuple[int, int]) -> Camera | None:
    """A focal length survives cropping but is wrong after it, so the picture must still have its sensor's shape."""
    tags = ExifTags.Base
    focal = exif.get(tags.FocalLengthIn35mmFilm)
    recorded = exif.get(tags.ExifImageWidth) or size[0], exif.get(tags.ExifImageHeight) or size[1]
    shape, recorded_shape = (max(sides) / min(sides) for sides in (size, recorded))
    uncropped = abs(shape / recorded_shape - 1) < 0.01 and any(abs(shape / usual - 1) < 0.01 for usual in SENSOR_SHAPES)
    return Camera.from_focal(focal * math.hypot(*size) / FILM_DIAGONAL, size, "exif") if focal and uncropped else None


def _from_array(source: np.ndarray | torch.Tensor, channels: str) -> Image.Image:
    array = source.detach().cpu().numpy() if isinstance(source, torch.Tensor) else source
    shape = array.shape
    array = array[..., None] if array.ndim == 2 else array
    first, last = (array.ndim == 3 and array.shape[axis] in (1, 3, 4) for axis in (0, -1))
    if first == last or not array.size:
        raise VolpartsError(f"cannot tell the channels of an array of shape {shape}: give HxW, HxWx3 or 3xHxW")
    array = np.moveaxis(array, 0, -1) if first else array
    white = 65535 if array.dtype == np.uint16 else 1 if array.dtype.kind in "fb" and array.max() <= 1.5 else 255
    if not -0.5 <= array.min() <= array.max() <= white + 0.5:
        raise VolpartsError(f"pixel values must lie in 0..1 or 0..255, not {array.min():g}..{array.max():g}")
    array = (array * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
    if array.shape[2] == 1:
        return Image.fromarray(array[..., 0])
    return Image.fromarray(array[..., [2, 1, 0, 3][: array.shape[2]]] if channels == "bgr" else array)
