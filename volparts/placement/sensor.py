"""A sensor's depth in a survey: checked against the photo, and then trusted wherever it has readings."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from skimage.segmentation import expand_labels

from volparts.common.errors import VolpartsError
from volparts.cues.crops import Crop
from volparts.cues.framing import Window
from volparts.geometry.maps import Maps
from volparts.geometry.regions import AREA, borders, region_table, renamed
from volparts.placement.contradictions import check_readings
from volparts.placement.ground import ON_PLANE, Depth, Horizon, measure_ground
from volparts.placement.survey import FEWEST_READINGS, Survey
from volparts.placement.walls import find_walls

SENSOR_SPREAD = 0.004  # of the log depth
GROUND_SPREAD = 0.002  # of a measured ground's tilt in radians, and of its log height
CLEAR = 0.02  # as a share of the distance: how far an obstacle stands out from the ground and the walls
STEP = 0.04  # of log depth between neighbouring pixels, from which they are on different things
RIM = 3  # pixels round an object without readings, whose own readings place it
SMALLEST_OBSTACLE = 12  # pixels


def with_sensor(survey: Survey, window: Window, depth: Depth, height: float | None) -> Survey:
    """Bring a survey to metres. A ground whose `height` is given is not measured."""
    if survey.camera.guessed:  # a photo that records no focal length was refused when it was read
        raise VolpartsError(
            "the photo seems to be a crop, so the focal length in its EXIF is wrong, and depth would give wrong sizes: "
            "give K or fov (in Python, the model's `camera`)"
        )
    readings = _resized(depth, window, survey.camera.size)
    valid = readings > 0
    if not valid.any():
        return survey
    check_readings(survey, readings, is_whole_photo=window.box == (0, 0, *depth.shape[::-1]))
    points = survey._replace(depth=readings).points()
    horizon = survey.horizon
    if height is not None:
        horizon = Horizon(horizon.up, 0.0, height, measured=True)
    elif ground := measure_ground(points[survey.on_ground & valid], horizon.up, tilts=horizon.up_spread > 0):
        horizon = Horizon(ground.normal, min(GROUND_SPREAD, horizon.up_spread), ground.height, GROUND_SPREAD, True)
    objects = survey.objects
    if horizon.height:  # where the sensor reads the ground, or what lies below it, there is no obstacle
        valid_above = valid & (points @ horizon.up + horizon.height > ON_PLANE * readings)
        objects = objects * (valid_above | ~valid)

    scaled = _brought_to_readings(survey._replace(objects=objects), readings)
    measured = scaled._replace(
        depth=np.where(valid, readings, scaled.depth),
        measured=valid,
        shape_spread=np.where(valid, SENSOR_SPREAD, survey.shape_spread),
        distance_spread=np.where(valid, SENSOR_SPREAD, scaled.distance_spread),
        horizon=horizon,
        in_metres=True,
    )
    return _with_obstacles(measured) if survey.sees_depth else measured


def _brought_to_readings(survey: Survey, readings: Depth) -> Survey:
    """Scale the cue's depth, which fills a sensor's holes, to the readings on each object or else to those round it.

    An object that has neither is out of the sensor's range. Its distance is unknown, and it is not filled.
    """
    valid = readings > 0
    objects = survey.objects

    def is_unread(labels: Int[np.ndarray, "h w"], share: float) -> Bool[np.ndarray, " objects"]:
        counts = np.bincount(labels.ravel(), valid.ravel(), objects.max() + 1)
        few = counts < np.maximum(FEWEST_READINGS, share * np.bincount(labels.ravel(), minlength=len(counts)))
        return few & (np.arange(len(counts)) > 0)

    unread = is_unread(objects, 0)
    with_rims = np.where(objects > 0, objects, expand_labels(objects * unread[objects], RIM))
    scaled = survey.rescaled(with_rims[valid], readings[valid] / survey.depth[valid])
    out_of_range = (unread & is_unread(with_rims * (objects == 0), 0.5))[objects]
    return scaled._replace(
        objects=objects * ~out_of_range,
        distance_spread=np.where(out_of_range, survey.distance_spread.clip(1), survey.distance_spread),
    )


def readings_in_crops(
    crops: Sequence[Crop], depths: Sequence[Depth | None], surveys: Sequence[Survey], device: torch.device
) -> Maps | None:
    """For each crop, make the depth that named parts are fitted to, times its validity, and that validity."""
    if all(depth is None for depth in depths):
        return None
    maps = []
    for crop in crops:
        depth = depths[crop.photo]
        horizon = surveys[crop.photo].horizon
        camera = crop.view.camera
        if depth is None:
            maps.append(np.zeros((*camera.size[::-1], 2), np.float32))
            continue
        depth = cv2.medianBlur(_resized(depth, crop.window, camera.size), 5)
        valid = depth > 0
        if horizon.measured:  # a sensor sees through glass to the ground, so what lies there says nothing of a part
            valid &= camera.pixel_rays() @ horizon.up * depth + horizon.height > ON_PLANE * depth
        maps.append(np.dstack([depth * valid, valid]))
    return Maps.of(maps, device)


def _resized(depth: Depth, window: Window, size: tuple[int, int]) -> Depth:
    left, top, right, bottom = window.box
    return cv2.resize(depth[top:bottom, left:right], size, interpolation=cv2.INTER_NEAREST_EXACT)


def _with_obstacles(survey: Survey) -> Survey:
    """Add to the objects what the cues have missed: all that stands out from the ground, the walls and the ceiling."""
    missed = cv2.morphologyEx(_stands_out(survey).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    steps = cv2.morphologyEx(np.log(survey.depth), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    count, pieces = cv2.connectedComponents(missed * (steps < STEP), connectivity=4)
    if count == 1:
        return survey
    known = survey.objects.max()
    objects = np.where(pieces > 0, pieces + known, survey.objects)

    # A piece that runs on from a larger object, with no step between them, is more of that object.
    areas = region_table(objects, known + count)[:, AREA]
    numbers = np.arange(known + count)
    numbers[known + 1 :] *= areas[known + 1 :] >= SMALLEST_OBSTACLE
    pairs, lengths, strengths = borders(objects, steps / STEP)
    for border in lengths.argsort():
        old, new = pairs[border]
        if 0 < old <= known < new and areas[new] < areas[old] and strengths[border] < 0.8 * lengths[border]:
            numbers[new] = old
    objects = renamed(objects, numbers)

    # Nothing says how thick such a thing is, so it is taken to be as thick as it is wide.
    half_widths = cv2.distanceTransform((objects > 0).view(np.uint8), cv2.DIST_L2, 3).clip(0, len(objects) / 8)
    thickness = np.where(pieces > 0, 2 * half_widths / np.float32(survey.camera.K[0, 0]), survey.thickness)
    return survey._replace(objects=objects, thickness=thickness)


def _stands_out(survey: Survey) -> Bool[np.ndarray, "h w"]:
    points = survey.points()
    up = survey.horizon.up
    margins = CLEAR * survey.depth
    candidates = survey.measured & (survey.objects == 0)
    if ground := survey.horizon.ground:
        candidates &= points @ up + ground.height > margins
    else:
        candidates &= ~survey.on_ground
    for wall in find_walls(survey._replace(on_wall=survey.on_wall & survey.measured)):
        candidates &= points @ wall.normal + wall.offset > margins
    is_ceiling = (points @ up > 0) & (np.abs(_normals(points) @ up) > 0.8)
    return candidates & ~is_ceiling


def _normals(points: Float[np.ndarray, "h w 3"]) -> Float[np.ndarray, "h w 3"]:
    normals = np.cross(*np.gradient(cv2.blur(points, (5, 5)), axis=(0, 1)))
    return normals / np.linalg.norm(normals, axis=2, keepdims=True).clip(1e-12)
