"""Shape and pose for the CRF's choices: looked up in their labels' ASV spaces, then refined, all photos together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.aspects import FaceViews, Labels
from volparts.asv import Spaces, signatures
from volparts.cues import Cues
from volparts.faces import Hypotheses
from volparts.geometry import Camera, Solids
from volparts.recover.choice import Choice
from volparts.recover.ground import confirm_ground
from volparts.recover.refine import refine
from volparts.recover.target import Targets, make_target
from volparts.recover.verdict import Contender
from volparts.scene import Face, Part
from volparts.settings import Settings
from volparts.vocabulary import Volume, symmetry_of

STARTS = 6
CONTENDER = 0.01  # a less probable volume is not worth fitting
END_ON = 0.97  # the cosine from which an axis points at the camera
Key = TypeVar("Key")


class Place(NamedTuple):
    choices: list[Choice]  # the most probable first
    faces: Hypotheses
    cues: Cues
    camera: Camera  # of the working picture, to which the faces and cues belong
    photo_camera: Camera


class _Job(NamedTuple):
    place: Place
    choice: Choice
    views: FaceViews
    target: Targets
    area: float


class _Start(NamedTuple):
    solids: Solids  # [1 STARTS]
    surfaces: Int[Tensor, "STARTS 3"]


def recover(places: Sequence[Place], labels: Labels, spaces: list[Spaces], settings: Settings) -> list[list[Contender]]:
    """Each place's likely volumes, fitted, the most probable first."""
    jobs = [job for place in places for job in _jobs(place)]
    starts: dict[int, _Start] = {}
    for label, indices in _grouped(job.choice.label for job in jobs).items():
        query = signatures(FaceViews.cat([jobs[index].views for index in indices]), settings.T)
        solids, surfaces = spaces[len(label.faces) - 1].look_up(labels.index(label), query, STARTS)
        surfaces = functional.pad(surfaces, (0, 3 - len(label.faces)))
        starts |= {
            index: _Start(solids.select(slice(row, row + 1)), surfaces[row]) for row, index in enumerate(indices)
        }

    fitted: dict[int, Contender] = {}
    axes: dict[Camera, list[Tensor]] = defaultdict(list)  # of the straight parts in each look
    by_volume = _grouped(labels.vocabulary[job.choice.label.volume] for job in jobs)
    for volume in sorted(by_volume, key=lambda volume: volume.bend[1]):  # the bent ones need those axes
        own = [jobs[index] for index in by_volume[volume]]
        own = [_grounded(job, axes[job.place.camera]) for job in own] if volume.bend[1] else own
        contenders = _fit(
            volume, own, [starts[index] for index in by_volume[volume]], labels, settings.refinement_steps
        )
        fitted |= zip(by_volume[volume], contenders, strict=True)
        for job, contender in zip(own, contenders, strict=True):
            if not volume.rounded and not volume.bend[1] and job.choice.probability > 0.5:
                axes[job.place.camera].append(contender.part.solid.rotation.T[2 * symmetry_of(volume).axial :])

    by_place = _grouped(id(job.place) for job in jobs).values()
    return [sorted((fitted[index] for index in own), key=lambda c: -c.choice.probability) for own in by_place]


def _grounded(job: _Job, axes: list[Float[Tensor, "n 3"]]) -> _Job:
    ground = confirm_ground(job.target.ground[0], torch.cat([torch.zeros(0, 3), *axes]))
    return job._replace(target=job.target._replace(ground=ground[None]))


def _fit(volume: Volume, jobs: list[_Job], starts: list[_Start], labels: Labels, steps: int) -> list[Contender]:
    solids, surfaces = Solids.cat([own.solids for own in starts]), torch.stack([own.surfaces for own in starts])
    best, start, costs = (
        solids.select((slice(None), 0)),
        torch.zeros(len(jobs), dtype=torch.long),
        torch.zeros(len(jobs)),
    )
    if steps:
        targets = Targets.cat([job.target for job in jobs], surfaces.device)
        at_points = surfaces.gather(2, targets.face[:, None].expand(-1, STARTS, -1))
        best, start, costs = refine(volume, solids, at_points, targets, steps)
    best, shown = best.to(torch.device("cpu")), surfaces.cpu()[torch.arange(len(jobs)), start.cpu()]
    return [
        Contender(
            choice,
            _part(place, choice, labels, best.select(row), shown[row]),
            cost,
            area,
            float(target.covered.float().mean()),
            place.camera.source != "default",
        )
        for row, ((place, choice, _, target, area), cost) in enumerate(zip(jobs, costs.tolist(), strict=True))
    ]


def _jobs(place: Place) -> Iterator[_Job]:
    likely = [choice for choice in place.choices if choice is place.choices[0] or choice.probability >= CONTENDER]
    for group, indices in _grouped(tuple(choice.faces) for choice in likely).items():  # rivals usually share faces
        faces = place.faces.select(list(group))
        views, target = faces.views(place.cues, place.camera), make_target(faces, place.cues, place.camera)
        yield from (_Job(place, likely[i], views.select(None), target, float(faces.areas.sum())) for i in indices)


def _grouped(keys: Iterable[Key]) -> dict[Key, list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return groups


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
