"""What the curvature network learns from: rendered still lifes with their true normals and curvatures."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Float

from volparts.cues.backbone import Backbone, quantised
from volparts.data.cache import Sample
from volparts.data.synthetic.shading import Picture
from volparts.data.synthetic.still_life import render_still_life
from volparts.geometry import Camera, look_at
from volparts.surfaces.network import STRIDE
from volparts.surfaces.patches import ACROSS
from volparts.vocabulary import Vocabulary

SIZE = (224, 224)
SHARP = 0.45  # a turn of the normal between neighbouring pixels that is an edge, not a curve


@dataclass
class StillLifes:
    vocabulary: Vocabulary
    stream: str
    backbone_folder: Path
    device: torch.device

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.backbone_folder).to(self.device)

    def __call__(self, index: int) -> Sample:
        picture, camera = render_still_life(self.vocabulary, self.stream, index, SIZE)
        image = torch.from_numpy(picture.image).permute(2, 0, 1)
        normals = (torch.from_numpy(picture.normals)[..., None] * look_at(camera.pixel_rays())).sum(-2)
        return {
            "image": image,
            "tokens": quantised(self.backbone(image[None].to(self.device) / 255)[0]),
            "normals": torch.nn.functional.avg_pool2d(normals.permute(2, 0, 1), STRIDE).half(),
            "curvatures": torch.from_numpy(true_curvatures(picture, camera)).half(),
        }


def true_curvatures(picture: Picture, camera: Camera) -> Float[np.ndarray, "2 h/4 w/4"]:
    """The least and the most, times the radius of a patch there, as in the labels' rule. NaN on edges and backdrop."""
    rays, normals = camera.pixel_rays(), picture.normals
    points = rays.numpy() * picture.depth[..., None]
    (down, across), (turn_down, turn_across) = (np.gradient(maps, axis=(0, 1)) for maps in (points, normals))

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("...i,...i", a, b)

    e, f, g = dot(across, across), dot(across, down), dot(down, down)
    twist = (dot(turn_across, down) + dot(turn_down, across)) / 2
    bend_across, bend_down, area = dot(turn_across, across), dot(turn_down, down), e * g - f * f + 1e-20
    radius = ACROSS / 2 * np.sqrt((e + g) / 2)
    mean = radius * (bend_across * g - 2 * twist * f + bend_down * e) / (2 * area)
    spread = np.sqrt((mean**2 - radius**2 * (bend_across * bend_down - twist**2) / area).clip(0))

    steps = dot(across, normals) ** 2 + dot(down, normals) ** 2 > 0.1 * (e + g)
    sharp = dot(turn_across, turn_across) + dot(turn_down, turn_down) > (SHARP / 2) ** 2
    smooth = ((picture.depth > 0) & ~steps & ~sharp).astype(np.float32)
    size = camera.size[0] // STRIDE, camera.size[1] // STRIDE
    sums = [np.where(smooth, curvature.clip(-1.5, 1.5), 0) for curvature in (mean - spread, mean + spread)]
    least, most, share = (cv2.resize(maps, size, interpolation=cv2.INTER_AREA) for maps in (*sums, smooth))
    return np.where(share > 0.6, np.stack([least, most]) / share.clip(0.1), np.nan)
