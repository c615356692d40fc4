"""Whether a sensor sees straight through a fitted primitive, as it does through one that spans a gap."""

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.fitting.correspondences import wireframe
from volparts.fitting.residuals import VALID
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import flatten
from volparts.vocabulary import Volume, Volumes

CORE = 0.8  # of the unit volume; rays through its rim may miss the real thing by a little
BEYOND = 0.05  # as a share of the distance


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
