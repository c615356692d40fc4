"""What each stage made of a photo, for evaluation and for drawing. It is all on the host."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from volparts.common.host import starts
from volparts.common.tensors import to_numpy
from volparts.crf import FaceGraph
from volparts.cues import Cues
from volparts.cues.crops import Crop
from volparts.faces import Cycles
from volparts.inference import Inference
from volparts.io.photos import Photo
from volparts.results import FittedPart, scenes_of
from volparts.scene import Scene
from volparts.vocabulary import Labels


class CropReport(NamedTuple):
    crop: Crop
    cues: Cues[np.ndarray]
    cycles: Cycles
    contours: np.ndarray  # of the faces, as abstracted
    graph: FaceGraph | None
    face_probabilities: np.ndarray
    fitted: list[FittedPart]


class Analysis(NamedTuple):
    scene: Scene
    fitted: list[FittedPart]  # however improbable: the reported ones, and then the rest
    crops: list[CropReport]


def analyses_of(inference: Inference, photos: Sequence[Photo], labels: Labels) -> list[Analysis]:
    scenes, fitted = scenes_of(inference, photos, labels)
    looks = inference.looks
    faces = inference.faces
    contours = np.split(to_numpy(faces.contours), faces.firsts[1:-1])
    graphs: Sequence[FaceGraph | None] = [None] * len(looks.crops)
    probabilities = [np.zeros(0)] * len(looks.crops)
    if posterior := inference.posterior:
        graphs = posterior.graphs
        first_groups = starts([graph.circuit.kept for graph in posterior.graphs])
        of_groups = np.split(to_numpy(posterior.marginals).sum(1), first_groups[1:-1])
        probabilities = [own @ graph.uses() for own, graph in zip(of_groups, posterior.graphs, strict=True)]

    analyses = [Analysis(scene, [], []) for scene in scenes]
    for entry in fitted:
        analyses[looks.crops[entry.crop].photo].fitted.append(entry)
    for number, crop in enumerate(looks.crops):
        analysis = analyses[crop.photo]
        report = CropReport(
            crop=crop,
            cues=replace(looks.cues[number], tokens=None),
            cycles=faces.of_picture[number],
            contours=contours[number],
            graph=graphs[number],
            face_probabilities=probabilities[number],
            fitted=[entry for entry in analysis.fitted if entry.crop == number],
        )
        analysis.crops.append(report)
    return analyses
