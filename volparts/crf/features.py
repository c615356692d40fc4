"""The features that the potentials see, for each group of faces and each label that it might take.

Their columns follow layout.py. They are differentiable in the cues, the cameras and the hypotheses' contours.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.asv import Match, Neighbours, Spaces, signatures
from volparts.common.host import starts, to_device
from volparts.common.tensors import cat, select
from volparts.crf.graph import FaceGraph
from volparts.crf.layout import LABEL_LAYOUT, columns
from volparts.cues import CueBatch
from volparts.cues.maps import ATTRIBUTES, COMPOUND, FOREGROUND, TRAIT_STEP
from volparts.faces import Hypotheses
from volparts.faces.readings import Readings
from volparts.geometry import Cameras
from volparts.geometry.contours import area, as_complex, flatten, outward_normals, radius, turning

MATCHES = 2**17  # of a group with a label, held at once


class Cliques(NamedTuple):
    """The groups of one order."""

    slots: Int[Tensor, " g"]  # their places among the circuit's groups
    faces: Int[Tensor, "g order"]
    pairs: Int[Tensor, "g pairs"]  # the relational nodes within each; -1 where there is none
    features: Float[Tensor, "g clique_features"]
    outline: Float[Tensor, "g outline_features"]  # of the group's silhouette, were it a whole part
    labels: Float[Tensor, "g labels label_features"]


class Features(NamedTuple):
    singles: Cliques
    pairs: Cliques
    triples: Cliques

    @classmethod
    def cat(cls, graphs: Sequence["Features"]) -> "Features":
        shifted, groups, faces, pairs = [], 0, 0, 0
        for graph in graphs:
            shifted.append(
                cls(
                    *(
                        c._replace(
                            slots=c.slots + groups, faces=c.faces + faces, pairs=c.pairs + pairs * (c.pairs >= 0)
                        )
                        for c in graph
                    )
                )
            )
            groups += sum(len(cliques.slots) for cliques in graph)
            faces, pairs = faces + len(graph.singles.slots), pairs + len(graph.pairs.slots)
        return cat(shifted)


def compute_features(
    faces: Hypotheses,
    readings: Readings,
    graphs: Sequence[FaceGraph],
    cues: CueBatch,
    cameras: Cameras,
    spaces: Sequence[Spaces],
    T: int,
    held: Sequence[Neighbours | None] = (None,) * 3,
) -> tuple[Features, Sequence[Neighbours | None]]:
    """Those of all pictures' graphs together. The groups' slots follow `Circuit.cat` of their circuits.

    Also returns the ASV neighbours for each order, which can be `held` in a later call.
    """

    def joined(arrays: Sequence[np.ndarray]) -> Tensor:
        return to_device(np.concatenate(arrays), cues.device)

    groups = [
        joined([graph.groups[k] + first for graph, first in zip(graphs, faces.firsts, strict=False)]) for k in range(3)
    ]
    touching = [joined([graph.touching[k] for graph in graphs]) for k in range(3)]
    first_pairs, orders = (
        starts([graph.groups[1] for graph in graphs]),
        np.concatenate([graph.orders() for graph in graphs]),
    )
    links = joined(
        [graph.links + first * (graph.links >= 0) for graph, first in zip(graphs, first_pairs, strict=False)]
    )
    traits = _trait_features(faces, cues)
    features = [
        torch.cat([_face_features(faces, readings, cues), _soft_logit(traits)], 1),
        _pair_features(faces, readings, groups[1], touching[1]),
        # Whether three faces close up, and how nearly they meet at one corner
        joined([np.c_[(graph.links >= 0).all(1), np.log1p(graph.corners)] for graph in graphs]),
    ]
    by_order = zip(groups, spaces, held, strict=True)
    labels, neighbours = zip(
        *(_label_features(faces, readings, cues, cameras, T, *order) for order in by_order), strict=True
    )
    cliques = map(
        Cliques,
        [to_device(np.flatnonzero(orders == order), cues.device) for order in (1, 2, 3)],
        groups,
        [groups[0][:, :0], torch.arange(len(groups[1]), device=cues.device)[:, None], links],
        features,
        _outline_features(faces, readings, traits, cameras, groups, touching),
        labels,
    )
    return Features(*cliques), neighbours


def _soft_log(values: Tensor) -> Tensor:
    return (values + 0.005).log()


def _soft_logit(probabilities: Tensor) -> Tensor:
    return _soft_log(probabilities) - _soft_log(1 - probabilities)


def _trait_features(faces: Hypotheses, cues: CueBatch) -> Float[Tensor, "n 5"]:
    """Whether each face seems to belong to a compound object, and its part's geon attributes."""
    if cues.traits is None:
        return faces.scores.new_zeros(len(faces.scores), 5)
    traits = cues.traits.sample(faces.picture, (faces.interiors + (0.5 + 0.5j)) / TRAIT_STEP - (0.5 + 0.5j)).mean(1)
    return torch.cat([traits[:, COMPOUND, None], traits[:, ATTRIBUTES]], 1)


