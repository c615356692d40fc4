"""The Python API: load a checkpoint, and call it on photos."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from numpy.typing import ArrayLike

from volparts.cues import ClassicCues, Cues, FrontEnd, LearnedCues, View
from volparts.cues.backbone import REPOSITORY, fingerprint, locate_backbone
from volparts.devices import choose_device
from volparts.errors import VolpartsError
from volparts.framing import Window, object_regions, plan_looks
from volparts.geometry import Camera
from volparts.io.checkpoints import Checkpoint, CueNetwork, load_checkpoint
from volparts.io.files import path_digest
from volparts.io.photos import Photo, PhotoLike, open_photo
from volparts.io.selections import read_selection
from volparts.paths import CHECKPOINTS
from volparts.pipeline import Stages, interpret
from volparts.scene import Scene
from volparts.selection import Selection

BATCH = 8  # photos decoded and passed through the cue network at a time


class Look(NamedTuple):
    window: Window
    view: View
    cues: Cues


class Analysis(NamedTuple):
    scene: Scene
    looks: list[Stages]


class Model:
    def __init__(self, checkpoint: Checkpoint, front_end: FrontEnd) -> None:
        self.checkpoint, self.front_end = checkpoint, front_end

    @overload
    def __call__(
        self,
        photos: PhotoLike,
        camera: Camera | None = None,
        channels: str = "rgb",
        *,
        box: ArrayLike | None = None,
        point: ArrayLike | None = None,
        mask: PhotoLike | None = None,
    ) -> Scene: ...

    @overload
    def __call__(
        self, photos: list[PhotoLike], camera: Camera | list[Camera | None] | None = None, channels: str = "rgb"
    ) -> list[Scene]: ...

    def __call__(self, photos: Any, camera: Any = None, channels: str = "rgb", **only: Any) -> Scene | list[Scene]:
        """The parts in a photo, or in each of a list of photos with one camera for all or one for each.

        A `box` (x0, y0, x1, y1), `point` (x, y) or `mask` limits the search to one object.
        """
        if not isinstance(photos, list | tuple):
            return self([photos], camera, channels, **only)[0]
        cameras = camera if isinstance(camera, list | tuple) else [camera] * len(photos)
        if len(cameras) != len(photos):
            raise VolpartsError(f"{len(cameras)} cameras were given for {len(photos)} photos")
        scenes = []
        for first in range(0, len(photos), BATCH):
            batch = zip(photos[first : first + BATCH], cameras[first : first + BATCH], strict=True)
            opened = [_seen_by(open_photo(photo, channels), camera) for photo, camera in batch]
            scenes += [analysis.scene for analysis in self.analyse(opened, **only)]
        return scenes

    def analyse(self, photos: Sequence[Photo], **only: Any) -> list[Analysis]:
        """The scenes, with all that led to them."""
        side = self.checkpoint.settings.side
        selections = [read_selection(photo.image.size, **only) for photo in photos]
        windows = [
            selection.window(side) if selection and selection.bounds else Window((0, 0, *photo.image.size), side)
            for photo, selection in zip(photos, selections, strict=True)
        ]
        firsts = self._look(photos, windows)
        return [self._analyse(*arguments) for arguments in zip(photos, selections, firsts, strict=True)]

    def _analyse(self, photo: Photo, selection: Selection | None, first: Look) -> Analysis:
        settings, objects = self.checkpoint.settings, object_regions(first.cues)
        if not self.front_end.knows_objects or not settings.largest_side or (selection and selection.bounds):
            objects *= 0
        elif not objects.any() and math.prod(photo.image.size) > (2 * settings.largest_side) ** 2:
            # A large photo may hold objects too small for the first look to notice at all.
            (first,) = self._look([photo], [first.window._replace(side=settings.largest_side)])
            objects = object_regions(first.cues)
        if selection:
            objects *= np.isin(objects, objects[selection.in_view(first.window, photo.camera).mask.numpy()])
        plans = plan_looks(objects, first.view, photo.camera, settings.side, settings.largest_side)
        windows = [plan.window for plan in plans if plan.window]
        closer = iter(self._look([photo] * len(windows), windows))

        analysis = Analysis(Scene([], photo.camera, {}, photo.file, photo.file and path_digest(photo.file)), [])
        for plan in plans:
            window, view, cues = next(closer) if plan.window else first
            focus = selection.in_view(window, photo.camera) if selection else None
            analysis.looks.append(interpret(view, cues, photo.camera, self.checkpoint, focus=focus))
            found = analysis.looks[-1].scene
            for part in found.parts:
                if plan.answers_for(part, first.view):
                    analysis.scene.parts.append(part)
                    analysis.scene.volumes[part.volume] = found.volumes[part.volume]
            analysis.scene.dropped_groups += found.dropped_groups
        analysis.scene.parts.sort(key=lambda part: -part.probability)
        return analysis

    def _look(self, photos: Sequence[Photo], windows: list[Window]) -> list[Look]:
        views = [window.view(photo.image, photo.camera) for photo, window in zip(photos, windows, strict=True)]
        return list(map(Look, windows, views, self.front_end(views)))


def load(
    checkpoint: str | Path | None = None,
    device: str | torch.device = "auto",
    *,
    cues: str | None = None,
    backbone: str | Path | None = None,
    **settings: Any,
) -> Model:
    """Load a checkpoint folder, or the shipped one for `cues` ("learned" unless told otherwise).

    `settings` replace the checkpoint's own, such as `threshold` and `tolerance`.
    """
    if cues not in (None, "learned", "classic"):
        raise VolpartsError(f"cues must be learned or classic, not {cues}")
    device = choose_device(device)
    folder = CHECKPOINTS / (cues or "learned") if checkpoint is None else Path(checkpoint).expanduser()
    loaded = load_checkpoint(folder)
    trained_with = "learned" if loaded.cue_network else "classic"
    if cues not in (None, trained_with):
        raise VolpartsError(f"{folder} was trained with cues={trained_with}, so it cannot run with cues={cues}")
    if "T" in settings:
        raise VolpartsError("T is fixed when a checkpoint is trained")
    loaded.settings = replace(loaded.settings, **settings)
    return Model(loaded, front_end_for(loaded.cue_network, backbone, device))


def front_end_for(network: CueNetwork | None, backbone: str | Path | None, device: torch.device) -> FrontEnd:
    if network is None:
        return ClassicCues()
    folder = locate_backbone(backbone)
    if fingerprint(folder) != network.description["backbone_sha256"]:
        raise VolpartsError(
            f"the backbone in {folder} is not the one that the cue network was trained on ({REPOSITORY}, if shipped)"
        )
    return LearnedCues(network.decoder, folder, device)


def _seen_by(photo: Photo, camera: Camera | None) -> Photo:
    if camera is not None and camera.size != photo.image.size:
        raise VolpartsError(
            f"the camera is for pictures of {camera.size} and the photo is {photo.image.size} (width, height); "
            "if the photo was only scaled, pass camera.resized(size)"
        )
    return photo._replace(camera=camera or photo.camera)
