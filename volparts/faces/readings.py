"""The cues along each face hypothesis and within it, which both the CRF and the fit read."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.common.host import to_device
from volparts.cues import CueBatch
from volparts.cues.maps import BOUNDARY, CREASE, FOREGROUND, HIDDEN, NORMALS
from volparts.faces.hypotheses import Hypotheses
from volparts.geometry import Cameras
from volparts.geometry.contours import outward_normals
from volparts.vocabulary import POINTS, FaceViews

STEP = 3.0  # pixels from a cycle at which its inside and outside are read


class Readings(NamedTuple):
    boundary: Float[Tensor, "n points"]
    crease: Float[Tensor, "n points"]
    hidden: Float[Tensor, "n points"]  # just inside: the face goes on behind something
    framed: Float[Tensor, "n points"]  # on the picture's edge
    beyond: Float[Tensor, "n points"]  # foreground just outside
    foreground: Float[Tensor, " n"]  # within
    views: FaceViews


def read_cues(faces: Hypotheses, cues: CueBatch, cameras: Cameras) -> Readings:
    cycles, step = faces.cycles, STEP * outward_normals(faces.cycles)
    pixels = torch.cat([cycles, cycles - step / 2, cycles + step, faces.interiors], 1)
    on, inside, outside, within = cues.maps.sample(faces.picture, pixels).tensor_split(
        [POINTS, 2 * POINTS, 3 * POINTS], 1
    )
    points, sizes = torch.view_as_real(cycles), to_device(cues.maps.layout[:, 2:], cues.device)[faces.picture, None]
    framed = ((points < 1) | (points > sizes - 2)).any(2).to(on)
    rays = cameras.rays(faces.picture, torch.cat([faces.contours, faces.interiors], 1))
    views = FaceViews(rays[:, :POINTS], rays[:, POINTS:], within[..., NORMALS])
    return Readings(
        on[..., BOUNDARY],
        on[..., CREASE],
        inside[..., HIDDEN],
        framed,
        outside[..., FOREGROUND],
        within[..., FOREGROUND].mean(1),
        views,
    )
