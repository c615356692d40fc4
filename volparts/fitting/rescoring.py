"""The final probabilities of each detection's volumes: the CRF's, corrected by how well each refined primitive fits.

An ASV takes a partly hidden face at face value and the fit does not, so the fit settles many of the CRF's doubts.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional


class Weights(NamedTuple):
    """Of a logistic model. The defaults give back the CRF's own probabilities."""

    log_probability: float = 1.0
    log_probability_of_none: float = -1.0
    cost_over_best: float = 0.0
    best_cost: float = 0.0
    log_area: float = 0.0
    occluded: float = 0.0
    bias: float = 0.0
    cost_over_best_on_same_faces: float = 0.0
    log_area_over_largest: float = 0.0


class Rivals(NamedTuple):
    """The fitted candidates of each of d detections, padded to one number."""

    valid: Bool[Tensor, "d c"]
    probability: Float[Tensor, "d c"]  # the CRF's
    cost: Float[Tensor, "d c"]
    area: Float[Tensor, "d c"]  # of the faces, in pixels
    occluded: Float[Tensor, "d c"]  # the share of their cycles
    faces: Int[Tensor, "d c"]  # equal where the faces are
    guessed: Bool[
        Tensor, "d c"
    ]  # a guessed focal length can favour the wrong volume, such as a cone for a far cylinder

    def features(self) -> Float[Tensor, "d c 9"]:
        """Stack the features in the order of `Weights`."""
        valid, probability, cost, area, occluded, faces, guessed = self

        def behind(rivals: Bool[Tensor, "d #c c"]) -> tuple[Tensor, Tensor]:
            best = torch.where(rivals, cost[:, None], torch.inf).amin(2)
            return best, ((cost + 5) / (best + 5)).log() * ~guessed  # a rough object fits no volume well

        best, over_best = behind(valid[:, None])
        features = {
            "log_probability": probability.log(),
            "log_probability_of_none": (1 - (probability * valid).sum(1, keepdim=True)).clamp_min(1e-3).log(),
            "cost_over_best": over_best,
            "best_cost": best / 10,
            "log_area": (area / 2000).log(),
            "occluded": occluded,
            "bias": torch.ones_like(cost),
            # Fewer faces are easier to fit, so a cost says most beside those of the same faces.
            "cost_over_best_on_same_faces": behind(valid[:, None] & (faces[:, None] == faces[..., None]))[1],
            "log_area_over_largest": (area / (area * valid).amax(1, keepdim=True)).log(),
        }
        return torch.stack([features[name].expand_as(cost) for name in Weights._fields], 2)


def log_probabilities(
    features: Float[Tensor, "d c 9"], valid: Bool[Tensor, "d c"], weights: Float[Tensor, " 9"]
) -> Float[Tensor, "d c+1"]:
    """Return the log probability of each candidate, and last of none being right."""
    return functional.pad((features @ weights).masked_fill(~valid, -torch.inf), (0, 1)).log_softmax(1)
