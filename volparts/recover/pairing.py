"""The evidence that a solid is fitted to, and which points of the unit volume answer to each piece of it."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.crf.features import read_cues
from volparts.cues import Cues, sample
from volparts.faces import Hypotheses
from volparts.geometry import Camera, Solids
from volparts.geometry.contours import as_complex, from_segments, radius
from volparts.geometry.mesh import edges, faces_camera, triangle_normals
from volparts.vocabulary import Volume

RIM_POINTS, PATCHES, MOST_EDGES = 48, 96, 96
# Neighbouring errors are far from independent, so each kind of evidence counts as this many measurements.
CYCLE_WEIGHT, RIM_WEIGHT, NORMAL_WEIGHT = 40.0, 8.0, 8.0
PASSED_WEIGHT = 0.03


class Target(NamedTuple):
    cycles: Complex[Tensor, "k points"]
    weights: Float[Tensor, "k points"]
    covered: Bool[Tensor, "k points"]  # the face goes on here, behind something or out of the picture
    creased: Bool[Tensor, "k points"]
    noise: float  # of the cycles, in pixels
    strayed: Float[Tensor, "1 h w"]  # pixels to the part's own faces or the nearest boundary
    strayed_trust: Float[Tensor, "1 h w"]
    normals: Float[Tensor, "2 h w"]
    normal_trust: Float[Tensor, "1 h w"]


class Pairing(NamedTuple):
    segments: Float[Tensor, "b c 2 3"]  # the edge nearest each cycle point
    rim: Float[Tensor, "b r 3"]  # points of the silhouette
    patches: Float[Tensor, "b n 3 3"]  # small triangles, whose normals are compared
    weights: Float[Tensor, "b c+r+2n"]


def make_target(faces: Hypotheses, cues: Cues) -> Target:
    readings, own = read_cues(faces, cues), faces.masks.any(0).numpy()
    lengths = (faces.cycles - faces.cycles.roll(1, 1)).abs()
    strength = 0.3 + 0.7 * (readings.boundary + readings.crease).clamp_max(1)
    strayed = cv2.distanceTransform((~own & (cues.boundary < 0.45).numpy()).view(np.uint8), cv2.DIST_L2, 3)
    core = torch.from_numpy(cv2.erode(own.view(np.uint8), np.ones((3, 3), np.uint8)))
    sureness = cues.normals.norm(dim=0, keepdim=True)
    return Target(
        faces.cycles,
        CYCLE_WEIGHT * lengths / lengths.sum() * strength,
        (readings.hidden > 0.4) | (readings.framed > 0),
        readings.crease > 2 * readings.boundary + 0.1,
        0.5 + 0.015 * float(radius(faces.cycles.flatten())),
        torch.from_numpy(strayed)[None],
        1 - 0.8 * cues.foreground[None],
        cues.normals[:2] / sureness.clamp_min(0.5),
        core * sureness.clamp_max(1) ** 2,
    )


def pair(volume: Volume, solids: Solids, surfaces: Int[Tensor, "b k"], target: Target, camera: Camera) -> Pairing:
    """`surfaces` says which of its surfaces each solid shows in each of the target's cycles."""
    mesh, (ends, sides, patches) = volume.mesh, _skeleton(volume)
    vertices = solids.place(mesh.vertices)
    lines = as_complex(camera.project(vertices))[:, ends]
    front = faces_camera(vertices[:, mesh.triangles])[:, sides]
    on_silhouette = front[..., 0] != front[..., 1]
    in_face = front[:, None] & (mesh.surfaces[sides] == surfaces[..., None, None])
    segments = mesh.vertices[ends[_nearest_edges(lines, in_face[..., 0] != in_face[..., 1], on_silhouette, target)]]

    rim = _spread_along(mesh.vertices[ends], (lines[..., 1] - lines[..., 0]).abs() * on_silhouette)
    rim_weights = (
        RIM_WEIGHT / RIM_POINTS * sample(target.strayed_trust, as_complex(camera.project(solids.place(rim))))[0]
    )

    placed = solids.place(patches.flatten(0, 1)).unflatten(1, (-1, 3))
    frontal = -functional.cosine_similarity(triangle_normals(placed), placed[:, :, 0], dim=-1).clamp_max(0)
    trust = sample(target.normal_trust, as_complex(camera.project(placed.mean(2))))[0] * frontal
    trust = NORMAL_WEIGHT / 2 * trust / trust.sum(1, keepdim=True).clamp_min(3)
    # One-sided: a solid must reach a covered stretch of a cycle, but may go past it almost for free.
    passed = target.covered.flatten() & _within_silhouette(volume, solids, target.cycles.flatten(), camera)
    weights = torch.cat(
        [target.weights.flatten() * torch.where(passed, PASSED_WEIGHT, 1), rim_weights, trust, trust], 1
    )
    return Pairing(segments, rim, patches.expand(len(rim), -1, -1, -1), weights)


