"""The Python API: load a checkpoint, and call it on photos."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import torch

from volparts.cues import ClassicCues, Cues, FrontEnd, LearnedCues, View, working_view
from volparts.cues.backbone import REPOSITORY, fingerprint, locate_backbone
from volparts.cues.framing import closer_window, object_regions
from volparts.devices import choose_device
from volparts.errors import VolpartsError
from volparts.geometry import Camera
from volparts.io.checkpoints import Checkpoint, CueNetwork, load_checkpoint
from volparts.io.photos import Photo, PhotoLike, open_photo
from volparts.paths import CHECKPOINTS
from volparts.pipeline import Stages, interpret
from volparts.scene import Scene

BATCH = 8  # photos decoded and passed through the cue network at a time


class Model:
    def __init__(self, checkpoint: Checkpoint, front_end: FrontEnd) -> None:
        self.checkpoint, self.front_end = checkpoint, front_end

    @overload
    def __call__(self, photos: PhotoLike, camera: Camera | None = None, channels: str = "rgb") -> Scene: ...

    @overload
    def __call__(
        self, photos: list[PhotoLike], camera: Camera | list[Camera | None] | None = None, channels: str = "rgb"
    ) -> list[Scene]: ...

    def __call__(self, photos: Any, camera: Any = None, channels: str = "rgb") -> Scene | list[Scene]:
        """The parts in a photo, or in each of a list of photos with one camera for all or one for each."""
        if not isinstance(photos, list | tuple):
            return self([photos], camera, channels)[0]
        cameras = camera if isinstance(camera, list | tuple) else [camera] * len(photos)
        if len(cameras) != len(photos):
            raise VolpartsError(f"{len(cameras)} cameras were given for {len(photos)} photos")
        scenes = []
        for first in range(0, len(photos), BATCH):
            batch = zip(photos[first : first + BATCH], cameras[first : first + BATCH], strict=True)
            opened = [_seen_by(open_photo(photo, channels), camera) for photo, camera in batch]
            scenes += [stages.scene for stages in self.stages(opened)]
        return scenes

    def stages(self, photos: Sequence[Photo]) -> list[Stages]:
        """The scenes, with all that led to them."""
        found = []
        for photo, (view, cues) in zip(photos, self._look(photos), strict=True):
            found.append(interpret(view, cues, photo.camera, self.checkpoint))
            found[-1].scene.file = photo.file
        return found

    def _look(self, photos: Sequence[Photo]) -> list[tuple[View, Cues]]:
        """Look at each whole photo, then again more closely where its objects are small."""
        settings = self.checkpoint.settings
        views = [working_view(photo.image, photo.camera, settings.side) for photo in photos]
        looks = list(zip(views, self.front_end(views), strict=True))
        if not self.front_end.knows_objects:
            return looks
        closer = {}
        for index, (photo, (view, cues)) in enumerate(zip(photos, looks, strict=True)):
            if window := closer_window(object_regions(cues), view, photo.camera, settings.side, settings.largest_side):
                closer[index] = window.view(photo.image, photo.camera)
        for index, cues in zip(closer, self.front_end(list(closer.values())), strict=True):
            looks[index] = closer[index], cues
        return looks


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
