"""What volparts returns: the parts found in one photo."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from volparts.geometry import Camera, Solids
from volparts.vocabulary import Vocabulary


class Face(NamedTuple):
    surface: str
    outline: Float[np.ndarray, "n 2"]  # in the photo's pixels


class Reading(NamedTuple):
    volume: str
    probability: float


@dataclass(eq=False)
class Part:
    """A point p of the part lies at `rotation @ p + translation` in the camera's frame."""

    volume: str
    probability: float
    size: Float[np.ndarray, " 3"]
    shape: dict[str, float]  # taper and bend, where the volume has them
    rotation: Float[np.ndarray, "3 3"]
    translation: Float[np.ndarray, " 3"]
    aspect: str = ""
    faces: list[Face] = field(default_factory=list)
    runners_up: list[Reading] = field(default_factory=list)

    @property
    def solid(self) -> Solids:
        values = (self.size, self.shape.get("taper", 0), self.shape.get("bend", 0), self.rotation, self.translation)
        return Solids(*(torch.tensor(value, dtype=torch.float32) for value in values))


@dataclass(eq=False)
class Scene:
    parts: list[Part]  # the most probable first
    camera: Camera
    volumes: Vocabulary  # the definitions of those that the parts use
    file: str | None = None
    path_digest: str | None = None  # tells photos of one name apart
    units: str = "relative"
    dropped_groups: int = 0  # groups of faces left out so that the CRF could stay exact within its budget

    def save(self, path: str | Path) -> None:
        from volparts.io.results import write_result

        write_result(self, Path(path).expanduser())

    @staticmethod
    def load(path: str | Path) -> "Scene":
        from volparts.io.results import read_result

        return read_result(Path(path).expanduser())
