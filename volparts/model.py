"""The Python API: load a checkpoint, and call it on photos or on tensors."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float, UInt8
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor, nn

from volparts.common.devices import choose_device, torch_defaults, usual_batch
from volparts.common.errors import VolpartsError
from volparts.common.host import ahead
from volparts.common.paths import checkpoint_folder
from volparts.components import Checkpoint, CueNetwork
from volparts.config import ADJUSTABLE, check_choice, check_number
from volparts.config.commands import DEPTH_KINDS
from volparts.cues import ClassicCues, FrontEnd, LearnedCues
from volparts.cues.backbone import REPOSITORY, fingerprint, locate_backbone
from volparts.cues.crops import Crop, Overviews, cameras_of, cut, multiscale_crops
from volparts.cues.maps import Picture
from volparts.cues.prompts import Prompt
from volparts.cues.relative_depth import RelativeDepth, with_relative_depths
from volparts.geometry import Camera, Cameras
from volparts.inference import Choices, Inference, infer
from volparts.io.checkpoints import load_checkpoint, save_checkpoint
from volparts.io.depth import read_depth, read_relative_depth
from volparts.io.photos import Photo, PhotoLike, open_photo
from volparts.io.prompts import read_prompt
from volparts.placement.scale import check_camera
from volparts.placement.survey import Depth
from volparts.placement.tracking import continued
from volparts.results import Analysis, Prediction, analyses_of, prediction_of
from volparts.scene import Scene
from volparts.surfaces import Labelled, Labeller, label_photo

PIXELS_EACH = 1_000_000  # for each photo that a batch may hold; large photos make a batch smaller
Item = TypeVar("Item")
CameraLike = Camera | ArrayLike | None  # an array is the photo's K


class Model(nn.Module):
    def __init__(self, checkpoint: Checkpoint, front_end: FrontEnd, batch: int | None = None) -> None:
        super().__init__()
        self.checkpoint, self.front_end, self._batch = checkpoint, front_end, batch
        # The checkpoint's modules, as children, so that `to`, `parameters` and `state_dict` reach them.
        self.face_detector = checkpoint.aspects.detector.requires_grad_(False)
        self.spaces, self.potentials = nn.ModuleList(checkpoint.aspects.spaces), checkpoint.potentials
        network = checkpoint.surfaces and checkpoint.surfaces.describer.network
        self.surface_networks = nn.ModuleList(filter(None, (checkpoint.surfaces, network))).requires_grad_(False)
        self.eval()

    def train(self, mode: bool = True) -> "Model":
        """The surface labeller is not trained with the rest, so its batch normalisation keeps its statistics."""
        super().train(mode)
        self.surface_networks.eval()
        return self

    @property
    def device(self) -> torch.device:
        return self.potentials.selection_penalty.device

    @property
    def batch(self) -> int:
        return self._batch or usual_batch(self.device)

    @property
    def volumes(self) -> list[str]:
        return list(self.checkpoint.aspects.labels.vocabulary)

    def forward(
        self,
        photos: PhotoLike | Sequence[PhotoLike],
        camera: CameraLike | Sequence[CameraLike] = None,
        channels: str = "rgb",
        *,
        box: ArrayLike | None = None,
        point: ArrayLike | None = None,
        mask: PhotoLike | None = None,
        volume: str | None = None,
        depth: PhotoLike | Sequence[PhotoLike | None] | None = None,
        depth_scale: float | None = None,
        depth_kind: str = "metres",
        previous: Scene | None = None,
    ) -> Any:
        """The `Scene` of a photo, or one for each of a list of photos, with one camera for all or one for each.

        A `box` (x0, y0, x1, y1), `point` (x, y) or `mask` points out one object, which always gets its best fit.
        `volume` fixes the parts' name. A registered `depth` image for each photo takes part in the fit, and gives
        metres, unless its `depth_kind` is relative or inverse. With `previous`, the photos are the frames that follow
        it, and parts keep their ids. It keeps no graph; `predict` does.
        """
        sources: Any = photos if isinstance(photos, list | tuple) else [photos]
        cameras: Any = camera if _holds_several(camera) else [camera] * len(sources)
        if len(cameras) != len(sources):
            raise VolpartsError(f"{len(cameras)} cameras were given for {len(sources)} photos")
        depths: Any = [None] * len(sources) if depth is None else depth if sources is photos else [depth]
        if not isinstance(depths, list | tuple) or len(depths) != len(sources):
            raise VolpartsError(f"a list of {len(sources)} photos needs a list of as many depth images")
        if not isinstance(previous, Scene | None):
            raise VolpartsError(f"previous must be the Scene of the frame before, not {type(previous).__name__}")

        def read(number: int) -> Photo:
            return measured(
                _seen_by(open_photo(sources[number], channels), cameras[number]),
                depths[number],
                depth_scale,
                depth_kind,
            )

        # A caller's own pictures may share a file that is still being read, so they are opened in turn.
        shared = any(isinstance(source, Image.Image) for source in (*sources, *depths))
        opened = ahead(read, range(len(sources)), 0 if shared else torch.get_num_threads())
        found = (self.analyse(batch, volume, box=box, point=point, mask=mask) for batch in self.batches(opened))
        scenes: list[Scene] = [analysis.scene for analyses in found for analysis in analyses]
        if previous:
            with torch_defaults():
                scenes = [
                    *accumulate(scenes, lambda before, scene: continued(scene, before), initial=previous.conformed())
                ][1:]
        return scenes if sources is photos else scenes[0]

    def predict(
        self,
        images: Float[Tensor, "B 3 H W"],
        K: Float[Tensor, "B 3 3"] | None = None,
        choices: Choices | None = None,
        *,
        cropped: bool = False,
    ) -> Prediction:
        """The parts of pictures in 0..1 as padded tensors, with gradients to the pixels, to K and to the weights.

        `choices`, from an earlier prediction, holds its faces, ASV neighbours, correspondences and parts fixed.
        A K that seems to belong to a picture of another size is refused, unless the images are `cropped`.
        """
        if not isinstance(images, Tensor) or not images.is_floating_point():
            raise VolpartsError(f"images must be a float tensor, not {getattr(images, 'dtype', type(images))}")
        if images.ndim != 4 or images.shape[1] != 3 or not images.numel():
            raise VolpartsError(f"images must have the shape [B, 3, H, W], not {list(images.shape)}")
        if choices and choices.shape != images.shape:
            raise VolpartsError(
                f"these choices were made for images of {list(choices.shape)}, not {list(images.shape)}"
            )
        with torch_defaults(torch.is_grad_enabled()):
            # A tensor from inference mode cannot take part in the gradients that the CRF needs, but a copy can.
            images = images.to(self.device, torch.float32, copy=images.is_inference())
            size = images.shape[3], images.shape[2]
            low, high = torch.stack(images.detach().aminmax()).tolist()
            if not -0.5 <= low <= high <= 1.5:
                raise VolpartsError(f"images must lie in 0..1, and not be normalised, but these span {low:g}..{high:g}")
            cameras = Cameras.of(choices.cameras if choices else [Camera.default(size)] * len(images), self.device)
            if K is not None:
                K = torch.as_tensor(K).to(self.device, torch.float32, copy=True)
                if K.shape not in ((3, 3), (len(images), 3, 3)):
                    raise VolpartsError(f"K must have the shape [{len(images)}, 3, 3], not {list(K.shape)}")
                K = K.expand(len(images), 3, 3)
                cameras = Cameras(
                    K, [Camera.from_opencv(matrix, None, size, cropped=cropped) for matrix in K.numpy(force=True)]
                )
            pictures = list(images.permute(0, 2, 3, 1))
            inference = self._infer(pictures, cameras, [None] * len(images), None, choices)
            cameras = Cameras.of(inference.choices.cameras, self.device) if K is None else cameras
            return prediction_of(inference, cameras, tuple(images.shape))

    @torch_defaults()
    def analyse(self, photos: Sequence[Photo], volume: str | None = None, **prompt: Any) -> list[Analysis]:
        """The scenes, with all that led to them. Running out of GPU memory halves the batch from then on."""
        self.check_volume(volume)
        analyses: list[Analysis] = []
        while batch := photos[len(analyses) : len(analyses) + self.batch]:
            cameras = Cameras.of([photo.camera for photo in batch], self.device)
            prompts = [read_prompt(photo.image.size, **prompt) for photo in batch]
            try:
                inference = self._infer(
                    [photo.image for photo in batch],
                    cameras,
                    prompts,
                    volume,
                    depths=[photo.depth for photo in batch],
                    relative_depths=[photo.relative_depth for photo in batch],
                )
                analyses += analyses_of(inference, batch, self.checkpoint.aspects.labels)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self._batch = len(batch) // 2
        return analyses

    def _infer(
        self,
        pictures: Sequence[Picture],
        cameras: Cameras,
        prompts: Sequence[Prompt | None],
        volume: str | None,
        choices: Choices | None = None,
        depths: Sequence[Depth | None] = (),
        relative_depths: Sequence[RelativeDepth | None] = (),
    ) -> Inference:
        if (dtype := self.potentials.selection_penalty.dtype) != torch.float32:
            raise VolpartsError(
                f"the model's weights must stay float32, not {dtype}; it uses bfloat16 where that is safe"
            )
        if choices is None:
            looks = multiscale_crops(pictures, cameras, prompts, self.front_end, self.checkpoint.settings)
            depths = depths if looks.cues.traits else ()
            return infer(
                self.checkpoint,
                looks.cameras,
                looks.cues,
                Choices(looks.crops),
                volume,
                depths,
                with_relative_depths(looks.overviews, relative_depths),
            )
        crops, overviews = (_recut(own, pictures, cameras) for own in (choices.crops, choices.overviews))
        # An overview is often one of the crops, and then needs no pass of its own.
        distinct = {(crop.photo, crop.window): crop for crop in (*crops, *overviews)}
        looked_at = list(distinct.values())
        every = self.front_end([crop.view for crop in looked_at], cameras_of(looked_at, cameras))
        numbers = {key: number for number, key in enumerate(distinct)}
        cues, overview_cues = (
            every.pick([numbers[crop.photo, crop.window] for crop in own]) for own in (crops, overviews)
        )
        given = choices._replace(crops=crops)
        return infer(self.checkpoint, cameras, cues, given, volume, overviews=Overviews(overviews, overview_cues))

    def batches(
        self, items: Iterable[Item], photo_of: Callable[[Any], Photo] = lambda photo: photo
    ) -> Iterator[list[Item]]:
        """Of photos, or of items that each hold one, so that only one batch of them is in memory."""
        batch, pixels = list[Item](), 0
        for item in items:
            batch.append(item)
            pixels += math.prod(photo_of(item).image.size)
            if len(batch) >= self.batch or pixels > PIXELS_EACH * max(self.batch, 40):
                yield batch
                batch, pixels = [], 0
        if batch:
            yield batch

    def save(self, folder: str | Path) -> None:
        """As a checkpoint, with the weights as they are now."""
        save_checkpoint(self.checkpoint, Path(folder).expanduser())

    def check_volume(self, volume: str | None) -> None:
        if volume not in (None, *self.volumes):
            raise VolpartsError(f"{volume} is not one of the model's volumes: {', '.join(self.volumes)}")

    @torch_defaults()
    def surfaces(self, photo: PhotoLike, camera: CameraLike = None, channels: str = "rgb") -> UInt8[np.ndarray, "h w"]:
        """Each pixel's qualitative label: 0 flat, 1 peak, 2 pit, 3 ridge, 4 valley or 5 saddle."""
        opened = _seen_by(open_photo(photo, channels), camera)
        return self.label_surfaces([opened])[0].picture(opened.image.size)

    @torch_defaults()
    def label_surfaces(self, photos: Sequence[Photo]) -> list[Labelled]:
        labeller = self.labeller()
        scenes = [analysis.scene for analysis in self.analyse(photos)] if labeller.uses_parts else [None] * len(photos)
        return [
            label_photo(photo.image, photo.camera, self.front_end, labeller, scene)
            for photo, scene in zip(photos, scenes, strict=True)
        ]

    def labeller(self) -> Labeller:
        if self.checkpoint.surfaces is None:
            raise VolpartsError("this checkpoint has no surface labeller: add one with `volparts train task=surfaces`")
        return self.checkpoint.surfaces


