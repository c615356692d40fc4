"""A scene as a file for other programs: meshes for artists, and collision shapes for simulators."""

from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from volparts.common.errors import VolpartsError
from volparts.common.files import write_atomically
from volparts.io.export.pieces import with_hollows_opened
from volparts.io.transforms import check_export_options, read_transform
from volparts.parts import SceneData

KINDS = {".glb": "glb", ".obj": "obj", ".mjcf": "mjcf", ".xml": "mjcf", ".urdf": "urdf"}


def export(
    scene: SceneData, path: Path, camera_to_world: ArrayLike | None, margin: float, free: bool, ground: bool = True
) -> None:
    """Write the scene in the format that the path's suffix names."""
    kind = KINDS.get(path.suffix.lower())
    if kind is None:
        raise VolpartsError(f"{path}: the suffix must be one of {', '.join(KINDS)}")
    content, assets = export_bytes(scene, kind, camera_to_world, margin, free, ground)
    # The assets come first, so that the file never refers to one that is missing.
    for name, asset in assets.items():
        write_atomically(path.parent / name, asset)
    write_atomically(path, content)


def export_bytes(
    scene: SceneData, kind: str, camera_to_world: ArrayLike | None, margin: float, free: bool, ground: bool = True
) -> tuple[bytes, dict[str, bytes]]:
    """Return the file, and the files that it refers to by their paths from its folder.

    With `ground=False` the ground is left out, but it still gives the world its frame.
    """
    from volparts.io.export import meshes, mjcf, urdf  # trimesh is slow to import

    check_export_options(kind, scene.units == "metres", camera_to_world, margin)
    if camera_to_world is None and scene.ground:
        camera_to_world = scene.ground.camera_to_world
    to_world = read_transform(camera_to_world)
    scene = with_hollows_opened(scene)
    if not ground:
        scene = replace(scene, ground=None)
    if free and camera_to_world is None and scene.parts and kind in ("mjcf", "urdf"):
        raise VolpartsError("free bodies must know which way is down, and no ground was found: give camera_to_world")
    if kind == "urdf":
        return urdf.urdf_bytes(scene, to_world, margin, free)
    if kind == "mjcf":
        return mjcf.mjcf_bytes(scene, to_world, margin, free), {}
    if margin or free:
        raise VolpartsError(f"{'a margin' if margin else 'free'} is for collision shapes, in MJCF and URDF")
    to_file = meshes.CAMERA_TO_Y_UP if camera_to_world is None else meshes.Z_UP_TO_Y_UP @ to_world
    if kind == "glb":
        return meshes.glb_bytes(scene, to_file), {}
    return meshes.obj_bytes(scene, to_file), {}
