"""Faces as a camera sees them, whether rendered or found in a photo."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

POINTS = 64  # on a stored contour; an ASV resamples them to T
SAMPLES = 96
_QUANTILES = (np.arange(SAMPLES) + np.random.default_rng(0).random(SAMPLES)) / SAMPLES


class FaceViews(NamedTuple):
    """Positions are x + iy on the plane at depth 1."""

    contours: Complex[Tensor, "*n points"]
    interior: Complex[Tensor, "*n samples"]
    normals: Float[Tensor, "*n samples 3"]  # at the interior points

    def select(self, index: Any) -> "FaceViews":
        return FaceViews(*(field[index] for field in self))


def interior_samples(mask: Bool[np.ndarray, "h w"]) -> Int[np.ndarray, " samples"]:
    """Indices into the flattened picture, spread evenly over the mask."""
    inside = np.flatnonzero(mask)
    return inside[(_QUANTILES * len(inside)).astype(int)]
