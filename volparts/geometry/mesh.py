"""Triangle meshes made by sweeping a section along a profile."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor


class Mesh(NamedTuple):
    vertices: Float[Tensor, "v 3"]
    triangles: Int[Tensor, "f 3"]  # anticlockwise seen from outside
    surfaces: Int[Tensor, " f"]  # the surface that each triangle belongs to


def sweep(
    section: Float[Tensor, "s 2"], profile: Float[Tensor, "p 2"], surfaces: Int[Tensor, "p-1 s"] | None = None
) -> Mesh:
    """Make a closed mesh. `profile` holds (scale, z) from pole to pole; `surfaces` labels each cell of the grid."""
    count = len(section)
    rings = len(profile) - 2
    scale = profile[1:-1, None, :1]
    z = profile[1:-1, None, 1:]
    grid = torch.cat([section * scale, z.expand(rings, count, 1)], -1).flatten(0, 1)
    poles = torch.nn.functional.pad(profile[[0, -1], 1:], (2, 0))
    pole = torch.full((1, count), rings * count)
    index = torch.cat([pole, torch.arange(rings * count).view(rings, count), pole + 1])
    low = index[:-1]
    high = index[1:]
    lower = torch.stack([low, low.roll(-1, 1), high.roll(-1, 1)], -1)[1:]
    upper = torch.stack([low, high.roll(-1, 1), high], -1)[:-1]
    cells = torch.zeros_like(low) if surfaces is None else surfaces
    return Mesh(
        torch.cat([grid, poles]), torch.cat([lower, upper]).flatten(0, 1), torch.cat([cells[1:], cells[:-1]]).flatten()
    )


def triangle_normals(corners: Float[Tensor, "*f 3 3"]) -> Float[Tensor, "*f 3"]:
    """Return the outward normals, each as long as twice its triangle's area."""
    a, b, c = corners.unbind(-2)
    return torch.linalg.cross(b - a, c - a)


def faces_camera(corners: Float[Tensor, "*f 3 3"]) -> Bool[Tensor, "*f"]:
    return (triangle_normals(corners) * corners[..., 0, :]).sum(-1) < 0


def corner_normals(mesh: Mesh) -> Float[Tensor, "f 3 3"]:
    """Return unit normals at the triangles' corners: smooth within a surface, sharp between surfaces."""
    normals = triangle_normals(mesh.vertices[mesh.triangles])
    slot = mesh.triangles + len(mesh.vertices) * mesh.surfaces[:, None]
    sums = torch.zeros(int(slot.max()) + 1, 3).index_add_(0, slot.flatten(), normals.repeat_interleave(3, 0))
    return torch.nn.functional.normalize(sums[slot], dim=-1)


def edges(triangles: Int[Tensor, "f 3"]) -> tuple[Int[Tensor, "e 2"], Int[Tensor, "e 2"]]:
    """Find each edge of a closed mesh: its two vertices, and the two triangles that share it."""
    ends = torch.stack([triangles, triangles.roll(-1, 1)], -1).flatten(0, 1).sort(-1).values
    order = (ends[:, 0] * (int(triangles.max()) + 1) + ends[:, 1]).argsort()
    return ends[order[::2]], order.view(-1, 2) // 3
