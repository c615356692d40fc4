"""What volparts returns: the parts found in one photo."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from skimage.measure import points_in_poly

from volparts.geometry import Camera, Solids
from volparts.vocabulary import Vocabulary


class Face(NamedTuple):
    surface: str
    outline: Float[np.ndarray, "n 2"]  # in the photo's pixels


class Reading(NamedTuple):
    volume: str
    probability: float


class Relation(NamedTuple):
    """Of two parts that touch."""

    parts: tuple[int, int]
    attached: tuple[str, str]  # where each touches the other: at an `end` of its main axis, or on a `side`
    axes: str  # coaxial, parallel, perpendicular or oblique
    angle: float  # between the main axes, in degrees
    size_ratio: float  # the second's diagonal over the first's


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
    unseen: list[str] = field(default_factory=list)  # axes that point at the camera, whose sizes are guesses
    object: int = 0  # parts that touch share a number

    @property
    def solid(self) -> Solids:
        values = (self.size, self.shape.get("taper", 0), self.shape.get("bend", 0), self.rotation, self.translation)
        return Solids(*(torch.tensor(value, dtype=torch.float32) for value in values))

    def scaled(self, factor: float) -> "Part":
        """About the camera, so that it looks the same."""
        return replace(self, size=self.size * factor, translation=self.translation * factor)

    def shows(self, pixels: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, " n"]:
        """Which pixels of the photo lie within its faces."""
        return np.any([np.zeros(len(pixels), bool), *(points_in_poly(pixels, face.outline) for face in self.faces)], 0)


@dataclass(eq=False)
class Scene:
    parts: list[Part]  # the most probable first
    camera: Camera
    volumes: Vocabulary  # the definitions of those that the parts use
    file: str | None = None
    path_digest: str | None = None  # tells photos of one name apart
    units: str = "relative"
    dropped_groups: int = 0  # groups of faces left out so that the CRF could stay exact within its budget
    relations: list[Relation] = field(default_factory=list)
    unscaled_parts: list[Part] = field(default_factory=list)  # left in relative units when the rest got metres
    made_from: str | None = None  # a digest of the photo, the checkpoint and the settings

    def with_depth(self, depth: str | Path | np.ndarray, depth_scale: float | None = None) -> "Scene":
        """In metres, from a registered depth image. `depth_scale` is metres per unit: 0.001, or 1 for floats."""
        from volparts.assembly import with_depth
        from volparts.io.depth import read_depth

        return with_depth(self, read_depth(depth, self.camera.size, depth_scale))

    def with_length(self, metres: float, part: int = 0, axis: str | None = None) -> "Scene":
        """In metres, given one part's size along x, y or z, or by default along its longest axis."""
        from volparts.assembly import with_length

        return with_length(self, metres, part, axis)

    def export(self, path: str | Path, camera_to_world: ArrayLike | None = None, margin: float = 0.0) -> None:
        """Write a .glb, .obj, .urdf, or MJCF (.mjcf or .xml) file."""
        from volparts.export import export

        export(self, Path(path).expanduser(), camera_to_world, margin)

    def save(self, path: str | Path) -> None:
        from volparts.io.results import write_result

        write_result(self, Path(path).expanduser())

    @staticmethod
    def load(path: str | Path) -> "Scene":
        from volparts.io.results import read_result

        return read_result(Path(path).expanduser())
