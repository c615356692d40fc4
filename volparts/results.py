"""A batch's inference in the forms that callers get: padded tensors, or a scene for each photo."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.files import path_digest
from volparts.common.host import starts, to_device
from volparts.common.tensors import to_numpy
from volparts.crf import FaceGraph
from volparts.cues import Cues
from volparts.cues.crops import Crop
from volparts.faces import Cycles
from volparts.geometry import Cameras
from volparts.inference import Choices, Inference
from volparts.io.photos import Photo
from volparts.parts import Face, Ground, Part, Reading
from volparts.placement.objects import objects_of
from volparts.placement.relations import relate
from volparts.placement.scale import with_depth
from volparts.scene import Scene
from volparts.vocabulary import Labels


class Prediction(NamedTuple):
    """The parts of B photos, padded to N each, the most probable first. Padding is 0, or -1 for an index."""

    valid: Bool[Tensor, "B N"]
    volume: Int[Tensor, "B N"]  # among `model.volumes`
    probability: Float[Tensor, "B N"]
    presence: Float[Tensor, "B N"]  # of a part there, under any name
    cost: Float[Tensor, "B N"]  # of the fit: its robust sum of squared residuals
    size: Float[Tensor, "B N 3"]
    taper: Float[Tensor, "B N"]
    bend: Float[Tensor, "B N"]
    rotation: Float[Tensor, "B N 3 3"]
    translation: Float[Tensor, "B N 3"]
    object: Int[Tensor, "B N"]  # the place of the first part of its object
    ground: Float[Tensor, "B 4"]  # its normal and the camera's height; 0 where there is none
    K: Float[Tensor, "B 3 3"]  # as given, or as estimated
    log_partition: Float[Tensor, " B"]  # of the CRF, summed over the photo's crops
    choices: Choices


def prediction_of(inference: Inference, cameras: Cameras, batch_shape: tuple[int, ...]) -> Prediction:
    photos = batch_shape[0]
    parts, candidates, device = inference.parts, inference.choices.candidates, inference.log_partition.device
    owners = to_device([crop.photo for crop in inference.choices.crops], device)
    log_partition = inference.log_partition.new_zeros(photos).index_add(0, owners, inference.log_partition)
    table, volumes, objects = np.zeros((photos, 0), int), np.zeros(0, int), np.zeros(0, int)
    ground, K = log_partition.new_zeros(photos, 4), cameras.K
    values = [log_partition[:0].reshape(0, *shape) for shape in ((), (), (), (3,), (), (), (3, 3), (3,))]
    if parts and candidates and (ranking := inference.choices.ranking):
        ranks = np.arange(len(ranking.photo)) - np.searchsorted(ranking.photo, ranking.photo)
        table = np.full((photos, (ranks[ranking.reported] + 1).max(initial=0)), -1)
        table[ranking.photo[ranking.reported], ranks[ranking.reported]] = np.flatnonzero(ranking.reported)
        volumes, values = (
            candidates.volume[ranking.candidate],
            [parts.probability, parts.presence, parts.cost, *parts.primitives],
        )
        objects, ground = ranks[objects_of(len(ranks), ranking.joints or [])], parts.ground
        K = K * functional.pad(parts.zoom[:, None, None].expand(-1, 1, 2), (0, 1), value=1)
    index = to_device(table, device)
    padded = [torch.cat([field, field.new_zeros(1, *field.shape[1:])])[index] for field in values]
    volume, owner = (to_device(np.append(numbers, -1)[table], device) for numbers in (volumes, objects))
    choices = inference.choices._replace(shape=batch_shape)
    return Prediction._make([index >= 0, volume, *padded, owner, ground, K, log_partition, choices])


class Found(NamedTuple):
    """A part, with the crop and the faces there that it was fitted to."""

    part: Part
    reported: bool
    placed: bool  # at the scale of its scene
    crop: int
    faces: list[int]


class CropReport(NamedTuple):
    """What each stage made of one crop, for evaluation and for drawing."""

    crop: Crop
    cues: Cues
    cycles: Cycles
    contours: np.ndarray  # of the faces, as abstracted
    graph: FaceGraph | None
    face_probabilities: np.ndarray
    found: list[Found]


class Analysis(NamedTuple):
    """One photo's scene, with all that led to it."""

    scene: Scene
    found: list[Found]  # however improbable: the reported ones, and then the rest
    inference: Inference  # of its whole batch
    photo: int

    def crops(self) -> list[CropReport]:
        (crops, faces, graphs, *_), reports = self.inference.choices, []
        assert faces is not None
        for number in (number for number, crop in enumerate(crops) if crop.photo == self.photo):
            graph, probabilities = graphs[number] if graphs else None, np.zeros(0)
            if graphs and graph and self.inference.marginals is not None:
                groups = slice(*starts([other.circuit.kept for other in graphs])[number : number + 2])
                probabilities = to_numpy(self.inference.marginals[groups]).sum(1) @ graph.uses()
            contours = to_numpy(faces.contours[slice(*faces.firsts[number : number + 2])])
            found = [found for found in self.found if found.crop == number]
            reports.append(
                CropReport(
                    crops[number],
                    self.inference.cues[number],
                    faces.of_picture[number],
                    contours,
                    graph,
                    probabilities,
                    found,
                )
            )
        return reports


