"""A scene as a file for other programs: meshes for artists, and collision shapes for simulators."""

from pathlib import Path

from numpy.typing import ArrayLike

from volparts.errors import VolpartsError
from volparts.io.transforms import check_export_options, read_transform
from volparts.scene import Scene

KINDS = {".glb": "glb", ".obj": "obj", ".mjcf": "mjcf", ".xml": "mjcf", ".urdf": "urdf"}


def export(scene: Scene, path: Path, camera_to_world: ArrayLike | None, margin: float) -> None:
    from volparts.export import meshes, simulators  # trimesh is slow to import

    if not (kind := KINDS.get(path.suffix.lower())):
        raise VolpartsError(f"{path}: the suffix must be one of {', '.join(KINDS)}")
    check_export_options(kind, scene.units == "metres", camera_to_world, margin)
    if kind in ("mjcf", "urdf"):
        (simulators.write_mjcf if kind == "mjcf" else simulators.write_urdf)(
            scene, path, read_transform(camera_to_world), margin
        )
    elif margin:
        raise VolpartsError("a margin is for collision shapes, in MJCF and URDF")
    else:
        to_file = (
            meshes.CAMERA_TO_Y_UP if camera_to_world is None else meshes.Z_UP_TO_Y_UP @ read_transform(camera_to_world)
        )
        (meshes.write_glb if kind == "glb" else meshes.write_obj)(scene, path, to_file)
