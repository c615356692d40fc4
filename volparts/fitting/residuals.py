"""The costs of a fit, one function for each. To add a cost, write its function and list it in RESIDUALS.

A function takes a `Trial` and returns `Residuals` of shape [t s k m], or None if the batch lacks its evidence.
The solver finds the Jacobian from the differences between the k variations, so the values must be smooth in the
primitives. Weights and other discrete choices must be the same in all variations, so take them from `unvaried`.
The cost of a fit also feeds the rescoring of names, which `task=parts` calibrates.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Complex, Float, Shaped
from torch import Tensor
from torch.nn import functional

from volparts.common.tensors import select
from volparts.config.settings import Fitting
from volparts.fitting.correspondences import RIM_POINTS, Correspondences
from volparts.fitting.levenberg_marquardt import Residuals
from volparts.fitting.steps import ShapeSpace
from volparts.fitting.targets import CYCLE_POINTS, SolidCues, Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import lift

ROUGH_CHORD = 0.1  # of its logarithm, since a chord leaves out the taper
SOONER = 0.5  # what it costs for a ray to leave a part too soon, beside leaving it too late
VALID = 0.9  # the share of the readings round a point that must not be holes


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
    log_zoom: Float[Tensor, "*#tsk 1"]  # each variation's change of the focal length
    solids: SolidCues | None = None  # at the patches

    def read(self, maps: Float[Tensor, "t c h w"], points: Complex[Tensor, "t s k n"]) -> Float[Tensor, "t s k c n"]:
        return self.targets.read(maps, points.flatten(1, 2)).transpose(1, 2).unflatten(1, points.shape[1:3])


def unvaried(values: Shaped[Tensor, "t s k *rest"]) -> Shaped[Tensor, "t s 1 *rest"]:
    """Keep the first variation, which is the primitive as it stands."""
    return values[:, :, :1]


def contour(trial: Trial) -> Residuals:
    """The faces' cycles lie on the primitive's outline and creases."""
    targets = trial.targets
    matches = trial.matches
    offsets = trial.nearest - targets.points[:, None, None]
    misses = offsets * (matches.across.conj() / targets.noise[:, None, None, None])
    return Residuals(misses.real, trial.settings.contour_weight / CYCLE_POINTS * matches.cycle_confidence)


def boundary(trial: Trial) -> Residuals:
    """The silhouette stays on the faces or on a boundary, and does not stray into the background."""
    distances = trial.read(trial.targets.distance, trial.rim)[..., 0, :]
    return Residuals(distances / 2, trial.settings.boundary_weight / RIM_POINTS * trial.matches.rim_confidence)


def normals(trial: Trial) -> Residuals:
    """The primitive's normals are those of the cues."""
    cue = trial.read(trial.targets.normals, trial.patches)
    misses = (trial.normals[..., :2].mT - cue).flatten(3) / trial.settings.normal_noise
    return Residuals(misses, trial.settings.normal_weight / 2 * trial.matches.patch_confidence.repeat(1, 1, 1, 2))


def depth(trial: Trial) -> Residuals | None:
    """The primitive's surface lies at the measured depth, where there is one."""
    if trial.targets.depth is None:
        return None
    total, valid = trial.read(trial.targets.depth, trial.patches).unbind(3)
    # Along a grazing ray, a small miss makes a large difference of depth.
    frontal = (unvaried(trial.normals) * lift(unvaried(trial.patches))).sum(4).abs()
    misses = (trial.depths * valid / total.clamp_min(1e-6) - 1) * frontal / trial.settings.depth_noise
    weights = trial.matches.patch_confidence * (unvaried(valid) > VALID)
    return Residuals(misses * (weights > 0), trial.settings.depth_weight * weights)


def relief(trial: Trial) -> Residuals | None:
    """The primitive's surface recedes as the depth cue does, and lies as a whole about as far away."""
    if (cues := trial.solids) is None:
        return None
    weights = trial.matches.patch_confidence * unvaried(cues.solid).detach()
    shares = weights / weights.sum(3, keepdim=True).clamp_min(1e-6)
    misses = trial.depths.clamp_min(1e-6).log() - trial.log_zoom - cues.log_depth
    offset = (misses * shares).sum(3, keepdim=True)
    shape_spread = unvaried(cues.shape_spread)
    mean_spread = (shape_spread * shares).sum(3, keepdim=True).clamp_min(1e-6)
    cue_share = 0 if trial.targets.cue_share is None else trial.targets.cue_share[:, None, None, None]
    distance_weight = trial.settings.distance_weight * weights.sum(3, keepdim=True) * cue_share
    return Residuals(
        torch.cat([(misses - offset) / shape_spread, offset / mean_spread], 3),
        torch.cat([trial.settings.relief_weight * weights, distance_weight], 3),
    )


def thickness(trial: Trial) -> Residuals | None:
    """A ray that enters the primitive leaves it where the thickness cue says, or sooner, into another part."""
    if (cues := trial.solids) is None:
        return None
    size, taper, _, rotation, _ = trial.primitives
    mean_size = size * functional.pad(1 - taper[..., None].expand(*taper.shape, 2) / 2, (0, 1), value=1)
    directions = (lift(trial.patches) * trial.depths[..., None]) @ rotation * (2 / mean_size[..., None, :])
    chords = select(trial.shapes.surface, (slice(None), None, None)).chord(trial.matches.patches, directions)
    # The spread keeps the ratio calm at a rim, where both lengths vanish.
    spread = unvaried(cues.shape_spread)
    ratios = (chords * trial.log_zoom.exp() + spread) / (unvaried(cues.thickness) + spread)
    weights = trial.matches.patch_confidence * unvaried(cues.solid).detach() * ~trial.shapes.bent[:, None, None, None]
    misses = functional.leaky_relu(ratios.log(), SOONER) / (unvaried(cues.thickness_spread) + ROUGH_CHORD)
    return Residuals(misses, trial.settings.thickness_weight * weights)


def support(trial: Trial) -> Residuals:
    """A bent volume's outline says little of its tilt, but it usually lies with its bend flat on the ground."""
    ground = trial.targets.ground[:, None, None]
    axis = trial.primitives.rotation[..., 1]
    flatness = ground.norm(dim=3, keepdim=True)
    tilt = torch.linalg.cross(axis, ground / (trial.settings.support_noise * flatness + 1e-7))
    applies = trial.shapes.bent[:, None, None, None] * flatness.clamp_max(1) ** 4
    return Residuals(tilt, trial.settings.support_weight * applies)


def prior(trial: Trial) -> Residuals:
    """What the view does not show stays near the middle of the volume's usual ranges."""
    size, taper, bend, *_ = trial.primitives
    offsets = torch.cat([size.log(), taper[..., None], bend[..., None]], 3) - trial.shapes.middle[:, None, None]
    return Residuals(offsets @ trial.shapes.whitening[:, None], None)


RESIDUALS: tuple[Callable[[Trial], Residuals | None], ...] = (
    contour,
    boundary,
    normals,
    depth,
    relief,
    thickness,
    support,
    prior,
)
