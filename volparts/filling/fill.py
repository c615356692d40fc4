"""Filling what the named parts leave unexplained, with as few volumes of the vocabulary as will do.

The unexplained samples are merged into a tree of lumps. Each lump is costed as one part, and the cheapest cut of the
tree is taken, where each part also has a price. The samples are then reassigned, the parts that no longer pay are
dropped, and the rest are fitted again. Each step takes the whole batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.common.host import in_threads, starts, to_device
from volparts.common.tensors import select, to_numpy
from volparts.config.settings import Filling
from volparts.filling.evidence import LumpEvidence
from volparts.filling.points import EmptySpace, Points, Samples
from volparts.filling.residuals import EVIDENCE, LumpProblem, Lumps, point_misses
from volparts.filling.starts import bounding_boxes, poses_of, put_into
from volparts.filling.tree import Forest, grow_forest
from volparts.fitting.levenberg_marquardt import minimise
from volparts.geometry import Primitives
from volparts.placement.layout import Layout
from volparts.placement.ranking import Ranking
from volparts.placement.survey import Survey
from volparts.placement.table import PartTable
from volparts.vocabulary import Volume, Volumes

SAMPLED = 48  # of a lump's points, to which its part is fitted
FEWEST_PIXELS = 12  # of the survey's maps, that are worth a part
UNEXPLAINED = 2.5  # the cost of a sample that no part explains; one that a part misses by 3 tolerances costs as much
NEAR = 1.5  # tolerances within which a named part explains a sample
ON_FACE = 5.0  # the same for a sensor's reading on its faces. There the cue, which is rougher than the part, has no say
ELABORATE = 1.12  # a taper or a bend must lower the cost by this factor
DAMPING = 3.0


class Filled(NamedTuple):
    """The approximate parts of a batch, in each photo the largest first. They are None if there are none."""

    unexplained: Float[np.ndarray, " photos"]  # the share of the wanted pixels
    parts: PartTable | None = None
    evidence: LumpEvidence | None = None
    cost: Float[Tensor, " n"] | None = None


def fill(
    layout: Layout,
    surveys: Sequence[Survey],
    ranking: Ranking | None,
    vocabulary: tuple[Volume, ...],
    settings: Filling,
    adds_parts: bool,
) -> Filled:
    """Find what a layout's parts leave unexplained, and if it `adds_parts`, explain that."""
    if not surveys[0].sees_depth:
        return Filled(np.zeros(len(surveys)))
    faces = [np.zeros_like(survey.measured) for survey in surveys]
    if ranking:
        for photo, area in zip(ranking.photo[ranking.reported], ranking.areas, strict=True):
            faces[photo] |= area
    table = layout.table
    placed = table.take(rows) if len(rows := layout.rows("kept", "named")) else None
    return Filler(surveys, vocabulary, settings, table.device).fill(placed, faces, adds_parts)


