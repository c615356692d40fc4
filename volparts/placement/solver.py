"""Fitting all of a photo's named parts together, with its ground and its focal length.

Each photo is one problem of the Levenberg-Marquardt solver: the parts' own residuals, and the constraints between them.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.common.tensors import cat, select, where
from volparts.fitting.correspondences import Correspondences
from volparts.fitting.levenberg_marquardt import NUDGE, Linearised, Quadratic, damped_step, minimise, nudges
from volparts.fitting.solver import Solver
from volparts.fitting.steps import FOCAL, PARAMETERS, shortened, stepped
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.placement.constraints import Constraints

DAMPING = 3.0
# A part's constraints are refuted if they raise the cost of its evidence by more than a floor plus a share of it.
REFUTED_FLOOR, REFUTED_SHARE = 25.0, 0.5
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
        self.focal = torch.eye(self.size, 1, device=device)

    @torch.no_grad()
    def solve(self, start: State, steps: int) -> tuple[State, Float[Tensor, " photos"]]:
        """Return the optimum, and the spread that is left in each log focal length.

        Resting and standing level are hypotheses. Those of a part that fits its evidence much worse under them are
        dropped, and its photo is solved again.
        """
        state, model = minimise(self, start, steps, DAMPING)
        if self.constraints:
            before, after = (self._evidence(own, self._match(own)).cost()[:, 0] for own in (start, state))
            refuted = after - before > REFUTED_FLOOR + REFUTED_SHARE * before
            if refuted.any():
                of_refuted = functional.pad(refuted, (0, len(self.photo) - self.parts))[self.constraints.nodes[:, 0]]
                kept = ~(of_refuted & self.constraints.refutable)
                self.constraints = self.constraints._replace(weight=self.constraints.weight * kept)
                again = torch.bincount(self.photo[: self.parts], refuted.float(), len(self.precision)) > 0
                second, second_model = minimise(self, start, steps, DAMPING)
                state, model = self.choose(again, second, state), where(again, second_model, model)
        variance = -damped_step(model.hessian, self.focal.expand_as(model.gradient), DAMPING)[:, 0, 0]
        return state, variance.sqrt()

    def follow(self, state: State, targets: Targets) -> State:
        """Where an optimum goes, to first order, as the solver's targets become these. It is differentiable in them."""
        solver, parts, earlier = self.solver, self._parts(state), self._zoomed(self.solver.targets, state)
        matches = solver.match(parts, self.shown, earlier)
        before = solver.linearise(parts, matches, earlier, self.nudges)
        after = solver.linearise(parts, matches, self._zoomed(targets, state), self.nudges[:, :1])
        model = self._assemble(state, solver.pinned(before, parts), after.residuals - before.residuals, settled=True)
        return self.stepped(state, damped_step(model.hessian, model.gradient, DAMPING)[..., 0])

    def expand(self, state: State) -> Quadratic:
        self.matches = self._match(state)
        evidence = self._evidence(state, self.matches, jacobian=True)
        return self._assemble(state, evidence, evidence.residuals, settled=False)

    def cost(self, state: State) -> Float[Tensor, " photos"]:
        between = self._between(self.constraints, state.nodes, jacobian=False) if self.constraints else None
        return self._total(state, self._evidence(state, self.matches), between)

    def stepped(self, state: State, change: Float[Tensor, "photos size"]) -> State:
        longest, by_node = self.solver.settings.longest_step, change.flatten()[self.rows]
        by_node = torch.cat([shortened(by_node[:, :FOCAL], longest), by_node[:, FOCAL:].clamp(-longest, longest)], 1)
        nodes = stepped(select(state.nodes, np.s_[:, None]), (by_node * self.movable)[:, None], self.free)
        nodes = cat([self.solver.within_limits(select(nodes, np.s_[: self.parts])), select(nodes, np.s_[self.parts :])])
        return State(select(nodes, np.s_[:, 0]), state.log_zoom + change[:, 0].clamp(-longest, longest))

    def choose(self, better: Bool[Tensor, " photos"], new: State, old: State) -> State:
        return State(where(better[self.photo], new.nodes, old.nodes), where(better, new.log_zoom, old.log_zoom))

    def _parts(self, state: State) -> Primitives:
        return select(state.nodes, np.s_[: self.parts, None])

    def _zoomed(self, targets: Targets, state: State) -> Targets:
        return targets.zoomed(state.log_zoom.exp()[self.photo[: self.parts]])

    def _match(self, state: State) -> Correspondences:
        return self.solver.match(self._parts(state), self.shown, self._zoomed(self.solver.targets, state))

    def _evidence(self, state: State, matches: Correspondences, jacobian: bool = False) -> Linearised:
        changes = self.nudges if jacobian else self.nudges[:, :1]
        return self.solver.linearise(self._parts(state), matches, self._zoomed(self.solver.targets, state), changes)

    def _total(self, state: State, evidence: Linearised, between: Linearised | None) -> Float[Tensor, " photos"]:
        cost = (self.precision * state.log_zoom.square()).index_add(0, self.photo[: self.parts], evidence.cost()[:, 0])
        if self.constraints and between:
            cost = cost.index_add(0, self.photo[self.constraints.nodes[:, 0]], between.cost())
        return cost

    def _assemble(
        self, state: State, evidence: Linearised, misses: Float[Tensor, "parts 1 m"], settled: bool
    ) -> Quadratic:
        """Sum each photo's terms. In a `settled` state, all but the `misses` balance and add no gradient."""
        movable = self.movable[: self.parts, None, :, None]
        blocks: list[tuple[Any, Linearised, Tensor]] = [
            (np.s_[: self.parts, None], evidence._replace(jacobian=evidence.jacobian * movable), misses)
        ]
        between = None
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
        hessian = hessian.view(-1, self.size, self.size)
        hessian[:, 0, 0] += self.precision
        pull = self.precision * state.log_zoom * (not settled)
        return Quadratic(
            self._total(state, evidence, between),
            hessian,
            gradient.view(-1, self.size, 1) + self.focal * pull[:, None, None],
        )

    def _between(self, constraints: Constraints, nodes: Primitives, jacobian: bool = True) -> Linearised:
        varied, variations = select(nodes, np.s_[:, None]), self.variations[:, :1]
        if jacobian:
            varied, variations = stepped(varied, self.nudges * self.movable[:, None], self.free), self.variations
        values = constraints.misses(select(varied, (constraints.nodes[..., None], variations)))
        slopes, robust = (values[:, 1:] - values[:, :1]) / NUDGE, torch.ones_like(constraints.one_sided[:1])
        return Linearised(values[:, :1], slopes[..., None], constraints.weight[:, None], robust)
