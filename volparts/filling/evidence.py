"""What the photo says of an approximate part, for the scene's problem."""

from typing import NamedTuple

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from volparts.cues.crops import Looks, cameras_of
from volparts.cues.maps import SOLID_STEP
from volparts.filling.residuals import LumpProblem, Lumps
from volparts.fitting.levenberg_marquardt import Linearised
from volparts.geometry import Primitives
from volparts.geometry.contours import lift


class CueReadings(NamedTuple):
    """What the cues say at the lumps' points. Approximate parts have their gradients through these."""

    rays: Complex[Tensor, "t m"]
    log_depth: Float[Tensor, "t m"]
    log_thickness: Float[Tensor, "t m"]
    solid: Float[Tensor, "t m"]


class LumpEvidence(NamedTuple):
    """The residuals that each part was fitted by alone."""

    problem: LumpProblem
    lumps: Lumps

    def match(self, primitives: Primitives, log_zoom: Float[Tensor, " t"]) -> None:
        return None

    def linearise(
        self, primitives: Primitives, log_zoom: Float[Tensor, " t"], matches: None, jacobian: bool
    ) -> Linearised:
        return self.problem.linearise(primitives, self.lumps, jacobian)

    def constrain(self, primitives: Primitives) -> Primitives:
        return self.problem.constrain(primitives)

    def two_sided(self) -> "LumpEvidence":
        return self

    def read_cues(self, looks: Looks, zoom: Float[Tensor, " photos"]) -> CueReadings:
        """The lumps were made for focal lengths that are `zoom` times those of the `looks`."""
        points = self.lumps.points
        photo = points.photo[:, 0]
        cameras = cameras_of(looks.overviews.crops, looks.cameras)
        pixels = SOLID_STEP * points.pixel + (SOLID_STEP - 1) * (0.5 + 0.5j)
        solids = looks.overviews.cues.sample(photo, pixels, SOLID_STEP)
        side = (cameras.side_over_focal() / zoom)[photo, None]
        rays = cameras.rays(photo, pixels) / zoom[photo, None]
        return CueReadings(rays, side * solids.depth, side * solids.log_thickness.exp(), solids.solid)

    def moved(self, then: CueReadings, now: CueReadings) -> "LumpEvidence":
        """Move the lumps' points as the cues have changed."""
        points = self.lumps.points
        depth = points.front[..., 2] * ((now.log_depth - then.log_depth) * ~points.measured).exp()
        front = lift(now.rays) * depth[..., None]
        log_thickness = torch.log(points.back[..., 2] / points.front[..., 2]) + now.log_thickness - then.log_thickness
        points = points._replace(front=front, back=front * log_thickness.exp()[..., None])
        return self._replace(lumps=self.lumps._replace(points=points))
