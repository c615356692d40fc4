"""Fitting primitives of any volumes to their faces, as a problem of the Levenberg-Marquardt solver.

Each step finds correspondences afresh. A part alone settles its distance only if depth was measured, and never the
focal length. Gradients of the result come from the implicit function theorem at the optimum.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import select, where
from volparts.config.settings import Fitting
from volparts.fitting.correspondences import Correspondences, Matcher
from volparts.fitting.levenberg_marquardt import Linearised, Quadratic, damped_step, minimise, nudges
from volparts.fitting.residuals import RESIDUALS, VALID, Trial
from volparts.fitting.steps import (
    DISTANCE,
    FOCAL,
    ShapeSpace,
    free_unknowns,
    shape_space,
    shortened,
    stepped,
    within_limits,
)
from volparts.fitting.targets import SolidCues, Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import flatten
from volparts.vocabulary import Volumes

FEWEST_READINGS = 0.3  # the share of a part that needs a depth, to be placed by it
ENGULFING = 1e3  # the cost of reaching behind the camera, where the projection that the residuals use breaks down
WIDE_LOSS = 3.0  # in noises. The first steps use it, so that a poor start is drawn in


class Optima(NamedTuple):
    """The best fit to each target."""

    primitives: Primitives
    surfaces: Int[Tensor, "t 3"]  # that its faces are
    cost: Float[Tensor, " t"]


class FaceProblem:
    """Its state holds s primitives for each of t targets, and each of those is a problem of its own."""

    def __init__(self, volumes: Volumes, targets: Targets, surfaces: Int[Tensor, "t s 3"], settings: Fitting) -> None:
        """`surfaces` says which of each primitive's surfaces its target's faces are."""
        self.targets = targets
        self.surfaces = surfaces
        self.settings = settings
        self.matcher = Matcher(volumes, targets)
        self.shapes: ShapeSpace = volumes.table(shape_space)
        self.nudges = to_device(nudges(DISTANCE if targets.depth is None else FOCAL), volumes.number.device)
        self.loss_width = 1.0

    def retargeted(self, targets: Targets) -> "FaceProblem":
        """Return the same problem for targets that have changed a little."""
        changed = copy(self)
        changed.targets = targets
        return changed

    def expand(self, primitives: Primitives) -> Quadratic:
        self.matches = self.match(primitives)
        model = self.linearise(primitives, self.matches, self.nudges).quadratic(self.loss_width)
        return model._replace(cost=model.cost + ENGULFING * _reaches_camera(primitives))

    def cost(self, primitives: Primitives) -> Float[Tensor, "t s"]:
        cost = self.linearise(primitives, self.matches, self.nudges[:, :1]).cost(self.loss_width)
        return cost + ENGULFING * _reaches_camera(primitives)

    def stepped(self, primitives: Primitives, change: Float[Tensor, "t s parameters"]) -> Primitives:
        moved = stepped(primitives, shortened(change, self.settings.longest_step), self.shapes.free)
        return within_limits(moved, self.shapes.limits[:, None])

    def choose(self, better: Bool[Tensor, "t s"], new: Primitives, old: Primitives) -> Primitives:
        return where(better, new, old)

    def match(self, primitives: Primitives) -> Correspondences:
        face = self.targets.face[:, None].expand(-1, self.surfaces.shape[1], -1)
        return self.matcher(primitives, self.surfaces.gather(2, face), self.targets)

    def linearise(
        self, primitives: Primitives, matches: Correspondences, changes: Float[Tensor, "1 k parameters"]
    ) -> Linearised:
        """Evaluate the residuals, and by finite differences over the `changes` their Jacobian."""
        primitives, matches = select((primitives, matches), np.s_[:, :, None])
        varied = stepped(primitives, changes[None], self.shapes.free)
        unit_points = matches.nearest, matches.rim, matches.patches
        placed, normals = varied.place_with_normals(torch.cat([kind.mT for kind in unit_points], 4).mT, matches.normals)
        log_zoom = changes[..., FOCAL:].sum(2, keepdim=True)
        flat = flatten(placed) * log_zoom.exp() if changes.shape[2] > FOCAL else flatten(placed)
        nearest, rim, patches = flat.split([kind.shape[3] for kind in unit_points], 3)
        trial = Trial(
            primitives=varied,
            nearest=nearest,
            rim=rim,
            patches=patches,
            depths=placed[..., -patches.shape[3] :, 2],
            normals=normals,
            matches=matches,
            targets=self.targets,
            shapes=self.shapes,
            settings=self.settings,
            log_zoom=log_zoom,
        )
        if self.targets.solids is not None:
            trial = trial._replace(solids=SolidCues(*trial.read(self.targets.solids, patches).unbind(3)))
        return Linearised.of([term for residual in RESIDUALS if (term := residual(trial))])

    def scales_to(self, depth: Float[Tensor, "t 2 h w"], primitives: Primitives) -> Float[Tensor, "t s"]:
        """Find the scalings that bring primitives to a depth, given as the targets' is. Too few readings give NaN."""
        matches = self.match(primitives)
        patches = primitives.place(matches.patches)
        seen = matches.patch_confidence > 1e-3
        total, valid = self.targets.read(depth, flatten(patches)).unbind(1)
        read = seen & (valid > VALID)
        ratios = (total / valid / patches[..., 2]).masked_fill(~read, torch.nan).nanmedian(2).values
        return ratios.masked_fill(read.sum(2) < FEWEST_READINGS * seen.sum(2), torch.nan)


