"""The costs of an approximate part, one function for each. To add a cost, write its function and list it below."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import select, where
from volparts.config.settings import Filling
from volparts.filling.points import EmptySpace, Points
from volparts.fitting.correspondences import wireframe
from volparts.fitting.levenberg_marquardt import Linearised, Quadratic, Residuals, nudges
from volparts.fitting.steps import FOCAL, ShapeSpace, in_proportion, shape_space, shortened, stepped, within_limits
from volparts.geometry import Primitives
from volparts.vocabulary import Volume, Volumes
from volparts.vocabulary.surface import Surface

EVIDENCE = 30.0  # a part's points count as so many independent measurements
BACK_NOISE = 0.2  # of the point at which a ray leaves the solid, as a share of the thickness
SHORT = 0.6  # how much less it matters to stop short of that point, since the ray may go on through another part
SIDEWAYS = 0.6  # a silhouette is known better than a depth, by this factor
LARGEST = 6.0  # times its lump, beyond which a part's size in the picture counts for no more
TILT_NOISE = 0.08  # radians
LONGEST_STEP = 0.3


class Lumps(NamedTuple):
    """What each of t parts is fitted to."""

    points: Points  # [t m]
    area: Float[Tensor, " t"]  # that it covers on the plane at depth 1
    up: Float[Tensor, "t 3"]
    size: Float[Tensor, "t 3"]  # from which its fit began


class Trial(NamedTuple):
    """Parts whose costs are wanted, each in k variations."""

    primitives: Primitives  # [t k]
    skin: Float[Tensor, "t k n 3"]  # points on their surfaces
    surfaces: Surface  # [t 1]
    lumps: Lumps
    tolerance: Float[Tensor, "t 1 1"]
    space: EmptySpace
    settings: Filling


def skin_points(volume: Volume) -> Float[Tensor, "n 3"]:
    """Spread over the unit volume's surface."""
    return wireframe(volume).patches[::2]


def point_misses(primitives: Primitives, surfaces: Surface, points: Points) -> tuple[Tensor, Tensor]:
    """Measure how far the fronts and backs of points [*b m] lie from their parts [*b], in units of their noise."""
    distances = surfaces.distance(primitives, torch.cat([points.front, points.back], -2))
    front, back = distances.chunk(2, -1)
    noise = points.tolerance + BACK_NOISE * (points.back[..., 2] - points.front[..., 2])
    return front / points.tolerance, torch.nn.functional.leaky_relu(-back, SHORT) / noise


def surface(trial: Trial) -> Residuals:
    """Each ray enters the part where it enters the solid, and leaves it where it leaves the solid."""
    points = select(trial.lumps.points, (slice(None), None))
    front, back = point_misses(trial.primitives, trial.surfaces, points)
    count = front.shape[2]
    weights = np.repeat([1, trial.settings.back_weight], count) * EVIDENCE / count
    return Residuals(torch.cat([front, back], 2), to_device(weights, front.device))


def empty_space(trial: Trial) -> Residuals:
    """No part reaches into space that the photo shows to be empty."""
    in_front, beside = trial.space.intrusion(trial.lumps.points.photo[:, 0], trial.skin).unbind(3)
    misses = ((in_front - trial.tolerance).clamp_min(0) + beside / SIDEWAYS) / trial.tolerance
    # A part that is larger in the picture than its lump has as much more to answer for.
    size = trial.primitives.size[:, :1]
    depth = trial.lumps.points.front[:, :1, 2]
    area = (size * size.roll(1, 2)).sum(2) / 2 / depth.square()  # a box's mean projection
    largeness = (area / trial.lumps.area[:, None]).clamp(1, LARGEST)[..., None]
    return Residuals(misses, largeness * (trial.settings.empty_weight * EVIDENCE / misses.shape[2]))


def level(trial: Trial) -> Residuals:
    """Each axis of a part is likely to be level or upright."""
    cosines = (trial.lumps.up[:, None, None] @ trial.primitives.rotation)[:, :, 0]
    is_level = cosines[:, :1].abs() < 0.7
    return Residuals(cosines / TILT_NOISE, trial.settings.level_weight * is_level)


def size(trial: Trial) -> Residuals:
    """A side that nothing bounds, because it is hidden, does not drift."""
    return Residuals((trial.primitives.size / trial.lumps.size[:, None]).log() / 0.6, None)


RESIDUALS: tuple[Callable[[Trial], Residuals], ...] = (surface, empty_space, level, size)


class LumpProblem:
    """Fitting each of some parts to its own lump. It is a `Problem` of the Levenberg-Marquardt solver."""

    def __init__(self, volumes: Volumes, lumps: Lumps, space: EmptySpace, settings: Filling) -> None:
        self.lumps = lumps
        self.space = space
        self.settings = settings
        self.shapes: ShapeSpace = volumes.table(shape_space)
        self.skin = volumes.table(skin_points)[:, None]
        self.nudges = to_device(nudges(FOCAL), volumes.number.device)

    def linearise(self, primitives: Primitives, lumps: Lumps, jacobian: bool = True) -> Linearised:
        varied = select(primitives, (slice(None), None))
        if jacobian:
            varied = stepped(varied, self.nudges, self.shapes.free)
        tolerance = lumps.points.tolerance.mean(1)[:, None, None]
        surfaces = select(self.shapes.surface, (slice(None), None))
        trial = Trial(varied, varied.place(self.skin), surfaces, lumps, tolerance, self.space, self.settings)
        return Linearised.of([residual(trial) for residual in RESIDUALS])

    def cost(self, primitives: Primitives) -> Float[Tensor, " t"]:
        return self.linearise(primitives, self.lumps, jacobian=False).cost()

    def expand(self, primitives: Primitives) -> Quadratic:
        return self.linearise(primitives, self.lumps).quadratic()

    def stepped(self, primitives: Primitives, change: Float[Tensor, "t parameters"]) -> Primitives:
        change = shortened(change, LONGEST_STEP)[:, None]
        moved = select(stepped(select(primitives, (slice(None), None)), change, self.shapes.free), (slice(None), 0))
        return self.constrain(moved)

    def constrain(self, primitives: Primitives) -> Primitives:
        return in_proportion(within_limits(primitives, self.shapes.limits), self.shapes.limits)

    def choose(self, better: Bool[Tensor, " t"], new: Primitives, old: Primitives) -> Primitives:
        return where(better, new, old)
