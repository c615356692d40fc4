"""Going on from a scene that a user has edited: what must be fitted again, and how new parts join it."""

from dataclasses import replace

import numpy as np
from PIL import Image

from volparts.cues.prompts import Prompt
from volparts.parts import Part
from volparts.placement.projection import project_parts
from volparts.scene import Scene

SIDE = 640  # pixels, at most, in which an edited part's place in the photo is found
FEWEST_PIXELS = 30  # of those, that it must show to be fitted again


def prompts_for_edits(start: Scene) -> list[Prompt]:
    """Point out each part whose volume was changed: where the photo shows it, and under its new name."""
    edited = [place for place, part in enumerate(start.parts) if part.fitted_as not in (None, part.volume)]
    if not edited:
        return []
    zoom = min(SIDE / max(start.camera.size), 1)
    width, height = (max(round(side * zoom), 1) for side in start.camera.size)
    # The shape that was fitted says better where the part lies than the new volume in its place does.
    as_fitted = [replace(part, volume=part.fitted_as or part.volume) for part in start.parts]
    seen, _ = project_parts(as_fitted, start.volumes, start.camera.resized((width, height)))
    prompts = []
    for place in edited:
        if np.count_nonzero(seen == place) >= FEWEST_PIXELS:
            mask = Image.fromarray(np.uint8(255) * (seen == place)).resize(start.camera.size, Image.Resampling.NEAREST)
            prompts.append(Prompt(mask, "mask", replaces=start.parts[place]))
    return prompts


def extended(start: Scene, added: Scene, replaced: dict[Part, Part]) -> Scene:
    """Put the parts of `start` before those `added`, which get new ids and objects. Some of them are `replaced`."""
    earlier = start.parts + start.unscaled_parts
    history = start.history
    first_id = max([history.ids if history else 0, *(part.id + 1 for part in earlier)])
    first_object = max([history.objects if history else 0, *(part.object + 1 for part in earlier)])

    def refitted(part: Part) -> Part:
        return replace(replaced[part], id=part.id, object=part.object, name=part.name, approximate=False)

    objects = sorted({part.object for part in added.parts + added.unscaled_parts})
    new = [
        replace(part, id=first_id + place, object=first_object + objects.index(part.object))
        for place, part in enumerate(added.parts + added.unscaled_parts)
    ]
    has_unit = bool(start.parts or start.ground)
    return replace(
        added,
        parts=[refitted(part) if part in replaced else part for part in start.parts] + new[: len(added.parts)],
        unscaled_parts=start.unscaled_parts + new[len(added.parts) :],
        camera=start.camera,
        units=start.units if has_unit else added.units,
        ground=start.ground,
        walls=start.walls,
        one_scale=added.one_scale and (start.one_scale or not start.parts),
        objects_from="cues",
        unexplained=None,
        history=history,
    )
