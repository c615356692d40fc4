"""The depth of everything in a photo, from the cue network and, where it has readings, from a sensor."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.cues import HostCues
from volparts.cues.crops import Crop
from volparts.geometry import Camera
from volparts.parts import Ground

Depth = Float[np.ndarray, "h w"]  # in metres, and 0 where there is no reading
SENSOR_SPREAD = 0.004  # of the log depth
ON_PLANE = 0.006  # as a share of the distance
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
        left, top, right, bottom = overview.window.box
        readings = cv2.resize(depth[top:bottom, left:right], self.camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
        valid = readings > 0
        if ground:  # a sensor sees through glass to the ground, so what lies there says nothing of an object
            heights = self._replace(depth=readings).points() @ ground.normal + ground.height
            valid &= (self.objects == 0) | (heights > ON_PLANE * readings)
        if not valid.any():
            return self
        ratios = readings[valid] / self.depth[valid]
        scaled = self.rescaled(self.objects[valid], ratios, float(np.median(ratios)))
        return scaled._replace(
            depth=np.where(valid, readings, scaled.depth),
            measured=valid,
            shape_spread=np.where(valid, SENSOR_SPREAD, self.shape_spread),
            distance_spread=np.where(valid, SENSOR_SPREAD, self.distance_spread),
        )

    def rescaled(self, objects: Int[np.ndarray, " n"], ratios: Float[np.ndarray, " n"], others: float) -> "Survey":
        """Scale each object about the camera by the median of its `ratios`, and those that have too few by `others`."""
        factors = np.full(self.objects.max() + 1, others, np.float32)
        for number in np.flatnonzero(np.bincount(objects, minlength=1) >= FEWEST_READINGS):
            factors[number] = np.median(ratios[objects == number])
        return self._replace(depth=self.depth * factors[self.objects])
