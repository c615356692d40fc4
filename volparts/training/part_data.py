"""What the CRF learns from: the graphs that the face stage really makes of rendered scenes, with their truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from volparts.crf import Circuit, Evidence
from volparts.crf.features import Cliques
from volparts.cues import Cues, FrontEnd, View
from volparts.evaluation import true_faces
from volparts.faces import describe, oversegment
from volparts.geometry import Camera
from volparts.io.checkpoints import Shapes
from volparts.pipeline import build_field, find_faces
from volparts.settings import Settings
from volparts.synthetic import PartPixels, render_scene
from volparts.training.cache import Record, Records
from volparts.training.truth import Truth, is_clear, match_truth
from volparts.vocabulary import Vocabulary

PIECES: tuple[Any, ...] = (Cliques, Cliques, Cliques, Circuit, Truth)  # of a stored graph


class Example(NamedTuple):
    evidence: Evidence
    circuit: Circuit
    truth: Truth


@dataclass
class SeenScenes:
    """Rendered scenes with their cues. Kept apart from the graphs, so that changing T does not render them again."""

    vocabulary: Vocabulary
    stream: str
    front_end: FrontEnd

    def __call__(self, index: int) -> Record:
        exact, camera_known = np.random.default_rng([index, 0]).random(2) < (0.15, 0.5)
        scene = render_scene(self.vocabulary, self.stream, index, exact=exact)
        camera = scene.camera if camera_known else Camera.default(scene.camera.size)
        (cues,) = self.front_end([View(scene.image, camera)])
        shape = (-1, *scene.depth.shape)
        return {
            "K": torch.from_numpy(camera.K),
            "camera_known": torch.tensor(bool(camera_known)),
            "maps": (torch.cat([torch.stack(cues[:4]), cues.normals]).clamp(-1, 1) * 127).round().to(torch.int8),
            "superpixels": cues.superpixels.short(),
            "volumes": torch.tensor([list(self.vocabulary).index(part.volume.name) for part in scene.parts]),
            "surfaces": torch.from_numpy(np.array([part.surfaces for part in scene.parts], np.int8).reshape(shape)),
            "visible": torch.from_numpy(np.array([part.visible for part in scene.parts], bool).reshape(shape)),
        }


@dataclass
class Graphs:
    scenes: Records
    shapes: Shapes
    settings: Settings

    @torch.no_grad()
    def __call__(self, index: int) -> Record:
        record, volumes = self.scenes[index], list(self.shapes.labels.vocabulary.values())
        maps, (height, width) = record["maps"] / 127, record["superpixels"].shape
        cues = Cues(maps[0], maps[1], maps[2], maps[3], maps[4:], maps[4:], record["superpixels"].long())
        camera = Camera(record["K"].numpy(), (width, height), (), "given" if record["camera_known"] else "default")
        parts = [
            PartPixels(volumes[volume], surfaces.numpy(), visible.numpy())
            for volume, surfaces, visible in zip(record["volumes"], record["surfaces"], record["visible"], strict=True)
        ]
        # Some graphs are made of the true faces, so that the same weights serve when the faces are given.
        if np.random.default_rng([index, 1]).random() < 0.1 and len(masks := true_faces(parts).masks):
            faces = describe(masks, self.shapes.detector)
        elif (found := find_faces(oversegment(cues), self.shapes, self.settings)) is not None:
            faces = found
        else:
            return {"clear_parts": torch.tensor(sum(map(is_clear, parts)))}
        field = build_field(faces, cues, camera, self.shapes, self.settings)
        pieces: tuple[Any, ...] = (*field.evidence, field.circuit, match_truth(parts, faces, field, self.shapes.labels))
        return {f"{i}.{name}": value for i, piece in enumerate(pieces) for name, value in piece._asdict().items()}


def read_examples(graphs: Records) -> tuple[list[Example], dict[str, float]]:
    """The examples, and how often a clearly visible part has a good candidate before and after pruning."""
    examples, survival = [], torch.zeros(3)
    for index in range(len(graphs)):
        record = graphs[index]
        if "clear_parts" in record:  # no hypothesis, and so nothing to learn
            survival[0] += record["clear_parts"]
            continue
        singles, pairs, triples, circuit, truth = (
            kind(*(record[f"{i}.{name}"] for name in kind._fields)) for i, kind in enumerate(PIECES)
        )
        examples.append(Example(Evidence(singles, pairs, triples), circuit, truth))
        survival += truth.survival
    proposed, kept = (survival[1:] / survival[0].clamp_min(1)).tolist()
    return examples, {"truth_proposed": proposed, "truth_survives_pruning": kept}


def collate(examples: Sequence[Example]) -> Example:
    evidence, circuits, truths = zip(*examples, strict=True)
    offsets = np.cumsum([0, *(len(truth.optional) for truth in truths)])
    explains = [truth.explains + offset * (truth.explains >= 0) for truth, offset in zip(truths, offsets, strict=False)]
    truth = Truth(
        torch.cat(explains), torch.cat([t.optional for t in truths]), torch.stack([t.survival for t in truths]).sum(0)
    )
    return Example(Evidence.cat(evidence), Circuit.cat(circuits), truth)
