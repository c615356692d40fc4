"""From cycles to abstract face hypotheses, for a batch of pictures."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int
from torch import Tensor

from volparts.common.host import compiled, in_threads, owners, starts, to_device
from volparts.config import Settings
from volparts.cues import HostCues
from volparts.cues.prompts import CropPrompt
from volparts.faces.cycles import Cycles, distinct, search_cycles
from volparts.faces.detector import FaceDetector
from volparts.faces.regions import oversegment
from volparts.vocabulary.views import QUANTILES


class Hypotheses(NamedTuple):
    """The faces of all pictures run together, each picture's best first. Positions are in its pixels."""

    picture: Int[Tensor, " n"]
    cycles: Complex[Tensor, "n points"]  # as found
    contours: Complex[Tensor, "n points"]  # as abstracted
    deviation: Float[Tensor, " n"]  # between the two, in radii
    classes: Float[Tensor, "n labels+1"]
    scores: Float[Tensor, " n"]  # the face detector's own confidence
    interiors: Complex[Tensor, "n samples"]  # pixels spread evenly over each face
    areas: Float[Tensor, " n"]
    cores: list[Int[np.ndarray, "2 m"]]  # y and x of every fourth pixel of each face, its rim left out
    of_picture: list[Cycles]

    @property
    def firsts(self) -> Int[np.ndarray, " pictures+1"]:
        """Where each picture's faces begin."""
        return starts([cycles.scores for cycles in self.of_picture])


def find_faces(
    pictures: Sequence[HostCues],
    detector: FaceDetector,
    settings: Settings,
    prompts: Sequence[CropPrompt | None] | None = None,
) -> Hypotheses:
    """In each picture, the `most_faces` best cycles that lie within `tolerance` radii of a model face."""
    prompts, search = prompts or [None] * len(pictures), settings.faces
    regions = in_threads(
        lambda cues, prompt: oversegment(prompt.steer(cues) if prompt else cues, search), pictures, prompts
    )
    found = search_cycles(regions, detector, settings.cycle_budget, search)
    found = in_threads(partial(distinct, most=settings.most_faces, search=search), found, regions)
    limits = [np.full(len(cycles.scores), settings.tolerance) for cycles in found]
    for index, prompt in enumerate(prompts):
        if prompt:  # its own area is a hypothesis, whatever its shape
            found[index] = found[index].joined(
                Cycles.of_masks(prompt.silhouette(regions[index].picture)[None], search.weakest)
            )
            limits[index] = np.append(limits[index], np.inf)
    return abstract(found, detector, np.concatenate(limits))


def abstract(pictures: Sequence[Cycles], detector: FaceDetector, tolerance: float | np.ndarray = np.inf) -> Hypotheses:
    """Fits a model face to each cycle, and keeps those that lie within `tolerance` of it."""
    device = detector.means.device
    cycles = to_device(np.concatenate([picture.points for picture in pictures]), device)
    contours, deviation = detector.regularise(cycles)
    tolerated = deviation.numpy(force=True) <= tolerance
    flags = np.split(tolerated, starts([picture.scores for picture in pictures])[1:-1])
    pictures = [picture.select(own_flags) for picture, own_flags in zip(pictures, flags, strict=True)]
    kept, scores = to_device(np.flatnonzero(tolerated), device), [picture.scores for picture in pictures]
    interiors, areas, cores = zip(*in_threads(_measure, pictures), strict=True)
    return Hypotheses(
        to_device(owners(scores), device),
        cycles[kept],
        contours[kept],
        deviation[kept],
        detector.classify(cycles[kept]),
        to_device(np.concatenate(scores), device),
        to_device(np.concatenate(interiors), device),
        to_device(np.concatenate(areas), device),
        [core for of_picture in cores for core in of_picture],
        pictures,
    )


def _measure(cycles: Cycles) -> tuple[Complex[np.ndarray, "n samples"], Float[np.ndarray, " n"], list[np.ndarray]]:
    """Each face's interior samples, area and core."""
    areas = np.diag(cycles.overlaps())
    interiors, cores = np.zeros((len(areas), np.size(QUANTILES)), np.complex64), []
    boxes = _boxes(cycles.picture, cycles.unions.shape[1])
    for union, area, interior in zip(np.ascontiguousarray(cycles.unions), areas, interiors, strict=True):
        box = (*boxes[union, :2].min(0), *boxes[union, 2:].max(0))
        cores.append(_scan(cycles.picture, union, box, (QUANTILES * np.float32(area)).astype(int), interior))
    return interiors, areas, cores


@compiled
def _boxes(picture: np.ndarray, count: int) -> np.ndarray:
    """The first and the last row and column of each region."""
    boxes = np.zeros((count, 4), np.int64)
    boxes[:, :2] = picture.size
    for y in range(picture.shape[0]):
        for x in range(picture.shape[1]):
            region = picture[y, x]
            boxes[region, 0], boxes[region, 1] = min(boxes[region, 0], y), min(boxes[region, 1], x)
            boxes[region, 2], boxes[region, 3] = y, max(boxes[region, 3], x)
    return boxes


@compiled
def _scan(
    picture: np.ndarray, union: np.ndarray, box: tuple[int, ...], ranks: np.ndarray, interior: np.ndarray
) -> np.ndarray:
    """Fills `interior` with the face's pixels of these ranks, and returns its core."""
    (top, left, bottom, right), (height, width) = box, picture.shape
    core, size, rank, sample = np.empty((2, (bottom - top + 2) * (right - left + 2) // 4 + 1), np.int64), 0, 0, 0
    for y in range(top, bottom + 1):
        for x in range(left, right + 1):
            if not union[picture[y, x]]:
                continue
            while sample < len(ranks) and ranks[sample] <= rank:
                interior[sample], sample = complex(x, y), sample + 1
            rank += 1
            if y % 2 == 0 and x % 2 == 0:
                inner = True
                for row in range(max(y - 2, 0), min(y + 3, height), 2):
                    for column in range(max(x - 2, 0), min(x + 3, width), 2):
                        inner &= union[picture[row, column]]
                core[0, size], core[1, size], size = y, x, size + inner
    return core[:, :size]
