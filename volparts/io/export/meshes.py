"""GLB and OBJ. Both are y-up, and without a ground or a world frame the camera sits at the origin and looks down -z."""

import re
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float
from trimesh.exchange.gltf import export_glb
from trimesh.visual.material import PBRMaterial

from volparts.io.export.shapes import ground_patch, mesh_of, name_of, objects_of, pose_of
from volparts.parts import SceneData
from volparts.vocabulary.colours import GROUND_COLOUR, Colour, colour_of

CAMERA_TO_Y_UP = np.diag([1.0, -1, -1, 1])
Z_UP_TO_Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
SQUARE, HALVES = np.array([[1.0, -1, 0], [1, 1, 0], [-1, 1, 0], [-1, -1, 0]]), np.array([[0, 1, 2], [0, 2, 3]])


def glb_bytes(scene: SceneData, camera_to_file: Float[np.ndarray, "4 4"]) -> bytes:
    nodes = trimesh.Scene()
    for name, parts in objects_of(scene).items():
        pivot = trimesh.transformations.translation_matrix(
            np.mean([pose_of(p, camera_to_file)[:3, 3] for p in parts], 0)
        )
        nodes.graph.update(name, matrix=pivot)
        for part in parts:
            mesh = _painted(mesh_of(scene.volumes[part.volume], part), part.volume, colour_of(part.volume))
            nodes.add_geometry(
                mesh, name_of(part), name_of(part), name, pose_of(part, np.linalg.inv(pivot) @ camera_to_file)
            )
    if scene.ground:
        pose, reach = ground_patch(scene)
        mesh = _painted((reach * SQUARE, HALVES), "ground", GROUND_COLOUR)
        nodes.add_geometry(mesh, "ground", "ground", transform=camera_to_file @ pose)

    def add_camera(tree: dict[str, Any]) -> None:
        # glTF has no principal point, so an off-centre camera gets the least symmetric view that holds the photo.
        (fx, _, cx), (_, fy, cy), _ = scene.camera.K.tolist()
        width, height = scene.camera.size
        across, up = max(cx + 0.5, width - 0.5 - cx) / fx, max(cy + 0.5, height - 0.5 - cy) / fy
        depths = [float(part.translation[2]) for part in scene.parts] or [1.0]
        lens = {
            "yfov": 2 * np.arctan(up),
            "aspectRatio": across / up,
            "znear": min(depths) / 100,
            "zfar": 100 * max(depths),
        }
        extras = {"K": scene.camera.K.tolist(), "width": width, "height": height, "units": scene.units}
        tree["cameras"] = [{"name": "photo", "type": "perspective", "perspective": lens, "extras": extras}]
        tree["nodes"].append(
            {"name": "camera", "camera": 0, "matrix": (camera_to_file @ CAMERA_TO_Y_UP).T.ravel().tolist()}
        )
        tree["scenes"][0].setdefault("nodes", []).append(len(tree["nodes"]) - 1)

    return export_glb(nodes, include_normals=False, tree_postprocessor=add_camera)


def _painted(shape: tuple[np.ndarray, np.ndarray], name: str, colour: Colour) -> trimesh.Trimesh:
    paint = PBRMaterial(name, baseColorFactor=[*colour, 255], metallicFactor=0)
    return trimesh.Trimesh(*shape, process=False, visual=trimesh.visual.TextureVisuals(material=paint))


def obj_bytes(scene: SceneData, camera_to_file: Float[np.ndarray, "4 4"]) -> bytes:
    """OBJ has no pivots or cameras, so vertices are written where they lie. A part is a group within its object."""
    lines, count = [f"# units: {scene.units}"], 1

    def add(name: str, vertices: np.ndarray, triangles: np.ndarray, pose: Float[np.ndarray, "4 4"]) -> None:
        nonlocal count
        lines.append("g " + re.sub(r"[\s#\\]", "_", name))
        lines.extend("v {:.7g} {:.7g} {:.7g}".format(*point) for point in trimesh.transform_points(vertices, pose))
        lines.extend("f {} {} {}".format(*triangle) for triangle in triangles + count)
        count += len(vertices)

    for name, parts in objects_of(scene).items():
        lines.append(f"o {name}")
        for part in parts:
            add(name_of(part), *mesh_of(scene.volumes[part.volume], part), pose_of(part, camera_to_file))
    if scene.ground:
        pose, reach = ground_patch(scene)
        lines.append("o ground")
        add("ground", reach * SQUARE, HALVES, camera_to_file @ pose)
    return "\n".join([*lines, ""]).encode()
