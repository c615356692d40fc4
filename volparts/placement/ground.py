"""The supporting plane, as the cue network sees it or as a depth image measures it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float

from volparts.common.host import in_threads
from volparts.cues import CueBatch, HostCues
from volparts.cues.crops import Crop, Overviews
from volparts.cues.maps import GROUND
from volparts.geometry import Camera
from volparts.geometry.maps import Maps
from volparts.parts import Ground
from volparts.placement.survey import ON_PLANE, Depth, Survey

SHOWN = 0.15  # the share of a photo's background from which it shows a ground
FLOOR = 0.01  # the share of the whole photo from which it does, by the solids' own map of the ground
MEASURED_SPREAD = 0.003  # radians
TRIALS, POINTS = 100, 3000


class Horizon(NamedTuple):
    """What is known of a photo's ground before its parts are."""

    up: Float[np.ndarray, " 3"]
    spread: float  # in radians
    height: float | None = None  # of the camera, if it was measured
    estimated_height: float | None = None  # in the units of the depth cue

    @property
    def measured_ground(self) -> Ground | None:
        return Ground(self.up, self.height) if self.height else None

    def plane(self, in_metres: bool) -> Float[np.ndarray, " 4"]:
        """The ground's normal and the camera's height, or 0 if that is not known in these units."""
        height = self.height if in_metres else self.estimated_height
        return np.append(self.up, height) if height else np.zeros(4)


def _seen_horizon(crop: Crop, cues: HostCues, depth: Depth | None) -> Horizon | None:
    """Of a photo, from its overview."""
    if crop.perspective is None:
        return None
    up, spread = crop.perspective.up, crop.perspective.up_spread
    if cues.solids is None:
        return Horizon(up, spread) if crop.perspective.ground >= SHOWN else None
    survey = Survey.of(crop, cues)
    on_ground = (cues.solids.ground > 0.5) & (survey.objects == 0)
    if depth is not None:
        survey.check_readings(crop, depth)
        measured = survey.with_readings(crop, depth, None)
        if ground := measure_ground(measured.points()[on_ground & measured.measured], up):
            return Horizon(ground.normal, MEASURED_SPREAD, ground.height)
    if on_ground.mean() < FLOOR:
        return None
    # The cue knows the ground's depth best near the things that stand on it.
    spreads = survey.distance_spread[on_ground]
    height = -float(np.median((survey.points()[on_ground] @ up)[spreads <= np.quantile(spreads, 0.3)]))
    return Horizon(up, spread, estimated_height=height) if height > 0 else None


def find_horizons(
    crops: Sequence[Crop], cues: CueBatch, overviews: Overviews, depths: Sequence[Depth | None]
) -> tuple[list[Horizon | None], Maps | None]:
    """For each photo; and for each crop, the depth that parts are fitted to, times its validity, and that validity."""
    horizons = in_threads(_seen_horizon, overviews.crops, overviews.cues.host, depths)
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
            horizon = horizons[crop.photo] = (
                Horizon(ground.normal, MEASURED_SPREAD, ground.height) if ground else horizon
            )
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
