"""The Python API: load a checkpoint, and call it on photos or on tensors."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float, Shaped, UInt8
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor, nn

from volparts.analysis import Analysis, analyses_of
from volparts.common.devices import choose_device, torch_defaults, usual_batch
from volparts.common.errors import OVERCROWDED, VolpartsError
from volparts.common.host import ahead
from volparts.common.paths import checkpoint_folder
from volparts.components import Checkpoint, CueNetwork
from volparts.config import check_number
from volparts.cues import ClassicCues, FrontEnd, LearnedCues
from volparts.cues.backbone import REPOSITORY, fingerprint, locate_backbone
from volparts.cues.crops import Looks, Viewer, multiscale_crops
from volparts.cues.relative_depth import with_relative_depths
from volparts.cues.views import Picture
from volparts.geometry import Camera, Cameras
from volparts.inference import Inference, infer
from volparts.io.checkpoints import load_checkpoint, save_checkpoint
from volparts.io.given import with_given
from volparts.io.photos import Photo, PhotoLike, open_photo
from volparts.io.tensors import checked_cameras, checked_images, given_with_tensors
from volparts.placement.given import Given
from volparts.placement.tracking import continued
from volparts.prediction import Prediction, prediction_of
from volparts.replay import replay
from volparts.results import scenes_of
from volparts.scene import Scene
from volparts.surfaces import Labelled, Labeller, label_photo
from volparts.vocabulary import Vocabulary

PIXELS_EACH = 1_000_000  # for each photo that a batch may hold; large photos make a batch smaller
LARGEST_BATCH = 4096
Item = TypeVar("Item")
CameraLike = Camera | ArrayLike | None  # an array is the photo's K


class Model(nn.Module):
    def __init__(self, checkpoint: Checkpoint, front_end: FrontEnd, batch: int | None = None) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.front_end = front_end
        self._batch = batch
        self._fitting_batch = LARGEST_BATCH  # as far as is known, in the device's memory
        # The checkpoint's modules, as children, so that `to`, `parameters` and `state_dict` reach them.
        self.face_detector = checkpoint.aspects.detector.requires_grad_(False)
        self.spaces = nn.ModuleList(checkpoint.aspects.spaces)
        self.potentials = checkpoint.potentials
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
        return list(self.vocabulary)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.checkpoint.aspects.labels.vocabulary

    def forward(
        self,
        photos: PhotoLike | Sequence[PhotoLike],
        camera: CameraLike | Sequence[CameraLike] = None,
        channels: str = "rgb",
        *,
        box: ArrayLike | None = None,
        point: ArrayLike | None = None,
        mask: PhotoLike | Sequence[PhotoLike] | None = None,
        name: str | Sequence[str | None] | None = None,
        volume: str | None = None,
        depth: PhotoLike | Sequence[PhotoLike | None] | None = None,
        depth_scale: float | None = None,
        depth_kind: str = "metres",
        up: ArrayLike | None = None,
        ground: tuple[ArrayLike, float] | None = None,
        start: Scene | str | Path | None = None,
        previous: Scene | None = None,
    ) -> Any:
        """Return the `Scene` of a photo, or one for each of a list of photos, with one camera for all or one for each.

        A `box` (x0, y0, x1, y1), a `point` (x, y) or a `mask` points out one object, and a list of them or a label
        image several. Each may have a `name`. `volume` fixes the volume of every part.

        A registered `depth` image for each photo takes part in the fit, and gives metres, unless its `depth_kind` is
        relative or inverse. `up` is a known direction, and `ground` a known normal and the camera's height in metres.

        `start` is an earlier scene of the photo. What is pointed out is added to it, and a part whose volume was
        changed is fitted again. With `previous`, the photos are the frames that follow it, and parts keep their ids.

        It keeps no graph; `predict` does.
        """
        is_list = isinstance(photos, list | tuple)
        sources: Any = photos if is_list else [photos]
        cameras: Any = camera if _holds_several(camera) else [camera] * len(sources)
        if len(cameras) != len(sources):
            raise VolpartsError(f"{len(cameras)} cameras were given for {len(sources)} photos")
        depths: Any = depth if is_list and depth is not None else [depth] * len(sources)
        if not isinstance(depths, list | tuple) or len(depths) != len(sources):
            raise VolpartsError(f"a list of {len(sources)} photos needs a list of as many depth images")
        if not isinstance(previous, Scene | None):
            raise VolpartsError(f"previous must be the Scene of the frame before, not {type(previous).__name__}")
        if start is not None and (previous or len(sources) > 1):
            raise VolpartsError("start belongs to one photo, so it goes with neither a list of photos nor previous")

        @torch_defaults()
        def read(number: int) -> Photo:
            return with_given(
                _seen_by(open_photo(sources[number], channels), cameras[number]),
                self.vocabulary,
                box=box,
                point=point,
                mask=mask,
                name=name,
                depth=depths[number],
                depth_scale=depth_scale,
                depth_kind=depth_kind,
                up=up,
                ground=ground,
                start=start,
            )

        # A caller's own pictures may share a file that is still being read, so they are opened in turn.
        masks = mask if isinstance(mask, list | tuple) else [mask]
        shared = any(isinstance(source, Image.Image) for source in (*sources, *depths, *masks))
        opened = ahead(read, range(len(sources)), 0 if shared else torch.get_num_threads())
        scenes = [scene for batch in self.batches(opened) for scene in self.scenes(batch, volume)]
        if any(scene.overcrowded for scene in scenes):
            warnings.warn(f"a photo {OVERCROWDED}", stacklevel=4)
        if previous:
            with torch_defaults():
                frames = accumulate(
                    scenes, lambda before, scene: continued(scene, before), initial=previous.conformed()
                )
                scenes = list(frames)[1:]
        return scenes if is_list else scenes[0]

    def predict(
        self,
        images: Float[Tensor, "B 3 H W"],
        K: Float[Tensor, "B 3 3"] | None = None,
        choices: Inference | None = None,
        *,
        depth: Float[Tensor, "B H W"] | None = None,
        mask: Shaped[Tensor, "B H W"] | None = None,
        cropped: bool = False,
    ) -> Prediction:
        """Return the parts of pictures in 0..1 as padded tensors, with gradients to the pixels, K and the weights.

        `depth` is in metres. A `mask` points out one object in each picture, or as a label image several.
        `choices`, from an earlier prediction, holds its faces, ASV neighbours, correspondences and parts fixed.
        A K that seems to belong to a picture of another size is refused, unless the images are `cropped`.
        """
        with torch_defaults(torch.is_grad_enabled()):
            images = checked_images(images, self.device)
            count = len(images)
            size = (images.shape[3], images.shape[2])
            pictures = list(images.permute(0, 2, 3, 1))
            cameras = None if K is None else checked_cameras(K, count, size, cropped, self.device)
            if choices is None:
                cameras = cameras or Cameras.of([Camera.default(size)] * count, self.device)
                given = given_with_tensors(cameras.each, depth, mask)
                looks = self._look(pictures, cameras, given)
                choices = infer(self.checkpoint, looks, given)
                if not torch.is_grad_enabled():
                    return prediction_of(choices, choices)
            elif depth is not None or mask is not None:
                raise VolpartsError("choices hold the depth and the mask that they were made with, so give neither")
            else:
                looks = self._look_again(pictures, cameras, choices.looks)
            return prediction_of(replay(self.checkpoint, choices, looks), choices)

    def scenes(self, photos: Sequence[Photo], volume: str | None = None) -> list[Scene]:
        """Return the scenes of photos that are open already."""
        labels = self.checkpoint.aspects.labels
        return self._in_batches(lambda batch: scenes_of(self.infer(batch, volume), batch, labels)[0], photos)

    def analyse(self, photos: Sequence[Photo], volume: str | None = None) -> list[Analysis]:
        """Return their scenes, with all that led to them."""
        labels = self.checkpoint.aspects.labels
        return self._in_batches(lambda batch: analyses_of(self.infer(batch, volume), batch, labels), photos)

    @torch_defaults()
    def infer(self, photos: Sequence[Photo], volume: str | None = None) -> Inference:
        """Run the stages on one batch. The result holds all of its cues on the device."""
        self.check_volume(volume)
        cameras = Cameras.of([photo.camera for photo in photos], self.device)
        given = [photo.given for photo in photos]
        return infer(self.checkpoint, self._look([photo.image for photo in photos], cameras, given), given, volume)

    @torch_defaults()
    def _in_batches(self, work: Callable[[Sequence[Photo]], list[Item]], photos: Sequence[Photo]) -> list[Item]:
        """Running out of GPU memory halves the batch. Each full one that then fits lets it grow again by an eighth."""
        results: list[Item] = []
        while batch := photos[len(results) : len(results) + min(self.batch, self._fitting_batch)]:
            try:
                results += work(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self._fitting_batch = len(batch) // 2
            else:
                if len(batch) == self._fitting_batch:
                    self._fitting_batch += math.ceil(len(batch) / 8)
        return results

    def _look(self, pictures: Sequence[Picture], cameras: Cameras, given: Sequence[Given]) -> Looks:
        if (dtype := self.potentials.selection_penalty.dtype) != torch.float32:
            raise VolpartsError(
                f"the model's weights must stay float32, not {dtype}; it uses bfloat16 where that is safe"
            )
        prompts = [own.prompts for own in given]
        # An earlier scene may lie anywhere in the photo, and with a depth nothing solid may be left out.
        whole = [own.start is not None or (own.depth is not None and not own.prompts) for own in given]
        depths = [own.depth for own in given]
        looks = multiscale_crops(pictures, cameras, self.front_end, self.checkpoint.settings, prompts, whole, depths)
        return looks._replace(overviews=with_relative_depths(looks.overviews, [own.relative_depth for own in given]))

    def _look_again(self, pictures: Sequence[Tensor], cameras: Cameras | None, earlier: Looks) -> Looks:
        """Look through the same windows at other pictures. Without `cameras`, they have the earlier ones."""
        width, height = earlier.cameras.each[0].size
        expected = [len(earlier.cameras.each), 3, height, width]
        shape = [len(pictures), 3, *pictures[0].shape[:2]]
        if shape != expected:
            raise VolpartsError(f"these choices were made for images of {expected}, not {shape}")
        viewer = Viewer(pictures, cameras or Cameras.of(earlier.cameras.each, self.device), self.front_end)
        viewer.look([(crop.photo, crop.window) for crop in (*earlier.crops, *earlier.overviews.crops)])
        return viewer.looks(earlier.crops, earlier.overviews.crops)

    def batches(
        self, items: Iterable[Item], photo_of: Callable[[Any], Photo] = lambda photo: photo
    ) -> Iterator[list[Item]]:
        """Group photos, or items that each hold one, so that only one batch of them is in memory."""
        batch = list[Item]()
        pixels = 0
        for item in items:
            batch.append(item)
            pixels += math.prod(photo_of(item).image.size)
            if len(batch) >= self.batch or pixels > PIXELS_EACH * max(self.batch, 40):
                yield batch
                batch = []
                pixels = 0
        if batch:
            yield batch

    def save(self, folder: str | Path) -> None:
        """Write a checkpoint, with the weights as they are now."""
        save_checkpoint(self.checkpoint, Path(folder).expanduser())

    def check_volume(self, volume: str | None) -> None:
        if volume not in (None, *self.volumes):
            raise VolpartsError(f"{volume} is not one of the model's volumes: {', '.join(self.volumes)}")

    @torch_defaults()
    def surfaces(self, photo: PhotoLike, camera: CameraLike = None, channels: str = "rgb") -> UInt8[np.ndarray, "h w"]:
        """Return each pixel's qualitative label: 0 flat, 1 peak, 2 pit, 3 ridge, 4 valley or 5 saddle."""
        opened = _seen_by(open_photo(photo, channels), camera)
        return self.label_surfaces([opened])[0].picture(opened.image.size)

    @torch_defaults()
    def label_surfaces(self, photos: Sequence[Photo]) -> list[Labelled]:
        labeller = self.labeller()
        scenes = self.scenes(photos) if labeller.uses_parts else [None] * len(photos)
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
    `settings` replace the checkpoint's own, such as `threshold=0.5` or `filling={"price": 0.02}`.
    """
    folder = checkpoint_folder(checkpoint, cues)
    device = choose_device(device)
    loaded = load_checkpoint(folder)
    trained_with = "learned" if loaded.cue_network else "classic"
    if cues not in (None, trained_with):
        raise VolpartsError(f"{folder} was trained with cues={trained_with}, so it cannot run with cues={cues}")
    loaded.settings = loaded.settings.adjusted(settings)
    if batch is not None:
        check_number("batch", batch, 1, LARGEST_BATCH, whole=True)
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