def analyses_of(inference: Inference, photos: Sequence[Photo], labels: Labels) -> list[Analysis]:
    (crops, _, graphs, *_), found = inference.choices, [list[Found]() for _ in photos]
    for entry in _found(inference, labels):
        found[crops[entry.crop].photo].append(entry)
    parts, fit, scenes = inference.parts, inference.choices.scene_fit, []
    fitted = zip(*to_numpy((parts.ground, parts.zoom, fit.focal_spreads)), strict=True) if parts and fit else None
    for photo, camera, entries in zip(photos, inference.choices.cameras, found, strict=True):
        scene = Scene([], camera, dict(labels.vocabulary), photo.file, photo.file and path_digest(photo.file))
        if fitted:
            ground, zoom, spread = next(fitted)
            scene.ground = Ground(ground[:3].astype(float), float(ground[3])) if ground.any() else None
            scene.camera = camera.estimated(float(zoom), spread) if camera.focal_spread else camera
        measured = photo.depth is not None and inference.cues.traits is not None
        for part, reported, placed, *_ in entries:
            if reported:
                (scene.parts if placed or not measured else scene.unscaled_parts).append(part)
        scene.units, scene.objects_from = (
            "metres" if measured else "relative",
            "cues" if inference.cues.traits else "contact",
        )
        scenes.append(scene)
    for crop, graph in zip(crops, graphs or [], strict=False):
        scenes[crop.photo].dropped_groups += int((~graph.circuit.kept).sum())
    scenes = [
        scene if photo.depth is None or inference.cues.traits else with_depth(scene, photo.depth)
        for scene, photo in zip(relate(scenes, inference.cues.device), photos, strict=True)
    ]
    return [Analysis(scene, found[n], inference, n) for n, scene in enumerate(scenes)]


def _found(inference: Inference, labels: Labels) -> list[Found]:
    (crops, faces, _, candidates, *_), fits, parts = inference.choices, inference.fits, inference.parts
    if not (faces and candidates and fits and parts and (ranking := inference.choices.ranking)):
        return []
    wanted = parts.primitives, fits.probability, parts.surfaces, parts.truncated, faces.contours
    primitives, probabilities, surfaces, truncated, contours = to_numpy(wanted)
    volumes, firsts, found = list(labels.vocabulary.values()), faces.firsts, []
    objects, placed = objects_of(len(ranking.photo), ranking.joints or []), np.zeros(len(ranking.photo), bool)
    if inference.choices.scene_fit:
        placed[ranking.reported] = inference.choices.scene_fit.placed
    for row, (detection, winner) in enumerate(zip(ranking.detection, ranking.candidate, strict=True)):
        size, taper, bend, rotation, translation = (field[row].astype(float) for field in primitives)
        volume, crop, members = volumes[candidates.volume[winner]], candidates.picture[winner], candidates.faces[winner]
        members, rivals = (
            members[members >= 0],
            zip(candidates.table[detection], probabilities[detection].tolist(), strict=True),
        )
        readings = {
            rival: Reading(volumes[candidates.volume[rival]].name, probability)
            for rival, probability in rivals
            if rival >= 0
        }
        outlines = crops[crop].to_photo(contours[members].astype(complex))
        part = Part(
            *readings.pop(winner),
            size,
            {name: float(value) for name, value in (("taper", taper), ("bend", bend)) if getattr(volume, name)[1]},
            rotation,
            translation,
            labels.aspect_name(labels.of_order(len(members))[candidates.label[winner]]),
            [
                Face(volume.surfaces[surface], np.c_[outline.real, outline.imag])
                for surface, outline in zip(surfaces[row], outlines, strict=False)
            ],
            sorted(readings.values(), key=lambda reading: -reading.probability),
            object=int((np.unique(objects[ranking.photo == ranking.photo[row]]) < objects[row]).sum()),
        )
        unseen = {*part.end_on, *(axis for axis, cut in zip("xyz", truncated[row], strict=True) if cut)}
        part.unseen = sorted(unseen & {"z"} if volume.tied else unseen)
        found.append(
            Found(part, bool(ranking.reported[row]), bool(placed[row]), int(crop), (members - firsts[crop]).tolist())
        )
    return found
