"""The pictures that the front ends work on."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Real, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional

from volparts.cues.backbone import CELL
from volparts.cues.perspective import Perspective
from volparts.geometry import Camera

Picture = Image.Image | Float[Tensor, "h w 3"]  # a tensor lies in 0..1, and may carry gradients
NARROWEST = 16  # the greatest ratio of a view's sides


class View(NamedTuple):
    """A photo at working size. Distortion is left to its camera, since no pinhole picture holds a very wide view."""

    image: UInt8[np.ndarray, "h w 3"]  # or a float tensor, if the photo is one
    camera: Camera

    def estimated(self, perspective: Perspective | None) -> "View":
        """Take the focal length that the cues have estimated."""
        if perspective is None:
            return self
        return self._replace(camera=self.camera.estimated(perspective.zoom, perspective.zoom_spread))


def working_view(photo: Picture, camera: Camera, side: float) -> View:
    """Resize to whole cells, with about the area of a square of `side`."""
    cells = side / CELL
    stretch = np.clip(camera.size[0] / camera.size[1], 1 / NARROWEST, NARROWEST) ** 0.5
    size = CELL * max(round(cells * stretch), 1), CELL * max(round(cells / stretch), 1)
    if isinstance(photo, Tensor):
        return View(_resized(photo, size), camera.resized(size))  # type: ignore[arg-type]
    if (factor := min(photo.width // size[0], photo.height // size[1]) // 3) > 1:
        # Most of the way by averaging whole blocks. Those that the edge cuts short move it by under a third of a pixel.
        photo = photo.reduce(factor)
    pixels = np.array(photo)
    image = np.empty(size[::-1] + pixels.shape[2:], np.uint8)
    torch.from_numpy(np.atleast_3d(image)).copy_(_resized(torch.from_numpy(np.atleast_3d(pixels)), size))
    return View(image, camera.resized(size))


def _resized(picture: Real[Tensor, "y x c"], size: tuple[int, int]) -> Real[Tensor, "h w c"]:
    """Resize as Pillow's bicubic filter does, in a quarter of its time."""
    planes = picture[None].permute(0, 3, 1, 2)
    return functional.interpolate(planes, size[::-1], mode="bicubic", antialias=True)[0].permute(1, 2, 0)
