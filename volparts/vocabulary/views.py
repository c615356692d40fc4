"""Faces as a camera sees them, whether rendered or found in a photo."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

POINTS = 64  # on a stored contour; an ASV resamples them to T
SAMPLES = 96
QUANTILES = np.float32(np.arange(SAMPLES) + np.random.default_rng(0).random(SAMPLES)) / SAMPLES  # of a face's pixels


class FaceViews(NamedTuple):
    """Positions are x + iy on the plane at depth 1."""

    contours: Complex[Tensor, "*n points"]
    interior: Complex[Tensor, "*n samples"]
    normals: Float[Tensor, "*n samples 3"]  # at the interior points


def interior_samples(masks: Bool[Tensor, "n h w"]) -> Int[Tensor, "n samples"]:
    """Return indices into the flattened picture, spread evenly over each mask."""
    reached = masks.flatten(1).cumsum(1, dtype=torch.int32)
    return torch.searchsorted(
        reached, (torch.from_numpy(QUANTILES).to(masks.device) * reached[:, -1:]).int(), right=True
    )
