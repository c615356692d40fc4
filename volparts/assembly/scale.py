"""Metres, from a registered depth image or from one known length."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from volparts.assembly.relations import relate
from volparts.errors import VolpartsError
from volparts.geometry.mesh import faces_camera
from volparts.scene import Part, Scene
from volparts.settings import check_choice, check_number

FEWEST_READINGS = 10


def with_depth(scene: Scene, depth: Float[np.ndarray, "h w"]) -> Scene:
    """`depth` is in metres, and 0 where there is no reading."""
    parts = [*scene.parts, *scene.unscaled_parts]
    return _in_metres(scene, parts, [_scale_from_depth(scene, part, depth) for part in parts])


def with_length(scene: Scene, metres: float, part: int = 0, axis: str | None = None) -> Scene:
    """A part measures `metres` along an axis, or along its longest. The rest of its object is scaled with it."""
    check_number("the known length", metres, 1e-6, 1e6)
    if not scene.parts:
        return _in_metres(scene, [], [])
    check_number("the known length's part", part, 0, len(scene.parts) - 1, whole=True)
    check_choice("the known length's axis", axis or "x", tuple("xyz"))
    known = scene.parts[part]
    if axis in known.unseen:
        raise VolpartsError(f"the photo does not show the length of part {part} along {axis}: give another axis")
    shown = [length for own, length in zip("xyz", known.size, strict=True) if own == axis or not axis]
    scales = [metres / max(shown) if other.object == known.object else None for other in scene.parts]
    return _in_metres(scene, scene.parts + scene.unscaled_parts, scales + [None] * len(scene.unscaled_parts))


def _in_metres(scene: Scene, parts: list[Part], scales: list[float | None]) -> Scene:
    scaled = [part.scaled(scale) for part, scale in zip(parts, scales, strict=True) if scale]
    unscaled = [part for part, scale in zip(parts, scales, strict=True) if not scale]
    return relate(replace(scene, parts=scaled, unscaled_parts=unscaled, units="metres"))


def _scale_from_depth(scene: Scene, part: Part, depth: Float[np.ndarray, "h w"]) -> float | None:
    """The median ratio of measured to fitted depth over the faces that the photo shows."""
    mesh = scene.volumes[part.volume].tessellate(48, 23)
    corners = part.solid.place(mesh.vertices)[mesh.triangles]
    points = corners[faces_camera(corners)].mean(1).numpy()
    if not len(points):
        return None
    pixels = scene.camera.project_through_lens(points)
    usable = part.shows(pixels) & (pixels > -0.5).all(1) & (pixels < np.subtract(scene.camera.size, 0.5)).all(1)
    x, y = pixels[usable].round().astype(int).T
    ratios = depth[y, x] / points[usable, 2]
    return float(np.median(ratios[ratios > 0])) if (ratios > 0).sum() >= FEWEST_READINGS else None
