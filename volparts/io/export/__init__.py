"""A scene as a file for other programs: meshes for artists, and collision shapes for simulators.

To add a mesh format, write its function in meshes.py, list it in WRITERS there, and name it in EXPORTS in
config/commands.py. That list is apart so that a command can be checked before torch is imported.
"""

from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from volparts.common.errors import VolpartsError
from volparts.common.files import write_atomically
from volparts.config.commands import COLLISION_EXPORTS, EXPORTS
from volparts.io.export.pieces import with_hollows_opened
from volparts.io.transforms import check_export_options, read_transform
from volparts.scene import Scene

KINDS = {f".{kind}": kind for kind in EXPORTS} | {".xml": "mjcf"}  # by suffix


def export(
    scene: Scene, path: Path, camera_to_world: ArrayLike | None, margin: float, free: bool, ground: bool = True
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
    scene: Scene, kind: str, camera_to_world: ArrayLike | None, margin: float, free: bool, ground: bool = True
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
    if kind in COLLISION_EXPORTS:
        if free and camera_to_world is None and scene.parts:
            raise VolpartsError("free bodies must know which way is down, and there is no ground: give camera_to_world")
        if kind == "urdf":
            return urdf.urdf_bytes(scene, to_world, margin, free)
        return mjcf.mjcf_bytes(scene, to_world, margin, free), {}
    if margin or free:
        raise VolpartsError(f"{'a margin' if margin else 'free'} is for collision shapes, in MJCF and URDF")
    return meshes.WRITERS[kind](scene, meshes.LEVEL_CAMERA if camera_to_world is None else to_world), {}
