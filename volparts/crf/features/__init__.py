"""The features that the potentials see, for each group of faces and each label that it might take.

They are differentiable in the cues, the cameras and the hypotheses' contours.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from volparts.asv import Neighbours, Spaces
from volparts.common.host import starts, to_device
from volparts.common.tensors import cat
from volparts.crf.features.columns import Columns, names_without
from volparts.crf.features.faces import FACE, OUTLINE, face_features, outline_features, read_traits
from volparts.crf.features.labels import LABEL, label_features
from volparts.crf.features.relations import PAIR, TRIPLE, pair_features, triple_features
from volparts.crf.graph import FaceGraph
from volparts.cues import CueBatch
from volparts.faces import Hypotheses
from volparts.faces.readings import Readings
from volparts.geometry import Cameras
from volparts.vocabulary.labels import ORDERS

TABLES: dict[str, Columns] = {"face": FACE, "pair": PAIR, "triple": TRIPLE, "outline": OUTLINE, "label": LABEL}
CLIQUE_TABLES = ("face", "pair", "triple")  # by order


def feature_names(without: Collection[str] = ()) -> dict[str, list[str]]:
    """List the features of each table, but for some features and some whole groups."""
    return {table: names_without(columns, without) for table, columns in TABLES.items()}


class Cliques(NamedTuple):
    """The groups of one order."""

    slots: Int[Tensor, " g"]  # their places among the circuit's groups
    faces: Int[Tensor, "g order"]
    pairs: Int[Tensor, "g pairs"]  # the relational nodes within each; -1 where there is none
    features: Float[Tensor, "g columns"]  # of a face, a pair or a triple
    outline: Float[Tensor, "g OUTLINE"]  # of the group's silhouette, were it a whole part
    labels: Float[Tensor, "g labels LABEL"]

    def shifted(self, groups: int, faces: int, pairs: int) -> "Cliques":
        """Number them on from so many earlier groups, faces and pairs."""
        links = self.pairs + pairs * (self.pairs >= 0)
        return self._replace(slots=self.slots + groups, faces=self.faces + faces, pairs=links)


class Features(NamedTuple):
    singles: Cliques
    pairs: Cliques
    triples: Cliques

    @classmethod
    def cat(cls, graphs: Sequence["Features"]) -> "Features":
        shifted = []
        groups = faces = pairs = 0
        for graph in graphs:
            shifted.append(cls(*(cliques.shifted(groups, faces, pairs) for cliques in graph)))
            groups += sum(len(cliques.slots) for cliques in graph)
            faces += len(graph.singles.slots)
            pairs += len(graph.pairs.slots)
        return cat(shifted)


def compute_features(
    faces: Hypotheses,
    readings: Readings,
    graphs: Sequence[FaceGraph],
    cues: CueBatch,
    cameras: Cameras,
    spaces: Sequence[Spaces],
    T: int,
    held: Sequence[Neighbours | None] = (None,) * 3,
) -> tuple[Features, Sequence[Neighbours | None]]:
    """Compute those of all pictures' graphs together. The groups' slots follow `Circuit.cat` of their circuits.

    Also return the ASV neighbours for each order, which can be `held` in a later call.
    """
    device = cues.device

    def joined(arrays: Sequence[np.ndarray]) -> Tensor:
        return to_device(np.concatenate(arrays), device)

    groups = []
    touching = []
    for index in range(len(ORDERS)):
        groups.append(joined([graph.groups[index] + first for graph, first in zip(graphs, faces.firsts, strict=False)]))
        touching.append(joined([graph.touching[index] for graph in graphs]))
    singles, pairs, _ = groups
    first_pairs = starts([graph.groups[1] for graph in graphs])
    links = [graph.links + first * (graph.links >= 0) for graph, first in zip(graphs, first_pairs, strict=False)]
    pairs_within = [singles[:, :0], torch.arange(len(pairs), device=device)[:, None], joined(links)]

    traits = read_traits(faces, cues)
    own_features = [
        face_features(faces, readings, traits, cues),
        pair_features(faces, readings, pairs, touching[1]),
        triple_features(graphs, device),
    ]
    outlines = outline_features(faces, readings, traits, cameras, groups, touching)
    orders = np.concatenate([graph.orders() for graph in graphs])
    cliques = []
    neighbours = []
    for index, order in enumerate(ORDERS):
        labels, found = label_features(readings.views, groups[index], spaces[index], T, held[index])
        slots = to_device(np.flatnonzero(orders == order), device)
        cliques.append(Cliques(slots, groups[index], pairs_within[index], own_features[index], outlines[index], labels))
        neighbours.append(found)
    return Features(*cliques), neighbours
