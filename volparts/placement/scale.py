"""Metres, from a registered depth image, one known length or the camera's height."""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float

from volparts.common.errors import VolpartsError
from volparts.config import check_choice, check_number
from volparts.geometry import Camera
from volparts.geometry.mesh import faces_camera
from volparts.parts import Ground, Part
from volparts.placement.ground import ground_round
from volparts.placement.relations import relate
from volparts.scene import Scene

FEWEST_READINGS = 10


def check_camera(camera: Camera) -> None:
    if camera.guessed:
        raise VolpartsError(
            "depth gives true sizes only with the camera's focal length, which this photo does not record: give K or "
            "fov (in Python, the model's `camera`)"
        )


def with_depth(scene: Scene, depth: Float[np.ndarray, "h w"]) -> Scene:
    """Return the scene in metres.

    `depth` is in metres, and 0 where there is no reading. Each part keeps its shape and its rotation.
    """
    check_camera(scene.camera)
    parts = [*scene.parts, *scene.unscaled_parts]
    ground = None
    if scene.ground:
        outlines = [outline for part in parts for outline in _outlines(scene, part)]
        ground = ground_round(scene.camera, depth, outlines, scene.ground.normal)
    scales = [_scale_from_depth(scene, part, depth) for part in parts]
    known = [scale for scale in scales[: len(scene.parts)] if scale]
    walls = [wall.scaled(float(np.median(known))) for wall in scene.walls if known]
    return replace(_in_metres(scene, scales, ground), walls=walls)


def with_length(scene: Scene, metres: float, part: int = 0, axis: str | None = None) -> Scene:
    """Return the scene in metres.

    The part at this place in the list measures `metres` along an axis, or along its longest.
    """
    check_number("the known length", metres, 1e-6, 1e6)
    if not scene.parts:
        return _in_metres(scene, [None] * len(scene.unscaled_parts), None)
    check_number("the known length's part", part, 0, len(scene.parts) - 1, whole=True)
    check_choice("the known length's axis", axis or "x", tuple("xyz"))
    known = scene.parts[part]
    if (axis := axis or _longest_axis(known)) in known.unseen:
        raise VolpartsError(f"the photo does not show the length of part {part} along {axis}: give another axis")
    scale = metres / known.size["xyz".index(axis)]
    if scene.one_scale or known.support != "none":
        return _all_supported(scene, scale)
    scales = [scale if other.object == known.object else None for other in scene.parts]
    return _in_metres(scene, scales + [None] * len(scene.unscaled_parts), None)


def with_camera_height(scene: Scene, metres: float) -> Scene:
    check_number("camera_height", metres, 1e-6, 1e6)
    if scene.ground is None and scene.parts:
        raise VolpartsError("camera_height gives no metres here, because no ground was found: give known_length")
    return _all_supported(scene, metres / scene.ground.height if scene.ground else 1)


def _all_supported(scene: Scene, scale: float) -> Scene:
    """What the ground bears shares one scale. Where a depth cue placed the parts, so does all the rest."""
    scales = [scale if scene.one_scale or part.support != "none" else None for part in scene.parts]
    scales += [None] * len(scene.unscaled_parts)
    ground = scene.ground and scene.ground._replace(height=scene.ground.height * scale)
    return replace(_in_metres(scene, scales, ground), walls=[wall.scaled(scale) for wall in scene.walls])


def _longest_axis(part: Part) -> str:
    """An axis that is cut off may be of any length. One seen end-on is a guess, which must lead clearly to count."""
    weights = [1 if axis not in part.unseen else 1 / 1.2 if axis in part.end_on else np.inf for axis in "xyz"]
    return "xyz"[np.argmax(part.size * weights)]


def _in_metres(scene: Scene, scales: list[float | None], ground: Ground | None) -> Scene:
    """`scales` are those of its parts, and then of its unscaled ones."""
    parts = scene.parts + scene.unscaled_parts
    scaled = [part.scaled(scale) for part, scale in zip(parts, scales, strict=True) if scale]
    unscaled = [part for part, scale in zip(parts, scales, strict=True) if not scale]
    return relate(
        [
            _renumbered(
                replace(scene, parts=scaled, unscaled_parts=unscaled, units="metres", ground=ground, walls=[]), parts
            )
        ]
    )[0]


def _renumbered(scene: Scene, before: list[Part]) -> Scene:
    """Ids that were places in the list stay so, and those from an earlier frame are kept."""
    if [part.id for part in before] != list(range(len(before))):
        return scene
    return replace(scene, parts=[replace(part, id=-1) for part in scene.parts])


def _outlines(scene: Scene, part: Part) -> list[Float[np.ndarray, "n 2"]]:
    """Return the outlines of a part's faces. An approximate part has none, and the hull of its projection stands in."""
    if not part.approximate:
        return [face.outline for face in part.faces]
    pixels = scene.camera.project(part.solid.place(scene.volumes[part.volume].mesh.vertices)).clamp(-1e4, 1e4)
    return [cv2.convexHull(pixels.contiguous().numpy())[:, 0]]


def _scale_from_depth(scene: Scene, part: Part, depth: Float[np.ndarray, "h w"]) -> float | None:
    """Return the median ratio of measured to fitted depth over a part's outlines."""
    mesh = scene.volumes[part.volume].tessellate(48, 23)
    corners = part.solid.place(mesh.vertices)[mesh.triangles]
    points = corners[faces_camera(corners)].mean(1)
    pixels = scene.camera.project(points).numpy()
    usable = (
        (part.shows(pixels) | part.approximate)
        & (pixels > -0.5).all(1)
        & (pixels < np.subtract(scene.camera.size, 0.5)).all(1)
    )
    x, y = pixels[usable].round().astype(int).T
    ratios = depth[y, x] / points.numpy()[usable, 2]
    return float(np.median(ratios[ratios > 0])) if (ratios > 0).sum() >= FEWEST_READINGS else None
