"""The default cues: a frozen backbone under a decoder trained on rendered scenes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from volparts.common.devices import mixed_precision
from volparts.common.host import in_threads, to_device
from volparts.common.tensors import to_numpy
from volparts.cues.backbone import CELL, Backbone
from volparts.cues.batch import CueBatch
from volparts.cues.decoder import Decoder, Outputs
from volparts.cues.maps import CHANNELS, Cues
from volparts.cues.objects import with_objects
from volparts.cues.padding import Padding, doubled, share_canvases
from volparts.cues.perspective import Perspective, estimate_zoom, pool_up
from volparts.cues.superpixels import find_superpixels, turning_of
from volparts.cues.views import View
from volparts.geometry import Cameras

# For each photo of the batch: the cells that a pass may waste to save another, and the most that it may hold.
PADDING = 40
PASS_CELLS = 300


class LearnedCues(nn.Module):
    knows_objects = True

    def __init__(self, decoder: Decoder, backbone_folder: Path) -> None:
        super().__init__()
        self.backbone = Backbone(backbone_folder)
        self.decoder = decoder.eval()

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
        passes = []
        for group in groups:
            own = [views[number] for number in group]
            K = cameras.K[to_device(group, cameras.K.device)]
            passes.append(self._pass(own, Cameras(K, [view.camera for view in own]), whole))
        return CueBatch.cat(passes).pick(np.concatenate(groups).argsort().tolist())

    def predict(self, images: Float[Tensor, "b 3 h w"], padding: Padding) -> tuple[Outputs, Float[Tensor, "b y x c"]]:
        """Run both networks. Return the decoder's outputs and the backbone's tokens."""
        tokens = self.backbone(images, padding)
        with mixed_precision(images.device):
            return self.decoder(images, tokens, padding), tokens

    def _pass(self, views: list[View], cameras: Cameras, whole: bool) -> CueBatch:
        """Find the cues of pictures that share a canvas."""
        device = cameras.K.device
        sizes = np.array([view.camera.size for view in views])
        padding = Padding(sizes[:, ::-1] // CELL, device)
        outputs, tokens = self.predict(_canvas(views, sizes, device), padding)

        zooms = to_device([(1.0, 0.0)] * len(views), device)  # each with its spread
        if "log_focal" in outputs and whole:
            zooms = estimate_zoom(outputs["log_focal"], outputs["log_focal_spread"], padding, cameras.K)
            zoom = zooms[:, 0].where(cameras.guessed, 1)
            cameras = cameras._replace(K=cameras.K * torch.stack([zoom, zoom, torch.ones_like(zoom)], 1)[:, None])
        outputs = _in_camera_frame(outputs, cameras)
        maps = _finished(outputs, padding)

        wanted = {name: values for name, values in maps.items() if CHANNELS[name].on_host}
        wanted |= {name: outputs[name] for name in ("up", "log_up_spread") if name in outputs}
        wanted["turning"] = turning_of(maps["normals"].detach().movedim(3, 1), maps["foreground"].detach())
        arrays, zooms = to_numpy((wanted, zooms))
        tokens = tokens.detach()
        grids = [grid[:rows, :columns] for grid, (rows, columns) in zip(tokens, padding.cells, strict=True)]

        def on_host(number: int) -> Cues[np.ndarray]:
            own = {name: values[number] for name, values in arrays.items()}
            return _picture_cues(own, grids[number], *zooms[number].tolist())

        return CueBatch.of_canvases(maps, sizes, in_threads(on_host, range(len(views))))


def _canvas(views: Sequence[View], sizes: Int[np.ndarray, "b 2"], device: torch.device) -> Float[Tensor, "b 3 h w"]:
    """Pad some views to one size, with values in 0..1."""
    margins = (sizes.max(0) - sizes).tolist()
    if isinstance(views[0].image, Tensor):
        padded = [
            functional.pad(torch.as_tensor(view.image), (0, 0, 0, right, 0, below))
            for view, (right, below) in zip(views, margins, strict=True)
        ]
        return torch.stack(padded).permute(0, 3, 1, 2).clamp(0, 1)
    width, height = sizes.max(0)
    canvas = np.zeros((len(views), height, width, 3), np.uint8)
    for place, view in zip(canvas, views, strict=True):
        place[: view.image.shape[0], : view.image.shape[1]] = view.image
    return to_device(canvas, device).permute(0, 3, 1, 2) / 255


def _in_camera_frame(outputs: Outputs, cameras: Cameras) -> Outputs:
    """The network gives each direction relative to its pixel's ray."""
    count, height, width = outputs["boundary"].shape
    device = cameras.K.device
    pixels = to_device(np.arange(0.5, width, 2) + 1j * np.arange(0.5, height, 2)[:, None], device)
    rays = cameras.rays(torch.arange(count, device=device), pixels.expand(count, -1, -1))
    x, y = torch.view_as_real(rays).movedim(3, 0).contiguous()
    both = _turned(torch.stack([outputs["normals"], outputs["surface_normals"]]), x, y)
    turned = {"normals": both[0], "surface_normals": both[1]}
    if "up" in outputs:
        middles = np.s_[:, CELL // 4 :: CELL // 2, CELL // 4 :: CELL // 2]
        turned["up"] = _turned(outputs["up"], x[middles], y[middles])
    return outputs | turned


def _turned(
    directions: Float[Tensor, "*n b 3 h w"], x: Float[Tensor, "b h w"], y: Float[Tensor, "b h w"]
) -> Float[Tensor, "*n b 3 h w"]:
    """Apply `look_at` of each ray (x, y, 1), without making its matrix."""
    a, b, c = directions.unbind(-3)
    length = (x * x + 1).addcmul(y, y).sqrt()
    along = (a * x).addcmul(b, y)
    shift = (c - along / (1 + length)) / length
    return torch.stack([a.addcmul(shift, x), b.addcmul(shift, y), (c - along) / length], -3)


def _finished(outputs: Outputs, padding: Padding) -> dict[str, Float[Tensor, "b h w ..."]]:
    """Bring the decoder's maps to the sizes and units that `Cues` states."""
    height = outputs["boundary"].shape[1]
    maps = {}
    for name, channel in CHANNELS.items():
        if name not in outputs:
            continue
        values = outputs[name] if channel.vector else outputs[name][:, None]
        if values.shape[2] < height // channel.step:
            values = doubled(values, padding)
        if channel.is_probability:
            values = values.sigmoid()
        maps[name] = values.movedim(1, 3) if channel.vector else values[:, 0]
    return maps


def _picture_cues(
    canvases: dict[str, np.ndarray], tokens: Float[Tensor, "rows columns c"], zoom: float, zoom_spread: float
) -> Cues[np.ndarray]:
    """Cut one picture's maps out of their canvases, and add all that follows from them."""
    rows, columns, _ = tokens.shape

    def unpadded(name: str, step: int) -> np.ndarray:
        return np.ascontiguousarray(canvases[name][..., : rows * CELL // step, : columns * CELL // step])

    maps: dict = {name: unpadded(name, channel.step) for name, channel in CHANNELS.items() if name in canvases}
    cues: Cues[np.ndarray] = Cues(**maps, tokens=tokens)
    superpixels = find_superpixels(cues.boundary + cues.crease, unpadded("turning", 1), cues.foreground)
    perspective = None
    if "up" in canvases:
        up, up_spread = pool_up(unpadded("up", CELL), unpadded("log_up_spread", CELL))
        ground = float(cues.coarse_ground.mean() / max(1 - cues.foreground.mean(), 0.05))
        perspective = Perspective(up, up_spread, ground, zoom, zoom_spread)
    return with_objects(replace(cues, superpixels=superpixels, perspective=perspective))
