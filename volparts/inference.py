"""The paper's stages in order, for a batch of crops with their cues.

Face hypotheses, relational graphs, the CRF, detections, fits, the scene of each photo, and approximate parts for
what is left. Every stage takes the whole batch, and changes nothing that it is given.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.asv import Neighbours
from volparts.common.host import in_threads, starts, to_device
from volparts.common.tensors import select, to_numpy
from volparts.components import AspectDatabase, Checkpoint
from volparts.config import Settings
from volparts.crf import Beliefs, Circuit, Detection, FaceGraph, Features, Labelings, build_graph, compute_features
from volparts.cues import CueBatch
from volparts.cues.crops import Crop, Overviews, cameras_of
from volparts.cues.prompts import CropPrompt
from volparts.faces import Hypotheses, find_faces
from volparts.faces.readings import Readings, read_cues
from volparts.filling.completion import Completion, FillingChoices, Placed, choose_filling, complete
from volparts.filling.fill import Solids
from volparts.fitting.fits import Candidates, Fits, fit_candidates
from volparts.fitting.solver import Optima
from volparts.fitting.targets import Silhouettes, make_targets
from volparts.fitting.truncation import truncated_axes
from volparts.geometry import Camera, Cameras, Primitives
from volparts.geometry.maps import Maps
from volparts.placement.contact import contact_scales
from volparts.placement.ground import find_horizons
from volparts.placement.objects import Joint
from volparts.placement.ranking import Ranking, rank
from volparts.placement.scenes import Known, Reported, SceneFit, place_parts
from volparts.placement.survey import Depth, Survey
from volparts.surfaces import with_surfaces
from volparts.vocabulary import symmetry_of
from volparts.vocabulary.symmetry import canonical

WORTH_FITTING = 0.3  # the CRF's probability of a detection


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
    scene_fit: SceneFit | None = None
    cameras: Sequence[Camera] = ()  # of the photos, with the cue network's estimate of a focal length that is not given
    shape: tuple[int, ...] = ()  # of the images, if they were tensors
    overviews: Sequence[Crop] = ()  # of each photo
    filling: FillingChoices | None = None


class Parts(NamedTuple):
    """In the order of the ranking."""

    primitives: Primitives  # in the pose nearest upright; the reported ones at the scale of their scene
    probability: Float[Tensor, " n"]
    presence: Float[Tensor, " n"]  # under any name
    cost: Float[Tensor, " n"]
    surfaces: Int[Tensor, "n 3"]  # that its faces are
    truncated: Bool[Tensor, "n 3"]  # its axes
    ground: Float[Tensor, "photos 4"]  # its normal and the camera's height; 0 where there is none
    zoom: Float[Tensor, " photos"]  # by which the parts correct an estimated focal length


class Inference(NamedTuple):
    """A batch's parts, with all that led to them. The later fields are None if nothing was found for them."""

    choices: Choices
    cues: CueBatch
    log_partition: Float[Tensor, " crops"]
    marginals: Float[Tensor, "groups labels"] | None = None
    fits: Fits | None = None
    parts: Parts | None = None
    completion: Completion | None = None  # None if the cues know no solids


def infer(
    checkpoint: Checkpoint,
    cameras: Cameras,
    cues: CueBatch,
    given: Choices,
    volume: str | None = None,
    depths: Sequence[Depth | None] = (),
    overviews: Overviews | None = None,
) -> Inference:
    """`cameras` and `depths` are the photos', and `cues` those of `given.crops`. Choices not given are made.

    Without `overviews`, there must be one crop for each photo, which serves as its overview.
    """
    depths = depths or [None] * len(cameras.each)
    overviews = overviews or Overviews(given.crops, cues)
    horizons, crop_depths = find_horizons(given.crops, cues, overviews, depths)
    known = Known(
        horizons,
        focal_spreads=np.array([camera.focal_spread for camera in cameras.each]),
        in_metres=np.array([depth is not None for depth in depths]),
    )
    inference = _name_parts(checkpoint, cameras, cues, overviews, given, volume, known, crop_depths)
    choices = inference.choices._replace(overviews=overviews.crops)
    if overviews.cues.solids is None:
        return inference._replace(choices=choices)

    placed = _placed(inference, photos=len(depths))
    # A prompt asks for one object's best fit, and `volume` for parts of one name.
    prompted = {crop.photo for crop in given.crops if crop.prompt}
    wanted = [checkpoint.settings.approximate and not volume and photo not in prompted for photo in range(len(depths))]
    vocabulary = tuple(checkpoint.aspects.labels.vocabulary.values())
    filling = given.filling or choose_filling(
        overviews, placed, horizons, depths, wanted, vocabulary, checkpoint.settings.filling
    )
    completion, filling = complete(filling, overviews, cameras, placed)
    return inference._replace(choices=choices._replace(filling=filling), completion=completion)


