"""Refining primitives of any volumes together, by damped Gauss-Newton steps on the residuals.

Each step finds correspondences afresh. It changes, in this order: log size (3), taper, bend, rotation (3), and position
across the view (2). Gradients of the result come from the implicit function theorem at the optimum.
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
from volparts.fitting.residuals import RESIDUALS, ShapeSpace, Trial, shape_space
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import flatten
from volparts.vocabulary import Volumes

PARAMETERS = 10
RELATIVE_DAMPING = 5e-5  # of the Hessian's diagonal, for each unit of damping
NUDGE = 1e-3  # of each parameter, whose effect on the residuals gives the Jacobian
_SKEW = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).reshape(3, 9)  # from a vector to its cross product


class Optima(NamedTuple):
    """One for each target."""

    primitives: Primitives
    surfaces: Int[Tensor, "t 3"]  # that its faces are
    cost: Float[Tensor, " t"]
    axes: Float[Tensor, "t 3 3"]  # in rows, by which the ground was confirmed; zero for those that cannot do so
    targets: Targets  # for which they are optimal


class _Linearised(NamedTuple):
    residuals: Float[Tensor, "t s m"]
    jacobian: Float[Tensor, "t s PARAMETERS m"]
    weights: Float[Tensor, "t s m"]
    robust: Bool[Tensor, " m"]

    def cost(self) -> Float[Tensor, "t s"]:
        squares = self.residuals.square()
        return (self.weights * torch.where(self.robust, squares.log1p(), squares)).sum(2).nan_to_num(torch.inf)

    def step(self, misses: Float[Tensor, "t s m"], width: float, damping: float) -> Float[Tensor, "t s PARAMETERS"]:
        """That makes up for some `misses`, with the weights that Cauchy's loss of this width gives the residuals."""
        weighted = self.jacobian * (self.weights / (1 + (self.residuals * self.robust / width).square()))[:, :, None]
        hessian, gradient = weighted @ self.jacobian.mT, weighted @ misses[..., None]
        hessian.diagonal(dim1=2, dim2=3).mul_(1 + RELATIVE_DAMPING * damping).add_(damping)
        return -torch.linalg.solve_ex(hessian, gradient).result[..., 0].nan_to_num()


