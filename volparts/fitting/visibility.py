"""Which of a fitted primitive's lengths the photo cuts short, and whether a sensor sees through it."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.fitting.correspondences import wireframe
from volparts.fitting.residuals import VALID
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import flatten
from volparts.geometry.mesh import faces_camera
from volparts.vocabulary import Volume, Volumes

CORE = 0.8  # of the unit volume; rays through its rim may miss the real thing by a little
BEYOND = 0.05  # as a share of the distance
# Where an end of the unit volume begins, along its axis. A round one can be completed from its curve.
END = 0.95
ROUND_END = 0.4
GLIMPSE = 0.2  # the share of an end that must be in view to show where it is
SLACK = 3.0  # in noises; an end that is cut off still touches the cycle at its corners


class _Ends(NamedTuple):
    vertices: Float[Tensor, "v 3"]
    triangles: Int[Tensor, "f 3"]
    ends: Float[Tensor, "v 6"]  # 1 where a vertex belongs to the end at +x, +y, +z, -x, -y or -z


def truncated_axes(volumes: Volumes, primitives: Primitives, targets: Targets) -> Bool[Tensor, "t 3"]:
    """Find those with an end whose nearest stretch of the faces' cycles is occluded or lies on the picture's edge."""
    unit, triangles, ends = volumes.table(_ends)
    vertices = primitives.place(unit)
    rows = torch.arange(len(unit), device=unit.device)[:, None, None]
    towards = faces_camera(vertices[rows, triangles]).to(unit).repeat_interleave(3, 1)
    front = torch.zeros_like(unit[..., 0]).scatter_add_(1, triangles.flatten(1), towards).sign()
    distances = torch.cdist(torch.view_as_real(flatten(vertices)), torch.view_as_real(targets.points))
    nearest = (distances - (SLACK * targets.noise[:, None] * targets.occluded)[:, None]).argmin(2)
    in_view, whole = (torch.stack([front * ~targets.occluded.gather(1, nearest), front], 1) @ ends).unbind(1)
    return (in_view < GLIMPSE * whole).view(-1, 2, 3).any(1)


def _ends(volume: Volume) -> _Ends:
    vertices, triangles, _ = volume.tessellate(32, 11)
    end = END if all(volume.flat_ends) else ROUND_END
    return _Ends(vertices, triangles, torch.cat([vertices > end, vertices < -end], 1).float())


def share_seen_through(volumes: Volumes, primitives: Primitives, targets: Targets) -> Float[Tensor, " t"]:
    """Find the share of the rays through each primitive, which is in metres, that have a reading well beyond it."""
    if targets.depth is None:
        return torch.zeros_like(targets.noise)
    points = primitives.place(CORE * volumes.table(wireframe).patches)
    rays = flatten(points)
    total, valid = targets.read(targets.depth, rays[:, None])[:, :, 0].unbind(1)
    in_maps = ((torch.view_as_real(rays) - targets.centre[:, None]).abs() < targets.reach[:, None]).all(2)
    depths = total / valid.clamp_min(VALID)
    outside = volumes.table(Volume.surface).distance(primitives, points * (depths / points[..., 2])[..., None])
    is_beyond = (depths > points[..., 2]) & (outside > BEYOND * depths)
    return (is_beyond & in_maps & (valid > VALID)).float().mean(1)
