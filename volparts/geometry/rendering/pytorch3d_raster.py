"""The pytorch3d rasteriser. Its conventions are converted here and nowhere else."""

import torch
from jaxtyping import Float, Int
from torch import Tensor


def rasterize(
    vertices: Float[Tensor, "b v 3"], triangles: Int[Tensor, "f 3"], K: Float[Tensor, "b 3 3"], size: tuple[int, int]
) -> Int[Tensor, "b h w"]:
    from pytorch3d.renderer.mesh import rasterize_meshes  # optional, and slow to import
    from pytorch3d.structures import Meshes

    depth = vertices[..., 2:]
    pixels = (vertices @ K.mT)[..., :2] / depth
    # Its coordinates have +x left and +y up, and the picture's shorter side spans [-1, 1].
    centred = ((vertices.new_tensor(size) - 1) / 2 - pixels) * 2 / min(size)
    meshes = Meshes(torch.cat([centred, depth], -1), triangles.expand(len(vertices), -1, -1))
    packed = rasterize_meshes(meshes, size[::-1], faces_per_pixel=1, perspective_correct=True)[0][..., 0]
    return torch.where(packed < 0, -1, packed % len(triangles))
