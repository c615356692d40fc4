"""The features that the potentials see, for each group of faces and each label that it might take.

Their columns follow layout.py.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from volparts.aspects import FaceViews
from volparts.asv import Match, Spaces, signatures
from volparts.crf.graph import NEAR, FaceGraph
from volparts.crf.layout import LABEL_LAYOUT, columns
from volparts.cues import Cues, sample
from volparts.faces import Hypotheses
from volparts.geometry import Camera
from volparts.geometry.contours import area, as_complex, outward_normals, radius, turning

STEP = 3.0  # pixels from a contour at which its inside and outside are read
MATCHES = 8192  # of a group with a label, held at once


class Observation(NamedTuple):
    faces: Hypotheses
    graph: FaceGraph
    cues: Cues
    camera: Camera


class Cliques(NamedTuple):
    """The groups of one order."""

    slots: Int[Tensor, " g"]  # their places among the circuit's groups
    faces: Int[Tensor, "g order"]
    pairs: Int[Tensor, "g pairs"]  # the relational nodes within each; -1 where there is none
    features: Float[Tensor, "g clique_features"]
    outline: Float[Tensor, "g outline_features"]  # of the group's silhouette, were it a whole part
    labels: Float[Tensor, "g labels label_features"]


class Evidence(NamedTuple):
    singles: Cliques
    pairs: Cliques
    triples: Cliques

    def to(self, device: torch.device) -> "Evidence":
        return Evidence(*(Cliques(*(field.to(device) for field in cliques)) for cliques in self))

    @classmethod
    def cat(cls, graphs: Sequence["Evidence"]) -> "Evidence":
        shifted, groups, faces, pairs = [], 0, 0, 0
        for graph in graphs:
            shifted.append(
                [
                    c._replace(slots=c.slots + groups, faces=c.faces + faces, pairs=c.pairs + pairs * (c.pairs >= 0))
                    for c in graph
                ]
            )
            groups += sum(len(cliques.slots) for cliques in graph)
            faces, pairs = faces + len(graph.singles.slots), pairs + len(graph.pairs.slots)
        return cls(*(Cliques(*map(torch.cat, zip(*order, strict=True))) for order in zip(*shifted, strict=True)))


class Readings(NamedTuple):
    """The cues along each cycle, and over each face."""

    boundary: Float[Tensor, "n points"]
    crease: Float[Tensor, "n points"]
    hidden: Float[Tensor, "n points"]
    framed: Float[Tensor, "n points"]  # on the picture's edge
    beyond: Float[Tensor, "n points"]  # foreground just outside
    within: Float[Tensor, "3 n samples"]  # boundary, crease and foreground
    area: Float[Tensor, " n"]


def read_cues(faces: Hypotheses, cues: Cues) -> Readings:
    cycles, step = faces.cycles, STEP * outward_normals(faces.cycles)
    height, width = cues.boundary.shape
    framed = (cycles.real < 1) | (cycles.imag < 1) | (cycles.real > width - 2) | (cycles.imag > height - 2)
    boundary, crease = sample(torch.stack([cues.boundary, cues.crease]), cycles)
    hidden, beyond = sample(cues.hidden[None], cycles - step / 2)[0], sample(cues.foreground[None], cycles + step)[0]
    within = sample(torch.stack([cues.boundary, cues.crease, cues.foreground]), faces.interiors.to(cycles))
    return Readings(boundary, crease, hidden, framed.to(boundary), beyond, within, faces.areas.to(boundary))


def gather_evidence(photos: Sequence[Observation], spaces: list[Spaces], T: int) -> list[Evidence]:
    """Differentiable in the hypotheses' contours. All photos search the ASV spaces together."""
    views = [faces.views(cues, camera) for faces, _, cues, camera in photos]
    labels = [_label_features(photos, views, order, own, T) for order, own in enumerate(spaces, 1)]
    return [_evidence(*arguments) for arguments in zip(photos, views, zip(*labels, strict=True), strict=True)]


