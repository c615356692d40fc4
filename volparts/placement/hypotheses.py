"""What may hold between two parts, or between a part and the ground. Each kind is one residual function.

To add a kind, write its class here, and a function in proposals.py that says where to try it.
"""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import select
from volparts.geometry import Primitives
from volparts.vocabulary import Volume
from volparts.vocabulary.surface import Surface


class Claim(Protocol):
    """It is about r pairs of parts."""

    def misses(self, first: Primitives, second: Primitives) -> Float[Tensor, "r k m"]:
        """Say how far it is from holding, for k variations of each pair. The first variation is no change."""


class Constraints(NamedTuple):
    """Hypotheses of one kind, as the solver takes them."""

    claim: Claim
    pairs: Int[np.ndarray, "r 2"]  # of nodes
    tolerance: float  # a miss that any evidence allows, and beyond which a hypothesis begins to give way
    weight: float  # in measurements with that tolerance as their noise

    def take(self, rows: Int[np.ndarray, " m"], device: torch.device) -> "Constraints":
        return self._replace(claim=select(self.claim, to_device(rows, device)), pairs=self.pairs[rows])


def skin(volume: Volume) -> Float[Tensor, "n 3"]:
    """Return the points of a unit volume at which it may touch another. They include its corners and rims."""
    return volume.tessellate(24, 7).vertices


class Contact(NamedTuple):
    """The first part reaches the second, or does not enter it. A gap counts in diagonals of the smaller."""

    skin: Float[Tensor, "r n 3"]  # of the first
    surface: Surface  # of the second
    reaches: Bool[Tensor, " r"]

    def misses(self, first: Primitives, second: Primitives) -> Float[Tensor, "r k 1"]:
        gaps = self.gaps(first, second)
        return gaps * ((gaps[:, :1] > 0) == self.reaches[:, None, None])

    def gaps(self, first: Primitives, second: Primitives) -> Float[Tensor, "r k 1"]:
        """Measure the gap of each pair. A gap is negative where the parts overlap."""
        distances = self.surface.distance(_unvaried(second), _unvaried(first).place(self.skin))
        nearest = first.place(_picked(self.skin, distances.argmin(1)))
        gaps = select(self.surface, np.s_[:, None]).distance(second, nearest)
        return gaps / _diagonal(first).minimum(_diagonal(second))


class Resting(NamedTuple):
    """The first part's lowest point is level with the second's highest, or at least as high. It counts in diagonals."""

    skins: Float[Tensor, "r 2 n 3"]
    up: Float[Tensor, "r 3"]  # in the second's frame
    touches: Bool[Tensor, " r"]

    def misses(self, first: Primitives, second: Primitives) -> Float[Tensor, "r k 1"]:
        up = second.rotation @ self.up[:, None, :, None]

        def extreme(parts: Primitives, points: Float[Tensor, "r n 3"], sign: int) -> Float[Tensor, "r k 1 3"]:
            heights = (_unvaried(parts).place(points) @ up[:, 0])[..., 0]
            return parts.place(_picked(points, (sign * heights).argmax(1)))

        offsets = extreme(first, self.skins[:, 0], -1) - extreme(second, self.skins[:, 1], 1)
        gaps = (offsets @ up)[..., 0] / _diagonal(first)
        return gaps * (self.touches[:, None, None] | (gaps[:, :1] < 0))


class RightAngles(NamedTuple):
    """Some axes of the first part are perpendicular to some of the second. A miss is a cosine."""

    perpendicular: Bool[Tensor, "r 3 3"]

    def misses(self, first: Primitives, second: Primitives) -> Float[Tensor, "r k 9"]:
        return (first.rotation.mT @ second.rotation * self.perpendicular[:, None]).flatten(2)


class SharedAxis(NamedTuple):
    """The first part's centre lies on an axis of the second. A miss counts in widths of the wider."""

    across: Bool[Tensor, "r 3"]  # the second's other axes

    def misses(self, first: Primitives, second: Primitives) -> Float[Tensor, "r k 3"]:
        offsets = ((first.translation - second.translation)[..., None, :] @ second.rotation)[..., 0, :]
        widths = [part.size.sort(2).values[..., 1:2] for part in (first, second)]
        return offsets * self.across[:, None] / torch.maximum(*widths)


class LikeSizes(NamedTuple):
    """The parts are of one size, as legs and wheels are. A miss is the logarithm of a ratio."""

    def misses(self, first: Primitives, second: Primitives) -> Float[Tensor, "r k 3"]:
        return (first.size.sort(2).values / second.size.sort(2).values).log()


def _unvaried(parts: Primitives) -> Primitives:
    return select(parts, np.s_[:, 0])


def _picked(points: Float[Tensor, "r n 3"], index: Int[Tensor, " r"]) -> Float[Tensor, "r 1 1 3"]:
    return points.gather(1, index[:, None, None].expand(-1, 1, 3))[:, None]


def _diagonal(parts: Primitives) -> Float[Tensor, "r k 1"]:
    return parts.size.norm(dim=2, keepdim=True)
