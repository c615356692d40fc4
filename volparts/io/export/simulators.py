"""MJCF and URDF: fixed bodies in metres, with native primitives where the format has them."""

import hashlib
import warnings
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import trimesh
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from trimesh.exchange.stl import export_stl

from volparts.io.export.collision import Primitive, convex_pieces, primitive_of
from volparts.io.export.shapes import mesh_of, name_of, pose_of
from volparts.parts import Part, SceneData
from volparts.vocabulary.colours import colour_of

DENSITY = 1000.0  # kg/m³: water's, which MuJoCo assumes too
ROUND = 0.85  # the fitted axes of a real ball differ by up to this ratio


def mjcf_bytes(scene: SceneData, camera_to_world: Float[np.ndarray, "4 4"], margin: float) -> bytes:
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
    return _xml(root)


def urdf_bytes(
    scene: SceneData, camera_to_world: Float[np.ndarray, "4 4"], margin: float
) -> tuple[bytes, dict[str, bytes]]:
    """The file and its meshes, which are named after their contents, so that none is ever replaced."""
    root, meshes = Element("robot", name="volparts"), {}
    SubElement(root, "link", name="world")
    for index, part in enumerate(scene.parts):
        volume, name, pose = scene.volumes[part.volume], name_of(index, part), pose_of(part, camera_to_world)
        shapes: list[tuple[str, dict[str, Any]]] = []
        primitive = primitive_of(volume, part, margin)
        if primitive and primitive.kind == "ellipsoid":  # which URDF lacks
            primitive = Primitive("sphere", np.full(3, part.size.max() / 2 + margin)) if _is_ball(part) else None
        if primitive:
            radius, length = _text(primitive.half[:1]), _text(2 * primitive.half[2:])
            sizes = {"box": {"size": _text(2 * primitive.half)}, "cylinder": {"radius": radius, "length": length}}
            shapes.append((primitive.kind, sizes.get(primitive.kind, {"radius": radius})))
        else:
            for content in (export_stl(piece) for piece in convex_pieces(volume, part, margin)):
                file = f"meshes/{hashlib.sha256(content).hexdigest()[:16]}.stl"
                meshes[file] = content
                shapes.append(("mesh", {"filename": file}))
        link = SubElement(root, "link", name=name)
        _add_inertial(link, trimesh.Trimesh(*mesh_of(volume, part)))
        for role in ("visual", "collision"):
            for kind, attributes in shapes:
                SubElement(SubElement(SubElement(link, role), "geometry"), kind, attributes)
        joint = SubElement(root, "joint", name=f"{name}_joint", type="fixed")
        SubElement(joint, "parent", link="world")
        SubElement(joint, "child", link=name)
        with warnings.catch_warnings(action="ignore"):  # in gimbal lock, any of the equal angles will do
            angles = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
        SubElement(joint, "origin", xyz=_text(pose[:3, 3]), rpy=_text(angles))
    return _xml(root), meshes


def _is_ball(part: Part) -> bool:
    return part.size.min() >= ROUND * part.size.max()


def _add_inertial(link: Element, mesh: trimesh.Trimesh) -> None:
    """Gazebo drops a link that has none."""
    mesh.density = DENSITY
    inertial = SubElement(link, "inertial")
    SubElement(inertial, "origin", xyz=_text(mesh.center_mass), rpy="0 0 0")
    SubElement(inertial, "mass", value=_text([mesh.mass]))
    moments = {f"i{'xyz'[a]}{'xyz'[b]}": _text([mesh.moment_inertia[a, b]]) for a in range(3) for b in range(a, 3)}
    SubElement(inertial, "inertia", moments)


def _text(values: Iterable[float]) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def _xml(root: Element) -> bytes:
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True) + b"\n"
