"""The way photos travel: cues, regions, face hypotheses, relational graph, CRF, look-up, refinement.

The searches over regions and cycles take one photo at a time. The tensor stages take all of them together, on the
checkpoint's device.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from volparts.crf import Circuit, Evidence, FaceGraph, Labelings, build_graph, compile_circuit, gather_evidence
from volparts.crf.features import Observation
from volparts.cues import Cues, View
from volparts.faces import Hypotheses, hypothesise, oversegment
from volparts.faces.regions import Regions
from volparts.geometry import Camera
from volparts.io.checkpoints import Checkpoint, Shapes
from volparts.recover import UNCORRECTED, Choice, Contender, Place, choose_places, recover, settle
from volparts.selection import Focus
from volparts.settings import Settings
from volparts.surfaces import with_surfaces

WORTH_FITTING = 0.3  # the CRF's probability that a place holds any part


class Field(NamedTuple):
    """One photo's CRF, before any weights touch it."""

    graph: FaceGraph
    evidence: Evidence
    circuit: Circuit


@dataclass
class Look:
    """One look at a photo, and what each stage makes of it. Without a face hypothesis there is no CRF."""

    view: View
    cues: Cues
    camera: Camera  # the photo's own
    faces: Hypotheses | None = None  # if given, they take the place of the search
    focus: Focus | None = None
    regions: Regions | None = None
    graph: FaceGraph | None = None
    face_probabilities: torch.Tensor = field(default_factory=lambda: torch.zeros(0))
    dropped_groups: int = 0
    contenders: list[list[Contender]] = field(default_factory=list)  # for each place
    winners: list[Contender] = field(default_factory=list)  # one for each place, however improbable


def find_faces(regions: Regions, shapes: Shapes, settings: Settings) -> Hypotheses | None:
    return hypothesise(regions, shapes.detector, settings.tolerance, settings.cycle_budget, settings.most_faces)


def build_fields(seen: Sequence[tuple[Hypotheses, Cues, Camera]], shapes: Shapes, settings: Settings) -> list[Field]:
    observations = [
        Observation(faces, build_graph(faces, cues, settings.largest_group), cues, camera)
        for faces, cues, camera in seen
    ]
    return [
        Field(graph, evidence, compile_circuit(graph.members(), graph.conflicts, graph.promise, settings.crf_budget))
        for (_, graph, *_), evidence in zip(
            observations, gather_evidence(observations, shapes.spaces, settings.T), strict=True
        )
    ]


@torch.no_grad()
def interpret(looks: Sequence[Look], checkpoint: Checkpoint) -> None:
    """Fills in the looks."""
    shapes, settings = checkpoint.shapes, checkpoint.settings
    for look in looks:
        if look.faces is None:
            look.regions = oversegment(look.focus.limit(look.cues) if look.focus else look.cues)
            look.faces = find_faces(look.regions, shapes, settings)
        if checkpoint.surfaces and "surfaces" not in checkpoint.potentials.without:
            look.cues = with_surfaces(look.view, look.cues, checkpoint.surfaces)
    with_faces = [(look, look.faces) for look in looks if look.faces is not None]
    if not with_faces:
        return

    fields = build_fields([(faces, look.cues, look.view.camera) for look, faces in with_faces], shapes, settings)
    scores = checkpoint.potentials(Evidence.cat([own.evidence for own in fields]))
    labelings = Labelings(Circuit.cat([own.circuit for own in fields]).to(scores.device), scores)
    groups = [len(own.circuit.kept) for own in fields]
    beliefs = zip(labelings.marginals().cpu().split(groups), labelings.best().cpu().split(groups), strict=True)

    owners, places = [], []
    for (look, faces), (graph, _, circuit), (marginals, best) in zip(with_faces, fields, beliefs, strict=True):
        look.graph, look.dropped_groups = graph, int((~circuit.kept).sum())
        look.face_probabilities = graph.face_totals(marginals.sum(1))
        found = choose_places(marginals, best, graph, shapes.labels, min(settings.threshold, WORTH_FITTING))
        for choices in _in_focus(found, faces, look.focus):
            owners.append(look)
            places.append(Place(choices, faces, look.cues, look.view.camera, look.camera))

    weights = checkpoint.calibration if settings.refinement_steps else UNCORRECTED
    for look, contenders in zip(owners, recover(places, shapes.labels, shapes.spaces, settings), strict=True):
        look.contenders.append(contenders)
        look.winners.append(settle(contenders, weights))


def _in_focus(places: list[list[Choice]], faces: Hypotheses, focus: Focus | None) -> list[list[Choice]]:
    if focus is None:
        return places
    return [places[index] for index in focus.pick([faces.masks[place[0].faces].any(0) for place in places])]
