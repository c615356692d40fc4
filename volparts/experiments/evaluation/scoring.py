"""Scoring what a model makes of each annotated photo, stage by stage. docs/experiments.md states the rules."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.analysis import Analysis, CropReport, analyses_of
from volparts.common.devices import torch_defaults
from volparts.common.errors import VolpartsError
from volparts.cues import View
from volparts.cues.crops import Viewer
from volparts.cues.framing import Window
from volparts.experiments.evaluation.labels import Annotated, TruePart
from volparts.experiments.evaluation.layout import layout_errors
from volparts.experiments.evaluation.matching import (
    LEVELS,
    SAME_BOX,
    box_iou,
    has_axes,
    match,
    pose_errors,
    projected_box,
)
from volparts.experiments.evaluation.shape import shape_errors
from volparts.experiments.evaluation.true_faces import mask_iou, true_faces
from volparts.faces import Cycles, abstract
from volparts.geometry import Cameras
from volparts.inference import infer
from volparts.model import Model
from volparts.scene import Scene

MOST_PARTS = 30  # that count in a photo whose labels are incomplete
SAME_FACE = 0.7  # IoU
ANY_NAME = ""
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
class Score:
    scene: Scene
    complete: bool
    outcomes: list[Outcome]
    right: tuple[int, ...]  # reported parts, at each of the LEVELS
    invented: list[str]  # the volumes of reported parts in no true part's place
    candidates: list[tuple[float, bool, bool]]  # at any threshold: probability, whether right, whether required
    layout: dict[str, list[float]] = field(default_factory=dict)
    excused: int = 0  # reported parts that are neither right nor wrong, since they lie on optional ones
    true_faces: int = 0
    faces: dict[str, list[tuple[float, bool]]] = field(default_factory=dict)  # by what scored them

    @property
    def faults(self) -> int:
        missed = sum(not outcome.found[0] for outcome in self.outcomes)
        return missed + self.complete * (len(self.scene.parts) - self.excused - self.right[0])


def score_photos(model: Model, photos: Iterable[Annotated], oracle: bool = False) -> Iterator[Score]:
    """Run the model on annotated photos, and score each.

    With `oracle`, the true faces take the place of the hypotheses.
    """
    for truths in model.batches(photos, lambda truth: truth.photo):
        yield from map(
            _score, truths, _oracle(model, truths) if oracle else model.analyse([truth.photo for truth in truths])
        )


@torch_defaults()
def _oracle(model: Model, truths: list[Annotated]) -> list[Analysis]:
    if lacking := [truth.photo.file for truth in truths if not truth.has_faces]:
        raise VolpartsError(f"{lacking[0]}: oracle=true needs a pose or faces for every part")
    photos = [truth.photo for truth in truths]
    checkpoint = model.checkpoint
    cameras = Cameras.of([photo.camera for photo in photos], model.device)
    viewer = Viewer([photo.image for photo in photos], cameras, model.front_end)
    viewer.look([(number, Window.whole(photo.camera, checkpoint.settings.side)) for number, photo in enumerate(photos)])
    crops = [*viewer.crops.values()]
    cycles = [Cycles.of_masks(_true_masks(truth, crop.view).numpy()) for truth, crop in zip(truths, crops, strict=True)]
    inference = infer(checkpoint, viewer.looks(crops, crops), faces=abstract(cycles, checkpoint.aspects.detector))
    return analyses_of(inference, photos, checkpoint.aspects.labels)


def _true_masks(truth: Annotated, view: View) -> Bool[Tensor, "n h w"]:
    return true_faces(truth.pixels(view.camera)).masks.view(-1, *view.camera.size[::-1])


def _score(truth: Annotated, analysis: Analysis) -> Score:
    scene = analysis.scene.named()  # an approximate part claims no name, so it counts only towards the shape
    candidates = [entry.part for entry in analysis.fitted]  # the reported ones come first
    if not truth.complete:
        candidates = candidates[:MOST_PARTS]
    names = [part.volume for part in candidates]
    boxes = [projected_box(truth.vocabulary[part.volume], part.solid, scene.camera) for part in candidates]
    reported = min(len(scene.parts), len(candidates))
    # A manifest's optional part is neither right nor wrong under any name. A rendered one's name is known, and counts.
    is_ignored = [not true.required and truth.rendered is None for true in truth.parts]
    wanted = [
        ([] if ignored else true.volumes, true.box) for true, ignored in zip(truth.parts, is_ignored, strict=True)
    ]
    matches = [match(names[:reported], boxes[:reported], wanted, level) for level in LEVELS]
    right = matches[0]

    # For the confusion matrix, what is left over is paired by place alone.
    spare = [index for index in range(reported) if index not in right.values()]
    missed = [([] if index in right else [ANY_NAME], true.box) for index, true in enumerate(truth.parts)]
    mistaken = match([ANY_NAME] * len(spare), [boxes[index] for index in spare], missed, SAME_BOX)
    placed = right | {true: spare[index] for true, index in mistaken.items()}
    ignored_boxes = [true.box for true, ignored in zip(truth.parts, is_ignored, strict=True) if ignored]
    excused = sum(any(box_iou(boxes[index], box) >= SAME_BOX for index in spare) for box in ignored_boxes)

    def outcome(index: int, true: TruePart) -> Outcome:
        part = candidates[right[index]] if index in right else None
        errors: dict[str, float] | None = None if true.solid is None else {}
        if part and true.solid is not None:
            volumes = truth.vocabulary
            errors = pose_errors(volumes[part.volume], part.solid, volumes[true.volumes[0]], true.solid)
        return Outcome(
            volume=true.volumes[0],
            found=tuple(index in matched for matched in matches),
            named=names[placed[index]] if index in placed else None,
            lost_at=None if part else STAGES[max(_stages_passed(true, truth, report) for report in analysis.crops)],
            errors=errors,
            has_axes=errors is not None and has_axes(truth.vocabulary[true.volumes[0]]),
        )

    explained = {found: truth.parts[true].required for true, found in match(names, boxes, wanted, SAME_BOX).items()}
    required = {true: candidates[found] for true, found in right.items() if truth.parts[true].required}
    score = Score(
        scene=scene,
        complete=truth.complete,
        outcomes=[outcome(index, true) for index, true in enumerate(truth.parts) if true.required],
        right=tuple(map(len, matches)),
        invented=[names[index] for index in range(reported) if truth.complete and index not in placed.values()],
        candidates=[(part.probability, n in explained, explained.get(n, False)) for n, part in enumerate(candidates)],
        layout=layout_errors(truth, scene, required),
        excused=min(excused, len(spare)),
    )
    if truth.shape:
        score.layout |= {name: [value] for name, value in shape_errors(truth.shape, analysis.scene).items()}
    if truth.has_faces:
        score.true_faces, score.faces = _face_scores(truth, analysis.crops[0])
    return score


def _stages_passed(true: TruePart, truth: Annotated, report: CropReport) -> int:
    camera = truth.photo.camera
    box = report.crop.view.camera.project(camera.rays(true.box))
    (left, top), (right, bottom) = box.round().clamp_min(0).long().tolist()
    if report.cues.foreground[top : bottom + 1, left : right + 1].sum() < 0.15 * (box[1] - box[0]).prod():
        return 0
    cycles = torch.view_as_real(torch.from_numpy(report.cycles.points))

    def in_place(faces: list[int]) -> bool:
        return box_iou(torch.stack(tuple(cycles[faces].flatten(0, 1).aminmax(dim=0))), box) >= SAME_BOX

    if report.graph is None or not any(map(in_place, report.graph.members())):
        return 1
    named = [found.part for found in report.fitted if found.part.volume in true.volumes and in_place(found.faces)]
    boxes = [projected_box(truth.vocabulary[part.volume], part.solid, camera) for part in named]
    return 2 if not named else 3 + any(box_iou(other, true.box) >= SAME_BOX for other in boxes)


def _face_scores(truth: Annotated, report: CropReport) -> tuple[int, dict[str, list[tuple[float, bool]]]]:
    masks = _true_masks(truth, report.crop.view)
    faces = report.cycles
    graph = report.graph
    if graph is None or not len(faces.scores):
        return len(masks), {}
    # Where labels are incomplete, only what lies on a labelled part can be judged.
    areas = graph.shared.diagonal()
    probabilities = report.face_probabilities
    judged = truth.complete | (faces.areas_within(masks.any(0).numpy()) > areas / 2)
    duplicates = graph.shared >= SAME_FACE * (areas + areas[:, None] - graph.shared)
    scores = {
        "CRF": (duplicates @ probabilities) * _unrivalled(probabilities, graph.conflicts),
        "face detector": faces.scores,
        "face detector with suppression": faces.scores * _unrivalled(faces.scores, graph.conflicts),
    }
    ious = mask_iou(torch.from_numpy(faces.masks), masks)
    return len(masks), {name: _first_claims(torch.from_numpy(values * judged), ious) for name, values in scores.items()}


def _unrivalled(scores: Float[np.ndarray, " n"], conflicts: Bool[np.ndarray, "n n"]) -> Bool[np.ndarray, " n"]:
    kept = np.zeros(len(scores), bool)
    for index in np.argsort(-scores):
        kept[index] = not conflicts[index, kept].any()
    return kept


def _first_claims(scores: Float[Tensor, " n"], ious: Float[Tensor, "n m"]) -> list[tuple[float, bool]]:
    """List each scored hypothesis, and whether it is the first to match some true face."""
    claimed: set[int] = set()
    photos = []
    for index in scores.argsort(descending=True)[: int((scores > 0).sum())]:
        matches = set((ious[index] >= SAME_FACE).nonzero()[:, 0].tolist()) - claimed
        claimed |= matches
        photos.append((float(scores[index]), bool(matches)))
    return photos
