"""The small trained network that turns the backbone's tokens and the picture into cue maps."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Real
from torch import Tensor, nn
from torch.nn import functional

from volparts.cues.padding import Padding, doubled
from volparts.cues.pyramid import Context, Pyramid
from volparts.cues.solids import SolidsBranch

RARE = 3.0  # taken off the logits of maps that are mostly empty, so that training starts near the truth


class Prediction(NamedTuple):
    edges: Float[Tensor, "b 2 h w"]  # logits of boundary and crease
    masks: Float[Tensor, "b 2 h/2 w/2"]  # logits of foreground and hidden
    # Of the abstract volume, then of the true surface. Each is relative to its pixel's ray, which needs no camera.
    normals: Float[Tensor, "b 2 3 h/2 w/2"]
    traits: Float[Tensor, "b 7 h/4 w/4"] | None  # logits; maps.py names the channels
    # The up direction relative to each patch's ray, and the log of its spread. Then the log of the focal length over
    # the root of the picture's area, and the log of its spread.
    perspective: Float[Tensor, "b 6 h/16 w/16"] | None
    solids: Float[Tensor, "b 9 h/2 w/2"] | None  # the channels of SolidMaps
    curvature: Float[Tensor, "b 8 h/4 w/4"] | None  # two principal curvatures, then the logits of the surface labels


class Decoder(Pyramid):
    def __init__(self, channels: int, width: int, sees_scenes: bool = True, solids_width: int = 0) -> None:
        """The decoders of checkpoint formats 1 to 3 give no traits and no perspective, and those of 4 no solids."""
        super().__init__(channels, width, steps=3)
        *_, middle, fine = self.widths
        self.edge_head = nn.Conv2d(fine, 8, 3, padding=1)
        self.area_head = nn.Conv2d(middle, 8, 1)
        self.detail_head = nn.Conv2d(fine, 8, 1)
        self.sees_scenes = sees_scenes
        if sees_scenes:
            self.trunk.extend([Context(width), Context(width)])
            self.trait_head, self.patch_trait_head = nn.Conv2d(middle, 7, 1), nn.Conv2d(width, 7, 1)
            self.perspective_head = nn.Conv2d(width, 6, 1)
        self.solids = SolidsBranch(channels, self.widths, solids_width) if solids_width else None

    def forward(
        self, images: Float[Tensor, "b 3 h w"], tokens: Real[Tensor, "b h/16 w/16 c"], padding: Padding | None = None
    ) -> Prediction:
        levels = self.levels(images, tokens, padding)
        patches, _, middle, fine = levels
        solids, curvature = self.solids(images, tokens, levels, padding) if self.solids else (None, None)
        areas = (doubled(self.area_head(middle).float(), padding) + self.detail_head(fine)).contiguous()
        edges = (
            functional.pixel_shuffle(self.edge_head(padding.zeroed(fine) if padding else fine), 2).float().contiguous()
        )
        masks = areas[:, :2] - RARE * torch.arange(2, device=areas.device)[:, None, None]
        traits = perspective = None
        if self.sees_scenes:
            patches = functional.layer_norm(patches.permute(0, 2, 3, 1), patches.shape[1:2]).permute(0, 3, 1, 2) / 4
            coarse = doubled(doubled(self.patch_trait_head(patches).float(), padding), padding)
            traits, perspective = coarse + self.trait_head(middle), self.perspective_head(patches).float()
        return Prediction(
            edges - RARE, masks, areas[:, 2:].unflatten(1, (2, 3)), traits, perspective, solids, curvature
        )
