"""A photo and what is true of it, whether a manifest says so or it was rendered."""

import difflib
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from volparts.common.errors import VolpartsError
from volparts.data.manifests import LabelledPart, Record
from volparts.data.records import open_record
from volparts.data.synthetic import PartPixels, render_scene
from volparts.data.synthetic.objects import AbstractPart, SceneObject
from volparts.data.synthetic.objects import solid as unposed
from volparts.data.synthetic.truth import trace_truth
from volparts.experiments.evaluation.matching import projected_box
from volparts.experiments.evaluation.shape import TrueShape, largest_object, read_surface
from volparts.experiments.evaluation.true_faces import is_clear
from volparts.geometry import Camera, Primitives
from volparts.io.photos import Photo, read_values
from volparts.parts import Ground
from volparts.vocabulary import Vocabulary


class TruePart(NamedTuple):
    volumes: list[str]  # its own, then others that are acceptable
    box: Float[Tensor, "2 2"]
    solid: Primitives | None = None
    polygons: tuple[Float[np.ndarray, "n 2"], ...] = ()
    required: bool = True  # a tiny or mostly hidden part may be found, and need not be
    object: int | None = None  # None where it is not known


@dataclass
class Annotated:
    photo: Photo
    parts: list[TruePart]
    complete: bool
    vocabulary: Vocabulary
    camera: Camera  # in which the parts are posed; the model may be given another
    rendered: list[PartPixels] | None = None
    ground: Ground | None = None
    shape: TrueShape | None = None

    @property
    def has_faces(self) -> bool:
        return all(part.solid is not None or part.polygons for part in self.parts)

    def pixels(self, camera: Camera) -> list[PartPixels]:
        """Draw the parts' faces in a cropped and resized view of the photo. Parts with only a box have none."""
        to_view = camera.K @ np.linalg.inv(self.photo.camera.K)
        size = camera.size
        warp = to_view[:2]
        if self.rendered is not None:

            def seen(picture: np.ndarray) -> np.ndarray:
                return cv2.warpAffine(picture.astype(np.uint8), warp, size, flags=cv2.INTER_NEAREST).astype(int)

            return [PartPixels(p.volume, seen(p.surfaces + 1) - 1, seen(p.visible) > 0) for p in self.rendered]
        scene_objects = []
        drawn = []
        for part in self.parts:
            if (volume := self.vocabulary.get(part.volumes[0])) and part.solid:
                proxy = volume.mesh._replace(vertices=part.solid.place(volume.mesh.vertices))
                scene_objects.append(
                    SceneObject([], unposed(part.solid.size), [AbstractPart(volume, part.solid, proxy)])
                )
            elif volume and part.polygons:
                faces = np.full(size[::-1], -1, np.int32)
                for number, polygon in enumerate(part.polygons):
                    cv2.fillPoly(faces, [(polygon @ warp[:, :2].T + warp[:, 2]).round().astype(np.int32)], (number,))
                drawn.append(PartPixels(volume, faces, faces >= 0, named=False))
        return [*trace_truth(scene_objects, Camera(to_view @ self.camera.K, size)).parts, *drawn]


@dataclass(frozen=True)
class Rendered:
    """Fresh scenes, which no training step sees."""

    layout: str | None = None
    exact: bool = False
    width: int = 512
    height: int = 384
    objects: tuple[int, int] | None = None  # the least and the most in a scene
    fill: float | None = None
    camera_known: bool = True
    seed: int = 0

    def scene(self, vocabulary: Vocabulary, index: int, stream: str = "test") -> Annotated:
        count = self.objects[0] + index % (self.objects[1] - self.objects[0] + 1) if self.objects else None
        size = self.width, self.height
        scene = render_scene(vocabulary, stream, index, self.seed, self.layout, self.exact, size, count, self.fill)
        parts = [
            TruePart(
                [part.volume.name],
                projected_box(part.volume, part.solid, scene.camera),
                part.solid,
                (),
                is_clear(part),
                part.object,
            )
            for part in scene.parts
        ]
        ground = Ground(scene.up.astype(float), scene.height) if scene.height else None
        photo = Photo(Image.fromarray(scene.image), scene.camera if self.camera_known else Camera.default(size), None)
        return Annotated(photo, parts, True, vocabulary, scene.camera, list(scene.parts), ground, largest_object(scene))


def annotated_photo(record: Record, vocabulary: Vocabulary, photo: Photo | None = None) -> Annotated:
    """Join a record's photo and its labels. `photo` is the record's, if it is open already."""
    photo = photo or open_record(record)
    camera = Camera(np.array(record.K, float), photo.image.size) if record.K else photo.camera
    parts = [_true_part(part, vocabulary, camera) for part in record.parts]
    ground = Ground(np.array(record.ground.normal), record.ground.height) if record.ground else None
    shape = None
    if record.surface and record.mask:
        mask = read_values(record.mask)[..., 0] > 0
        if mask.shape[::-1] != photo.image.size or not mask.any():
            raise VolpartsError(f"{record.mask} must mark some pixels, and have its photo's size {photo.image.size}")
        shape = TrueShape(read_surface(record.surface), mask)
    return Annotated(photo, parts, record.complete, vocabulary, camera, ground=ground, shape=shape)


def check_volumes(records: list[Record], vocabulary: Vocabulary) -> None:
    for record in records:
        for part in record.parts:
            if part.volume not in vocabulary and not (part.box and set(part.also) & set(vocabulary)):
                raise VolpartsError(f"{record.path}: {part.volume} is not one of the volumes {', '.join(vocabulary)}")


def _true_part(part: LabelledPart, vocabulary: Vocabulary, camera: Camera) -> TruePart:
    # A volume that the model lacks counts as missed, but one that is only misspelt would lower the score unnoticed.
    for name in {part.volume, *part.also} - set(vocabulary):
        if close := difflib.get_close_matches(name.strip().lower(), vocabulary, cutoff=0.85):
            raise VolpartsError(f"the label {name!r} is not one of the model's volumes; did you mean {close[0]}?")
    if part.volume not in vocabulary and not (part.box or part.faces):
        raise VolpartsError(f"{part.volume} is not one of the model's volumes, so its part needs a box")
    solid = None
    polygons = tuple(np.array(polygon, float) for polygon in part.faces)
    if part.rotation and part.volume in vocabulary:
        solid = Primitives(
            size=torch.tensor(part.size),
            taper=torch.tensor(part.shape.get("taper", 0.0)),
            bend=torch.tensor(part.shape.get("bend", 0.0)),
            rotation=torch.tensor(part.rotation),
            translation=torch.tensor(part.translation),
        )
    if part.box:
        box = torch.tensor(part.box).float().view(2, 2)
    elif solid:
        box = projected_box(vocabulary[part.volume], solid, camera)
    else:
        box = torch.stack(tuple(torch.from_numpy(np.concatenate(polygons)).float().aminmax(dim=0)))
    return TruePart([part.volume, *part.also], box, solid, polygons, not part.optional, part.object)
