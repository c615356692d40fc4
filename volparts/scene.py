"""What volparts returns for one photo, and what can be done with it."""

from pathlib import Path

from numpy.typing import ArrayLike

from volparts.common.devices import torch_defaults
from volparts.io.depth import read_depth
from volparts.io.export import export
from volparts.io.photos import PhotoLike
from volparts.io.results import read_result, write_result
from volparts.parts import SceneData
from volparts.placement.scale import with_camera_height, with_depth, with_length


class Scene(SceneData):
    @torch_defaults()
    def with_depth(self, depth: PhotoLike, depth_scale: float | None = None) -> "Scene":
        """In metres, from a registered depth image. `depth_scale` is metres per unit: 0.001, or 1 for floats."""
        return with_depth(self.conformed(), read_depth(depth, self.camera.size, depth_scale))

    @torch_defaults()
    def with_length(self, metres: float, part: int = 0, axis: str | None = None) -> "Scene":
        """In metres, given one part's size along x, y or z, or by default along its longest axis."""
        return with_length(self.conformed(), metres, part, axis)

    @torch_defaults()
    def with_camera_height(self, metres: float) -> "Scene":
        """In metres, given the camera's height over the ground."""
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
        export(self.conformed(), Path(path).expanduser(), camera_to_world, margin, free, ground)

    def save(self, path: str | Path) -> None:
        write_result(self.conformed(), Path(path).expanduser())

    @staticmethod
    @torch_defaults()
    def load(path: str | Path) -> "Scene":
        return Scene(**vars(read_result(Path(path).expanduser())))
