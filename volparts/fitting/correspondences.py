"""Which points of the unit volume answer to each piece of a target. There are s starts for each of t targets."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.geometry.contours import flatten, lift
from volparts.geometry.mesh import edges, triangle_normals
from volparts.vocabulary import Volume, Volumes

RIM_POINTS = 32
PATCHES = 48
MOST_EDGES = 96
PASSED_WEIGHT = 0.03  # of an occluded stretch of a cycle that the primitive goes past


class Correspondences(NamedTuple):
    nearest: Float[Tensor, "t s CYCLE_POINTS 3"]  # on the edge nearest each cycle point
    across: Complex[Tensor, "t s CYCLE_POINTS"]  # the direction in the picture in which it misses
    rim: Float[Tensor, "t s RIM_POINTS 3"]  # on the silhouette
    patches: Float[Tensor, "t s PATCHES 3"]  # where normals are compared
    normals: Float[Tensor, "t s PATCHES 3"]
    # How far each of the three kinds is to be believed, from 0 to 1
    cycle_confidence: Float[Tensor, "t s CYCLE_POINTS"]
    rim_confidence: Float[Tensor, "t s RIM_POINTS"]
    patch_confidence: Float[Tensor, "t s PATCHES"]


class Wireframe(NamedTuple):
    """A unit volume. Each edge that could be part of an outline is listed twice, once for each of its triangles."""

    vertices: Float[Tensor, "v 3"]
    triangles: Int[Tensor, "f 3"]
    ends: Int[Tensor, "e 2"]
    sides: Int[Tensor, "e 2"]  # its own triangle, and the other
    surface: Int[Tensor, " e"]  # of its own triangle
    crease: Bool[Tensor, " e"]  # the other's surface differs
    patches: Float[Tensor, "2*PATCHES 3"]  # spread evenly over the mesh
    normals: Float[Tensor, "2*PATCHES 3"]


def wireframe(volume: Volume) -> Wireframe:
    vertices, triangles, surfaces = volume.mesh
    count = 2 * PATCHES
    ends, sides = edges(triangles)
    # An edge within a plane is never part of an outline.
    corners = vertices[triangles]
    normals = functional.normalize(triangle_normals(corners), dim=1)
    folded = (normals[sides[:, 0]] - normals[sides[:, 1]]).norm(dim=1) > 1e-4
    folded |= (volume.bend[1] > 0) & (surfaces[sides[:, 0]] < volume.sides)
    ends = ends[folded]
    sides = sides[folded]
    first = triangles[sides[:, 0]]
    forwards = ((first == ends[:, :1]) & (first.roll(-1, 1) == ends[:, 1:])).any(1, keepdim=True)
    ends = torch.where(forwards, ends, ends.flip(1))
    ends = torch.cat([ends, ends.flip(1)])
    sides = torch.cat([sides, sides.flip(1)])

    areas = triangle_normals(corners).norm(dim=1).cumsum(0)
    sampled = torch.searchsorted(areas, (torch.arange(count) + 0.5) / count * areas[-1])
    patches = torch.from_numpy(np.random.default_rng(0).dirichlet([2, 2, 2], count)).float()[:, None] @ corners[sampled]
    surface, other = surfaces[sides].T
    return Wireframe(vertices, triangles, ends, sides, surface, surface != other, patches[:, 0], normals[sampled])


class Matcher:
    """Finds the correspondences of some targets, each with its own volume."""

    def __init__(self, volumes: Volumes, targets: Targets) -> None:
        self.frame = volumes.table(wireframe)
        device = volumes.number.device
        frame = self.frame
        self.rows = torch.arange(len(volumes.number), device=device)[:, None, None]
        # Indices into the vertices and triangles of all targets run together
        self.corners = (frame.triangles + self.rows * frame.vertices.shape[1]).permute(2, 0, 1).flatten()
        self.sides = (frame.sides + self.rows * frame.triangles.shape[1]).permute(2, 0, 1).flatten()
        self.points = torch.cat([frame.vertices.mT, frame.patches.mT], 2).mT[:, None]
        self.slots = torch.arange(MOST_EDGES, dtype=torch.int16, device=device)
        self.steps = to_device((np.arange(RIM_POINTS) + 0.5) / RIM_POINTS, device)
        # A cycle follows its own face. Where a crease went unseen, it follows the silhouette of the next face.
        self.other_face_penalty = torch.where(targets.creased, 1, targets.noise[:, None].detach() ** 2)[
            :, None, :, None
        ]

    def __call__(
        self, primitives: Primitives, surfaces: Int[Tensor, "t s CYCLE_POINTS"], targets: Targets
    ) -> Correspondences:
        """`surfaces` says which of its surfaces each primitive shows at each cycle point."""
        frame = self.frame
        rows = self.rows
        placed, normals = primitives.place_with_normals(self.points, frame.normals[:, None])
        flat, flat_patches = flatten(placed).split([frame.vertices.shape[1], 2 * PATCHES], 2)
        edge, usable, on_silhouette = self._outline(flat)
        ends = frame.ends[rows, edge]
        start, end = flat.gather(2, ends.flatten(2)).view_as(ends).unbind(3)

        foreign = frame.surface[rows, edge][:, :, None] != surfaces[..., None]
        penalty = (
            torch.where(on_silhouette[:, :, None], self.other_face_penalty, 1e3)
            .mul_(foreign)
            .masked_fill_(~usable[:, :, None], 1e6)
        )
        lengths = (end - start).abs()
        chosen, along, across, within = _nearest_edges(
            targets.points.detach(), start, end, lengths.clamp_min(1e-9), penalty
        )
        rim_edge, rim_along = self._spread(lengths * on_silhouette)
        picked = ends.gather(2, torch.cat([chosen, rim_edge], 2)[..., None].expand(-1, -1, -1, 2))
        first, second = frame.vertices[rows[..., None], picked].unbind(3)
        nearest, rim = first.lerp(second, torch.cat([along, rim_along], 2)[..., None]).split(
            [along.shape[2], RIM_POINTS], 2
        )
        flat_rim = start.gather(2, rim_edge).addcmul((end - start).gather(2, rim_edge), rim_along)

        patches = placed[:, :, -2 * PATCHES :]
        frontal = ((normals * patches).sum(3) / -patches.square().sum(3).sqrt()).clamp_min(0)
        confidence = targets.read(targets.confidence, torch.cat([flat_rim, flat_patches], 2))
        weights, patch = (confidence[:, 1, :, RIM_POINTS:] * frontal).topk(PATCHES, sorted=False)
        # One-sided: a primitive must reach an occluded stretch of a cycle, but may go past it almost for free.
        passed = torch.where(targets.occluded[:, None] & within, PASSED_WEIGHT, 1)
        return Correspondences(
            nearest,
            across,
            rim,
            frame.patches[rows, patch],
            frame.normals[rows, patch],
            targets.strength[:, None] * passed,
            confidence[:, 0, :, :RIM_POINTS],
            weights / weights.sum(2, keepdim=True).clamp_min(3),
        )

    def _outline(
        self, flat: Complex[Tensor, "t s v"]
    ) -> tuple[Int[Tensor, "t s e"], Bool[Tensor, "t s e"], Bool[Tensor, "t s e"]]:
        """List the edges that bound a visible face. Mark those that are no padding, and those on the silhouette."""
        # With the starts last, picking a vertex or a triangle copies whole rows.
        a, b, c = flat.transpose(1, 2).flatten(0, 1).index_select(0, self.corners).chunk(3)
        first = b - a
        second = c - a
        faces_camera = first.real * second.imag < first.imag * second.real
        of_edges = faces_camera.index_select(0, self.sides).view(2, len(flat), -1, flat.shape[1])
        own_shows, other_shows = of_edges.transpose(2, 3)
        bounds_face = own_shows & (self.frame.crease[:, None] | ~other_shows)

        # The nth slot takes the edge at which the running count first passes n.
        counted = bounds_face.cumsum(2, dtype=torch.int16).contiguous()
        slots = self.slots.repeat(*flat.shape[:2], 1)
        edge = torch.searchsorted(counted, slots, right=True).clamp_max(counted.shape[2] - 1)
        usable = self.slots < counted[..., -1:]
        return edge, usable, usable & ~other_shows.gather(2, edge)

    def _spread(
        self, lengths: Float[Tensor, "t s e"]
    ) -> tuple[Int[Tensor, "t s RIM_POINTS"], Float[Tensor, "t s RIM_POINTS"]]:
        """Find edges, and places on them, at equal steps."""
        reached = lengths.cumsum(2)
        wanted = self.steps * reached[..., -1:]
        edge = torch.searchsorted(reached, wanted).clamp_max(lengths.shape[2] - 1)
        return edge, 1 - (reached.gather(2, edge) - wanted) / (lengths.gather(2, edge) + 1e-9)


def _nearest_edges(
    points: Complex[Tensor, "t n"],
    start: Complex[Tensor, "t s e"],
    end: Complex[Tensor, "t s e"],
    length: Float[Tensor, "t s e"],
    penalty: Float[Tensor, "t s n e"],
) -> tuple[Int[Tensor, "t s n"], Float[Tensor, "t s n"], Complex[Tensor, "t s n"], Bool[Tensor, "t s n"]]:
    """Find each point's edge, the place on it, the direction of the miss, and whether it lies within the face."""
    tangent = (end - start) / length
    lifted = lift(points)[:, None]
    middle = (start + end) * tangent.conj() / -2
    lengthwise = lifted @ torch.stack([tangent.real, tangent.imag, middle.real], 2)
    sideways = lifted @ torch.stack([-tangent.imag, tangent.real, middle.imag], 2)
    beyond = lengthwise.abs().sub_(length[:, :, None], alpha=0.5).clamp_min_(0)
    chosen = penalty.addcmul_(beyond, beyond).addcmul_(sideways, sideways).min(3).indices

    lengthwise, sideways, beyond = (v.gather(3, chosen[..., None])[..., 0] for v in (lengthwise, sideways, beyond))
    miss = torch.complex(beyond.copysign(lengthwise), sideways + 1e-12).sgn() * tangent.gather(2, chosen)
    return chosen, (lengthwise / length.gather(2, chosen) + 0.5).clamp(0, 1), miss, sideways < 0
