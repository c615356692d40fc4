"""Levenberg-Marquardt for a batch of independent problems, whose residuals have Cauchy's robust loss."""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.common.host import to_device

State = TypeVar("State")
RELATIVE_DAMPING = 5e-5  # of the Hessian's diagonal, for each unit of damping
LARGEST_BATCHED = 128  # unknowns. Once torch's threads have been set, MKL hangs on a batch of much larger systems
NUDGE = 1e-3  # the step of the finite differences that give a Jacobian
EASING = 0.5  # what the damping is multiplied by, after a step that is kept
BRAKING = 20.0  # and after one that is taken back


class Residuals(NamedTuple):
    """One term of a cost, for k variations of the unknowns. The first variation is no change."""

    values: Float[Tensor, "*b k m"]  # in units of their noise
    weights: Float[Tensor, "*#b 1 #m"] | None  # of the robust loss; None for a plain square


class Quadratic(NamedTuple):
    """Each problem's cost near its present state."""

    cost: Float[Tensor, "*b"]
    hessian: Float[Tensor, "*b p p"]
    gradient: Float[Tensor, "*b p r"]


class Linearised(NamedTuple):
    residuals: Float[Tensor, "*b m"]
    jacobian: Float[Tensor, "*b parameters m"]
    weights: Float[Tensor, "*b m"]
    robust: Bool[Tensor, " m"]

    @classmethod
    def of(cls, terms: list[Residuals]) -> "Linearised":
        """Linearise by finite differences, from terms whose variations are those of `nudges`."""
        values = torch.cat([term.values for term in terms], -1)
        one = values.new_ones(())
        weights = [(one if term.weights is None else term.weights).expand_as(term.values[..., :1, :]) for term in terms]
        robust = np.repeat([term.weights is not None for term in terms], [term.values.shape[-1] for term in terms])
        jacobian = ((values[..., 1:, :] - values[..., :1, :]) / NUDGE).nan_to_num()
        return cls(values[..., 0, :], jacobian, torch.cat(weights, -1)[..., 0, :], to_device(robust, values.device))

    def cost(self, width: float = 1) -> Float[Tensor, "*b"]:
        """Sum the residuals' losses. Cauchy's has this width."""
        squares = self.residuals.square()
        robust = squares.log1p() if width == 1 else width**2 * (squares / width**2).log1p()
        return (self.weights * torch.where(self.robust, robust, squares)).sum(-1).nan_to_num(torch.inf)

    def normal_equations(
        self, misses: Float[Tensor, "*b m"], width: float = 1
    ) -> tuple[Float[Tensor, "*b parameters parameters"], Float[Tensor, "*b parameters 1"]]:
        """Return the Hessian, and the gradient for some `misses`, with the weights of Cauchy's loss of this width."""
        weighted = self.jacobian * (self.weights / (1 + (self.residuals * self.robust / width).square()))[..., None, :]
        return weighted @ self.jacobian.mT, weighted @ misses[..., None]

    def quadratic(self, width: float = 1) -> Quadratic:
        return Quadratic(self.cost(width), *self.normal_equations(self.residuals, width))


class Problem(Protocol[State]):
    def expand(self, state: State) -> Quadratic: ...

    def cost(self, state: State) -> Float[Tensor, "*b"]:
        """Return the cost, with any correspondences as the last `expand` found them, so that the two costs compare."""

    def stepped(self, state: State, change: Float[Tensor, "*b p"]) -> State: ...

    def choose(self, better: Bool[Tensor, "*b"], new: State, old: State) -> State:
        """Return the new state of those problems for which it is `better`, and the old one of the rest."""


def minimise(problem: Problem[State], state: State, steps: int, damping: float) -> tuple[State, Quadratic]:
    """Try so many steps. Returns each problem's best state, and its last expansion with the cost of that state.

    A step that raises the cost gets one more step to make up for it, and is otherwise taken back. A part that grows
    at one end follows a curved valley, along which no first step is downhill unless it is tiny.
    """
    model = problem.expand(state)
    best = state
    least = model.cost
    dampings = torch.full_like(least, damping)
    at_best = torch.ones_like(least, dtype=torch.bool)
    for step in range(steps):
        if step:
            model = problem.expand(state)
            least = model.cost.where(at_best, least)
        trial = problem.stepped(state, damped_step(model.hessian, model.gradient, dampings[..., None])[..., 0])
        cost = problem.cost(trial)
        better = cost < least
        on_probation = at_best & ~better
        best = problem.choose(better, trial, best)
        least = cost.where(better, least)
        state = problem.choose(on_probation, trial, best)
        dampings = dampings * torch.where(better, EASING, torch.where(on_probation, 1, BRAKING))
        at_best = ~on_probation
    return best, model._replace(cost=least)


def damped_step(
    hessian: Float[Tensor, "*b p p"], gradient: Float[Tensor, "*b p r"], damping: float | Float[Tensor, "*b 1"]
) -> Float[Tensor, "*b p r"]:
    extra = (RELATIVE_DAMPING * hessian.diagonal(dim1=-2, dim2=-1) + 1) * damping
    return -solve(hessian + extra.diag_embed(), gradient)


def solve(matrices: Float[Tensor, "*b p p"], right_sides: Float[Tensor, "*b p r"]) -> Float[Tensor, "*b p r"]:
    """Solve linear systems. One that is singular gets a finite answer."""
    if matrices.is_cpu and matrices.ndim > 2 and matrices.shape[-1] > LARGEST_BATCHED:
        return torch.stack([solve(*system) for system in zip(matrices, right_sides, strict=True)])
    return torch.linalg.solve_ex(matrices, right_sides).result.nan_to_num()


def nudges(parameters: int) -> Float[np.ndarray, "1 1+parameters parameters"]:
    """Return no change, and then a small one of each parameter."""
    return NUDGE * np.eye(parameters + 1, parameters, -1)[None]
