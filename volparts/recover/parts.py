"""Shape and pose for the CRF's choices: looked up in their labels' ASV spaces, then refined, all photos together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn import functional

from volparts.aspects import FaceViews, Labels
from volparts.asv import Spaces, signatures
from volparts.cues import Cues
from volparts.faces import Hypotheses
from volparts.geometry import Camera, Solids
from volparts.recover.choice import Choice
from volparts.recover.refine import refine
from volparts.recover.target import Targets, make_target
from volparts.recover.verdict import Contender
from volparts.scene import Face, Part
from volparts.settings import Settings
from volparts.vocabulary import symmetry_of

STARTS = 6
CONTENDER = 0.01  # a less probable volume is not worth fitting
END_ON = 0.97  # the cosine from which an axis points at the camera


class Place(NamedTuple):
    choices: list[Choice]  # the most probable first
    faces: Hypotheses
    cues: Cues
    camera: Camera  # of the working picture, to which the faces and cues belong
    photo_camera: Camera


class _Job(NamedTuple):
    place: int
    choice: Choice
    views: FaceViews
    target: Targets
    area: float


def recover(places: Sequence[Place], labels: Labels, spaces: list[Spaces], settings: Settings) -> list[list[Contender]]:
    """Each place's likely volumes, fitted."""
    jobs = [job for number, place in enumerate(places) for job in _jobs(number, place)]
    starts: dict[int, tuple[Solids, Tensor]] = {}
    for indices in _grouped(job.choice.label for job in jobs):
        label = jobs[indices[0]].choice.label
        query = signatures(FaceViews.cat([jobs[index].views for index in indices]), settings.T)
        solids, surfaces = spaces[len(label.faces) - 1].look_up(labels.index(label), query, STARTS)
        surfaces = functional.pad(surfaces, (0, 3 - len(label.faces)))
        starts |= {index: (solids.select(slice(row, row + 1)), surfaces[row]) for row, index in enumerate(indices)}

    contenders: list[list[Contender]] = [[] for _ in places]
    for indices in _grouped(job.choice.label.volume for job in jobs):
        volume = labels.vocabulary[jobs[indices[0]].choice.label.volume]
        solids, surfaces = Solids.cat([starts[i][0] for i in indices]), torch.stack([starts[i][1] for i in indices])
        best, start, costs = solids.select((slice(None), 0)), torch.zeros(len(indices), dtype=torch.long), None
        if settings.refinement_steps:
            targets = Targets.cat([jobs[index].target for index in indices], surfaces.device)
            at_points = surfaces.gather(2, targets.face[:, None].expand(-1, STARTS, -1))
            best, start, costs = refine(volume, solids, at_points, targets, settings.refinement_steps)
        best, shown = best.to(torch.device("cpu")), surfaces.cpu()[torch.arange(len(indices)), start.cpu()]
        for row, cost in enumerate([0.0] * len(indices) if costs is None else costs.tolist()):
            number, choice, _, target, area = jobs[indices[row]]
            part = _part(places[number], choice, labels, best.select(row), shown[row])
            known = places[number].camera.source != "default"
            contenders[number].append(Contender(choice, part, cost, area, float(target.covered.float().mean()), known))
    return [sorted(place, key=lambda contender: -contender.choice.probability) for place in contenders]


def _jobs(number: int, place: Place) -> Iterable[_Job]:
    likely = [choice for choice in place.choices if choice is place.choices[0] or choice.probability >= CONTENDER]
    for indices in _grouped(tuple(choice.faces) for choice in likely):  # rival volumes usually share their faces
        faces = place.faces.select(likely[indices[0]].faces)
        views, target = faces.views(place.cues, place.camera), make_target(faces, place.cues, place.camera)
        yield from (_Job(number, likely[i], views.select(None), target, float(faces.areas.sum())) for i in indices)


def _grouped(keys: Iterable[Hashable]) -> Iterable[list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return groups.values()


def _part(place: Place, choice: Choice, labels: Labels, solid: Solids, surfaces: Int[Tensor, " 3"]) -> Part:
    volume = labels.vocabulary[choice.label.volume]
    solid, renamed = symmetry_of(volume).canonical(solid)
    depth = float(solid.translation[2])  # one photo gives no distance, so each part is put at depth 1
    ranges = {"taper": volume.taper, "bend": volume.bend}
    rays = place.camera.rays(torch.view_as_real(place.faces.contours[choice.faces])).numpy()
    end_on = (functional.normalize(solid.translation, dim=0) @ solid.rotation).abs() > END_ON
    return Part(
        volume.name,
        choice.probability,
        solid.size.double().numpy() / depth,
        {name: float(getattr(solid, name)) for name, (_, highest) in ranges.items() if highest > 0},
        solid.rotation.double().numpy(),
        solid.translation.double().numpy() / depth,
        labels.aspect_name(choice.label),
        [
            Face(volume.surfaces[renamed[surface]], place.photo_camera.project_through_lens(outline))
            for surface, outline in zip(surfaces, rays, strict=False)
        ],
        unseen=[
            axis for axis, hidden in zip("xyz", end_on, strict=True) if hidden and (axis == "z" or not volume.tied)
        ],
    )
