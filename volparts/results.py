"""A scene for each photo of an inference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch.nn import functional

from volparts.common.files import path_digest
from volparts.common.host import in_threads, to_device
from volparts.common.tensors import mapped, select, to_numpy
from volparts.fitting.visibility import truncated_axes
from volparts.geometry import Primitives
from volparts.inference import Inference
from volparts.io.photos import Photo, thumbnail
from volparts.parts import Face, Ground, Part, Reading
from volparts.placed import Placed, placed_parts
from volparts.placement.editing import extended
from volparts.placement.relations import relate
from volparts.placement.walls import find_walls
from volparts.scene import Scene
from volparts.vocabulary import Labels, Volume, symmetry_of
from volparts.vocabulary.symmetry import canonical


class FittedPart(NamedTuple):
    """A named part, with the crop and the faces there that it was fitted to."""

    part: Part
    reported: bool
    crop: int
    faces: list[int]


def scenes_of(inference: Inference, photos: Sequence[Photo], labels: Labels) -> tuple[list[Scene], list[FittedPart]]:
    """Return the scenes, and the best fit of every detection, reported or not, in the order of the ranking."""
    placed = placed_parts(inference)
    found = _named_parts(inference, placed, labels)
    parts = [entry.part for entry in found if entry.reported] + _approximate_parts(placed)
    grounds, units, zooms = to_numpy((placed.ground, placed.unit, placed.zoom))
    surveys = inference.layout.revised(inference.surveys)
    crops = inference.looks.crops
    dropped = np.zeros(len(photos), int)
    for crop, graph in zip(crops, inference.posterior.graphs if inference.posterior else [], strict=False):
        dropped[crop.photo] += (~graph.circuit.kept).sum()

    def scene_of(number: int) -> Scene:
        photo = photos[number]
        survey = surveys[number]
        given = inference.given[number]
        camera = inference.looks.cameras.each[number]
        if camera.focal_spread:
            camera = camera.estimated(float(zooms[number]), inference.layout.focal_spreads[number])
        ground = Ground(grounds[number, :3].astype(float), float(grounds[number, 3])) if grounds[number].any() else None
        if ground and given.up is not None:  # what the user gave comes back as it was, and not rounded
            ground = Ground(given.up, given.height or ground.height)
        in_metres = survey.in_metres or bool(given.height and ground)
        rows = np.flatnonzero(placed.table.photo == number)
        objects = dict.fromkeys(placed.table.object[rows].tolist())
        prompts = dict(zip(survey.asked_for or (), given.prompts, strict=False))
        scene = Scene(
            parts=[],
            camera=camera,
            volumes=dict(labels.vocabulary),
            file=photo.file,
            path_digest=photo.file and path_digest(photo.file),
            thumbnail=thumbnail(photo.image),
            units="metres" if in_metres else "relative",
            overcrowded=any(crop.overcrowded for crop in crops if crop.photo == number),
            dropped_groups=int(dropped[number]),
            ground=ground,
            objects_from="cues" if "joint" in inference.looks.cues.names else "contact",
            one_scale=survey.sees_depth,
            unexplained=round(float(inference.filled.unexplained[number]), 3) if survey.sees_depth else None,
        )
        if len(rows) or ground:  # else nothing fixes the unit in which a wall could be given
            scene.walls = [wall.scaled(1 / float(units[number])) for wall in find_walls(survey)]
        replaced = {}
        for row in rows:
            part = parts[row]
            prompt = prompts.get(placed.table.object[row])
            part.object = list(objects).index(placed.table.object[row])
            part.name = prompt and prompt.name
            if prompt and prompt.replaces:
                replaced[prompt.replaces] = part
            else:
                (scene.unscaled_parts if in_metres and not placed.at_scale[row] else scene.parts).append(part)
        return extended(given.start, scene, replaced) if given.start else scene

    return relate(in_threads(scene_of, range(len(photos))), placed.table.device), found


def _part(volume: Volume, probability: float, primitives: Primitives, row: int) -> Part:
    """Make a part of one row of some primitives on the host."""
    size, taper, bend, rotation, translation = (np.asarray(field[row], float) for field in primitives)
    shape = {name: float(value) for name, value in (("taper", taper), ("bend", bend)) if getattr(volume, name)[1]}
    part = Part(volume.name, probability, size, shape, rotation, translation, fitted_as=volume.name)
    part.unseen = [axis for axis in part.end_on if axis == "z" or not volume.tied]
    return part


def _approximate_parts(placed: Placed) -> list[Part]:
    table = placed.table
    primitives, numbers, probabilities = to_numpy((table.primitives, table.volumes.number, placed.probability))
    return [
        replace(
            _part(table.volumes.choices[numbers[row]], float(probabilities[row]), primitives, row), approximate=True
        )
        for row in np.flatnonzero(placed.approximate).tolist()
    ]


def _named_parts(inference: Inference, placed: Placed, labels: Labels) -> list[FittedPart]:
    """Describe every detection's winner, in the order of the ranking."""
    if not (inference.detections and (ranking := inference.ranking)):
        return []
    candidates, _, fits = inference.detections
    faces = inference.faces
    crops = inference.looks.crops
    device = placed.table.device
    winners = fits.primitives, fits.volumes, fits.targets, fits.optima.surfaces
    primitives, kinds, targets, surfaces = select(winners, to_device(ranking.candidate, device))
    # Those that are not reported keep their place in the picture, under the new focal length.
    zoom = placed.zoom[to_device(ranking.photo, device)]
    primitives = primitives._replace(
        translation=primitives.translation * functional.pad(zoom[:, None], (2, 0), value=1)
    )
    primitives, renamed, _ = canonical(primitives, kinds.table(symmetry_of))
    # Those that are reported have moved since, with their scene. They are the first rows of its table.
    reported = to_device(np.flatnonzero(ranking.reported), device)
    in_scene, renamed_in_scene = select((placed.table.primitives, placed.renamed), slice(len(reported)))
    primitives = mapped(lambda old, new: old.index_copy(0, reported, new), primitives, in_scene)
    renamed = renamed.index_copy(0, reported, renamed_in_scene)
    truncated = truncated_axes(kinds, primitives, targets.zoomed(zoom))
    primitives, probabilities, surfaces, truncated, contours = to_numpy(
        (primitives, fits.probability, renamed.gather(1, surfaces), truncated, faces.contours)
    )

    volumes = kinds.choices
    first_faces = faces.firsts
    found = []
    for row, (detection, winner) in enumerate(zip(ranking.detection, ranking.candidate, strict=True)):
        volume = volumes[candidates.volume[winner]]
        crop = int(candidates.picture[winner])
        members = candidates.faces[winner][candidates.faces[winner] >= 0]
        readings = {
            rival: Reading(volumes[candidates.volume[rival]].name, probability)
            for rival, probability in zip(candidates.table[detection], probabilities[detection].tolist(), strict=True)
            if rival >= 0
        }
        part = _part(volume, readings.pop(winner).probability, primitives, row)
        part.runners_up = sorted(readings.values(), key=lambda reading: -reading.probability)
        part.aspect = labels.aspect_name(labels.of_order(len(members))[candidates.label[winner]])
        outlines = crops[crop].to_photo(contours[members].astype(complex))
        part.faces = [
            Face(volume.surfaces[surface], np.c_[outline.real, outline.imag])
            for surface, outline in zip(surfaces[row], outlines, strict=False)
        ]
        cut_off = {axis for axis, cut in zip("xyz", truncated[row], strict=True) if cut}
        part.unseen = sorted({*part.unseen, *(cut_off & {"z"} if volume.tied else cut_off)})
        found.append(FittedPart(part, bool(ranking.reported[row]), crop, (members - first_faces[crop]).tolist()))
    return found