class Filler:
    def __init__(
        self, surveys: Sequence[Survey], vocabulary: tuple[Volume, ...], settings: Filling, device: torch.device
    ) -> None:
        self.surveys = surveys
        self.vocabulary = vocabulary
        self.settings = settings
        self.device = device
        self.up = to_device([survey.horizon.up for survey in surveys], device)
        self.samples = in_threads(Samples.of, surveys, [settings] * len(surveys))
        self.firsts = starts([samples.rows for samples in self.samples])
        self.points = Points.of(self.samples, surveys, self.device)
        self.sample_areas = np.array(
            [
                samples.pixels_each / survey.camera.K[0, 0] / survey.camera.K[1, 1]
                for samples, survey in zip(self.samples, surveys, strict=True)
            ]
        )
        self.prices = [*map(self._prices, self.samples)]

    @torch.no_grad()
    def fill(self, named: PartTable | None, faces: Sequence[Bool[np.ndarray, "h w"]], adds_parts: bool) -> Filled:
        """Explain what the named parts leave. `faces` shows where each photo's `named` parts were found."""
        left = self._left_by(named, faces)
        nothing = Filled(self._shares(left))
        photos = [photo for photo, samples in enumerate(left) if adds_parts and self._is_worth_a_part(photo, samples)]
        if not photos:
            return nothing
        self.space = EmptySpace.of(self.surveys, self.device)
        if (parts := self._propose(photos, left)) is None:
            return nothing
        for steps in (self.settings.steps, 0):  # the scene's problem takes the steps of the second round
            kept, members, remaining = self._assign(parts, left)
            if not len(kept):
                return nothing
            parts = parts.take(kept)
            lumps = self._lumps(members, parts.photo)._replace(size=parts.primitives.size)
            problem = LumpProblem(parts.volumes, lumps, self.space, self.settings)
            if steps:
                parts = parts._replace(primitives=minimise(problem, parts.primitives, steps, DAMPING)[0])
        return Filled(self._shares(remaining), parts, LumpEvidence(problem, lumps), problem.cost(parts.primitives))

    def _prices(self, samples: Samples) -> Float[np.ndarray, " objects"]:
        """Return what one more part costs in each object, in the units of the samples' costs."""
        counts = np.bincount(samples.object, minlength=1)
        least = max(FEWEST_PIXELS / samples.pixels_each, self.settings.photo_price * len(samples.object))
        return UNEXPLAINED * np.maximum(self.settings.price * counts, least)

    def _is_worth_a_part(self, photo: int, left: Bool[np.ndarray, " n"]) -> bool:
        prices = self.prices[photo]
        return bool((UNEXPLAINED * np.bincount(self.samples[photo].object[left], minlength=len(prices)) > prices).any())

    def _shares(self, left: Sequence[Bool[np.ndarray, " n"]]) -> Float[np.ndarray, " photos"]:
        return np.array([samples.sum() / max(len(samples), 1) for samples in left])

    def _points_of(self, photo: Int[np.ndarray, " t"]) -> Points:
        """For each part, return all points of its photo. The last is repeated as padding."""
        first = self.firsts[photo, None]
        end = self.firsts[photo + 1, None]
        return select(self.points, to_device(np.minimum(first + np.arange((end - first).max()), end - 1), self.device))

    def _left_by(
        self, named: PartTable | None, faces: Sequence[Bool[np.ndarray, "h w"]]
    ) -> list[Bool[np.ndarray, " n"]]:
        """For each photo, mark the samples that no named part explains."""
        if named is None or not self.firsts[-1]:
            return [np.ones(len(samples.rows), bool) for samples in self.samples]
        points = self._points_of(named.photo)
        misses = to_numpy(
            named.volumes.table(Volume.surface).distance(named.primitives, points.front) / points.tolerance
        )
        left = []
        for photo, (samples, survey) in enumerate(zip(self.samples, self.surveys, strict=True)):
            rows = np.flatnonzero(named.photo == photo)
            own = named.object[rows, None] == samples.object
            # A part explains all of its own object that lies within it, but not what a hollow one holds.
            distances = misses[rows, : len(samples.rows)]
            nearest = np.where(own, distances, np.abs(distances)).min(0, initial=np.inf)
            # The mask of the solids spills over a part's outline by a pixel or two.
            on_faces = cv2.dilate(faces[photo].view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
            reach = np.where(on_faces, np.where(survey.measured, ON_FACE, np.inf), NEAR)
            left.append(nearest > np.where(own.any(0), reach[samples.rows, samples.columns], NEAR))
        return left

    def _lumps(self, members: Sequence[Int[np.ndarray, " m"]], photo: Int[np.ndarray, " t"]) -> Lumps:
        """Make lumps of the samples that belong to each, numbered within its photo."""
        index = np.array([np.resize(samples, SAMPLED) for samples in members]) + self.firsts[photo, None]
        up = self.up[to_device(photo, self.device)]
        areas = np.array([len(samples) for samples in members]) * self.sample_areas[photo]
        points = select(self.points, to_device(index, self.device))
        return Lumps(points, to_device(areas, self.device), up, size=torch.ones_like(up))

    def _propose(self, photos: list[int], left: Sequence[Bool[np.ndarray, " n"]]) -> PartTable | None:
        """Make a part for each lump in the cheapest cut of each photo's trees."""

        def grow(photo: int) -> Forest:
            return grow_forest(self.samples[photo], left[photo])

        forests = in_threads(grow, photos)
        forest = Forest.cat(forests)
        photo = np.repeat(photos, [len(own.members) for own in forests])
        counts = np.array([len(members) for members in forest.members])
        prices = np.concatenate([self.prices[n][own.object] for n, own in zip(photos, forests, strict=True)])

        def lumps_of(nodes: Int[np.ndarray, " t"]) -> Lumps:
            return self._lumps([forest.members[node] for node in nodes], photo[nodes])

        def cut(nodes: Int[np.ndarray, " t"], fit_costs: Float[Tensor, " t"]) -> Int[np.ndarray, " k"]:
            """Choose those of the `nodes` that get a part."""
            as_part = np.full(len(counts), np.inf)
            as_part[nodes] = counts[nodes] * to_numpy(fit_costs) / EVIDENCE + prices[nodes]
            chosen = forest.best_cut(np.minimum(as_part, UNEXPLAINED * counts))
            return chosen[as_part[chosen] < UNEXPLAINED * counts[chosen]]

        nodes = np.flatnonzero(UNEXPLAINED * counts > prices)
        guesses = self._try_poses(lumps_of(nodes), np.flatnonzero(poses_of(self.vocabulary).plain))[2].amin(1)
        # A first guess suits a small lump better than a large one, so the parents get a fit and a second chance.
        nodes = forest.with_parents(cut(nodes, self.settings.unfitted * guesses))
        if not len(nodes):
            return None
        primitives, volumes, costs = self._fit_best_volume(lumps_of(nodes))
        chosen = np.searchsorted(nodes, cut(nodes, costs))
        return PartTable(primitives, volumes, photo[nodes], forest.object[nodes]).take(chosen) if len(chosen) else None

    def _try_poses(
        self, lumps: Lumps, numbers: Int[np.ndarray, " s"]
    ) -> tuple[Primitives, Volumes, Float[Tensor, "t s"]]:
        """Return each of some poses in the box of each lump, run together, and its cost."""
        poses = poses_of(self.vocabulary)
        count = len(lumps.up)
        rows = to_device(np.arange(count).repeat(len(numbers)), self.device)
        volumes = Volumes(self.vocabulary, to_device(np.tile(poses.volume[numbers], count), self.device))
        turns = to_device(np.tile(poses.turn[numbers], (count, 1, 1)), self.device)
        primitives = put_into(select(bounding_boxes(lumps.points, lumps.up), rows), volumes, turns)
        problem = LumpProblem(volumes, select(lumps, rows)._replace(size=primitives.size), self.space, self.settings)
        return primitives, volumes, problem.cost(primitives).view(count, -1)

    def _fit_best_volume(self, lumps: Lumps) -> tuple[Primitives, Volumes, Float[Tensor, " t"]]:
        """Refine the most promising poses of each lump, and keep the best."""
        poses = poses_of(self.vocabulary)
        primitives, volumes, costs = self._try_poses(lumps, np.arange(len(poses.volume)))
        penalties = to_device(np.where(poses.plain, 1, ELABORATE), self.device)
        tried = (costs * penalties).topk(min(self.settings.starts, len(penalties)), largest=False).indices
        rows = torch.arange(len(costs), device=self.device)
        primitives, volumes = select((primitives, volumes), (rows[:, None] * len(penalties) + tried).flatten())
        lumps = select(lumps, rows.repeat_interleave(tried.shape[1]))._replace(size=primitives.size)
        problem = LumpProblem(volumes, lumps, self.space, self.settings)
        primitives, model = minimise(problem, primitives, self.settings.steps, DAMPING)
        best = rows * tried.shape[1] + (model.cost.view_as(tried) * penalties[tried]).argmin(1)
        return select((primitives, volumes, model.cost), best)

    def _assign(
        self, parts: PartTable, left: Sequence[Bool[np.ndarray, " n"]]
    ) -> tuple[Int[np.ndarray, " k"], list[Int[np.ndarray, " m"]], list[Bool[np.ndarray, " n"]]]:
        """Return the parts that pay their price, largest first, the samples of each, and those left over."""
        front, back = point_misses(parts.primitives, parts.volumes.table(Volume.surface), self._points_of(parts.photo))
        all_costs = to_numpy(front.square().log1p() + self.settings.back_weight * back.square().log1p())
        kept = []
        members = []
        remaining = list(left)
        for photo in np.unique(parts.photo).tolist():
            rows = np.flatnonzero(parts.photo == photo)
            samples = self.samples[photo]
            open_to = left[photo] & (samples.object == parts.object[rows, None])
            costs = np.where(open_to, all_costs[rows, : len(samples.rows)], np.inf)
            paying = _paying(costs, self.prices[photo][parts.object[rows]])
            paying = paying[np.argsort(-(costs[paying] < UNEXPLAINED).sum(1), stable=True)]
            rows = rows[paying]
            costs = costs[paying]
            least = costs.min(0, initial=np.inf)
            kept += rows.tolist()
            # A sample that is missed by a little still pulls at its nearest part.
            members += [np.flatnonzero((own == least) & (own < 2 * UNEXPLAINED)) for own in costs]
            remaining[photo] = left[photo] & (least > UNEXPLAINED)
        return np.array(kept, int), members, remaining


def _paying(costs: Float[np.ndarray, "parts samples"], prices: Float[np.ndarray, " parts"]) -> Int[np.ndarray, " k"]:
    """Drop the part that the others would miss least, for as long as one saves less than its price."""
    alive = np.arange(len(costs))
    while len(alive):
        rivals = np.r_[costs[alive], np.full((1, costs.shape[1]), UNEXPLAINED, costs.dtype)]
        winner = rivals.argmin(0)
        best = rivals.min(0)
        rivals[winner, np.arange(len(winner))] = UNEXPLAINED
        surplus = np.bincount(winner, rivals.min(0) - best, len(rivals))[:-1] - prices[alive]
        if surplus.min() > 0:
            break
        alive = np.delete(alive, surplus.argmin())
    return alive
