"""The stages in order, for a batch of photos with their cues. Each takes the whole batch, and changes nothing.

Inference makes discrete choices, and keeps no gradients. replay.py gives those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from volparts.common.host import in_threads
from volparts.components import Checkpoint
from volparts.cues.crops import Looks
from volparts.faces import Hypotheses, find_faces
from volparts.filling.fill import Filled, fill
from volparts.naming import Detections, Posterior, build_graphs, find_candidates, fit_detections, label_faces
from volparts.placement.given import Given
from volparts.placement.layout import Layout
from volparts.placement.named import kept_parts, named_evidence, named_parts
from volparts.placement.ranking import Ranking, rank
from volparts.placement.sensor import readings_in_crops
from volparts.placement.survey import Survey
from volparts.placement.surveying import survey_photo


class Inference(NamedTuple):
    """A batch's parts, with all that led to them. A field is None if nothing was found for it."""

    looks: Looks
    given: Sequence[Given]
    faces: Hypotheses
    posterior: Posterior | None
    detections: Detections | None
    ranking: Ranking | None
    surveys: Sequence[Survey]
    filled: Filled
    layout: Layout


@torch.no_grad()
def infer(
    checkpoint: Checkpoint,
    looks: Looks,
    given: Sequence[Given] = (),
    volume: str | None = None,
    faces: Hypotheses | None = None,
) -> Inference:
    """Find the parts of a batch of photos.

    `volume` is the name that all parts must have. Given `faces` take the place of the search for them.
    """
    settings = checkpoint.settings
    device = looks.cues.device
    overviews = looks.overviews
    vocabulary = tuple(checkpoint.aspects.labels.vocabulary.values())
    given = given or [Given()] * len(overviews.crops)

    surveys = in_threads(survey_photo, overviews.crops, overviews.cues.host, [overviews.sees_depth] * len(given), given)
    readings = readings_in_crops(looks.crops, [own.depth for own in given], surveys, device)
    layout = Layout.of_grounds(surveys, vocabulary, device).added("kept", kept_parts(given, vocabulary, device), None)

    # The paper's stages.
    prompts = [crop.prompt for crop in looks.crops]
    faces = faces or find_faces(looks.cues.host, checkpoint.aspects.detector, settings, prompts)
    graphs = build_graphs(faces, looks.cues, settings) if len(faces.scores) else None
    posterior = label_faces(checkpoint, looks, faces, graphs) if graphs else None
    candidates = posterior and find_candidates(checkpoint, looks, faces, posterior, volume)
    detections = ranking = None
    if posterior and candidates:
        detections = fit_detections(checkpoint, looks, faces, posterior, candidates, readings)
        ranking, surveys = rank(looks, faces, candidates, detections.fits, surveys, given, settings, volume)

    # The named parts settle the lens and the ground. Then the filling explains the rest, and all are fitted together.
    if detections and ranking and ranking.reported.any():
        evidence = named_evidence(detections.fits, ranking, surveys, settings.fitting)
        layout = layout.added("named", named_parts(detections.fits, ranking, evidence), evidence)
        layout = layout.solved(surveys, settings)
    adds_parts = settings.approximate and overviews.sees_depth and volume is None
    filled = fill(layout, layout.revised(surveys), ranking, vocabulary, settings.filling, adds_parts)
    layout = layout.added("approximate", filled.parts, filled.evidence).solved(surveys, settings)
    return Inference(looks, given, faces, posterior, detections, ranking, surveys, filled, layout)
