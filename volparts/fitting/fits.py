"""Shape and pose for every candidate of a batch: looked up in its label's ASV space, refined, and rescored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.asv import Spaces, signatures
from volparts.common.host import owners, starts, to_device
from volparts.common.tensors import cat, select
from volparts.config import Settings
from volparts.crf import Detection, FaceGraph
from volparts.crf.detections import UNHEARD_OF
from volparts.fitting.rescoring import Rivals, Weights, log_probabilities
from volparts.fitting.solver import Optima, Solver
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.vocabulary import FaceViews, Labels, Volume, Volumes, symmetry_of

DEPTH_COST = 2.0  # what depth adds to a fit's cost, as a share of the rest. The rescoring is calibrated without it


class Candidates(NamedTuple):
    """Those of all detections of a batch, run together."""

    table: Int[np.ndarray, "detections most"]  # each detection's candidates, padded with -1
    picture: Int[np.ndarray, " c"]
    faces: Int[np.ndarray, "c 3"]  # of the batch, padded with -1
    label: Int[np.ndarray, " c"]  # among those of its order
    volume: Int[np.ndarray, " c"]
    # A probability sums marginals: these, flattened, with these weights, into these of detections by volumes.
    summed: tuple[Int[np.ndarray, " m"], Float[np.ndarray, " m"], Int[np.ndarray, " m"]]

    @classmethod
    def of(cls, detections: Sequence[Sequence[Detection]], graphs: Sequence[FaceGraph], labels: Labels) -> "Candidates":
        """From the detections and the graph of each picture."""
        pictures, flat = owners(detections), [detection for found in detections for detection in found]
        orders, numbers = np.concatenate([graph.orders() for graph in graphs]), labels.volume_numbers
        first_groups, first_faces = (
            starts([graph.circuit.kept for graph in graphs]),
            starts([graph.shared for graph in graphs]),
        )
        faces = np.concatenate([graph.faces() + first for graph, first in zip(graphs, first_faces, strict=False)])
        faces[np.arange(3) >= orders[:, None]] = -1

        def joined(lists: list[np.ndarray]) -> tuple[np.ndarray, ...]:
            owner, (group, label) = owners(lists), np.concatenate(lists).T
            group = group + first_groups[pictures[owner]]
            return owner, group, label, numbers[orders[group] - 1, label]

        owner, group, label, volume = joined([detection.summed for detection in flat])
        summed = (
            group * numbers.shape[1] + label,
            np.concatenate([detection.weights for detection in flat]),
            owner * len(labels.vocabulary) + volume,
        )
        owner, group, label, volume = joined([detection.candidates for detection in flat])
        counts = np.bincount(owner)[:, None]
        table = np.where(np.arange(counts.max()) < counts, counts.cumsum(0) - counts + np.arange(counts.max()), -1)
        return cls(table, pictures[owner], faces[group], label, volume, summed)

    def groups(self) -> tuple[Int[np.ndarray, "t 3"], Int[np.ndarray, " c"]]:
        """The different groups of faces, and each candidate's among them. Rivals usually share one."""
        return np.unique(self.faces, axis=0, return_inverse=True)

    def probabilities(self, marginals: Float[Tensor, "groups labels"], volumes: int) -> Float[Tensor, " c"]:
        """The CRF's, of each candidate's volume in its detection."""
        index, weights, slot = (to_device(array, marginals.device) for array in self.summed)
        totals = (
            marginals.new_zeros(len(self.table) * volumes)
            .index_add(0, slot, marginals.flatten()[index] * weights)
            .view(-1, volumes)
        )
        place = to_device([(self.table >= 0).nonzero()[0], self.volume], marginals.device)
        return (totals / totals.sum(1, keepdim=True).clamp_min(1))[place[0], place[1]].clamp_min(UNHEARD_OF)


class Fits(NamedTuple):
    """One for each candidate."""

    primitives: Primitives  # each at depth 1
    surfaces: Int[Tensor, "c 3"]  # that its faces are
    volumes: Volumes
    targets: Targets
    cost: Float[Tensor, " c"]
    features: Float[Tensor, "detections most 9"]  # for rescoring
    probability: Float[Tensor, "detections most"]  # after it
    optima: Optima | None  # as the solver left them, with no graph


def fit_candidates(
    candidates: Candidates,
    probability: Float[Tensor, " c"],
    views: FaceViews,
    targets: Targets,
    guessed: Bool[Tensor, " pictures"],
    labels: Labels,
    spaces: Sequence[Spaces],
    weights: Weights,
    settings: Settings,
    earlier: Optima | None = None,
) -> Fits:
    """`probability` is the CRF's, `views` are those of all faces, and `targets` those of `candidates.groups()`."""
    device, steps = probability.device, settings.refinement_steps
    volumes = Volumes(tuple(labels.vocabulary.values()), to_device(candidates.volume, device))
    group = to_device(candidates.groups()[1], device)
    targets, optima = select(targets, group), None
    if steps:
        solver = Solver(volumes, earlier.targets if earlier else targets, settings.fitting)
        upright = volumes.table(_upright_axes) & (probability[:, None] > 0.5)
        with torch.no_grad():  # an optimum does not depend on its start
            solution = optima = earlier or solver.solve(*_look_up(candidates, views, spaces, settings), upright, steps)
        if earlier or targets.needs_gradients:
            solution = solver.follow(optima, targets)
    else:
        nearest, surfaces = select(_look_up(candidates, views, spaces, settings), np.s_[:, 0])
        solution = Optima(nearest, surfaces, torch.zeros_like(probability), torch.zeros_like(nearest.rotation), targets)

    table = to_device(candidates.table, device)
    coverage = targets.depth_coverage()
    columns = (
        probability,
        solution.cost / (1 if coverage is None else 1 + DEPTH_COST * coverage),
        targets.area,
        targets.occluded.float().mean(1),
        group,
        guessed[targets.picture],
    )
    rivals = Rivals(table >= 0, *select(columns, torch.where(table >= 0, table, table[:, :1])))
    features = rivals.features()
    final = log_probabilities(features, rivals.valid, to_device(weights if steps else Weights(), device))
    return Fits(
        solution.primitives.scaled(1 / solution.primitives.translation[:, 2]),
        solution.surfaces,
        volumes,
        targets,
        solution.cost,
        features,
        final[:, :-1].exp(),
        optima,
    )


def _look_up(
    candidates: Candidates, views: FaceViews, spaces: Sequence[Spaces], settings: Settings
) -> tuple[Primitives, Int[Tensor, "c starts 3"]]:
    """Each candidate's nearest entries, and the surface that each of its faces is in them."""
    orders, device, found = (candidates.faces >= 0).sum(1), views.normals.device, []
    for order in np.unique(orders).tolist():
        faces, labels = (
            to_device(array[orders == order], device) for array in (candidates.faces[:, :order], candidates.label)
        )
        primitives, surfaces = spaces[order - 1].look_up(
            labels, signatures(select(views, faces), settings.T), settings.fitting.starts
        )
        found.append((primitives, functional.pad(surfaces, (0, 3 - order))))
    return select(cat(found), to_device(orders.argsort(stable=True).argsort(), device))


def _upright_axes(volume: Volume) -> Bool[Tensor, " 3"]:
    """Those of which one is vertical when the volume stands on the ground."""
    return torch.tensor([not symmetry_of(volume).axial] * 2 + [True]) & (not volume.rounded and not volume.bend[1])
