"""Which detections are reported, under which name, and in which object."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.common.host import in_threads
from volparts.common.tensors import to_numpy
from volparts.cues import CueBatch
from volparts.cues.crops import Crop, Overviews
from volparts.faces import Hypotheses
from volparts.fitting.fits import Candidates, Fits
from volparts.placement.hulls import Hull
from volparts.placement.joints import are_twins
from volparts.placement.objects import Joint, find_joints, objects_of

POINTED_AT = 0.5  # the least agreement with a prompt of an object that answers it
ATTACHED = 0.75  # the share of the threshold that a part needs if another of its object passes it


class Ranking(NamedTuple):
    """Each detection's winning candidate. Photo by photo, the reported ones come first, most probable first."""

    photo: Int[np.ndarray, " n"]
    detection: Int[np.ndarray, " n"]
    candidate: Int[np.ndarray, " n"]
    reported: Bool[np.ndarray, " n"]
    joints: list[Joint] | None  # between rows; None if the cues know no objects
    shown: list[Bool[np.ndarray, "h w"] | None]  # a reported part's faces, in the solids' maps of its photo's overview
    solid: Int[np.ndarray, " n"]  # the number of the solid thing there, or 0


def rank(
    crops: Sequence[Crop],
    cues: CueBatch,
    overviews: Overviews,
    faces: Hypotheses,
    candidates: Candidates,
    fits: Fits,
    threshold: float,
    volume: str | None,
) -> Ranking:
    """In a crop with a prompt, the first detection is the one that was pointed out."""
    table, volumes, firsts = candidates.table, fits.volumes.choices, faces.firsts
    probabilities, (sizes, _, _, rotations, _) = to_numpy((fits.probability, fits.primitives))
    named = np.array([choice.name == volume for choice in volumes])[candidates.volume[table]] & (table >= 0)
    slot, picture = (probabilities + named).argmax(1), candidates.picture[table[:, 0]]
    presence = probabilities.sum(1)
    reported, possible = presence >= threshold, presence >= ATTACHED * threshold

    def mask_of(detection: int) -> Bool[np.ndarray, "h w"]:
        members, number = candidates.faces[table[detection, slot[detection]]], picture[detection]
        cycles = faces.of_picture[number].select(members[members >= 0] - firsts[number])
        return np.asarray(cycles.unions.any(0))[cycles.picture]

    shown: dict[int, Bool[np.ndarray, "h w"]] = {}
    solid = np.zeros(len(table), int)

    def find_solid(detection: int) -> None:
        crop = crops[picture[detection]]
        if (objects := overviews.cues.host[crop.photo].objects) is not None:
            shown[detection] = _carried_over(mask_of(detection), crop, overviews.crops[crop.photo])
            solid[detection] = np.bincount(objects[shown[detection]], minlength=1).argmax()

    def hull_of(detection: int) -> Hull:
        row, nothing = table[detection, slot[detection]], np.zeros((0, 3))
        return Hull(
            detection, volumes[candidates.volume[row]], sizes[row], rotations[row], np.zeros(3), nothing, nothing
        )

    def group(number: int) -> tuple[list[int], list[Joint]]:
        """A crop's reported detections, and the joints between them."""
        detections, prompt = np.flatnonzero(picture == number), crops[number].prompt
        found = [detection for detection in detections[bool(prompt) :].tolist() if possible[detection]]
        masks = np.array([*map(mask_of, found)] if cues.traits and len(found) > 1 else [])
        for detection in {*found, *detections[: bool(prompt)].tolist()}:
            find_solid(detection)
        joints = find_joints(masks, cues.host[number], solid[found])
        objects = objects_of(len(found), joints)
        believed = np.isin(objects, objects[reported[found]])
        kept = list(itertools.compress(found, believed))
        if prompt:
            kept, best = (
                [detections[0]],
                max(prompt.agreement(mask_of(detections[0])) * reported[detections[0]], POINTED_AT),
            )
            for first in np.flatnonzero(np.bincount(objects[believed]) > 1):
                if (agreement := prompt.agreement(masks[objects == first].any(0))) >= best:
                    kept, best = np.array(found)[objects == first].tolist(), agreement
        return kept, [
            Joint(found[a], found[b], touching) for a, b, touching in joints if {found[a], found[b]} <= {*kept}
        ]

    groups = in_threads(group, np.unique(picture).tolist())
    joints = [joint for _, of_crop in groups for joint in of_crop]
    reported = np.isin(np.arange(len(table)), [detection for kept, _ in groups for detection in kept])
    for kept, of_crop in groups:
        if len(of_crop) > 1 and volume is None:
            hulls = {detection: hull_of(detection) for detection in kept}
            twins = [Joint(a, b, False) for a, b in itertools.combinations(kept, 2) if are_twins(hulls, of_crop, a, b)]
            _name_alike(
                objects_of(len(table), twins), np.where(table >= 0, candidates.volume[table], -1), probabilities, slot
            )

    winner, photo = (np.arange(len(table)), slot), np.array([crop.photo for crop in crops])[picture]
    order = np.lexsort((-probabilities[winner], ~reported, photo))
    row = order.argsort().tolist()
    ranked = [Joint(row[a], row[b], touching) for a, b, touching in joints] if cues.traits else None
    return Ranking(
        photo[order],
        order,
        table[winner][order],
        reported[order],
        ranked,
        [*map(shown.get, order.tolist())],
        solid[order],
    )


def _carried_over(mask: Bool[np.ndarray, "h w"], crop: Crop, overview: Crop) -> Bool[np.ndarray, "y x"]:
    """An area of a crop, in the solids' maps of an overview of the same photo."""
    origin, diagonal = (overview.from_photo(crop.to_photo(np.array([0, 1 + 1j]))) - 0.5 - 0.5j) / 2
    step = diagonal - origin
    matrix = np.array([[step.real, 0, origin.real], [0, step.imag, origin.imag]])
    width, height = overview.view.camera.size
    return cv2.warpAffine(mask.view(np.uint8), matrix, (width // 2, height // 2), flags=cv2.INTER_NEAREST).view(bool)


def _name_alike(
    sets: Int[np.ndarray, " d"],
    volumes: Int[np.ndarray, "d most"],
    probabilities: Float[np.ndarray, "d most"],
    slot: Int[np.ndarray, " d"],
) -> None:
    """Moves the `slot` of each set's detections to the volume that they favour together, if it was fitted to them."""
    for first in np.flatnonzero(np.bincount(sets) > 1):
        members = np.flatnonzero(sets == first)
        favourite = np.bincount(volumes[members].ravel() + 1, probabilities[members].ravel()).argmax() - 1
        fitted = volumes[members] == favourite
        slot[members] = np.where(fitted.any(1), fitted.argmax(1), slot[members])
