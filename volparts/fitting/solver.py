"""Refining primitives of any volumes together, by damped Gauss-Newton steps on the residuals.

Each step finds correspondences afresh. A part alone settles its distance only if depth was measured, and never the
focal length. Gradients of the result come from the implicit function theorem at the optimum.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.common.tensors import cat, detached, select
from volparts.config.settings import Fitting
from volparts.fitting.correspondences import Correspondences, Matcher
from volparts.fitting.ground import UNCONFIRMED, confirm_ground
from volparts.fitting.levenberg_marquardt import Linearised, damped_step, nudges
from volparts.fitting.residuals import RESIDUALS, VALID, Trial
from volparts.fitting.steps import DISTANCE, FOCAL, ShapeSpace, shape_space, shortened, stepped, within_limits
from volparts.fitting.targets import SolidCues, Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import flatten
from volparts.vocabulary import Volumes

FEWEST_READINGS = 0.3  # the share of a part that needs measured depth, to be placed by it
ENGULFING = 1e3  # the cost of reaching behind the camera, where the projection that the residuals use breaks down


class Optima(NamedTuple):
    """One for each target."""

    primitives: Primitives
    surfaces: Int[Tensor, "t 3"]  # that its faces are
    cost: Float[Tensor, " t"]
    axes: Float[Tensor, "t 3 3"]  # in rows, by which the ground was confirmed; zero for those that cannot do so
    targets: Targets  # for which they are optimal


class Solver:
    def __init__(self, volumes: Volumes, targets: Targets, settings: Fitting) -> None:
        self.settings = settings
        self.targets, self.match, device = targets, Matcher(volumes, targets), volumes.number.device
        self.shapes: ShapeSpace = volumes.table(shape_space)
        self.nudges = to_device(nudges(DISTANCE if targets.depth is None else FOCAL), device)

    @torch.no_grad()
    def solve(
        self, starts: Primitives, surfaces: Int[Tensor, "t s 3"], upright: Bool[Tensor, "t 3"], steps: int
    ) -> Optima:
        """Refines all starts [t s] of all targets. `upright` marks the axes that can confirm the ground."""
        rows, shown = torch.arange(len(surfaces), device=surfaces.device), self.shown(surfaces)
        targets, primitives, tried = self.targets._replace(ground=UNCONFIRMED * self.targets.ground), starts, []
        if targets.depth is not None:
            primitives = starts.scaled(self.measured_scales(starts, shown, targets.depth).nan_to_num(1))
        for step in range(steps + 1):
            model = self.linearise(primitives, self.match(primitives, shown, targets), targets, self.nudges)
            tried.append((primitives, surfaces, model.cost() + ENGULFING * _reaches_camera(primitives)))
            if step == steps:
                break
            # The loss starts wide, so that a poor start is drawn in, and narrows to ignore what does not belong.
            change = damped_step(
                *model.normal_equations(model.residuals, max(4 * (1 - 2 * step / steps), 1)), self.settings.damping
            )
            primitives = self.within_limits(
                self.stepped(primitives, shortened(change[..., 0], self.settings.longest_step))
            )
            if step == steps // 3:
                finalists = rows[:, None], tried[-1][2].argsort(1)[:, : self.settings.finalists]
                primitives, surfaces, shown = select((primitives, surfaces, shown), finalists)
                axes = primitives.rotation[:, 0].mT * upright[..., None]
                targets = _grounded(self.targets, axes)
                # That has changed the costs of bent volumes, so their earlier ones no longer compare.
                tried = [(p, s, cost.masked_fill(self.shapes.bent[:, None], torch.inf)) for p, s, cost in tried]
        primitives, surfaces, costs = cat(tried, 1)
        best, surfaces, cost = select((primitives, surfaces, costs), (rows, costs.argmin(1)))
        return Optima(best, surfaces, cost, axes, detached(targets))

    def follow(self, optima: Optima, targets: Targets) -> Optima:
        """Where the optima go, to first order, as their targets become these. It is differentiable in the targets."""
        best, targets = select(optima.primitives, np.s_[:, None]), _grounded(targets, optima.axes)
        matches = self.match(best, self.shown(optima.surfaces[:, None]), optima.targets)
        before = self.linearise(best, matches, optima.targets, self.nudges)
        after = self.linearise(best, matches, targets, self.nudges[:, :1])
        equations = self.pinned(before, best).normal_equations(after.residuals - before.residuals)
        change = damped_step(*equations, self.settings.damping / 10)[..., 0]
        # The cost is read where the primitive has gone, since it may have far to go for a small change of cost.
        moved = self.within_limits(self.stepped(best, change))
        cost = self.linearise(moved, matches, targets, self.nudges[:, :1]).cost() - before.cost()
        return optima._replace(primitives=select(moved, np.s_[:, 0]), cost=(optima.cost + cost[:, 0]).clamp_min(0))

    def measured_scales(
        self, primitives: Primitives, shown: Int[Tensor, "t s CYCLE_POINTS"], depth: Float[Tensor, "t 2 h w"]
    ) -> Float[Tensor, "t s"]:
        """The scalings that bring primitives to a depth, given as the targets' is; NaN for too few readings."""
        matches = self.match(primitives, shown, self.targets)
        patches, seen = primitives.place(matches.patches), matches.patch_confidence > 1e-3
        total, valid = self.targets.read(depth, flatten(patches)).unbind(1)
        read = seen & (valid > VALID)
        ratios = (total / valid / patches[..., 2]).masked_fill(~read, torch.nan).nanmedian(2).values
        return ratios.masked_fill(read.sum(2) < FEWEST_READINGS * seen.sum(2), torch.nan)

    def pinned(self, model: Linearised, primitives: Primitives) -> Linearised:
        """With no say for a taper or a bend that is at its limit."""
        at_limit = (torch.stack([primitives.taper, primitives.bend], 2) == self.shapes.limits[:, :, 3:]).any(1)
        free = ~functional.pad(at_limit, (3, model.jacobian.shape[2] - 5))
        return model._replace(jacobian=model.jacobian * free[:, None, :, None])

    def shown(self, surfaces: Int[Tensor, "t s 3"]) -> Int[Tensor, "t s CYCLE_POINTS"]:
        return surfaces.gather(2, self.targets.face[:, None].expand(-1, surfaces.shape[1], -1))

    def linearise(
        self,
        primitives: Primitives,
        matches: Correspondences,
        targets: Targets,
        changes: Float[Tensor, "1 k parameters"],
    ) -> Linearised:
        primitives, matches = select((primitives, matches), np.s_[:, :, None])
        varied, points = self.stepped(primitives, changes[None]), (matches.nearest, matches.rim, matches.patches)
        placed, normals = varied.place_with_normals(torch.cat([kind.mT for kind in points], 4).mT, matches.normals)
        log_zoom = changes[..., FOCAL:].sum(2, keepdim=True)
        flat = flatten(placed) * log_zoom.exp() if changes.shape[2] > FOCAL else flatten(placed)
        nearest, rim, patches = flat.split([kind.shape[3] for kind in points], 3)
        depths = placed[..., -patches.shape[3] :, 2]
        trial = Trial(
            varied, nearest, rim, patches, depths, normals, matches, targets, self.shapes, self.settings, log_zoom
        )
        if targets.solids is not None:
            trial = trial._replace(solids=SolidCues(*trial.read(targets.solids, patches).unbind(3)))
        return Linearised.of([term for residual in RESIDUALS if (term := residual(trial))])

    def stepped(self, primitives: Primitives, change: Float[Tensor, "#t *#b parameters"]) -> Primitives:
        return stepped(primitives, change, self.shapes.free)

    def within_limits(self, primitives: Primitives) -> Primitives:
        return within_limits(primitives, self.shapes.limits[:, None])


def _reaches_camera(primitives: Primitives) -> Bool[Tensor, "*b"]:
    return (primitives.rotation[..., 2, :] * primitives.size).norm(dim=-1) > 2 * primitives.translation[..., 2]


def _grounded(targets: Targets, axes: Float[Tensor, "t 3 3"]) -> Targets:
    usable = ((targets.picture[:, None] == targets.picture)[..., None] & axes.any(2)).flatten(1)
    return targets._replace(ground=confirm_ground(targets.ground, axes.flatten(0, 1), usable))
