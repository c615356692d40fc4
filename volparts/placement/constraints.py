"""What holds between two nodes of a scene: right angles, gaps and like sizes. Each constraint is one residual.

A node is a part, the ground, or an anchor that stays where the ground was first thought to be.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import select
from volparts.geometry import Primitives
from volparts.placement.hulls import Hull, Vector

AXES = np.eye(3)


class Stiffness(NamedTuple):
    """Of a robust constraint, which gives way where the picture is sure that it is wrong."""

    noise: float
    weight: float

    def scaled(self, length: float) -> "Stiffness":
        return self._replace(noise=self.noise * length)


class Constraints(NamedTuple):
    """The sum of three terms should be 0, of which each constraint uses one."""

    nodes: Int[Tensor, "r 2"]
    noise: Float[Tensor, " r"]
    weight: Float[Tensor, " r"]
    one_sided: Bool[Tensor, " r"]  # it may also be positive
    direction: Float[Tensor, "r 3"]  # in the second node's frame
    axis: Float[Tensor, "r 3"]  # of the first: its cosine with the direction
    points: Float[Tensor, "r 2 3"]  # of both unit volumes: the gap along the direction, in diagonals of the first
    spaced: Float[Tensor, " r"]  # 1 where that gap counts
    sides: Float[Tensor, "r 2 3"]  # the weights of both nodes' log sizes
    refutable: Bool[Tensor, " r"]  # a hypothesis, which is dropped if its first node's evidence speaks against it

    def misses(self, both: Primitives) -> Float[Tensor, "r k"]:
        """In units of noise, for k variations [r 2 k] of each constraint's nodes."""
        first, second = select(both, np.s_[:, 0]), select(both, np.s_[:, 1])
        points = both.place(self.points[:, :, None, None])[..., 0, :]
        gaps = (points[:, 0] - points[:, 1]) * (self.spaced[:, None, None] / first.size.norm(dim=2, keepdim=True))
        along = (first.rotation @ self.axis[:, None, :, None])[..., 0] + gaps
        misses = (along * (second.rotation @ self.direction[:, None, :, None])[..., 0]).sum(2)
        misses = (misses + (both.size.log() * self.sides[:, :, None]).sum((1, 3))) / self.noise[:, None]
        return misses * ~(self.one_sided[:, None] & (misses[:, :1] > 0))


class Ledger:
    """Collects the constraints of one photo on the host."""

    def __init__(self) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.refutable = False  # of the constraints that are added next

    def perpendicular(self, a: Hull, axis: int, b: Hull, other: int, stiffness: Stiffness) -> None:
        self._add(a, b, stiffness, direction=AXES[other], axis=AXES[axis])

    def square(self, a: Hull, b: Hull, stiffness: Stiffness, within: float) -> None:
        """Each axis of one is parallel or perpendicular to each of the other, if it is `within` so many radians."""
        cosines, pairs = np.abs(a.rotation.T @ b.rotation), set()
        for axis in a.axes:
            for other in b.axes:
                if cosines[axis, other] > np.cos(within):
                    pairs |= {(axis, across) for across in range(3) if across != other}
                elif cosines[axis, other] < np.sin(within):
                    pairs.add((axis, other))
        for axis, other in sorted(pairs):
            self.perpendicular(a, axis, b, other, stiffness)

    def gap(
        self, a: Hull, b: Hull, points: Sequence[Vector], direction: Vector, stiffness: Stiffness, least: bool = False
    ) -> None:
        """Two points are level along a direction of the camera's frame; or the first is at `least` as far along."""
        relative = stiffness.scaled(1 / a.diagonal)
        self._add(a, b, relative, least, direction @ b.rotation, points=np.array(points), spaced=1.0)

    def touch(self, a: Hull, b: Hull, direction: Vector, stiffness: Stiffness, least: bool = False) -> None:
        """`a` begins where `b` ends, along a direction."""
        self.gap(a, b, (a.extreme(-direction)[1], b.extreme(direction)[1]), direction, stiffness, least)

    def same_size(self, a: Hull, b: Hull, stiffness: Stiffness) -> None:
        for axis, other in zip(a.size.argsort(), b.size.argsort(), strict=True):
            self._add(a, b, stiffness, sides=np.array([AXES[axis], -AXES[other]]))

    def _add(
        self,
        a: Hull,
        b: Hull,
        stiffness: Stiffness,
        one_sided: bool = False,
        direction: Vector = 0 * AXES[0],
        axis: Vector = 0 * AXES[0],
        points: Float[np.ndarray, "2 3"] = 0 * AXES[:2],
        spaced: float = 0.0,
        sides: Float[np.ndarray, "2 3"] = 0 * AXES[:2],
    ) -> None:
        self.rows.append(
            (
                (a.number, b.number),
                *map(float, stiffness),
                one_sided,
                direction,
                axis,
                points,
                spaced,
                sides,
                self.refutable,
            )
        )


def collect(ledgers: Sequence[Ledger], device: torch.device) -> Constraints | None:
    rows = [row for ledger in ledgers for row in ledger.rows]
    return Constraints(*(to_device(column, device) for column in zip(*rows, strict=True))) if rows else None
