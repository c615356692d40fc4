"""From a photo to its patches and their features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor

from volparts.cues import Cues, FrontEnd, View, working_view
from volparts.geometry import Camera
from volparts.surfaces.features import cue_features, paper_features
from volparts.surfaces.network import CurvatureNetwork
from volparts.surfaces.patches import Patches
from volparts.surfaces.relief import relief_features

LARGEST = 640  # a photo with a longer side is shrunk to this, so that a patch still covers enough surface to curve
SMALLEST_SIDE = 160  # of the cue network's picture


def shrunk(photo: Image.Image, camera: Camera) -> tuple[Image.Image, Camera]:
    """Shrink a photo and its camera to LARGEST.

    Labels belong to the photo's own pixels, so lens distortion is left in.
    """
    zoom = min(LARGEST / max(photo.size), 1)
    size = max(round(photo.width * zoom), 1), max(round(photo.height * zoom), 1)
    return photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=3), Camera(camera.resized(size).K, size)


def viewing_side(size: tuple[int, int], most: int) -> float:
    return float(np.clip(np.sqrt(np.prod(size)), SMALLEST_SIDE, most))


@dataclass
class Describer:
    """Cuts a picture into patches, and gives their features."""

    settings: dict[str, Any]  # holds `superpixels`, `features`, `relief` and `side`
    network: CurvatureNetwork | None = None  # that gives the relief in place of the cues

    def of_photo(
        self, photo: Image.Image, camera: Camera, front_end: FrontEnd, grid: int = 0
    ) -> tuple[Patches, Float[Tensor, "n width"]]:
        """Return a photo's patches and their features. The patches belong to the shrunk photo."""
        small, camera = shrunk(photo, camera)
        view = working_view(small, camera, viewing_side(small.size, self.settings["side"]))
        return self.of_view(np.asarray(small), view, cache(lambda: front_end([view])[0]), grid)

    def of_view(
        self, image: UInt8[np.ndarray, "h w 3"], view: View, cues: Callable[[], Cues], grid: int = 0
    ) -> tuple[Patches, Float[Tensor, "n width"]]:
        """Return a picture's patches and their features. The paper's own model never asks for the cues."""
        if self.settings["superpixels"] == "colour":
            patches = Patches.by_colour(image)
        else:
            patches = Patches.by_edges(cues().edges(), (image.shape[1], image.shape[0]), grid)
        if self.settings["features"] == "paper":
            return patches, torch.from_numpy(paper_features(image, patches)).float()
        columns = [cue_features(view, cues(), patches)]
        if self.settings["relief"]:
            columns.insert(0, relief_features(self.network(view, cues()) if self.network else cues(), patches))
        return patches, torch.from_numpy(np.concatenate(columns, 1)).float()
