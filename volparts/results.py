"""A batch's inference in the forms that callers get: padded tensors, or a scene for each photo."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.common.files import path_digest
from volparts.common.host import starts, to_device
from volparts.common.tensors import to_numpy
from volparts.crf import FaceGraph
from volparts.cues import Cues
from volparts.cues.crops import Crop
from volparts.faces import Cycles
from volparts.fitting.relations import relate
from volparts.inference import Choices, Inference
from volparts.io.photos import Photo
from volparts.parts import Face, Part, Reading
from volparts.scene import Scene
from volparts.vocabulary import Labels


class Prediction(NamedTuple):
    """The parts of B photos, padded to N each, the most probable first. Padding is 0, and its volume -1."""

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
    log_partition: Float[Tensor, " B"]  # of the CRF, summed over the photo's crops
    choices: Choices


def prediction_of(inference: Inference, batch_shape: tuple[int, ...]) -> Prediction:
    photos = batch_shape[0]
    parts, candidates, device = inference.parts, inference.choices.candidates, inference.log_partition.device
    owners = to_device([crop.photo for crop in inference.choices.crops], device)
    log_partition = inference.log_partition.new_zeros(photos).index_add(0, owners, inference.log_partition)
    table, volumes = np.zeros((photos, 0), int), np.zeros(0, int)
    values = [log_partition[:0].reshape(0, *shape) for shape in ((), (), (), (3,), (), (), (3, 3), (3,))]
    if parts and candidates and (ranking := inference.choices.ranking):
        ranks = np.arange(len(ranking.photo)) - np.searchsorted(ranking.photo, ranking.photo)
        table = np.full((photos, (ranks[ranking.reported] + 1).max(initial=0)), -1)
        table[ranking.photo[ranking.reported], ranks[ranking.reported]] = np.flatnonzero(ranking.reported)
        volumes, values = (
            candidates.volume[ranking.candidate],
            [parts.probability, parts.presence, parts.cost, *parts.primitives],
        )
    index = to_device(table, device)
    padded = [torch.cat([field, field.new_zeros(1, *field.shape[1:])])[index] for field in values]
    volume = to_device(np.append(volumes, -1)[table], device)
    return Prediction._make([index >= 0, volume, *padded, log_partition, inference.choices._replace(shape=batch_shape)])


class Found(NamedTuple):
    """A part, with the crop and the faces there that it was fitted to."""

    part: Part
    reported: bool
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
    scenes = [
        Scene(
            [part for part, reported, *_ in entries if reported],
            camera,
            dict(labels.vocabulary),
            file,
            file and path_digest(file),
        )
        for entries, (_, camera, file) in zip(found, photos, strict=True)
    ]
    for crop, graph in zip(crops, graphs or [], strict=False):
        scenes[crop.photo].dropped_groups += int((~graph.circuit.kept).sum())
    return [Analysis(scene, found[n], inference, n) for n, scene in enumerate(relate(scenes, inference.cues.device))]


def _found(inference: Inference, labels: Labels) -> list[Found]:
    (crops, faces, _, candidates, *_), fits, parts = inference.choices, inference.fits, inference.parts
    if not (faces and candidates and fits and parts and (ranking := inference.choices.ranking)):
        return []
    wanted = parts.primitives, fits.probability, fits.surfaces, fits.truncated, faces.contours
    primitives, probabilities, surfaces, truncated, contours = to_numpy(wanted)
    volumes, firsts, found = list(labels.vocabulary.values()), faces.firsts, []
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
                for surface, outline in zip(surfaces[winner], outlines, strict=False)
            ],
            sorted(readings.values(), key=lambda reading: -reading.probability),
        )
        unseen = {*part.end_on, *(axis for axis, cut in zip("xyz", truncated[winner], strict=True) if cut)}
        part.unseen = sorted(unseen & {"z"} if volume.tied else unseen)
        found.append(Found(part, bool(ranking.reported[row]), int(crop), (members - firsts[crop]).tolist()))
    return found
