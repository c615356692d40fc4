"""The cues of many pictures on the model's device, and the front ends that make them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import to_numpy
from volparts.cues.maps import CHANNELS, PART_STEP, Cues
from volparts.cues.views import View
from volparts.geometry import Cameras
from volparts.geometry.maps import Maps


@dataclass(frozen=True)
class CueBatch(Sequence[Cues[np.ndarray]]):
    """The maps of one size are packed side by side, so that one operator samples them all for the whole batch."""

    names: frozenset[str]  # of the maps that it holds
    packed: dict[int, Maps]  # by their step
    host: list[Cues[np.ndarray]]  # each picture's, with at least the maps that are wanted on the host

    @classmethod
    def of(cls, pictures: Sequence[Cues[np.ndarray]], device: torch.device) -> "CueBatch":
        """Send some pictures' cues to a device."""
        names = frozenset(pictures[0].maps())
        packed = {step: _sent(pictures, own, device) for step, own in _by_step(names).items()}
        return cls(names, packed, list(pictures))

    @classmethod
    def of_canvases(
        cls, maps: dict[str, Float[Tensor, "b h w ..."]], sizes: Int[np.ndarray, "b 2"], host: list[Cues[np.ndarray]]
    ) -> "CueBatch":
        """Pack maps that are on the device already. Pictures of these `sizes` fill the top left of their canvases."""
        packed = {}
        for step, names in _by_step(maps).items():
            columns = [maps[name] if CHANNELS[name].vector else maps[name][..., None] for name in names]
            packed[step] = Maps.padded(torch.cat(columns, 3), sizes // step)
        return cls(frozenset(maps), packed, host)

    @classmethod
    def cat(cls, batches: Sequence["CueBatch"]) -> "CueBatch":
        packed = {step: Maps.cat([batch.packed[step] for batch in batches]) for step in batches[0].packed}
        return cls(batches[0].names, packed, [cues for batch in batches for cues in batch.host])

    def pick(self, pictures: Sequence[int]) -> "CueBatch":
        packed = {step: maps.pick(pictures) for step, maps in self.packed.items()}
        return CueBatch(self.names, packed, [self.host[number] for number in pictures])

    def revised(self, host: list[Cues[np.ndarray]], step: int) -> "CueBatch":
        """Take other cues for the same pictures, in which all maps of one step are new."""
        names = _by_step(host[0].maps())[step]
        return CueBatch(self.names.union(names), self.packed | {step: _sent(host, names, self.device)}, host)

    def sample(self, picture: Int[Tensor, " n"], pixels: Complex[Tensor, "n *p"], step: int) -> Cues[Tensor]:
        """Read the maps of one step at some pixels of the pictures. It is differentiable in both."""
        if step != PART_STEP:
            pixels = (pixels + (0.5 + 0.5j) * (1 - step)) / step
        return Cues(**self._named(self.packed[step].sample(picture, pixels), step))

    def sums(self, pictures: Int[np.ndarray, " n"], areas: Sequence[Int[np.ndarray, "2 _"]]) -> Cues[Tensor]:
        """Sum the parts' maps over some areas, each of which lists the rows and the columns of its pixels."""
        return Cues(**self._named(self.packed[PART_STEP].sums(pictures, areas), PART_STEP))

    def sizes(self) -> Int[Tensor, "pictures 2"]:
        """Return each picture's width and height."""
        return to_device(self.packed[PART_STEP].sizes, self.device)

    @property
    def device(self) -> torch.device:
        return self.packed[PART_STEP].pieces[0].device

    def __len__(self) -> int:
        return len(self.host)

    def __getitem__(self, number: int) -> Cues[np.ndarray]:  # type: ignore[override]
        """Fetch all of one picture's maps to the host."""
        maps: dict[str, Tensor] = {}
        for step, packed in self.packed.items():
            maps |= self._named(packed.picture(number), step)
        return replace(self.host[number], **to_numpy(maps))

    def _named(self, values: Float[Tensor, "*n channels"], step: int) -> dict:
        names = _by_step(self.names)[step]
        columns = values.split([CHANNELS[name].vector or 1 for name in names], -1)
        return {name: own if CHANNELS[name].vector else own[..., 0] for name, own in zip(names, columns, strict=True)}


def _by_step(names: Collection[str]) -> dict[int, list[str]]:
    """Group some maps' names by their step, in the order in which they are packed."""
    groups: dict[int, list[str]] = {}
    for name, channel in CHANNELS.items():
        if name in names:
            groups.setdefault(channel.step, []).append(name)
    return groups


def _sent(pictures: Sequence[Cues[np.ndarray]], names: Sequence[str], device: torch.device) -> Maps:
    return Maps.of([np.dstack([getattr(cues, name) for name in names]) for cues in pictures], device)


class FrontEnd(Protocol):
    knows_objects: bool  # whether its foreground is good enough to choose closer crops by

    def __call__(
        self, views: Sequence[View], cameras: Cameras | None = None, photos: int = 0, whole: bool = False
    ) -> CueBatch:
        """Return the cues of some views, which are of so many `photos`.

        `cameras` are the views' own, where gradients should reach their K. For `whole` photos the focal length is
        estimated, and where it was only guessed, the cues are those for the estimate.
        """
