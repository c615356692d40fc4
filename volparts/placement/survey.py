"""The depth of everything in a photo, from the cue network and, where it has readings, from a sensor."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.cues import Cues
from volparts.cues.crops import Crop
from volparts.geometry import Camera
from volparts.parts import Ground
from volparts.placement.ground import Horizon

FEWEST_READINGS = 8  # of an object, which then has a scale of its own


class Survey(NamedTuple):
    """The maps of one photo's overview. Thickness and spreads are differences of log depth."""

    camera: Camera
    objects: Int[np.ndarray, "h w"]  # the solid things, numbered from 1
    on_ground: Bool[np.ndarray, "h w"]
    on_wall: Bool[np.ndarray, "h w"]
    depth: Float[np.ndarray, "h w"]
    scale: Float[np.ndarray, "h w"]  # that has brought the depth cue to the units of `depth`
    measured: Bool[np.ndarray, "h w"]  # by a sensor
    thickness: Float[np.ndarray, "h w"]
    shape_spread: Float[np.ndarray, "h w"]  # of the depth, beside the rest of its object
    distance_spread: Float[np.ndarray, "h w"]  # and beside the rest of the photo
    horizon: Horizon
    focal_spread: float  # of its logarithm; 0 if the focal length is not to be changed
    sees_depth: bool  # else the depth cue is flat, and says nothing
    in_metres: bool = False
    asked_for: tuple[int, ...] | None = None  # the objects that prompts point out, in their order; None for all

    @classmethod
    def of(cls, overview: Crop, cues: Cues[np.ndarray], sees_depth: bool = True) -> "Survey":
        """Make it from the cues alone, with no ground yet."""
        objects = cues.objects
        assert objects is not None
        camera = overview.view.camera.resized(objects.shape[::-1])
        side = camera.side_over_focal
        seen = overview.perspective
        return cls(
            camera=camera,
            objects=objects,
            on_ground=(cues.ground > 0.5) & (objects == 0),
            on_wall=(cues.wall > 0.5) & (objects == 0),
            depth=np.exp(side * cues.depth),
            scale=np.ones(objects.shape, np.float32),
            measured=np.zeros(objects.shape, bool),
            thickness=side * np.exp(cues.log_thickness),
            shape_spread=side * np.exp(cues.log_shape_spread),
            distance_spread=side * np.exp(cues.log_distance_spread),
            horizon=Horizon(seen.up, seen.up_spread) if seen else Horizon(np.array([0, -1.0, 0]), 1.0),
            focal_spread=camera.focal_spread,
            sees_depth=sees_depth,
        )

    @property
    def wanted(self) -> Bool[np.ndarray, "h w"]:
        """The pixels that parts should explain."""
        return self.objects > 0 if self.asked_for is None else np.isin(self.objects, self.asked_for)

    def points(self) -> Float[np.ndarray, "h w 3"]:
        return self.camera.pixel_rays() * self.depth[..., None]

    def shift_spread(self, number: int) -> float:
        """Say how far an object's log distance may be out as a whole. The ground is number 0."""
        if number == 0:
            return self.horizon.height_spread
        own = self.objects == number
        if not own.any() or np.count_nonzero(self.measured[own]) >= FEWEST_READINGS:
            return 0.0
        return float(self.distance_spread[own].mean())

    def middle_of_ground(self) -> Float[np.ndarray, " 3"]:
        """Find the point of the ground under the middle of the solids, where it is known best."""
        up = self.horizon.up
        height = self.horizon.height or 1
        if not self.objects.any():
            return -height * up
        middle = np.median(self.points()[self.objects > 0], 0)
        return middle - (middle @ up + height) * up

    def rescaled(self, objects: Int[np.ndarray, " n"], ratios: Float[np.ndarray, " n"]) -> "Survey":
        """Scale each object about the camera by the median of its `ratios`, or of all if it has too few."""
        factors = np.full(self.objects.max() + 1, np.median(ratios), np.float32)
        for number in np.flatnonzero(np.bincount(objects, minlength=1) >= FEWEST_READINGS):
            factors[number] = np.median(ratios[objects == number])
        return self._replace(depth=self.depth * factors[self.objects], scale=self.scale * factors[self.objects])

    def zoomed(self, zoom: float) -> "Survey":
        """Change to a focal length that is so many times longer. The scene steps back, and keeps its relief."""
        if zoom == 1:
            return self
        return self._replace(
            camera=self.camera.zoomed(zoom),
            depth=zoom * self.depth ** (1 / zoom),
            thickness=self.thickness / zoom,
            shape_spread=self.shape_spread / zoom,
            distance_spread=self.distance_spread / zoom,
        )

    def standing_on(self, ground: Ground, shifts: dict[int, float]) -> "Survey":
        """Take a better ground, and cut off each ray through a solid there. Some objects have `shifts` to reach it."""
        if self.horizon.height is None or ground.height <= 0:
            return self
        heights = np.array([ground.height / shifts.get(n, 1) for n in range(self.objects.max() + 1)], np.float32)
        descents = -(self.camera.pixel_rays() @ ground.normal).astype(np.float32)
        farthest = heights[self.objects] / descents.clip(1e-6)
        depth = np.where((self.objects > 0) & ~self.measured, self.depth.clip(None, farthest), self.depth)
        return self._replace(
            depth=depth,
            thickness=self.thickness.clip(None, np.log(farthest / depth).clip(0)),
            horizon=self.horizon._replace(up=ground.normal, height=ground.height),
        )