@torch_defaults()
def load(
    checkpoint: str | Path | None = None,
    device: str | int | torch.device = "auto",
    *,
    cues: str | None = None,
    backbone: str | Path | None = None,
    batch: int | None = None,
    **settings: Any,
) -> Model:
    """Load a checkpoint folder, or the shipped one for `cues` ("learned" unless told otherwise).

    `batch` photos pass through the tensor stages together.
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
    if batch is not None:
        check_number("batch", batch, 1, 4096, whole=True)
    return Model(loaded, front_end_for(loaded.cue_network, backbone, device), batch).to(device)


def front_end_for(network: CueNetwork | None, backbone: str | Path | None, device: torch.device) -> FrontEnd:
    return (LearnedCues(network.decoder, checked_backbone(network, backbone)) if network else ClassicCues()).to(device)


def checked_backbone(network: CueNetwork, backbone: str | Path | None) -> Path:
    folder = locate_backbone(backbone)
    if fingerprint(folder) != network.description["backbone_sha256"]:
        raise VolpartsError(
            f"the backbone in {folder} is not the one that the cue network was trained on ({REPOSITORY}, if shipped)"
        )
    return folder


def measured(photo: Photo, depth: PhotoLike | None, depth_scale: float | None, depth_kind: str = "metres") -> Photo:
    """With its registered depth image, if it has one."""
    check_choice("depth_kind", depth_kind, DEPTH_KINDS)
    if depth is None:
        return photo
    if depth_kind != "metres":
        return photo._replace(relative_depth=read_relative_depth(depth, photo.image.size, depth_kind == "inverse"))
    check_camera(photo.camera)
    return photo._replace(depth=read_depth(depth, photo.image.size, depth_scale))


def _recut(crops: Sequence[Crop], pictures: Sequence[Picture], cameras: Cameras) -> list[Crop]:
    """The same windows, on other pictures."""
    fresh = cut(pictures, cameras, [(crop.photo, crop.window) for crop in crops])
    return [crop._replace(view=recut.view) for crop, recut in zip(crops, fresh, strict=True)]


def _holds_several(camera: Any) -> bool:
    """A list of cameras or of Ks does, and a K written as a list of rows does not."""
    if isinstance(camera, list | tuple):
        return not camera or any(entry is None or isinstance(entry, Camera) or np.ndim(entry) == 2 for entry in camera)
    return getattr(camera, "ndim", 0) == 3


def _seen_by(photo: Photo, camera: CameraLike) -> Photo:
    if camera is not None and not isinstance(camera, Camera):
        camera = Camera.from_opencv(camera, None, photo.image.size)
    if camera is not None and camera.size != photo.image.size:
        raise VolpartsError(
            f"the camera is for pictures of {camera.size} and the photo is {photo.image.size} (width, height); "
            "if the photo was only scaled, pass camera.resized(size)"
        )
    return photo._replace(camera=camera or photo.camera)
