"""The cues along each face hypothesis and within it, which both the CRF and the fit read."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from volparts.cues import CueBatch
from volparts.cues.maps import PART_STEP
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
    cycles = faces.cycles
    step = STEP * outward_normals(cycles)
    pixels = torch.cat([cycles, cycles - step / 2, cycles + step, faces.interiors], 1)
    seen = cues.sample(faces.picture, pixels, PART_STEP)
    on, inside, outside = (np.s_[:, start : start + POINTS] for start in (0, POINTS, 2 * POINTS))
    within = np.s_[:, 3 * POINTS :]
    points = torch.view_as_real(cycles)
    framed = ((points < 1) | (points > cues.sizes()[faces.picture, None] - 2)).any(2)
    rays = cameras.rays(faces.picture, torch.cat([faces.contours, faces.interiors], 1))
    return Readings(
        boundary=seen.boundary[on],
        crease=seen.crease[on],
        hidden=seen.hidden[inside],
        framed=framed.to(seen.boundary),
        beyond=seen.foreground[outside],
        foreground=seen.foreground[within].mean(1),
        views=FaceViews(rays[:, :POINTS], rays[:, POINTS:], seen.normals[within]),
    )