def _evidence(photo: Observation, views: FaceViews, labels: Sequence[Tensor]) -> Evidence:
    faces, graph, cues, camera = photo
    readings, (singles, pairs, triples) = read_cues(faces, cues), graph.groups
    features = [
        _face_features(faces, readings, views, cues),
        _pair_features(faces, readings, views, graph),
        _triple_features(graph).to(readings.area),
    ]
    inner_pairs = [singles[:, :0], torch.arange(len(pairs))[:, None], graph.links]
    slots = torch.arange(len(graph.promise)).split([len(singles), len(pairs), len(triples)])
    outlines = [_outline_features(groups, faces, readings, graph, camera) for groups in graph.groups]
    return Evidence(*map(Cliques, slots, graph.groups, inner_pairs, features, outlines, labels))


def _soft_log(values: Tensor) -> Tensor:
    return (values + 0.005).log()


def _face_features(faces: Hypotheses, readings: Readings, views: FaceViews, cues: Cues) -> Float[Tensor, "n f"]:
    edges = readings.boundary + readings.crease
    # Edges across the face, in units of its own width; those on its rim are left out.
    halved = faces.masks[:, ::2, ::2].numpy().astype(np.uint8)
    core = torch.from_numpy(np.stack([cv2.erode(mask, np.ones((3, 3), np.uint8)).ravel() for mask in halved])).float()
    across = core @ torch.stack([cues.boundary, cues.crease])[:, ::2, ::2].flatten(1).T
    turns = [turning(faces.cycles, reach) / reach for reach in (1, 4)]
    centred = faces.contours - faces.contours.mean(1, keepdim=True)
    features = [
        # Boundary strength
        *(reading.mean(1) for reading in (readings.boundary, readings.crease, readings.hidden, readings.framed)),
        *edges.sort(1).values[:, [3, 16]].T,
        *(4 * across.T.to(edges) / readings.area.sqrt()).log1p(),
        # Boundary complexity
        *((turn.square() + 1e-4).sqrt().sum(1).log() for turn in turns),
        torch.nn.functional.softplus(-turns[1], 50).sum(1).log1p(),
        _soft_log(faces.deviation),
        # The region, and the detector's opinion of it
        readings.within[2].mean(1),
        readings.beyond.mean(1),
        readings.area.log(),
        (readings.area / area(faces.cycles).clamp_min(1)).clamp_max(2),
        centred.square().mean(1).abs() / radius(faces.contours) ** 2,
        faces.scores,
        _soft_log(faces.classes[:, -1]),
        # Its normals: how sure, how slanted and how curved, both ways
        views.normals.norm(dim=2).mean(1),
        views.normals[..., 2].mean(1),
        *_soft_log(torch.linalg.svdvals(views.normals[..., :2] - views.normals[..., :2].mean(1, keepdim=True)).T / 10),
        # The qualitative surface labels within it, where they were asked for
        *(torch.zeros(6, len(edges)) if cues.surfaces is None else sample(cues.surfaces, faces.interiors).mean(2)),
    ]
    return torch.stack([column.to(edges) for column in features], 1)


def _pair_features(faces: Hypotheses, readings: Readings, views: FaceViews, graph: FaceGraph) -> Float[Tensor, "p f"]:
    """Contour alignment, and whether the shared stretch is a convex crease. Symmetric in the two faces."""
    pairs = graph.groups[1]
    shared = (graph.gaps[pairs, pairs.flip(1)] < NEAR).to(readings.area)
    weights = shared / shared.sum((1, 2), keepdim=True)

    # The abstracted contours are compared at their points nearest to the shared stretch.
    def closest(points: Complex[Tensor, "p 2 m"], contours: Complex[Tensor, "p 2 m"]) -> Int[Tensor, "p 2 m"]:
        return torch.cdist(torch.view_as_real(points.detach()), torch.view_as_real(contours.detach())).argmin(-1)

    contours, normals = faces.contours[pairs], outward_normals(faces.contours)[pairs]
    own, other = closest(faces.cycles[pairs], contours), closest(faces.cycles[pairs], contours.flip(1))
    offsets = contours.gather(2, own) - contours.flip(1).gather(2, other)
    distances = ((offsets * normals.gather(2, own).conj()).real.square() + 0.01).sqrt()
    opposed = -(normals.gather(2, own) * normals.flip(1).gather(2, other).conj()).real

    directions = views.normals.mean(1)[pairs]
    apart = views.interior.mean(1)[pairs].diff(dim=1)[:, 0]
    spread = as_complex(directions.diff(dim=1)[:, 0]) * apart.conj() / (apart.abs() + 1e-6)
    along = [readings.boundary[pairs], readings.crease[pairs], readings.hidden[pairs], opposed, distances.log1p()]
    features = [
        *((weights * values).sum((1, 2)) for values in along),
        *((shared * values).amax((1, 2)) for values in along[:2]),
        *shared.mean(2).sort(1).values.T,
        readings.area[pairs].log().diff(dim=1)[:, 0].abs(),
        readings.area[pairs].sum(1).log(),
        directions.prod(1).sum(1),
        spread.real,
        spread.imag.abs(),
    ]
    return torch.stack(features, 1)


