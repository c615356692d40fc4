"""What a scene holds, as plain data. Result files are read and written by these annotations."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from skimage.measure import points_in_poly

from volparts.common.host import to_device
from volparts.common.schemas import BY_NAME, Array
from volparts.geometry import Primitives

Vector = Annotated[np.ndarray, Array((3,))]
Side = Literal["+x", "+y", "+z", "-x", "-y", "-z"]
END_ON = 0.97  # the cosine from which an axis points at the camera


class Face(NamedTuple):
    surface: str
    outline: Annotated[np.ndarray, Array((-1, 2), decimals=1)]  # in the photo's pixels


class Reading(NamedTuple):
    volume: str
    probability: float


class Relation(NamedTuple):
    """How two parts touch."""

    parts: tuple[int, int]
    attached: tuple[str, str]  # where each touches the other: at an `end` of its main axis, or on a `side`
    axes: str  # coaxial, parallel, perpendicular or oblique
    angle: float  # between the main axes, in degrees
    size_ratio: float  # the second's diagonal over the first's
    resting: int | None = None  # the one that rests on the other


class Ground(NamedTuple):
    """A point p of the camera's frame lies `normal @ p + height` above it."""

    normal: Vector
    height: float

    @property
    def camera_to_world(self) -> Float[np.ndarray, "4 4"]:
        """The frame in which z is up, the ground is at 0, and the camera is over the origin and faces y."""
        # From straight above, it is the top of the picture that faces y.
        ahead = np.array([0, self.normal[2], 1 + self.normal[2]]) if self.normal[2] < -0.95 else np.array([0, 0, 1.0])
        right = np.cross(ahead, self.normal) / np.linalg.norm(np.cross(ahead, self.normal))
        return np.r_[np.c_[[right, np.cross(self.normal, right), self.normal], [0, 0, self.height]], [[0, 0, 0, 1]]]


class Wall(NamedTuple):
    """A point p of the camera's frame lies `normal @ p + offset` in front of it."""

    normal: Vector
    offset: float
    corners: Annotated[np.ndarray, Array((4, 3))]  # of the stretch in view, anticlockwise from the bottom left

    def scaled(self, factor: float) -> "Wall":
        """Scale it about the camera."""
        return Wall(self.normal, self.offset * factor, self.corners * factor)


@dataclass(eq=False)
class Part:
    """A point p of the part lies at `rotation @ p + translation` in the camera's frame."""

    volume: str
    probability: float
    size: Vector
    shape: dict[str, float]  # taper and bend, where the volume has them
    rotation: Annotated[np.ndarray, Array((3, 3))]
    translation: Vector
    aspect: str = ""
    faces: list[Annotated[Face, BY_NAME]] = field(default_factory=list)
    runners_up: list[Annotated[Reading, BY_NAME]] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)  # axes that are end-on or cut off, whose sizes are guesses
    object: int = 0  # shared by the parts of one physical thing
    support: str = "none"  # ground; object, if it rests on another; or attached, if its own object holds it up
    id: int = -1  # its place in the scene's list, unless it was kept from an earlier frame
    approximate: bool = False  # it fills what the CRF's parts left unexplained, so its volume's name is no claim
    name: str | None = None  # the user's own
    fitted_as: str | None = None  # the volume that its shape was fitted for. A part whose `volume` differs was edited
    open_side: Side | None = None  # such as +z, if it is hollow and holds another object

    @property
    def presence(self) -> float:
        """The probability that there is a part here, under any name."""
        return self.probability + sum(reading.probability for reading in self.runners_up)

    @property
    def end_on(self) -> list[str]:
        """The axes that point at the camera."""
        cosines = self.translation @ self.rotation / np.linalg.norm(self.translation)
        return [axis for axis, cosine in zip("xyz", cosines, strict=True) if abs(cosine) > END_ON]

    @property
    def fields(self) -> tuple[Any, ...]:
        """The fields of its primitive, as arrays and numbers."""
        return self.size, self.shape.get("taper", 0.0), self.shape.get("bend", 0.0), self.rotation, self.translation

    @property
    def solid(self) -> Primitives:
        return Primitives(*(torch.tensor(value, dtype=torch.float32) for value in self.fields))

    def scaled(self, factor: float) -> "Part":
        """Scale it about the camera, so that it looks the same."""
        return replace(self, size=self.size * factor, translation=self.translation * factor)

    def shows(self, pixels: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, " n"]:
        """Say which pixels of the photo lie within its faces."""
        return np.any([np.zeros(len(pixels), bool), *(points_in_poly(pixels, face.outline) for face in self.faces)], 0)


def primitives_of(parts: Sequence[Part], device: torch.device) -> Primitives:
    """Make one batch of the primitives of one or more parts."""
    fields = zip(*(part.fields for part in parts), strict=True)
    return Primitives(*(to_device(np.array(values, float), device) for values in fields))


class Missed(NamedTuple):
    part: Part  # as it was last seen
    frames: int  # for which it has been missed


class History(NamedTuple):
    """What a frame of a video remembers of those before it."""

    ids: int  # all below this have been given out
    objects: int  # and so have all object numbers below this
    missed: tuple[Annotated[Missed, BY_NAME], ...]
