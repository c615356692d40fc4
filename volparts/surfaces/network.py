"""A curvature network of its own, which the surface labellers of checkpoint formats 3 and 4 hold."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from volparts.common.devices import mixed_precision
from volparts.common.tensors import to_numpy
from volparts.cues import Cues, View
from volparts.cues.pyramid import Pyramid
from volparts.geometry import look_at
from volparts.surfaces.curvature import NAMES


class CurvatureNetwork(Pyramid):
    def __init__(self, channels: int, width: int, **made_by: Any) -> None:
        super().__init__(channels, width, steps=2)
        self.description = {"channels": channels, "width": width, **made_by}
        self.head = nn.Conv2d(self.widths[-1], 5 + len(NAMES), 1)

    @torch.no_grad()
    def forward(self, view: View, cues: Cues[np.ndarray]) -> Cues[np.ndarray]:
        """Return the cues with this network's curvatures, surface labels and surface normals."""
        assert cues.tokens is not None
        device = self.head.weight.device
        image = torch.from_numpy(view.image).to(device).permute(2, 0, 1) / 255
        with mixed_precision(device):
            maps = self.head(self.levels(image[None], cues.tokens.to(device)[None])[-1])
        normals, curvatures, labels = to_numpy(maps[0].float().movedim(0, 2).tensor_split([3, 5], 2))
        to_camera = look_at(torch.from_numpy(view.camera.resized(normals.shape[1::-1]).pixel_rays())).numpy()
        normals = np.einsum("hwij,hwj->hwi", to_camera, normals)
        return replace(cues, surface_normals=normals, curvatures=curvatures, surface_labels=labels)
