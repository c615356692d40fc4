"""A batch's inference in the forms that callers get: padded tensors, or a scene for each photo."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.files import path_digest
from volparts.common.host import starts, to_device
from volparts.common.tensors import cat, select, to_numpy
from volparts.crf import FaceGraph
from volparts.cues import Cues
from volparts.cues.crops import Crop
from volparts.faces import Cycles
from volparts.geometry import Cameras, Primitives
from volparts.inference import Choices, Inference
from volparts.io.photos import Photo
from volparts.parts import Face, Ground, Part, Reading
from volparts.placement.objects import objects_of
from volparts.placement.relations import relate
from volparts.placement.scale import with_depth
from volparts.scene import Scene
from volparts.vocabulary import Labels, Volume


class Prediction(NamedTuple):
    """The parts of B photos, padded to N each, the most probable first. Padding is 0, or -1 for an index."""

    valid: Bool[Tensor, "B N"]
    approximate: Bool[Tensor, "B N"]  # it only fills what the named parts left, and comes after them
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


class _Rows(NamedTuple):
    """The parts of a whole batch, run together, as the fields of a `Prediction`."""

    valid: Bool[Tensor, " n"]
    approximate: Bool[Tensor, " n"]
    volume: Int[Tensor, " n"]
    probability: Float[Tensor, " n"]
    presence: Float[Tensor, " n"]
    cost: Float[Tensor, " n"]
    primitives: Primitives


def prediction_of(inference: Inference, cameras: Cameras, batch_shape: tuple[int, ...]) -> Prediction:
    photos, device = batch_shape[0], inference.log_partition.device
    owners = to_device([crop.photo for crop in inference.choices.crops], device)
    log_partition = inference.log_partition.new_zeros(photos).index_add(0, owners, inference.log_partition)

    # Padding is a row of its own, tied to the graph so that a loss on no parts still has a gradient.
    zero, no = 0 * log_partition[:1], torch.zeros(1, dtype=torch.bool, device=device)
    nothing = Primitives(zero.expand(1, 3), zero, zero, zero.expand(1, 3, 3), zero.expand(1, 3))
    rows = cat(
        [
            *_named_rows(inference),
            *_approximate_rows(inference),
            _Rows(no, no, no.long() - 1, zero, zero, zero, nothing),
        ]
    )
    photo, objects = _photos_and_objects(inference)
    table = np.full((photos, np.bincount(photo, minlength=1).max()), -1)
    first_of_object = table.copy()
    for number in np.unique(photo):
        own = np.flatnonzero(photo == number)
        table[number, : len(own)] = own
        first_of_object[number, : len(own)] = (objects[own, None] == objects[own]).argmax(1)
    padded = select(rows, to_device(table, device))._asdict()
    primitives = padded.pop("primitives")._asdict()

    zoom = inference.parts.zoom if inference.parts else log_partition.new_ones(photos)
    ground = _grounds(inference)
    return Prediction(
        **padded,
        **primitives,
        object=to_device(first_of_object, device),
        ground=log_partition.new_zeros(photos, 4) if ground is None else ground,
        K=cameras.K * functional.pad(zoom[:, None, None].expand(-1, 1, 2), (0, 1), value=1),
        log_partition=log_partition,
        choices=inference.choices._replace(shape=batch_shape),
    )


def _grounds(inference: Inference) -> Float[Tensor, "photos 4"] | None:
    last = inference.completion or inference.parts
    return last.ground if last else None


def _named_rows(inference: Inference) -> list[_Rows]:
    parts, candidates, ranking = inference.parts, inference.choices.candidates, inference.choices.ranking
    if not (parts and candidates and ranking):
        return []
    device = parts.cost.device
    yes, volume = torch.ones_like(parts.cost, dtype=torch.bool), to_device(candidates.volume[ranking.candidate], device)
    rows = _Rows(yes, ~yes, volume, parts.probability, parts.presence, parts.cost, parts.primitives)
    return [select(rows, to_device(np.flatnonzero(ranking.reported), device))]


def _approximate_rows(inference: Inference) -> list[_Rows]:
    if not (inference.completion and (parts := inference.completion.parts)):
        return []
    probability, cost = inference.completion.probability, inference.completion.cost
    assert probability is not None and cost is not None
    yes = torch.ones_like(cost, dtype=torch.bool)
    return [_Rows(yes, yes, parts.volumes.number, probability, probability, cost, parts.primitives)]


def _photos_and_objects(inference: Inference) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """Of the reported named parts, and then of the approximate ones. Objects are numbered from 0 in each photo."""
    keys: list[tuple[int, Any]] = []
    on_solid: dict[tuple[int, int], int] = {}
    if ranking := inference.choices.ranking:
        firsts = objects_of(len(ranking.photo), ranking.joints or [])
        for row in np.flatnonzero(ranking.reported):
            keys.append((ranking.photo[row], firsts[row]))
            on_solid.setdefault((ranking.photo[row], ranking.solid[row]), firsts[row])
    if inference.completion and (parts := inference.completion.parts):
        keys += [
            (photo, on_solid.get((photo, solid), -solid))
            for photo, solid in zip(parts.photo, parts.object, strict=True)
        ]
    numbers = defaultdict[int, dict[int, int]](dict)
    objects = [numbers[photo].setdefault(key, len(numbers[photo])) for photo, key in keys]
    return np.array([photo for photo, _ in keys], int), np.array(objects, int)


def _approximate_parts(inference: Inference, photos: int) -> list[list[Part]]:
    """For each photo."""
    found: list[list[Part]] = [[] for _ in range(photos)]
    if not (inference.completion and (parts := inference.completion.parts)):
        return found
    objects = _photos_and_objects(inference)[1][-len(parts.photo) :]
    primitives, numbers, probabilities = to_numpy(
        (parts.primitives, parts.volumes.number, inference.completion.probability)
    )
    for row, photo in enumerate(parts.photo):
        volume = parts.volumes.choices[numbers[row]]
        size, taper, bend, rotation, translation = (field[row].astype(float) for field in primitives)
        part = Part(
            volume=volume.name,
            probability=float(probabilities[row]),
            size=size,
            shape=_shape(volume, taper, bend),
            rotation=rotation,
            translation=translation,
            object=int(objects[row]),
            approximate=True,
        )
        part.unseen = [axis for axis in part.end_on if axis == "z" or not volume.tied]
        found[photo].append(part)
    return found


def _shape(volume: Volume, taper: float, bend: float) -> dict[str, float]:
    return {name: float(value) for name, value in (("taper", taper), ("bend", bend)) if getattr(volume, name)[1]}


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
    grounds, lenses = to_numpy((_grounds(inference), (parts.zoom, fit.focal_spreads) if parts and fit else None))
    approximate = _approximate_parts(inference, len(photos))
    for number, (photo, camera, entries) in enumerate(zip(photos, inference.choices.cameras, found, strict=True)):
        scene = Scene([], camera, dict(labels.vocabulary), photo.file, photo.file and path_digest(photo.file))
        if grounds is not None and grounds[number].any():
            scene.ground = Ground(grounds[number, :3].astype(float), float(grounds[number, 3]))
        if lenses and camera.focal_spread:
            scene.camera = camera.estimated(float(lenses[0][number]), lenses[1][number])
        measured = photo.depth is not None and inference.cues.traits is not None
        for part, reported, placed, *_ in entries:
            if reported:
                (scene.parts if placed or not measured else scene.unscaled_parts).append(part)
        scene.parts += approximate[number]
        if inference.completion:
            scene.unexplained = round(float(inference.completion.unexplained[number]), 3)
            scene.walls = inference.completion.walls[number]
            scene.one_scale = all(entry.placed for entry in entries if entry.reported)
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
            _shape(volume, taper, bend),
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
