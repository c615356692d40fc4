"""What a primitive is fitted to, in one fixed size, so that the parts of all photos can be fitted together."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import in_threads, to_device
from volparts.cues import CueBatch, Cues
from volparts.cues.maps import PART_STEP, SOLID_STEP
from volparts.faces import Cycles, Hypotheses
from volparts.faces.readings import Readings
from volparts.geometry import Cameras
from volparts.geometry.maps import Maps

CYCLE_POINTS = 80
MAP_SIDE = 96
SOLIDS_SIDE = 48
GROUND_SURENESS = 0.7  # the normals of a flat background are some 15 degrees off
HOLLOW = 0.5  # the difference of the true and the abstract normal from which a surface is not the volume's
MARGIN = 0.3  # of the faces' extent, on each side of the maps


class SolidCues(NamedTuple):
    """What the cues say of the solid along some rays. The first three are in units of log depth."""

    log_depth: Tensor
    thickness: Tensor
    shape_spread: Tensor
    thickness_spread: Tensor  # of its logarithm
    solid: Tensor  # the probability that there is one


class Targets(NamedTuple):
    """Positions and lengths are on the plane at depth 1."""

    picture: Int[Tensor, " t"]
    points: Complex[Tensor, "t CYCLE_POINTS"]  # at equal steps along the faces' cycles
    face: Int[Tensor, "t CYCLE_POINTS"]  # which of the group's
    strength: Float[Tensor, "t CYCLE_POINTS"]
    occluded: Bool[Tensor, "t CYCLE_POINTS"]  # the face goes on here, behind something or out of the picture
    creased: Bool[Tensor, "t CYCLE_POINTS"]
    noise: Float[Tensor, " t"]  # of the points
    area: Float[Tensor, " t"]  # of the faces, in pixels
    centre: Float[Tensor, "t 2"]  # of the maps
    reach: Float[Tensor, "t 2"]
    distance: Float[Tensor, "t 1 MAP_SIDE MAP_SIDE"]  # to the part's own faces or the nearest boundary, in noises
    normals: Float[Tensor, "t 2 MAP_SIDE MAP_SIDE"]  # their x and y
    confidence: Float[Tensor, "t 2 MAP_SIDE MAP_SIDE"]  # in the distance, and in the normals
    ground: Float[Tensor, "t 3"]  # the mean normal of the background round the part; short where it is not flat
    depth: Float[Tensor, "t 2 MAP_SIDE MAP_SIDE"] | None = None  # measured, times its validity; and that validity
    solids: Float[Tensor, "t 5 SOLIDS_SIDE SOLIDS_SIDE"] | None = None  # the channels of SolidCues
    cue_share: Float[Tensor, " t"] | None = None  # how much the depth cue has to say of its part's distance

    def depth_coverage(self) -> Float[Tensor, " t"] | None:
        """Return the share of the faces that has readings."""
        if self.depth is None:
            return None
        inside = self.confidence[:, 1]
        return (inside * self.depth[:, 1]).sum((1, 2)) / inside.sum((1, 2)).clamp_min(1)

    def cue_depth(self) -> Float[Tensor, "t 2 h w"]:
        """Return the depth cue, in the form of a measured `depth`."""
        assert self.solids is not None
        depth = SolidCues(*self.solids.unbind(1)).log_depth.exp()
        return torch.stack([depth, torch.ones_like(depth)], 1)

    def in_scene(self, log_scale: Float[Tensor, " t"]) -> "Targets":
        """Let the depth cue, so scaled, place each part as far as no sensor does. The scene has a ground of its own."""
        assert self.solids is not None
        cues = SolidCues(*self.solids.unbind(1))
        cues = cues._replace(log_depth=cues.log_depth + log_scale[:, None, None])
        coverage = self.depth_coverage()
        share = torch.ones_like(log_scale) if coverage is None else (1 - 4 * coverage.detach()).clamp_min(0)
        return self._replace(solids=torch.stack(cues, 1), cue_share=share, ground=0 * self.ground)

    def zoomed(self, factor: Float[Tensor, " t"]) -> "Targets":
        """Change to a focal length that is so many times longer."""
        by = factor[:, None]
        solids = self.solids
        if solids is not None:  # the scene steps back, and the same relief is a smaller share of its distance
            cues = SolidCues(*solids.unbind(1))
            cues = cues._replace(
                log_depth=cues.log_depth / by[..., None] + by[..., None].log(),
                thickness=cues.thickness / by[..., None],
                shape_spread=cues.shape_spread / by[..., None],
            )
            solids = torch.stack(cues, 1)
        return self._replace(
            points=self.points / by,
            noise=self.noise / factor,
            centre=self.centre / by,
            reach=self.reach / by,
            solids=solids,
        )

    def with_solids(self, photo: Int[Tensor, " t"], overviews: CueBatch, cameras: Cameras) -> "Targets":
        """Add the depth and thickness cues of each target's photo, whose overviews have these `cameras`."""
        pixels = cameras.project(photo, _grid(self.centre, self.reach, SOLIDS_SIDE))
        solids = overviews.sample(photo, pixels, SOLID_STEP)
        side = cameras.side_over_focal()[photo, None, None]
        cues = SolidCues(
            log_depth=side * solids.depth,
            thickness=side * solids.log_thickness.exp(),
            shape_spread=side * solids.log_shape_spread.exp(),
            thickness_spread=solids.log_thickness_spread.exp(),
            solid=solids.solid,
        )
        return self._replace(solids=torch.stack(cues, 1))

    def read(self, maps: Float[Tensor, "t c h w"], points: Complex[Tensor, "t s n"]) -> Float[Tensor, "t c s n"]:
        """Read some of the maps at points on the plane at depth 1.

        The solver does so at every step. These maps are of one size, so one operator does what takes `Maps` twenty.
        """
        grid = (torch.view_as_real(points) - self.centre[:, None, None]) / self.reach[:, None, None]
        return functional.grid_sample(maps, grid, padding_mode="border", align_corners=True)


