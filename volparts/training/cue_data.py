"""What the cue network learns from: a rendered picture, the backbone's tokens for it, and the true maps."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.cues.backbone import Backbone
from volparts.geometry import facing
from volparts.synthetic import RenderedScene, render_scene
from volparts.training.cache import Record
from volparts.vocabulary import Vocabulary


@dataclass
class CueExamples:
    vocabulary: Vocabulary
    stream: str
    backbone_folder: Path
    device: torch.device

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.backbone_folder, self.device)

    def __call__(self, index: int) -> Record:
        scene = render_scene(self.vocabulary, self.stream, index)
        image = torch.from_numpy(scene.image).permute(2, 0, 1)
        maps = true_maps(scene)
        to_camera = facing(scene.camera.pixel_rays())
        normals = torch.from_numpy(np.stack([scene.volume_normals, scene.surface_normals]))
        normals = (normals[..., None] * to_camera).sum(-2).permute(0, 3, 1, 2)
        return {
            "image": image,
            "tokens": self.backbone(image[None].to(self.device) / 255)[0],
            "edges": maps[:2],
            "masks": (_halved(maps[2:].float()) * 255).round().to(torch.uint8),
            "normals": (_halved(normals) * 127).round().to(torch.int8),
        }


def true_maps(scene: RenderedScene) -> Bool[Tensor, "4 h w"]:
    """Boundary, crease, foreground, and the pixels of a part that lie next to where something hides it."""
    owners, surfaces = np.zeros((2, *scene.depth.shape), np.int32)
    hidden = np.zeros(scene.depth.shape, bool)
    for number, part in enumerate(scene.parts, 1):
        owners[part.visible], surfaces[part.visible] = number, part.surfaces[part.visible]
        covered = (part.surfaces >= 0) & ~part.visible
        hidden |= part.visible & (cv2.dilate(covered.view(np.uint8), np.ones((9, 9), np.uint8)) > 0)
    boundary = _changes(owners)
    return torch.from_numpy(np.stack([boundary, _changes(surfaces) & ~boundary, owners > 0, hidden]))


def _changes(labels: Int[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
    return cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0


def _halved(maps: Float[Tensor, "*b h w"]) -> Float[Tensor, "*b h/2 w/2"]:
    return torch.nn.functional.avg_pool2d(maps, 2)