@cache
def _skeleton(volume: Volume) -> tuple[Int[Tensor, "e 2"], Int[Tensor, "e 2"], Float[Tensor, "n 3 3"]]:
    """The unit mesh's edges, the triangles beside them, and patches spread evenly over it."""
    corners = volume.mesh.vertices[volume.mesh.triangles]
    areas = triangle_normals(corners).norm(dim=1).cumsum(0)
    corners = corners[torch.searchsorted(areas, (torch.arange(PATCHES) + 0.5) / PATCHES * areas[-1])]
    centres = torch.from_numpy(np.random.default_rng(0).dirichlet([2, 2, 2], PATCHES)).float()[:, None] @ corners
    return *edges(volume.mesh.triangles), centres + 0.3 * (corners - corners.mean(1, keepdim=True))


def _nearest_edges(
    lines: Complex[Tensor, "b e 2"], on_face: Bool[Tensor, "b k e"], on_silhouette: Bool[Tensor, "b e"], target: Target
) -> Int[Tensor, "b k*points"]:
    """A cycle follows its own face. Where a crease went unseen, it follows the silhouette of the next face."""
    usable, chosen = (on_face | on_silhouette[:, None]).byte().topk(min(MOST_EDGES, lines.shape[1]))
    start, end = lines[torch.arange(len(lines))[:, None, None], chosen][:, :, None].unbind(-1)
    misses = from_segments(target.cycles[..., None], start, end)
    foreign = ~on_face.gather(2, chosen)[:, :, None]
    handicap = foreign * torch.where(target.creased, 1e4, target.noise**2)[..., None] + 1e6 * (1 - usable[:, :, None])
    return chosen.gather(2, (misses.real**2 + misses.imag**2 + handicap).argmin(3)).flatten(1)


def _within_silhouette(
    volume: Volume, solids: Solids, pixels: Complex[Tensor, " n"], camera: Camera
) -> Bool[Tensor, "b n"]:
    depths = solids.translation[:, 2:] + torch.linspace(-0.5, 0.5, 24) * solids.size.norm(dim=1, keepdim=True)
    points = camera.rays(torch.view_as_real(pixels))[:, None] * depths[:, None, :, None]
    return volume.gauge(solids.unplace(points.flatten(1, 2))).unflatten(1, (len(pixels), -1)).amin(2) < 1.05


def _spread_along(segments: Float[Tensor, "e 2 3"], lengths: Float[Tensor, "b e"]) -> Float[Tensor, "b r 3"]:
    reached = lengths.cumsum(1)
    wanted = (torch.arange(RIM_POINTS) + 0.5) / RIM_POINTS * reached[:, -1:]
    edge = torch.searchsorted(reached, wanted).clamp_max(len(segments) - 1)
    back = (reached.gather(1, edge) - wanted) / (lengths.gather(1, edge) + 1e-9)
    return torch.lerp(segments[edge, 1], segments[edge, 0], back[..., None])
