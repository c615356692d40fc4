"""Which labelings of a scene's graph count as right. No hypothesis equals a true face, so several do."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.crf import FaceGraph
from volparts.data.synthetic import PartPixels
from volparts.experiments.evaluation.true_faces import is_clear, mask_iou, true_faces
from volparts.faces import Cycles
from volparts.vocabulary import Labels, visible_surfaces

SAME_FACE = 0.55  # IoU from which a hypothesis may stand for a true face
SAME_SILHOUETTE = 0.8  # or, where creases went unseen, for a whole part
# A candidate's quality is the share of its part that it covers, weighted by IoU.
POOR = 0.4
GOOD = 0.6
NEARLY_AS_GOOD = 0.08


class Truth(NamedTuple):
    explains: Int[Tensor, "groups labels"]  # the part that each candidate is right for, or -1
    optional: Bool[Tensor, " parts"]  # borderline, so that leaving it out is right too
    survival: Float[Tensor, "3"]  # clear parts: how many, with a good candidate, and with one after pruning


def match_truth(
    parts: Sequence[PartPixels], faces: Cycles, graph: FaceGraph, labels: Labels, largest: int = 3
) -> Truth:
    members = graph.members()
    explains = torch.full((len(members), max(map(len, labels.by_order))), -1)
    blocked = torch.zeros(len(faces.scores), dtype=torch.bool)
    possible = _possible(graph, labels)
    optional: list[bool] = []
    survival = torch.zeros(3)
    for part, quality in zip(parts, _qualities(parts, faces, members, labels, largest), strict=True):
        clear = is_clear(part)
        before = quality.max()
        # The likelihood multiplies over parts, which is exact only if their candidates never conflict.
        quality *= possible & (_holds(members, blocked) == 0)[:, None]
        right = (quality >= POOR) & (quality >= quality.max() - NEARLY_AS_GOOD)
        explains[right] = len(optional)
        used = [face for group in right.any(1).nonzero()[:, 0] for face in members[group]]
        blocked |= torch.from_numpy(graph.conflicts[used].any(0))
        optional.append(not clear or bool(quality.max() < GOOD))
        survival += clear * torch.tensor([True, before >= GOOD, quality.max() >= GOOD])
    return Truth(explains, torch.tensor(optional, dtype=torch.bool), survival)


def _possible(graph: FaceGraph, labels: Labels) -> Bool[Tensor, "groups labels"]:
    """Mark the candidates that pruning kept, but no triple whose label needs a pair that the graph lacks."""
    possible = torch.from_numpy(graph.circuit.kept)[:, None].repeat(1, max(map(len, labels.by_order)))
    for pairs, slots in zip(torch.from_numpy(graph.links).T, itertools.combinations(range(3), 2), strict=True):
        needed = torch.tensor(labels.restricted(3, slots)) >= 0
        possible[len(possible) - len(pairs) :, : len(needed)] &= (pairs >= 0)[:, None] | ~needed
    return possible


def _holds(members: list[list[int]], marked: Bool[Tensor, " n"]) -> Int[Tensor, " groups"]:
    flags = marked.tolist()
    return torch.tensor([sum(flags[face] for face in group) for group in members])


def _qualities(
    parts: Sequence[PartPixels], faces: Cycles, members: list[list[int]], labels: Labels, largest: int
) -> Float[Tensor, "parts groups labels"]:
    qualities = torch.zeros(len(parts), len(members), max(map(len, labels.by_order)))
    truth = true_faces(parts)
    masks = torch.from_numpy(faces.masks)
    if not len(truth.part):
        return qualities
    ious, nearest = (values.tolist() for values in mask_iou(masks, truth.masks).max(1))
    silhouettes = torch.stack([torch.from_numpy(part.visible) for part in parts])
    # A part may show more faces than a candidate can hold, so the largest that fit count as the whole.
    areas = truth.masks.sum((1, 2))
    surplus = torch.stack([areas[truth.part == part].sort().values[:-largest].sum() for part in range(len(parts))])
    shares = (areas / (silhouettes.sum((1, 2)) - surplus)[truth.part]).tolist()
    aspects = [tuple(visible_surfaces(p.surfaces, len(p.volume.surfaces)).nonzero()[0].tolist()) for p in parts]

    for face, part in (mask_iou(masks, silhouettes) >= SAME_SILHOUETTE).nonzero().tolist():
        qualities[part, face, labels.of_volume(parts[part].volume, 1)] = GOOD + 0.02
    for index, group in enumerate(members):
        matched = [nearest[face] for face in group]
        owners = set(truth.part[matched].tolist())
        if len(owners) == 1 and len(set(matched)) == len(group) and min(ious[face] for face in group) >= SAME_FACE:
            part = owners.pop()
            if parts[part].named:
                right = labels.matching(parts[part].volume, aspects[part], tuple(truth.surface[matched].tolist()))
            else:
                right = labels.of_volume(parts[part].volume, len(group))
            quality = sum(ious[face] * shares[nearest[face]] for face in group)
            qualities[part, index, right] = qualities[part, index, right].clamp_min(quality)
    return qualities
