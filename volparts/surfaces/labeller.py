"""The paper's CRF over superpixels, and its use on a photo."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from PIL import Image
from torch import Tensor, nn

from volparts.common.standardise import Standardise
from volparts.cues import FrontEnd
from volparts.geometry import Camera
from volparts.scene import Scene
from volparts.surfaces.curvature import NAMES
from volparts.surfaces.describer import Describer
from volparts.surfaces.features import FEATURES
from volparts.surfaces.fitted import fitted_shares
from volparts.surfaces.network import CurvatureNetwork
from volparts.surfaces.patches import Patches
from volparts.surfaces.propagation import PairwiseField
from volparts.surfaces.relief import RELIEF_FEATURES


class Labeller(nn.Module):
    def __init__(self, description: dict[str, Any], network: CurvatureNetwork | None = None) -> None:
        """`description` holds `features` (paper or cues), `relief`, `width` and `pairwise`, among its settings."""
        super().__init__()
        self.description = description
        self.standardise = Standardise(description["width"])
        self.describer = Describer(description, network)  # the network is stored apart, so it is no child module
        self.multiplied = FEATURES[description["features"]] + RELIEF_FEATURES * description["relief"]
        products = self.multiplied * (self.multiplied + 1) // 2  # 666 for the paper's 36
        self.linear = nn.Parameter(torch.zeros(description["width"], len(NAMES)))
        self.products = nn.Parameter(torch.zeros(products, len(NAMES)))
        self.bias = nn.Parameter(torch.zeros(len(NAMES)))
        self.pairs = nn.Parameter(torch.zeros(len(NAMES), len(NAMES)))
        self.balance = nn.Buffer(torch.zeros(len(NAMES)))

    def forward(self, features: Float[Tensor, "n width"], edges: Int[Tensor, "e 2"]) -> PairwiseField:
        values = 2 * (self.standardise(features) / 2).tanh()
        named = values[:, : self.multiplied]
        tokens = values[:, self.multiplied :]
        rows, columns = torch.tril_indices(self.multiplied, self.multiplied, device=values.device)
        # These factors set how hard the ridge bears on each kind of weight.
        unary = (named[:, rows] * named[:, columns] / 6) @ self.products + torch.cat(
            [3 * named, tokens / 4], 1
        ) @ self.linear
        return PairwiseField(unary + self.bias, (self.pairs + self.pairs.T) / 2 * self.description["pairwise"], edges)

    @property
    def uses_parts(self) -> bool:
        return any(self.description.get("part_weights", {}).values())

    @torch.no_grad()
    def probabilities(self, features: Float[Tensor, "n width"], edges: Int[Tensor, "e 2"]) -> Float[Tensor, "n 6"]:
        """Return the marginals, weighted towards the labels that were rare in training.

        They lie where the features do.
        """
        field = self(features.to(self.bias.device), edges.to(self.bias.device))
        scores = (field.marginals().clamp_min(1e-12).log() + self.balance).to(features.device)
        # The first features are the network's own log probabilities, which carry over better to real photos.
        return scores.lerp(features[:, : len(NAMES)], self.description.get("network_share", 0.0)).softmax(1)


class Labelled(NamedTuple):
    patches: Patches  # of the shrunk photo
    labels: UInt8[np.ndarray, " n"]

    def picture(self, size: tuple[int, int]) -> UInt8[np.ndarray, "h w"]:
        return np.asarray(cv2.resize(self.labels[self.patches.picture], size, interpolation=cv2.INTER_NEAREST_EXACT))


def label_photo(
    photo: Image.Image, camera: Camera, front_end: FrontEnd, labeller: Labeller, scene: Scene | None
) -> Labelled:
    """Label a photo's patches. `scene` holds the photo's parts, if the labeller uses them."""
    patches, features = labeller.describer.of_photo(photo, camera, front_end)
    scores = labeller.probabilities(features, torch.from_numpy(patches.edges())).log().numpy()
    if scene:
        scores += fitted_shares(scene, patches) * [labeller.description["part_weights"].get(name, 0) for name in NAMES]
    return Labelled(patches, scores.argmax(1).astype(np.uint8))
