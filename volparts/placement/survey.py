"""The depth of everything in a photo, from the cue network and, where it has readings, from a sensor."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.common.errors import VolpartsError
from volparts.cues import HostCues
from volparts.cues.crops import Crop
from volparts.geometry import Camera
from volparts.parts import Ground

Depth = Float[np.ndarray, "h w"]  # in metres, and 0 where there is no reading
SENSOR_SPREAD = 0.004  # of the log depth
ON_PLANE = 0.006  # as a share of the distance
NOISY = 0.05  # of the picture's side: a usual step in depth between neighbouring pixels that no surface makes
CONTRARY = -0.4  # the correlation of a depth image with the depth cue, below which it is refused
FEWEST_READINGS = 8  # of an object, which then has a scale of its own


class Survey(NamedTuple):
    """The maps of one photo's overview. Thickness and spreads are differences of log depth."""

    camera: Camera
    objects: Int[np.ndarray, "h w"]
    depth: Float[np.ndarray, "h w"]  # in metres if any of it is `measured`
    measured: Bool[np.ndarray, "h w"]
    thickness: Float[np.ndarray, "h w"]
    shape_spread: Float[np.ndarray, "h w"]  # of the depth, beside the rest of its object
    distance_spread: Float[np.ndarray, "h w"]  # and beside the rest of the photo

    @classmethod
    def of(cls, overview: Crop, cues: HostCues, zoom: float = 1.0) -> "Survey":
        """From the cues alone, for a focal length that is `zoom` times that of the overview's camera."""
        solids = cues.solids
        assert solids is not None and cues.objects is not None
        camera = overview.view.camera.resized(cues.objects.shape[::-1]).zoomed(zoom)
        side = camera.side_over_focal
        return cls(
            camera=camera,
            objects=cues.objects,
            depth=np.exp(side * solids.depth),
            measured=np.zeros(cues.objects.shape, bool),
            thickness=side * np.exp(solids.log_thickness),
            shape_spread=side * np.exp(solids.log_shape_spread),
            distance_spread=side * np.exp(solids.log_distance_spread),
        )

    @property
    def solid_pixels(self) -> int:
        return int(np.count_nonzero(self.objects))

    def points(self) -> Float[np.ndarray, "h w 3"]:
        return self.camera.pixel_rays().numpy() * self.depth[..., None]

    def with_readings(self, overview: Crop, depth: Depth, ground: Ground | None) -> "Survey":
        """In metres. A sensor's holes keep the cues' depth, brought to the readings on the same object."""
        readings = self._resized(overview, depth)
        valid = readings > 0
        objects = self.objects
        if ground:  # where the sensor reads the ground, or what lies below it, there is no obstacle
            heights = self._replace(depth=readings).points() @ ground.normal + ground.height
            objects = objects * ~(valid & (heights < ON_PLANE * readings))
        if not valid.any():
            return self
        ratios = readings[valid] / self.depth[valid]
        scaled = self._replace(objects=objects).rescaled(objects[valid], ratios, float(np.median(ratios)))
        return scaled._replace(
            depth=np.where(valid, readings, scaled.depth),
            measured=valid,
            shape_spread=np.where(valid, SENSOR_SPREAD, self.shape_spread),
            distance_spread=np.where(valid, SENSOR_SPREAD, self.distance_spread),
        )

    def check_readings(self, overview: Crop, depth: Depth) -> None:
        """Refuse a depth image that plainly is not that of this survey's photo."""
        readings = self._resized(overview, depth)
        valid = readings > 0
        if valid.mean() < 0.05 or not self.objects.any():
            return
        logs, side = np.log(np.where(valid, readings, np.nan)), self.camera.side_over_focal
        cue = np.log(self.depth)
        steps = np.abs(np.diff(logs, axis=1))
        if np.isfinite(steps).any() and np.nanmedian(steps) > NOISY * side:
            raise VolpartsError("the depth jumps from each pixel to the next, as noise does: is it a depth image?")
        if np.ptp(readings[valid]) == 0 and (valid & (self.objects == 0)).any() and (valid & (self.objects > 0)).any():
            raise VolpartsError("the depth is one constant, on the things in the photo and beside them")
        # The cue knows nothing of a backdrop, and little of what lies far behind the things.
        near = valid & (np.abs(cue - np.median(cue[self.objects > 0])) < side)
        if (
            near.mean() > 0.05
            and logs[near].std() > 0.05 * side
            and np.corrcoef(logs[near], cue[near])[0, 1] < CONTRARY
        ):
            raise VolpartsError(
                "the depth comes nearer where the photo recedes: it is another photo's, or needs depth_kind=inverse"
            )

    def _resized(self, overview: Crop, depth: Depth) -> Depth:
        left, top, right, bottom = overview.window.box
        return cv2.resize(depth[top:bottom, left:right], self.camera.size, interpolation=cv2.INTER_NEAREST_EXACT)

    def above(self, ground: Ground) -> "Survey":
        """With each ray through a solid cut off where it meets the ground."""
        descents = -(self.camera.pixel_rays().numpy() @ ground.normal).astype(np.float32)
        farthest = np.float32(ground.height) / descents.clip(1e-6)
        depth = np.where((self.objects > 0) & ~self.measured, self.depth.clip(None, farthest), self.depth)
        return self._replace(depth=depth, thickness=self.thickness.clip(None, np.log(farthest / depth).clip(0)))

    def rescaled(self, objects: Int[np.ndarray, " n"], ratios: Float[np.ndarray, " n"], others: float) -> "Survey":
        """Scale each object about the camera by the median of its `ratios`, and those that have too few by `others`."""
        factors = np.full(self.objects.max() + 1, others, np.float32)
        for number in np.flatnonzero(np.bincount(objects, minlength=1) >= FEWEST_READINGS):
            factors[number] = np.median(ratios[objects == number])
        return self._replace(depth=self.depth * factors[self.objects])
