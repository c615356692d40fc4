"""The supporting plane, and how a depth image measures it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float

from volparts.geometry import Camera
from volparts.parts import Ground

Depth = Float[np.ndarray, "h w"]  # in metres, and 0 where there is no reading
ON_PLANE = 0.006  # as a share of the distance
TRIALS = 100
POINTS = 3000


class Horizon(NamedTuple):
    """What is known of a photo's up direction and ground before its parts are. A spread of 0 means certainty."""

    up: Float[np.ndarray, " 3"]
    up_spread: float  # in radians
    height: float | None = None  # of the camera, in the units of the photo's survey; None if it has no ground
    height_spread: float = 0.0  # of its logarithm
    measured: bool = False  # by a sensor

    @property
    def ground(self) -> Ground | None:
        return Ground(self.up, self.height) if self.height else None


def ground_round(
    camera: Camera, depth: Depth, outlines: Sequence[Float[np.ndarray, "n 2"]], up: Float[np.ndarray, " 3"]
) -> Ground | None:
    """Find the plane in a depth image beside some outlines."""
    inside = np.zeros(depth.shape, np.uint8)
    for outline in outlines:
        cv2.fillPoly(inside, [outline.round().astype(np.int32)], (1,))
    apart = cv2.distanceTransform(1 - inside, cv2.DIST_L2, 3)
    y, x = ((apart > 0) & (apart < inside.sum() ** 0.5) & (depth > 0)).nonzero()
    return measure_ground(camera.rays(torch.from_numpy(np.c_[x, y]).float()).numpy() * depth[y, x, None], up)


def measure_ground(points: Float[np.ndarray, "n 3"], up: Float[np.ndarray, " 3"], tilts: bool = True) -> Ground | None:
    """Find the plane below the camera that holds the most points. It is level, or if it `tilts` within 45 degrees."""
    if len(points) < 50:
        return None
    points = points[:: -(-len(points) // POINTS)].astype(float)
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, TRIALS))]
    normals = np.cross(b - a, c - a) if tilts else np.tile(up, (TRIALS, 1))
    normals /= -np.copysign(np.linalg.norm(normals, axis=1) + 1e-12, (normals * a).sum(1))[:, None]
    tolerance = ON_PLANE * points[:, 2]
    held = (np.abs(normals @ points.T - (normals * a).sum(1, keepdims=True)) < tolerance) & (normals @ up > 0.7)[
        :, None
    ]
    if (inliers := held[held.sum(1).argmax()]).mean() < 0.25:
        return None
    for _ in range(3):
        centre = points[inliers].mean(0)
        normal = np.linalg.eigh(np.cov(points[inliers].T)).eigenvectors[:, 0] if tilts else up
        inliers = np.abs((points - centre) @ normal) < tolerance
    return Ground(normal * -np.sign(normal @ centre), float(abs(normal @ centre)))
