"""The small trained network that turns the backbone's tokens and the picture into cue maps."""

from collections.abc import Sequence

from jaxtyping import Float, Real
from torch import Tensor, nn
from torch.nn import functional

from volparts.cues.padding import Padding, doubled
from volparts.cues.pyramid import Context, Pyramid
from volparts.cues.solids import SolidsBranch

RARE = 3.0  # taken off the logits of maps that are mostly empty, so that training starts near the truth
Outputs = dict[str, Float[Tensor, "b *vector y x"]]


class Decoder(Pyramid):
    """It returns its maps under the names of `Cues`, but for these differences.

    - Probabilities are logits, and of the parts' maps only `boundary` and `crease` have the picture's full size.
    - Normals are relative to their pixel's ray, which needs no camera.
    - Each patch has an opinion of `up`, relative to its ray too, and of `log_focal`, the log of the focal length over
      the root of the picture's area. `log_up_spread` and `log_focal_spread` say how far each may be out.
    """

    def __init__(self, channels: int, width: int, traits: Sequence[str], solids_width: int) -> None:
        """A decoder with no `traits` gives no perspective either, and one with no `solids_width` no solids."""
        super().__init__(channels, width, steps=3)
        *_, middle, fine = self.widths
        self.traits = tuple(traits)
        self.edge_head = nn.Conv2d(fine, 8, 3, padding=1)
        self.area_head = nn.Conv2d(middle, 8, 1)
        self.detail_head = nn.Conv2d(fine, 8, 1)
        if traits:
            self.trunk.extend([Context(width), Context(width)])
            self.trait_head = nn.Conv2d(middle, len(traits), 1)
            self.patch_trait_head = nn.Conv2d(width, len(traits), 1)
            self.perspective_head = nn.Conv2d(width, 6, 1)
        self.solids = SolidsBranch(channels, self.widths, solids_width) if solids_width else None

    def forward(
        self, images: Float[Tensor, "b 3 h w"], tokens: Real[Tensor, "b h/16 w/16 c"], padding: Padding | None = None
    ) -> Outputs:
        levels = self.levels(images, tokens, padding)
        patches, _, middle, fine = levels
        outputs = self.solids(images, tokens, levels, padding) if self.solids else {}
        outputs |= self._part_maps(middle, fine, padding)
        if self.traits:
            outputs |= self._scene_maps(patches, middle, padding)
        return outputs

    def start_from(self, earlier: "Decoder") -> bool:
        """Take another decoder's weights, and say whether it had them all. Those that it lacks stay as they are."""
        weights = self.state_dict()
        for name, values in earlier.state_dict().items():
            if "trait_head" not in name:
                weights[name].copy_(values)
                continue
            for trait in set(self.traits) & set(earlier.traits):
                weights[name][self.traits.index(trait)] = values[earlier.traits.index(trait)]
        return weights.keys() == earlier.state_dict().keys() and set(self.traits) <= set(earlier.traits)

    def _part_maps(
        self, middle: Float[Tensor, "b _ h/4 w/4"], fine: Float[Tensor, "b _ h/2 w/2"], padding: Padding | None
    ) -> Outputs:
        areas = (doubled(self.area_head(middle).float(), padding) + self.detail_head(fine)).contiguous()
        edges = self.edge_head(padding.zeroed(fine) if padding else fine)
        edges = functional.pixel_shuffle(edges, 2).float().contiguous() - RARE
        return {
            "boundary": edges[:, 0],
            "crease": edges[:, 1],
            "foreground": areas[:, 0],
            "hidden": areas[:, 1] - RARE,
            "normals": areas[:, 2:5],
            "surface_normals": areas[:, 5:],
        }

    def _scene_maps(
        self, patches: Float[Tensor, "b _ h/16 w/16"], middle: Float[Tensor, "b _ h/4 w/4"], padding: Padding | None
    ) -> Outputs:
        patches = functional.layer_norm(patches.permute(0, 2, 3, 1), patches.shape[1:2]).permute(0, 3, 1, 2) / 4
        coarse = doubled(doubled(self.patch_trait_head(patches).float(), padding), padding)
        traits = coarse + self.trait_head(middle)
        perspective = self.perspective_head(patches).float()
        return {
            **dict(zip(self.traits, traits.unbind(1), strict=True)),
            "up": perspective[:, :3],
            "log_up_spread": perspective[:, 3],
            "log_focal": perspective[:, 4],
            "log_focal_spread": perspective[:, 5],
        }
