"""What the surface labeller learns from: superpixels with their features, and labels fitted to depth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from volparts.cues import FrontEnd
from volparts.data import manifests
from volparts.data.cache import Sample
from volparts.experiments.evaluation.measured import Measured
from volparts.surfaces import Describer, true_labels


class Graph(NamedTuple):
    features: Float[Tensor, "n width"]
    edges: Int[Tensor, "e 2"]
    labels: Int[Tensor, " n"]

    @classmethod
    def cat(cls, records: Sequence[Sample]) -> "Graph":
        features, edges, labels = ([record[name] for record in records] for name in cls._fields)
        offsets = np.cumsum([0, *map(len, labels)])
        return cls(
            torch.cat(features),
            torch.cat([pairs + at for pairs, at in zip(edges, offsets, strict=False)]),
            torch.cat(labels),
        )


@dataclass
class LabelledPatches:
    """Each of `count` pictures, then each again mirrored, and so on with other grids of patches."""

    read: Callable[[int], Measured]
    count: int
    front_end: FrontEnd
    describer: Describer

    def __call__(self, index: int) -> Sample:
        turn, number = divmod(index, self.count)
        measured = self.read(number)
        image, camera, depth, _ = measured.mirrored() if turn % 2 else measured
        patches, features = self.describer.of_photo(image, camera, self.front_end, grid=turn // 2)
        labels = true_labels(patches, depth, camera, self.describer.settings["poor_fit"])
        return Graph(features, torch.from_numpy(patches.edges()), torch.from_numpy(labels))._asdict()


def read_record(records: Sequence[manifests.Record], number: int) -> Measured:
    return Measured.read(records[number])
