"""The pictures that the front ends work on, and the maps that they return."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import cv2
import numpy as np
import torch
from jaxtyping import Complex, Float, Int, Real, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional

from volparts.common.tensors import moved, to_numpy
from volparts.cues.backbone import CELL
from volparts.cues.objects import find_objects
from volparts.cues.perspective import Perspective
from volparts.cues.solids import SolidMaps
from volparts.geometry import Camera, Cameras
from volparts.geometry.maps import Maps

Picture = Image.Image | Float[Tensor, "h w 3"]  # a tensor lies in 0..1, and may carry gradients
BOUNDARY, CREASE, FOREGROUND, HIDDEN, NORMALS, SURFACE_NORMALS = 0, 1, 2, 3, slice(4, 7), slice(7, 10)  # the channels
# The channels of the traits: on the ground; on a part of a compound object; where two parts meet, that they are of one
# object; and a part's geon attributes, which are an angular section, a taper, round ends and a bend.
GROUND, COMPOUND, JOINT, ATTRIBUTES = 0, 1, 2, slice(3, 7)
TRAIT_STEP = 4  # pixels of a picture to each of its traits


class View(NamedTuple):
    """A photo at working size. Distortion is left to its camera, since no pinhole picture holds a very wide view."""

    image: UInt8[np.ndarray, "h w 3"]  # or a float tensor, if the photo is one
    camera: Camera

    def estimated(self, perspective: Perspective | None) -> "View":
        return self._replace(camera=self.camera.estimated(*perspective[3:])) if perspective else self


class Cues(NamedTuple):
    """Of one picture, on the CPU."""

    boundary: Float[Tensor, "h w"]  # a part's outline
    crease: Float[Tensor, "h w"]  # where two faces of one part meet
    foreground: Float[Tensor, "h w"]
    hidden: Float[Tensor, "h w"]  # on a part, beside something that covers it
    normals: Float[Tensor, "3 h w"]  # of the abstract volume, in the camera's frame; zero where unknown
    surface_normals: Float[Tensor, "3 h w"]  # of the true surface
    superpixels: Int[Tensor, "h w"]
    tokens: Real[Tensor, "h/16 w/16 channels"] | None = None  # the backbone's
    surfaces: Float[Tensor, "6 h w"] | None = None  # probabilities of the qualitative labels, for a CRF that uses them
    traits: Float[Tensor, "7 h/4 w/4"] | None = None  # probabilities
    perspective: Perspective | None = None
    solids: Float[Tensor, "9 h/2 w/2"] | None = None  # the channels of SolidMaps

    @property
    def edges(self) -> Float[Tensor, "h w"]:
        return (self.boundary + self.crease).clamp_max(1)


class HostCues(NamedTuple):
    """What the sequential steps read of one picture's cues."""

    boundary: Float[np.ndarray, "h w"]
    crease: Float[np.ndarray, "h w"]
    foreground: Float[np.ndarray, "h w"]
    superpixels: Int[np.ndarray, "h w"]
    traits: Float[np.ndarray, "7 h/4 w/4"] | None = None
    perspective: Perspective | None = None
    solids: SolidMaps[Float[np.ndarray, "h/2 w/2"]] | None = None
    objects: Int[np.ndarray, "h/2 w/2"] | None = None  # the solid things, numbered from 1

    def with_solids(self, channels: Float[np.ndarray, "9 h/2 w/2"]) -> "HostCues":
        solids = SolidMaps(*np.ascontiguousarray(channels))
        joined = np.zeros_like(solids.solid)
        if self.traits is not None:
            joined = cv2.resize(self.traits[JOINT] * self.traits[COMPOUND], solids.solid.shape[::-1])
        return self._replace(solids=solids, objects=find_objects(solids, joined))

    def trait(self, channel: int) -> Float[np.ndarray, "h w"]:
        assert self.traits is not None
        return cv2.resize(self.traits[channel], self.boundary.shape[::-1])


