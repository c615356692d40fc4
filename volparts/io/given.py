"""Reading and checking all that a user gives with a photo."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from volparts.common.errors import VolpartsError
from volparts.config.checks import check_choice, checked_ground
from volparts.config.commands import DEPTH_KINDS
from volparts.io.depth import read_depth, read_relative_depth
from volparts.io.photos import Photo, PhotoLike, thumbnail
from volparts.io.prompts import read_prompts
from volparts.io.results import read_result
from volparts.placement.editing import prompts_for_edits
from volparts.placement.given import Given
from volparts.placement.scale import check_camera
from volparts.scene import Scene
from volparts.vocabulary import Vocabulary

OTHER_PHOTO = 16  # grey levels by which a cell of two thumbnails differs, from which they are of different photos


def with_given(
    photo: Photo,
    vocabulary: Vocabulary,
    *,
    box: ArrayLike | None = None,
    point: ArrayLike | None = None,
    mask: PhotoLike | Sequence[PhotoLike] | None = None,
    name: str | Sequence[str | None] | None = None,
    depth: PhotoLike | None = None,
    depth_scale: float | None = None,
    depth_kind: str = "metres",
    up: ArrayLike | None = None,
    ground: Any = None,
    start: Scene | str | os.PathLike[str] | None = None,
) -> Photo:
    """Read what the user knows of a photo, and attach it.

    The keywords are those of `Model.forward`. With a `start`, the photo takes that scene's camera.
    """
    check_choice("depth_kind", depth_kind, DEPTH_KINDS)
    size = photo.image.size
    prompts = read_prompts(size, box, point, mask, name)
    direction, height = checked_ground(up, ground)
    given = Given(up=direction, height=height)
    if start is not None:
        if direction is not None:
            raise VolpartsError("a scene keeps its own ground, so start goes with neither up nor ground")
        scene = _read_start(start, photo, vocabulary)
        if depth is not None and depth_kind == "metres" and scene.units != "metres":
            raise VolpartsError("start is in relative units and the depth in metres: give the scene metres first")
        photo = photo._replace(camera=replace(scene.camera, source="given", focal_spread=0.0, crop_zoom=1.0))
        given = given._replace(start=scene)
        prompts += prompts_for_edits(scene)
    if depth is not None and depth_kind == "metres":
        check_camera(photo.camera)
        given = given._replace(depth=read_depth(depth, size, depth_scale))
    elif depth is not None:
        given = given._replace(relative_depth=read_relative_depth(depth, size, depth_kind == "inverse"))
    numbered = tuple(prompt._replace(place=place) for place, prompt in enumerate(prompts))
    return photo._replace(given=given._replace(prompts=numbered))


def _read_start(start: Any, photo: Photo, vocabulary: Vocabulary) -> Scene:
    if isinstance(start, str | os.PathLike):
        start = read_result(Path(start).expanduser())
    if not isinstance(start, Scene):
        raise VolpartsError(f"start must be a Scene or its result file, not {type(start).__name__}")
    if start.camera.size != photo.image.size:
        raise VolpartsError(
            f"start belongs to another photo: that is {start.camera.size} and this {photo.image.size} (width, height)"
        )
    if start.thumbnail:
        theirs, ours = (
            np.frombuffer(bytes.fromhex(own), np.uint8) for own in (start.thumbnail, thumbnail(photo.image))
        )
        if np.abs(theirs.astype(int) - ours).max() >= OTHER_PHOTO:
            raise VolpartsError("start belongs to another photo, which is of this size but looks different")
    scene = replace(start, volumes=start.volumes | vocabulary).conformed()
    if unknown := {part.volume for part in scene.parts} - set(vocabulary):
        raise VolpartsError(f"start holds a {min(unknown)}, and the model's volumes are {', '.join(vocabulary)}")
    return scene
