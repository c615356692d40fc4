"""What is exported in pieces: a hollow part as its walls and its floor, and a room's walls as slabs."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from volparts.io.export.shapes import Piece, walls_of
from volparts.parts import Part
from volparts.scene import Scene
from volparts.vocabulary import Volume, parse_vocabulary

(SLAB,) = parse_vocabulary({"": {"section": "square", "size": dict.fromkeys("xyz", 1)}}).values()
THICKNESS = 0.025  # of a hollow part's walls and floor, as a share of its shortest side
STAVES = 16  # round a circular one
WALL_THICKNESS = 0.1  # metres


def with_hollows_opened(scene: Scene) -> Scene:
    parts = [
        piece
        for part in scene.parts
        for piece in (_shell(part, scene.volumes[part.volume], part.open_side) if part.open_side else [part])
    ]
    return replace(scene, parts=parts, volumes=scene.volumes | {SLAB.name: SLAB})


def wall_slabs(scene: Scene) -> dict[str, tuple[Float[np.ndarray, "4 4"], Float[np.ndarray, " 3"]]]:
    """Return each wall's pose in the camera's frame, and its size. It stands back from any part that would enter it."""
    points = [part.solid.place(scene.volumes[part.volume].mesh.vertices).numpy() for part in scene.parts]
    every = np.concatenate([np.zeros((0, 3)), *points])
    slabs = {}
    for name, wall in walls_of(scene).items():
        along = wall.corners[1] - wall.corners[0]
        upwards = wall.corners[3] - wall.corners[0]
        size = np.array([np.linalg.norm(along), np.linalg.norm(upwards), WALL_THICKNESS])
        rotation = np.c_[along / size[0], upwards / size[1], wall.normal]
        local = (every - wall.corners.mean(0)) @ rotation
        behind = -local[(np.abs(local[:, :2]) < size[:2] / 2).all(1), 2].min(initial=0)
        pose = np.eye(4)
        pose[:3, :3] = rotation
        pose[:3, 3] = wall.corners.mean(0) - (behind + WALL_THICKNESS / 2) * wall.normal
        slabs[name] = pose, size
    return slabs


def _shell(part: Part, volume: Volume, open_side: str) -> list[Part]:
    """Line a part with slabs, on every side but the open one."""
    axis = "xyz".index(open_side[1])
    sign = int(f"{open_side[0]}1")
    thickness = THICKNESS * part.size.min()
    section = volume.section(STAVES if volume.polygon is None else 0)
    # The unit volume is turned so that it opens towards +z. Only a box may open along another axis than z.
    turn = torch.eye(3).roll(axis - 2, 0).T * torch.tensor([1, sign, sign])[:, None]
    bottom, top = (
        part.solid.place(torch.nn.functional.pad(section, (0, 1), value=level) @ turn).double().numpy()
        for level in (-1, 1)
    )
    common: dict[str, Any] = vars(part) | {"open_side": None}
    pieces: list[Part] = []
    for number in range(len(section)):
        feet = bottom[[number - 1, number]]
        heads = top[[number - 1, number]]
        along = feet[1] - feet[0] + heads[1] - heads[0]
        upwards = heads.mean(0) - feet.mean(0)
        size = np.array([np.linalg.norm(along) / 2, thickness, np.linalg.norm(upwards)])
        along /= np.linalg.norm(along)
        inwards = np.cross(upwards, along) / np.linalg.norm(np.cross(upwards, along))
        fields = {
            "volume": SLAB.name,
            "shape": {},
            "size": size,
            "rotation": np.c_[along, inwards, np.cross(along, inwards)],
            "translation": (feet.mean(0) + heads.mean(0) + thickness * inwards) / 2,
        }
        pieces.append(Piece(**common | fields, of=part, piece=f"side{number}"))
    size = part.size * np.where(np.arange(3) < 2, 1 - part.shape.get("taper", 0) * (sign < 0), 1)
    size[axis] = thickness
    centre = bottom.mean(0) if volume.square else part.translation - sign * part.rotation[:, 2] * part.size[2] / 2
    fields = {"shape": {}, "size": size, "translation": centre + sign * part.rotation[:, axis] * thickness / 2}
    return [Piece(**common | fields, of=part, piece="floor"), *pieces]
