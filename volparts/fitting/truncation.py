"""Which of a fitted primitive's lengths the photo cuts short, by its frame or by something in front."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import flatten
from volparts.geometry.mesh import faces_camera
from volparts.vocabulary import Volume, Volumes

# Where an end of the unit volume begins, along its axis. A round one can be completed from its curve.
END, ROUND_END = 0.95, 0.4
GLIMPSE = 0.2  # the share of an end that must be in view to show where it is
SLACK = 3.0  # in noises; an end that is cut off still touches the cycle at its corners


class _Ends(NamedTuple):
    vertices: Float[Tensor, "v 3"]
    triangles: Int[Tensor, "f 3"]
    ends: Float[Tensor, "v 6"]  # 1 where a vertex belongs to the end at +x, +y, +z, -x, -y or -z


def truncated_axes(volumes: Volumes, primitives: Primitives, targets: Targets) -> Bool[Tensor, "t 3"]:
    """Those with an end whose nearest stretch of the faces' cycles is occluded or lies on the picture's edge."""
    unit, triangles, ends = volumes.table(_ends)
    vertices, rows = primitives.place(unit), torch.arange(len(unit), device=unit.device)[:, None, None]
    towards = faces_camera(vertices[rows, triangles]).to(unit).repeat_interleave(3, 1)
    front = torch.zeros_like(unit[..., 0]).scatter_add_(1, triangles.flatten(1), towards).sign()
    distances = torch.cdist(torch.view_as_real(flatten(vertices)), torch.view_as_real(targets.points))
    nearest = (distances - (SLACK * targets.noise[:, None] * targets.occluded)[:, None]).argmin(2)
    in_view, whole = (torch.stack([front * ~targets.occluded.gather(1, nearest), front], 1) @ ends).unbind(1)
    return (in_view < GLIMPSE * whole).view(-1, 2, 3).any(1)


def _ends(volume: Volume) -> _Ends:
    (vertices, triangles, _), end = volume.tessellate(32, 11), END if all(volume.flat_ends) else ROUND_END
    return _Ends(vertices, triangles, torch.cat([vertices > end, vertices < -end], 1).float())
