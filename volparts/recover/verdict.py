"""The final probabilities of a place's readings: the CRF's, corrected by how well each refined solid fits.

An ASV takes a partly hidden face at face value and the fit does not, so the fit settles many of the CRF's doubts.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.recover.choice import Choice
from volparts.scene import Part, Reading

# The weights of `verdict_features` that give back the CRF's own probabilities.
UNCORRECTED = (1.0, -1.0, *[0.0] * 7)


class Contender(NamedTuple):
    choice: Choice
    part: Part
    cost: float  # of the fit
    area: float  # of its faces, in pixels
    covered: float  # the share of their cycles that is hidden or cut off
    comparable: bool  # a guessed focal length can favour the wrong volume, such as a cone for a far cylinder


def verdict_features(place: list[Contender]) -> Float[Tensor, "c 9"]:
    rows = [(c.choice.probability, c.cost, c.area, c.covered) for c in place]
    probability, cost, area, covered = torch.tensor(rows).T
    empty, ones = (1 - probability.sum()).clamp_min(1e-3), torch.ones_like(cost)

    def behind(best: Tensor) -> Float[Tensor, " c"]:
        return ((cost + 5) / (best + 5)).log() * place[0].comparable  # a rough object fits no volume well

    # Fewer faces are easier to fit, so a cost says most beside those of the same faces.
    peers = torch.tensor([min(c.cost for c in place if c.choice.faces == own.choice.faces) for own in place])
    columns = [probability.log(), empty.log() * ones, behind(cost.min()), cost.min() / 10 * ones]
    return torch.stack([*columns, (area / 2000).log(), covered, ones, behind(peers), (area / area.max()).log()], 1)


def log_probabilities(features: Float[Tensor, "c 9"], weights: Float[Tensor, " 9"]) -> Float[Tensor, " c+1"]:
    """Of each contender, and last of none being right."""
    return torch.nn.functional.pad(features @ weights, (0, 1)).log_softmax(0)


def settle(place: list[Contender], weights: tuple[float, ...]) -> Contender:
    """The winner, whose part gets its probability and its runners-up."""
    probabilities = log_probabilities(verdict_features(place), torch.tensor(weights))[:-1].exp().tolist()
    (probability, winner), *others = sorted(zip(probabilities, place, strict=True), key=lambda pair: -pair[0])
    winner.part.probability = probability
    winner.part.runners_up = [Reading(other.part.volume, p) for p, other in others]
    return winner
