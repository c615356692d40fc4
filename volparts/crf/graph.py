"""The face relational graph: which hypotheses compete, and which might be faces of one part."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.cues import Cues, sample
from volparts.faces import Hypotheses

COMPETING = 0.25  # share of the smaller face that two must have in common
NEAR = 2.5  # pixels between contours that run together
ADJACENT = 0.08  # share of either contour that must run along the other
JOINED = 0.2  # the least evidence of a crease between them
GROUPS_PER_FACE = 3  # pairs kept, and triples, for each hypothesis


class FaceGraph(NamedTuple):
    shared: Float[Tensor, "n n"]  # pixels in common
    conflicts: Bool[Tensor, "n n"]  # the selection edges
    gaps: Float[Tensor, "n n points"]  # pixels from each point of the first cycle to the second face
    # The groups of faces that could be a part: single faces, relational nodes, and linked relational nodes.
    groups: tuple[Int[Tensor, "n 1"], Int[Tensor, "p 2"], Int[Tensor, "t 3"]]
    links: Int[Tensor, "t 3"]  # the pairs within each triple, in the order of `itertools.combinations`; -1 if none
    promise: Float[Tensor, " n+p+t"]  # a fixed score, so that pruning does not depend on the weights

    def members(self) -> list[list[int]]:
        return [group for same_order in self.groups for group in same_order.tolist()]

    def face_totals(self, values: Float[Tensor, " n+p+t"]) -> Float[Tensor, " n"]:
        """For each face, the sum over the groups that hold it."""
        totals = values.new_zeros(len(self.conflicts))
        for groups, own in zip(self.groups, values.split([len(groups) for groups in self.groups]), strict=True):
            totals.index_add_(0, groups.flatten(), own.repeat_interleave(groups.shape[1]))
        return totals


def overlaps(masks: Bool[Tensor, "n h w"], others: Bool[Tensor, "m h w"]) -> Float[Tensor, "n m"]:
    """Pixels in common."""
    a, b = (np.packbits(stack.flatten(1).numpy(), axis=1) for stack in (masks, others))
    shared = np.zeros((len(a), len(b)), np.float32)
    for row, own in zip(shared, a, strict=True):
        covered = np.flatnonzero(own)  # a face is a small part of a crowded picture
        row[:] = np.bitwise_count(b.take(covered, 1) & own[covered]).sum(1)
    return torch.from_numpy(shared)


def build_graph(faces: Hypotheses, cues: Cues, largest_group: int = 3) -> FaceGraph:
    count, shared = len(faces.scores), overlaps(faces.masks, faces.masks)
    conflicts = shared > COMPETING * torch.minimum(shared.diagonal(), shared.diagonal()[:, None])
    gaps = _gaps(faces)
    along = (gaps < NEAR).float()
    adjacent = (torch.maximum(along.mean(2), along.mean(2).T) > ADJACENT) & ~conflicts
    # How far the stretch that two faces share is a crease, and not an occluding boundary.
    readings = sample(torch.stack([cues.boundary, cues.crease]), faces.cycles.detach()).float()
    sums = torch.einsum("cip,ijp->cij", readings + 0.02, along)
    boundary, crease = sums + sums.mT
    joined = (2 * crease / (boundary + crease + 1e-6)).clamp_max(1) * adjacent

    def promise(groups: Int[Tensor, "g k"]) -> Float[Tensor, " g"]:
        """A group is as strong as its weakest face, and as the link of its worst-linked one."""
        links = joined[groups[:, :, None], groups[:, None]].amax(2).amin(1) if groups.shape[1] > 1 else 1
        return faces.scores[groups].amin(1) * links

    def strongest(groups: Int[Tensor, "g k"]) -> Int[Tensor, "m k"]:
        most = GROUPS_PER_FACE * count * (groups.shape[1] <= largest_group)
        return groups[promise(groups).argsort(descending=True, stable=True)[:most]]

    pairs = strongest((joined > JOINED).triu().nonzero())
    pair_index = torch.full((count, count), -1)
    pair_index[pairs[:, 0], pairs[:, 1]] = torch.arange(len(pairs))
    linked = (pair_index >= 0) | (pair_index.T >= 0)
    chains = (linked[:, :, None] & linked[None] & ~conflicts[:, None]).nonzero()
    triples = strongest(chains.sort(1).values.unique(dim=0))
    links = torch.stack([pair_index[triples[:, a], triples[:, b]] for a, b in itertools.combinations(range(3), 2)], 1)
    groups = (torch.arange(count)[:, None], pairs, triples)
    return FaceGraph(shared, conflicts, gaps, groups, links, torch.cat([promise(same_order) for same_order in groups]))


def _gaps(faces: Hypotheses) -> Float[Tensor, "n n points"]:
    height, width = faces.masks.shape[1:]
    x, y = torch.view_as_real(faces.cycles.detach()).round().long().numpy().transpose(2, 0, 1)
    x, y = x.clip(0, width - 1), y.clip(0, height - 1)
    found = [cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)[y, x] for mask in faces.masks.numpy()]
    return torch.from_numpy(np.stack(found, 1))
