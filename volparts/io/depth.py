"""Depth images that are registered to a photo."""

import os

import cv2
import numpy as np
from jaxtyping import Float

from volparts.common.errors import VolpartsError
from volparts.config import check_number
from volparts.cues.relative_depth import RelativeDepth
from volparts.io.photos import PhotoLike, read_values, same_shape

# Metres. A median depth beyond these is far more often a wrong unit than a true distance.
NEAREST = 0.01
FARTHEST = 30
FARTHEST_IN_A_GIVEN_UNIT = 100


def read_depth(source: PhotoLike, size: tuple[int, int], scale: float | None) -> Float[np.ndarray, "h w"]:
    """Return metres at the photo's `size`, and 0 where there is no reading. By default, integers are millimetres."""
    name, channels = _read_registered(source, size, least_bits=16)
    values = _readings(channels)
    if not values.any():
        raise VolpartsError(f"{name} has no readings")
    scale = _checked_scale(name, float(np.median(values[values > 0])), scale, channels.dtype.kind == "f")
    return cv2.resize(values * np.float32(scale), size, interpolation=cv2.INTER_NEAREST_EXACT)


def read_relative_depth(source: PhotoLike, size: tuple[int, int], inverse: bool) -> RelativeDepth:
    """Read a depth as a monocular network gives it. 0, NaN and infinity mean no value."""
    name, channels = _read_registered(source, size, least_bits=8)
    values = np.nan_to_num(channels.astype(np.float32), posinf=0).clip(0)
    if not values.any():
        raise VolpartsError(f"{name} has no values above 0")
    return RelativeDepth(cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT), inverse)


def _read_registered(source: PhotoLike, size: tuple[int, int], least_bits: int) -> tuple[str, np.ndarray]:
    """Return its name for messages, and its one channel as it is stored."""
    name = str(source) if isinstance(source, str | os.PathLike) else "the depth"
    channels = read_values(source)
    too_coarse = 8 * channels.dtype.itemsize < least_bits
    if too_coarse or not np.allclose(channels[..., :3], channels[..., :1], 0, 0, equal_nan=True):
        kind = "has 8 bits a value" if too_coarse else f"has {channels.shape[2]} different channels"
        raise VolpartsError(f"{name} {kind}; depth must be one channel of {least_bits} bits or of floats")
    height, width = channels.shape[:2]
    if not same_shape((width, height), size):
        raise VolpartsError(
            f"{name} is {(width, height)} and its photo {size} (width, height): depth must show the photo's own view, "
            "at any resolution"
        )
    return name, channels[..., 0]


def _readings(values: np.ndarray) -> Float[np.ndarray, "h w"]:
    """Sensors mark a hole with 0, NaN, 65535, or another value far above all that they measure."""
    values = np.nan_to_num(np.where(values == 65535, 0, values).astype(np.float32), posinf=0).clip(0)
    lower = np.where(values < values.max(), values, 0)
    return lower if 0 < 2 * lower.max() < values.max() else values


def _checked_scale(name: str, median: float, given: float | None, floats: bool) -> float:
    scale = (1.0 if floats else 0.001) if given is None else given
    check_number("depth_scale", scale, 1e-9, 1e3)
    farthest = FARTHEST if given is None else FARTHEST_IN_A_GIVEN_UNIT
    if not NEAREST <= median * scale <= farthest and not (floats and given == 1):
        raise VolpartsError(
            f"{name} would put the scene {median * scale:.3g} m away, so its unit is probably wrong. depth_scale is "
            f"metres per unit, and is {scale:g} here: give 0.001 for millimetres, 0.01 for centimetres, or 1 for "
            "floats that really are metres"
        )
    return scale
