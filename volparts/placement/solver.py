"""Fitting all of a photo's parts together, with its ground and its focal length.

It is the parts' own Gauss-Newton solve, with the constraints between them added, and one system for each photo.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.common.tensors import cat, select
from volparts.fitting.solver import FOCAL, NUDGE, PARAMETERS, Linearised, Solver, damped_step, nudges
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.placement.constraints import Constraints

DAMPING = 3.0
# Which variation of each of a constraint's two nodes goes with each of its own: none, the first's, then the second's.
_VARIATIONS = np.array([np.r_[: PARAMETERS + 1, [0] * PARAMETERS], np.r_[[0] * (PARAMETERS + 1), 1 : PARAMETERS + 1]])


class State(NamedTuple):
    nodes: Primitives  # the parts, then the grounds and their anchors
    log_zoom: Float[Tensor, " photos"]  # of the focal length, over that for which the targets were made


class SceneSolver:
    def __init__(
        self,
        solver: Solver,
        surfaces: Int[Tensor, "parts 3"],
        constraints: Constraints | None,
        photo: Int[np.ndarray, " nodes"],
        fixed: Bool[np.ndarray, " nodes"],
        focal_spreads: Float[np.ndarray, " photos"],
    ) -> None:
        """`solver` is the parts' own. A focal length with a spread of 0 is known."""
        device, self.parts = surfaces.device, len(surfaces)
        self.solver, self.constraints, self.shown = solver, constraints, solver.shown(surfaces[:, None])
        self.nudges, self.variations = to_device(nudges(PARAMETERS), device), to_device(_VARIATIONS, device)
        self.free = functional.pad(solver.shapes.free, (0, 0, 0, 0, 0, len(photo) - self.parts))
        self.movable = to_device(
            np.c_[np.tile(~fixed, (FOCAL, 1)).T, (focal_spreads > 0)[photo] & ~fixed] * 1.0, device
        )
        self.photo, self.precision = to_device(photo, device), to_device(focal_spreads.clip(1e-3) ** -2, device)
        # Each photo's unknowns are its focal length, and then those of its nodes.
        slots = (np.tril(photo[:, None] == photo, -1) & ~fixed).sum(1) * ~fixed
        self.size = 1 + FOCAL * (slots.max() + 1)
        self.columns = to_device(np.c_[1 + FOCAL * slots[:, None] + np.arange(FOCAL), 0 * slots], device)
        self.rows = self.columns + self.size * self.photo[:, None]

    @torch.no_grad()
    def solve(self, state: State, steps: int) -> tuple[State, Float[Tensor, " photos"]]:
        """Also returns the spread that is left in each log focal length."""
        for _ in range(steps):
            targets, parts = self._zoomed(self.solver.targets, state), self._parts(state)
            model = self.solver.linearise(parts, self.solver.match(parts, self.shown, targets), targets, self.nudges)
            change, variance = self._step(state, model, model.residuals, settled=False)
            state = self._stepped(state, change)
        return state, variance.sqrt()

    def follow(self, state: State, targets: Targets) -> State:
        """Where an optimum goes, to first order, as the solver's targets become these. It is differentiable in them."""
        solver, parts, earlier = self.solver, self._parts(state), self._zoomed(self.solver.targets, state)
        matches = solver.match(parts, self.shown, earlier)
        before = solver.linearise(parts, matches, earlier, self.nudges)
        after = solver.linearise(parts, matches, self._zoomed(targets, state), self.nudges[:, :1])
        misses = after.residuals - before.residuals
        return self._stepped(state, self._step(state, solver.pinned(before, parts), misses, settled=True)[0])

    def _parts(self, state: State) -> Primitives:
        return select(state.nodes, np.s_[: self.parts, None])

    def _zoomed(self, targets: Targets, state: State) -> Targets:
        return targets.zoomed(state.log_zoom.exp()[self.photo[: self.parts]])

    def _step(
        self, state: State, model: Linearised, misses: Float[Tensor, "parts 1 m"], settled: bool
    ) -> tuple[Float[Tensor, " photos*size"], Float[Tensor, " photos"]]:
        """And each focal length's variance. In a `settled` state, the other residuals balance and add no gradient."""
        movable = self.movable[: self.parts, None, :, None]
        blocks: list[tuple[Any, Linearised, Tensor]] = [
            (np.s_[: self.parts, None], model._replace(jacobian=model.jacobian * movable), misses)
        ]
        if self.constraints:
            between = self._between(self.constraints, state.nodes)
            blocks.append((self.constraints.nodes, between, between.residuals * (not settled)))
        hessian = misses.new_zeros(len(self.precision) * self.size**2)
        gradient = misses.new_zeros(len(self.precision) * self.size)
        for nodes, linearised, wanted in blocks:
            rows, columns = self.rows[nodes].flatten(1), self.columns[nodes].flatten(1)
            curvature, slope = (values.flatten().nan_to_num() for values in linearised.normal_equations(wanted))
            hessian.index_add_(0, (self.size * rows[..., None] + columns[:, None]).flatten(), curvature)
            gradient = gradient.index_add(0, rows.flatten(), slope)
        hessian, focal = hessian.view(-1, self.size, self.size), torch.eye(self.size, 1, device=misses.device)
        hessian[:, 0, 0] += self.precision
        gradient = (
            gradient.view(-1, self.size, 1) + focal * (self.precision * state.log_zoom * (not settled))[:, None, None]
        )
        solved = damped_step(hessian, torch.cat([gradient, -focal.expand_as(gradient)], 2), DAMPING)
        return solved[..., 0].flatten(), solved[:, 0, 1]

    def _between(self, constraints: Constraints, nodes: Primitives) -> Linearised:
        varied = self.solver.stepped(select(nodes, np.s_[:, None]), self.nudges * self.movable[:, None], self.free)
        values = constraints.misses(select(varied, (constraints.nodes[..., None], self.variations)))
        jacobian, robust = (values[:, 1:] - values[:, :1]) / NUDGE, torch.ones_like(constraints.one_sided[:1])
        return Linearised(values[:, :1], jacobian[..., None], constraints.weight[:, None], robust)

    def _stepped(self, state: State, change: Float[Tensor, " photos*size"]) -> State:
        longest, by_node = self.solver.settings.longest_step, change[self.rows]
        by_node = torch.cat([self.solver.limited(by_node[:, :FOCAL]), by_node[:, FOCAL:].clamp(-longest, longest)], 1)
        nodes = self.solver.stepped(select(state.nodes, np.s_[:, None]), (by_node * self.movable)[:, None], self.free)
        nodes = cat([self.solver.within_limits(select(nodes, np.s_[: self.parts])), select(nodes, np.s_[self.parts :])])
        return State(select(nodes, np.s_[:, 0]), state.log_zoom + change[:: self.size].clamp(-longest, longest))
