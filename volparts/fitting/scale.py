"""Metres, from a registered depth image or from one known length."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from volparts.common.errors import VolpartsError
from volparts.config import check_choice, check_number
from volparts.fitting.relations import AnyScene, relate
from volparts.geometry.mesh import faces_camera
from volparts.parts import Part, SceneData

FEWEST_READINGS = 10


def with_depth(scene: AnyScene, depth: Float[np.ndarray, "h w"]) -> AnyScene:
    """`depth` is in metres, and 0 where there is no reading."""
    if scene.camera.source == "default":
        raise VolpartsError(
            "depth gives true sizes only with the camera's focal length, which this photo does not record: give K or "
            "fov (in Python, the model's `camera`)"
        )
    parts = [*scene.parts, *scene.unscaled_parts]
    return _in_metres(scene, parts, [_scale_from_depth(scene, part, depth) for part in parts])


def with_length(scene: AnyScene, metres: float, part: int = 0, axis: str | None = None) -> AnyScene:
    """A part measures `metres` along an axis, or along its longest. The rest of its object is scaled with it."""
    check_number("the known length", metres, 1e-6, 1e6)
    if not scene.parts:
        return _in_metres(scene, [], [])
    check_number("the known length's part", part, 0, len(scene.parts) - 1, whole=True)
    check_choice("the known length's axis", axis or "x", tuple("xyz"))
    known = scene.parts[part]
    if (axis := axis or _longest_axis(known)) in known.unseen:
        raise VolpartsError(f"the photo does not show the length of part {part} along {axis}: give another axis")
    scales = [metres / known.size["xyz".index(axis)] if other.object == known.object else None for other in scene.parts]
    return _in_metres(scene, scene.parts + scene.unscaled_parts, scales + [None] * len(scene.unscaled_parts))


def _longest_axis(part: Part) -> str:
    """An axis that is cut off may be of any length. One seen end-on is a guess, which must lead clearly to count."""
    weights = [1 if axis not in part.unseen else 1 / 1.2 if axis in part.end_on else np.inf for axis in "xyz"]
    return "xyz"[np.argmax(part.size * weights)]


def _in_metres(scene: AnyScene, parts: list[Part], scales: list[float | None]) -> AnyScene:
    scaled = [part.scaled(scale) for part, scale in zip(parts, scales, strict=True) if scale]
    unscaled = [part for part, scale in zip(parts, scales, strict=True) if not scale]
    return relate([replace(scene, parts=scaled, unscaled_parts=unscaled, units="metres")])[0]


def _scale_from_depth(scene: SceneData, part: Part, depth: Float[np.ndarray, "h w"]) -> float | None:
    """The median ratio of measured to fitted depth over the faces that the photo shows."""
    mesh = scene.volumes[part.volume].tessellate(48, 23)
    corners = part.solid.place(mesh.vertices)[mesh.triangles]
    points = corners[faces_camera(corners)].mean(1)
    pixels = scene.camera.project(points).numpy()
    usable = part.shows(pixels) & (pixels > -0.5).all(1) & (pixels < np.subtract(scene.camera.size, 0.5)).all(1)
    x, y = pixels[usable].round().astype(int).T
    ratios = depth[y, x] / points.numpy()[usable, 2]
    return float(np.median(ratios[ratios > 0])) if (ratios > 0).sum() >= FEWEST_READINGS else None
