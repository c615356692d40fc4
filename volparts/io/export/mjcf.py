"""MJCF: bodies in metres, with native primitives where MuJoCo has them."""

from xml.etree.ElementTree import Element, SubElement

import numpy as np
from scipy.spatial.transform import Rotation

from volparts.io.export.collision import ROLLING_FRICTION, convex_pieces, free_primitive_of, primitive_of
from volparts.io.export.pieces import wall_slabs
from volparts.io.export.shapes import (
    Pose,
    ground_patch,
    material_of,
    name_of,
    numbers,
    objects_of,
    pose_of,
    rgba,
    xml_bytes,
)
from volparts.parts import Part
from volparts.scene import Scene
from volparts.vocabulary import Volume

Attributes = dict[str, str]

SIZE_AXES = {"box": [0, 1, 2], "ellipsoid": [0, 1, 2], "cylinder": [0, 2], "sphere": [0]}
APPROXIMATE_GROUP = "1"
ROLLING = {"condim": "6", "friction": numbers([1, ROLLING_FRICTION, ROLLING_FRICTION])}
# Two geoms collide if the contype of one shares a bit with the conaffinity of the other, and both default to 1.
# So the file's solids meet each other, while its margins meet only what the user adds, such as a robot.
SOLID = {"contype": "2", "conaffinity": "3"}
MARGIN = {"contype": "0", "conaffinity": "1", "density": "0", "group": "3"}


def mjcf_bytes(scene: Scene, camera_to_world: Pose, margin: float, free: bool) -> bytes:
    """Return a model with a fixed body for each part, or with `free` a free body for each object."""
    root = Element("mujoco", model="volparts")
    assets = SubElement(root, "asset")
    world = SubElement(root, "worldbody")
    contact = ROLLING if free else {}
    if free and margin:
        contact = ROLLING | SOLID
    if scene.ground:
        pose, reach = ground_patch(scene)
        plane = _placed(camera_to_world @ pose) | contact
        SubElement(world, "geom", plane, name="ground", type="plane", size=numbers([reach] * 3))
    for name, (pose, size) in wall_slabs(scene).items():
        SubElement(
            world, "geom", _placed(camera_to_world @ pose) | contact, name=name, type="box", size=numbers(size / 2)
        )

    bodies = objects_of(scene) if free else {name_of(part): [part] for part in scene.parts}
    for body_name, parts in bodies.items():
        body_to_world = pose_of(parts[0], camera_to_world)
        camera_to_body = np.linalg.inv(body_to_world) @ camera_to_world
        body = SubElement(world, "body", _placed(body_to_world), name=body_name)
        if free:
            SubElement(body, "freejoint", name=body_name)
        for part in parts:
            volume = scene.volumes[part.volume]
            common = {"rgba": rgba(material_of(part).colour)} | contact
            if part is not parts[0]:
                common |= _placed(pose_of(part, camera_to_body))
            if part.approximate:
                common["group"] = APPROXIMATE_GROUP
            # Free bodies touch, so grown ones would start inside each other. Their margin is a geom of its own.
            for shape in _shapes(assets, name_of(part), volume, part, 0 if free else margin, rolls=free):
                SubElement(body, "geom", shape | common)
            if free and margin:
                for shape in _shapes(assets, f"margin_{name_of(part)}", volume, part, margin, rolls=False):
                    SubElement(body, "geom", shape | common | MARGIN)
    return xml_bytes(root)


def _shapes(assets: Element, name: str, volume: Volume, part: Part, margin: float, rolls: bool) -> list[Attributes]:
    """Return the name and shape of each of a part's geoms, and add the meshes that they need to `assets`."""
    primitive = free_primitive_of(volume, part) if rolls else primitive_of(volume, part, margin)
    if primitive:
        size = primitive.half[SIZE_AXES[primitive.kind]]
        return [{"name": name, "type": primitive.kind, "size": numbers(size)}]
    shapes = []
    for number, piece in enumerate(convex_pieces(volume, part, margin)):
        piece_name = f"{name}_{number}"
        SubElement(assets, "mesh", name=piece_name, vertex=numbers(piece.vertices.ravel()))  # MuJoCo takes their hull
        shapes.append({"name": piece_name, "type": "mesh", "mesh": piece_name})
    return shapes


def _placed(pose: Pose) -> Attributes:
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
    return {"pos": numbers(pose[:3, 3]), "quat": numbers(quaternion)}
