"""Which parts touch, and how, in terms that do not depend on the viewpoint."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from volparts.scene import Part, Relation, Scene
from volparts.vocabulary import Volume, symmetry_of

TOUCHING = 0.12  # the widest gap, as a share of the smaller part's diagonal
ALIGNED = 20.0  # degrees
ON_AXIS = 0.25  # how far the axes of coaxial parts may be apart, in widths of the thicker one


def relate(scene: Scene) -> Scene:
    """The scene with the relations of its touching parts, which are numbered by the object that they form."""
    relations, objects = [], DisjointSet(range(len(scene.parts)))
    for a, b in itertools.combinations(range(len(scene.parts)), 2):
        if relation := _relation(scene, a, b):
            relations.append(relation)
            objects.merge(a, b)
    firsts = [min(objects.subset(index)) for index in range(len(scene.parts))]
    numbers = np.unique(firsts, return_inverse=True)[1].tolist()
    parts = [replace(part, object=number) for part, number in zip(scene.parts, numbers, strict=True)]
    return replace(scene, parts=parts, relations=relations)


@cache
def has_own_axis(volume: Volume) -> bool:
    """Then z is its main axis. Where symmetry lets any axis be z, the longest is."""
    return bool((symmetry_of(volume).axes[:, 2] == 2).all())


def _relation(scene: Scene, a: int, b: int) -> Relation | None:
    parts = scene.parts[a], scene.parts[b]
    volumes, diagonals = [scene.volumes[part.volume] for part in parts], [np.linalg.norm(part.size) for part in parts]
    offset = parts[1].translation - parts[0].translation
    if np.linalg.norm(offset) > 0.7 * sum(diagonals):
        return None
    points = [part.solid.place(_skin(volume)) for part, volume in zip(parts, volumes, strict=True)]
    gaps = torch.cat([_gaps(parts[0], volumes[0], points[1]), _gaps(parts[1], volumes[1], points[0])])
    if gaps.min() > TOUCHING * min(diagonals):
        return None
    contact = torch.cat(points[::-1])[gaps < gaps.min().clamp_min(0) + 0.04 * min(diagonals)].mean(0)

    axes = [2 if has_own_axis(volume) else int(part.size.argmax()) for part, volume in zip(parts, volumes, strict=True)]
    directions = [part.rotation[:, axis] for part, axis in zip(parts, axes, strict=True)]
    angle = float(np.degrees(np.arccos(min(abs(directions[0] @ directions[1]), 1))))
    width = max(np.delete(part.size, axis).max() for part, axis in zip(parts, axes, strict=True))
    kind = "perpendicular" if angle > 90 - ALIGNED else "oblique" if angle > ALIGNED else "parallel"
    if kind == "parallel" and min(np.linalg.norm(np.cross(offset, own)) for own in directions) < ON_AXIS * width:
        kind = "coaxial"
    first, second = (_where(*own, contact) for own in zip(parts, axes, strict=True))
    return Relation((a, b), (first, second), kind, angle, float(diagonals[1] / diagonals[0]))


@cache
def _skin(volume: Volume) -> Float[Tensor, "n 3"]:
    """Points all over the unit volume, its ends included."""
    mesh = volume.tessellate(24, 11)
    corners = mesh.vertices[mesh.triangles[mesh.surfaces >= volume.sides]]
    return torch.cat([mesh.vertices, corners.mean(1)])


def _gaps(part: Part, volume: Volume, points: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
    """From each point to the part's surface along the line to its centre; negative inside."""
    unit = part.solid.unplace(points)
    gauge = volume.gauge(unit).clamp_min(1e-6)
    return (points - part.solid.place(unit / gauge[:, None])).norm(dim=1) * (gauge - 1).sign()


def _where(part: Part, axis: int, contact: Float[Tensor, " 3"]) -> str:
    unit = part.solid.unplace(contact[None])[0].abs()
    return "end" if unit.argmax() == axis else "side"
