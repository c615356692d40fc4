"""The default cues: a frozen backbone under a decoder trained on rendered scenes."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int
from skimage.morphology import local_minima
from skimage.segmentation import watershed
from torch import Tensor
from torch.nn import functional

from volparts.cues.backbone import Backbone
from volparts.cues.decoder import Decoder, Prediction
from volparts.cues.maps import Cues, View
from volparts.devices import mixed_precision
from volparts.geometry import facing


class LearnedCues:
    knows_objects = True

    def __init__(self, decoder: Decoder, backbone_folder: Path, device: torch.device) -> None:
        self.decoder, self.backbone_folder, self.device = decoder.eval().to(device), backbone_folder, device

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.backbone_folder, self.device)

    @torch.no_grad()
    def __call__(self, views: Sequence[View]) -> list[Cues]:
        """Pictures of one size pass through the networks together."""
        found: dict[int, Cues] = {}
        for size in {view.camera.size for view in views}:
            batch = [index for index, view in enumerate(views) if view.camera.size == size]
            images = torch.from_numpy(np.stack([views[index].image for index in batch]))
            images = images.to(self.device).permute(0, 3, 1, 2) / 255
            tokens = self.backbone(images)
            with mixed_precision(self.device):
                prediction = self.decoder(images, tokens)
            for row, index in enumerate(batch):
                found[index] = _cues(Prediction(*(maps[row].cpu() for maps in prediction)), views[index])
        return [found[index] for index in range(len(views))]


def _cues(prediction: Prediction, view: View) -> Cues:
    halved = torch.cat([prediction.masks, prediction.normals.flatten(0, 1)])
    whole = functional.interpolate(halved[None], scale_factor=2, mode="bilinear")[0]
    (boundary, crease), (foreground, hidden) = prediction.edges.sigmoid(), whole[:2].sigmoid()
    to_camera = facing(view.camera.pixel_rays()).permute(2, 3, 0, 1)
    normals, surface_normals = (to_camera * whole[2:].unflatten(0, (2, 1, 3))).sum(2)
    basins = _basins(boundary + crease, normals * foreground, foreground)
    return Cues(boundary, crease, foreground, hidden, normals, surface_normals, basins)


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
    return torch.from_numpy(watershed(height, pits)).long()
