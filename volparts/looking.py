"""Taking the looks at a batch of photos: a first one at each, then closer ones where objects are small."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volparts.cues import Cues, FrontEnd, View
from volparts.framing import Plan, Window, faint_objects, object_regions, plan_looks
from volparts.io.photos import Photo
from volparts.pipeline import Look
from volparts.scene import Part
from volparts.selection import Selection
from volparts.settings import Settings

SPARSE = 0.05  # the share of a photo below which its objects are taken to be far away


class _Glance(NamedTuple):
    window: Window
    view: View
    cues: Cues


class Survey(NamedTuple):
    """The looks at one photo."""

    looks: list[Look]
    windows: list[Window]
    plans: list[Plan]
    first: View

    @classmethod
    def single(cls, look: Look, window: Window) -> "Survey":
        return cls([look], [window], [Plan(None, np.ones(look.view.image.shape[:2], bool))], look.view)

    def parts(self) -> list[Part]:
        """However improbable, once the looks are interpreted. The most probable come first."""
        found = [
            winner.part
            for look, plan in zip(self.looks, self.plans, strict=True)
            for winner in look.winners
            if plan.answers_for(winner.part, self.first)
        ]
        return sorted(found, key=lambda part: -part.probability)


def survey(
    photos: Sequence[Photo], selections: Sequence[Selection | None], front_end: FrontEnd, settings: Settings
) -> list[Survey]:
    def glance(wanted: list[tuple[Photo, Window]]) -> list[_Glance]:
        views = [window.view(photo.image, photo.camera) for photo, window in wanted]
        return list(map(_Glance, [window for _, window in wanted], views, front_end(views)))

    side, largest = settings.side, settings.largest_side
    bounded = [selection if selection and selection.bounds else None for selection in selections]
    windows = [own.window(side) if own else Window.whole(p.image, side) for p, own in zip(photos, bounded, strict=True)]
    firsts, plans = glance(list(zip(photos, windows, strict=True))), []
    for index, (photo, selection) in enumerate(zip(photos, selections, strict=True)):
        objects = object_regions(firsts[index].cues)
        if not front_end.knows_objects or not largest or bounded[index]:
            objects *= 0
        elif (objects > 0).mean() < SPARSE and math.prod(photo.image.size) > (2 * largest) ** 2:
            # A large photo may hold objects too small for the first look to notice at all.
            (firsts[index],) = glance([(photo, Window.whole(photo.image, largest))])
            objects = faint_objects(firsts[index].cues)
        if selection:
            objects *= np.isin(objects, objects[selection.in_view(firsts[index].window, photo.camera).mask.numpy()])
        plans.append(plan_looks(objects, firsts[index].view, photo.camera, side, largest))

    wanted = [(photo, plan.window) for photo, own in zip(photos, plans, strict=True) for plan in own if plan.window]
    closer, surveys = iter(glance(wanted)), []
    for photo, selection, first, own in zip(photos, selections, firsts, plans, strict=True):
        glances = [next(closer) if plan.window else first for plan in own]
        looks = [
            Look(view, cues, photo.camera, focus=selection.in_view(window, photo.camera) if selection else None)
            for window, view, cues in glances
        ]
        surveys.append(Survey(looks, [window for window, _, _ in glances], own, first.view))
    return surveys
