"""What the CRF learns from: the graphs that the face stage really makes of the scenes, with their truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from volparts.common.devices import torch_defaults
from volparts.common.host import starts
from volparts.common.tensors import to_numpy
from volparts.components import AspectDatabase
from volparts.config import Settings
from volparts.crf import Circuit, Features
from volparts.crf.features import Cliques
from volparts.cues import CueBatch
from volparts.data.cache import Sample, Samples, read_sample
from volparts.experiments.evaluation.true_faces import is_clear, true_faces
from volparts.experiments.training.crf.scenes import Seen
from volparts.experiments.training.crf.truth import Truth, match_truth
from volparts.faces import Cycles, abstract, find_faces
from volparts.geometry import Cameras
from volparts.naming import build_graphs, read_features

GIVEN = 0.1  # the share of the scenes that are given their true faces
ON_A_PART = 0.7  # the share of a hypothesis that must lie on listed parts, where others may be unlisted


class Example(NamedTuple):
    features: Features
    circuit: Circuit
    truth: Truth


@dataclass
class Graphs:
    scenes: Samples
    aspects: AspectDatabase
    settings: Settings

    @torch_defaults()
    def __call__(self, index: int) -> Sample:
        seen = Seen.unpack(self.scenes[index], self.aspects.labels.vocabulary)
        device = torch.device("cpu")
        cues = CueBatch.of([seen.cues], device)
        cameras = Cameras.of([seen.view.camera], device)
        # Some graphs are made of the true faces, so that the same weights serve when the faces are given.
        if np.random.default_rng([index, 1]).random() < GIVEN and len(masks := true_faces(seen.parts).masks):
            cycles = [Cycles.of_masks(masks.numpy())]
        else:
            cycles = find_cycles([seen], cues, self.aspects, self.settings)
        example = example_of([seen], cycles, cues, cameras, self.aspects, self.settings)
        if example is None:
            return {"clear_parts": torch.tensor(sum(map(is_clear, seen.parts)))}
        features, *rest = example
        pieces: tuple[Any, ...] = (*features, *rest)
        return {
            f"{i}.{name}": torch.as_tensor(value)
            for i, piece in enumerate(pieces)
            for name, value in piece._asdict().items()
        }


def find_cycles(scenes: Sequence[Seen], cues: CueBatch, aspects: AspectDatabase, settings: Settings) -> list[Cycles]:
    """Return the cycles of each scene's face hypotheses.

    Where it may hold unlisted parts, only those that lie on listed ones.
    """

    def on_listed_parts(cycles: Cycles, seen: Seen) -> Cycles:
        listed = np.any([np.zeros(cycles.picture.shape), *(part.visible for part in seen.parts)], 0)
        return cycles.select(cycles.areas_within(listed) >= ON_A_PART * cycles.overlaps().diagonal())

    found = zip(find_faces(cues.host, aspects.detector, settings).of_picture, scenes, strict=True)
    return [cycles if seen.complete else on_listed_parts(cycles, seen) for cycles, seen in found]


def example_of(
    scenes: Sequence[Seen],
    cycles: list[Cycles],
    cues: CueBatch,
    cameras: Cameras,
    aspects: AspectDatabase,
    settings: Settings,
) -> Example | None:
    """Make one example of all the scenes, with features that are differentiable in the cues.

    None if there is no face.
    """
    if not len((faces := abstract(cycles, aspects.detector)).scores):
        return None
    graphs = build_graphs(faces, cues, settings)
    truths = [
        match_truth(seen.parts, found, graph, aspects.labels, settings.largest_group)
        for seen, found, graph in zip(scenes, cycles, graphs, strict=True)
        if len(found.scores)
    ]
    features = read_features(faces, graphs, cues, cameras, aspects, settings)[1]
    return Example(features, Circuit.cat([graph.circuit for graph in graphs]), _joined(truths))


def usable(graphs: Sequence[Path]) -> tuple[list[Path], dict[str, float]]:
    """Keep the graphs with a hypothesis.

    Also say how often a clearly visible part has a good candidate, before and after pruning.
    """
    kept = []
    survival = torch.zeros(3)
    for path in graphs:
        if "clear_parts" in (sample := read_sample(path)):
            survival[0] += sample["clear_parts"]
        else:
            kept.append(path)
            survival += _example(sample).truth.survival
    proposed, survives = (survival[1:] / survival[0].clamp_min(1)).tolist()
    return kept, {"truth_proposed": proposed, "truth_survives_pruning": survives}


def collate(samples: Sequence[Sample]) -> Example:
    features, circuits, truths = zip(*map(_example, samples), strict=True)
    return Example(Features.cat(features), Circuit.cat(circuits), _joined(truths))


def _joined(truths: Sequence[Truth]) -> Truth:
    explains, optional, survival = zip(*truths, strict=True)
    shifted = [parts + first * (parts >= 0) for parts, first in zip(explains, starts(optional), strict=False)]
    return Truth(torch.cat(shifted), torch.cat(optional), torch.stack(survival).sum(0))


def _example(sample: Sample) -> Example:
    kinds: tuple[Any, ...] = (Cliques, Cliques, Cliques, Circuit, Truth)
    *cliques, circuit, truth = (kind(*(sample[f"{i}.{name}"] for name in kind._fields)) for i, kind in enumerate(kinds))
    return Example(Features(*cliques), to_numpy(circuit), truth)
