"""Which parts touch, and how, in terms that do not depend on the viewpoint."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from volparts.common.host import owners, starts, to_device
from volparts.common.tensors import select, to_numpy
from volparts.geometry import Primitives
from volparts.parts import Part, Relation, SceneData
from volparts.vocabulary import Volume, Volumes, symmetry_of

TOUCHING = 0.12  # the widest gap, as a share of the smaller part's diagonal
ALIGNED = 20.0  # degrees
ON_AXIS = 0.25  # how far the axes of coaxial parts may be apart, in widths of the thicker one
AnyScene = TypeVar("AnyScene", bound=SceneData)


def relate(scenes: Sequence[AnyScene], device: torch.device | None = None) -> list[AnyScene]:
    """The scenes with the relations of their touching parts, which are numbered by the object that they form."""
    parts = [part for scene in scenes for part in scene.parts]
    volumes = [scene.volumes[part.volume] for scene in scenes for part in scene.parts]
    owner, firsts = owners([scene.parts for scene in scenes]), starts([scene.parts for scene in scenes])
    diagonals, centres = (
        np.array([np.linalg.norm(part.size) for part in parts]),
        np.reshape([part.translation for part in parts], (-1, 3)),
    )
    pairs = np.argwhere(np.triu(owner[:, None] == owner, 1))
    pairs = pairs[np.linalg.norm(centres[pairs[:, 0]] - centres[pairs[:, 1]], axis=1) <= 0.7 * diagonals[pairs].sum(1)]
    relations, objects = [list[Relation]() for _ in scenes], DisjointSet(range(len(parts)))
    if len(pairs):
        gaps, contacts = _closest(parts, volumes, pairs, diagonals[pairs].min(1), device or torch.device("cpu"))
        for (a, b), contact in zip(pairs[gaps <= TOUCHING].tolist(), contacts[gaps <= TOUCHING], strict=True):
            ids = a - int(firsts[owner[a]]), b - int(firsts[owner[a]])
            relations[owner[a]].append(_relation(ids, (parts[a], parts[b]), (volumes[a], volumes[b]), contact))
            objects.merge(a, b)
    related = []
    for scene, first, found in zip(scenes, firsts.tolist(), relations, strict=False):
        numbers = np.unique([min(objects.subset(first + n)) for n in range(len(scene.parts))], return_inverse=True)[1]
        numbered = [replace(part, object=number) for part, number in zip(scene.parts, numbers.tolist(), strict=True)]
        related.append(replace(scene, parts=numbered, relations=found))
    return related


@cache
def has_own_axis(volume: Volume) -> bool:
    """Then z is its main axis. Where symmetry lets any axis be z, the longest is."""
    return bool((symmetry_of(volume).axes[:, 2] == 2).all())


def _closest(
    parts: list[Part],
    volumes: list[Volume],
    pairs: Int[np.ndarray, "p 2"],
    sizes: Float[np.ndarray, " p"],
    device: torch.device,
) -> tuple[Float[np.ndarray, " p"], Float[np.ndarray, "p 2 3"]]:
    """Each pair's gap in units of its size, and where the parts come closest, in each one's unit volume."""
    choices, index = tuple(sorted(set(volumes), key=id)), to_device(pairs, device)
    kinds = Volumes(choices, to_device([choices.index(volume) for volume in volumes], device)[index])
    primitives = select(
        Primitives(*(to_device(field, device) for field in zip(*(part.fields for part in parts), strict=True))), index
    )
    unit = kinds.table(_surface_points)
    points = primitives.place(unit).flip(1)  # of the other part
    # The gap runs from each point to the part's surface, along the line to its centre. It is negative inside.
    inner = primitives.unplace(points)
    gauge = kinds.table(Volume.surface).gauge(inner).clamp_min(1e-6)
    gaps = (
        (points - primitives.place(inner / gauge[..., None])).norm(dim=3)
        * (gauge - 1).sign()
        / to_device(sizes, device)[:, None, None]
    )
    gaps = gaps.masked_fill(~unit.any(3).flip(1), torch.inf).flatten(1)
    near = (gaps < gaps.amin(1, keepdim=True).clamp_min(0) + 0.04).to(points)
    contact = near[:, None] @ points.flatten(1, 2) / near.sum(1)[:, None, None]
    return to_numpy((gaps.amin(1), primitives.unplace(contact[:, None])[:, :, 0]))


def _relation(
    ids: tuple[int, int], parts: tuple[Part, Part], volumes: tuple[Volume, Volume], contacts: Float[np.ndarray, "2 3"]
) -> Relation:
    axes = [2 if has_own_axis(volume) else int(part.size.argmax()) for part, volume in zip(parts, volumes, strict=True)]
    directions = np.array([part.rotation[:, axis] for part, axis in zip(parts, axes, strict=True)])
    angle = float(np.degrees(np.arccos(min(abs(directions[0] @ directions[1]), 1))))
    width = max(np.delete(part.size, axis).max() for part, axis in zip(parts, axes, strict=True))
    kind = "perpendicular" if angle > 90 - ALIGNED else "oblique" if angle > ALIGNED else "parallel"
    offset = parts[1].translation - parts[0].translation
    if kind == "parallel" and np.linalg.norm(np.cross(offset, directions), axis=1).min() < ON_AXIS * width:
        kind = "coaxial"
    first, second = (
        "end" if np.abs(contact).argmax() == axis else "side" for contact, axis in zip(contacts, axes, strict=True)
    )
    return Relation(
        ids, (first, second), kind, angle, float(np.linalg.norm(parts[1].size) / np.linalg.norm(parts[0].size))
    )


@cache
def _surface_points(volume: Volume) -> Float[Tensor, "n 3"]:
    """All over the unit volume, its ends included."""
    mesh = volume.tessellate(24, 11)
    return torch.cat([mesh.vertices, mesh.vertices[mesh.triangles[mesh.surfaces >= volume.sides]].mean(1)])
