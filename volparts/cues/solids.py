"""The branch of the cue network that sees every solid thing, primitive or not: where it is, how far and how thick."""

import torch
from jaxtyping import Float, Real
from torch import Tensor, nn
from torch.nn import functional

from volparts.common.devices import full_precision
from volparts.cues.backbone import TOKEN_STEP
from volparts.cues.maps import CHANNELS
from volparts.cues.padding import Padding, doubled
from volparts.cues.pyramid import Context, Convolution, Residual

BLOCKS = 4
CURVATURE_CHANNELS = [CHANNELS["curvatures"].vector, CHANNELS["surface_labels"].vector]
# The branch's maps: what each holds before training, and how much a unit of the network's output changes it.
OUTPUTS = {
    "solid": (0.0, 2.0),
    "outline": (-3.0, 2.0),
    "ground": (-1.0, 2.0),
    "wall": (-2.0, 2.0),
    "depth": (0.0, 0.1),
    "log_shape_spread": (-3.0, 0.5),
    "log_distance_spread": (-2.5, 0.5),
    "log_thickness": (-2.0, 0.5),
    "log_thickness_spread": (-0.5, 0.5),
}


class SolidsBranch(nn.Module):
    def __init__(self, channels: int, widths: tuple[int, ...], width: int) -> None:
        """It reads tokens of so many `channels`, and the four levels of the decoder's pyramid, of these `widths`."""
        super().__init__()
        patches, coarse, middle, fine = widths
        maps = len(OUTPUTS)
        narrow = width // 8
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
            nn.Conv2d(narrow + middle, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, sum(CURVATURE_CHANNELS), 1)
        )
        for head in (self.patch_head, self.head, self.detail_head):
            nn.init.zeros_(head.weight)
        usual, steps = zip(*OUTPUTS.values(), strict=True)
        self.usual = nn.Buffer(torch.tensor(usual)[:, None, None])
        self.steps = nn.Buffer(torch.tensor(steps)[:, None, None])

    def forward(
        self,
        images: Float[Tensor, "b 3 h w"],
        tokens: Real[Tensor, "b h/16 w/16 c"],
        levels: list[Float[Tensor, "b _ _ _"]],
        padding: Padding | None,
    ) -> dict[str, Float[Tensor, "b *vector y x"]]:
        """Return the solids' maps and the curvatures, by name."""
        patches, coarse, middle, fine = levels
        features = self.enter(torch.cat([tokens.permute(0, 3, 1, 2).to(patches.dtype) * TOKEN_STEP, patches], 1))
        for block in self.blocks:
            features = block(features, padding)
        features = self.norm(features.permute(0, 2, 3, 1))
        with full_precision(features.device):  # bfloat16 would cut a room's depth into terraces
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
        shape = self.curvature_head(torch.cat([features, middle], 1)).float().contiguous()
        curvatures, labels = shape.split(CURVATURE_CHANNELS, 1)
        outputs = dict(zip(OUTPUTS, maps.contiguous().unbind(1), strict=True))
        return outputs | {"curvatures": curvatures, "surface_labels": labels}