class Silhouettes(NamedTuple):
    """Round each group of faces: the distance to them or to the nearest boundary, and their inside."""

    groups: Int[np.ndarray, "t 3"]  # faces of the batch, padded with -1
    corners: Complex[Tensor, " t"]  # the first pixel of each one's maps
    maps: Maps

    @classmethod
    def of(cls, groups: Int[np.ndarray, "t 3"], faces: Hypotheses, cues: CueBatch) -> "Silhouettes":
        firsts = faces.firsts
        pictures = np.searchsorted(firsts, groups[:, 0], "right") - 1
        cycles = [
            faces.of_picture[n].select(group[group >= 0] - firsts[n]) for n, group in zip(pictures, groups, strict=True)
        ]
        corners, maps = zip(*in_threads(_silhouette, cycles, [cues.host[n] for n in pictures]), strict=True)
        return cls(groups, to_device(corners, cues.device), Maps.of(maps, cues.device))


def _silhouette(faces: Cycles, cues: Cues[np.ndarray]) -> tuple[complex, Float[np.ndarray, "h w 2"]]:
    points = np.c_[faces.points.real.ravel(), faces.points.imag.ravel()]
    margin = 1.5 * MARGIN * np.ptp(points, axis=0).mean() + 4
    left, top = (points.min(0) - margin).clip(0).astype(int)
    right, bottom = (points.max(0) + margin).astype(int)
    inside = np.asarray(faces.unions.any(0))[faces.picture[top:bottom, left:right]]
    strayed = cv2.distanceTransform(
        (~inside & (cues.boundary[top:bottom, left:right] < 0.45)).view(np.uint8), cv2.DIST_L2, 3
    )
    return complex(left, top), np.dstack([strayed, cv2.erode(inside.view(np.uint8), np.ones((3, 3), np.uint8))])


def _grid(centre: Float[Tensor, "t 2"], reach: Float[Tensor, "t 2"], side: int) -> Complex[Tensor, "t side side"]:
    """Return the places of a target's maps, on the plane at depth 1."""
    square = to_device(np.stack(np.meshgrid(*[np.linspace(-1, 1, side)] * 2), -1), centre.device)
    return torch.view_as_complex(centre[:, None, None].addcmul(reach[:, None, None], square))


