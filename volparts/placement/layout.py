"""Laying out each photo's scene: its parts, its ground and its lens, fitted together under tested hypotheses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.common.tensors import cat, to_numpy
from volparts.config import Settings
from volparts.fitting.levenberg_marquardt import minimise
from volparts.fitting.steps import FOCAL, ROTATION
from volparts.geometry import Primitives, look_at
from volparts.parts import Ground
from volparts.placement.evidence import FaceEvidence, GroundEvidence
from volparts.placement.problem import DAMPING, Evidence, Nodes, SceneProblem, State
from volparts.placement.proposals import Roles, choose_hypotheses
from volparts.placement.survey import Survey
from volparts.placement.table import PartTable
from volparts.vocabulary import Volume, Volumes

LOOSE = 0.3  # the spread of an object's log distance from which it has no place at its scene's scale


class Layout(NamedTuple):
    """Its nodes come in groups: `ground` first, and then any of `kept`, `named` and `approximate`."""

    groups: dict[str, Nodes]
    state: State
    focal_spreads: Float[np.ndarray, " photos"]
    placed: Bool[np.ndarray, " nodes"]  # else the scale of its object is arbitrary
    problem: SceneProblem | None = None  # of which the state is the optimum

    @classmethod
    def of_grounds(cls, surveys: Sequence[Survey], vocabulary: tuple[Volume, ...], device: torch.device) -> "Layout":
        """Begin with a ground for every photo. Where none is in view, nothing refers to it."""
        up = to_device([survey.horizon.up for survey in surveys], device)
        spreads = np.array([survey.horizon.up_spread for survey in surveys])
        zeros = up.new_zeros(len(up))
        planes = Primitives(
            size=torch.ones_like(up),
            taper=zeros,
            bend=zeros,
            rotation=_with_z_along(up),
            translation=to_device([survey.middle_of_ground() for survey in surveys], device),
        )
        table = PartTable(planes, Volumes(vocabulary, zeros.long()), np.arange(len(up)), np.zeros(len(up), int))
        free = np.zeros((len(up), FOCAL), bool)
        free[:, ROTATION] = spreads[:, None] > 0
        grounds = Nodes(table, GroundEvidence(up, to_device(spreads.clip(1e-4), device)), free)
        focal_spreads = np.array([survey.focal_spread for survey in surveys])
        return cls({"ground": grounds}, State(planes, zeros, zeros), focal_spreads, np.ones(len(up), bool))

    @property
    def table(self) -> PartTable:
        """The table of all nodes, in the units of their surveys."""
        table = PartTable.cat([group.table for group in self.groups.values()])
        return table._replace(primitives=self.state.primitives)

    def rows(self, *names: str) -> Int[np.ndarray, " n"]:
        """Find the nodes of some groups."""
        wanted = [np.full(len(group.table.photo), name in names) for name, group in self.groups.items()]
        return np.flatnonzero(np.concatenate(wanted))

    def added(self, name: str, table: PartTable | None, evidence: Evidence | None) -> "Layout":
        """Add a group of parts, each with the shift that its object has so far. Without evidence, they stay put."""
        if table is None:
            return self
        groups = self.groups | {name: Nodes(table, evidence, np.full((1, FOCAL), evidence is not None))}
        first_of_object = PartTable.cat([group.table for group in groups.values()]).first_of_object()
        shifts = functional.pad(self.state.log_shift, (0, len(table.photo)))[to_device(first_of_object, table.device)]
        state = State(cat([self.state.primitives, table.primitives]), shifts, self.state.log_zoom)
        return self._replace(groups=groups, state=state, placed=np.r_[self.placed, np.ones(len(table.photo), bool)])

    @torch.no_grad()
    def solved(self, surveys: Sequence[Survey], settings: Settings) -> "Layout":
        """Choose hypotheses for the nodes as they stand, and take the solver's steps."""
        table = self.table
        moving = self.rows("named", "approximate")
        if not (len(moving) and settings.scene_steps and settings.refinement_steps):
            return self
        is_filled = np.isin(np.arange(len(surveys)), table.photo[self.rows("approximate")])
        objects = zip(table.photo, table.object, strict=True)
        shift_spreads = np.array([surveys[photo].shift_spread(number) for photo, number in objects])
        # An approximate part is fitted to points, which hold for one focal length.
        prior_focal_spreads = np.array([survey.focal_spread for survey in surveys]) * ~is_filled
        problem = SceneProblem([*self.groups.values()], shift_spreads, prior_focal_spreads)
        nodes = np.arange(len(table.photo))
        has_named = np.isin(np.arange(len(surveys)), table.photo[self.rows("named")])
        is_ground = nodes < len(surveys)
        was_solved = self.problem is not None
        roles = Roles(
            is_part=~is_ground,
            is_named=np.isin(nodes, self.rows("named")),
            moves=np.isin(nodes, moving),
            is_settled=is_ground & has_named[table.photo] & was_solved,
            foot_shown=self._feet_shown(),
            has_ground=np.array([survey.horizon.height is not None for survey in surveys]),
            depth_known=surveys[0].sees_depth,
        )
        problem.hypotheses = choose_hypotheses(problem, self.state, roles, settings.placement)
        steps = (settings.scene_steps + 1) // 2  # half before the filling, and half after it
        state, model = minimise(problem, self.state, steps, DAMPING)
        if is_filled.any():  # approximate parts have had no steps together yet, and may have far to go
            further, _ = minimise(problem, state, steps, DAMPING)
            state = problem.choose(to_device(is_filled, table.device), further, state)
        focal_spreads, distance_spreads = to_numpy(problem.spreads(model))
        by_cue_alone = np.array([survey.sees_depth and not survey.in_metres for survey in surveys])
        return self._replace(
            state=state,
            focal_spreads=np.where(has_named & ~is_filled, focal_spreads, self.focal_spreads),
            placed=by_cue_alone[table.photo] | (distance_spreads < LOOSE),
            problem=problem,
        )

    def _feet_shown(self) -> Float[Tensor, " nodes"]:
        shown = torch.zeros_like(self.state.log_shift)
        if (named := self.groups.get("named")) and isinstance(named.evidence, FaceEvidence):
            up = self.planes()[to_device(named.table.photo, shown.device), :3]
            shown[to_device(self.rows("named"), shown.device)] = named.evidence.feet_shown(up)
        return shown

    def planes(self) -> Float[Tensor, "photos 4"]:
        """Return each ground's normal, and the camera's height over it."""
        photos = len(self.focal_spreads)
        grounds = self.state.shifted
        up = grounds.rotation[:photos, :, 2]
        return torch.cat([up, -(up * grounds.translation[:photos]).sum(1, keepdim=True)], 1)

    def revised(self, surveys: Sequence[Survey]) -> list[Survey]:
        """Return the surveys as the lens and the ground now are."""
        table = self.table
        planes, log_shifts, log_zooms = to_numpy((self.planes(), self.state.log_shift, self.state.log_zoom))
        revised = []
        for photo, survey in enumerate(surveys):
            own = table.photo == photo
            shifts = dict(zip(table.object[own].tolist(), np.exp(log_shifts[own]).tolist(), strict=True))
            ground = Ground(planes[photo, :3].astype(float), float(planes[photo, 3]))
            revised.append(survey.zoomed(float(np.exp(log_zooms[photo]))).standing_on(ground, shifts))
        return revised


def _with_z_along(up: Float[Tensor, "n 3"]) -> Float[Tensor, "n 3 3"]:
    """Make rotations with these z axes. `look_at` fails only straight backwards, where up may well point."""
    backwards = up[:, 2:] < 0
    turned = look_at(torch.where(backwards, -up, up))
    return torch.where(backwards[..., None], turned * to_device([1.0, -1, -1], up.device), turned)
