"""Choosing a scene's hypotheses: propose them freely, and keep those that the evidence allows.

A hypothesis is allowed if it misses by little more than the evidence leaves uncertain. To first order, that is the
same as adding it, solving again, and finding that the cost of the evidence has barely risen.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import select, to_numpy
from volparts.config.settings import Placement
from volparts.geometry import Primitives
from volparts.placement.hypotheses import Constraints, Contact, LikeSizes, Resting, RightAngles, SharedAxis, skin
from volparts.placement.problem import SceneProblem, State
from volparts.placement.table import PartTable
from volparts.vocabulary import Volume

Pairs = Int[np.ndarray, "r 2"]
ASKEW = 0.6  # radians from parallel or perpendicular, beyond which two axes are meant to be oblique
FOOT = 0.08  # of an object's extent: how far above its lowest point another of its feet may seem to end
OVERHANG = 0.25  # of its diagonal: how far a foot's middle may lie beside its support
GRAZING = 0.05  # radians below the horizon, from which sliding a foot along its ray changes its height
DISTINCT = 0.25  # the log ratio of two sides of a round volume, from which they can be told apart
NEARBY = 0.3  # the gap in diagonals within which two parts may run into each other, or meet squarely


class Roles(NamedTuple):
    """What each node is. A photo's ground is the node that has its number."""

    is_part: Bool[np.ndarray, " nodes"]
    is_named: Bool[np.ndarray, " nodes"]  # its shape is a claim, so its axes and sizes mean something
    moves: Bool[np.ndarray, " nodes"]
    is_settled: Bool[np.ndarray, " nodes"]  # as a ground is, once the parts that stand on it have agreed
    foot_shown: Float[Tensor, " nodes"]  # from -1, if something hides it, to 1; 0 if that is not known
    has_ground: Bool[np.ndarray, " photos"]
    depth_known: bool  # else only their contact says how far apart an object's parts lie


class Proposal(NamedTuple):
    hypotheses: Constraints
    plausible: Bool[Tensor, " r"] | None = None
    slack: Float[np.ndarray, " r"] | float = 1.0  # tolerances by which it may miss, however sure the evidence is
    preference: Float[Tensor, " r"] | None = None  # among rivals that the evidence allows, from -1 to 1


def choose_hypotheses(problem: SceneProblem, state: State, roles: Roles, settings: Placement) -> list[Constraints]:
    scene = _Scene(problem.table._replace(primitives=state.shifted), roles, settings)
    proposals = {
        "joint": scene.joints(),
        "apart": scene.apart(),
        "resting": scene.resting(),
        "above the ground": scene.above_the_ground(),
        "level": scene.level(),
        "square": scene.square(),
        "shared axis": scene.shared_axes(),
        "like sizes": scene.like_sizes(),
    }
    tried = {kind: proposal for kind, proposal in proposals.items() if proposal}
    if not tried:
        return []
    belief = problem.belief(state, roles.is_settled)

    def strain(proposal: Proposal) -> Float[Tensor, " r"]:
        """It is below 1 for a hypothesis that is allowed."""
        misses, spreads = problem.misses_and_spreads(proposal.hypotheses, state, belief)
        slack = to_device(np.reshape(proposal.slack, (-1, 1)), misses.device)
        strains = (misses / torch.hypot(slack, settings.doubt * spreads)).amax(1)
        return strains if proposal.plausible is None else strains.masked_fill(~proposal.plausible, torch.inf)

    chosen = []
    judged = to_numpy([(strain(proposal), proposal.preference) for proposal in tried.values()])
    for kind, (strains, preference) in zip(tried, judged, strict=True):
        hypotheses = tried[kind].hypotheses
        rows = np.argsort(strains if preference is None else strains - preference, stable=True)
        rows = rows[strains[rows] < 1]
        if kind == "joint":
            rows = rows[_spanning(hypotheses.pairs[rows], len(scene.objects))]
        elif kind == "resting":
            rows = rows[_on_first_support(scene.objects[hypotheses.pairs[rows]])]
        if len(rows):
            chosen.append(hypotheses.take(rows, scene.device))
    return chosen


