"""The search for cycles of region boundaries. A cycle is the outline of a connected union of regions."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from volparts.aspects import POINTS
from volparts.faces.detector import FaceDetector
from volparts.faces.regions import Regions
from volparts.geometry.contours import as_complex, trace

SMALLEST_FACE = 30  # pixels
WEAKEST = 0.04  # a union with less support than this is not worth tracing
ROUNDS = 3
BEAM = 12


class Cycles(NamedTuple):
    unions: Bool[np.ndarray, "n r"]
    contours: Complex[Tensor, "n points"]
    scores: Float[np.ndarray, " n"]


def search_cycles(regions: Regions, detector: FaceDetector, budget: int) -> Cycles:
    """Trace at most `budget` cycles: the best of the merge tree, then edits of those that look most like faces."""
    count = len(regions.area)
    found = Cycles(np.zeros((0, count), bool), torch.zeros(0, POINTS, dtype=torch.cfloat), np.zeros(0))
    proposals = np.concatenate([np.eye(count, dtype=bool), regions.merges])
    edited = np.zeros(0, int)
    for allowance in (budget // 2, *[budget // (2 * ROUNDS)] * ROUNDS):
        unions, supports = _most_promising(regions, proposals, found.unions, allowance)
        if not len(unions):
            break
        contours = as_complex(torch.from_numpy(np.stack([trace(union[regions.picture], POINTS) for union in unions])))
        scores = supports * detector.plausibility(contours).numpy()
        found = Cycles(np.r_[found.unions, unions], torch.cat([found.contours, contours]), np.r_[found.scores, scores])
        ranked = np.argsort(-found.scores, kind="stable")
        beam = ranked[~np.isin(ranked, edited)][:BEAM]
        edited = np.r_[edited, beam]
        proposals = _edits(regions, found.unions[beam])
    return found


def support(regions: Regions, unions: Bool[np.ndarray, "n r"]) -> Float[np.ndarray, " n"]:
    """High for foreground with strong edges all round and none across."""
    inside = unions.astype(float)
    (outer_length, _), (outer_strength, inner_strength) = (
        (
            (inside @ matrix * ~unions).sum(1) + inside @ matrix.diagonal(),
            ((inside @ matrix - matrix.diagonal()) * inside).sum(1) / 2,
        )
        for matrix in (regions.length, regions.strength)
    )
    area = inside @ regions.area + 1e-9
    crossed = inner_strength / (outer_length + 1e-9)
    foreground = inside @ regions.foreground / area
    large = np.clip(area / (8 * SMALLEST_FACE), 0, 1) ** 0.25 * (area >= SMALLEST_FACE)
    return outer_strength / (outer_length + 1e-9) * foreground * large / (1 + 5 * crossed)


def _most_promising(
    regions: Regions, proposals: Bool[np.ndarray, "p r"], known: Bool[np.ndarray, "n r"], allowance: int
) -> tuple[Bool[np.ndarray, "m r"], Float[np.ndarray, " m"]]:
    supports, seen = support(regions, proposals), {union.tobytes() for union in known}
    chosen: list[int] = []
    for index in np.argsort(-supports, kind="stable"):
        if supports[index] < WEAKEST or len(chosen) == allowance:
            break
        if (key := proposals[index].tobytes()) not in seen:
            seen.add(key)
            chosen.append(index)
    return proposals[chosen], supports[chosen]


def _edits(regions: Regions, unions: Bool[np.ndarray, "n r"]) -> Bool[np.ndarray, "p r"]:
    """Each union with a neighbour added or a rim region taken away, if that changes it noticeably."""
    touching, edits = regions.length > 0, []
    for union in unions:
        rim = np.where(union, touching[~union].any(0), touching[union].any(0))
        for region in np.flatnonzero(rim & (regions.area > 0.04 * (union @ regions.area))):
            edit = union.copy()
            edit[region] ^= True
            if edit[region] or _connected(touching[edit][:, edit]):
                edits.append(edit)
    return np.array(edits, bool).reshape(-1, len(touching))


def _connected(touching: Bool[np.ndarray, "r r"]) -> bool:
    reached = np.arange(len(touching)) == 0
    while (grown := reached | touching[reached].any(0)).sum() > reached.sum():
        reached = grown
    return bool(reached.any() and reached.all())
