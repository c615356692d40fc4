"""The frames of a video: a part keeps its id, and of its equal poses the one nearest to that which it had."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from volparts.common.host import to_device
from volparts.common.tensors import select, to_numpy
from volparts.parts import History, Missed, Part
from volparts.placement.relations import relate
from volparts.scene import Scene
from volparts.vocabulary import Volumes, symmetry_of
from volparts.vocabulary.symmetry import canonical

FARTHEST = 1.0  # that a part may move between frames, in its own diagonals
RENAMED = 0.4  # counts as much as such a move
REMEMBERED = 5  # frames, for which a part that is missed can get its id back
STALE = 0.05  # counts as much for each of those frames


def continued(scene: Scene, previous: Scene) -> Scene:
    """Give a frame's parts the ids that they had in the `previous` one.

    A part that is new gets an id, and its object a number, that no earlier frame has used.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and single photos do without

    history = previous.history or History(0, 0, ())
    remembered = [*(Missed(part, 0) for part in previous.parts + previous.unscaled_parts), *history.missed]
    parts = scene.parts + scene.unscaled_parts
    earlier = [missed.part for missed in remembered]
    costs = np.reshape([[_change(part, other) for other in earlier] for part in parts], (len(parts), len(earlier)))
    costs = costs + STALE * np.array([missed.frames for missed in remembered])
    pairs = zip(*linear_sum_assignment(costs.clip(None, FARTHEST)), strict=True)
    matches = {index: earlier[other] for index, other in pairs if costs[index, other] < FARTHEST}
    ids = itertools.count(max([history.ids, *(part.id + 1 for part in earlier)]))
    numbers = itertools.count(max([history.objects, *(part.object + 1 for part in earlier)]))
    objects: dict[int, int] = {}
    for index, match in matches.items():
        if match.object not in objects.values():
            objects.setdefault(parts[index].object, match.object)
    objects |= {number: next(numbers) for number in sorted({part.object for part in parts} - set(objects))}
    parts = [
        replace(
            _nearest_pose(scene, part, matches[index]) if index in matches else part,
            id=matches[index].id if index in matches else next(ids),
            object=objects[part.object],
        )
        for index, part in enumerate(parts)
    ]
    unseen = [missed for missed in remembered if missed.part not in matches.values() and missed.frames < REMEMBERED]
    history = History(next(ids), next(numbers), tuple(Missed(part, frames + 1) for part, frames in unseen))
    count = len(scene.parts)
    # The objects are settled, and must not be numbered afresh by contact.
    settled = replace(scene, parts=parts[:count], unscaled_parts=parts[count:], history=history, objects_from="cues")
    return replace(relate([settled])[0], objects_from=scene.objects_from)


def _change(part: Part, other: Part) -> float:
    """Measure a part's change in the picture, since the two frames' scales may differ."""
    first, second = (entry.scaled(1 / entry.translation[2]) for entry in (part, other))
    sizes = np.linalg.norm([first.size, second.size], axis=1)
    moved = np.linalg.norm(first.translation - second.translation) / sizes.mean()
    return float(moved + abs(np.log(sizes[0] / sizes[1])) + RENAMED * (part.volume != other.volume))


def _nearest_pose(scene: Scene, part: Part, earlier: Part) -> Part:
    volume = scene.volumes[part.volume]
    cpu = torch.device("cpu")
    symmetry = Volumes((volume,), torch.zeros(1, dtype=torch.long)).table(symmetry_of)
    turned, surfaces, axes = to_numpy(
        select(canonical(select(part.solid, None), symmetry, to_device(earlier.rotation, cpu)), 0)
    )
    renamed = dict(zip(volume.surfaces, np.take(volume.surfaces, surfaces).tolist(), strict=True))
    return replace(
        part,
        size=part.size[axes],
        rotation=turned.rotation.astype(float),
        faces=[face._replace(surface=renamed[face.surface]) for face in part.faces],
        unseen=[name for name, axis in zip("xyz", axes, strict=True) if "xyz"[axis] in part.unseen],
    )
