"""Deciding which parts to report. Near-duplicate candidates split a part's probability, so they are summed."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.aspects import Label, Labels
from volparts.crf import FaceGraph, Labelings
from volparts.crf.graph import COMPETING, overlaps
from volparts.faces import Hypotheses
from volparts.scene import Reading

SAME_PLACE = 0.5  # IoU above which two candidates are readings of one part, and so exclude each other
NEGLIGIBLE = 0.002


class Choice(NamedTuple):
    faces: list[int]
    label: Label
    probability: float  # of this volume in this place
    runners_up: list[Reading]


def choose_parts(
    labelings: Labelings, faces: Hypotheses, graph: FaceGraph, labels: Labels, threshold: float
) -> list[Choice]:
    """The most probable first. Places are taken from the best labeling, then from what it leaves free."""
    marginals, members = labelings.marginals(), graph.members()
    groups, label_indices = (marginals > NEGLIGIBLE).nonzero().T.tolist()
    if not groups:
        return []
    probability = marginals[groups, label_indices]
    candidates = [(members[g], labels.of_order(len(members[g]))[i]) for g, i in zip(groups, label_indices, strict=True)]
    names = list(labels.vocabulary)
    volumes = torch.tensor([names.index(label.volume) for _, label in candidates])
    same_place, clashing = _places([group for group, _ in candidates], faces)
    by_volume = same_place.float() @ (probability[:, None] * torch.nn.functional.one_hot(volumes, len(names)))

    best = set(labelings.best())
    in_best = torch.tensor([candidate in best for candidate in zip(groups, label_indices, strict=True)])
    choices, taken = [], torch.zeros(len(groups), dtype=torch.bool)
    for seed in (probability + in_best).argsort(descending=True).tolist():
        totals, ranking = by_volume[seed].clamp_max(1).sort(descending=True)
        winner = int((probability * same_place[seed] * (volumes == ranking[0])).argmax())
        if totals[0] >= threshold and not taken[seed] and not taken[winner]:
            taken |= clashing[winner] | same_place[seed]
            others = [
                Reading(names[v], p)
                for v, p in zip(ranking[1:].tolist(), totals[1:].tolist(), strict=True)
                if p >= 0.01
            ]
            choices.append(Choice(*candidates[winner], float(totals[0]), others))
    return sorted(choices, key=lambda choice: -choice.probability)


def _places(groups: list[list[int]], faces: Hypotheses) -> tuple[Bool[Tensor, "c c"], Bool[Tensor, "c c"]]:
    uses: Float[Tensor, "c n"] = torch.zeros(len(groups), len(faces.scores))
    for row, group in enumerate(groups):
        uses[row, group] = 1
    shared = uses @ overlaps(faces.masks, faces.masks) @ uses.T
    own, other = shared.diagonal(), shared.diagonal()[:, None]
    return shared > SAME_PLACE * (own + other - shared), shared > COMPETING * torch.minimum(own, other)