@torch.no_grad()
def refine(
    volumes: Volumes,
    targets: Targets,
    starts: Primitives,
    surfaces: Int[Tensor, "t s 3"],
    steps: int,
    settings: Fitting,
) -> Optima:
    """Refine all `starts` [t s] for a third of the steps, and the best of them for the rest."""
    problem = FaceProblem(volumes, targets, surfaces, settings)
    if targets.depth is not None:
        starts = starts.scaled(problem.scales_to(targets.depth, starts).nan_to_num(1))
    first_steps = steps // 3 + 1
    problem.loss_width = WIDE_LOSS
    primitives, model = minimise(problem, starts, first_steps, settings.damping)

    rows = torch.arange(len(surfaces), device=surfaces.device)
    finalists = rows[:, None], model.cost.argsort(1)[:, : settings.finalists]
    primitives, problem.surfaces = select((primitives, surfaces), finalists)
    problem.loss_width = 1
    primitives, model = minimise(problem, primitives, steps - first_steps, settings.damping)
    return select(Optima(primitives, problem.surfaces, model.cost), (rows, model.cost.argmin(1)))


def follow(optima: Optima, volumes: Volumes, earlier: Targets, targets: Targets, settings: Fitting) -> Optima:
    """Find where the optima for `earlier` targets go, to first order. It is differentiable in the new `targets`."""
    best = select(optima.primitives, np.s_[:, None])
    problem = FaceProblem(volumes, earlier, optima.surfaces[:, None], settings)
    matches = problem.match(best)
    before = problem.linearise(best, matches, problem.nudges)
    problem = problem.retargeted(targets)
    after = problem.linearise(best, matches, problem.nudges[:, :1])
    free = free_unknowns(optima.primitives, problem.shapes.limits, before.jacobian.shape[2])
    before = before._replace(jacobian=before.jacobian * free[:, None, :, None])
    change = damped_step(*before.normal_equations(after.residuals - before.residuals), settings.damping / 10)
    # The cost is read where the primitive has gone, since it may have far to go for a small change of cost.
    moved = problem.stepped(best, change[..., 0])
    rise = problem.linearise(moved, matches, problem.nudges[:, :1]).cost() - before.cost()
    return optima._replace(primitives=select(moved, np.s_[:, 0]), cost=(optima.cost + rise[:, 0]).clamp_min(0))


def _reaches_camera(primitives: Primitives) -> Bool[Tensor, "*b"]:
    return (primitives.rotation[..., 2, :] * primitives.size).norm(dim=-1) > 2 * primitives.translation[..., 2]