def _face_features(faces: Hypotheses, readings: Readings, cues: CueBatch) -> Float[Tensor, "n f"]:
    normals = readings.views.normals
    turns = torch.stack([turning(faces.cycles, reach) / reach for reach in (1, 4)], 1)
    centred = faces.contours - faces.contours.mean(1, keepdim=True)
    # The singular values of the normals' spread across the view
    spread = as_complex(normals - normals.mean(1, keepdim=True))
    total, lopsided = (spread * spread.conj()).real.sum(1), spread.square().sum(1).abs()
    spreads = (torch.stack([total + lopsided, total - lopsided], 1).clamp_min(1e-12) / 2).sqrt()
    surfaces = (
        cues.surfaces.sample(faces.picture, faces.interiors).mean(1)
        if cues.surfaces
        else spreads.new_zeros(len(total), 6)
    )
    features = [
        # Boundary strength, and the edges across the face in units of its own width
        *(reading.mean(1) for reading in (readings.boundary, readings.crease, readings.hidden, readings.framed)),
        *(readings.boundary + readings.crease).sort(1).values[:, 3:17:13].T,
        *(4 * _over_cores(faces, cues)[:, :2].T / faces.areas.sqrt()).log1p(),
        # Boundary complexity
        *(turns.square() + 1e-4).sqrt().sum(2).log().T,
        functional.softplus(-turns[:, 1], 50).sum(1).log1p(),
        _soft_log(faces.deviation),
        # The region, and the detector's opinion of it
        readings.foreground,
        readings.beyond.mean(1),
        faces.areas.log(),
        (faces.areas / area(faces.cycles).clamp_min(1)).clamp_max(2),
        centred.square().mean(1).abs() / radius(faces.contours) ** 2,
        faces.scores,
        _soft_log(faces.classes[:, -1]),
        # Its normals: how sure, how slanted and how curved, both ways
        normals.norm(dim=2).mean(1),
        normals[..., 2].mean(1),
        *_soft_log(spreads / 10).T,
        # The qualitative surface labels within it, where they were asked for
        *surfaces.T,
    ]
    return torch.stack(features, 1)


def _over_cores(faces: Hypotheses, cues: CueBatch) -> Float[Tensor, "n channels"]:
    """The cues, summed over each face's core."""
    layouts = cues.maps.layout.repeat(np.diff(faces.firsts), 0)
    rows = [first + stride * y + x for (y, x), (first, stride, _, _) in zip(faces.cores, layouts, strict=True)]
    pixels, bags = to_device(np.concatenate(rows), cues.device), to_device(starts(rows)[:-1], cues.device)
    return functional.embedding_bag(pixels, cues.maps.values, bags, mode="sum")


def _pair_features(
    faces: Hypotheses, readings: Readings, pairs: Int[Tensor, "p 2"], touching: Bool[Tensor, "p 2 points"]
) -> Float[Tensor, "p f"]:
    """Contour alignment, and whether the shared stretch is a convex crease. Symmetric in the two faces."""
    shared = touching.to(readings.boundary)
    weights = shared / shared.sum((1, 2), keepdim=True)

    # The abstracted contours are compared at their points nearest to the shared stretch.
    def closest(contours: Complex[Tensor, "p 2 m"]) -> Int[Tensor, "p 2 m"]:
        return torch.cdist(torch.view_as_real(cycles.detach()), torch.view_as_real(contours.detach())).argmin(-1)

    cycles, contours, normals = faces.cycles[pairs], faces.contours[pairs], outward_normals(faces.contours)[pairs]
    nearest, other = closest(contours), closest(contours.flip(1))
    offsets, outward = contours.gather(2, nearest) - contours.flip(1).gather(2, other), normals.gather(2, nearest)
    distances = ((offsets * outward.conj()).real.square() + 0.01).sqrt()
    opposed = -(outward * normals.flip(1).gather(2, other).conj()).real

    directions, areas = readings.views.normals.mean(1)[pairs], faces.areas[pairs]
    apart = readings.views.interior.mean(1)[pairs].diff(dim=1)[:, 0]
    spread = as_complex(directions.diff(dim=1)[:, 0]) * apart.conj() / (apart.abs() + 1e-6)
    along = torch.stack([*torch.stack(readings[:3])[:, pairs], opposed, distances.log1p()])
    features = [
        *(weights * along).sum((2, 3)),
        *(shared * along[:2]).amax((2, 3)),
        *shared.mean(2).sort(1).values.T,
        areas.log().diff(dim=1)[:, 0].abs(),
        areas.sum(1).log(),
        directions.prod(1).sum(1),
        spread.real,
        spread.imag.abs(),
    ]
    return torch.stack(features, 1)


