"""What the cue network learns from: rendered pictures with their true maps, and random variations of them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.cues.backbone import CELL, Backbone, quantised
from volparts.data.cache import Sample
from volparts.data.synthetic import RenderedScene, render_scene
from volparts.data.synthetic.generator import SIZES
from volparts.geometry import look_at
from volparts.vocabulary import Vocabulary

FAR_AWAY = 23  # every so many scenes show tiny objects, which the first crop of a large photo must notice


@dataclass
class TokenedExamples:
    """With the backbone's tokens, which a CPU is too slow to make again in every epoch."""

    vocabulary: Vocabulary
    stream: str
    seed: int
    backbone_folder: Path

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.backbone_folder)

    def __call__(self, index: int) -> Sample:
        example = render_example(self.vocabulary, self.stream, self.seed, index, margin=0)
        return example | {"tokens": quantised(self.backbone(example["image"][None] / 255)[0])}


def render_example(vocabulary: Vocabulary, stream: str, seed: int, index: int, margin: int = CELL) -> Sample:
    """The `margin` is for `augment` to crop."""
    width, height = SIZES[index % len(SIZES)]
    fill = np.random.default_rng(index).uniform(0.07, 0.25) if index % FAR_AWAY == 0 else None
    scene = render_scene(vocabulary, stream, index, seed, size=(width + margin, height + margin), fill=fill)
    maps, to_camera = true_maps(scene), look_at(scene.camera.pixel_rays())
    normals = torch.from_numpy(np.stack([scene.volume_normals, scene.surface_normals]))
    normals = torch.stack([normals[..., axis, None] * to_camera[..., axis, :] for axis in range(3)]).sum(0)
    return {
        "image": torch.from_numpy(scene.image).permute(2, 0, 1),
        "edges": maps[:2],
        "masks": (_halved(maps[2:].float()) * 255).round().to(torch.uint8),
        "normals": (_halved(normals.permute(0, 3, 1, 2)) * 127).round().to(torch.int8),
    }


def augment(batch: Sample) -> Sample:
    """Recoloured, and also cropped and perhaps mirrored, unless it holds tokens that would then be out of place."""
    batch = batch if "tokens" in batch else _moved(batch)
    return batch | {"image": 255 * _recoloured(batch["image"] / 255)}


def _moved(batch: Sample) -> Sample:
    (left, top), moved = torch.randint(CELL // 2 + 1, (2,)).tolist(), {}
    mirrored = bool(torch.rand(()) < 0.5)
    for name, maps in batch.items():
        scale = 2 * maps.shape[-1] // batch["image"].shape[-1]  # the masks and normals are of half the size
        height, width = (side - scale * CELL // 2 for side in maps.shape[-2:])
        cropped = maps.narrow(-2, scale * top, height).narrow(-1, scale * left, width)
        moved[name] = cropped.flip(-1) if mirrored else cropped
    if mirrored:
        moved["normals"][:, :, 0] *= -1
    return moved


def _recoloured(images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 3 h w"]:
    def between(low: float, high: float, channels: int = 1) -> Float[Tensor, "b channels 1 1"]:
        return images.new_empty(len(images), channels, 1, 1).uniform_(low, high)

    shuffled = images.gather(1, between(0, 1, 3).argsort(1).expand_as(images))
    images = torch.where(between(0, 1) < 0.4, shuffled, images)
    images = images.mean(1, keepdim=True).lerp(images, between(0.5, 1.25)).clamp(0, 1) ** between(-0.3, 0.35).exp()
    images = images * between(0.7, 1.15) * between(0.93, 1.07, 3) + between(-0.04, 0.08)
    return (images + 0.03 * between(0, 1) ** 3 * torch.randn_like(images)).clamp(0, 1)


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