def _triple_features(graph: FaceGraph) -> Float[Tensor, "t f"]:
    """Whether the three faces close up, and how nearly they meet at one corner."""
    triples = graph.groups[2]
    to_both = torch.stack([graph.gaps[triples[:, 0], triples[:, other]] for other in (1, 2)]).amax(0)
    return torch.stack([(graph.links >= 0).all(1).float(), to_both.amin(1).log1p()], 1)


def _outline_features(
    groups: Int[Tensor, "g k"], faces: Hypotheses, readings: Readings, graph: FaceGraph, camera: Camera
) -> Float[Tensor, "g f"]:
    """A whole part is bounded by boundary. Where its outline is a crease instead, a face is missing."""
    exposed = radius(faces.cycles)[groups][..., None].expand(-1, -1, faces.cycles.shape[1]).clone()
    for a, b in itertools.permutations(range(groups.shape[1]), 2):
        exposed[:, a] *= graph.gaps[groups[:, a], groups[:, b]] >= NEAR
    weights = exposed / (exposed.sum((1, 2), keepdim=True) + 1e-6)
    unsupported = (1 - readings.boundary - readings.crease - readings.framed).clamp_min(0) ** 2
    along = [readings.boundary, readings.crease, readings.hidden, readings.framed, readings.beyond, unsupported]
    along.append(readings.beyond * (1 - readings.boundary))  # the object goes on past the outline
    areas = readings.area[groups]
    features = [
        *((weights * values[groups]).sum((1, 2)) for values in along),
        (readings.within[2].mean(1)[groups] * areas).sum(1) / areas.sum(1),
        areas.sum(1).log(),
        faces.scores[groups].amin(1).to(areas),
        _soft_log(faces.deviation[groups].amax(1)).to(areas),
        torch.full_like(areas[:, 0], camera.source == "default"),  # perspective then says little about shape
    ]
    return torch.stack(features, 1)


def _label_features(
    photos: Sequence[Observation], views: list[FaceViews], order: int, spaces: Spaces, T: int
) -> list[Float[Tensor, "g labels f"]]:
    """Distance sets are pooled to a width that does not depend on T."""
    groups = [photo.graph.groups[order - 1] for photo in photos]
    counts, together = list(map(len, groups)), FaceViews.cat(list(map(FaceViews.select, views, groups)))
    if not sum(counts) * len(spaces):
        return [together.normals.new_zeros(count, len(spaces), len(columns(LABEL_LAYOUT))) for count in counts]
    chunks = torch.arange(sum(counts)).split(max(MATCHES // len(spaces), 1))
    pooled = [_pooled(spaces.match(signatures(together.select(chunk), T))) for chunk in chunks]
    features, rays = (torch.cat(pieces, 1).cpu().transpose(0, 1).split(counts) for pieces in zip(*pooled, strict=True))
    found = []
    for (_, _, cues, camera), own, missing in zip(photos, features, rays, strict=True):
        foreground = sample(cues.foreground[None], as_complex(camera.project(missing)))[0]
        found.append(torch.cat([own, own[..., -2:] * foreground], 2))
    return found


def _pooled(match: Match) -> tuple[Float[Tensor, "labels g f"], Float[Tensor, "labels g 2 3"]]:
    ordered = match.distance_set.flatten(2).sort(2).values
    quantiles = ordered[..., [int(share * (ordered.shape[2] - 1)) for share in (0.25, 0.5, 0.9, 1)]]
    per_face = match.distance_set.mean(3)
    distances = [match.distance[..., None], quantiles, per_face.amin(2, True), per_face.amax(2, True)]
    misfits = _soft_log(torch.cat([*distances, match.misfit, match.blended_misfit], 2))
    return torch.cat([misfits, match.shape, match.missing_shares], 2), match.missing_rays
