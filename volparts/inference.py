"""The paper's stages in order, for a batch of crops with their cues.

Face hypotheses, relational graphs, the CRF, detections, fits, and the parts of each photo. Every stage takes the whole
batch, and changes nothing that it is given.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.asv import Neighbours
from volparts.common.host import in_threads, starts, to_device
from volparts.common.tensors import select, to_numpy
from volparts.components import AspectDatabase, Checkpoint
from volparts.config import Settings
from volparts.crf import Beliefs, Circuit, Detection, FaceGraph, Features, Labelings, build_graph, compute_features
from volparts.cues import CueBatch
from volparts.cues.crops import Crop, cameras_of
from volparts.cues.prompts import CropPrompt
from volparts.faces import Hypotheses, find_faces
from volparts.faces.readings import Readings, read_cues
from volparts.fitting.contact import contact_scales
from volparts.fitting.fits import Candidates, Fits, fit_candidates
from volparts.fitting.solver import Optima
from volparts.fitting.targets import Silhouettes, make_targets
from volparts.geometry import Cameras, Primitives
from volparts.surfaces import with_surfaces
from volparts.vocabulary import Vocabulary, Volumes

WORTH_FITTING = 0.3  # the CRF's probability of a detection


class Ranking(NamedTuple):
    """Each detection's winning candidate. Photo by photo, the reported ones come first, most probable first."""

    photo: Int[np.ndarray, " n"]
    detection: Int[np.ndarray, " n"]
    candidate: Int[np.ndarray, " n"]
    reported: Bool[np.ndarray, " n"]


class Choices(NamedTuple):
    """The discrete choices of one inference. Given them again, the result is a smooth function of pixels and K."""

    crops: list[Crop]
    faces: Hypotheses | None = None
    graphs: list[FaceGraph] | None = None
    candidates: Candidates | None = None
    neighbours: Sequence[Neighbours | None] = (None,) * 3  # in the ASV spaces of each order
    silhouettes: Silhouettes | None = None
    optima: Optima | None = None  # of the fits, with what fixes their correspondences
    ranking: Ranking | None = None
    shape: tuple[int, ...] = ()  # of the images, if they were tensors


class Parts(NamedTuple):
    """In the order of the ranking."""

    primitives: Primitives  # the reported ones in contact
    probability: Float[Tensor, " n"]
    presence: Float[Tensor, " n"]  # under any name
    cost: Float[Tensor, " n"]


class Inference(NamedTuple):
    """A batch's parts, with all that led to them. The later fields are None if nothing was found for them."""

    choices: Choices
    cues: CueBatch
    log_partition: Float[Tensor, " crops"]
    marginals: Float[Tensor, "groups labels"] | None = None
    fits: Fits | None = None
    parts: Parts | None = None


def infer(
    checkpoint: Checkpoint, cameras: Cameras, cues: CueBatch, given: Choices, volume: str | None = None
) -> Inference:
    """`cameras` are the photos', and `cues` those of `given.crops`. The choices that are not given are made."""
    aspects, settings, crops = checkpoint.aspects, checkpoint.settings, given.crops
    sizes, cameras = [camera.size for camera in cameras.each], cameras_of(crops, cameras)
    faces = given.faces or find_faces(cues.host, aspects.detector, settings, [crop.prompt for crop in crops])
    if not len(faces.scores):
        # Tied to the cues, so that a loss on an empty batch still has a gradient, of 0.
        return Inference(Choices(crops, faces), cues, 0 * (cues.maps.values[0, 0] + cameras.K[:, 2, 2]))
    if checkpoint.surfaces and "surfaces" not in checkpoint.potentials.without:
        cues = cues.with_surfaces(
            [with_surfaces(crop.view, cues[n], checkpoint.surfaces) for n, crop in enumerate(crops)]
        )

    graphs = given.graphs or build_graphs(faces, cues, settings)
    readings, features, neighbours = read_features(faces, graphs, cues, cameras, aspects, settings, given.neighbours)
    labelings = Labelings(Circuit.cat([graph.circuit for graph in graphs]), checkpoint.potentials(features))
    log_partition, marginals = labelings.log_partition_and_marginals()
    choices = Choices(crops, faces, graphs, given.candidates, neighbours)
    if choices.candidates is None:
        detections = _detect(
            checkpoint, choices, sizes, volume, *to_numpy((marginals, labelings.best(), readings.foreground))
        )
        if not any(detections):
            return Inference(choices, cues, log_partition, marginals)
        choices = choices._replace(candidates=Candidates.of(detections, graphs, aspects.labels))

    candidates = choices.candidates
    assert candidates is not None
    silhouettes = given.silhouettes or Silhouettes.of(candidates.groups()[0], faces, cues)
    fits = fit_candidates(
        candidates,
        candidates.probabilities(marginals, len(aspects.labels.vocabulary)),
        readings.views,
        make_targets(silhouettes, faces, readings, cues, cameras),
        cameras.guessed,
        aspects.labels,
        aspects.spaces,
        checkpoint.calibration,
        settings,
        given.optima,
    )
    ranking = given.ranking or _rank(checkpoint, crops, candidates, to_numpy(fits.probability), volume)
    choices = choices._replace(silhouettes=silhouettes, optima=fits.optima, ranking=ranking)
    parts = _parts(ranking, candidates, fits, readings, aspects.labels.vocabulary)
    return Inference(choices, cues, log_partition, marginals, fits, parts)