class Solver:
    def __init__(self, volumes: Volumes, targets: Targets, settings: Fitting) -> None:
        self.settings = settings
        self.targets, self.match, device = targets, Matcher(volumes, targets), volumes.number.device
        self.shapes: ShapeSpace = volumes.table(shape_space)
        self.nudges = to_device(NUDGE * np.eye(PARAMETERS + 1, PARAMETERS, -1)[None], device)
        self.skew, self.identity = to_device(_SKEW / 2, device), torch.eye(3, device=device)

    @torch.no_grad()
    def solve(
        self, starts: Primitives, surfaces: Int[Tensor, "t s 3"], upright: Bool[Tensor, "t 3"], steps: int
    ) -> Optima:
        """Refines all starts [t s] of all targets. `upright` marks the axes that can confirm the ground."""
        rows, shown = torch.arange(len(surfaces), device=surfaces.device), self._shown(surfaces)
        targets, primitives, tried = self.targets._replace(ground=UNCONFIRMED * self.targets.ground), starts, []
        for step in range(steps + 1):
            model = self._linearise(primitives, self.match(primitives, shown, targets), targets, self.nudges)
            tried.append((primitives, surfaces, model.cost()))
            if step == steps:
                break
            # The loss starts wide, so that a poor start is drawn in, and narrows to ignore what does not belong.
            change = model.step(model.residuals, max(4 * (1 - 2 * step / steps), 1), self.settings.damping)
            change = change * (self.settings.longest_step / change.abs().amax(2, keepdim=True)).clamp_max(1)
            primitives = self._within_limits(self._stepped(primitives, change))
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
        matches = self.match(best, self._shown(optima.surfaces[:, None]), optima.targets)
        before = self._linearise(best, matches, optima.targets, self.nudges)
        after = self._linearise(best, matches, targets, self.nudges[:, :1])
        at_limit = (torch.stack([best.taper, best.bend], 2) == self.shapes.limits[:, :, 3:]).any(1)
        free = before._replace(jacobian=before.jacobian * ~functional.pad(at_limit, (3, 5))[:, None, :, None])
        change = free.step(after.residuals - before.residuals, 1, self.settings.damping / 10)
        # The cost is read where the primitive has gone, since it may have far to go for a small change of cost.
        moved = self._within_limits(self._stepped(best, change))
        cost = self._linearise(moved, matches, targets, self.nudges[:, :1]).cost() - before.cost()
        return optima._replace(primitives=select(moved, np.s_[:, 0]), cost=(optima.cost + cost[:, 0]).clamp_min(0))

    def _shown(self, surfaces: Int[Tensor, "t s 3"]) -> Int[Tensor, "t s CYCLE_POINTS"]:
        return surfaces.gather(2, self.targets.face[:, None].expand(-1, surfaces.shape[1], -1))

    def _linearise(
        self,
        primitives: Primitives,
        matches: Correspondences,
        targets: Targets,
        nudges: Float[Tensor, "1 k PARAMETERS"],
    ) -> _Linearised:
        primitives, matches = select((primitives, matches), np.s_[:, :, None])
        varied, points = self._stepped(primitives, nudges[None]), (matches.nearest, matches.rim, matches.patches)
        placed, normals = varied.place_with_normals(torch.cat(points, 3), matches.normals)
        nearest, rim, patches = flatten(placed).split([kind.shape[3] for kind in points], 3)
        trial = Trial(varied, nearest, rim, patches, normals, matches, targets, self.shapes, self.settings)
        terms = [residual(trial) for residual in RESIDUALS]
        values, one = torch.cat([term.values for term in terms], 3), self.identity[0, 0]
        weights = [(one if term.weights is None else term.weights).expand_as(term.values[:, :, :1]) for term in terms]
        robust = np.repeat([term.weights is not None for term in terms], [term.values.shape[3] for term in terms])
        jacobian = ((values[:, :, 1:] - values[:, :, :1]) / NUDGE).nan_to_num()
        return _Linearised(values[:, :, 0], jacobian, torch.cat(weights, 3)[:, :, 0], to_device(robust, one.device))

    def _stepped(self, primitives: Primitives, change: Float[Tensor, "#t *#b PARAMETERS"]) -> Primitives:
        size, taper, bend, rotation, translation = primitives
        shape = (change[..., :5].flatten(1, -2) @ self.shapes.free).unflatten(1, change.shape[1:-1])
        # Cayley's formula, which agrees with a turn by that vector for small steps.
        cross = (change[..., 5:8] @ self.skew).unflatten(-1, (3, 3))
        turn = self.identity.addcdiv(cross + cross @ cross, 0.5 + cross.square().sum((-2, -1), keepdim=True) / 4)
        return Primitives(
            size * shape[..., :3].exp(),
            taper + shape[..., 3],
            bend + shape[..., 4],
            turn @ rotation,
            translation.addcmul(functional.pad(change[..., 8:], (0, 1)), size.norm(dim=-1, keepdim=True)),
        )

    def _within_limits(self, primitives: Primitives) -> Primitives:
        (*_, taper, bend) = self.shapes.limits.permute(2, 1, 0)[..., None]
        return primitives._replace(taper=primitives.taper.clamp(*taper), bend=primitives.bend.clamp(*bend))


def _grounded(targets: Targets, axes: Float[Tensor, "t 3 3"]) -> Targets:
    usable = ((targets.picture[:, None] == targets.picture)[..., None] & axes.any(2)).flatten(1)
    return targets._replace(ground=confirm_ground(targets.ground, axes.flatten(0, 1), usable))
