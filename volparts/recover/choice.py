"""The places that the CRF believes to hold a part, and its readings of each.

Near-duplicate candidates split a part's probability, so they are summed.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.aspects import Label, Labels
from volparts.crf import FaceGraph
from volparts.crf.graph import COMPETING

SAME_PLACE = 0.5  # IoU above which two candidates are readings of one part, and so exclude each other
NEGLIGIBLE = 0.001


class Choice(NamedTuple):
    faces: list[int]
    label: Label
    probability: float  # of this volume in this place


def choose_places(
    marginals: Float[Tensor, "groups labels"],
    best: Bool[Tensor, "groups labels"],
    graph: FaceGraph,
    labels: Labels,
    threshold: float,
) -> list[list[Choice]]:
    """For each place that is occupied with probability `threshold`, a choice for each volume, the most probable first.

    Places are taken from the `best` labeling, then from what it leaves free.
    """
    members = graph.members()
    groups, label_indices = (marginals > NEGLIGIBLE).nonzero().T.tolist()
    if not groups:
        return []
    probability = marginals[groups, label_indices]
    candidates = [(members[g], labels.of_order(len(members[g]))[i]) for g, i in zip(groups, label_indices, strict=True)]
    names = list(labels.vocabulary)
    volumes = torch.tensor([names.index(label.volume) for _, label in candidates])
    by_volume = probability[:, None] * torch.nn.functional.one_hot(volumes, len(names))
    same_place, clashing = _places([group for group, _ in candidates], graph)

    places, taken = [], torch.zeros(len(groups), dtype=torch.bool)
    for seed in (probability + best[groups, label_indices]).argsort(descending=True).tolist():
        if taken[seed]:
            continue
        here = by_volume * same_place[seed, :, None]
        totals, ranking = (here.sum(0) / here.sum().clamp_min(1)).sort(descending=True)
        winners = here.argmax(0)[ranking].tolist()
        if totals.sum() >= threshold and not taken[winners[0]]:
            taken |= clashing[winners[0]] | same_place[seed]
            readings = zip((candidates[winner] for winner in winners), totals.tolist(), strict=True)
            places.append([Choice(group, label, total) for (group, label), total in readings if total > 0])
    return places


def _places(groups: list[list[int]], graph: FaceGraph) -> tuple[Bool[Tensor, "c c"], Bool[Tensor, "c c"]]:
    uses: Float[Tensor, "c n"] = torch.zeros(len(groups), len(graph.shared))
    for row, group in enumerate(groups):
        uses[row, group] = 1
    shared = uses @ graph.shared @ uses.T
    own, other = shared.diagonal(), shared.diagonal()[:, None]
    return shared > SAME_PLACE * (own + other - shared), shared > COMPETING * torch.minimum(own, other)
