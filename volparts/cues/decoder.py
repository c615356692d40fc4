"""The small trained network that turns the backbone's tokens and the picture into cue maps."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Real
from torch import Tensor, nn
from torch.nn import functional

from volparts.cues.backbone import TOKEN_STEP

RARE = 3.0  # taken off the logits of maps that are mostly empty, so that training starts near the truth


class Prediction(NamedTuple):
    edges: Float[Tensor, "b 2 h w"]  # logits of boundary and crease
    masks: Float[Tensor, "b 2 h/2 w/2"]  # logits of foreground and hidden
    # Of the abstract volume, then of the true surface. Each is relative to its pixel's ray, which needs no camera.
    normals: Float[Tensor, "b 2 3 h/2 w/2"]


class Convolution(nn.Module):
    """Convolve and normalise. The weight is kept as a matrix, the only shape that the Muon optimiser takes."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        self.matrix = nn.Parameter(torch.randn(outputs, size * size * inputs) / (size * inputs**0.5))
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Float[Tensor, "b c h w"]) -> Float[Tensor, "b d y x"]:
        kernel = self.matrix.unflatten(1, (self.size, self.size, -1)).permute(0, 3, 1, 2)
        return self.norm(functional.conv2d(maps, kernel, stride=self.stride, padding=(self.size - 1) // 2))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Convolution(width, width), Convolution(width, width)

    def forward(self, maps: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        return (self.second(self.first(maps).relu_()) + maps).relu_()


class Attention(nn.Module):
    """Lets distant patches of one face or object agree."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.project, self.merge = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, maps: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        tokens = maps.permute(0, 2, 3, 1).flatten(1, 2)
        query, key, value = self.project(self.norm(tokens)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        # Written out, because the fused kernel's backward pass is several times slower on a CPU.
        mixed = ((query / query.shape[-1] ** 0.5 @ key.mT).softmax(-1) @ value).transpose(1, 2).flatten(2)
        return maps + self.merge(mixed).unflatten(1, maps.shape[2:]).permute(0, 3, 1, 2)


class Decoder(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        fine, middle, coarse = width // 10, 3 * width // 10, 6 * width // 10
        self.down = nn.ModuleList(
            [Convolution(3, fine, 4, 2), Convolution(fine, middle, 4, 2), Convolution(middle, coarse, 2, 2)]
        )
        self.trunk = nn.Sequential(
            Convolution(channels, width, 1), Residual(width), Attention(width), Residual(width), Attention(width)
        )
        # Each step up predicts four sub-pixels, so that a token can place an edge within its patch.
        self.up = nn.ModuleList(
            Convolution(a, 4 * b, 1) for a, b in [(width, coarse), (coarse, middle), (middle, fine)]
        )
        self.blend = nn.ModuleList(Residual(side) for side in (coarse, middle, fine))
        self.edge_head = nn.Conv2d(fine, 8, 3, padding=1)
        self.area_head = nn.Conv2d(middle, 8, 1)
        self.detail_head = nn.Conv2d(fine, 8, 1)

    def forward(self, images: Float[Tensor, "b 3 h w"], tokens: Real[Tensor, "b h/16 w/16 c"]) -> Prediction:
        skips = [(4 * images - 2).contiguous(memory_format=torch.channels_last)]
        for layer in self.down:
            skips.append(layer(skips[-1]).relu_())
        levels = [self.trunk(tokens.permute(0, 3, 1, 2).to(skips[-1].dtype) * TOKEN_STEP)]
        for up, blend in zip(self.up, self.blend, strict=True):
            levels.append(blend((functional.pixel_shuffle(up(levels[-1]), 2) + skips.pop()).relu_()))
        areas = functional.interpolate(self.area_head(levels[-2]).float(), scale_factor=2, mode="bilinear")
        areas = (areas + self.detail_head(levels[-1])).contiguous()
        edges = functional.pixel_shuffle(self.edge_head(levels[-1]), 2).float().contiguous()
        masks = areas[:, :2] - RARE * torch.arange(2, device=areas.device)[:, None, None]
        return Prediction(edges - RARE, masks, areas[:, 2:].unflatten(1, (2, 3)))
