"""GLB and OBJ. Both are y-up, and without a ground or a world frame the camera sits at the origin and looks down -z."""

import re
from typing import Any

import numpy as np
import trimesh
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
SQUARE = np.array([[1.0, -1, 0], [1, 1, 0], [-1, 1, 0], [-1, -1, 0]])
HALVES = np.array([[0, 1, 2], [0, 2, 3]])

Tree = dict[str, Any]  # a glTF file's JSON


def glb_bytes(scene: Scene, camera_to_file: Pose) -> bytes:
    """Return a GLB with a node for each object, a mesh for each of its parts, the ground, walls and camera."""
    nodes = trimesh.Scene()
    for name, parts in objects_of(scene).items():
        centre = np.mean([pose_of(part, camera_to_file)[:3, 3] for part in parts], 0)
        pivot = trimesh.transformations.translation_matrix(centre)
        nodes.graph.update(name, matrix=pivot)
        for part in parts:
            mesh = trimesh.Trimesh(*mesh_of(scene.volumes[part.volume], part), process=False)
            pose = pose_of(part, np.linalg.inv(pivot) @ camera_to_file)
            nodes.add_geometry(mesh, name_of(part), name_of(part), parent_node_name=name, transform=pose)
    if scene.ground:
        pose, reach = ground_patch(scene)
        mesh = trimesh.Trimesh(reach * SQUARE, HALVES, process=False)
        nodes.add_geometry(mesh, "ground", "ground", transform=camera_to_file @ pose)
    for name, wall in walls_of(scene).items():
        nodes.add_geometry(trimesh.Trimesh(wall.corners, HALVES, process=False), name, name, transform=camera_to_file)

    def complete(tree: Tree) -> None:
        _add_materials(tree, scene)
        _mark_parts(tree, scene)
        _add_camera(tree, scene, camera_to_file)

    return export_glb(nodes, include_normals=False, tree_postprocessor=complete)


def _add_materials(tree: Tree, scene: Scene) -> None:
    """Paint the meshes. trimesh's own materials have 8 bits, which is too few for a linear colour."""
    of_mesh = {name_of(part): material_of(part) for part in scene.parts}
    of_mesh["ground"] = GROUND_MATERIAL
    of_mesh |= dict.fromkeys(walls_of(scene), WALL_MATERIAL)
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


def obj_bytes(scene: Scene, camera_to_file: Pose) -> bytes:
    """Write a scene as OBJ.

    OBJ has no pivots or cameras, so vertices are written where they lie. A part is a group within its object.
    """
    lines = [f"# units: {scene.units}"]
    first_vertex = 1

    def add(name: str, material: Material, vertices: np.ndarray, triangles: np.ndarray, pose: Pose) -> None:
        nonlocal first_vertex
        lines.append(f"g {_one_word(name)}")
        lines.append(f"usemtl {_one_word(material.name)}")
        lines.extend("v {:.7g} {:.7g} {:.7g}".format(*point) for point in trimesh.transform_points(vertices, pose))
        lines.extend("f {} {} {}".format(*triangle) for triangle in triangles + first_vertex)
        first_vertex += len(vertices)

    for name, parts in objects_of(scene).items():
        lines.append(f"o {_one_word(name)}")
        for part in parts:
            vertices, triangles = mesh_of(scene.volumes[part.volume], part)
            add(name_of(part), material_of(part), vertices, triangles, pose_of(part, camera_to_file))
    if scene.ground:
        pose, reach = ground_patch(scene)
        lines.append("o ground")
        add("ground", GROUND_MATERIAL, reach * SQUARE, HALVES, camera_to_file @ pose)
    for name, wall in walls_of(scene).items():
        lines.append(f"o {name}")
        add(name, WALL_MATERIAL, wall.corners, HALVES, camera_to_file)
    return "\n".join([*lines, ""]).encode()


def _one_word(name: str) -> str:
    return re.sub(r"[\s#\\]", "_", name)