def _name_parts(
    checkpoint: Checkpoint,
    photo_cameras: Cameras,
    cues: CueBatch,
    overviews: Overviews,
    given: Choices,
    volume: str | None,
    known: Known,
    depth: Maps | None,
) -> Inference:
    """The paper's stages, and the scene that their parts make."""
    aspects, settings, crops = checkpoint.aspects, checkpoint.settings, given.crops
    originals, cameras = photo_cameras.each, cameras_of(crops, photo_cameras)
    sizes = [camera.size for camera in originals]
    faces = given.faces or find_faces(cues.host, aspects.detector, settings, [crop.prompt for crop in crops])
    if not len(faces.scores):
        # Tied to the cues, so that a loss on an empty batch still has a gradient, of 0.
        return Inference(
            Choices(crops, faces, cameras=originals), cues, 0 * (cues.maps.values[0, 0] + cameras.K[:, 2, 2])
        )
    if checkpoint.surfaces and "surfaces" not in checkpoint.potentials.without:
        cues = cues.with_surfaces(
            [with_surfaces(crop.view, cues[n], checkpoint.surfaces) for n, crop in enumerate(crops)]
        )

    graphs = given.graphs or build_graphs(faces, cues, settings)
    readings, features, neighbours = read_features(faces, graphs, cues, cameras, aspects, settings, given.neighbours)
    labelings = Labelings(Circuit.cat([graph.circuit for graph in graphs]), checkpoint.potentials(features))
    log_partition, marginals = labelings.log_partition_and_marginals()
    choices = Choices(crops, faces, graphs, given.candidates, neighbours, cameras=originals)
    if choices.candidates is None:
        beliefs, scores, foreground = to_numpy((marginals, labelings.scores, readings.foreground))
        detections = _detect(checkpoint, choices, sizes, volume, beliefs, labelings.circuit.best(scores), foreground)
        if not any(detections):
            return Inference(choices, cues, log_partition, marginals)
        choices = choices._replace(candidates=Candidates.of(detections, graphs, aspects.labels))

    candidates = choices.candidates
    assert candidates is not None
    silhouettes = given.silhouettes or Silhouettes.of(candidates.groups()[0], faces, cues)
    targets = make_targets(silhouettes, faces, readings, cues, cameras, depth)
    if overviews.cues.solids is not None:
        photo = to_device([crop.photo for crop in crops], cues.device)[targets.picture]
        targets = targets.with_solids(photo, overviews.cues, cameras_of(overviews.crops, photo_cameras))
    fits = fit_candidates(
        candidates,
        candidates.probabilities(marginals, len(aspects.labels.vocabulary)),
        readings.views,
        targets,
        cameras.guessed,
        aspects.labels,
        aspects.spaces,
        checkpoint.calibration,
        settings,
        given.optima,
    )
    ranking = given.ranking or rank(crops, cues, overviews, faces, candidates, fits, settings.threshold, volume)
    choices = choices._replace(silhouettes=silhouettes, optima=fits.optima, ranking=ranking, scene_fit=given.scene_fit)
    parts, scene_fit = _place(choices, fits, readings, overviews, known, settings)
    return Inference(choices._replace(scene_fit=scene_fit), cues, log_partition, marginals, fits, parts)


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
        pointed_out = [beliefs.pointed_out(crop.prompt, cycles, within, volume)] if crop.prompt else []
        if pointed_out and (volume or crop.perspective is None):  # it cannot be one of an object's several parts
            return pointed_out
        found = beliefs.detect(best[rows], min(checkpoint.settings.threshold, WORTH_FITTING))
        found = [
            detection
            for detection in found
            if crop.keeps(cycles.points[members[detection.candidates[0, 0]]].mean(), sizes[crop.photo])
        ]
        if volume is None:
            return pointed_out + found
        masks = (cycles.select(members[detection.candidates[0, 0]]).masks.max(0) for detection in found)
        return [beliefs.pointed_out(CropPrompt(mask, "mask"), cycles, within, volume) for mask in masks]

    return in_threads(detect, range(len(crops)))


