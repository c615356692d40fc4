"""Judging what a model makes of each annotated photo, stage by stage. docs/experiments.md states the rules."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.errors import VolpartsError
from volparts.evaluation.labels import Annotated, TruePart
from volparts.evaluation.matching import LEVELS, SAME_BOX, box_iou, has_axes, match, pose_errors, projected_box
from volparts.evaluation.true_faces import mask_iou, true_faces
from volparts.faces import describe
from volparts.framing import Window
from volparts.looking import Survey
from volparts.model import Analysis, Model, batches
from volparts.pipeline import Look
from volparts.scene import Scene

MOST_PARTS = 30  # that count in a photo whose labels are incomplete
SAME_FACE = 0.7  # IoU
STAGES = ("cues", "faces", "labeling", "pose", "threshold")


class Outcome(NamedTuple):
    """Of one true part."""

    volume: str
    found: tuple[bool, ...]  # at each of the LEVELS
    named: str | None  # the volume reported in its place, right or not
    lost_at: str | None
    errors: dict[str, float] | None  # if it is posed; empty if it was missed
    has_axes: bool


@dataclass
class Verdict:
    scene: Scene
    complete: bool
    outcomes: list[Outcome]
    right: tuple[int, ...]  # reported parts, at each of the LEVELS
    invented: list[str]  # the volumes of reported parts in no true part's place
    candidates: list[tuple[float, bool, bool]]  # at any threshold: probability, whether right, whether required
    true_faces: int = 0
    faces: dict[str, list[tuple[float, bool]]] = field(default_factory=dict)  # by what scored them

    @property
    def faults(self) -> int:
        missed = sum(not outcome.found[0] for outcome in self.outcomes)
        return missed + self.complete * (len(self.scene.parts) - self.right[0])


def judge(model: Model, photos: Iterable[Annotated], oracle: bool = False) -> Iterator[Verdict]:
    """With `oracle`, the true faces take the place of the hypotheses."""
    for truths in batches(photos, lambda own: own.photo):
        batch = [own.photo for own in truths]
        analyses = model.conclude(batch, [_oracle(model, own) for own in truths]) if oracle else model.analyse(batch)
        yield from map(_verdict, truths, analyses)


def _oracle(model: Model, truth: Annotated) -> Survey:
    if not truth.has_faces:
        raise VolpartsError(f"{truth.photo.file}: oracle=true needs a pose or faces for every part")
    window = Window.whole(truth.photo.image, model.checkpoint.settings.side)
    view = window.view(truth.photo.image, truth.photo.camera)
    look, masks = (
        Look(view, model.front_end([view])[0], truth.photo.camera),
        true_faces(truth.pixels(view.camera)).masks,
    )
    if len(masks):
        look.faces = describe(masks, model.checkpoint.shapes.detector)
    else:  # so that the search finds none either
        look.cues = look.cues._replace(foreground=0 * look.cues.foreground)
    return Survey.single(look, window)


def _verdict(truth: Annotated, analysis: Analysis) -> Verdict:
    scene, vocabulary = analysis.scene, truth.vocabulary
    candidates = analysis.survey.parts()[: None if truth.complete else MOST_PARTS]  # the reported ones come first
    names = [part.volume for part in candidates]
    boxes = [projected_box(vocabulary[part.volume], part.solid, scene.camera) for part in candidates]
    reported, wanted = min(len(scene.parts), len(candidates)), [(true.volumes, true.box) for true in truth.parts]
    matches = [match(names[:reported], boxes[:reported], wanted, level) for level in LEVELS]
    # For the confusion matrix, what is left over is paired by place alone.
    spare = [index for index in range(reported) if index not in matches[0].values()]
    unfound = [([""] * (index not in matches[0]), true.box) for index, true in enumerate(truth.parts)]
    mistaken = match([""] * len(spare), [boxes[index] for index in spare], unfound, SAME_BOX)
    placed = matches[0] | {true: spare[index] for true, index in mistaken.items()}

    outcomes = []
    for index, true in enumerate(truth.parts):
        part = candidates[matches[0][index]] if index in matches[0] else None
        errors = None
        if true.solid is not None:
            errors = (
                pose_errors(vocabulary[part.volume], part.solid, vocabulary[true.volumes[0]], true.solid)
                if part
                else {}
            )
        if true.required:
            named, lost = (
                names[placed[index]] if index in placed else None,
                None if part else _lost_at(true, truth, analysis),
            )
            found, axes = (
                tuple(index in own for own in matches),
                errors is not None and has_axes(vocabulary[true.volumes[0]]),
            )
            outcomes.append(Outcome(true.volumes[0], found, named, lost, errors, axes))
    explained = {found: truth.parts[true].required for true, found in match(names, boxes, wanted, SAME_BOX).items()}
    verdict = Verdict(
        scene,
        truth.complete,
        outcomes,
        tuple(map(len, matches)),
        [names[index] for index in range(reported) if truth.complete and index not in placed.values()],
        [(part.probability, index in explained, explained.get(index, False)) for index, part in enumerate(candidates)],
    )
    if truth.has_faces:
        verdict.true_faces, verdict.faces = _face_verdicts(truth, analysis.survey.looks[0])
    return verdict


def _lost_at(true: TruePart, truth: Annotated, analysis: Analysis) -> str:
    return STAGES[max(_stages_passed(true, truth, look) for look in analysis.survey.looks)]


def _stages_passed(true: TruePart, truth: Annotated, look: Look) -> int:
    box = look.view.camera.project(look.camera.rays(true.box))
    (left, top), (right, bottom) = box.round().clamp_min(0).long().tolist()
    if look.cues.foreground[top : bottom + 1, left : right + 1].sum() < 0.15 * (box[1] - box[0]).prod():
        return 0
    if look.faces is None or look.graph is None:
        return 1
    cycles = torch.view_as_real(look.faces.cycles)

    def in_place(faces: list[int]) -> bool:
        return box_iou(torch.stack(tuple(cycles[faces].flatten(0, 1).aminmax(dim=0))), box) >= SAME_BOX

    if not any(map(in_place, look.graph.members())):
        return 1
    named = [own.part for own in look.winners if own.part.volume in true.volumes and in_place(own.choice.faces)]
    boxes = [projected_box(truth.vocabulary[part.volume], part.solid, look.camera) for part in named]
    return 2 if not named else 3 + any(box_iou(own, true.box) >= SAME_BOX for own in boxes)


def _face_verdicts(truth: Annotated, look: Look) -> tuple[int, dict[str, list[tuple[float, bool]]]]:
    masks = true_faces(truth.pixels(look.view.camera)).masks
    if look.faces is None or look.graph is None:
        return len(masks), {}
    faces, graph = look.faces, look.graph
    masks = masks.view(-1, *faces.masks.shape[1:])
    # Where labels are incomplete, only what lies on a labelled part can be judged.
    judged = truth.complete | ((faces.masks & masks.any(0)).sum((1, 2)) > faces.areas / 2)
    duplicates = graph.shared >= SAME_FACE * (faces.areas + faces.areas[:, None] - graph.shared)
    scores = {
        "CRF": (duplicates.float() @ look.face_probabilities) * _unrivalled(look.face_probabilities, graph.conflicts),
        "face detector": faces.scores,
        "face detector with suppression": faces.scores * _unrivalled(faces.scores, graph.conflicts),
    }
    ious = mask_iou(faces.masks, masks)
    return len(masks), {name: _first_claims(values * judged, ious) for name, values in scores.items()}


def _unrivalled(scores: Float[Tensor, " n"], conflicts: Bool[Tensor, "n n"]) -> Bool[Tensor, " n"]:
    kept = np.zeros(len(scores), bool)
    for index in scores.argsort(descending=True).tolist():
        kept[index] = not conflicts.numpy()[index, kept].any()
    return torch.from_numpy(kept)


def _first_claims(scores: Float[Tensor, " n"], ious: Float[Tensor, "n m"]) -> list[tuple[float, bool]]:
    """Each scored hypothesis, and whether it is the first to match some true face."""
    claimed: set[int] = set()
    verdicts = []
    for index in scores.argsort(descending=True)[: int((scores > 0).sum())]:
        matches = set((ious[index] >= SAME_FACE).nonzero()[:, 0].tolist()) - claimed
        claimed |= matches
        verdicts.append((float(scores[index]), bool(matches)))
    return verdicts
