"""What the photo says of a named part and of the ground, for the scene's problem."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import select
from volparts.fitting.correspondences import Correspondences
from volparts.fitting.levenberg_marquardt import Linearised, Residuals, nudges
from volparts.fitting.problem import FaceProblem
from volparts.fitting.steps import PARAMETERS, stepped, within_limits
from volparts.fitting.targets import CYCLE_POINTS
from volparts.geometry import Primitives
from volparts.geometry.contours import lift


class FaceEvidence(NamedTuple):
    """The residuals that each part was fitted by alone. Its problem has one primitive for each target."""

    problem: FaceProblem

    def match(self, primitives: Primitives, log_zoom: Float[Tensor, " n"]) -> Correspondences:
        return self._zoomed(log_zoom).match(select(primitives, np.s_[:, None]))

    def linearise(
        self, primitives: Primitives, log_zoom: Float[Tensor, " n"], matches: Correspondences, jacobian: bool
    ) -> Linearised:
        changes = to_device(nudges(PARAMETERS)[:, : None if jacobian else 1], log_zoom.device)
        found = self._zoomed(log_zoom).linearise(select(primitives, np.s_[:, None]), matches, changes)
        return Linearised(found.residuals[:, 0], found.jacobian[:, 0], found.weights[:, 0], found.robust)

    def constrain(self, primitives: Primitives) -> Primitives:
        return within_limits(primitives, self.problem.shapes.limits)

    def two_sided(self) -> "FaceEvidence":
        targets = self.problem.targets
        return FaceEvidence(self.problem.retargeted(targets._replace(strength=targets.strength * ~targets.occluded)))

    def feet_shown(self, up: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
        """Say whether the lowest quarter of each part's outline is its own (1) or that of something in front (-1)."""
        targets = self.problem.targets
        lowest = (lift(targets.points) @ up[..., None])[..., 0].topk(CYCLE_POINTS // 4, largest=False).indices
        return 1 - 2 * targets.occluded.gather(1, lowest).float().mean(1)

    def _zoomed(self, log_zoom: Float[Tensor, " n"]) -> FaceProblem:
        return self.problem.retargeted(self.problem.targets.zoomed(log_zoom.exp()))


class GroundEvidence(NamedTuple):
    """A ground's normal is its node's z axis, and lies near the up direction that was seen or measured."""

    up: Float[Tensor, "photos 3"]
    spread: Float[Tensor, " photos"]  # in radians

    def match(self, primitives: Primitives, log_zoom: Float[Tensor, " photos"]) -> None:
        return None

    def linearise(
        self, primitives: Primitives, log_zoom: Float[Tensor, " photos"], matches: None, jacobian: bool
    ) -> Linearised:
        varied = select(primitives, np.s_[:, None])
        if jacobian:
            changes = to_device(nudges(PARAMETERS), log_zoom.device)
            varied = stepped(varied, changes, log_zoom.new_zeros(len(log_zoom), 5, 5))
        tilts = torch.linalg.cross(varied.rotation[..., 2], self.up[:, None])
        return Linearised.of([Residuals(tilts / self.spread[:, None, None], None)])

    def constrain(self, primitives: Primitives) -> Primitives:
        return primitives

    def two_sided(self) -> "GroundEvidence":
        return self
