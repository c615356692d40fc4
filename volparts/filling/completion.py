"""The approximate parts of a batch of photos, at the scale of their named parts and their ground."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import detached, to_numpy
from volparts.config.settings import Filling
from volparts.cues.crops import Overviews, cameras_of
from volparts.cues.solids import SolidMaps
from volparts.filling.fill import DAMPING, Filled, Filler, Solids
from volparts.filling.points import Points
from volparts.fitting.correspondences import wireframe
from volparts.geometry import Cameras, Primitives
from volparts.geometry.contours import lift
from volparts.parts import Ground, Wall
from volparts.placement.ground import Horizon
from volparts.placement.survey import Depth, Survey
from volparts.placement.walls import find_walls
from volparts.vocabulary import Volume, symmetry_of
from volparts.vocabulary.symmetry import canonical

BENDING_REACH = 8.0  # pixels of the survey, over which a named part corrects the depth beside it
FAINT_ANCHOR = 0.002  # the density of its points at which it makes half of that correction


class Placed(NamedTuple):
    """What the earlier stages have settled."""

    parts: Solids | None  # the reported ones
    shown: Sequence[Bool[np.ndarray, "h w"]]  # where the faces of each lie in its photo's survey
    ground: Float[Tensor, "photos 4"]  # its normal and the camera's height; 0 where there is none
    zoom: Float[Tensor, " photos"]  # of the focal length


class CueReadings(NamedTuple):
    """What the cues say at some points. Approximate parts have their gradients through these."""

    rays: Complex[Tensor, "t m"]
    log_depth: Float[Tensor, "t m"]
    log_thickness: Float[Tensor, "t m"]
    solid: Float[Tensor, "t m"]


class FillingChoices(NamedTuple):
    """The optimum of the filling, with all that holds it fixed."""

    filled: Filled
    readings: CueReadings | None
    scales: Float[np.ndarray, " photos"]  # that bring a photo without named parts to its first part at depth 1
    grounds: Float[np.ndarray, "photos 4"]  # of such photos, and 0 for the others
    walls: list[list[Wall]]


class Completion(NamedTuple):
    parts: Solids | None  # in the pose nearest upright, and in each photo the largest first
    probability: Float[Tensor, " n"] | None  # that something solid is there
    cost: Float[Tensor, " n"] | None
    ground: Float[Tensor, "photos 4"]
    unexplained: Float[np.ndarray, " photos"]
    walls: list[list[Wall]]


@torch.no_grad()
def choose_filling(
    overviews: Overviews,
    placed: Placed,
    horizons: Sequence[Horizon | None],
    depths: Sequence[Depth | None],
    wanted: Sequence[bool],
    vocabulary: tuple[Volume, ...],
    settings: Filling,
) -> FillingChoices:
    """Fit approximate parts in the `wanted` photos. Each of the others only learns how much is unexplained."""
    named = detached(placed.parts)
    zooms, grounds = to_numpy((placed.zoom, placed.ground))
    visible = _visible_points(named) if named else []
    surveys, faces, ups, walls = [], [], [], []
    own_grounds = np.zeros_like(grounds)
    for photo, (crop, cues) in enumerate(zip(overviews.crops, overviews.cues.host, strict=True)):
        survey, horizon, depth = Survey.of(crop, cues, zooms[photo]), horizons[photo], depths[photo]
        rows = np.flatnonzero(named.photo == photo).tolist() if named else []
        if depth is not None:
            survey = survey.with_readings(crop, depth, horizon.measured_ground if horizon else None)
        elif rows:
            survey = _anchored(survey, [visible[row] for row in rows], [placed.shown[row] for row in rows])
        if horizon and not grounds[photo].any() and (depth is not None or not rows):
            own_grounds[photo] = horizon.plane(in_metres=depth is not None)
        faces.append(np.any([np.zeros_like(survey.measured), *(placed.shown[row] for row in rows)], 0))
        assert crop.perspective is not None and cues.solids is not None
        plane = (grounds + own_grounds)[photo].astype(float)
        ground = Ground(plane[:3], plane[3]) if plane.any() else None
        surveys.append(survey.above(ground) if ground else survey)
        ups.append(ground.normal if ground else crop.perspective.up)
        walls.append(find_walls(survey, (cues.solids.wall > 0.5) & (survey.objects == 0), ups[-1], ground))

    filled = Filler(surveys, to_device(ups, placed.zoom.device), vocabulary, settings).fill(named, faces, wanted)
    scales = np.ones(len(surveys))
    has_parts = np.isin(np.arange(len(surveys)), named.photo if named else [])
    if filled.parts:
        photos, firsts = np.unique(filled.parts.photo, return_index=True)
        is_free = ~has_parts[photos] & np.array([depths[photo] is None for photo in photos])
        scales[photos] = np.where(is_free, 1 / to_numpy(filled.parts.primitives.translation)[firsts, 2], 1)
        has_parts[photos] = True
    own_grounds[:, 3] *= scales
    # Without parts, nothing fixes the unit in which a ground or a wall could be given.
    walls = [
        [wall.scaled(scale) for wall in own if kept] for own, scale, kept in zip(walls, scales, has_parts, strict=True)
    ]
    return FillingChoices(filled, None, scales, own_grounds * has_parts[:, None], walls)


def complete(
    chosen: FillingChoices, overviews: Overviews, cameras: Cameras, placed: Placed
) -> tuple[Completion, FillingChoices]:
    """The chosen parts as functions of the cues and the cameras, which may have changed a little since."""
    (parts, problem, cost, unexplained), device = chosen.filled, placed.zoom.device
    ground = placed.ground + to_device(chosen.grounds, device)
    if not (parts and problem):
        return Completion(None, None, None, ground, unexplained, chosen.walls), chosen
    points, primitives = problem.lumps.points, parts.primitives
    now = _read_cues(points, overviews, cameras, placed.zoom)
    if chosen.readings or now.log_depth.requires_grad or now.rays.requires_grad:
        then = chosen.readings or detached(now)
        primitives = problem.follow(primitives, _moved(points, then, now), DAMPING)
    primitives = primitives.scaled(to_device(chosen.scales[parts.photo], device))
    upright: Primitives = canonical(primitives, parts.volumes.table(symmetry_of))[0]
    completion = Completion(
        parts._replace(primitives=upright), now.solid.mean(1), cost, ground, unexplained, chosen.walls
    )
    return completion, chosen._replace(readings=chosen.readings or detached(now))


def _visible_points(named: Solids) -> list[Float[np.ndarray, "n 3"]]:
    """Points on the side of each part that faces the camera."""
    frame = named.volumes.table(wireframe)
    points, normals = to_numpy(named.primitives.place_with_normals(frame.patches, frame.normals))
    return [own[(own * outwards).sum(1) < 0] for own, outwards in zip(points, normals, strict=True)]


def _anchored(
    survey: Survey, visible: Sequence[Float[np.ndarray, "n 3"]], shown: Sequence[Bool[np.ndarray, "h w"]]
) -> Survey:
    """With each object's depth brought to its named parts, so that what is added to them joins them.

    Each object is scaled as a whole, and then bent towards the named parts that lie near each pixel.
    """
    named_depth = np.zeros_like(survey.depth)
    for points, area in zip(visible, shown, strict=True):
        pixels = survey.camera.project(torch.from_numpy(points)).round().long().numpy()
        columns, rows = pixels.clip(0, np.subtract(survey.camera.size, 1)).T
        seen = area[rows, columns] & (pixels == np.c_[columns, rows]).all(1)
        named_depth[rows[seen], columns[seen]] = points[seen, 2]
    if not (known := named_depth > 0).any():
        return survey
    ratios = named_depth[known] / survey.depth[known]
    survey = survey.rescaled(survey.objects[known], ratios, float(np.median(ratios)))

    misses = np.log(np.where(known, named_depth / survey.depth, 1))
    total, density = cv2.GaussianBlur(np.dstack([misses, known]), (0, 0), BENDING_REACH).transpose(2, 0, 1)
    bends = total / (density + FAINT_ANCHOR) * np.isin(survey.objects, survey.objects[known]) * (survey.objects > 0)
    return survey._replace(depth=survey.depth * np.exp(bends))


def _read_cues(points: Points, overviews: Overviews, cameras: Cameras, zoom: Float[Tensor, " photos"]) -> CueReadings:
    assert overviews.cues.solids is not None
    photo, cameras = points.photo[:, 0], cameras_of(overviews.crops, cameras)
    solids = SolidMaps(*overviews.cues.solids.sample(photo, points.pixel).unbind(2))
    side = (cameras.side_over_focal() / zoom)[photo, None]
    rays = cameras.rays(photo, 2 * points.pixel + 0.5 + 0.5j) / zoom[photo, None]
    return CueReadings(rays, side * solids.depth, side * solids.log_thickness.exp(), solids.solid)


def _moved(points: Points, then: CueReadings, now: CueReadings) -> Points:
    depth = points.front[..., 2] * ((now.log_depth - then.log_depth) * ~points.measured).exp()
    front = lift(now.rays) * depth[..., None]
    return points._replace(front=front, back=front * now.log_thickness.exp()[..., None])
