"""From cycles to abstract face hypotheses."""

from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from volparts.aspects import POINTS, FaceViews, interior_samples
from volparts.cues import Cues
from volparts.faces.cycles import Cycles, search_cycles
from volparts.faces.detector import FaceDetector
from volparts.faces.regions import Regions
from volparts.geometry import Camera
from volparts.geometry.contours import as_complex, trace

DUPLICATE = 0.88  # IoU above which two cycles are the same hypothesis
MOST_RIVALS = 3  # better hypotheses that may already cover a new one, on average over its area


class Hypotheses(NamedTuple):
    """In pixels of the working picture, the best first."""

    masks: Bool[Tensor, "n h w"]  # the true area, holes left out
    cycles: Complex[Tensor, "n points"]  # as found
    contours: Complex[Tensor, "n points"]  # as abstracted
    deviation: Float[Tensor, " n"]  # between the two, in radii
    classes: Float[Tensor, "n labels+1"]
    scores: Float[Tensor, " n"]  # the face detector's own confidence
    interiors: Complex[Tensor, "n samples"]
    areas: Float[Tensor, " n"]

    def select(self, index: Any) -> "Hypotheses":
        return Hypotheses(*(field[index] for field in self))

    def views(self, cues: Cues, camera: Camera) -> FaceViews:
        interior = self.interiors
        normals = cues.normals[:, interior.imag.long(), interior.real.long()].permute(1, 2, 0)
        flat = (
            as_complex(camera.rays(torch.view_as_real(pixels)))
            for pixels in (self.contours, interior.to(self.contours))
        )
        return FaceViews(next(flat), next(flat), normals.to(self.contours.real))


def hypothesise(
    regions: Regions, detector: FaceDetector, tolerance: float, budget: int, most: int
) -> Hypotheses | None:
    """The `most` best cycles that lie within `tolerance` radii of a model face. None if there is not one."""
    cycles = search_cycles(regions, detector, budget)
    kept = _varied(cycles, regions)[:most]
    if not kept:
        return None
    masks = torch.from_numpy(cycles.unions[kept].take(regions.picture, 1))
    found = _abstract(masks, cycles.contours[kept], torch.from_numpy(cycles.scores[kept]).float(), detector)
    tolerated = found.deviation <= tolerance
    return found.select(tolerated) if tolerated.any() else None


def _varied(cycles: Cycles, regions: Regions) -> list[int]:
    """The best first, without near-duplicates, and with no place so crowded that it starves the others."""
    areas = cycles.unions * regions.area
    shared = areas @ cycles.unions.T
    same = shared / (shared.diagonal() + shared.diagonal()[:, None] - shared) > DUPLICATE
    kept: list[int] = []
    rivals = np.zeros(len(regions.area))
    for index in np.argsort(-cycles.scores, kind="stable"):
        if not same[index, kept].any() and areas[index] @ rivals < MOST_RIVALS * areas[index].sum():
            kept.append(index)
            rivals += cycles.unions[index]
    return kept


def describe(masks: Bool[Tensor, "n h w"], detector: FaceDetector) -> Hypotheses:
    """Hypotheses for faces that are certain, such as a rendered scene's true ones."""
    cycles = as_complex(torch.from_numpy(np.stack([trace(mask, POINTS) for mask in masks.numpy()])))
    return _abstract(masks, cycles, torch.ones(len(masks)), detector)


def _abstract(
    masks: Bool[Tensor, "n h w"],
    cycles: Complex[Tensor, "n points"],
    scores: Float[Tensor, " n"],
    detector: FaceDetector,
) -> Hypotheses:
    flat, width = interior_samples(masks), masks.shape[2]
    areas = torch.tensor([float(np.count_nonzero(mask)) for mask in masks.numpy()])
    interiors = flat % width + 1j * (flat // width)
    return Hypotheses(masks, cycles, *detector.regularise(cycles), detector.classify(cycles), scores, interiors, areas)
