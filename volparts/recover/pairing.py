"""Which points of the unit volume answer to each piece of a target's evidence. There are s starts for each target."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.geometry import Solids
from volparts.geometry.contours import as_complex
from volparts.geometry.mesh import Mesh, edges, triangle_normals
from volparts.recover.target import CYCLE_POINTS, Targets, flatten
from volparts.vocabulary import Volume

RIM_POINTS, PATCHES, MOST_EDGES = 32, 48, 96
# Neighbouring errors are far from independent, so each kind of evidence counts as this many measurements.
CYCLE_WEIGHT, RIM_WEIGHT, NORMAL_WEIGHT = 40.0, 8.0, 8.0
PASSED_WEIGHT = 0.03


class Pairing(NamedTuple):
    nearest: Float[Tensor, "t s CYCLE_POINTS 3"]  # on the edge nearest each cycle point
    across: Float[Tensor, "t s CYCLE_POINTS 2"]  # the direction in the picture in which it misses
    rim: Float[Tensor, "t s RIM_POINTS 3"]  # on the silhouette
    patches: Float[Tensor, "t s PATCHES 3"]  # where normals are compared
    normals: Float[Tensor, "t s PATCHES 3"]
    weights: Float[Tensor, "t s CYCLE_POINTS+RIM_POINTS+2*PATCHES"]


class Skeleton(NamedTuple):
    mesh: Mesh
    # Each edge twice, once as each of its triangles runs along it.
    ends: Int[Tensor, "e 2"]
    own: Int[Tensor, " e"]
    other: Int[Tensor, " e"]
    patches: Float[Tensor, "2*PATCHES 3"]  # spread evenly over the mesh
    normals: Float[Tensor, "2*PATCHES 3"]


def pair(volume: Volume, solids: Solids, surfaces: Int[Tensor, "t s CYCLE_POINTS"], targets: Targets) -> Pairing:
    """`surfaces` says which of its surfaces each solid shows at each cycle point."""
    skeleton = _skeleton(volume, surfaces.device)
    mesh, flat = skeleton.mesh, flatten(solids.place(skeleton.mesh.vertices))
    edge, usable, on_silhouette = _outline(skeleton, flat)
    start, end = as_complex(flat).gather(2, skeleton.ends[edge].flatten(2)).unflatten(2, (-1, 2)).unbind(3)
    segments = mesh.vertices[skeleton.ends[edge]]

    # A cycle follows its own face. Where a crease went unseen, it follows the silhouette of the next face.
    stranger = torch.where(targets.creased, 1, targets.noise[:, None] ** 2)[:, None, :, None]
    handicap = torch.where(on_silhouette[:, :, None], stranger, 1e3)
    handicap *= mesh.surfaces[skeleton.own[edge]][:, :, None] != surfaces[..., None]
    chosen, along, across, within = _nearest_edges(targets.points, start, end, handicap + 1e6 * ~usable[:, :, None])
    rim = _along(segments, *_spread((end - start).abs() * on_silhouette))
    rim_weights = RIM_WEIGHT / RIM_POINTS * targets.read(targets.trust[:, :1], solids.place(rim))[0]

    placed, normals = solids.place(skeleton.patches), solids.turn_normals(skeleton.patches, skeleton.normals)
    frontal = -(normals * functional.normalize(placed, dim=-1)).sum(-1).clamp_max(0)
    trust, patch = (targets.read(targets.trust[:, 1:], placed)[0] * frontal).topk(PATCHES, sorted=False)
    trust = NORMAL_WEIGHT / 2 * trust / trust.sum(2, keepdim=True).clamp_min(3)
    # One-sided: a solid must reach a covered stretch of a cycle, but may go past it almost for free.
    passed = torch.where(targets.covered[:, None] & within, PASSED_WEIGHT, 1)
    weights = torch.cat(
        [CYCLE_WEIGHT / CYCLE_POINTS * targets.strength[:, None] * passed, rim_weights, trust, trust], 2
    )
    return Pairing(
        _along(segments, chosen, along), across, rim, skeleton.patches[patch], skeleton.normals[patch], weights
    )


@cache
def _skeleton(volume: Volume, device: torch.device) -> Skeleton:
    mesh, count = volume.mesh, 2 * PATCHES
    ends, sides = edges(mesh.triangles)
    # An edge within a plane is never part of an outline.
    corners = mesh.vertices[mesh.triangles]
    normals = functional.normalize(triangle_normals(corners), dim=1)
    folded = (normals[sides[:, 0]] - normals[sides[:, 1]]).norm(dim=1) > 1e-4
    folded |= (volume.bend[1] > 0) & (mesh.surfaces[sides[:, 0]] < volume.sides)
    ends, sides = ends[folded], sides[folded]
    first = mesh.triangles[sides[:, 0]]
    forwards = ((first == ends[:, :1]) & (first.roll(-1, 1) == ends[:, 1:])).any(1, keepdim=True)
    ends = torch.where(forwards, ends, ends.flip(1))

    areas = triangle_normals(corners).norm(dim=1).cumsum(0)
    sampled = torch.searchsorted(areas, (torch.arange(count) + 0.5) / count * areas[-1])
    patches = torch.from_numpy(np.random.default_rng(0).dirichlet([2, 2, 2], count)).float()[:, None] @ corners[sampled]
    fields = (
        torch.cat([ends, ends.flip(1)]),
        sides.T.flatten(),
        sides.flip(1).T.flatten(),
        patches[:, 0],
        normals[sampled],
    )
    return Skeleton(mesh.to(device), *(field.to(device) for field in fields))


def _outline(
    skeleton: Skeleton, flat: Float[Tensor, "t s v 2"]
) -> tuple[Int[Tensor, "t s e"], Bool[Tensor, "t s e"], Bool[Tensor, "t s e"]]:
    """The edges that bound a visible face, padded to one number; which are not padding; which are silhouette."""
    mesh, own, other = skeleton.mesh, skeleton.own, skeleton.other
    # With the starts last, picking a vertex or a triangle copies whole rows.
    x, y = flat.flatten(0, 1).permute(2, 1, 0).contiguous()
    (xa, xb, xc), (ya, yb, yc) = (axis.index_select(0, mesh.triangles.T.flatten()).chunk(3) for axis in (x, y))
    front = (xb - xa) * (yc - ya) < (yb - ya) * (xc - xa)
    near, far = front.index_select(0, own), front.index_select(0, other)
    bounding = near & (~far | (mesh.surfaces[own] != mesh.surfaces[other])[:, None])
    reached = bounding.T.cumsum(1, dtype=torch.int16).contiguous()
    wanted = torch.arange(int(reached[:, -1].max().clamp(1, MOST_EDGES))).to(reached).repeat(len(reached), 1)
    edge = torch.searchsorted(reached, wanted, right=True).clamp_max(len(own) - 1)
    usable = wanted < reached[:, -1:]
    edge, usable, on_silhouette = (
        v.unflatten(0, flat.shape[:2]) for v in (edge, usable, usable & ~far.T.gather(1, edge))
    )
    return edge, usable, on_silhouette


def _nearest_edges(
    points: Float[Tensor, "t n 2"],
    start: Complex[Tensor, "t s e"],
    end: Complex[Tensor, "t s e"],
    handicap: Float[Tensor, "t s n e"],
) -> tuple[Int[Tensor, "t s n"], Float[Tensor, "t s n"], Float[Tensor, "t s n 2"], Bool[Tensor, "t s n"]]:
    """For each point: its edge, the place on it, the direction of the miss, and whether it lies on the face's side."""
    length = (end - start).abs().clamp_min(1e-9)
    tangent, lifted = (end - start) / length, functional.pad(points, (0, 1), value=1)[:, None]
    middle = (start + end) / 2 * tangent.conj()
    lengthwise = lifted @ torch.stack([tangent.real, tangent.imag, -middle.real], 2)
    sideways = lifted @ torch.stack([-tangent.imag, tangent.real, -middle.imag], 2)
    beyond = (lengthwise.abs() - length[:, :, None] / 2).clamp_min_(0)
    chosen = handicap.addcmul_(beyond, beyond).addcmul_(sideways, sideways).min(3).indices

    lengthwise, sideways, beyond = (v.gather(3, chosen[..., None])[..., 0] for v in (lengthwise, sideways, beyond))
    miss = torch.complex(beyond * lengthwise.sign(), sideways + 1e-12).sgn() * tangent.gather(2, chosen)
    return chosen, (lengthwise / length.gather(2, chosen) + 0.5).clamp(0, 1), torch.view_as_real(miss), sideways < 0


def _spread(lengths: Float[Tensor, "t s e"]) -> tuple[Int[Tensor, "t s RIM_POINTS"], Float[Tensor, "t s RIM_POINTS"]]:
    """Edges, and places on them, at equal steps."""
    reached = lengths.cumsum(2)
    wanted = (torch.arange(RIM_POINTS).to(reached) + 0.5) / RIM_POINTS * reached[..., -1:]
    edge = torch.searchsorted(reached, wanted).clamp_max(lengths.shape[2] - 1)
    return edge, 1 - (reached.gather(2, edge) - wanted) / (lengths.gather(2, edge) + 1e-9)


def _along(
    segments: Float[Tensor, "t s e 2 3"], edge: Int[Tensor, "t s n"], place: Float[Tensor, "t s n"]
) -> Float[Tensor, "t s n 3"]:
    start, end = segments.gather(2, edge[..., None, None].expand(-1, -1, -1, 2, 3)).unbind(3)
    return torch.lerp(start, end, place[..., None])
