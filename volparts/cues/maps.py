"""The picture that the front ends work on, and the maps that they return."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import cv2
import numpy as np
import torch
from jaxtyping import Complex, Float, Int, Int8, UInt8
from PIL import Image
from torch import Tensor

from volparts.cues.backbone import CELL
from volparts.geometry import Camera


class View(NamedTuple):
    """A photo at working size, free of lens distortion."""

    image: UInt8[np.ndarray, "h w 3"]
    camera: Camera


class Cues(NamedTuple):
    boundary: Float[Tensor, "h w"]  # a part's outline
    crease: Float[Tensor, "h w"]  # where two faces of one part meet
    foreground: Float[Tensor, "h w"]
    hidden: Float[Tensor, "h w"]  # on a part, beside something that covers it
    normals: Float[Tensor, "3 h w"]  # of the abstract volume, in the camera's frame; zero where unknown
    surface_normals: Float[Tensor, "3 h w"]  # of the true surface
    superpixels: Int[Tensor, "h w"]
    tokens: Int8[Tensor, "h/16 w/16 channels"] | None = None  # the backbone's
    surfaces: Float[Tensor, "6 h w"] | None = None  # probabilities of the qualitative labels, for a CRF that uses them

    @property
    def edges(self) -> Float[Tensor, "h w"]:
        return (self.boundary + self.crease).clamp_max(1)


class FrontEnd(Protocol):
    knows_objects: bool  # whether its foreground is good enough to steer a closer look

    def __call__(self, views: Sequence[View]) -> list[Cues]: ...


def working_view(photo: Image.Image, camera: Camera, side: float) -> View:
    """Resize to whole cells, with about the area of a square of `side`."""
    cells = side / CELL
    stretch = np.clip(photo.width / photo.height, 1 / 16, 16) ** 0.5
    size = CELL * max(round(cells * stretch), 1), CELL * max(round(cells / stretch), 1)
    image, camera = np.array(photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)), camera.resized(size)
    if camera.distortion:
        lens = np.array(camera.distortion)
        x, y = cv2.initUndistortRectifyMap(camera.K, lens, np.eye(3), camera.K, size, cv2.CV_32FC1)
        image = np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
    return View(image, replace(camera, distortion=()))


def sample(maps: Float[Tensor, "c h w"], pixels: Complex[Tensor, "*n"]) -> Float[Tensor, "c *n"]:
    """Bilinear and differentiable; beyond the picture, the value at its edge."""
    height, width = maps.shape[1:]
    grid = torch.stack([(2 * pixels.real + 1) / width - 1, (2 * pixels.imag + 1) / height - 1], -1)
    found = torch.nn.functional.grid_sample(
        maps[None].to(grid), grid.reshape(1, 1, -1, 2), padding_mode="border", align_corners=False
    )
    return found.view(len(maps), *pixels.shape)
