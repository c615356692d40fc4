"""Which detections are reported, under which name, and in which object."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.common.host import in_threads
from volparts.common.tensors import to_numpy
from volparts.cues import CueBatch
from volparts.cues.crops import Crop
from volparts.faces import Hypotheses
from volparts.fitting.fits import Candidates, Fits
from volparts.fitting.solver import FEWEST_READINGS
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


def rank(
    crops: Sequence[Crop],
    cues: CueBatch,
    faces: Hypotheses,
    candidates: Candidates,
    fits: Fits,
    threshold: float,
    volume: str | None,
    in_metres: Bool[np.ndarray, " photos"],
) -> Ranking:
    """In a crop with a prompt, the first detection is the one that was pointed out."""
    table, volumes, firsts = candidates.table, fits.volumes.choices, faces.firsts
    probabilities, (sizes, _, _, rotations, _), coverage = to_numpy((fits.probability, fits.primitives, fits.coverage))
    unread = np.zeros(len(sizes), bool) if coverage is None else coverage < FEWEST_READINGS
    named = np.array([choice.name == volume for choice in volumes])[candidates.volume[table]] & (table >= 0)
    slot, picture = (probabilities + named).argmax(1), candidates.picture[table[:, 0]]
    presence = probabilities.sum(1)
    reported, possible = presence >= threshold, presence >= ATTACHED * threshold

    def mask_of(detection: int) -> Bool[np.ndarray, "h w"]:
        members, number = candidates.faces[table[detection, slot[detection]]], picture[detection]
        cycles = faces.of_picture[number].select(members[members >= 0] - firsts[number])
        return np.asarray(cycles.unions.any(0))[cycles.picture]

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
        joints = find_joints(
            masks, cues.host[number], unread[table[found, slot[found]]] & in_metres[crops[number].photo]
        )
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
    return Ranking(photo[order], order, table[winner][order], reported[order], ranked)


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