@dataclass(frozen=True)
class CueBatch(Sequence[Cues]):
    """The cues of many pictures on the model's device. Indexing gives a copy of one picture's."""

    maps: Maps
    host: list[HostCues]
    tokens: list[Real[Tensor, "y x channels"] | None]
    traits: Maps | None = None
    surfaces: Maps | None = None
    solids: Maps | None = None

    @classmethod
    def of(cls, pictures: Sequence[Cues], device: torch.device) -> "CueBatch":
        stacks = [torch.cat([torch.stack(cues[:4]), cues.normals, cues.surface_normals]) for cues in pictures]
        host = [
            HostCues(*to_numpy((*cues[:3], cues.superpixels, cues.traits)))._replace(perspective=cues.perspective)
            for cues in pictures
        ]
        traits = [cues.traits for cues in pictures if cues.traits is not None]
        tokens = [cues.tokens for cues in pictures]
        batch = cls(_packed(stacks, device), host, tokens, _packed(traits, device) if traits else None)
        if solids := [cues.solids for cues in pictures if cues.solids is not None]:
            host = [own.with_solids(to_numpy(maps)) for own, maps in zip(host, solids, strict=True)]
            batch = replace(batch, host=host, solids=_packed(solids, device))
        return batch.with_surfaces(pictures)

    @classmethod
    def cat(cls, batches: Sequence["CueBatch"], order: Sequence[int]) -> "CueBatch":
        """The pictures with these numbers, counted through all the batches."""
        maps, traits = [batch.maps for batch in batches], [batch.traits for batch in batches if batch.traits]
        host, tokens = (
            [cues for batch in batches for cues in batch.host],
            [cells for batch in batches for cells in batch.tokens],
        )
        solids = [batch.solids for batch in batches if batch.solids]
        return cls(
            Maps.cat(maps).pick(order),
            [host[i] for i in order],
            [tokens[i] for i in order],
            Maps.cat(traits).pick(order) if traits else None,
            solids=Maps.cat(solids).pick(order) if solids else None,
        )

    def pick(self, pictures: Sequence[int]) -> "CueBatch":
        return CueBatch.cat([self], pictures)

    def with_surfaces(self, pictures: Sequence[Cues]) -> "CueBatch":
        labels = [cues.surfaces for cues in pictures if cues.surfaces is not None]
        return replace(self, surfaces=_packed(labels, self.device)) if labels else self

    @property
    def device(self) -> torch.device:
        return self.maps.pieces[0].device

    def __len__(self) -> int:
        return len(self.host)

    def __getitem__(self, number: int) -> Cues:  # type: ignore[override]
        maps, tokens = self.maps.picture(number).detach().cpu().contiguous(), moved(self.tokens[number], "cpu")
        superpixels = torch.from_numpy(self.host[number].superpixels).long()
        surfaces = self.surfaces.picture(number).cpu() if self.surfaces else None
        traits = self.traits.picture(number).detach().cpu() if self.traits else None
        cues = Cues(maps[0], maps[1], maps[2], maps[3], maps[NORMALS], maps[SURFACE_NORMALS], superpixels, tokens)
        solids = self.solids.picture(number).detach().cpu() if self.solids else None
        return cues._replace(surfaces=surfaces, traits=traits, perspective=self.host[number].perspective, solids=solids)


def _packed(pictures: Sequence[Float[Tensor, "c h w"]], device: torch.device) -> Maps:
    return Maps.of([maps.permute(1, 2, 0).numpy() for maps in pictures], device)


class FrontEnd(Protocol):
    knows_objects: bool  # whether its foreground is good enough to choose closer crops by

    def __call__(
        self, views: Sequence[View], cameras: Cameras | None = None, photos: int = 0, whole: bool = False
    ) -> CueBatch:
        """`cameras` are the views' own, where gradients should reach their K. The views are of so many `photos`.

        For `whole` photos, a guessed focal length is estimated, and the cues are those for the estimate.
        """


def working_view(photo: Picture, camera: Camera, side: float) -> View:
    """Resize to whole cells, with about the area of a square of `side`."""
    cells = side / CELL
    stretch = np.clip(camera.size[0] / camera.size[1], 1 / 16, 16) ** 0.5
    size = CELL * max(round(cells * stretch), 1), CELL * max(round(cells / stretch), 1)
    if isinstance(photo, Tensor):
        return View(_resized(photo, size), camera.resized(size))  # type: ignore[arg-type]
    if (factor := min(photo.width // size[0], photo.height // size[1]) // 3) > 1:
        # Most of the way by averaging whole blocks. Those that the edge cuts short move it by under a third of a pixel.
        photo = photo.reduce(factor)
    pixels = np.array(photo)
    image = np.empty(size[::-1] + pixels.shape[2:], np.uint8)
    torch.from_numpy(np.atleast_3d(image)).copy_(_resized(torch.from_numpy(np.atleast_3d(pixels)), size))
    return View(image, camera.resized(size))


def _resized(picture: Real[Tensor, "y x c"], size: tuple[int, int]) -> Real[Tensor, "h w c"]:
    """As Pillow's bicubic filter does, in a quarter of its time."""
    planes = picture[None].permute(0, 3, 1, 2)
    return functional.interpolate(planes, size[::-1], mode="bicubic", antialias=True)[0].permute(1, 2, 0)


def sample(maps: Float[Tensor, "c h w"], pixels: Complex[Tensor, "*n"]) -> Float[Tensor, "c *n"]:
    """Bilinear and differentiable; beyond the picture, the value at its edge."""
    height, width = maps.shape[1:]
    grid = torch.stack([(2 * pixels.real + 1) / width - 1, (2 * pixels.imag + 1) / height - 1], -1)
    found = torch.nn.functional.grid_sample(
        maps[None].to(grid), grid.reshape(1, 1, -1, 2), padding_mode="border", align_corners=False
    )
    return found.view(len(maps), *pixels.shape)
