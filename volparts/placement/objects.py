"""Settling a survey's objects, once the named parts and the user's prompts have had their say."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Int

from volparts.cues.prompts import CropPrompt

Area = Bool[np.ndarray, "h w"]
Objects = Int[np.ndarray, "h w"]
MOST_OF_A_SOLID = 0.6  # the share of it from which a plain part is the solid itself, with some trim
WITHIN = 0.75  # the share of an object that a box must hold, to hold it whole
FILLS_BOX = 0.6  # the IoU of their bounds from which an area is what a box points out


def object_under(area: Area, objects: Objects) -> int:
    return int(np.bincount(objects[area], minlength=1).argmax())


def with_own_objects(objects: Objects, areas: Sequence[Area], plain: Sequence[bool]) -> Objects:
    """Make an object of each part that lies on no solid, or is a `plain` thing in a much larger one.

    Things that touch are often taken for one solid. A plain part is one that does not look like one of several.
    """
    sizes = np.bincount(objects.ravel())
    separated = objects.copy()
    for number, (area, is_plain) in enumerate(zip(areas, plain, strict=True), len(sizes)):
        solid = object_under(area, objects)
        if solid == 0 or (is_plain and area.sum() < MOST_OF_A_SOLID * sizes[solid]):
            separated[area] = number
    return separated


def with_prompts(objects: Objects, prompts: Sequence[CropPrompt], stand_ins: Sequence[Area]) -> Objects:
    """Make an object of what each prompt points out, numbered on from the last. Smaller ones lie on top.

    Where the cues see nothing solid at a prompt, its stand-in is its object.
    """
    areas = [_pointed_out(objects, prompt) for prompt in prompts]
    areas = [area if area.any() else stand_in for area, stand_in in zip(areas, stand_ins, strict=True)]
    claimed = objects.copy()
    for place in np.argsort([-area.sum() for area in areas], stable=True):
        claimed[areas[place]] = objects.max() + 1 + place
    return claimed


def _pointed_out(objects: Objects, prompt: CropPrompt) -> Area:
    if prompt.kind == "mask":
        return prompt.mask
    solid = objects > 0
    if prompt.kind == "point":
        return solid & (objects == object_under(prompt.mask & solid, objects))
    sizes = np.bincount(objects.ravel())
    inside = np.bincount(objects[prompt.mask & solid], minlength=len(sizes))
    if not inside.any():
        return solid & prompt.mask
    # The object that fills most of the box comes first. Others follow if they lie within it, and fill it further.
    first, *others = np.argsort(-inside * np.sqrt(inside / sizes.clip(1)), stable=True)[: np.count_nonzero(inside)]
    area = _without_scraps(prompt.mask & (objects == first))
    for other in others:
        wider = area | (prompt.mask & (objects == other))
        if inside[other] > WITHIN * sizes[other] and prompt.agreement(wider) > prompt.agreement(area) + 0.02:
            area = wider
    for candidate in (area, solid & prompt.mask):
        if prompt.agreement(candidate) > FILLS_BOX:
            return candidate
    return prompt.mask


def _without_scraps(area: Area) -> Area:
    """Leave out the scraps that a box cuts from the rest of a large solid. Pieces of some size stay."""
    _, pieces, table, _ = cv2.connectedComponentsWithStats(area.view(np.uint8))
    sizes = table[:, cv2.CC_STAT_AREA]
    return area & (sizes > 0.1 * sizes[1:].max())[pieces]
