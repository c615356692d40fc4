"""Which part a camera sees at each pixel."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float, Int

from volparts.common.host import owners, starts
from volparts.geometry import Camera
from volparts.geometry.mesh import Mesh
from volparts.geometry.rendering.torch_raster import fragments
from volparts.parts import Part
from volparts.vocabulary import Vocabulary, Volume


def project_parts(
    parts: Sequence[Part], volumes: Vocabulary, camera: Camera
) -> tuple[Int[np.ndarray, "h w"], Float[np.ndarray, "h w"]]:
    """Return the place in the list of the nearest part at each pixel, or -1, and its depth, or infinity."""
    width, height = camera.size
    if not parts:
        return np.full((height, width), -1), np.full((height, width), np.inf)
    meshes = [_mesh(volumes[part.volume]) for part in parts]
    points = torch.cat([part.solid.place(mesh.vertices) for part, mesh in zip(parts, meshes, strict=True)])
    firsts = starts([mesh.vertices for mesh in meshes])
    triangles = [mesh.triangles + first for mesh, first in zip(meshes, firsts, strict=False)]
    # The rasteriser knows no lens, so it gets points that a unit pinhole camera sees where the true one does.
    points[:, :2] = camera.project(points) * points[:, 2:]
    crossed = fragments(points[None], torch.cat(triangles), torch.eye(3)[None], camera.size)
    seen = np.append(owners(triangles), -1)[crossed.nearest(height * width).numpy()]
    nearness = torch.zeros(height * width).scatter_reduce_(0, crossed.pixel, crossed.nearness, "amax")
    return seen.reshape(height, width), (1 / nearness).view(height, width).numpy()


@lru_cache(64)
def _mesh(volume: Volume) -> Mesh:
    """Even a straight volume gets rings, because the rasteriser drops a triangle that reaches behind the camera."""
    return volume.tessellate(20, 9)
