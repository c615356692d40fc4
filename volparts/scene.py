"""What volparts returns for one photo, and what can be done with it.

Every stage may take a Scene, so the methods that call on later stages import them only when they run.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from volparts.common.devices import torch_defaults
from volparts.common.errors import VolpartsError
from volparts.config.checks import check_name
from volparts.geometry import Camera
from volparts.geometry.camera import DEFAULT_SPREAD
from volparts.parts import Ground, History, Part, Relation, Wall
from volparts.vocabulary import Vocabulary

if TYPE_CHECKING:
    from volparts.io.photos import PhotoLike


@dataclass(eq=False)
class Scene:
    """The parts of one photo, with its camera, ground and walls. docs/results.md describes the fields."""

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
    def metres_spread(self) -> float:
        """The standard deviation of the logarithm of its metres, as far as they rest on a guessed focal length."""
        if self.units != "metres" or not self.camera.guessed:
            return 0.0
        return self.camera.focal_spread or DEFAULT_SPREAD

    @property
    def used_volumes(self) -> Vocabulary:
        return {part.volume: self.volumes[part.volume] for part in self.parts + self.unscaled_parts}

    def named(self) -> Self:
        """Return it without the approximate parts. The rest keep their ids."""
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
        """Make each part's `shape` suit its `volume`, and the ids differ. The user may have changed either."""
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

    @torch_defaults()
    def with_depth(self, depth: "PhotoLike", depth_scale: float | None = None) -> "Scene":
        """Return it in metres, from a registered depth image. `depth_scale` is metres per unit."""
        from volparts.io.depth import read_depth
        from volparts.placement.scale import with_depth

        return with_depth(self.conformed(), read_depth(depth, self.camera.size, depth_scale))

    @torch_defaults()
    def with_length(self, metres: float, part: int = 0, axis: str | None = None) -> "Scene":
        """Return it in metres, given one part's size along x, y or z, or by default along its longest axis."""
        from volparts.placement.scale import with_length

        return with_length(self.conformed(), metres, part, axis)

    @torch_defaults()
    def with_camera_height(self, metres: float) -> "Scene":
        """Return it in metres, given the camera's height over the ground."""
        from volparts.placement.scale import with_camera_height

        return with_camera_height(self.conformed(), metres)

    @torch_defaults()
    def export(
        self,
        path: str | Path,
        camera_to_world: ArrayLike | None = None,
        margin: float = 0.0,
        free: bool = False,
        ground: bool = True,
    ) -> None:
        """Write a .glb, .obj, .urdf, or MJCF (.mjcf or .xml) file.

        With `free`, a simulator can move each object. With `ground=False`, the ground is left out.
        """
        from volparts.io.export import export

        export(self.conformed(), Path(path).expanduser(), camera_to_world, margin, free, ground)

    def save(self, path: str | Path) -> None:
        """Write it as a result file."""
        from volparts.io.results import write_result

        write_result(self.conformed(), Path(path).expanduser())

    @staticmethod
    @torch_defaults()
    def load(path: str | Path) -> "Scene":
        """Read a result file."""
        from volparts.io.results import read_result

        return read_result(Path(path).expanduser())
