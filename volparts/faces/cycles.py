"""The search for cycles of region boundaries. A cycle is the outline of a connected union of regions."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from volparts.common.host import compiled, first_component, in_threads, starts, to_device
from volparts.config.settings import FaceSearch
from volparts.faces.detector import FaceDetector
from volparts.faces.regions import Regions
from volparts.geometry.regions import AREA, region_table
from volparts.geometry.tracing import trace_mask, trace_unions
from volparts.vocabulary import POINTS

SMALLEST_FACE = 30  # pixels


class Cycles(NamedTuple):
    """Those of one picture."""

    picture: Int[np.ndarray, "h w"]  # of its regions
    unions: Bool[np.ndarray, "n r"]
    points: Complex[np.ndarray, "n points"]
    scores: Float[np.ndarray, " n"]

    @classmethod
    def of_masks(cls, masks: Bool[np.ndarray, "n h w"], score: float = 1.0) -> "Cycles":
        """Make the cycles of faces that are given, such as a rendered scene's true ones."""
        none = cls.none(np.zeros(masks.shape[1:], np.int32))
        each = (
            cls(mask.astype(np.int32), np.array([[False, True]]), trace_mask(mask, POINTS)[None], np.array([score]))
            for mask in masks
        )
        return reduce(cls.joined, each, none)

    @classmethod
    def none(cls, picture: Int[np.ndarray, "h w"]) -> "Cycles":
        return cls(picture, np.zeros((0, picture.max() + 1), bool), np.zeros((0, POINTS), np.complex64), np.zeros(0))

    def joined(self, others: "Cycles") -> "Cycles":
        """Join two sets, on the regions into which their pictures cut each other."""
        both = self.picture * others.unions.shape[1] + others.picture
        used = np.bincount(both.ravel()) > 0
        mine, other = np.divmod(np.flatnonzero(used), others.unions.shape[1])
        unions = np.r_[self.unions[:, mine], others.unions[:, other]]
        return Cycles(
            used.cumsum(dtype=np.int32)[both] - 1,
            unions,
            np.r_[self.points, others.points],
            np.r_[self.scores, others.scores],
        )

    def select(self, index: Any) -> "Cycles":
        return Cycles(self.picture, self.unions[index], self.points[index], self.scores[index])

    @property
    def masks(self) -> Bool[np.ndarray, "n h w"]:
        """The true areas, holes left out."""
        return self.unions.take(self.picture, 1)

    def areas_within(self, mask: Bool[np.ndarray, "h w"]) -> Float[np.ndarray, " n"]:
        return self.unions @ np.bincount(self.picture[mask], minlength=self.unions.shape[1]).astype(float)

    def overlaps(self) -> Float[np.ndarray, "n n"]:
        """Count the pixels that each two have in common."""
        return (self.unions * region_table(self.picture, self.unions.shape[1])[:, AREA].astype(float)) @ self.unions.T


def search_cycles(pictures: Sequence[Regions], detector: FaceDetector, budget: int, search: FaceSearch) -> list[Cycles]:
    """Trace at most `budget` cycles in each picture: the best of the merge tree, then edits of the most face-like.

    Each round traces on the host, and then classifies the cycles of all pictures together on the device.
    """
    found = [Cycles.none(regions.picture) for regions in pictures]
    edited = [np.zeros(0, int)] * len(pictures)
    for allowance in (budget // 2, *[budget // (2 * search.rounds)] * search.rounds):
        ranked = [np.argsort(-cycles.scores, kind="stable") for cycles in found]
        beams = [order[~np.isin(order, done)][: search.beam] for order, done in zip(ranked, edited, strict=True)]
        edited = [np.r_[pair] for pair in zip(edited, beams, strict=True)]
        fresh = in_threads(partial(_propose, allowance, search.weakest), pictures, found, beams)
        if not len(points := np.concatenate([cycles.points for cycles in fresh])):
            break
        plausibility = detector.plausibility(to_device(points, detector.means.device)).numpy(force=True)
        factors = np.split(plausibility, starts([cycles.scores for cycles in fresh])[1:-1])
        found = [
            Cycles(
                old.picture,
                np.r_[old.unions, new.unions],
                np.r_[old.points, new.points],
                np.r_[old.scores, new.scores * factor],
            )
            for old, new, factor in zip(found, fresh, factors, strict=True)
        ]
    return found


def distinct(cycles: Cycles, regions: Regions, most: int, search: FaceSearch) -> Cycles:
    """Sort cycles best first, without near-duplicates, and with no place so crowded that it starves the others."""
    areas = cycles.unions * regions.area
    shared = areas @ cycles.unions.T
    same = shared / (shared.diagonal() + shared.diagonal()[:, None] - shared) > search.duplicate
    return cycles.select(_suppress(np.argsort(-cycles.scores, kind="stable"), same, areas, search.most_rivals)[:most])


@compiled
def _suppress(order: np.ndarray, same: np.ndarray, areas: np.ndarray, most_rivals: int) -> np.ndarray:
    kept = np.zeros_like(order)
    count = 0
    rivals = np.zeros(areas.shape[1])
    for index in order:
        crowding = 0.0
        duplicate = False
        for region in range(len(rivals)):
            crowding += areas[index, region] * (rivals[region] - most_rivals)
        for other in kept[:count]:
            duplicate |= same[index, other]
        if crowding < 0 and not duplicate:
            kept[count] = index
            count = count + 1
            for region in range(len(rivals)):
                rivals[region] += areas[index, region] > 0
    return kept[:count]


def support(regions: Regions, unions: Bool[np.ndarray, "n r"]) -> Float[np.ndarray, " n"]:
    """Score unions. The score is high for foreground with strong edges all round and none across."""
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


def _propose(allowance: int, weakest: float, regions: Regions, known: Cycles, beam: Int[np.ndarray, " b"]) -> Cycles:
    """Trace the best-supported new unions: edits of the `beam`, or at first the regions and their merges."""
    if len(known.scores):
        proposals = _edits(regions.length > 0, regions.area, known.unions[beam])
    else:
        proposals = np.concatenate([np.eye(len(regions.area), dtype=bool), regions.merges])
    supports = support(regions, proposals)
    order = np.argsort(-supports, kind="stable")[: (supports >= weakest).sum()]
    rows = np.packbits(np.r_[known.unions, proposals[order]], 1)
    firsts = np.sort(np.unique(rows.view(f"V{rows.shape[1]}"), return_index=True)[1]) - len(known.unions)
    chosen = order[firsts[firsts >= 0][:allowance]]
    return Cycles(
        regions.picture, proposals[chosen], trace_unions(regions.picture, proposals[chosen], POINTS), supports[chosen]
    )


@compiled
def _edits(touching: np.ndarray, area: np.ndarray, unions: np.ndarray) -> np.ndarray:
    """List each union with a neighbour added or a rim region taken away, if that changes it noticeably."""
    edits = np.zeros((unions.size, len(area)), np.bool_)
    count = 0
    for union in unions:
        whole = 0.0
        for region in range(len(area)):
            whole += area[region] * union[region]
        for region in range(len(area)):
            on_rim = False
            for other in range(len(area)):
                on_rim |= touching[region, other] and union[other] != union[region]
                edits[count, other] = union[other] != (other == region)
            if on_rim and area[region] > 0.04 * whole and (not union[region] or _connected(touching, edits[count])):
                count += 1
    return edits[:count]


@compiled
def _connected(touching: np.ndarray, union: np.ndarray) -> bool:
    return 0 < int(union.sum()) == first_component(union, touching).sum()
