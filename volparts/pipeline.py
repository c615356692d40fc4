"""The way a photo travels: cues, regions, face hypotheses, relational graph, CRF, look-up, refinement."""

from typing import NamedTuple

import torch

from volparts.crf import Circuit, Evidence, FaceGraph, Labelings, build_graph, compile_circuit, gather_evidence
from volparts.cues import Cues, View
from volparts.faces import Hypotheses, hypothesise, oversegment
from volparts.faces.regions import Regions
from volparts.geometry import Camera
from volparts.io.checkpoints import Checkpoint, Shapes
from volparts.recover import UNCORRECTED, Choice, Contender, Recovery, choose_places, settle
from volparts.scene import Scene
from volparts.selection import Focus
from volparts.settings import Settings

WORTH_FITTING = 0.3  # the CRF's probability that a place holds any part


class Field(NamedTuple):
    """One photo's CRF, before any weights touch it."""

    graph: FaceGraph
    evidence: Evidence
    circuit: Circuit


class Stages(NamedTuple):
    """What each stage made of one look at a photo. Without a face hypothesis there is no CRF."""

    view: View
    cues: Cues
    regions: Regions
    faces: Hypotheses | None
    face_probabilities: torch.Tensor
    contenders: list[list[Contender]]  # for each place
    choices: list[Choice]  # those of the scene's parts
    scene: Scene


def find_faces(regions: Regions, shapes: Shapes, settings: Settings) -> Hypotheses | None:
    return hypothesise(regions, shapes.detector, settings.tolerance, settings.cycle_budget, settings.most_faces)


def build_field(faces: Hypotheses, cues: Cues, camera: Camera, shapes: Shapes, settings: Settings) -> Field:
    graph = build_graph(faces, cues)
    evidence = gather_evidence(faces, graph, cues, camera, shapes.spaces, settings.T)
    return Field(graph, evidence, compile_circuit(graph.members(), graph.conflicts, graph.promise, settings.crf_budget))


@torch.no_grad()
def interpret(
    view: View,
    cues: Cues,
    camera: Camera,
    checkpoint: Checkpoint,
    faces: Hypotheses | None = None,
    focus: Focus | None = None,
) -> Stages:
    """`camera` is the photo's own. Given `faces` take the place of the search for hypotheses."""
    shapes, settings = checkpoint.shapes, checkpoint.settings
    regions = oversegment(focus.limit(cues) if focus else cues)
    faces = faces or find_faces(regions, shapes, settings)
    if faces is None:
        return Stages(view, cues, regions, None, torch.zeros(0), [], [], Scene([], camera, {}))

    graph, evidence, circuit = build_field(faces, cues, view.camera, shapes, settings)
    labelings = Labelings(circuit, checkpoint.potentials(evidence))
    marginals, least = labelings.marginals(), min(settings.threshold, WORTH_FITTING)
    places = choose_places(marginals, labelings.best(), faces, graph, shapes.labels, least)
    if focus:
        places = [places[i] for i in focus.pick([faces.masks[place[0].faces].any(0) for place in places])]

    recover = Recovery(faces, cues, view.camera, camera, shapes.labels, shapes.spaces, settings)
    contenders = [recover(place) for place in places]
    weights = checkpoint.calibration if settings.refinement_steps else UNCORRECTED
    winners = sorted((settle(place, weights) for place in contenders), key=lambda winner: -winner.part.probability)
    winners = [winner for winner in winners if winner.part.probability >= settings.threshold]

    volumes = {winner.part.volume: shapes.labels.vocabulary[winner.part.volume] for winner in winners}
    scene = Scene([winner.part for winner in winners], camera, volumes, dropped_groups=int((~circuit.kept).sum()))
    face_probabilities = graph.face_totals(marginals.sum(1))
    return Stages(view, cues, regions, faces, face_probabilities, contenders, [w.choice for w in winners], scene)