def _outline_features(
    faces: Hypotheses,
    readings: Readings,
    traits: Float[Tensor, "n 5"],
    cameras: Cameras,
    groups: list[Int[Tensor, "g order"]],
    touching: list[Bool[Tensor, "g order points"]],
) -> list[Float[Tensor, "g f"]]:
    """A whole part is bounded by boundary. Where its outline is a crease instead, a face is missing."""
    unsupported = (1 - readings.boundary - readings.crease - readings.framed).clamp_min(0) ** 2
    goes_on = readings.beyond * (1 - readings.boundary)  # the object, past the outline
    along, radii = torch.stack([*readings[:5], unsupported, goes_on]), radius(faces.cycles)
    guessed, found = cameras.guessed[faces.picture].to(radii), []  # perspective then says little about shape
    for members, inner in zip(groups, touching, strict=True):
        exposed, areas = radii[members, None] * ~inner, faces.areas[members]
        features = [
            *(exposed * along[:, members]).sum((2, 3)) / (exposed.sum((1, 2)) + 1e-6),
            (readings.foreground[members] * areas).sum(1) / areas.sum(1),
            areas.sum(1).log(),
            faces.scores[members].amin(1),
            _soft_log(faces.deviation[members].amax(1)),
            guessed[members[:, 0]],
            *_soft_logit((traits[members] * areas[..., None]).sum(1) / areas.sum(1, keepdim=True)).T,
        ]
        found.append(torch.stack(features, 1))
    return found


def _label_features(
    faces: Hypotheses,
    readings: Readings,
    cues: CueBatch,
    cameras: Cameras,
    T: int,
    groups: Int[Tensor, "g order"],
    spaces: Spaces,
    held: Neighbours | None,
) -> tuple[Float[Tensor, "g labels f"], Neighbours | None]:
    if not len(groups) * len(spaces):
        return readings.boundary.new_zeros(len(groups), len(spaces), len(columns(LABEL_LAYOUT))), None
    step, pooled, found = max(MATCHES // len(spaces), 1), [], []
    for first in range(0, len(groups), step):
        query = signatures(select(readings.views, groups[first : first + step]), T)
        found.append(select(held, np.s_[:, first : first + step]) if held else spaces.neighbours(query))
        pooled.append(_pooled(spaces.match(query, found[-1])))
    features, missing = (values.transpose(0, 1) for values in cat(pooled, 1))
    picture = faces.picture[groups[:, 0]]
    foreground = cues.maps.sample(picture, cameras.project(picture, flatten(missing)))[..., FOREGROUND]
    return torch.cat([features, features[..., -2:] * foreground], 2), cat(found, 1)


def _pooled(match: Match) -> tuple[Float[Tensor, "labels g f"], Float[Tensor, "labels g 2 3"]]:
    """Distance sets are pooled to a width that does not depend on T. Also returns where faces are missing."""
    ordered = match.distance_set.flatten(2).sort(2).values
    quantiles = [ordered[..., int(share * (ordered.shape[2] - 1)), None] for share in (0.25, 0.5, 0.9, 1)]
    per_face = match.distance_set.mean(3)
    distances = [match.distance[..., None], *quantiles, per_face.amin(2, True), per_face.amax(2, True)]
    misfits = _soft_log(torch.cat([*distances, match.misfit, match.blended_misfit], 2))
    return torch.cat([misfits, match.shape, match.missing_shares], 2), match.missing_rays
