"""Which detections are reported, under which name, and in which object."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse.csgraph import connected_components

from volparts.common.host import in_threads
from volparts.common.tensors import to_numpy
from volparts.config import Settings
from volparts.cues.crops import Looks
from volparts.cues.prompts import CropPrompt, Prompt
from volparts.faces import Hypotheses
from volparts.fitting.fits import Candidates, Fits
from volparts.fitting.visibility import share_seen_through
from volparts.geometry import Primitives
from volparts.placement.given import Given
from volparts.placement.objects import Area, object_under, with_own_objects, with_prompts
from volparts.placement.survey import Survey

ATTACHED = 0.75  # the share of the threshold that a part needs if another of its object passes it
PLAIN = 0.4  # the probability of being on a compound object, below which a part is a thing by itself
SEEN_THROUGH = 0.12  # the share of a part from which a sensor shows that it is not there
POINTED_AT = 0.5  # the least agreement with a prompt of an object that answers it
WHOLE = 0.75  # the IoU with its object from which one fit stands for all of it
SMALLEST_FILLED = 24  # pixels of the survey. A smaller object that is pointed out gets its best fit
ALIKE = 1.35  # the greatest ratio of like sides
ELONGATED = 2.0  # a rod's longest side over the next


class Ranking(NamedTuple):
    """Each detection's winning candidate. Photo by photo, the reported ones come first, most probable first."""

    photo: Int[np.ndarray, " n"]
    detection: Int[np.ndarray, " n"]
    candidate: Int[np.ndarray, " n"]
    reported: Bool[np.ndarray, " n"]
    object: Int[np.ndarray, " n"]  # its number in the photo's survey
    areas: list[Area]  # of the reported ones' faces, in their surveys


@dataclass
class _Contender:
    """A detection that may be reported."""

    number: int
    prompt: int | None  # the place of that for which its crop was searched
    is_best_fit: bool  # to that prompt, however improbable
    presence: float  # its probability, summed over its names
    area: Area  # of its faces, in its survey
    is_plain: bool  # it seems to be a thing by itself, and not one of an object's several parts
    object: int = 0


def rank(
    looks: Looks,
    faces: Hypotheses,
    candidates: Candidates,
    fits: Fits,
    surveys: Sequence[Survey],
    given: Sequence[Given],
    settings: Settings,
    volume: str | None,
) -> tuple[Ranking, list[Survey]]:
    """Return the ranking, and the surveys with their objects settled.

    A prompt's best fit is the first detection of its crop.
    """
    # A detection is a row of the table, and each of its candidates has a slot there.
    table = candidates.table
    rows = np.arange(len(table))
    seen_through = share_seen_through(fits.volumes, fits.optima.primitives, fits.targets)
    probabilities, primitives, seen_through = to_numpy((fits.probability, fits.primitives, seen_through))
    crop_of = candidates.picture[table[:, 0]]
    photo_of = np.array([crop.photo for crop in looks.crops])[crop_of]

    # The most probable name wins, unless the user asked for one.
    names = np.array([choice.name for choice in fits.volumes.choices])[candidates.volume[table]]
    wanted = np.array([(crop.prompt and crop.prompt.volume) or volume or "" for crop in looks.crops])[crop_of]
    is_wanted = (names == wanted[:, None]) & (table >= 0)
    slot = (probabilities + is_wanted).argmax(1)

    presence = probabilities.sum(1)
    has_prompt = np.array([crop.prompt is not None for crop in looks.crops])[crop_of]
    is_first_of_crop = np.searchsorted(crop_of, crop_of) == rows
    is_best_fit = has_prompt & is_first_of_crop
    is_solid = seen_through[table[rows, slot]] < SEEN_THROUGH
    possible = is_best_fit | (is_solid & (presence >= ATTACHED * settings.threshold))
    first_faces = faces.firsts

    def describe(number: int) -> _Contender:
        crop = looks.crops[crop_of[number]]
        cues = looks.cues.host[crop_of[number]]
        members = candidates.faces[table[number, slot[number]]]
        cycles = faces.of_picture[crop_of[number]].select(members[members >= 0] - first_faces[crop_of[number]])
        mask = np.asarray(cycles.unions.any(0))[cycles.picture]
        return _Contender(
            number=number,
            prompt=crop.prompt and crop.prompt.place,
            is_best_fit=is_best_fit[number],
            presence=presence[number],
            area=looks.overviews.area_of(mask, crop),
            is_plain=cues.compound is not None and cues.enlarged(cues.compound)[mask].mean() < PLAIN,
        )

    def choose(photo: int) -> tuple[list[_Contender], Survey]:
        found = [describe(number) for number in np.flatnonzero(possible & (photo_of == photo)).tolist()]
        if given[photo].wants_everything:
            return _choose_all(found, surveys[photo], settings.threshold)
        prompts = [looks.overviews.prompt_of(prompt, photo) for prompt in given[photo].prompts]
        fills = settings.approximate and surveys[photo].sees_depth and not volume
        return _choose_for(given[photo].prompts, prompts, found, surveys[photo], settings.threshold, fills)

    chosen, settled = zip(*in_threads(choose, range(len(surveys))), strict=True)
    kept = {detection.number: detection for of_photo in chosen for detection in of_photo}
    objects = np.array([kept[number].object if number in kept else 0 for number in range(len(table))])

    # Like parts of one object take one name.
    volumes = np.where(table >= 0, candidates.volume[table], -1)
    for of_photo in chosen:
        numbers = np.array([detection.number for detection in of_photo if not wanted[detection.number]], int)
        shapes = Primitives(*(field[table[numbers, slot[numbers]]] for field in primitives))
        for twins in _twins(numbers, objects[numbers], shapes):
            slot[twins] = name_alike(volumes[twins], probabilities[twins], slot[twins])

    reported = np.isin(rows, list(kept))
    order = np.lexsort((-probabilities[rows, slot], ~reported, photo_of))
    ranking = Ranking(
        photo=photo_of[order],
        detection=order,
        candidate=table[order, slot[order]],
        reported=reported[order],
        object=objects[order],
        areas=[kept[number].area for number in order if reported[number]],
    )
    return ranking, list(settled)


