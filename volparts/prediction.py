"""The parts of a batch of photos as padded tensors."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.errors import VolpartsError
from volparts.common.host import to_device
from volparts.common.tensors import moved, select
from volparts.config import check_number, check_numbers
from volparts.cues.maps import PART_STEP
from volparts.geometry import Cameras, Primitives
from volparts.inference import Inference
from volparts.placed import placed_parts
from volparts.vocabulary import Volumes
from volparts.vocabulary.solids import Rendering, Solids


class Prediction(NamedTuple):
    """The parts of B photos, padded to N each, the most probable first. Padding is 0, or -1 for an index."""

    valid: Bool[Tensor, "B N"]
    approximate: Bool[Tensor, "B N"]  # it only fills what the named parts left, and comes after them
    volume: Int[Tensor, "B N"]  # among `model.volumes`
    probability: Float[Tensor, "B N"]
    presence: Float[Tensor, "B N"]  # of a part there, under any name
    cost: Float[Tensor, "B N"]  # of the fit: its robust sum of squared residuals
    size: Float[Tensor, "B N 3"]
    taper: Float[Tensor, "B N"]
    bend: Float[Tensor, "B N"]
    rotation: Float[Tensor, "B N 3 3"]
    translation: Float[Tensor, "B N 3"]
    object: Int[Tensor, "B N"]  # the place of the first part of its object
    ground: Float[Tensor, "B 4"]  # its normal and the camera's height; 0 where there is none
    K: Float[Tensor, "B 3 3"]  # as given, or as estimated
    log_partition: Float[Tensor, " B"]  # of the CRF, summed over the photo's crops
    choices: Inference

    def points(self, count: int) -> Float[Tensor, "B N count 3"]:
        """Spread so many points evenly over each part's surface. Those of padding are 0."""
        check_number("count", count, 1, 10**7, whole=True)
        return self._solids().points(count)

    def sdf(self, points: Float[Tensor, "B P 3"]) -> Float[Tensor, "B N P"]:
        """Measure how far points of the camera's frame lie from each part: negative inside, infinite for padding."""
        if not isinstance(points, Tensor) or points.ndim != 3 or points.shape[::2] != (len(self.valid), 3):
            raise VolpartsError(f"points must be a tensor of the shape [{len(self.valid)}, P, 3]")
        return self._solids().distances(points.to(self.size))

    def meshes(self) -> tuple[list[Float[Tensor, "_ 3"]], list[Int[Tensor, "_ 3"]]]:
        """Return each photo's vertices and triangles, as `pytorch3d.structures.Meshes` takes them."""
        vocabulary = self.choices.layout.table.volumes.choices
        vertices = []
        triangles = []
        for photo, numbers in enumerate(self.volume.tolist()):
            own_vertices = [self.size.new_zeros(0, 3)]
            own_triangles = [self.volume.new_zeros(0, 3)]
            for place, number in enumerate(numbers):
                if number >= 0:
                    mesh = moved(vocabulary[number].mesh, self.size.device)
                    own_triangles.append(mesh.triangles + sum(map(len, own_vertices)))
                    own_vertices.append(select(self._primitives(), (photo, place)).place(mesh.vertices))
            vertices.append(torch.cat(own_vertices))
            triangles.append(torch.cat(own_triangles))
        return vertices, triangles

    def render(self, size: tuple[int, int], softness: float = 0.5) -> Rendering:
        """Draw each photo's whole view at a `size` (width, height). An outline fades over `softness` pixels."""
        width, height = check_numbers("size", size, "width,height")
        for name, side in (("width", width), ("height", height)):
            check_number(name, side, 1, 8192, whole=True)
        check_number("softness", softness, 1e-3, 1e3)
        cameras = self.choices.looks.cameras.each
        resized = [camera.resized(size) for camera in cameras]
        K = Cameras(self.K, cameras).cropped(range(len(cameras)), resized).K
        return self._solids().render(K, size, softness)

    def _primitives(self) -> Primitives:
        return Primitives(self.size, self.taper, self.bend, self.rotation, self.translation)

    def _solids(self) -> Solids:
        volumes = Volumes(self.choices.layout.table.volumes.choices, self.volume[self.valid])
        return Solids(volumes, select(self._primitives(), self.valid), self.valid)


def prediction_of(inference: Inference, choices: Inference) -> Prediction:
    """Pad an inference's parts to one table for each photo.

    The `inference` is the `choices` themselves, or their replay.
    """
    looks = inference.looks
    placed = placed_parts(inference)
    table = placed.table
    device = placed.table.device
    photos = len(inference.surveys)
    if inference.posterior:
        of_crops = inference.posterior.log_partition
    else:  # tied to the cues, so that a loss on an empty batch still has a gradient, of 0
        of_crops = (0 * (looks.cues.packed[PART_STEP].values[0, 0] + looks.cameras.K[0, 2, 2])).expand(len(looks.crops))
    owners = to_device([crop.photo for crop in looks.crops], device)
    log_partition = of_crops.new_zeros(photos).index_add(0, owners, of_crops)

    order = table.photo.argsort(stable=True)
    place = np.empty_like(order)  # of each part, among those of its photo
    place[order] = np.arange(len(order)) - np.searchsorted(table.photo[order], table.photo[order])
    rows = np.full((photos, place.max(initial=-1) + 1), -1)
    rows[table.photo, place] = np.arange(len(place))
    index = to_device(rows, device)

    def padded(values: Tensor, padding: float = 0) -> Tensor:
        longer = functional.pad(values, (0, 0) * (values.ndim - 1) + (0, 1), value=padding)
        return (longer + 0 * log_partition[0] if values.is_floating_point() else longer)[index]

    return Prediction(
        valid=index >= 0,
        approximate=padded(to_device(placed.approximate, device)),
        volume=padded(table.volumes.number, -1),
        probability=padded(placed.probability),
        presence=padded(placed.presence),
        cost=padded(placed.cost),
        **{name: padded(values) for name, values in table.primitives._asdict().items()},
        object=padded(to_device(place[table.first_of_object()], device), -1),
        ground=placed.ground,
        K=looks.cameras.K * torch.stack([placed.zoom, placed.zoom, torch.ones_like(placed.zoom)], 1)[:, None],
        log_partition=log_partition,
        choices=choices,
    )
