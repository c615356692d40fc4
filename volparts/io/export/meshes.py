"""GLB and OBJ. Both are y-up, and without a world frame the camera sits at the origin and looks down -z."""

import re
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float
from trimesh.exchange.gltf import export_glb
from trimesh.visual.material import PBRMaterial

from volparts.io.export.shapes import mesh_of, name_of, pose_of
from volparts.parts import SceneData
from volparts.vocabulary.colours import colour_of

CAMERA_TO_Y_UP = np.diag([1.0, -1, -1, 1])
Z_UP_TO_Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def glb_bytes(scene: SceneData, camera_to_file: Float[np.ndarray, "4 4"]) -> bytes:
    nodes = trimesh.Scene()
    for index, part in enumerate(scene.parts):
        paint = PBRMaterial(part.volume, baseColorFactor=[*colour_of(part.volume), 255], metallicFactor=0)
        mesh = trimesh.Trimesh(*mesh_of(scene.volumes[part.volume], part), process=False)
        mesh.visual = trimesh.visual.TextureVisuals(material=paint)
        nodes.add_geometry(mesh, name_of(index, part), name_of(index, part), transform=pose_of(part, camera_to_file))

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


def obj_bytes(scene: SceneData, camera_to_file: Float[np.ndarray, "4 4"]) -> bytes:
    """OBJ has no pivots or cameras, so each object's vertices are written where they lie."""
    lines, count = [f"# units: {scene.units}"], 1
    for index, part in enumerate(scene.parts):
        vertices, triangles = mesh_of(scene.volumes[part.volume], part)
        lines.append("o " + re.sub(r"[\s#\\]", "_", name_of(index, part)))
        lines += [
            "v {:.7g} {:.7g} {:.7g}".format(*point)
            for point in trimesh.transform_points(vertices, pose_of(part, camera_to_file))
        ]
        lines += ["f {} {} {}".format(*triangle) for triangle in triangles + count]
        count += len(vertices)
    return "\n".join([*lines, ""]).encode()
