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
from volparts.crf.detections import LEAST_PROBABILITY
from volparts.fitting.problem import Optima, refine
from volparts.fitting.rescoring import Rivals, Weights, log_probabilities
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.vocabulary import FaceViews, Labels, Volumes

DEPTH_COST = 2.0  # what depth adds to a fit's cost, as a share of the rest. The rescoring is calibrated without it


class Candidates(NamedTuple):
    """Those of all detections of a batch, run together."""

    table: Int[np.ndarray, "detections most"]  # each detection's candidates, padded with -1
    picture: Int[np.ndarray, " c"]
    faces: Int[np.ndarray, "c 3"]  # of the batch, padded with -1
    label: Int[np.ndarray, " c"]  # among those of its order
    volume: Int[np.ndarray, " c"]
    # A detection's probability of a volume is a weighted sum of marginals. These list the terms of all such sums.
    term_marginal: Int[np.ndarray, " m"]  # among the flattened groups by labels
    term_weight: Float[np.ndarray, " m"]
    term_total: Int[np.ndarray, " m"]  # among the flattened detections by volumes

    @classmethod
    def of(cls, detections: Sequence[Sequence[Detection]], graphs: Sequence[FaceGraph], labels: Labels) -> "Candidates":
        """Gather them from the detections and the graph of each picture."""
        pictures = owners(detections)
        flat = [detection for found in detections for detection in found]
        orders = np.concatenate([graph.orders() for graph in graphs])
        numbers = labels.volume_numbers
        first_groups = starts([graph.circuit.kept for graph in graphs])
        first_faces = starts([graph.shared for graph in graphs])
        faces = np.concatenate([graph.faces() + first for graph, first in zip(graphs, first_faces, strict=False)])
        faces[np.arange(3) >= orders[:, None]] = -1

        def joined(lists: list[np.ndarray]) -> tuple[np.ndarray, ...]:
            """Run each detection's groups and labels together. Return each one's detection, group, label and volume."""
            owner = owners(lists)
            group, label = np.concatenate(lists).T
            group = group + first_groups[pictures[owner]]
            return owner, group, label, numbers[orders[group] - 1, label]

        owner, group, label, volume = joined([detection.summed for detection in flat])
        term_marginal = group * numbers.shape[1] + label
        term_weight = np.concatenate([detection.weights for detection in flat])
        term_total = owner * len(labels.vocabulary) + volume

        owner, group, label, volume = joined([detection.candidates for detection in flat])
        counts = np.bincount(owner)[:, None]
        table = np.where(np.arange(counts.max()) < counts, counts.cumsum(0) - counts + np.arange(counts.max()), -1)
        return cls(table, pictures[owner], faces[group], label, volume, term_marginal, term_weight, term_total)

    def groups(self) -> tuple[Int[np.ndarray, "t 3"], Int[np.ndarray, " c"]]:
        """Find the different groups of faces, and each candidate's among them. Rivals usually share one."""
        return np.unique(self.faces, axis=0, return_inverse=True)

    def probabilities(self, marginals: Float[Tensor, "groups labels"], volumes: int) -> Float[Tensor, " c"]:
        """Return the CRF's probability of each candidate's volume in its detection."""
        device = marginals.device
        terms = marginals.flatten()[to_device(self.term_marginal, device)] * to_device(self.term_weight, device)
        totals = marginals.new_zeros(len(self.table) * volumes)
        totals = totals.index_add(0, to_device(self.term_total, device), terms).view(-1, volumes)
        probabilities = totals / totals.sum(1, keepdim=True).clamp_min(1)
        detection, volume = to_device([(self.table >= 0).nonzero()[0], self.volume], device)
        return probabilities[detection, volume].clamp_min(LEAST_PROBABILITY)


class Fits(NamedTuple):
    """One for each candidate."""

    optima: Optima
    volumes: Volumes
    targets: Targets
    features: Float[Tensor, "detections most 9"]  # for rescoring
    probability: Float[Tensor, "detections most"]  # after it

    @property
    def primitives(self) -> Primitives:
        """The best fits, each at depth 1."""
        return self.optima.primitives.scaled(1 / self.optima.primitives.translation[:, 2])


@torch.no_grad()
def fit_candidates(
    candidates: Candidates,
    volumes: Volumes,
    views: FaceViews,
    targets: Targets,
    spaces: Sequence[Spaces],
    settings: Settings,
) -> Optima:
    """Look each candidate up, and refine it. `views` are those of all faces, and `targets` the candidates' own."""
    starts, surfaces = _look_up(candidates, views, spaces, settings)
    if settings.refinement_steps:
        return refine(volumes, targets, starts, surfaces, settings.refinement_steps, settings.fitting)
    return Optima(select(starts, np.s_[:, 0]), surfaces[:, 0], torch.zeros_like(targets.noise))


def rescore(
    candidates: Candidates,
    optima: Optima,
    volumes: Volumes,
    targets: Targets,
    marginals: Float[Tensor, "groups labels"],
    guessed: Bool[Tensor, " pictures"],
    weights: Weights,
) -> Fits:
    """Correct the CRF's probabilities by how well each candidate fits. `guessed` marks unknown focal lengths."""
    device = marginals.device
    table = to_device(candidates.table, device)
    rows = torch.where(table >= 0, table, table[:, :1])
    coverage = targets.depth_coverage()
    cost = optima.cost if coverage is None else optima.cost / (1 + DEPTH_COST * coverage)
    rivals = Rivals(
        valid=table >= 0,
        probability=candidates.probabilities(marginals, len(volumes.choices))[rows],
        cost=cost[rows],
        area=targets.area[rows],
        occluded=targets.occluded.float().mean(1)[rows],
        faces=to_device(candidates.groups()[1], device)[rows],
        guessed=guessed[targets.picture][rows],
    )
    features = rivals.features()
    final = log_probabilities(features, rivals.valid, to_device(weights, device))
    return Fits(optima, volumes, targets, features, final[:, :-1].exp())


def _look_up(
    candidates: Candidates, views: FaceViews, spaces: Sequence[Spaces], settings: Settings
) -> tuple[Primitives, Int[Tensor, "c starts 3"]]:
    """Find each candidate's nearest entries, and the surface that each of its faces is in them."""
    orders = (candidates.faces >= 0).sum(1)
    device = views.normals.device
    found = []
    for order in np.unique(orders).tolist():
        faces, labels = (
            to_device(array[orders == order], device) for array in (candidates.faces[:, :order], candidates.label)
        )
        primitives, surfaces = spaces[order - 1].look_up(
            labels, signatures(select(views, faces), settings.T), settings.fitting.starts
        )
        found.append((primitives, functional.pad(surfaces, (0, 3 - order))))
    return select(cat(found), to_device(orders.argsort(stable=True).argsort(), device))
