"""The paper's stages, which name parts: from face hypotheses through the CRF to a fit for each likely volume."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from volparts.asv import Neighbours
from volparts.common.host import in_threads, starts, to_device
from volparts.common.tensors import select, to_numpy
from volparts.components import AspectDatabase, Checkpoint
from volparts.config import Settings
from volparts.crf import Beliefs, Circuit, Detection, FaceGraph, Features, Labelings, build_graph, compute_features
from volparts.cues import CueBatch
from volparts.cues.crops import Looks, cameras_of
from volparts.cues.prompts import CropPrompt
from volparts.faces import Hypotheses
from volparts.faces.readings import Readings, read_cues
from volparts.fitting.fits import Candidates, Fits, fit_candidates, rescore
from volparts.fitting.problem import Optima
from volparts.fitting.rescoring import Weights
from volparts.fitting.targets import Silhouettes, Targets, make_targets
from volparts.geometry import Cameras
from volparts.geometry.maps import Maps
from volparts.vocabulary import Volumes

WORTH_FITTING = 0.3  # the CRF's probability of a detection


class Posterior(NamedTuple):
    """What the CRF makes of a batch's faces."""

    graphs: list[FaceGraph]
    readings: Readings
    neighbours: Sequence[Neighbours | None]  # in the ASV spaces of each order
    labelings: Labelings
    log_partition: Float[Tensor, " crops"]
    marginals: Float[Tensor, "groups labels"]


class Detections(NamedTuple):
    """Where the CRF believes parts to be, with a fit for each volume that each may be."""

    candidates: Candidates
    silhouettes: Silhouettes
    fits: Fits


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


def label_faces(
    checkpoint: Checkpoint,
    looks: Looks,
    faces: Hypotheses,
    graphs: list[FaceGraph],
    neighbours: Sequence[Neighbours | None] = (None,) * 3,
) -> Posterior:
    """Run the CRF on each crop's graph. ASV `neighbours` that are not given are searched for."""
    cameras = cameras_of(looks.crops, looks.cameras)
    readings, features, neighbours = read_features(
        faces, graphs, looks.cues, cameras, checkpoint.aspects, checkpoint.settings, neighbours
    )
    labelings = Labelings(Circuit.cat([graph.circuit for graph in graphs]), checkpoint.potentials(features))
    return Posterior(graphs, readings, neighbours, labelings, *labelings.log_partition_and_marginals())


def find_candidates(
    checkpoint: Checkpoint, looks: Looks, faces: Hypotheses, posterior: Posterior, volume: str | None
) -> Candidates | None:
    """List the detections, and the volumes that are worth fitting to each. `volume` is always among those."""
    graphs = posterior.graphs
    labels = checkpoint.aspects.labels
    marginals, scores, foreground = to_numpy(
        (posterior.marginals, posterior.labelings.scores, posterior.readings.foreground)
    )
    best = posterior.labelings.circuit.best(scores)
    first_groups = starts([graph.circuit.kept for graph in graphs])
    first_faces = faces.firsts
    threshold = min(checkpoint.settings.threshold, WORTH_FITTING)

    def detect(number: int) -> list[Detection]:
        crop = looks.crops[number]
        graph = graphs[number]
        cycles = faces.of_picture[number]
        groups = slice(*first_groups[number : number + 2])
        within = foreground[slice(*first_faces[number : number + 2])]
        beliefs = Beliefs(marginals[groups], graph, labels)
        best_fit = []
        if crop.prompt:
            wanted = crop.prompt.volume or volume
            best_fit = [beliefs.pointed_out(crop.prompt, cycles, within, wanted)]
            if wanted or crop.perspective is None:  # it cannot be one of an object's several parts
                return best_fit
        members = graph.faces()
        photo_size = looks.cameras.each[crop.photo].size
        found = [
            detection
            for detection in beliefs.detect(best[groups], threshold)
            if crop.keeps(cycles.points[members[detection.candidates[0, 0]]].mean(), photo_size)
        ]
        if volume is None:
            return best_fit + found
        masks = (cycles.select(members[detection.candidates[0, 0]]).masks.max(0) for detection in found)
        return [beliefs.pointed_out(CropPrompt(mask, "mask"), cycles, within, volume) for mask in masks]

    detections = in_threads(detect, range(len(looks.crops)))
    return Candidates.of(detections, graphs, labels) if any(detections) else None


def fit_detections(
    checkpoint: Checkpoint,
    looks: Looks,
    faces: Hypotheses,
    posterior: Posterior,
    candidates: Candidates,
    depth: Maps | None,
) -> Detections:
    """Fit and rescore every candidate. `depth` holds any sensor's readings in each crop."""
    aspects = checkpoint.aspects
    volumes = Volumes(tuple(aspects.labels.vocabulary.values()), to_device(candidates.volume, looks.cues.device))
    silhouettes = Silhouettes.of(candidates.groups()[0], faces, looks.cues)
    targets = targets_of(candidates, silhouettes, looks, faces, posterior, depth)
    optima = fit_candidates(candidates, volumes, posterior.readings.views, targets, aspects.spaces, checkpoint.settings)
    fits = rescored(checkpoint, looks, posterior, candidates, optima, volumes, targets)
    return Detections(candidates, silhouettes, fits)


def targets_of(
    candidates: Candidates,
    silhouettes: Silhouettes,
    looks: Looks,
    faces: Hypotheses,
    posterior: Posterior,
    depth: Maps | None = None,
) -> Targets:
    """Make what each candidate is fitted to. It is differentiable in the cues and the cameras."""
    device = looks.cues.device
    cameras = cameras_of(looks.crops, looks.cameras)
    targets = make_targets(silhouettes, faces, posterior.readings, looks.cues, cameras, depth)
    photo = to_device([crop.photo for crop in looks.crops], device)[targets.picture]
    targets = targets.with_solids(photo, looks.overviews.cues, cameras_of(looks.overviews.crops, looks.cameras))
    return select(targets, to_device(candidates.groups()[1], device))


def rescored(
    checkpoint: Checkpoint,
    looks: Looks,
    posterior: Posterior,
    candidates: Candidates,
    optima: Optima,
    volumes: Volumes,
    targets: Targets,
) -> Fits:
    guessed = to_device(np.array([crop.view.camera.guessed for crop in looks.crops]), looks.cues.device)
    weights = checkpoint.calibration if checkpoint.settings.refinement_steps else Weights()
    return rescore(candidates, optima, volumes, targets, posterior.marginals, guessed, weights)
