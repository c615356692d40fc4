"""Faces as a camera sees them, whether rendered or found in a photo."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

POINTS = 64  # on a stored contour; an ASV resamples them to T
SAMPLES = 96
_QUANTILES = torch.from_numpy(np.arange(SAMPLES) + np.random.default_rng(0).random(SAMPLES)).float() / SAMPLES


class FaceViews(NamedTuple):
    """Positions are x + iy on the plane at depth 1."""

    contours: Complex[Tensor, "*n points"]
    interior: Complex[Tensor, "*n samples"]
    normals: Float[Tensor, "*n samples 3"]  # at the interior points

    @classmethod
    def cat(cls, batches: Sequence["FaceViews"]) -> "FaceViews":
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def select(self, index: Any) -> "FaceViews":
        return FaceViews(*(field[index] for field in self))


def interior_samples(masks: Bool[Tensor, "n h w"]) -> Int[Tensor, "n samples"]:
    """Indices into the flattened picture, spread evenly over each mask."""
    reached = masks.flatten(1).cumsum(1, dtype=torch.int32)
    return torch.searchsorted(reached, (_QUANTILES.to(masks.device) * reached[:, -1:]).int(), right=True)
