"""The supporting plane, as the cue network sees it or as a depth image measures it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float

from volparts.cues import CueBatch
from volparts.cues.crops import Crop
from volparts.cues.maps import GROUND
from volparts.geometry import Camera
from volparts.geometry.maps import Maps
from volparts.parts import Ground

Depth = Float[np.ndarray, "h w"]  # in metres, and 0 where there is no reading
SHOWN = 0.15  # the share of a photo's background from which it shows a ground
ON_PLANE = 0.006  # as a share of the distance
TRIALS, POINTS = 100, 3000


class Horizon(NamedTuple):
    """What is known of a photo's ground before its parts are."""

    up: Float[np.ndarray, " 3"]
    spread: float  # in radians
    height: float | None = None  # of the camera, if it was measured


def find_horizons(
    crops: Sequence[Crop], cues: CueBatch, depths: Sequence[Depth | None]
) -> tuple[list[Horizon | None], Maps | None]:
    """For each photo; and for each crop, the depth that parts are fitted to, times its validity, and that validity."""
    horizons: list[Horizon | None] = [None] * len(depths)
    for crop in crops:
        if crop.perspective and crop.perspective.ground >= SHOWN:
            horizons[crop.photo] = Horizon(*crop.perspective[:2])
    if all(depth is None for depth in depths):
        return horizons, None
    maps = []
    for crop, host in zip(crops, cues.host, strict=True):
        (left, top, right, bottom), camera, whole = crop.window.box, crop.view.camera, depths[crop.photo]
        depth = np.zeros((1, 1), np.float32) if whole is None else whole[top:bottom, left:right]
        depth = cv2.medianBlur(cv2.resize(depth, camera.size, interpolation=cv2.INTER_NEAREST_EXACT), 5)
        horizon, points = horizons[crop.photo], camera.pixel_rays().numpy() * depth[..., None]
        if crop.perspective and not (horizon and horizon.height):
            ground = measure_ground(points[(host.trait(GROUND) > 0.5) & (depth > 0)], crop.perspective.up)
            horizon = horizons[crop.photo] = Horizon(ground.normal, 0.003, ground.height) if ground else horizon
        # A sensor sees through glass to the ground, so what lies there says nothing of a part.
        valid = points @ horizon.up + horizon.height > ON_PLANE * depth if horizon and horizon.height else True
        maps.append(np.dstack([depth, depth > 0]) * np.asarray(valid)[..., None])
    return horizons, Maps.of(maps, cues.device)


def ground_round(
    camera: Camera, depth: Depth, outlines: Sequence[Float[np.ndarray, "n 2"]], up: Float[np.ndarray, " 3"]
) -> Ground | None:
    """The plane in a depth image beside some outlines."""
    inside = np.zeros(depth.shape, np.uint8)
    for outline in outlines:
        cv2.fillPoly(inside, [outline.round().astype(np.int32)], (1,))
    apart = cv2.distanceTransform(1 - inside, cv2.DIST_L2, 3)
    y, x = ((apart > 0) & (apart < inside.sum() ** 0.5) & (depth > 0)).nonzero()
    return measure_ground(camera.rays(torch.from_numpy(np.c_[x, y]).float()).numpy() * depth[y, x, None], up)


def measure_ground(points: Float[np.ndarray, "n 3"], up: Float[np.ndarray, " 3"]) -> Ground | None:
    """The plane that holds the most points, among those below the camera and within 45 degrees of level."""
    if len(points) < 50:
        return None
    points = points[:: -(-len(points) // POINTS)].astype(float)
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, TRIALS))]
    normals = np.cross(b - a, c - a)
    normals /= -np.copysign(np.linalg.norm(normals, axis=1) + 1e-12, (normals * a).sum(1))[:, None]
    tolerance = ON_PLANE * points[:, 2]
    held = (np.abs(normals @ points.T - (normals * a).sum(1, keepdims=True)) < tolerance) & (normals @ up > 0.7)[
        :, None
    ]
    if (inliers := held[held.sum(1).argmax()]).mean() < 0.25:
        return None
    for _ in range(3):
        centre = points[inliers].mean(0)
        normal = np.linalg.eigh(np.cov(points[inliers].T)).eigenvectors[:, 0]
        inliers = np.abs((points - centre) @ normal) < tolerance
    return Ground(normal * -np.sign(normal @ centre), float(abs(normal @ centre)))
