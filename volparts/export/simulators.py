"""MJCF and URDF: fixed bodies in metres, with native primitives where the format has them."""

import hashlib
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from trimesh.exchange.stl import export_stl

from volparts.draw.overlay import colour_of
from volparts.export.collision import convex_pieces, primitive_of
from volparts.export.shapes import name_of, pose_of
from volparts.files import write_atomically
from volparts.scene import Scene


def write_mjcf(scene: Scene, path: Path, camera_to_world: Float[np.ndarray, "4 4"], margin: float) -> None:
    root = Element("mujoco", model="volparts")
    assets, world = SubElement(root, "asset"), SubElement(root, "worldbody")
    for index, part in enumerate(scene.parts):
        volume, name, pose = scene.volumes[part.volume], name_of(index, part), pose_of(part, camera_to_world)
        turn = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
        body = SubElement(world, "body", name=name, pos=_text(pose[:3, 3]), quat=_text(turn))
        colour = _text(np.append(colour_of(part.volume), 255) / 255)
        if primitive := primitive_of(volume, part, margin):
            size = primitive.half[{"sphere": [0], "cylinder": [0, 2]}.get(primitive.kind, [0, 1, 2])]
            SubElement(body, "geom", name=name, type=primitive.kind, size=_text(size), rgba=colour)
            continue
        for number, piece in enumerate(convex_pieces(volume, part, margin)):  # MuJoCo takes the hull of the vertices
            SubElement(assets, "mesh", name=f"{name}_{number}", vertex=_text(piece.vertices.ravel()))
            SubElement(body, "geom", name=f"{name}_{number}", type="mesh", mesh=f"{name}_{number}", rgba=colour)
    _write(root, path)


def write_urdf(scene: Scene, path: Path, camera_to_world: Float[np.ndarray, "4 4"], margin: float) -> None:
    """Meshes go into a folder beside the file. They are named after their contents, so none is ever replaced."""
    root = Element("robot", name="volparts")
    SubElement(root, "link", name="world")
    for index, part in enumerate(scene.parts):
        volume, name, pose = scene.volumes[part.volume], name_of(index, part), pose_of(part, camera_to_world)
        shapes: list[tuple[str, dict[str, Any]]] = []
        if (primitive := primitive_of(volume, part, margin)) and primitive.kind != "ellipsoid":
            radius, length = _text(primitive.half[:1]), _text(2 * primitive.half[2:])
            sizes = {"box": {"size": _text(2 * primitive.half)}, "cylinder": {"radius": radius, "length": length}}
            shapes.append((primitive.kind, sizes.get(primitive.kind, {"radius": radius})))
        else:
            for content in (export_stl(piece) for piece in convex_pieces(volume, part, margin)):
                file = f"meshes/{hashlib.sha256(content).hexdigest()[:16]}.stl"
                write_atomically(path.parent / file, content)
                shapes.append(("mesh", {"filename": file}))
        link = SubElement(root, "link", name=name)
        for role in ("visual", "collision"):
            for kind, attributes in shapes:
                SubElement(SubElement(SubElement(link, role), "geometry"), kind, attributes)
        joint = SubElement(root, "joint", name=f"{name}_joint", type="fixed")
        SubElement(joint, "parent", link="world")
        SubElement(joint, "child", link=name)
        with warnings.catch_warnings(action="ignore"):  # in gimbal lock, any of the equal angles will do
            angles = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
        SubElement(joint, "origin", xyz=_text(pose[:3, 3]), rpy=_text(angles))
    _write(root, path)


def _text(values: Iterable[float]) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def _write(root: Element, path: Path) -> None:
    indent(root)
    write_atomically(path, tostring(root, "utf-8", xml_declaration=True) + b"\n")
