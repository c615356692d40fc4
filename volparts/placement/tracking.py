"""The frames of a video: a part keeps its id, and of its equal poses the one nearest to that which it had."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from volparts.common.host import to_device
from volparts.common.tensors import select, to_numpy
from volparts.parts import Part, SceneData
from volparts.placement.relations import AnyScene, relate
from volparts.vocabulary import Volumes, symmetry_of
from volparts.vocabulary.symmetry import canonical

FARTHEST = 1.0  # that a part may move between frames, in its own diagonals
RENAMED = 0.4  # counts as much as such a move


def continued(scene: AnyScene, previous: SceneData) -> AnyScene:
    """A part that is new gets an id, and its object a number, above all those of the `previous` frame."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and single photos do without

    parts, earlier = scene.parts + scene.unscaled_parts, previous.parts + previous.unscaled_parts
    costs = np.reshape([[_change(part, other) for other in earlier] for part in parts], (len(parts), len(earlier)))
    pairs = zip(*linear_sum_assignment(costs.clip(None, FARTHEST)), strict=True)
    matches = {index: earlier[other] for index, other in pairs if costs[index, other] < FARTHEST}
    ids = itertools.count(max((part.id for part in earlier), default=-1) + 1)
    numbers, objects = itertools.count(max((part.object for part in earlier), default=-1) + 1), dict[int, int]()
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
    return relate([replace(scene, parts=parts[: len(scene.parts)], unscaled_parts=parts[len(scene.parts) :])])[0]


def _change(part: Part, other: Part) -> float:
    """In the picture, since the two frames' scales may differ."""
    first, second = (entry.scaled(1 / entry.translation[2]) for entry in (part, other))
    sizes = np.linalg.norm([first.size, second.size], axis=1)
    moved = np.linalg.norm(first.translation - second.translation) / sizes.mean()
    return float(moved + abs(np.log(sizes[0] / sizes[1])) + RENAMED * (part.volume != other.volume))


def _nearest_pose(scene: SceneData, part: Part, earlier: Part) -> Part:
    volume, cpu = scene.volumes[part.volume], torch.device("cpu")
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
