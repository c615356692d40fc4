"""The default cues: a frozen backbone under a decoder trained on rendered scenes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int
from skimage.morphology import local_minima
from skimage.segmentation import watershed
from torch import Tensor, nn
from torch.nn import functional

from volparts.common.devices import mixed_precision
from volparts.common.host import in_threads, to_device
from volparts.common.tensors import to_numpy
from volparts.cues.backbone import CELL, Backbone
from volparts.cues.decoder import Decoder, Prediction
from volparts.cues.maps import GROUND, TRAIT_STEP, CueBatch, HostCues, View
from volparts.cues.padding import Padding, doubled, share_canvases
from volparts.cues.perspective import Perspective, estimate_zoom, pool_up
from volparts.cues.solids import MASKS
from volparts.geometry import Cameras
from volparts.geometry.maps import Maps

# For each photo of the batch: the cells that a pass may waste to save another, and the most that it may hold.
PADDING, PASS_CELLS = 40, 300


class LearnedCues(nn.Module):
    knows_objects = True

    def __init__(self, decoder: Decoder, backbone_folder: Path) -> None:
        super().__init__()
        self.backbone, self.decoder = Backbone(backbone_folder), decoder.eval()

    def train(self, mode: bool = True) -> "LearnedCues":
        """Batch normalisation keeps its statistics, or a picture's cues would depend on its neighbours."""
        super().train(False)
        self.training = mode
        return self

    def forward(
        self, views: Sequence[View], cameras: Cameras | None = None, photos: int = 0, whole: bool = False
    ) -> CueBatch:
        cameras = cameras or Cameras.of([view.camera for view in views], self.backbone.bias.device)
        cells = np.array([view.camera.size[::-1] for view in views]) // CELL
        photos = photos or len(views)
        groups = share_canvases(cells, PADDING * photos, PASS_CELLS * photos)
        passes = [self._pass([views[index] for index in group], group, cameras, whole) for group in groups]
        return CueBatch.cat(passes, np.concatenate(groups).argsort().tolist())

    def predict(
        self, images: Float[Tensor, "b 3 h w"], padding: Padding
    ) -> tuple[Prediction, Float[Tensor, "b y x c"]]:
        tokens = self.backbone(images, padding)
        with mixed_precision(images.device):
            return self.decoder(images, tokens, padding), tokens

    def _pass(self, views: list[View], numbers: Int[np.ndarray, " b"], cameras: Cameras, whole: bool) -> CueBatch:
        """The cues of pictures that share a canvas. `numbers` are their places among the `cameras`."""
        sizes, device = np.array([view.camera.size for view in views]), cameras.K.device
        padding, (width, height) = Padding(sizes[:, ::-1] // CELL, device), sizes.max(0).tolist()
        (edges, masks, normals, traits, field, solids, _), tokens = self.predict(
            _canvas([view.image for view in views], width, height, device), padding
        )

        cameras = Cameras(cameras.K[to_device(numbers, device)], [view.camera for view in views])
        estimates = to_device([(1.0, 0.0)] * len(views), device)
        if field is not None and whole and any(view.camera.guessed for view in views):
            found = estimate_zoom(field.detach(), padding, cameras.K.detach())
            estimates = found.where(cameras.guessed[:, None], estimates)
            cameras = cameras._replace(K=cameras.K * functional.pad(estimates[:, None, [0, 0]], (0, 1), value=1))
        pixels = to_device(np.arange(0.5, width, 2) + 1j * np.arange(0.5, height, 2)[:, None], device)
        rays = cameras.rays(torch.arange(len(views), device=device), pixels.expand(len(views), -1, -1))
        x, y = torch.view_as_real(rays)[:, None].movedim(4, 0).contiguous()
        normals = _to_camera(normals.unbind(2), x, y).flatten(1, 2)
        areas = doubled(torch.cat([masks, normals[:, :3]], 1), padding)
        chances = torch.cat([edges, areas[:, :2]], 1).sigmoid()
        small = torch.cat([chances[:, :3], _turning(areas[:, 2:].detach(), chances[:, 2].detach())[:, None]], 1)
        # Sampling wants each pixel's channels together. It is cheapest to interleave them before they are doubled.
        halves = torch.cat([masks, masks, normals], 1).contiguous(memory_format=torch.channels_last)
        channels = doubled(halves, padding)
        channels[:, :4] = chances
        maps = Maps.padded(channels.permute(0, 2, 3, 1), sizes)
        cells = [grid[:rows, :columns] for grid, (rows, columns) in zip(tokens.detach(), padding.cells, strict=True)]
        coarse, scene = None, list[Any]()
        if traits is not None and field is not None:
            traits, middles = traits.sigmoid(), np.s_[..., CELL // 4 :: CELL // 2, CELL // 4 :: CELL // 2]
            up = _to_camera(field[:, :3].chunk(3, 1), x[middles], y[middles])[:, 0]
            coarse = Maps.padded(traits.permute(0, 2, 3, 1), sizes // TRAIT_STEP)
            scene = [traits, torch.cat([up, field[:, 3:4]], 1), estimates]
        if solids is not None:
            solids = torch.cat([solids[:, MASKS].sigmoid(), solids[:, MASKS.stop :]], 1)
        small, host_solids, *scene = to_numpy((small, solids, *scene))
        host = in_threads(_host_cues, [picture[:, :h, :w] for picture, (w, h) in zip(small, sizes, strict=True)])
        host = [*map(_with_scene, host, *scene)] if scene else host
        if solids is None:
            return CueBatch(maps, host, list(cells), coarse)
        unpadded = [picture[:, :h, :w] for picture, (w, h) in zip(host_solids, sizes // 2, strict=True)]
        host = in_threads(HostCues.with_solids, host, unpadded)
        return CueBatch(maps, host, list(cells), coarse, solids=Maps.padded(solids.permute(0, 2, 3, 1), sizes // 2))


def _to_camera(
    directions: Sequence[Float[Tensor, "b n h w"]], x: Float[Tensor, "b 1 h w"], y: Float[Tensor, "b 1 h w"]
) -> Float[Tensor, "b n 3 h w"]:
    """The network gives each direction relative to its pixel's ray (x, y, 1). This is `look_at`, with no matrices."""
    a, b, c = directions
    length = (x * x + 1).addcmul(y, y).sqrt()
    along = (a * x).addcmul(b, y)
    shift = (c - along / (1 + length)) / length
    return torch.stack([a.addcmul(shift, x), b.addcmul(shift, y), (c - along) / length], 2)


def _with_scene(
    cues: HostCues,
    traits: Float[np.ndarray, "7 y x"],
    up: Float[np.ndarray, "4 _ _"],
    estimate: Float[np.ndarray, " 2"],
) -> HostCues:
    """The arrays still have their padding. The last channel of `up` is the log of its spread."""
    height, width = cues.boundary.shape
    traits, up = traits[:, : height // TRAIT_STEP, : width // TRAIT_STEP], up[:, : height // CELL, : width // CELL]
    ground = float(traits[GROUND].mean() / max(1 - cues.foreground.mean(), 0.05))
    return cues._replace(traits=traits, perspective=Perspective(*pool_up(up[:3], up[3]), ground, *estimate.tolist()))


def _canvas(images: list[np.ndarray], width: int, height: int, device: torch.device) -> Float[Tensor, "b 3 h w"]:
    margins = [(width - image.shape[1], height - image.shape[0]) for image in images]
    if isinstance(images[0], Tensor):
        padded = [
            functional.pad(torch.as_tensor(image), (0, 0, 0, x, 0, y))
            for image, (x, y) in zip(images, margins, strict=True)
        ]
        return torch.stack(padded).permute(0, 3, 1, 2).clamp(0, 1)
    arrays = [np.pad(image, ((0, y), (0, x), (0, 0))) for image, (x, y) in zip(images, margins, strict=True)]
    return to_device(arrays, device).permute(0, 3, 1, 2) / 255


def _turning(normals: Float[Tensor, "b 3 h w"], foreground: Float[Tensor, "b h w"]) -> Float[Tensor, "b h w"]:
    """How fast the foreground's normals turn. It is left at 0 on the canvas's outermost pixels."""
    normals = normals * foreground[:, None]
    down, across = normals[..., 2:, 1:-1] - normals[..., :-2, 1:-1], normals[..., 1:-1, 2:] - normals[..., 1:-1, :-2]
    return functional.pad((down * down).addcmul_(across, across).sum(1).sqrt_() / 2, (1, 1, 1, 1))


def _host_cues(maps: Float[np.ndarray, "4 h w"]) -> HostCues:
    boundary, crease, foreground, turning = maps
    turning = np.pad(turning[1:-1, 1:-1], 1, "edge")  # a picture's outermost pixels have seen its padding
    return HostCues(boundary, crease, foreground, _basins(boundary + crease + turning / 2, foreground))


def _basins(edges: Float[np.ndarray, "h w"], foreground: Float[np.ndarray, "h w"]) -> Int[np.ndarray, "h w"]:
    """A watershed of the edges, to which a turn of the normals adds ridges where a crease was too faint to see."""
    height = np.sqrt(cv2.GaussianBlur(edges, (0, 0), 0.7))
    # Rounding merges the many shallow pits of a flat area into one.
    terraces = np.floor(height * 16).clip(2).astype(np.uint8)
    # Through a gap in an outline, an object's pit would run into the background's. The foreground's edge dams it.
    dam = cv2.morphologyEx((foreground > 0.5).view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    lowest = local_minima(terraces, connectivity=1) & (dam == 0)
    _, pits = cv2.connectedComponents(lowest.view(np.uint8), connectivity=4)
    # Most of the picture lies deep within a pit, and need not be flooded.
    shore = cv2.dilate((~lowest).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    return np.where(shore, watershed(height, pits, mask=shore), pits)
