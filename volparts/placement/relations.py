"""Which parts touch, and how, in terms that do not depend on the viewpoint."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.distance import cdist
from torch import Tensor

from volparts.common.host import owners, starts, to_device
from volparts.common.tensors import select, to_numpy
from volparts.geometry import Primitives
from volparts.parts import Part, Relation, Side, primitives_of
from volparts.scene import Scene
from volparts.vocabulary import Volume, Volumes, symmetry_of

TOUCHING = 0.12  # the widest gap, as a share of the smaller part's diagonal
HELD = 0.8  # the longest diagonal of what a hollow part holds, as a share of its own
ALIGNED = 20.0  # degrees
ON_AXIS = 0.25  # how far the axes of coaxial parts may be apart, in widths of the thicker one

Touch = tuple[int, int, Relation]  # with the places of its two parts in their scene's list


def relate(scenes: Sequence[Scene], device: torch.device | None = None) -> list[Scene]:
    """Return the scenes with the relations of their touching parts, and with what supports each part.

    Where the cues did not tell the objects, parts that touch become one.
    """
    scenes = [scene.conformed() for scene in scenes]
    parts = [part for scene in scenes for part in scene.parts]
    if not parts:
        return [replace(scene, relations=[]) for scene in scenes]
    device = device or torch.device("cpu")
    volumes = [scene.volumes[part.volume] for scene in scenes for part in scene.parts]
    choices = tuple(dict.fromkeys(volume for scene in scenes for volume in scene.volumes.values()))
    kinds = Volumes(choices, to_device([choices.index(volume) for volume in volumes], device))
    primitives = primitives_of(parts, device)
    owner = owners([scene.parts for scene in scenes])
    firsts = starts([scene.parts for scene in scenes])

    touching: list[list[Touch]] = [[] for _ in scenes]
    pairs = np.concatenate([first + _near_pairs(scene.parts) for scene, first in zip(scenes, firsts, strict=False)])
    if len(pairs):
        diagonals = np.linalg.norm([part.size for part in parts], axis=1)
        gaps, contacts = _closest(*select((kinds, primitives), to_device(pairs, device)), diagonals[pairs].min(1))
        for (a, b), contact in zip(pairs[gaps <= TOUCHING].tolist(), contacts[gaps <= TOUCHING], strict=True):
            first = int(firsts[owner[a]])
            relation = _relation((parts[a], parts[b]), (volumes[a], volumes[b]), contact)
            touching[owner[a]].append((a - first, b - first, relation))
    levels = np.zeros((len(parts), 2))
    if any(scene.ground for scene in scenes):
        planes = np.array([np.append(*scene.ground) if scene.ground else np.zeros(4) for scene in scenes])
        normals, camera_heights = to_device(planes[owner], device).split([3, 1], 1)
        heights = (primitives.place(kinds.table(_surface_points)) @ normals[..., None])[..., 0] + camera_heights
        levels = to_numpy(torch.stack(tuple(heights.aminmax(dim=1)), 1))
    return [*map(_related, scenes, touching, np.split(levels, firsts[1:-1]))]


def _near_pairs(parts: Sequence[Part]) -> Int[np.ndarray, "p 2"]:
    """List the pairs whose centres are near enough for them to touch."""
    if len(parts) < 2:
        return np.zeros((0, 2), int)
    reaches = 0.7 * np.linalg.norm([part.size for part in parts], axis=1)
    centres = np.array([part.translation for part in parts])
    return np.argwhere(np.triu(cdist(centres, centres) <= reaches[:, None] + reaches, 1))


def _related(scene: Scene, touching: list[Touch], levels: Float[np.ndarray, "n 2"]) -> Scene:
    """`levels` are the parts' lowest and highest points over the ground."""
    objects = [part.object for part in scene.parts]
    if scene.objects_from == "contact":
        sets = DisjointSet(range(len(objects)))
        for a, b, _ in touching:
            sets.merge(a, b)
        objects = np.unique([min(sets.subset(n)) for n in range(len(objects))], return_inverse=True)[1].tolist()
    grounded = [
        bottom < TOUCHING * np.linalg.norm(part.size) for part, (bottom, _) in zip(scene.parts, levels, strict=True)
    ]
    supports = ["ground" if scene.ground and stands else "none" for stands in grounded]
    relations = []
    for a, b, relation in touching:
        upper, lower = sorted((a, b), key=lambda part: -levels[part].sum())
        on_top = levels[upper, 0] > levels[lower].mean()
        is_resting = scene.ground and objects[a] != objects[b] and (on_top or not grounded[upper])
        if is_resting:
            supports[upper] = "object"
        relations.append(relation._replace(resting=scene.parts[upper].id if is_resting else None))
    held = {number for number, support in zip(objects, supports, strict=True) if support != "none"}
    parts = [
        replace(part, object=number, support="attached" if support == "none" and number in held else support)
        for part, number, support in zip(scene.parts, objects, supports, strict=True)
    ]
    for part in parts:
        part.open_side = None
    for a, b, _ in touching:
        for outer, inner in ((parts[a], parts[b]), (parts[b], parts[a])):
            outer.open_side = outer.open_side or _opening(outer, inner, scene)
    return replace(scene, parts=parts, relations=relations)


def _opening(outer: Part, inner: Part, scene: Scene) -> Side | None:
    """Say on which side a part is open, if it holds another object's. It opens upwards, or towards the camera."""
    volume = scene.volumes[outer.volume]
    if outer.approximate or outer.object == inner.object or not volume.straight or volume.bend[1]:
        return None
    if np.linalg.norm(inner.size) > HELD * np.linalg.norm(outer.size):
        return None
    points = inner.solid.place(_surface_points(scene.volumes[inner.volume]))
    if (volume.gauge(outer.solid.unplace(points)) < 1).float().mean() < 0.4:
        return None
    towards = -outer.translation / np.linalg.norm(outer.translation) + (scene.ground.normal if scene.ground else 0)
    any_side = volume.square and not outer.shape.get("taper")
    facing = towards @ outer.rotation
    return get_args(Side)[np.where([any_side, any_side, True] * 2, np.r_[facing, -facing], -np.inf).argmax()]


@cache
def has_own_axis(volume: Volume) -> bool:
    """Say whether z is its main axis. Where symmetry lets any axis be z, the longest is."""
    return bool((symmetry_of(volume).axes[:, 2] == 2).all())


def _closest(
    kinds: Volumes, primitives: Primitives, sizes: Float[np.ndarray, " p"]
) -> tuple[Float[np.ndarray, " p"], Float[np.ndarray, "p 2 3"]]:
    """Return the gap of each pair [p 2] over its size, and where its parts come closest, in their unit volumes."""
    device = kinds.number.device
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


def _relation(parts: tuple[Part, Part], volumes: tuple[Volume, Volume], contacts: Float[np.ndarray, "2 3"]) -> Relation:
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
        parts=(parts[0].id, parts[1].id),
        attached=(first, second),
        axes=kind,
        angle=angle,
        size_ratio=float(np.linalg.norm(parts[1].size) / np.linalg.norm(parts[0].size)),
    )


@cache
def _surface_points(volume: Volume) -> Float[Tensor, "n 3"]:
    """Spread points all over the unit volume, its ends included."""
    mesh = volume.tessellate(24, 11)
    return torch.cat([mesh.vertices, mesh.vertices[mesh.triangles[mesh.surfaces >= volume.sides]].mean(1)])
