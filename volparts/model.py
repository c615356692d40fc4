"""The Python API: load a checkpoint, and call it on photos."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
import torch
from jaxtyping import UInt8
from numpy.typing import ArrayLike

from volparts.assembly import assemble
from volparts.cues import ClassicCues, FrontEnd, LearnedCues
from volparts.cues.backbone import REPOSITORY, fingerprint, locate_backbone
from volparts.devices import choose_device
from volparts.errors import VolpartsError
from volparts.files import path_digest
from volparts.geometry import Camera
from volparts.io.checkpoints import Checkpoint, CueNetwork, load_checkpoint
from volparts.io.photos import Photo, PhotoLike, open_photo
from volparts.io.selections import read_selection
from volparts.looking import Survey, survey
from volparts.paths import checkpoint_folder
from volparts.pipeline import interpret
from volparts.scene import Scene
from volparts.settings import ADJUSTABLE
from volparts.surfaces import Labeller, label_photo

BATCH = 16  # photos that pass through the tensor stages together
BATCH_PIXELS = 40_000_000  # and how many of their pixels may be held at once
Item = TypeVar("Item")


class Analysis(NamedTuple):
    scene: Scene
    survey: Survey  # all that led to it


class Model:
    def __init__(self, checkpoint: Checkpoint, front_end: FrontEnd) -> None:
        self.checkpoint, self.front_end, self.batch = checkpoint, front_end, BATCH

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
        opened = (_seen_by(open_photo(photo, channels), own) for photo, own in zip(photos, cameras, strict=True))
        return [analysis.scene for batch in batches(opened) for analysis in self.analyse(batch, **only)]

    def analyse(self, photos: Sequence[Photo], **only: Any) -> list[Analysis]:
        """The scenes, with all that led to them. Running out of GPU memory halves the batch from then on."""
        analyses: list[Analysis] = []
        while batch := photos[len(analyses) : len(analyses) + self.batch]:
            try:
                selections = [read_selection(photo.image.size, **only) for photo in batch]
                analyses += self.conclude(batch, survey(batch, selections, self.front_end, self.checkpoint.settings))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch = len(batch) // 2
        return analyses

    def conclude(self, photos: Sequence[Photo], surveys: list[Survey]) -> list[Analysis]:
        interpret([look for own in surveys for look in own.looks], self.checkpoint)
        vocabulary, analyses = self.checkpoint.shapes.labels.vocabulary, []
        for photo, own in zip(photos, surveys, strict=True):
            parts = [part for part in own.parts() if part.probability >= self.checkpoint.settings.threshold]
            scene = Scene(parts, photo.camera, {part.volume: vocabulary[part.volume] for part in parts}, photo.file)
            scene.path_digest = photo.file and path_digest(photo.file)
            scene.dropped_groups = sum(look.dropped_groups for look in own.looks)
            analyses.append(Analysis(assemble(scene), own))
        return analyses

    def surfaces(
        self, photo: PhotoLike, camera: Camera | None = None, channels: str = "rgb"
    ) -> UInt8[np.ndarray, "h w"]:
        """Each pixel's qualitative label: 0 flat, 1 peak, 2 pit, 3 ridge, 4 valley or 5 saddle."""
        opened = _seen_by(open_photo(photo, channels), camera)
        return label_photo(opened.image, opened.camera, self.front_end, self.labeller())

    def labeller(self) -> Labeller:
        if self.checkpoint.surfaces is None:
            raise VolpartsError("this checkpoint has no surface labeller: add one with `volparts train task=surfaces`")
        return self.checkpoint.surfaces


def batches(items: Iterable[Item], photo_of: Callable[[Any], Photo] = lambda photo: photo) -> Iterator[list[Item]]:
    batch: list[Item] = []
    for item in items:
        batch.append(item)
        if len(batch) == BATCH or sum(math.prod(photo_of(own).image.size) for own in batch) > BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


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
    folder, device = checkpoint_folder(checkpoint, cues), choose_device(device)
    loaded = load_checkpoint(folder)
    trained_with = "learned" if loaded.cue_network else "classic"
    if cues not in (None, trained_with):
        raise VolpartsError(f"{folder} was trained with cues={trained_with}, so it cannot run with cues={cues}")
    if unknown := set(settings) - set(ADJUSTABLE):
        raise VolpartsError(f"{min(unknown)} cannot be set on a trained model; choose from {', '.join(ADJUSTABLE)}")
    loaded.settings = replace(loaded.settings, **settings)
    return Model(loaded.to(device), front_end_for(loaded.cue_network, backbone, device))


def front_end_for(network: CueNetwork | None, backbone: str | Path | None, device: torch.device) -> FrontEnd:
    return LearnedCues(network.decoder, checked_backbone(network, backbone), device) if network else ClassicCues()


def checked_backbone(network: CueNetwork, backbone: str | Path | None) -> Path:
    folder = locate_backbone(backbone)
    if fingerprint(folder) != network.description["backbone_sha256"]:
        raise VolpartsError(
            f"the backbone in {folder} is not the one that the cue network was trained on ({REPOSITORY}, if shipped)"
        )
    return folder


def _seen_by(photo: Photo, camera: Camera | None) -> Photo:
    if camera is not None and camera.size != photo.image.size:
        raise VolpartsError(
            f"the camera is for pictures of {camera.size} and the photo is {photo.image.size} (width, height); "
            "if the photo was only scaled, pass camera.resized(size)"
        )
    return photo._replace(camera=camera or photo.camera)
