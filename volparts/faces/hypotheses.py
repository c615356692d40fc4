"""From cycles to abstract face hypotheses, for a batch of pictures."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int
from torch import Tensor

from volparts.common.host import compiled, in_threads, owners, starts, to_device
from volparts.config import Settings
from volparts.cues import Cues
from volparts.cues.prompts import CropPrompt
from volparts.faces.cycles import Cycles, distinct, search_cycles
from volparts.faces.detector import FaceDetector
from volparts.faces.regions import oversegment
from volparts.geometry.regions import AREA, FIRST_PIXEL, LAST_PIXEL, region_table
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
        """The number of each picture's first face."""
        return starts([cycles.scores for cycles in self.of_picture])


def find_faces(
    pictures: Sequence[Cues[np.ndarray]],
    detector: FaceDetector,
    settings: Settings,
    prompts: Sequence[CropPrompt | None] | None = None,
) -> Hypotheses:
    """In each picture, find the `most_faces` best cycles that lie within `tolerance` radii of a model face."""
    prompts = prompts or [None] * len(pictures)
    search = settings.faces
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
    """Fit a model face to each cycle, and keep those that lie within `tolerance` of it."""
    device = detector.means.device
    cycles = to_device(np.concatenate([picture.points for picture in pictures]), device)
    contours, deviation = detector.regularise(cycles)
    tolerated = deviation.numpy(force=True) <= tolerance
    flags = np.split(tolerated, starts([picture.scores for picture in pictures])[1:-1])
    pictures = [picture.select(own_flags) for picture, own_flags in zip(pictures, flags, strict=True)]
    kept = to_device(np.flatnonzero(tolerated), device)
    scores = [picture.scores for picture in pictures]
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
    """Return each face's interior samples, area and core."""
    table = region_table(cycles.picture, cycles.unions.shape[1])
    areas = cycles.unions @ table[:, AREA].astype(float)
    interiors = np.zeros((len(areas), np.size(QUANTILES)), np.complex64)
    cores = []
    for union, area, interior in zip(np.ascontiguousarray(cycles.unions), areas, interiors, strict=True):
        box = (*table[union, FIRST_PIXEL].min(0), *table[union, LAST_PIXEL].max(0))
        cores.append(_scan(cycles.picture, union, box, (QUANTILES * np.float32(area)).astype(int), interior))
    return interiors, areas, cores


@compiled
def _scan(
    picture: np.ndarray, union: np.ndarray, box: tuple[int, ...], ranks: np.ndarray, interior: np.ndarray
) -> np.ndarray:
    """Fill `interior` with the face's pixels of these ranks, and return its core."""
    left, top, right, bottom = box
    height, width = picture.shape
    core = np.empty((2, (bottom - top + 2) * (right - left + 2) // 4 + 1), np.int64)
    size = 0
    rank = 0
    sample = 0
    for y in range(top, bottom + 1):
        line = picture[y]
        before = rank
        for x in range(left, right + 1):
            rank += union[line[x]]
        x = left - 1
        while sample < len(ranks) and ranks[sample] < rank:
            while before <= ranks[sample]:
                x += 1
                before += union[line[x]]
            interior[sample] = complex(x, y)
            sample = sample + 1
    for y in range(top + top % 2, bottom + 1, 2):
        above = picture[max(y - 2, 0)]
        line = picture[y]
        below = picture[y + 2 * (y + 2 < height)]
        run = 0
        for x in range(left + left % 2 - 2, right + 3, 2):  # a pixel is in the core if its 3 by 3 neighbours are inside
            column = min(max(x, 0), width - 1 - (width - 1) % 2)
            run = (run + 1) * (union[above[column]] & union[line[column]] & union[below[column]])
            core[0, size] = y
            core[1, size] = x - 2
            size = size + (run >= 3)
    return core[:, :size]