def make_targets(
    silhouettes: Silhouettes,
    faces: Hypotheses,
    readings: Readings,
    cues: CueBatch,
    cameras: Cameras,
    depth: Maps | None = None,
) -> Targets:
    """Make one for each group of faces. They are differentiable in the cues and the cameras."""
    device = cues.device
    groups = to_device(silhouettes.groups, device)
    is_real = (groups >= 0)[..., None]
    picture = faces.picture[groups[:, 0]]
    cycles = faces.cycles[groups]

    # Points at equal steps along all of a group's cycles, and what the cues say there.
    reached = ((cycles - cycles.roll(1, 2)).abs() * is_real).flatten(1).cumsum(1)
    wanted = to_device((np.arange(CYCLE_POINTS) + 0.5) / CYCLE_POINTS, device) * reached[:, -1:]
    chosen = torch.searchsorted(reached, wanted)
    along = torch.stack([readings.boundary, readings.crease, readings.hidden, readings.framed])
    boundary, crease, hidden, framed = along[:, groups].flatten(2).gather(2, chosen.expand(4, -1, -1))

    shares = is_real / is_real.sum(1, keepdim=True)
    middle = (cycles * shares).sum(1).mean(1, keepdim=True)
    radius = ((cycles - middle[..., None]).abs().square() * shares).sum(1).mean(1).sqrt()
    noise = 0.5 + 0.015 * radius  # in pixels
    # Three more rays give the size of a pixel, which grows towards a wide lens's rim.
    probes = middle + to_device([0, 8, 8j], device)
    rays = cameras.rays(picture, torch.cat([cycles.flatten(1).gather(1, chosen), probes], 1))
    points = rays[:, :CYCLE_POINTS]
    origin, right, below = rays[:, CYCLE_POINTS:].T
    pixel_size = ((right - origin).conj() * (below - origin)).imag.abs().sqrt() / 8

    low = torch.view_as_real(points).amin(1)
    high = torch.view_as_real(points).amax(1)
    centre = (low + high) / 2
    reach = (high - low) / 2 + MARGIN * (high - low).mean(1, keepdim=True)
    pixels = cameras.project(picture, _grid(centre, reach, MAP_SIDE))
    own_pixels = pixels - silhouettes.corners[:, None, None]
    distance, inside = silhouettes.maps.sample(torch.arange(len(groups), device=device), own_pixels).unbind(3)
    seen = cues.sample(picture, pixels, PART_STEP)
    foreground = seen.foreground.contiguous()
    normals = seen.normals.movedim(3, 1).contiguous()
    surface_normals = seen.surface_normals.movedim(3, 1).contiguous()
    sureness = (normals.square().sum(1) + 1e-12).sqrt()
    background = (1 - foreground[:, None]).square()
    measured = None
    if depth:  # a sensor reads the inside of a mug or a tray, where the volume has a lid
        is_hollow = (normals - surface_normals).square().sum(1, keepdim=True) > HOLLOW**2
        measured = depth.sample(picture, pixels).movedim(3, 1).contiguous() * ~is_hollow
    return Targets(
        picture=picture,
        points=points,
        face=chosen // cycles.shape[2],
        strength=0.3 + 0.7 * (boundary + crease).clamp_max(1),
        occluded=(hidden > 0.4) | (framed > 0),
        creased=crease > 2 * boundary + 0.1,
        noise=noise * pixel_size,
        area=(faces.areas[groups] * is_real[..., 0]).sum(1),
        centre=centre,
        reach=reach,
        distance=(distance / noise[:, None, None])[:, None],
        normals=normals[:, :2] / sureness.clamp_min(0.5)[:, None],
        confidence=torch.stack([1 - 0.8 * foreground, inside * sureness.clamp_max(1).square()], 1),
        ground=GROUND_SURENESS * (surface_normals * background).sum((2, 3)) / (background.sum((2, 3)) + MAP_SIDE),
        depth=measured,
    )
