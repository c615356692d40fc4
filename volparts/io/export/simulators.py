"""MJCF and URDF: bodies in metres, with native primitives where the format has them."""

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
from volparts.io.export.shapes import ground_patch, mesh_of, name_of, objects_of, pose_of
from volparts.parts import Part, SceneData
from volparts.vocabulary.colours import colour_of

DENSITY = 1000.0  # kg/m³: water's, which MuJoCo assumes too
GROUND_DEPTH = 0.1  # metres
ROUND = 0.85  # the fitted axes of a real ball differ by up to this ratio


def mjcf_bytes(scene: SceneData, camera_to_world: Float[np.ndarray, "4 4"], margin: float, free: bool) -> bytes:
    root = Element("mujoco", model="volparts")
    if free:  # without rolling friction, a can on its side would never stop
        SubElement(SubElement(root, "default"), "geom", condim="6", friction="1 0.005 0.005")
    assets, world = SubElement(root, "asset"), SubElement(root, "worldbody")
    if scene.ground:
        pose, reach = ground_patch(scene)
        SubElement(world, "geom", _placed(camera_to_world @ pose), name="ground", type="plane", size=_text([reach] * 3))
    groups = objects_of(scene) if free else {name_of(part): [part] for part in scene.parts}
    for body_name, parts in groups.items():
        frame = pose_of(parts[0], camera_to_world)
        body = SubElement(world, "body", _placed(frame), name=body_name)
        if free:
            SubElement(body, "freejoint", name=body_name)
        for part in parts:
            volume, name = scene.volumes[part.volume], name_of(part)
            common = _placed(pose_of(part, np.linalg.inv(frame) @ camera_to_world)) if part is not parts[0] else {}
            common["rgba"] = _text(np.append(colour_of(part.volume), 255) / 255)
            if primitive := primitive_of(volume, part, margin):
                if free and primitive.kind == "ellipsoid" and _is_ball(part):  # or the fit's errors would roll it over
                    primitive = Primitive("sphere", np.full(3, primitive.half.mean()))
                size = primitive.half[{"sphere": [0], "cylinder": [0, 2]}.get(primitive.kind, [0, 1, 2])]
                SubElement(body, "geom", common, name=name, type=primitive.kind, size=_text(size))
                continue
            for number, piece in enumerate(convex_pieces(volume, part, margin)):  # MuJoCo takes the vertices' hull
                SubElement(assets, "mesh", name=f"{name}_{number}", vertex=_text(piece.vertices.ravel()))
                SubElement(body, "geom", common, name=f"{name}_{number}", type="mesh", mesh=f"{name}_{number}")
    return _xml(root)


def _placed(pose: Float[np.ndarray, "4 4"]) -> dict[str, str]:
    return {"pos": _text(pose[:3, 3]), "quat": _text(Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True))}


def urdf_bytes(
    scene: SceneData, camera_to_world: Float[np.ndarray, "4 4"], margin: float, free: bool
) -> tuple[bytes, dict[str, bytes]]:
    """The file and its meshes, which are named after their contents, so that none is ever replaced."""
    root, meshes, firsts = Element("robot", name="volparts"), {}, dict[int, Part]()
    SubElement(root, "link", name="world")
    if scene.ground:  # URDF has no plane
        pose, reach = ground_patch(scene)
        slab = trimesh.creation.box((2 * reach, 2 * reach, GROUND_DEPTH))
        _add_link(root, "ground", slab, [("box", {"size": _text(slab.extents)})])
        sunk = trimesh.transformations.translation_matrix([0, 0, -GROUND_DEPTH / 2])
        _add_joint(root, "world", "ground", "fixed", camera_to_world @ pose @ sunk)
    for part in scene.parts:
        volume, name, pose = scene.volumes[part.volume], name_of(part), pose_of(part, camera_to_world)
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
        _add_link(root, name, trimesh.Trimesh(*mesh_of(volume, part)), shapes)
        if free and (first := firsts.setdefault(part.object, part)) is not part:
            _add_joint(root, name_of(first), name, "fixed", np.linalg.inv(pose_of(first, camera_to_world)) @ pose)
        else:
            _add_joint(root, "world", name, "floating" if free else "fixed", pose)
    return _xml(root), meshes


def _add_link(root: Element, name: str, solid: trimesh.Trimesh, shapes: list[tuple[str, dict[str, Any]]]) -> None:
    link = SubElement(root, "link", name=name)
    _add_inertial(link, solid)
    for role in ("visual", "collision"):
        for kind, attributes in shapes:
            SubElement(SubElement(SubElement(link, role), "geometry"), kind, attributes)


def _add_joint(root: Element, parent: str, child: str, kind: str, pose: Float[np.ndarray, "4 4"]) -> None:
    joint = SubElement(root, "joint", name=f"{child}_joint", type=kind)
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=child)
    with warnings.catch_warnings(action="ignore"):  # in gimbal lock, any of the equal angles will do
        angles = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
    SubElement(joint, "origin", xyz=_text(pose[:3, 3]), rpy=_text(angles))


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