def _place(
    choices: Choices,
    fits: Fits,
    readings: Readings,
    overviews: Overviews,
    known: Known,
    settings: Settings,
) -> tuple[Parts, SceneFit | None]:
    ranking, candidates, device = choices.ranking, choices.candidates, fits.probability.device
    assert ranking and candidates
    (photo, detection, candidate, reported, joints, *_), fit = ranking, choices.scene_fit
    rows, faces = to_device(candidate, device), candidates.faces[candidate]
    primitives, surfaces, volumes, targets = select((fits.primitives, fits.surfaces, fits.volumes, fits.targets), rows)
    contours = readings.views.contours[to_device(np.where(faces >= 0, faces, faces[:, :1]), device)]
    ground, zoom = fits.cost.new_zeros(len(known.horizons), 4), fits.cost.new_ones(len(known.horizons))
    if joints is None:
        alone = np.where(reported, photo, -1 - detection)
        primitives = primitives.scaled(contact_scales(primitives, volumes, contours, alone))
    elif reported.any():
        place, kept = reported.cumsum() - 1, to_device(np.flatnonzero(reported), device)
        joints = [Joint(place[a], place[b], touching) for a, b, touching in joints]
        fields = select((primitives, surfaces, volumes, targets, contours), kept)
        chosen = Reported(photo[reported], joints, *fields, spreads=np.zeros(len(kept)))
        if overviews.cues.solids is not None:
            in_cue_units = to_device(~known.in_metres[chosen.photo], device)
            targets_in_scene = chosen.targets._replace(in_cue_units=in_cue_units)
            chosen = chosen._replace(targets=targets_in_scene, spreads=_distance_spreads(ranking, overviews))
        (placed, ground, zoom), fit = place_parts(chosen, known, settings, fit)
        by_part = zoom[to_device(photo, device)]
        # The rest keep their place in the picture, under the new focal length.
        others = primitives._replace(
            translation=primitives.translation * functional.pad(by_part[:, None], (2, 0), value=1)
        )
        primitives = Primitives(*(old.index_copy(0, kept, new) for old, new in zip(others, placed, strict=True)))
        targets = targets.zoomed(by_part)
    primitives, renamed, _ = canonical(primitives, volumes.table(symmetry_of))
    rivals = fits.probability[to_device(detection, device)]
    probability = rivals.gather(1, to_device(candidate - candidates.table[detection, 0], device)[:, None])[:, 0]
    seen = renamed.gather(1, surfaces), truncated_axes(volumes, primitives, targets)
    return Parts(primitives, probability, rivals.sum(1), fits.cost[rows], *seen, ground, zoom), fit


def _distance_spreads(ranking: Ranking, overviews: Overviews) -> Float[np.ndarray, " reported"]:
    """How far the depth cue may be out for each reported part, in log distance."""
    spreads = []
    for row in np.flatnonzero(ranking.reported):
        photo = ranking.photo[row]
        on_part = Survey.of(overviews.crops[photo], overviews.cues.host[photo]).distance_spread[ranking.shown[row]]
        spreads.append(on_part.mean() if len(on_part) else np.inf)
    return np.array(spreads)


def _placed(inference: Inference, photos: int) -> Placed:
    parts, fits, ranking = inference.parts, inference.fits, inference.choices.ranking
    if not (parts and fits and ranking and ranking.reported.any()):
        return Placed(None, [], inference.log_partition.new_zeros(photos, 4), inference.log_partition.new_ones(photos))
    rows = np.flatnonzero(ranking.reported)
    volumes = select(fits.volumes, to_device(ranking.candidate, parts.zoom.device))
    every = Solids(parts.primitives, volumes, ranking.photo, ranking.solid)
    shown = [area for row in rows if (area := ranking.shown[row]) is not None]
    return Placed(every.take(rows), shown, parts.ground, parts.zoom)
