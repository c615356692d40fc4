"""The evidence that a solid is fitted to, in one fixed size, so that parts of many photos can be fitted together."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.crf.features import read_cues
from volparts.cues import Cues, sample
from volparts.faces import Hypotheses
from volparts.geometry import Camera
from volparts.geometry.contours import as_complex, radius

CYCLE_POINTS = 80
MAP_SIDE = 96
MARGIN = 0.3  # of the faces' extent, on each side of the maps


class Targets(NamedTuple):
    """Positions and lengths are on the plane at depth 1."""

    points: Float[Tensor, "t CYCLE_POINTS 2"]  # at equal steps along the faces' cycles
    face: Int[Tensor, "t CYCLE_POINTS"]
    strength: Float[Tensor, "t CYCLE_POINTS"]
    covered: Bool[Tensor, "t CYCLE_POINTS"]  # the face goes on here, behind something or out of the picture
    creased: Bool[Tensor, "t CYCLE_POINTS"]
    noise: Float[Tensor, " t"]  # of the points
    centre: Float[Tensor, "t 2"]  # of the maps
    reach: Float[Tensor, "t 2"]
    # The distance to the part's own faces or the nearest boundary, in noises; then the normals' x and y.
    maps: Float[Tensor, "t 3 MAP_SIDE MAP_SIDE"]
    trust: Float[Tensor, "t 2 MAP_SIDE MAP_SIDE"]  # in the distance, and in the normals
    ground: Float[Tensor, "t 3"]  # the mean normal of the background round the part; short where it is not flat

    @classmethod
    def cat(cls, batches: Sequence["Targets"], device: torch.device) -> "Targets":
        return cls(*(torch.cat(fields).to(device) for fields in zip(*batches, strict=True)))

    def read(self, maps: Float[Tensor, "t c h w"], points: Float[Tensor, "t s n 3"]) -> Float[Tensor, "c t s n"]:
        """Some of the maps, where points in the camera's frame appear."""
        grid = (flatten(points) - self.centre[:, None, None]) / self.reach[:, None, None]
        return functional.grid_sample(maps, grid, padding_mode="border", align_corners=True).transpose(0, 1)


def flatten(points: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 2"]:
    across, depth = points.split([2, 1], -1)
    return across / depth.clamp_min(1e-6)


def make_target(faces: Hypotheses, cues: Cues, camera: Camera) -> Targets:
    readings, own = read_cues(faces, cues), np.asarray(faces.masks.numpy().any(0))
    reached = (faces.cycles - faces.cycles.roll(1, 1)).abs().flatten().cumsum(0)
    chosen = torch.searchsorted(reached, (torch.arange(CYCLE_POINTS) + 0.5) / CYCLE_POINTS * reached[-1])
    boundary, crease, hidden, framed = (reading.flatten()[chosen] for reading in readings[:4])
    points = camera.rays(torch.view_as_real(faces.cycles.flatten()[chosen]))[:, :2]
    noise = 0.5 + 0.015 * radius(faces.cycles.flatten())  # in pixels

    centre, extent = (points.amax(0) + points.amin(0)) / 2, points.amax(0) - points.amin(0)
    reach = extent / 2 + MARGIN * extent.mean()
    grid = torch.stack(torch.meshgrid(2 * [torch.linspace(-1, 1, MAP_SIDE)], indexing="xy"), -1)
    pixels = as_complex(camera.project(functional.pad(centre + reach * grid, (0, 1), value=1)))
    strayed = cv2.distanceTransform((~own & (cues.boundary < 0.45).numpy()).view(np.uint8), cv2.DIST_L2, 3)
    core = cv2.erode(own.view(np.uint8), np.ones((3, 3), np.uint8))
    scalars = torch.stack([torch.from_numpy(strayed), torch.from_numpy(core), cues.foreground])
    (distance, inside, foreground), normals = sample(scalars, pixels), sample(cues.normals, pixels)
    sureness, background = normals.square().sum(0).sqrt(), (1 - foreground) ** 2
    fields = (
        points,
        chosen // faces.cycles.shape[1],
        0.3 + 0.7 * (boundary + crease).clamp_max(1),
        (hidden > 0.4) | (framed > 0),
        crease > 2 * boundary + 0.1,
        noise / float(np.sqrt(camera.K[0, 0] * camera.K[1, 1])),
        centre,
        reach,
        torch.cat([distance[None] / noise, normals[:2] / sureness.clamp_min(0.5)]),
        torch.stack([1 - 0.8 * foreground, inside * sureness.clamp_max(1) ** 2]),
        (sample(cues.surface_normals, pixels) * background).sum((1, 2)) / (background.sum() + MAP_SIDE),
    )
    return Targets(*(field[None] for field in fields))
