"""Depth images that are registered to a photo."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from volparts.errors import VolpartsError
from volparts.io.photos import opened
from volparts.settings import check_number


def read_depth(source: str | Path | np.ndarray, size: tuple[int, int], scale: float | None) -> Float[np.ndarray, "h w"]:
    """Metres, and 0 where there is no reading. Without a `scale`, integers are millimetres and floats metres."""
    name, values = "the depth array", source
    if not isinstance(values, np.ndarray):
        with opened(values) as image:
            name, values = str(source), np.asarray(image)
    if values.dtype.itemsize == 1 or values.ndim != 2:
        kind = "has 8 bits a value" if values.dtype.itemsize == 1 else f"has the shape {values.shape}"
        raise VolpartsError(f"{name} {kind}; depth must be one channel of 16 bits or of floats")
    if values.shape[::-1] != size:
        raise VolpartsError(f"{name} is {values.shape[::-1]} and its photo {size} (width, height)")
    scale = (1.0 if values.dtype.kind == "f" else 0.001) if scale is None else scale
    check_number("depth_scale", scale, 1e-9, 1e3)
    depth = np.nan_to_num(values * np.float32(scale), posinf=0).clip(0)
    if not depth.any():
        raise VolpartsError(f"{name} has no readings: every value is 0")
    return depth