def build_graphs(faces: Hypotheses, cues: CueBatch, settings: Settings) -> list[FaceGraph]:
    return in_threads(build_graph, faces.of_picture, cues.host, [settings] * len(cues))


def read_features(
    faces: Hypotheses,
    graphs: Sequence[FaceGraph],
    cues: CueBatch,
    cameras: Cameras,
    aspects: AspectDatabase,
    settings: Settings,
    neighbours: Sequence[Neighbours | None] = (None,) * 3,
) -> tuple[Readings, Features, Sequence[Neighbours | None]]:
    readings = read_cues(faces, cues, cameras)
    return readings, *compute_features(faces, readings, graphs, cues, cameras, aspects.spaces, settings.T, neighbours)


def _detect(
    checkpoint: Checkpoint,
    choices: Choices,
    sizes: list[tuple[int, int]],
    volume: str | None,
    marginals: Float[np.ndarray, "groups labels"],
    best: np.ndarray,
    foreground: Float[np.ndarray, " faces"],
) -> list[list[Detection]]:
    """For each crop. `sizes` are those of the photos."""
    crops, faces, graphs, *_ = choices
    assert faces is not None and graphs is not None
    groups, firsts = starts([graph.circuit.kept for graph in graphs]), faces.firsts

    def detect(number: int) -> list[Detection]:
        crop, graph, cycles, rows = (
            crops[number],
            graphs[number],
            faces.of_picture[number],
            slice(*groups[number : number + 2]),
        )
        beliefs, members = Beliefs(marginals[rows], graph, checkpoint.aspects.labels), graph.faces()
        within = foreground[firsts[number] : firsts[number + 1]]
        if crop.prompt:
            return [beliefs.pointed_out(crop.prompt, cycles, within, volume)]
        found = beliefs.detect(best[rows], min(checkpoint.settings.threshold, WORTH_FITTING))
        found = [
            detection
            for detection in found
            if crop.keeps(cycles.points[members[detection.candidates[0, 0]]].mean(), sizes[crop.photo])
        ]
        if volume is None:
            return found
        masks = (cycles.select(members[detection.candidates[0, 0]]).masks.max(0) for detection in found)
        return [beliefs.pointed_out(CropPrompt(mask, "mask"), cycles, within, volume) for mask in masks]

    return in_threads(detect, range(len(crops)))


def _rank(
    checkpoint: Checkpoint,
    crops: list[Crop],
    candidates: Candidates,
    probabilities: Float[np.ndarray, "detections most"],
    volume: str | None,
) -> Ranking:
    names, table = np.array(list(checkpoint.aspects.labels.vocabulary)), candidates.table
    wanted = (table >= 0) & (names[candidates.volume[table]] == volume)
    winner = np.arange(len(table)), (probabilities + wanted).argmax(1)
    photo, prompted = np.array(
        [(crops[n].photo, crops[n].prompt is not None) for n in candidates.picture[table[winner]]]
    ).T
    reported = (probabilities.sum(1) >= checkpoint.settings.threshold) | (prompted > 0)
    order = np.lexsort((-probabilities[winner], ~reported, photo))
    return Ranking(photo[order], order, table[winner][order], reported[order])


def _parts(ranking: Ranking, candidates: Candidates, fits: Fits, readings: Readings, vocabulary: Vocabulary) -> Parts:
    (photo, detection, candidate, reported), device = ranking, fits.probability.device
    primitives, cost = select((fits.primitives, fits.cost), to_device(candidate, device))
    faces = candidates.faces[candidate]
    scales = contact_scales(
        primitives,
        Volumes(tuple(vocabulary.values()), to_device(candidates.volume[candidate], device)),
        readings.views.contours[to_device(np.where(faces >= 0, faces, faces[:, :1]), device)],
        np.where(reported, photo, -1 - detection),  # the others stay alone
    )
    rivals = fits.probability[to_device(detection, device)]
    winners = to_device(candidate - candidates.table[detection, 0], device)
    return Parts(primitives.scaled(scales), rivals.gather(1, winners[:, None])[:, 0], rivals.sum(1), cost)
