"""The paper's CRF over superpixels, and its use on a photo."""

from collections.abc import Callable
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from PIL import Image
from torch import Tensor, nn

from volparts.cues import Cues, FrontEnd, View, working_view
from volparts.geometry import Camera
from volparts.standardise import Standardise
from volparts.surfaces.curvature import NAMES
from volparts.surfaces.features import FEATURES, cue_features, paper_features
from volparts.surfaces.patches import Patches
from volparts.surfaces.propagation import PairwiseField

LARGEST = 640  # a photo with a longer side is shrunk to this, so that a patch still covers enough surface to curve
SMALLEST_SIDE = 160  # of the cue network's picture


class Labeller(nn.Module):
    def __init__(self, description: dict[str, Any]) -> None:
        """`description` holds `features` (paper or cues), their `width` and `pairwise`, among its training settings."""
        super().__init__()
        self.description, self.standardise = description, Standardise(description["width"])
        self.multiplied = count = FEATURES[description["features"]]
        self.linear = nn.Parameter(torch.zeros(description["width"], len(NAMES)))
        self.products = nn.Parameter(torch.zeros(count * (count + 1) // 2, len(NAMES)))  # 666 for the paper's 36
        self.bias, self.pairs = nn.Parameter(torch.zeros(len(NAMES))), nn.Parameter(torch.zeros(len(NAMES), len(NAMES)))
        self.register_buffer("balance", torch.zeros(len(NAMES)))

    def forward(self, features: Float[Tensor, "n width"], edges: Int[Tensor, "e 2"]) -> PairwiseField:
        values = 2 * (self.standardise(features) / 2).tanh()
        own, tokens = values[:, : self.multiplied], values[:, self.multiplied :]
        rows, columns = torch.tril_indices(self.multiplied, self.multiplied, device=values.device)
        # These factors set how hard the ridge bears on each kind of weight.
        unary = (own[:, rows] * own[:, columns] / 6) @ self.products + torch.cat([3 * own, tokens / 4], 1) @ self.linear
        return PairwiseField(unary + self.bias, (self.pairs + self.pairs.T) / 2 * self.description["pairwise"], edges)

    @torch.no_grad()
    def probabilities(self, features: Float[Tensor, "n width"], edges: Int[Tensor, "e 2"]) -> Float[Tensor, "n 6"]:
        """Marginals, weighted towards the labels that were rare in training."""
        return (self(features, edges).marginals().log() + self.balance).softmax(1)


def patches_and_features(
    photo: Image.Image, camera: Camera, front_end: FrontEnd, settings: dict[str, Any]
) -> tuple[Patches, Float[Tensor, "n width"]]:
    """The patches belong to the photo shrunk to LARGEST. `settings` holds `superpixels`, `features` and `side`."""
    zoom = min(LARGEST / max(photo.size), 1)
    size = max(round(photo.width * zoom), 1), max(round(photo.height * zoom), 1)
    small = photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
    # Labels belong to the photo's own pixels, so lens distortion is left in.
    view = working_view(
        small, Camera(camera.resized(size).K, size), np.clip(np.sqrt(np.prod(size)), SMALLEST_SIDE, settings["side"])
    )
    return _describe(np.asarray(small), view, cache(lambda: front_end([view])[0]), settings)


def _describe(
    image: UInt8[np.ndarray, "h w 3"], view: View, cues: Callable[[], Cues], settings: dict[str, Any]
) -> tuple[Patches, Float[Tensor, "n width"]]:
    """The paper's own model never asks for the cues."""
    size = image.shape[1], image.shape[0]
    patches = (
        Patches.by_colour(image)
        if settings["superpixels"] == "colour"
        else Patches.by_edges(cues().edges.numpy(), size)
    )
    features = (
        paper_features(image, patches) if settings["features"] == "paper" else cue_features(view, cues(), patches)
    )
    return patches, torch.from_numpy(features).float()


def label_photo(
    photo: Image.Image, camera: Camera, front_end: FrontEnd, labeller: Labeller
) -> UInt8[np.ndarray, "h w"]:
    patches, features = patches_and_features(photo, camera, front_end, labeller.description)
    labels = labeller.probabilities(features, torch.from_numpy(patches.edges())).argmax(1).byte().numpy()
    return np.asarray(cv2.resize(labels[patches.picture], photo.size, interpolation=cv2.INTER_NEAREST_EXACT))


def with_surfaces(view: View, cues: Cues, labeller: Labeller) -> Cues:
    """The cues of a working picture, with the probabilities of its surface labels."""
    patches, features = _describe(view.image, view, lambda: cues, labeller.description)
    probabilities = labeller.probabilities(features, torch.from_numpy(patches.edges()))
    return cues._replace(surfaces=probabilities.T[:, torch.from_numpy(patches.picture.astype(int))])
