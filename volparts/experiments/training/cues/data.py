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
from volparts.cues.maps import TRAIT_STEP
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
        "traits": _halved(_halved(true_traits(scene))).half(),
        "up": _halved(_halved((torch.from_numpy(scene.up)[:, None] * to_camera).sum(2).permute(2, 0, 1))).half(),
        "focal": torch.tensor(float(scene.camera.K[0, 0])),
    }


def augment(batch: Sample) -> Sample:
    """Recoloured, and also cropped and perhaps mirrored, unless it holds tokens that would then be out of place."""
    batch = batch if "tokens" in batch else _moved(batch)
    return batch | {"image": 255 * _recoloured(batch["image"] / 255)}


def _moved(batch: Sample) -> Sample:
    (left, top), moved = (TRAIT_STEP * torch.randint(CELL // TRAIT_STEP + 1, (2,))).tolist(), dict(batch)
    mirrored = bool(torch.rand(()) < 0.5)
    for name in batch.keys() - {"focal"}:
        step = batch["image"].shape[-1] // batch[name].shape[-1]
        height, width = (side - CELL // step for side in batch[name].shape[-2:])
        cropped = batch[name].narrow(-2, top // step, height).narrow(-1, left // step, width)
        moved[name] = cropped.flip(-1) if mirrored else cropped
    if mirrored:
        moved["normals"][:, :, 0] *= -1
        moved["up"][:, 0] *= -1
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


def true_traits(scene: RenderedScene) -> Float[Tensor, "2 7 h w"]:
    """How much each pixel counts for each trait, times the truth; and then how much it counts."""
    owners = sum(
        (number * part.visible for number, part in enumerate(scene.parts, 1)), np.zeros(scene.depth.shape, int)
    )
    objects = np.array([0, *(part.object + 1 for part in scene.parts)])
    volumes = [part.volume for part in scene.parts]
    attributes = [[v.polygon is not None, v.taper[1] > 0, v.rounded, v.bend[1] > 0] for v in volumes]
    # Small parts count for more than their area, or rods would count for nothing.
    emphasis = (1500 / np.bincount(owners.ravel(), minlength=len(objects)).clip(1)).clip(0.1, 16) ** 0.5 * (objects > 0)
    table = np.c_[emphasis, np.bincount(objects)[objects] > 1, [[0] * 4, *attributes]].astype(np.float32)
    emphasis, compound, *attributes = table.T[:, owners]
    heights = scene.camera.pixel_rays().numpy() @ scene.up * scene.depth + (scene.height or np.inf)
    truth = np.stack([(np.abs(heights) < 0.01) & (owners == 0), compound, ~_meetings(objects[owners]), *attributes])
    weights = np.stack([np.ones_like(emphasis), emphasis, _meetings(owners), *[emphasis] * 4])
    return torch.from_numpy(np.stack([truth * weights, weights]))


def _meetings(labels: Int[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
    """Where two labels other than 0 come within a few pixels."""
    window, values = np.ones((9, 9), np.uint8), labels.astype(np.float32)
    return cv2.dilate(values, window) > cv2.erode(np.where(labels > 0, values, np.float32(1e6)), window)


def _changes(labels: Int[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
    return cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0


def _halved(maps: Float[Tensor, "*b h w"]) -> Float[Tensor, "*b h/2 w/2"]:
    return torch.nn.functional.avg_pool2d(maps, 2)