def _choose_all(found: list[_Contender], survey: Survey, threshold: float) -> tuple[list[_Contender], Survey]:
    """Keep the detections that pass the threshold, and the weaker ones that share an object with one of those."""
    sure = [detection for detection in found if detection.presence >= threshold]
    objects = with_own_objects(survey.objects, [own.area for own in sure], [own.is_plain for own in sure])
    for detection in found:
        detection.object = object_under(detection.area, objects)
    believed = {detection.object for detection in sure} - {0}
    kept = [own for own in found if own.object in believed and (own.presence >= threshold or not own.is_plain)]
    return kept, survey._replace(objects=objects)


def _choose_for(
    prompts: Sequence[Prompt],
    in_survey: Sequence[CropPrompt],
    found: list[_Contender],
    survey: Survey,
    threshold: float,
    fills: bool,
) -> tuple[list[_Contender], Survey]:
    """Each prompt gets the named parts of its object. Unless the filling will do the rest, it gets its best fit."""
    best_fits = {detection.prompt: detection for detection in found if detection.is_best_fit}
    believed, survey = _choose_all([own for own in found if not own.is_best_fit], survey, threshold)
    stand_ins = [best_fits[n].area if n in best_fits else prompt.mask for n, prompt in enumerate(in_survey)]
    objects = with_prompts(survey.objects, in_survey, stand_ins)
    numbers = range(survey.objects.max() + 1, survey.objects.max() + 1 + len(prompts))
    kept = []
    for place, (number, prompt, seen) in enumerate(zip(numbers, prompts, in_survey, strict=True)):
        area = objects == number
        best_fit = best_fits.get(place)
        own = [one for one in believed if one.prompt == place and area[one.area].mean() > 0.5]
        if best_fit is None:
            takes_best_fit = False
        elif prompt.volume:
            takes_best_fit = True
        elif fills:
            takes_best_fit = not own and _stands_for(best_fit.area, area)
        else:
            takes_best_fit = not _answer_together(own, best_fit, seen, threshold)
        if best_fit and takes_best_fit:
            own = [best_fit]
            # That one fit is all of the object, so the filling has nothing to add to it.
            objects = np.where(best_fit.area, number, np.where(area, 0, objects))
        for detection in own:
            detection.object = number
        kept += own
    return kept, survey._replace(objects=objects, asked_for=tuple(numbers))


def _stands_for(fit: Area, whole: Area) -> bool:
    """Say whether one fit covers nearly all of an object, or the object is too small to fill."""
    return bool((fit & whole).sum() > WHOLE * (fit | whole).sum() or whole.sum() < SMALLEST_FILLED)


def _answer_together(parts: list[_Contender], best_fit: _Contender, prompt: CropPrompt, threshold: float) -> bool:
    """Say whether several parts answer a prompt well, and no worse than a best fit that is itself believed."""
    if len(parts) < 2:
        return False
    rival = prompt.agreement(best_fit.area) if best_fit.presence >= threshold else 0
    together = np.logical_or.reduce([part.area for part in parts])
    return prompt.agreement(together) >= max(rival, POINTED_AT)


def _twins(
    numbers: Int[np.ndarray, " n"], objects: Int[np.ndarray, " n"], shapes: Primitives
) -> list[Int[np.ndarray, " m"]]:
    """Find the sets of like parts, such as legs or wheels, among those of objects that have three or more."""
    if len(numbers) < 3:
        return []
    sizes = np.sort(np.asarray(shapes.size), 1)
    ratios = np.abs(np.log(sizes[:, None] / sizes))
    # Rods need only be parallel and of one width, since an end may be hidden.
    is_rod = sizes[:, 2] > ELONGATED * sizes[:, 1]
    axes = np.asarray(shapes.rotation)[np.arange(len(numbers)), :, np.asarray(shapes.size).argmax(1)]
    like_rods = (ratios[..., :2].mean(2) < np.log(ALIKE)) & (np.abs(axes @ axes.T) > 0.75)
    alike = np.where(is_rod[:, None] & is_rod, like_rods, ratios.max(2) < np.log(ALIKE) / 2)
    together = objects[:, None] == objects
    _, sets = connected_components(alike & together & (together.sum(1) > 2), directed=False)
    return [numbers[sets == number] for number in np.flatnonzero(np.bincount(sets) > 1)]


def name_alike(
    volumes: Int[np.ndarray, "d most"], probabilities: Float[np.ndarray, "d most"], slots: Int[np.ndarray, " d"]
) -> Int[np.ndarray, " d"]:
    """Move some detections' slots to the volume that they favour together, if it was fitted to them."""
    favourite = np.bincount(volumes.ravel() + 1, probabilities.ravel()).argmax() - 1
    fitted = volumes == favourite
    return np.where(fitted.any(1), fitted.argmax(1), slots)
