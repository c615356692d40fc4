"""The costs of a fit, one function for each. To add a cost, write its function and list it in RESIDUALS."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor

from volparts.config.settings import Fitting
from volparts.fitting.correspondences import RIM_POINTS, Correspondences
from volparts.fitting.targets import CYCLE_POINTS, Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import lift
from volparts.vocabulary import Volume

VALID = 0.9  # the share of the readings round a point that must not be holes


class ShapeSpace(NamedTuple):
    """What a volume allows of log size (3), taper and bend."""

    limits: Float[Tensor, "2 5"]
    middle: Float[Tensor, " 5"]
    whitening: Float[Tensor, "5 5"]  # from offsets against the middle shape to spreads
    free: Float[Tensor, "5 5"]  # from a step to the change that it makes
    bent: Bool[Tensor, ""]


def shape_space(volume: Volume) -> ShapeSpace:
    low, high = (volume.limits + volume.usual_limits) / 2
    spread = torch.cat([(high - low)[:3].amax().expand(3), (high - low)[3:]]) / 3 + 0.02
    proportions = torch.block_diag(torch.eye(3) - 1 / 3, torch.eye(2))  # the overall scale does not count
    free = torch.diag(torch.tensor([1.0, 1, 1, volume.taper[1] > volume.taper[0], volume.bend[1] > volume.bend[0]]))
    free = free[[0, 0 if volume.tied else 1, 2, 3, 4]]
    return ShapeSpace(
        volume.limits,
        volume.usual_limits.mean(0),
        (proportions / spread[:, None]).T,
        free.T,
        torch.tensor(volume.bend[1] > 0),
    )


class Trial(NamedTuple):
    """Primitives whose costs are wanted: s starts for each of t targets, each in k variations."""

    primitives: Primitives  # [t s k]
    nearest: Complex[Tensor, "t s k CYCLE_POINTS"]  # where the correspondences' points appear, on the plane at depth 1
    rim: Complex[Tensor, "t s k RIM_POINTS"]
    patches: Complex[Tensor, "t s k PATCHES"]
    depths: Float[Tensor, "t s k PATCHES"]
    normals: Float[Tensor, "t s k PATCHES 3"]
    matches: Correspondences  # [t s 1]
    targets: Targets
    shapes: ShapeSpace  # [t]
    settings: Fitting

    def read(self, maps: Float[Tensor, "t c h w"], points: Complex[Tensor, "t s k n"]) -> Float[Tensor, "t s k c n"]:
        return self.targets.read(maps, points.flatten(1, 2)).transpose(1, 2).unflatten(1, points.shape[1:3])


class Residuals(NamedTuple):
    values: Float[Tensor, "t s k m"]  # in units of their noise
    weights: Float[Tensor, "t #s 1 #m"] | None  # of a robust loss; None for a plain square


def contour(trial: Trial) -> Residuals:
    """The faces' cycles lie on the primitive's outline and creases."""
    targets, matches = trial.targets, trial.matches
    misses = (trial.nearest - targets.points[:, None, None]) * (
        matches.across.conj() / targets.noise[:, None, None, None]
    )
    return Residuals(misses.real, trial.settings.contour_weight / CYCLE_POINTS * matches.cycle_confidence)


def boundary(trial: Trial) -> Residuals:
    """The silhouette stays on the faces or on a boundary, and does not stray into the background."""
    distances = trial.read(trial.targets.distance, trial.rim)[..., 0, :]
    return Residuals(distances / 2, trial.settings.boundary_weight / RIM_POINTS * trial.matches.rim_confidence)


def normals(trial: Trial) -> Residuals:
    """The primitive's normals are those of the cues."""
    misses = (trial.normals[..., :2].mT - trial.read(trial.targets.normals, trial.patches)).flatten(
        3
    ) / trial.settings.normal_noise
    return Residuals(misses, trial.settings.normal_weight / 2 * trial.matches.patch_confidence.repeat(1, 1, 1, 2))


def depth(trial: Trial) -> Residuals | None:
    """The primitive's surface lies at the measured depth, where there is one."""
    if trial.targets.depth is None:
        return None
    total, valid = trial.read(trial.targets.depth, trial.patches).unbind(3)
    # Along a grazing ray, a small miss makes a large difference of depth.
    frontal = (trial.normals[:, :, :1] * lift(trial.patches[:, :, :1])).sum(4).abs()
    misses = (trial.depths * valid / total.clamp_min(1e-6) - 1) * frontal / trial.settings.depth_noise
    weights = trial.matches.patch_confidence * (valid[:, :, :1] > VALID)
    return Residuals(misses * (weights > 0), trial.settings.depth_weight * weights)


def support(trial: Trial) -> Residuals:
    """A bent volume's outline says little of its tilt, but it usually lies with its bend flat on the ground."""
    ground, axis = trial.targets.ground[:, None, None], trial.primitives.rotation[..., 1]
    flatness = ground.norm(dim=3, keepdim=True)
    tilt = torch.linalg.cross(axis, ground / (trial.settings.support_noise * flatness + 1e-7))
    return Residuals(
        tilt, trial.settings.support_weight * trial.shapes.bent[:, None, None, None] * flatness.clamp_max(1) ** 4
    )


def prior(trial: Trial) -> Residuals:
    """What the view does not show stays near the middle of the volume's usual ranges."""
    size, taper, bend, *_ = trial.primitives
    offsets = torch.cat([size.log(), taper[..., None], bend[..., None]], 3) - trial.shapes.middle[:, None, None]
    return Residuals(offsets @ trial.shapes.whitening[:, None], None)


RESIDUALS: tuple[Callable[[Trial], Residuals | None], ...] = (contour, boundary, normals, depth, support, prior)
