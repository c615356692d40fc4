"""Which part a camera sees at each pixel."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int

from volparts.geometry import Camera
from volparts.geometry.rendering.torch_raster import fragments
from volparts.parts import Part
from volparts.vocabulary import Vocabulary


def project_parts(
    parts: Sequence[Part], volumes: Vocabulary, camera: Camera
) -> tuple[Int[np.ndarray, "h w"], Float[np.ndarray, "h w"]]:
    """Return the place in the list of the nearest part at each pixel, or -1, and its depth, or infinity."""
    width, height = camera.size
    nearness = torch.zeros(height * width)
    seen = torch.full((height * width,), -1)
    for number, part in enumerate(parts):
        mesh = volumes[part.volume].tessellate(32, 15)
        points = part.solid.place(mesh.vertices)
        # The lens has done its work on these, so they suit a camera whose K is the identity.
        through_lens = torch.cat([camera.project(points) * points[:, 2:], points[:, 2:]], 1)
        crossed = fragments(through_lens[None], mesh.triangles, torch.eye(3)[None], camera.size)
        nearer = nearness.scatter_reduce(0, crossed.pixel, crossed.nearness, "amax")
        seen[nearer > nearness] = number
        nearness = nearer
    return seen.view(height, width).numpy(), (1 / nearness).view(height, width).numpy()
