"""The body of the trained networks: from the backbone's tokens and the picture to ever finer feature maps."""

from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float, Real
from torch import Tensor, nn
from torch.nn import functional

from volparts.common.host import to_device
from volparts.cues.attention import attend
from volparts.cues.backbone import TOKEN_STEP
from volparts.cues.padding import Padding


class Convolution(nn.Module):
    """Convolve and normalise. The weight is kept as a matrix, the only shape that the Muon optimiser takes."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.size = size
        self.stride = stride
        self.matrix = nn.Parameter(torch.randn(outputs, size * size * inputs) / (size * inputs**0.5))
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Float[Tensor, "b c h w"], padding: Padding | None = None) -> Float[Tensor, "b d y x"]:
        maps = padding.zeroed(maps) if padding and self.size > 2 else maps
        kernel = self.matrix.unflatten(1, (self.size, self.size, -1)).permute(0, 3, 1, 2)
        return self.norm(functional.conv2d(maps, kernel, stride=self.stride, padding=(self.size - 1) // 2))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Convolution(width, width)
        self.second = Convolution(width, width)

    def forward(self, maps: Float[Tensor, "b c h w"], padding: Padding | None) -> Float[Tensor, "b c h w"]:
        return (self.second(self.first(maps, padding).relu_(), padding) + maps).relu_()


class Attention(nn.Module):
    """Lets distant patches of one face or object agree."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, maps: Float[Tensor, "b c h w"], padding: Padding | None) -> Float[Tensor, "b c h w"]:
        tokens = maps.permute(0, 2, 3, 1).flatten(1, 2)
        keys = padding.canvas_keys if padding and padding.any else None
        mixed = attend(self.project(self.norm(tokens)), 4, keys, trained=True)
        return maps + self.merge(mixed).unflatten(1, maps.shape[2:]).permute(0, 3, 1, 2)


class Context(nn.Module):
    """A transformer block that knows where each patch lies. It starts as the identity, to suit a trained network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width)
        self.expand = nn.Linear(width + 2, 3 * width)
        self.shrink = nn.Linear(3 * width, width)
        for weight in (*self.shrink.parameters(), *self.attention.merge.parameters()):
            nn.init.zeros_(weight)

    def forward(self, maps: Float[Tensor, "b c h w"], padding: Padding | None) -> Float[Tensor, "b c h w"]:
        cells = padding.cells if padding else np.tile(maps.shape[2:], (len(maps), 1))
        offsets = np.indices(maps.shape[2:]).transpose(1, 2, 0) + 0.5 - cells[:, None, None] / 2
        places = to_device(8 * offsets / np.sqrt(cells.prod(1))[:, None, None, None], maps.device)
        hidden = self.expand(torch.cat([self.norm(maps.permute(0, 2, 3, 1)), places], 3))
        return self.attention(maps + self.shrink(functional.gelu(hidden)).permute(0, 3, 1, 2), padding)


class Pyramid(nn.Module):
    def __init__(self, channels: int, width: int, steps: int) -> None:
        """Each of up to three `steps` doubles the tokens' resolution."""
        super().__init__()
        fine = width // 10
        middle = 3 * width // 10
        coarse = 6 * width // 10
        self.widths = (width, coarse, middle, fine)[: steps + 1]
        self.down = nn.ModuleList(
            [Convolution(3, fine, 4, 2), Convolution(fine, middle, 4, 2), Convolution(middle, coarse, 2, 2)]
        )
        self.trunk = nn.ModuleList(
            [Convolution(channels, width, 1), Residual(width), Attention(width), Residual(width), Attention(width)]
        )
        # Each step up predicts four sub-pixels, so that a token can place an edge within its patch.
        self.up = nn.ModuleList(Convolution(a, 4 * b, 1) for a, b in pairwise(self.widths))
        self.blend = nn.ModuleList(map(Residual, self.widths[1:]))

    def levels(
        self, images: Float[Tensor, "b 3 h w"], tokens: Real[Tensor, "b h/16 w/16 c"], padding: Padding | None = None
    ) -> list[Float[Tensor, "b _ _ _"]]:
        skips = [(4 * images - 2).contiguous(memory_format=torch.channels_last)]
        for layer in self.down:
            skips.append(layer(skips[-1], padding).relu_())
        levels = [tokens.permute(0, 3, 1, 2).to(skips[-1].dtype) * TOKEN_STEP]
        for layer in self.trunk:
            levels[0] = layer(levels[0], padding)
        for up, blend in zip(self.up, self.blend, strict=True):
            levels.append(blend((functional.pixel_shuffle(up(levels[-1]), 2) + skips.pop()).relu_(), padding))
        return levels
