"""Turning whatever a user calls a photo into an upright RGB picture."""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pi_heif
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from volparts.errors import VolpartsError
from volparts.geometry import Camera
from volparts.io.manifests import Record

PhotoLike = str | os.PathLike[str] | Image.Image | np.ndarray | torch.Tensor
FILM_DIAGONAL = math.hypot(36, 24)  # millimetres
SENSOR_SHAPES = (4 / 3, 3 / 2, 16 / 9)
MOST_PIXELS = 200_000_000

pi_heif.register_heif_opener()
# Pillow's own limit would refuse a phone's largest photos.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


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
        return _plain(ImageOps.exif_transpose(source), None, ground)
    if not isinstance(source, str | os.PathLike):
        raise VolpartsError(f"a photo is a path, a PIL image, an array or a tensor, not {type(source).__name__}")
    with opened(source) as image:
        return _plain(image, os.fspath(source), ground)


def open_record(record: Record) -> Photo:
    """With the record's camera, if it has one."""
    photo = open_photo(record.path)
    if record.size not in (None, photo.image.size) and (record.K or record.parts):
        raise VolpartsError(f"{record.path} is {photo.image.size}, and its record is for {record.size} (width, height)")
    return photo._replace(camera=Camera.from_opencv(record.K, None, photo.image.size)) if record.K else photo


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """A decoded, upright picture."""
    too_large = f"{path}: it has over {MOST_PIXELS // 10**6} megapixels, which is the limit"
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(Path(path).expanduser()) as image,
        ):
            if image.width * image.height > MOST_PIXELS:
                raise VolpartsError(too_large)
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except UnidentifiedImageError as error:
        raise VolpartsError(f"{path}: not an image that Pillow can read") from error
    except Image.DecompressionBombError as error:
        raise VolpartsError(too_large) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:  # each decoder has its own
        raise VolpartsError(f"{path}: {' '.join(str(getattr(error, 'strerror', None) or error).split())}") from error


def _plain(image: Image.Image, file: str | None, ground: str) -> Photo:
    if not all(image.size):
        raise VolpartsError(f"the photo has no pixels: it is {image.size}")
    camera = _exif_camera(image.getexif().get_ifd(ExifTags.IFD.Exif), image.size) or Camera.default(image.size)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16), "rgb")
    elif image.mode == "F":
        image = _from_array(np.asarray(image), "rgb")
    if image.has_transparency_data:  # any colour may hide under transparency
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
    return Photo(image if image.mode == "RGB" else image.convert("RGB"), camera, file)


def _exif_camera(exif: dict[int, int], size: tuple[int, int]) -> Camera | None:
    """A focal length survives cropping but is wrong after it, so the picture must still have its sensor's shape."""
    tags = ExifTags.Base
    numbers = {tag: value for tag, value in exif.items() if isinstance(value, int)}  # editors write all sorts
    focal = numbers.get(tags.FocalLengthIn35mmFilm, 0)
    recorded = numbers.get(tags.ExifImageWidth) or size[0], numbers.get(tags.ExifImageHeight) or size[1]
    shape, recorded_shape = (max(sides) / min(sides) for sides in (size, recorded))
    uncropped = abs(shape / recorded_shape - 1) < 0.01 and any(abs(shape / usual - 1) < 0.01 for usual in SENSOR_SHAPES)
    return (
        Camera.from_focal(focal * math.hypot(*size) / FILM_DIAGONAL, size, "exif") if focal > 0 and uncropped else None
    )


def _from_array(source: np.ndarray | torch.Tensor, channels: str) -> Image.Image:
    if isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).detach().cpu().numpy()
    array = source[0] if source.ndim == 4 and len(source) == 1 else source
    first, last = (array.ndim == 3 and array.shape[axis] in (1, 3, 4) for axis in (0, -1))
    if (first == last and array.ndim != 2) or not array.size:
        raise VolpartsError(f"cannot tell the channels of an array of shape {source.shape}: give HxW, HxWx3 or 3xHxW")
    if array.dtype.kind not in "buif":
        raise VolpartsError(f"pixels must be numbers, not {array.dtype}")
    array = np.atleast_3d(np.moveaxis(array, 0, -1) if first else array)
    white = 65535 if array.dtype == np.uint16 else 1 if array.dtype.kind in "fb" and array.max() <= 1.5 else 255
    if not -0.02 * white <= array.min() <= array.max() <= white + 0.5:
        raise VolpartsError(f"pixel values must lie in 0..1 or 0..255, not {array.min():g}..{array.max():g}")
    array = (array * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
    if array.shape[2] == 1:
        return Image.fromarray(array[..., 0])
    return Image.fromarray(array[..., [2, 1, 0, 3][: array.shape[2]]] if channels == "bgr" else array)
