"""Names, poses and meshes of the parts and the ground, as every format needs them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element, indent, tostring

import numpy as np
from jaxtyping import Float, Int

from volparts.geometry.mesh import Mesh
from volparts.parts import Part, Wall
from volparts.scene import Scene
from volparts.vocabulary import Volume
from volparts.vocabulary.colours import APPROXIMATE_COLOUR, GROUND_COLOUR, Colour, colour_of

AROUND = 24
RINGS = 11

Pose = Float[np.ndarray, "4 4"]


class Material(NamedTuple):
    name: str
    colour: Colour  # in sRGB


GROUND_MATERIAL = Material("ground", GROUND_COLOUR)
WALL_MATERIAL = Material("wall", GROUND_COLOUR)
APPROXIMATE_MATERIAL = Material("approximate", APPROXIMATE_COLOUR)


@dataclass(eq=False, kw_only=True)
class Piece(Part):
    """One of those that a part is exported as."""

    of: Part
    piece: str


def objects_of(scene: Scene) -> dict[str, list[Part]]:
    """Return each object's parts, under its number and any name that the user gave them all."""
    objects = {}
    for number in sorted({part.object for part in scene.parts}):
        parts = [part for part in scene.parts if part.object == number]
        names = {part.name for part in parts}
        objects[_joined("object", number, names.pop() if len(names) == 1 else None)] = parts
    return objects


def walls_of(scene: Scene) -> dict[str, Wall]:
    return {f"wall_{number}": wall for number, wall in enumerate(scene.walls)}


def ground_patch(scene: Scene) -> tuple[Pose, float]:
    """Return the pose in the camera's frame of a square of ground under the parts, with z up; and half its side."""
    assert scene.ground
    to_world = scene.ground.camera_to_world
    centres = np.reshape([pose_of(part, to_world)[:2, 3] for part in scene.parts], (-1, 2))
    shift = np.eye(4)
    reach = scene.ground.height
    if len(centres):
        shift[:2, 3] = centres.mean(0)
        reach = float(np.abs(centres - shift[:2, 3]).max() + max(np.linalg.norm(part.size) for part in scene.parts))
    return np.linalg.inv(to_world) @ shift, reach


def name_of(part: Part) -> str:
    return (
        _joined(name_of(part.of), part.piece) if isinstance(part, Piece) else _joined(part.id, part.name, part.volume)
    )


def _joined(*words: str | int | None) -> str:
    return "_".join(_printable(str(word)) for word in words if word not in (None, ""))


def material_of(part: Part) -> Material:
    """Return the material of a part's volume, or the one that marks it as approximate."""
    if isinstance(part, Piece):
        return material_of(part.of)
    if part.approximate:
        return APPROXIMATE_MATERIAL
    return Material(_printable(part.volume), colour_of(part.volume))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "_" for letter in text)


def pose_of(part: Part, camera_to_file: Pose) -> Pose:
    pose = np.eye(4)
    pose[:3, :3] = part.rotation
    pose[:3, 3] = part.translation
    return camera_to_file @ pose


def low_polygon(volume: Volume) -> Mesh:
    return volume.tessellate(AROUND if volume.polygon is None else 0, RINGS if volume.rounded or volume.bend[1] else 2)


def mesh_of(volume: Volume, part: Part) -> tuple[Float[np.ndarray, "v 3"], Int[np.ndarray, "f 3"]]:
    """Return a part's watertight mesh, in its own frame."""
    unit = low_polygon(volume)
    vertices = part.solid.deform(unit.vertices).double().numpy()
    triangles = unit.triangles.numpy()
    # A cone's tip is many vertices in one place.
    _, first, same = np.unique((vertices / part.size).round(6) + 0, axis=0, return_index=True, return_inverse=True)
    triangles = same[triangles]
    return vertices[first], triangles[(triangles != np.roll(triangles, 1, 1)).all(1)]


def numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def rgba(colour: Colour) -> str:
    return numbers(value / 255 for value in (*colour, 255))


def xml_bytes(root: Element) -> bytes:
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True) + b"\n"
