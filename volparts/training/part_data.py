"""What the CRF learns from: the graphs that the face stage really makes of the scenes, with their truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from volparts.crf import Circuit, Evidence
from volparts.crf.features import Cliques
from volparts.cues import FrontEnd
from volparts.evaluation.true_faces import is_clear, true_faces
from volparts.faces import Hypotheses, describe, oversegment
from volparts.io.checkpoints import Shapes
from volparts.pipeline import build_fields, find_faces
from volparts.settings import Settings
from volparts.surfaces import Labeller, with_surfaces
from volparts.training.cache import Record, Records, read_record
from volparts.training.part_scenes import Seen
from volparts.training.truth import Truth, match_truth

PIECES: tuple[Any, ...] = (Cliques, Cliques, Cliques, Circuit, Truth)  # of a stored graph
ON_A_PART = 0.7  # the share of a hypothesis that must lie on listed parts, where others may be unlisted


class Example(NamedTuple):
    evidence: Evidence
    circuit: Circuit
    truth: Truth


@dataclass
class Graphs:
    scenes: Records
    shapes: Shapes
    settings: Settings
    labeller: Labeller | None
    front_end: FrontEnd  # for the labeller, which needs more of the cues than a scene keeps

    @torch.no_grad()
    def __call__(self, index: int) -> Record:
        seen = Seen.unpack(self.scenes[index], self.shapes.labels.vocabulary)
        if (faces := self._faces(seen, index)) is None:
            return {"clear_parts": torch.tensor(sum(map(is_clear, seen.parts)))}
        cues = seen.cues
        if self.labeller:
            cues = cues._replace(
                surfaces=with_surfaces(seen.view, self.front_end([seen.view])[0], self.labeller).surfaces
            )
        (field,) = build_fields([(faces, cues, seen.view.camera)], self.shapes, self.settings)
        truth = match_truth(seen.parts, faces, field, self.shapes.labels, self.settings.largest_group)
        pieces: tuple[Any, ...] = (*field.evidence, field.circuit, truth)
        return {f"{i}.{name}": value for i, piece in enumerate(pieces) for name, value in piece._asdict().items()}

    def _faces(self, seen: Seen, index: int) -> Hypotheses | None:
        # Some graphs are made of the true faces, so that the same weights serve when the faces are given.
        if np.random.default_rng([index, 1]).random() < 0.1 and len(masks := true_faces(seen.parts).masks):
            return describe(masks, self.shapes.detector)
        faces = find_faces(oversegment(seen.cues), self.shapes, self.settings)
        if faces is None or seen.complete:
            return faces
        listed = torch.from_numpy(np.any([np.zeros(faces.masks.shape[1:]), *(part.visible for part in seen.parts)], 0))
        on_a_part = (faces.masks & listed).sum((1, 2)) >= ON_A_PART * faces.areas
        return faces.select(on_a_part) if on_a_part.any() else None


def usable(graphs: Sequence[Path]) -> tuple[list[Path], dict[str, float]]:
    """Those with a hypothesis, and how often a clearly visible part has a good candidate before and after pruning."""
    kept, survival = [], torch.zeros(3)
    for path in graphs:
        if "clear_parts" in (record := read_record(path)):
            survival[0] += record["clear_parts"]
        else:
            kept.append(path)
            survival += _example(record).truth.survival
    proposed, survives = (survival[1:] / survival[0].clamp_min(1)).tolist()
    return kept, {"truth_proposed": proposed, "truth_survives_pruning": survives}


def collate(records: Sequence[Record]) -> Example:
    evidence, circuits, truths = zip(*map(_example, records), strict=True)
    offsets = np.cumsum([0, *(len(truth.optional) for truth in truths)])
    explains = [truth.explains + offset * (truth.explains >= 0) for truth, offset in zip(truths, offsets, strict=False)]
    truth = Truth(
        torch.cat(explains), torch.cat([t.optional for t in truths]), torch.stack([t.survival for t in truths]).sum(0)
    )
    return Example(Evidence.cat(evidence), Circuit.cat(circuits), truth)


def _example(record: Record) -> Example:
    *cliques, circuit, truth = (
        kind(*(record[f"{i}.{name}"] for name in kind._fields)) for i, kind in enumerate(PIECES)
    )
    return Example(Evidence(*cliques), circuit, truth)
