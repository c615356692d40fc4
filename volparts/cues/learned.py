"""The default cues: a frozen backbone under a decoder trained on rendered scenes."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int, Int8, UInt8
from skimage.morphology import local_minima
from skimage.segmentation import watershed
from torch import Tensor
from torch.nn import functional

from volparts.cues.backbone import Backbone
from volparts.cues.decoder import Decoder, Prediction
from volparts.cues.maps import Cues, View
from volparts.devices import mixed_precision
from volparts.geometry import Camera, facing

PIXELS, DEVICE_PIXELS = 2 * 256**2, 64 * 256**2  # in one pass; on a CPU it should fit in the cache


class LearnedCues:
    knows_objects = True

    def __init__(self, decoder: Decoder, backbone_folder: Path, device: torch.device) -> None:
        self.decoder, self.backbone_folder, self.device = decoder.eval().to(device), backbone_folder, device

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.backbone_folder, self.device)

    def __getstate__(self) -> dict[str, Any]:
        """A backbone that has run cannot be pickled, so a worker process loads its own."""
        return {name: value for name, value in vars(self).items() if name != "backbone"}

    @torch.no_grad()
    def __call__(self, views: Sequence[View]) -> list[Cues]:
        """Pictures of one size pass through the networks together."""
        found: dict[int, Cues] = {}
        for width, height in {view.camera.size for view in views}:
            indices = [index for index, view in enumerate(views) if view.camera.size == (width, height)]
            count = max((PIXELS if self.device.type == "cpu" else DEVICE_PIXELS) // (width * height), 1)
            for batch in (indices[first : first + count] for first in range(0, len(indices), count)):
                prediction, tokens = self.predict(torch.from_numpy(np.stack([views[index].image for index in batch])))
                found |= zip(
                    batch, _cues(prediction, tokens.cpu(), [views[index].camera for index in batch]), strict=True
                )
        return [found[index] for index in range(len(views))]

    @torch.no_grad()
    def predict(self, pictures: UInt8[Tensor, "b h w 3"]) -> tuple[Prediction, Int8[Tensor, "b h/16 w/16 channels"]]:
        images = pictures.to(self.device).permute(0, 3, 1, 2) / 255
        tokens = self.backbone(images)
        with mixed_precision(self.device):
            return self.decoder(images, tokens), tokens


def _cues(prediction: Prediction, tokens: Int8[Tensor, "b y x channels"], cameras: list[Camera]) -> list[Cues]:
    height, width = prediction.masks.shape[2:]
    rays = torch.stack([camera.resized((width, height)).pixel_rays() for camera in cameras])
    to_camera = facing(rays.to(prediction.masks.device)).permute(0, 3, 4, 1, 2).contiguous()
    normals = (to_camera[:, None] * prediction.normals[:, :, None]).sum(3).flatten(1, 2)
    whole = functional.interpolate(torch.cat([prediction.masks, normals], 1), scale_factor=2, mode="bilinear")
    maps = torch.cat([prediction.edges.sigmoid(), whole[:, :2].sigmoid(), whole[:, 2:]], 1).cpu()
    return [
        Cues(
            own[0],
            own[1],
            own[2],
            own[3],
            own[4:7],
            own[7:],
            _basins(own[0] + own[1], own[4:7] * own[2], own[2]),
            cells,
        )
        for own, cells in zip(maps, tokens, strict=True)
    ]


def _basins(
    edges: Float[Tensor, "h w"], normals: Float[Tensor, "3 h w"], foreground: Float[Tensor, "h w"]
) -> Int[Tensor, "h w"]:
    """A watershed of the edges. A turn of the normals adds ridges where a crease was too faint to see."""
    turn = torch.stack(torch.gradient(normals, dim=(1, 2))).square().sum((0, 1)).sqrt()
    height = np.sqrt(cv2.GaussianBlur((edges + turn / 2).numpy(), (0, 0), 0.7))
    # Rounding merges the many shallow pits of a flat area into one.
    terraces = np.floor(height * 16).clip(2).astype(np.uint8)
    # Through a gap in an outline, an object's pit would run into the background's. The foreground's edge dams it.
    dam = cv2.morphologyEx((foreground > 0.5).numpy().view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    lowest = local_minima(terraces, connectivity=1) & (dam == 0)
    _, pits = cv2.connectedComponents(lowest.view(np.uint8), connectivity=4)
    # Most of the picture lies deep within a pit, and need not be flooded.
    shore = cv2.dilate((~lowest).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    return torch.from_numpy(np.where(shore, watershed(height, pits, mask=shore), pits)).long()
