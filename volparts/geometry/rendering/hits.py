"""Exact points and interpolated values where pixels' rays meet their triangles."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor


class Hits(NamedTuple):
    pixel: Int[Tensor, " n"]  # in the flattened picture
    triangle: Int[Tensor, " n"]
    weights: Float[Tensor, "n 3"]

    def interpolate(self, values: Float[Tensor, "f 3 c"]) -> Float[Tensor, "n c"]:
        a, b, c = (values[:, i].contiguous().index_select(0, self.triangle) for i in range(3))
        return a * self.weights[:, :1] + b * self.weights[:, 1:2] + c * self.weights[:, 2:]


def intersect(seen: Int[Tensor, "h w"], corners: Float[Tensor, "f 3 3"], rays: Float[Tensor, "h w 3"]) -> Hits:
    pixel = (seen.flatten() >= 0).nonzero()[:, 0]
    triangle = seen.flatten()[pixel]
    # A corner's weight is the volume that the ray spans with the opposite edge.
    opposite = torch.linalg.cross(corners.roll(-1, 1), corners.roll(-2, 1) - corners.roll(-1, 1))
    planes = opposite.index_select(0, triangle)
    ray = rays.flatten(0, 1).index_select(0, pixel)
    volumes = (planes[..., 0] * ray[:, :1] + planes[..., 1] * ray[:, 1:2] + planes[..., 2] * ray[:, 2:]).abs() + 1e-12
    return Hits(pixel, triangle, volumes / (volumes[:, :1] + volumes[:, 1:2] + volumes[:, 2:]))
