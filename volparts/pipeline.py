"""The way a photo travels: cues, regions, face hypotheses, relational graph, CRF, look-up."""

from typing import NamedTuple

import torch

from volparts.crf import Circuit, Evidence, FaceGraph, Labelings, build_graph, compile_circuit, gather_evidence
from volparts.cues import Cues, View
from volparts.faces import Hypotheses, hypothesise, oversegment
from volparts.faces.regions import Regions
from volparts.geometry import Camera
from volparts.io.checkpoints import Checkpoint, Shapes
from volparts.recover import Choice, choose_parts, recover_part
from volparts.scene import Scene
from volparts.settings import Settings


class Field(NamedTuple):
    """One photo's CRF, before any weights touch it."""

    graph: FaceGraph
    evidence: Evidence
    circuit: Circuit


class Stages(NamedTuple):
    """What each stage made of one photo. Without a face hypothesis there is no CRF."""

    view: View
    cues: Cues
    regions: Regions
    faces: Hypotheses | None
    face_probabilities: torch.Tensor
    choices: list[Choice]
    scene: Scene


def find_faces(regions: Regions, shapes: Shapes, settings: Settings) -> Hypotheses | None:
    return hypothesise(regions, shapes.detector, settings.tolerance, settings.cycle_budget, settings.most_faces)


def build_field(faces: Hypotheses, cues: Cues, camera: Camera, shapes: Shapes, settings: Settings) -> Field:
    graph = build_graph(faces, cues)
    evidence = gather_evidence(faces, graph, cues, camera, shapes.spaces, settings.T)
    return Field(graph, evidence, compile_circuit(graph.members(), graph.conflicts, graph.promise, settings.crf_budget))


@torch.no_grad()
def interpret(
    view: View, cues: Cues, camera: Camera, checkpoint: Checkpoint, faces: Hypotheses | None = None
) -> Stages:
    """`camera` is the photo's own. Given `faces` take the place of the search for hypotheses."""
    shapes, settings = checkpoint.shapes, checkpoint.settings
    regions = oversegment(cues)
    faces = faces or find_faces(regions, shapes, settings)
    if faces is None:
        return Stages(view, cues, regions, None, torch.zeros(0), [], Scene([], camera, {}))

    graph, evidence, circuit = build_field(faces, cues, view.camera, shapes, settings)
    labelings = Labelings(circuit, checkpoint.potentials(evidence))
    choices = choose_parts(labelings, faces, graph, shapes.labels, settings.threshold)
    parts = [
        recover_part(choice, faces, cues, view.camera, camera, shapes.labels, shapes.spaces, settings)
        for choice in choices
    ]

    volumes = {part.volume: shapes.labels.vocabulary[part.volume] for part in parts}
    scene = Scene(parts, camera, volumes, dropped_groups=int((~circuit.kept).sum()))
    return Stages(view, cues, regions, faces, graph.face_totals(labelings.marginals().sum(1)), choices, scene)