def _spanning(pairs: Pairs, nodes: int) -> Bool[np.ndarray, " r"]:
    """Mark the pairs that join what no earlier ones have joined."""
    joined = DisjointSet(range(nodes))
    return np.array([joined.merge(*pair) for pair in pairs.tolist()], bool)


def _on_first_support(objects: Pairs) -> Bool[np.ndarray, " r"]:
    """Mark the pairs of an object and its support in which that is the first support listed for it."""
    _, firsts, numbers = np.unique(objects[:, 0], return_index=True, return_inverse=True)
    return objects[:, 1] == objects[firsts[numbers], 1]


class _Scene:
    """The nodes as they stand now. Each public method proposes one kind of hypothesis."""

    def __init__(self, nodes: PartTable, roles: Roles, settings: Placement) -> None:
        self.nodes = nodes
        self.roles = roles
        self.settings = settings
        self.device = nodes.device
        self.objects = nodes.first_of_object()
        self.grounded = roles.is_part & roles.has_ground[nodes.photo]
        self.skins = nodes.volumes.table(skin) * to_device(roles.is_part, self.device)[:, None, None]
        self.surfaces = nodes.volumes.table(Volume.surface)
        self.up = nodes.primitives.rotation[to_device(nodes.photo, self.device), :, 2]
        heights = (nodes.primitives.place(self.skins) @ self.up[..., None])[..., 0]
        self.levels = torch.stack(tuple(heights.aminmax(dim=1)), 1)  # of each node's bottom and top, over the camera
        self.centres, self.sizes, self.volume, self.host_levels = to_numpy(
            (nodes.primitives.translation, nodes.primitives.size, nodes.volumes.number, self.levels)
        )

    def joints(self) -> Proposal | None:
        """An object's parts touch. An approximate part's shape is loose, so it may have far to reach."""
        pairs, _ = self._neighbours
        pairs = pairs[self._of_one_object(pairs)]
        slack = np.where(self.roles.is_named[pairs].all(1), 2, self.settings.loose_joint)
        hypotheses = self._contacts(pairs, True, self.settings.joint_weight)
        return hypotheses and Proposal(hypotheses, slack=slack)

    def apart(self) -> Proposal | None:
        """Objects do not pass through each other."""
        pairs, gaps = self._neighbours
        pairs = pairs[(gaps < NEARBY) & ~(self._of_one_object(pairs) & self.roles.depth_known)]
        if not self.roles.depth_known:  # all then begin at one distance, and must first find their places on the ground
            photo = self.nodes.photo[pairs[:, 0]]
            pairs = pairs[self.roles.is_settled[photo] | ~self.roles.has_ground[photo]]
        hypotheses = self._contacts(pairs, False, self.settings.apart_weight)
        return hypotheses and Proposal(hypotheses, slack=2)

    def resting(self) -> Proposal | None:
        """An object's feet stand on the ground, or on top of another object."""
        lowest = np.full(len(self.objects), np.inf)
        extents = np.zeros(len(self.objects))
        np.minimum.at(lowest, self.objects, self.host_levels[:, 0])
        np.maximum.at(extents, self.objects, np.linalg.norm(self.sizes, axis=1))
        is_foot = self.grounded & (self.host_levels[:, 0] < (lowest + FOOT * extents)[self.objects])
        pairs = np.r_[self._near_in_picture, self._near_in_picture[:, ::-1]]
        pairs = np.r_[self._with_ground(is_foot), pairs[is_foot[pairs[:, 0]] & ~self._of_one_object(pairs)]]
        if not len(pairs):
            return None
        # A foot is plausible if, once it has slid along its ray to its support's level, it lies over that support.
        foot, support = self._both(pairs)
        index = to_device(pairs, self.device)
        bottom = self.levels[index[:, 0], 0]
        top = self.levels[index[:, 1], 1]
        up = self.up[index[:, 0]]
        can_slide = (bottom < -GRAZING * foot.translation[:, 2]) & (top < 0)
        centre = foot.translation * torch.where(can_slide, top / bottom, 1)[:, None]
        probe = centre + up * ((support.translation - centre) * up).sum(1, keepdim=True)
        beside = select(self.surfaces, index[:, 1]).distance(support, probe[:, None])[:, 0]
        diagonal = foot.size.norm(dim=1)
        is_part = to_device(self.roles.is_part[pairs[:, 1]], self.device)
        plausible = (~is_part | (beside < OVERHANG * diagonal)) & (
            can_slide | ((bottom - top).abs() < NEARBY * diagonal)
        )
        # A foot that shows against the top of a thing is not on the ground behind it, and a hidden one is not on it.
        preference = self.roles.foot_shown[index[:, 0]] * (is_part & (beside < 0.1 * OVERHANG * diagonal))
        return Proposal(self._resting(pairs, True), plausible, preference=preference)

    def above_the_ground(self) -> Proposal | None:
        pairs = self._with_ground(self.grounded)
        return Proposal(self._resting(pairs, False), slack=3) if len(pairs) else None

    def level(self) -> Proposal | None:
        """A part's axes are level or upright."""
        return self._right_angles(self._with_ground(self.grounded & self.roles.is_named), self.settings.level_weight)

    def square(self) -> Proposal | None:
        """Parts that meet do so squarely."""
        return self._right_angles(self._named_neighbours, self.settings.square_weight)

    def shared_axes(self) -> Proposal | None:
        pairs = np.r_[self._named_neighbours, self._named_neighbours[:, ::-1]]
        if not len(pairs):
            return None
        first, second = self._both(pairs)
        axes = self._axes[to_device(pairs[:, 1], self.device)]
        offsets = ((first.translation - second.translation)[:, None] @ second.rotation)[:, 0].abs()
        across = torch.arange(3, device=self.device) != offsets.argmax(1, keepdim=True)
        hypotheses = Constraints(SharedAxis(across), pairs, self.settings.size_tolerance, self.settings.axis_weight)
        return Proposal(hypotheses, (axes & ~across).any(1))

    def like_sizes(self) -> Proposal | None:
        candidates = self.roles.is_named & self.roles.moves
        alike = (self.objects[:, None] == self.objects) & (self.volume[:, None] == self.volume)
        pairs = np.argwhere(np.triu(alike & candidates & candidates[:, None], 1))
        hypotheses = Constraints(LikeSizes(), pairs, self.settings.size_tolerance, self.settings.like_weight)
        return Proposal(hypotheses) if len(pairs) else None

    def _contacts(self, pairs: Pairs, reaches: bool, weight: float) -> Constraints | None:
        if not len(pairs):
            return None
        return Constraints(self._contact(pairs, reaches), pairs, self.settings.gap_tolerance, weight)

    def _contact(self, pairs: Pairs, reaches: bool) -> Contact:
        first, second = to_device(pairs.T, self.device)
        return Contact(
            self.skins[first], select(self.surfaces, second), torch.full_like(first, reaches, dtype=torch.bool)
        )

    def _resting(self, pairs: Pairs, touches: bool) -> Constraints:
        index = to_device(pairs, self.device)
        up = (self.up[index[:, 1], None] @ self.nodes.primitives.rotation[index[:, 1]])[:, 0]
        claim = Resting(self.skins[index], up, torch.full_like(index[:, 0], touches, dtype=torch.bool))
        weight = self.settings.resting_weight if touches else self.settings.apart_weight
        return Constraints(claim, pairs, self.settings.gap_tolerance, weight)

    def _right_angles(self, pairs: Pairs, weight: float) -> Proposal | None:
        if not len(pairs):
            return None
        first, second = self._both(pairs)
        own_axes, other_axes = self._axes[to_device(pairs.T, self.device)]
        defined = own_axes[:, :, None] & other_axes[:, None]
        cosines = (first.rotation.mT @ second.rotation).abs()
        parallel = defined & (cosines > np.cos(ASKEW))
        perpendicular = (defined & (cosines < np.sin(ASKEW))) | (parallel.any(2, keepdim=True) & ~parallel)
        hypotheses = Constraints(RightAngles(perpendicular), pairs, self.settings.angle_tolerance, weight)
        return Proposal(hypotheses, perpendicular.flatten(1).any(1))

    def _both(self, pairs: Pairs) -> tuple[Primitives, Primitives]:
        first, second = to_device(pairs.T, self.device)
        return select(self.nodes.primitives, first), select(self.nodes.primitives, second)

    def _with_ground(self, chosen: Bool[np.ndarray, " nodes"]) -> Pairs:
        rows = np.flatnonzero(chosen & self.roles.moves)
        return np.c_[rows, self.nodes.photo[rows]]

    def _of_one_object(self, pairs: Pairs) -> Bool[np.ndarray, " r"]:
        return self.objects[pairs[:, 0]] == self.objects[pairs[:, 1]]

    @cached_property
    def _near_in_picture(self) -> Pairs:
        """The pairs of parts whose bounding circles meet. However their distances change, no others can touch."""
        depths = np.abs(self.centres[:, 2]).clip(1e-9)
        places = (self.centres[:, 0] + 1j * self.centres[:, 1]) / depths
        radii = 0.6 * np.linalg.norm(self.sizes, axis=1) / depths
        found = [np.zeros((0, 2), int)]
        parts = np.flatnonzero(self.roles.is_part)
        for photo in np.flatnonzero(np.bincount(self.nodes.photo[parts]) > 1):
            rows = parts[self.nodes.photo[parts] == photo]
            near = np.abs(places[rows, None] - places[rows]) < radii[rows, None] + radii[rows]
            found.append(rows[np.argwhere(np.triu(near, 1))])
        pairs = np.concatenate(found)
        return pairs[self.roles.moves[pairs].any(1)]

    @cached_property
    def _neighbours(self) -> tuple[Pairs, Float[np.ndarray, " r"]]:
        """The pairs that are near in the picture, and their gaps.

        The part whose skin comes nearer to the other is the first of each.
        """
        if not len(pairs := self._near_in_picture):
            return pairs, np.zeros(0)
        both_ways = np.r_[pairs, pairs[:, ::-1]]
        gaps = self._contact(both_ways, True).gaps(*select(self._both(both_ways), np.s_[:, None]))
        there, back = to_numpy(gaps).reshape(2, -1)
        return np.where((there < back)[:, None], pairs, pairs[:, ::-1]), np.minimum(there, back)

    @cached_property
    def _named_neighbours(self) -> Pairs:
        pairs, gaps = self._neighbours
        close = (gaps < NEARBY) | (not self.roles.depth_known)
        return pairs[close & self._of_one_object(pairs) & self.roles.is_named[pairs].all(1)]

    @cached_property
    def _axes(self) -> Bool[Tensor, "nodes 3"]:
        """The axes whose directions each node's shape fixes."""
        always, if_distinct = self.nodes.volumes.table(_fixed_axes).unbind(1)
        logs = self.nodes.primitives.size.log()
        distinct = ((logs[:, :, None] - logs[:, None]).abs() > DISTINCT).sum(2) == 2
        is_part = to_device(self.roles.is_part[:, None], self.device)
        return torch.where(is_part, always | (if_distinct & distinct), torch.arange(3, device=self.device) == 2)


def _fixed_axes(volume: Volume) -> Bool[Tensor, "2 3"]:
    """Mark the axes that a volume's shape always fixes, and then those that it fixes if its sides differ."""
    if volume.bend[1]:
        return torch.tensor([[False, True, False], [False] * 3])
    if volume.rounded:
        return torch.tensor([[False] * 3, [True] * 3])
    return torch.tensor([[volume.square, volume.square, True], [False] * 3])
