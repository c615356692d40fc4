"""GLB and OBJ. Both are y-up, and without a ground or a world frame the camera sits at the origin and looks down -z."""

import re
from typing import Any, NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float, Int
from trimesh.exchange.gltf import export_glb

from volparts.io.export.shapes import (
    GROUND_MATERIAL,
    WALL_MATERIAL,
    Material,
    Pose,
    ground_patch,
    material_of,
    mesh_of,
    name_of,
    objects_of,
    pose_of,
    walls_of,
)
from volparts.scene import Scene

CAMERA_TO_Y_UP = np.diag([1.0, -1, -1, 1])
Z_UP_TO_Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
LEVEL_CAMERA = Z_UP_TO_Y_UP.T @ CAMERA_TO_Y_UP  # its pose in the world, where nothing says which way is up
SQUARE = np.array([[1.0, -1, 0], [1, 1, 0], [-1, 1, 0], [-1, -1, 0]])
HALVES = np.array([[0, 1, 2], [0, 2, 3]])

Tree = dict[str, Any]  # a glTF file's JSON


class Shape(NamedTuple):
    """One mesh of a file."""

    name: str
    material: Material
    vertices: Float[np.ndarray, "v 3"]  # in its own frame
    triangles: Int[np.ndarray, "f 3"]
    pose: Pose  # in the file's frame


def shapes_of(scene: Scene, camera_to_file: Pose) -> dict[str, list[Shape]]:
    """Return the meshes of each object by its name, and then those of the ground and the walls."""
    groups: dict[str, list[Shape]] = {}
    for name, parts in objects_of(scene).items():
        groups[name] = []
        for part in parts:
            vertices, triangles = mesh_of(scene.volumes[part.volume], part)
            pose = pose_of(part, camera_to_file)
            groups[name].append(Shape(name_of(part), material_of(part), vertices, triangles, pose))
    if scene.ground:
        pose, reach = ground_patch(scene)
        groups["ground"] = [Shape("ground", GROUND_MATERIAL, reach * SQUARE, HALVES, camera_to_file @ pose)]
    for name, wall in walls_of(scene).items():
        groups[name] = [Shape(name, WALL_MATERIAL, wall.corners, HALVES, camera_to_file)]
    return groups


def glb_bytes(scene: Scene, camera_to_world: Pose) -> bytes:
    """Return a GLB with a node for each object, a mesh for each of its parts, the ground, walls and camera."""
    camera_to_file = Z_UP_TO_Y_UP @ camera_to_world
    groups = shapes_of(scene, camera_to_file)
    objects = objects_of(scene)
    nodes = trimesh.Scene()
    for name, shapes in groups.items():
        parent = None
        pivot = np.eye(4)
        if name in objects:
            parent = name
            pivot[:3, 3] = np.mean([shape.pose[:3, 3] for shape in shapes], 0)
            nodes.graph.update(name, matrix=pivot)
        for shape in shapes:
            mesh = trimesh.Trimesh(shape.vertices, shape.triangles, process=False)
            pose = np.linalg.inv(pivot) @ shape.pose
            nodes.add_geometry(mesh, shape.name, shape.name, parent_node_name=parent, transform=pose)

    def complete(tree: Tree) -> None:
        _add_materials(tree, {shape.name: shape.material for shapes in groups.values() for shape in shapes})
        _mark_parts(tree, scene)
        _add_camera(tree, scene, camera_to_file)

    return export_glb(nodes, include_normals=False, tree_postprocessor=complete)


def _add_materials(tree: Tree, of_mesh: dict[str, Material]) -> None:
    """Paint the meshes. trimesh's own materials have 8 bits, which is too few for a linear colour."""
    used: list[Material] = []
    for mesh in tree.get("meshes", []):
        material = of_mesh[mesh["name"]]
        if material not in used:
            used.append(material)
        mesh["primitives"][0]["material"] = used.index(material)
    for material in used:
        colour = [_linear(value / 255) for value in material.colour]
        paint = {"baseColorFactor": [*colour, 1.0], "metallicFactor": 0.0}
        tree.setdefault("materials", []).append({"name": material.name, "pbrMetallicRoughness": paint})


def _linear(srgb: float) -> float:
    return srgb / 12.92 if srgb <= 0.04045 else ((srgb + 0.055) / 1.055) ** 2.4


def _mark_parts(tree: Tree, scene: Scene) -> None:
    parts = {name_of(part): part for part in scene.parts}
    for node in tree["nodes"]:
        if part := parts.get(node["name"]):
            node["extras"] = {"approximate": bool(part.approximate)} | ({"name": part.name} if part.name else {})


def _add_camera(tree: Tree, scene: Scene, camera_to_file: Pose) -> None:
    """glTF has no principal point, so an off-centre camera gets the least symmetric view that holds the photo."""
    K = scene.camera.K.tolist()
    (fx, _, cx), (_, fy, cy), _ = K
    width, height = scene.camera.size
    across = max(cx + 0.5, width - 0.5 - cx) / fx
    up = max(cy + 0.5, height - 0.5 - cy) / fy
    # A long part, as in a room, may have its centre beside or behind the camera.
    distances = [float(np.linalg.norm(part.translation)) for part in scene.parts] or [1.0]
    lens = {
        "yfov": 2 * np.arctan(up),
        "aspectRatio": across / up,
        "znear": min(distances) / 100,
        "zfar": 100 * max(distances),
    }
    extras = {"K": K, "width": width, "height": height, "units": scene.units}
    pose = camera_to_file @ CAMERA_TO_Y_UP
    tree["cameras"] = [{"name": "photo", "type": "perspective", "perspective": lens, "extras": extras}]
    tree["nodes"].append({"name": "camera", "camera": 0, "matrix": pose.T.ravel().tolist()})
    tree["scenes"][0].setdefault("nodes", []).append(len(tree["nodes"]) - 1)


def obj_bytes(scene: Scene, camera_to_world: Pose) -> bytes:
    """Write a scene as OBJ.

    OBJ has no pivots or cameras, so vertices are written where they lie. A part is a group within its object.
    """
    lines = [f"# units: {scene.units}"]
    first_vertex = 1
    for name, shapes in shapes_of(scene, Z_UP_TO_Y_UP @ camera_to_world).items():
        lines.append(f"o {_one_word(name)}")
        for shape in shapes:
            lines.append(f"g {_one_word(shape.name)}")
            lines.append(f"usemtl {_one_word(shape.material.name)}")
            points = trimesh.transform_points(shape.vertices, shape.pose)
            lines.extend("v {:.7g} {:.7g} {:.7g}".format(*point) for point in points)
            lines.extend("f {} {} {}".format(*triangle) for triangle in shape.triangles + first_vertex)
            first_vertex += len(points)
    return "\n".join([*lines, ""]).encode()


def _one_word(name: str) -> str:
    return re.sub(r"[\s#\\]", "_", name)


# Each takes a scene, and the camera's pose in a world whose z axis is up.
WRITERS = {"glb": glb_bytes, "obj": obj_bytes}
