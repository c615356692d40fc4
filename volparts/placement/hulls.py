"""A fitted part on the host, for deciding what it touches."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from volparts.vocabulary import Volume

Vector = Float[np.ndarray, " 3"]
ELONGATED = 2.0  # its longest side over the next
ALIKE = 1.35  # the greatest ratio of like sides


@dataclass(frozen=True)
class Hull:
    number: int  # among the nodes of the scene's fit
    volume: Volume
    size: Vector
    rotation: Float[np.ndarray, "3 3"]
    centre: Vector
    unit: Float[np.ndarray, "v 3"]  # vertices
    vertices: Float[np.ndarray, "v 3"]

    def scaled(self, factor: float) -> "Hull":
        return replace(self, size=self.size * factor, centre=self.centre * factor, vertices=self.vertices * factor)

    @cached_property
    def diagonal(self) -> float:
        return float(np.linalg.norm(self.size))

    @property
    def width(self) -> float:
        return float(np.median(self.size))

    @property
    def elongated(self) -> bool:
        return self.size.max() > ELONGATED * self.width

    @cached_property
    def axes(self) -> list[int]:
        """Those whose directions the shape fixes."""
        if self.volume.bend[1]:
            return [1]
        if self.volume.rounded:
            distinct = np.abs(np.log(self.size[:, None] / self.size)) > 0.25
            return np.flatnonzero(distinct.sum(1) == 2).tolist()
        return [0, 1, 2] if self.volume.square else [2]

    def extreme(self, direction: Vector) -> tuple[float, Vector]:
        """How far it reaches along a direction, and the point of the unit volume that does."""
        reaches = self.vertices @ direction
        return float(reaches.max()), self.unit[reaches.argmax()]

    def point(self, unit: Vector) -> Vector:
        """Taper and bend are left out."""
        return self.centre + self.rotation @ (unit * self.size / 2)

    def is_like(self, other: "Hull") -> bool:
        """At depth 1. Rods need only be parallel and of one width, since an end may be hidden."""
        ratios = np.abs(np.log(np.sort(self.size) / np.sort(other.size)))
        if not (self.elongated and other.elongated):
            return bool(ratios.max() < np.log(ALIKE) / 2)
        cosine = self.rotation[:, self.size.argmax()] @ other.rotation[:, other.size.argmax()]
        return bool(ratios[:2].mean() < np.log(ALIKE) and abs(cosine) > 0.75)


def separation(a: Hull, b: Hull, directions: Float[np.ndarray, "n 3"]) -> tuple[float, Vector]:
    """Of some directions and their opposites, that along which `a` lies farthest beyond `b`, after the gap along it."""
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    directions = (directions / lengths.clip(1e-9))[lengths[:, 0] > 1e-6]
    directions = np.r_[directions, -directions]
    gaps = (a.vertices @ directions.T).min(0) - (b.vertices @ directions.T).max(0)
    return float(gaps.max()), directions[gaps.argmax()]


def unit_vector(vector: Vector) -> Vector:
    return vector / max(np.linalg.norm(vector), 1e-12)
