"""The curvature network: a second decoder of the backbone's tokens, for the true surface of anything in view."""

from typing import Any, NamedTuple

from jaxtyping import Float, Real
from torch import Tensor, nn

from volparts.cues.pyramid import Pyramid
from volparts.surfaces.curvature import NAMES

STRIDE = 4  # pixels of the picture to each of its maps'
STRONG = 0.25  # a curvature times a patch's radius, from which on the network tells little more


class Relief(NamedTuple):
    normals: Float[Tensor, "b 3 h/4 w/4"]  # relative to each pixel's ray
    curvatures: Float[Tensor, "b 2 h/4 w/4"]  # tanh of the least and the most, in units of STRONG
    labels: Float[Tensor, "b 6 h/4 w/4"]  # logits


class CurvatureNetwork(Pyramid):
    def __init__(self, channels: int, width: int, **made_by: Any) -> None:
        super().__init__(channels, width, steps=2)
        self.description = {"channels": channels, "width": width, **made_by}
        self.head = nn.Conv2d(self.widths[-1], 5 + len(NAMES), 1)

    def forward(self, images: Float[Tensor, "b 3 h w"], tokens: Real[Tensor, "b h/16 w/16 c"]) -> Relief:
        return Relief(*self.head(self.levels(images, tokens)[-1]).float().contiguous().tensor_split([3, 5], 1))
