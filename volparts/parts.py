"""The parts found in one photo, as plain data."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from skimage.measure import points_in_poly

from volparts.common.errors import VolpartsError
from volparts.config.checks import check_name
from volparts.geometry import Camera, Primitives
from volparts.vocabulary import Vocabulary

OVERCROWDED = "holds too many things, or too small ones, for all to be found: cut it into pieces"
OPEN_SIDES = ("+x", "+y", "+z", "-x", "-y", "-z")
END_ON = 0.97  # the cosine from which an axis points at the camera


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
    resting: int | None = None  # the one that rests on the other


class Ground(NamedTuple):
    """A point p of the camera's frame lies `normal @ p + height` above it."""

    normal: Float[np.ndarray, " 3"]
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

    normal: Float[np.ndarray, " 3"]
    offset: float
    corners: Float[np.ndarray, "4 3"]  # of the stretch in view, anticlockwise from the bottom left

    def scaled(self, factor: float) -> "Wall":
        """About the camera."""
        return Wall(self.normal, self.offset * factor, self.corners * factor)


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
    unseen: list[str] = field(default_factory=list)  # axes that are end-on or cut off, whose sizes are guesses
    object: int = 0  # shared by the parts of one physical thing
    support: str = "none"  # ground; object, if it rests on another; or attached, if its own object holds it up
    id: int = -1  # its place in the scene's list, unless it was kept from an earlier frame
    approximate: bool = False  # it fills what the CRF's parts left unexplained, so its volume's name is no claim
    name: str | None = None  # the user's own
    fitted_as: str | None = None  # the volume that its shape was fitted for. A part whose `volume` differs was edited
    open_side: str | None = None  # such as +z, if it is hollow and holds another object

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
        """Those of its primitive."""
        return self.size, self.shape.get("taper", 0.0), self.shape.get("bend", 0.0), self.rotation, self.translation

    @property
    def solid(self) -> Primitives:
        return Primitives(*(torch.tensor(value, dtype=torch.float32) for value in self.fields))

    def scaled(self, factor: float) -> "Part":
        """About the camera, so that it looks the same."""
        return replace(self, size=self.size * factor, translation=self.translation * factor)

    def shows(self, pixels: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, " n"]:
        """Which pixels of the photo lie within its faces."""
        return np.any([np.zeros(len(pixels), bool), *(points_in_poly(pixels, face.outline) for face in self.faces)], 0)


class Missed(NamedTuple):
    part: Part  # as it was last seen
    frames: int  # for which it has been missed


class History(NamedTuple):
    """What a frame of a video remembers of those before it."""

    ids: int  # all below this have been given out
    objects: int  # and so have all object numbers below this
    missed: tuple[Missed, ...]


@dataclass(eq=False)
class SceneData:
    """The fields of a `Scene`, for the stages that make and write one."""

    parts: list[Part]  # the named ones, the most probable first; then the approximate ones, the largest first
    camera: Camera
    volumes: Vocabulary  # the definitions of those that a part may be
    file: str | None = None
    path_digest: str | None = None  # tells photos of one name apart
    units: str = "relative"
    dropped_groups: int = 0  # groups of faces left out so that the CRF could stay exact within its budget
    relations: list[Relation] = field(default_factory=list)
    unscaled_parts: list[Part] = field(default_factory=list)  # left in relative units when the rest got metres
    made_from: str | None = None  # a digest of the photo, the checkpoint and the settings
    ground: Ground | None = None
    objects_from: str = "contact"  # or cues, if the cue network told which parts belong together
    one_scale: bool = False  # all parts share a scale, and not only those that the ground bears
    unexplained: float | None = None  # the share of the solids' pixels that no part explains, if the cues show solids
    overcrowded: bool = False  # the photo holds so many things, or such small ones, that some are surely missed
    walls: list[Wall] = field(default_factory=list)
    history: History | None = None  # if it followed a `previous` frame
    thumbnail: str | None = None  # tells its photo from others of that size

    @property
    def used_volumes(self) -> Vocabulary:
        return {part.volume: self.volumes[part.volume] for part in self.parts + self.unscaled_parts}

    def named(self) -> Self:
        """Without the approximate parts. The rest keep their ids."""
        parts = [part for part in self.parts if not part.approximate]
        unscaled = [part for part in self.unscaled_parts if not part.approximate]
        return replace(self, parts=parts, unscaled_parts=unscaled, relations=self._relations_among(parts))

    def remove(self, *ids: int) -> None:
        """Take out the parts with these ids, and their relations. The rest keep their ids."""
        known = [part.id for part in self.parts + self.unscaled_parts]
        if unknown := [number for number in ids if number not in known]:
            raise VolpartsError(f"the scene has no part {unknown[0]!r}: its ids are {', '.join(map(str, known))}")
        self.parts = [part for part in self.parts if part.id not in ids]
        self.unscaled_parts = [part for part in self.unscaled_parts if part.id not in ids]
        self.relations = self._relations_among(self.parts)

    def _relations_among(self, parts: list[Part]) -> list[Relation]:
        ids = {part.id for part in parts}
        return [relation for relation in self.relations if ids.issuperset(relation.parts)]

    def conformed(self) -> Self:
        """With each part's `shape` made to suit its `volume`, and ids that differ. The user may have changed either."""
        ids = [part.id for part in self.parts + self.unscaled_parts]
        numbers = iter(ids if len({*ids} - {-1}) == len(ids) else range(len(ids)))

        def conform(part: Part) -> Part:
            if part.volume not in self.volumes:
                raise VolpartsError(f"{part.volume} is not one of this scene's volumes: {', '.join(self.volumes)}")
            check_name(part.name)
            ranges = {name: getattr(self.volumes[part.volume], name) for name in ("taper", "bend")}
            return replace(
                part,
                shape={name: part.shape.get(name, low) for name, (low, high) in ranges.items() if high},
                id=next(numbers),
            )

        parts = [*map(conform, self.parts)]
        unscaled = [*map(conform, self.unscaled_parts)]
        return replace(self, parts=parts, unscaled_parts=unscaled, relations=self._relations_among(parts))
