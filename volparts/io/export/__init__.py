"""A scene as a file for other programs: meshes for artists, and collision shapes for simulators."""

from pathlib import Path

from numpy.typing import ArrayLike

from volparts.common.errors import VolpartsError
from volparts.common.files import write_atomically
from volparts.io.transforms import check_export_options, read_transform
from volparts.parts import SceneData

KINDS = {".glb": "glb", ".obj": "obj", ".mjcf": "mjcf", ".xml": "mjcf", ".urdf": "urdf"}


def export(scene: SceneData, path: Path, camera_to_world: ArrayLike | None, margin: float, free: bool) -> None:
    if not (kind := KINDS.get(path.suffix.lower())):
        raise VolpartsError(f"{path}: the suffix must be one of {', '.join(KINDS)}")
    content, meshes = export_bytes(scene, kind, camera_to_world, margin, free)
    for name, mesh in meshes.items():
        write_atomically(path.parent / name, mesh)
    write_atomically(path, content)


def export_bytes(
    scene: SceneData, kind: str, camera_to_world: ArrayLike | None, margin: float, free: bool
) -> tuple[bytes, dict[str, bytes]]:
    """The file, and those that it refers to, by their paths from its folder."""
    from volparts.io.export import meshes, simulators  # trimesh is slow to import

    check_export_options(kind, scene.units == "metres", camera_to_world, margin)
    if camera_to_world is None and scene.ground:
        camera_to_world = scene.ground.camera_to_world
    to_world = read_transform(camera_to_world)
    if free and camera_to_world is None and scene.parts and kind in ("mjcf", "urdf"):
        raise VolpartsError("free bodies must know which way is down, and no ground was found: give camera_to_world")
    if kind == "urdf":
        return simulators.urdf_bytes(scene, to_world, margin, free)
    if kind == "mjcf":
        return simulators.mjcf_bytes(scene, to_world, margin, free), {}
    if margin or free:
        raise VolpartsError(f"{'a margin' if margin else 'free'} is for collision shapes, in MJCF and URDF")
    to_file = meshes.CAMERA_TO_Y_UP if camera_to_world is None else meshes.Z_UP_TO_Y_UP @ to_world
    return (meshes.glb_bytes if kind == "glb" else meshes.obj_bytes)(scene, to_file), {}
