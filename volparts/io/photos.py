"""Turning whatever a user calls a photo into an upright RGB picture."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
import pi_heif
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from volparts.common.errors import VolpartsError
from volparts.geometry import Camera
from volparts.io.exif import exif_camera
from volparts.placement.given import Given

PhotoLike = str | os.PathLike[str] | Image.Image | np.ndarray | torch.Tensor
MOST_PIXELS = 200_000_000
_WARNING_FILTERS = threading.Lock()  # they belong to the whole process

pi_heif.register_heif_opener()
# Pillow's own limit would refuse a phone's largest photos.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


class Photo(NamedTuple):
    image: Image.Image
    camera: Camera  # from EXIF, or the default
    file: str | None
    given: Given = Given()


def open_photo(source: PhotoLike, channels: str = "rgb") -> Photo:
    if channels not in ("rgb", "bgr"):
        raise VolpartsError(f"channels must be rgb or bgr, not {channels}")
    if isinstance(source, np.ndarray | torch.Tensor):
        source = _from_array(source, channels)
    with opened(source) as image:
        if not all(image.size):
            raise VolpartsError(f"the photo has no pixels: it is {image.size}")
        image.load()  # a caller's may not be decoded yet, and threads will read it
        camera = exif_camera(image.getexif(), image.size) or Camera.default(image.size)
        file = None if isinstance(source, Image.Image) else os.fspath(source)
        dark = image.mode == "RGB" and image.format in ("PNG", "TIFF") and np.max(image.getextrema()) < 64
        if dark and (deep := _deep_colour(source)) is not None:
            image = _from_array(deep, "bgr")
        return Photo(_rgb(image), camera, file)


@contextmanager
def opened(source: str | os.PathLike[str] | Image.Image) -> Iterator[Image.Image]:
    """Decode a picture, and turn it upright. A caller's own image is never changed."""
    if isinstance(source, TiffImageFile) and source.filename and source.tile and not source.tell():
        source = os.fsdecode(source.filename)  # not read yet, and Pillow would scramble it as below
    if isinstance(source, Image.Image):
        yield ImageOps.exif_transpose(source) if source.getexif().get(ExifTags.Base.Orientation, 1) != 1 else source
        return
    if not isinstance(source, str | os.PathLike):
        raise VolpartsError(f"a picture is a path, a PIL image, an array or a tensor, not {type(source).__name__}")
    too_large = f"{source}: it has over {MOST_PIXELS // 10**6} megapixels, which is the limit"
    try:
        # Given a name, Pillow scrambles a turned, uncompressed TIFF.
        with open(os.path.expanduser(source), "rb") as file, _header(file) as image:
            if image.width * image.height > MOST_PIXELS:
                raise VolpartsError(too_large)
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except UnidentifiedImageError as error:
        raise VolpartsError(f"{source}: not an image that Pillow can read") from error
    except Image.DecompressionBombError as error:
        raise VolpartsError(too_large) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:  # each decoder has its own
        raise VolpartsError(f"{source}: {' '.join(str(getattr(error, 'strerror', None) or error).split())}") from error


def _header(file: BinaryIO) -> Image.Image:
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file)


def thumbnail(image: Image.Image) -> str:
    """Return 8 by 8 grey levels in hexadecimal. They tell one photo from another, however it was saved."""
    return image.resize((8, 8), Image.Resampling.BOX, reducing_gap=4).convert("L").tobytes().hex()


def same_shape(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Say whether one picture could be the other resized, allowing for rounding."""
    return abs(size[0] * other[1] - size[1] * other[0]) < max(*size, *other)


def channels_last(source: np.ndarray | torch.Tensor) -> np.ndarray:
    """Bring any layout of a picture's array to H x W x C."""
    if isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    source = np.ma.filled(source, 0)
    array = source[0] if source.ndim == 4 and len(source) == 1 else source
    first, last = (array.ndim == 3 and array.shape[axis] in (1, 3, 4) for axis in (0, -1))
    if (first == last and array.ndim != 2) or not array.size:
        raise VolpartsError(f"cannot tell the channels of an array of shape {source.shape}: give HxW, HxWxC or CxHxW")
    if array.dtype.kind not in "buif":
        raise VolpartsError(f"pixels must be numbers, not {array.dtype}")
    return np.atleast_3d(np.moveaxis(array, 0, -1) if first else array)


def _deep_colour(source: PhotoLike) -> np.ndarray | None:
    """Return the BGR values of a file with 16-bit colour, of which Pillow keeps only the upper byte."""
    if not isinstance(source, str | os.PathLike):
        return None
    values = cv2.imdecode(np.fromfile(os.path.expanduser(source), np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    return values if values is not None and values.itemsize > 1 else None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16), "rgb")
    elif image.mode == "F":
        image = _from_array(np.asarray(image), "rgb")
    # Any colour may hide under transparency. But a photo that is wholly transparent has only a fourth byte of padding.
    if image.has_transparency_data and not (image.mode == "RGBA" and image.getchannel("A").getbbox() is None):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(source: np.ndarray | torch.Tensor, channels: str) -> Image.Image:
    array = channels_last(source)
    if array.shape[2] == 4 and array[..., 3].min() == array[..., 3].max():  # padding, as in a screen grab's BGRX
        array = array[..., :3]
    low = array.min().item()
    high = array.max().item()
    white = 1 if array.dtype.kind in "fb" and high <= 1.5 else 255
    if array.dtype.kind in "ui":  # a camera's 10, 12 or 14 bits come in a wider type
        white = next((2**bits - 1 for bits in (8, 10, 12, 14) if high < 2**bits), 65535)
    if not -0.02 * white <= low <= high <= white + 0.5:
        raise VolpartsError(f"pixel values must lie in 0..1 or 0..255, or be 16-bit integers, not {low:g}..{high:g}")
    array = (array * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
    if array.shape[2] == 1:
        return Image.fromarray(array[..., 0])
    return Image.fromarray(array[..., [2, 1, 0, 3][: array.shape[2]]] if channels == "bgr" else array)


def read_values(source: PhotoLike) -> np.ndarray:
    """Return the numbers of a mask or a depth image, as H x W x C and unscaled. A path may name a NumPy file."""
    if isinstance(source, np.ndarray | torch.Tensor):
        return channels_last(source)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy":
        try:
            return channels_last(np.asarray(np.load(os.path.expanduser(source))))
        except (OSError, ValueError, EOFError, VolpartsError) as error:
            raise VolpartsError(f"{source}: {getattr(error, 'strerror', None) or error}") from error
    with opened(source) as image:
        if image.mode == "RGB" and image.format in ("PNG", "TIFF") and (deep := _deep_colour(source)) is not None:
            return deep
        # A palette's indices are labels, if the first is the black background.
        labelled = image.mode == "P" and not image.has_transparency_data and not any((image.getpalette() or [1])[:3])
        plain = labelled or (len(image.getbands()) == 1 and image.mode != "P")
        return np.atleast_3d(np.asarray(image if plain else image.convert("RGBA")))
