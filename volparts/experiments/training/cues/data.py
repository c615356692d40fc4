"""What the cue network learns from: rendered pictures with their true maps, and random variations of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor
from torch.nn.functional import pixel_unshuffle

from volparts.cues.backbone import CELL, Backbone, quantised
from volparts.cues.maps import TRAIT_STEP, TRAITS
from volparts.data.cache import Sample
from volparts.data.synthetic import RenderedScene, render_scene
from volparts.data.synthetic.generator import SIZES
from volparts.experiments.training.cues.curvatures import true_curvatures
from volparts.geometry import Camera, look_at
from volparts.vocabulary import Vocabulary

TRAINING_SIZES = (*SIZES, *SIZES[:2], (176, 368), (368, 176))  # a crop round a long object is narrow
FAR_AWAY = 23  # every so many scenes show tiny objects, which the first crop of a large photo must notice


@dataclass
class TokenedExamples:
    """With the tokens of the picture and of its mirror image, which a CPU is too slow to make in every epoch."""

    vocabulary: Vocabulary
    stream: str
    seed: int
    backbone_folder: Path

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.backbone_folder)

    def __call__(self, index: int) -> Sample:
        example = render_example(self.vocabulary, self.stream, self.seed, index, margin=0)
        both_ways = torch.stack([example["image"], example["image"].flip(-1)])
        return example | {"tokens": quantised(self.backbone(both_ways / 255))}


def render_example(vocabulary: Vocabulary, stream: str, seed: int, index: int, margin: int = CELL) -> Sample:
    """Render one picture with its true maps. The `margin` is for `augment` to crop."""
    width, height = TRAINING_SIZES[index % len(TRAINING_SIZES)]
    fill = np.random.default_rng(index).uniform(0.07, 0.25) if index % FAR_AWAY == 0 else None
    scene = render_scene(
        vocabulary, stream, index, seed, size=(width + margin, height + margin), fill=fill, varied=True
    )
    maps = true_maps(scene)
    normals = torch.from_numpy(np.stack([scene.volume_normals, scene.surface_normals]))
    normals = _relative_to_rays(_shrunk(normals.permute(0, 3, 1, 2), 2), scene.camera)
    up = _relative_to_rays(torch.from_numpy(scene.up)[:, None, None].expand(3, *normals.shape[2:]), scene.camera)
    return {
        "image": torch.from_numpy(scene.image).permute(2, 0, 1),
        "edges": maps[:2],
        "masks": (_shrunk(maps[2:], 2) * 255).round().to(torch.uint8),
        "normals": (normals * 127).round().to(torch.int8),
        "traits": _shrunk(true_traits(scene), TRAIT_STEP).half(),
        "up": _shrunk(up, 2).half(),
        "focal": torch.tensor(float(scene.camera.K[0, 0])),
        "curvatures": torch.from_numpy(true_curvatures(scene.depth, scene.surface_normals, scene.camera)).half(),
        **true_solids(scene),
    }


def _relative_to_rays(directions: Float[Tensor, "*b 3 h w"], camera: Camera) -> Float[Tensor, "*b 3 h w"]:
    to_camera = look_at(
        torch.from_numpy(camera.resized((directions.shape[-1], directions.shape[-2])).pixel_rays())
    ).permute(2, 3, 0, 1)
    return (directions.unsqueeze(-3) * to_camera).sum(-4)


def augment(batch: Sample) -> Sample:
    """Recolour a batch and perhaps mirror it. It is also cropped, unless it holds tokens that would be out of place."""
    batch = batch if "tokens" in batch else _cropped(batch)
    batch = _mirrored(batch) if torch.rand(()) < 0.5 else batch
    return batch | {"image": 255 * _recoloured(batch["image"] / 255)}


def _cropped(batch: Sample) -> Sample:
    left, top = (TRAIT_STEP * torch.randint(CELL // TRAIT_STEP + 1, (2,))).tolist()
    cropped = dict(batch)
    for name in batch.keys() - {"focal"}:
        step = batch["image"].shape[-1] // batch[name].shape[-1]
        height, width = (side - CELL // step for side in batch[name].shape[-2:])
        cropped[name] = batch[name].narrow(-2, top // step, height).narrow(-1, left // step, width)
    return cropped


def _mirrored(batch: Sample) -> Sample:
    mirrored = batch | {name: batch[name].flip(-1) for name in batch.keys() - {"focal", "tokens"}}
    if "tokens" in batch:
        mirrored["tokens"] = batch["tokens"][:, 1:]
    for name in batch.keys() & {"normals", "up"}:
        mirrored[name][..., 0, :, :] *= -1
    return mirrored


def _recoloured(images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 3 h w"]:
    def between(low: float, high: float, channels: int = 1) -> Float[Tensor, "b channels 1 1"]:
        return images.new_empty(len(images), channels, 1, 1).uniform_(low, high)

    shuffled = images.gather(1, between(0, 1, 3).argsort(1).expand_as(images))
    images = torch.where(between(0, 1) < 0.4, shuffled, images)
    images = images.mean(1, keepdim=True).lerp(images, between(0.5, 1.25)).clamp(0, 1) ** between(-0.3, 0.35).exp()
    images = images * between(0.7, 1.15) * between(0.93, 1.07, 3) + between(-0.04, 0.08)
    return (images + 0.03 * between(0, 1) ** 3 * torch.randn_like(images)).clamp(0, 1)


def true_maps(scene: RenderedScene) -> Bool[Tensor, "4 h w"]:
    """Return boundary, crease, foreground, and the pixels of a part that lie next to where something hides it."""
    owners, surfaces = np.zeros((2, *scene.depth.shape), np.int32)
    hidden = np.zeros(scene.depth.shape, bool)
    for number, part in enumerate(scene.parts, 1):
        owners[part.visible] = number
        surfaces[part.visible] = part.surfaces[part.visible]
        covered = (part.surfaces >= 0) & ~part.visible
        hidden |= part.visible & (cv2.dilate(covered.view(np.uint8), np.ones((9, 9), np.uint8)) > 0)
    boundary = _changes(owners)
    return torch.from_numpy(np.stack([boundary, _changes(surfaces) & ~boundary, owners > 0, hidden]))


def true_traits(scene: RenderedScene) -> Float[Tensor, "2 TRAITS h w"]:
    """Return how much each pixel counts for each trait, times the truth; and then how much it counts."""
    owners = np.zeros(scene.depth.shape, int)
    for number, part in enumerate(scene.parts, 1):
        owners[part.visible] = number

    def on_parts(values: Iterable[float]) -> Float[np.ndarray, "h w"]:
        return np.array([0, *values], np.float32)[owners]

    objects = [part.object for part in scene.parts]
    volumes = [part.volume for part in scene.parts]
    # Small parts count for more than their area, or rods would count for nothing.
    emphasis = on_parts(np.clip(1500 / max(part.visible.sum(), 1), 0.1, 16) ** 0.5 for part in scene.parts)
    heights = scene.camera.pixel_rays() @ scene.up * scene.depth + (scene.height or np.inf)
    traits = {  # the truth, and how much it counts
        "coarse_ground": ((np.abs(heights) < 0.01) & (scene.solids.objects == 0), np.ones_like(emphasis)),
        "compound": (on_parts(objects.count(number) > 1 for number in objects), emphasis),
        "joint": (~_meetings(on_parts(number + 1 for number in objects)), _meetings(owners)),
        "angular": (on_parts(volume.polygon is not None for volume in volumes), emphasis),
        "tapered": (on_parts(volume.taper[1] > 0 for volume in volumes), emphasis),
        "round_ended": (on_parts(volume.rounded for volume in volumes), emphasis),
        "bent": (on_parts(volume.bend[1] > 0 for volume in volumes), emphasis),
    }
    truth, weights = np.array([traits[name] for name in TRAITS], np.float32).swapaxes(0, 1)
    return torch.from_numpy(np.stack([truth * weights, weights]))


def true_solids(scene: RenderedScene) -> Sample:
    """Return the solids' masks, depth, thickness and objects, at half the picture's size."""
    objects, front, back = scene.solids
    is_wall = (objects == 0) & (scene.depth > 0) & (np.abs(scene.surface_normals @ scene.up) < 0.05)
    masks = _shrunk(torch.from_numpy(np.stack([objects > 0, _changes(objects), is_wall])), 2)

    # The nearest of each four pixels speaks for them, so that a thin rod keeps a depth of its own.
    depth = np.where(objects > 0, front, np.where(scene.depth > 0, scene.depth, np.inf))
    fours = pixel_unshuffle(torch.from_numpy(np.stack([depth, back, objects], dtype=np.float32))[:, None], 2)
    depth, back, owners = fours.gather(1, fours[:1].min(1, keepdim=True).indices.expand(3, -1, -1, -1))[:, 0]
    unit = scene.camera.K[0, 0] / np.sqrt(np.prod(scene.camera.size))
    middle = depth[owners > 0].median() if owners.any() else depth.median()
    return {
        "solids": (masks * 255).round().to(torch.uint8),
        "depth": (unit * (depth / middle).log()).nan_to_num(torch.nan, torch.nan, torch.nan).half(),
        "thickness": torch.where(owners > 0, unit * (back / depth).log(), 0).half(),
        "objects": owners.clamp_max(255).to(torch.uint8),
    }


def _meetings(labels: Shaped[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
    """Find where two labels other than 0 come within a few pixels."""
    window = np.ones((9, 9), np.uint8)
    values = labels.astype(np.float32)
    return cv2.dilate(values, window) > cv2.erode(np.where(labels > 0, values, np.float32(1e6)), window)


def _changes(labels: Int[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
    return cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0


def _shrunk(maps: Shaped[Tensor, "*b h w"], factor: int) -> Float[Tensor, "*b y x"]:
    """Return the means of blocks of pixels. OpenCV takes a fifth of the time of torch's pooling."""
    height, width = (side // factor for side in maps.shape[-2:])
    rows = maps.flatten(0, -2).float().contiguous().numpy()
    shrunk = cv2.resize(rows, (width, len(rows) // factor), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(shrunk).view(*maps.shape[:-2], height, width)
