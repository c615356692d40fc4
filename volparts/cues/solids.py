"""The branch of the cue network that sees every solid thing, primitive or not: where it is, how far and how thick."""

from typing import Generic, NamedTuple, TypeVar

import torch
from jaxtyping import Float, Real
from torch import Tensor, nn
from torch.nn import functional

from volparts.cues.backbone import TOKEN_STEP
from volparts.cues.padding import Padding, doubled
from volparts.cues.pyramid import Context, Convolution, Residual

Map = TypeVar("Map")
BLOCKS = 4
CURVATURE_CHANNELS = 8  # two principal curvatures, and the logits of the six surface labels


class SolidMaps(NamedTuple, Generic[Map]):
    """The branch's channels, at half the picture's size. The first four are logits until they leave the front end.

    Depths and thicknesses are differences of log depth, times the focal length over the root of the picture's area.
    That is a length as a share of the picture's side, so it hardly depends on the lens.
    """

    solid: Map  # on any solid thing
    outline: Map  # on the border of a thing, against another or the background
    ground: Map  # on the floor or the table that bears the things
    wall: Map  # on an upright plane behind the things
    depth: Map  # up to one shift for the whole picture
    log_shape_spread: Map  # of the depth's error beside the rest of its own object
    log_distance_spread: Map  # and beside the rest of the picture
    log_thickness: Map  # from where the pixel's ray enters the object to where it leaves
    log_thickness_spread: Map  # of the error in `log_thickness`


MASKS = slice(0, 4)  # the channels that are probabilities
# What the channels hold before training, and how much a unit of the network's output changes them.
USUAL = (0.0, -3.0, -1.0, -2.0, 0.0, -3.0, -2.5, -2.0, -0.5)
STEPS = (2.0, 2.0, 2.0, 2.0, 0.1, 0.5, 0.5, 0.5, 0.5)


class SolidsBranch(nn.Module):
    def __init__(self, channels: int, widths: tuple[int, ...], width: int) -> None:
        """It reads tokens of so many `channels`, and the four levels of the decoder's pyramid, of these `widths`."""
        super().__init__()
        patches, coarse, middle, fine = widths
        maps, narrow = len(SolidMaps._fields), width // 8
        self.enter = Convolution(channels + patches, width, 1)
        self.blocks = nn.ModuleList(Context(width) for _ in range(BLOCKS))
        self.norm = nn.LayerNorm(width)
        self.up = nn.ModuleList([Convolution(width, 8 * narrow, 1), Convolution(2 * narrow, 4 * narrow, 1)])
        self.skip = nn.ModuleList([Convolution(coarse, 2 * narrow, 1), Convolution(middle + 3 * 16, narrow, 1)])
        self.blend = nn.ModuleList([Residual(2 * narrow), Residual(narrow)])
        self.patch_head = nn.Linear(width, maps)
        self.head = nn.Conv2d(narrow, 4 * maps, 3, padding=1)
        self.detail_head = nn.Conv2d(fine, maps, 1)
        self.curvature_head = nn.Sequential(
            nn.Conv2d(narrow + middle, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, CURVATURE_CHANNELS, 1)
        )
        for head in (self.patch_head, self.head, self.detail_head):
            nn.init.zeros_(head.weight)
        self.usual = nn.Buffer(torch.tensor(USUAL)[:, None, None])
        self.steps = nn.Buffer(torch.tensor(STEPS)[:, None, None])

    def forward(
        self,
        images: Float[Tensor, "b 3 h w"],
        tokens: Real[Tensor, "b h/16 w/16 c"],
        levels: list[Float[Tensor, "b _ _ _"]],
        padding: Padding | None,
    ) -> tuple[Float[Tensor, "b 9 h/2 w/2"], Float[Tensor, "b 8 h/4 w/4"]]:
        """Return the channels of `SolidMaps`, and those of the curvature."""
        patches, coarse, middle, fine = levels
        features = self.enter(torch.cat([tokens.permute(0, 3, 1, 2).to(patches.dtype) * TOKEN_STEP, patches], 1))
        for block in self.blocks:
            features = block(features, padding)
        features = self.norm(features.permute(0, 2, 3, 1))
        with torch.autocast(features.device.type, enabled=False):  # bfloat16 would cut a room's depth into terraces
            rough = self.patch_head(features.float()).permute(0, 3, 1, 2)
        features = features.permute(0, 3, 1, 2)
        # The pyramid has learned to pass on the edges of parts. Those of other things come from the picture itself.
        colours = (4 * images - 2).to(middle.dtype).contiguous(memory_format=torch.channels_last)
        skipped = coarse, torch.cat([middle, functional.pixel_unshuffle(colours, 4)], 1)
        for up, skip, blend, level in zip(self.up, self.skip, self.blend, skipped, strict=True):
            features = blend((functional.pixel_shuffle(up(features), 2) + skip(level)).relu_(), padding)
            rough = doubled(rough, padding)
        details = self.head(padding.zeroed(features) if padding else features)
        details = functional.pixel_shuffle(details, 2) + self.detail_head(fine)
        maps = self.usual.addcmul(doubled(rough, padding) + details, self.steps)
        return maps.contiguous(), self.curvature_head(torch.cat([features, middle], 1)).float().contiguous()
