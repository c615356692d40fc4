"""Refining looked-up solids by differentiable projection against the faces, boundaries and normals.

Each step pairs the evidence with points of the unit volume, and takes a damped Gauss-Newton step on a robust loss.
A step changes, in this order: log size (3), taper, bend, rotation (3), and position across the view (2).
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import roma
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.crf.features import read_cues
from volparts.cues import Cues, sample
from volparts.faces import Hypotheses
from volparts.geometry import Camera, Solids
from volparts.geometry.contours import as_complex, radius
from volparts.geometry.mesh import edges, triangle_normals
from volparts.vocabulary import Volume

PARAMETERS = 10
RIM_POINTS, NORMAL_POINTS, MOST_EDGES = 48, 96, 96
# Neighbouring errors are far from independent, so each kind of evidence counts as this many measurements.
CYCLE_WEIGHT, RIM_WEIGHT, NORMAL_WEIGHT = 40.0, 8.0, 12.0
NORMAL_NOISE = 0.15


class Skeleton(NamedTuple):
    ends: Int[Tensor, "e 2"]
    sides: Int[Tensor, "e 2"]  # the triangles on either side of each edge
    patches: Float[Tensor, "n 3 3"]  # small triangles spread evenly over the unit volume


class Target(NamedTuple):
    cycles: Complex[Tensor, "k points"]
    weights: Float[Tensor, "k points"]
    creased: Bool[Tensor, "k points"]
    open: Bool[Tensor, "k points"]  # the face is hidden or cut off here, so the solid may reach further
    noise: float  # pixels
    maps: Float[Tensor, "5 h w"]  # distance to a boundary, normal x and y, trust in the normal, trust in the rim


class Pairing(NamedTuple):
    segments: Float[Tensor, "b c 3 3"]  # for each cycle point, a unit edge; the third point repeats the first
    rim: Float[Tensor, "b r 3 3"]  # points of the silhouette, each three times
    patches: Float[Tensor, "b n 3 3"]
    weights: Float[Tensor, "b c+r+2n"]


def refine(
    volume: Volume,
    solids: Solids,
    surfaces: Int[Tensor, "b k"],
    faces: Hypotheses,
    cues: Cues,
    camera: Camera,
    steps: int,
) -> tuple[Solids, Float[Tensor, " b"]]:
    """Refine every start at once. Returns the solids and their final costs."""
    target = _target(faces, cues)
    best, lowest = solids, torch.full((len(surfaces),), torch.inf)
    for step in range(steps + 1):
        pairing = _pair(volume, solids, surfaces, target, camera)
        residuals, jacobian = _linearise(volume, solids, pairing, target, camera)
        prior, prior_jacobian = _prior(volume, solids)
        costs = (pairing.weights * residuals.square().log1p()).sum(1) + prior.square().sum(1)
        better = costs < lowest
        best = Solids(
            *(torch.where(better.view(-1, *[1] * (a.ndim - 1)), a, b) for a, b in zip(solids, best, strict=True))
        )
        lowest = torch.where(better, costs, lowest)

        # The loss starts wide, so that a poor start is drawn in, and narrows to ignore what does not belong.
        width = max(4 * (1 - 2 * step / steps), 1)
        weighted = jacobian * (pairing.weights / (1 + (residuals / width) ** 2))[..., None]
        curvature = weighted.mT @ jacobian + prior_jacobian.mT @ prior_jacobian
        slope = weighted.mT @ residuals[..., None] + prior_jacobian.mT @ prior[..., None]
        damping = torch.diag_embed(0.002 * curvature.diagonal(dim1=1, dim2=2) + 30)
        change = -torch.linalg.solve(curvature + damping, slope)[..., 0].nan_to_num()
        change = change * (0.3 / change.abs().amax(1, keepdim=True)).clamp_max(1)
        solids = _stepped(volume, solids, change)
    return best, lowest


@cache
def _skeleton(volume: Volume) -> Skeleton:
    corners = volume.mesh.vertices[volume.mesh.triangles]
    areas = triangle_normals(corners).norm(dim=1).cumsum(0)
    corners = corners[torch.searchsorted(areas, (torch.arange(NORMAL_POINTS) + 0.5) / NORMAL_POINTS * areas[-1])]
    weights = torch.from_numpy(np.random.default_rng(0).dirichlet([2, 2, 2], NORMAL_POINTS)).float()
    centres = weights[:, None] @ corners
    return Skeleton(*edges(volume.mesh.triangles), centres + 0.3 * (corners - corners.mean(1, keepdim=True)))


def _target(faces: Hypotheses, cues: Cues) -> Target:
    readings = read_cues(faces, cues)
    lengths = (faces.cycles - faces.cycles.roll(1, 1)).abs()
    open_ = (readings.hidden > 0.4) | (readings.framed > 0)
    weights = CYCLE_WEIGHT * lengths / lengths.sum() * (0.3 + 0.7 * (readings.boundary + readings.crease).clamp_max(1))
    own = faces.masks.any(0).numpy()
    near_boundary = cv2.distanceTransform((cues.boundary < 0.45).numpy().view(np.uint8), cv2.DIST_L2, 3)
    # The rim is drawn to a boundary only where it has strayed onto the background.
    core = torch.from_numpy(cv2.erode(own.view(np.uint8), np.ones((3, 3), np.uint8))).float()
    to_own = cv2.distanceTransform((~own).view(np.uint8), cv2.DIST_L2, 3)
    distance = torch.from_numpy(np.minimum(near_boundary, to_own))
    known = cues.normals.norm(dim=0)
    maps = [
        distance,
        *(cues.normals[:2] / known.clamp_min(0.5)),
        core * known.clamp_max(1) ** 2,
        1 - 0.8 * cues.foreground,
    ]
    noise = 0.5 + 0.015 * float(radius(faces.cycles.flatten()))
    return Target(faces.cycles, weights, readings.crease > 2 * readings.boundary + 0.1, open_, noise, torch.stack(maps))


def _pair(volume: Volume, solids: Solids, surfaces: Int[Tensor, "b k"], target: Target, camera: Camera) -> Pairing:
    mesh, skeleton = volume.mesh, _skeleton(volume)
    vertices = solids.place(mesh.vertices)
    pixels = as_complex(camera.project(vertices))
    front = _faces_camera(vertices[:, mesh.triangles])[:, skeleton.sides]
    on_silhouette = front[..., 0] != front[..., 1]
    in_face = front[:, None] & (mesh.surfaces[skeleton.sides] == surfaces[..., None, None])
    on_face = in_face[..., 0] != in_face[..., 1]

    # A cycle follows its own face. Where a crease went unseen, it follows the silhouette of the next one.
    usable, chosen = (on_face | on_silhouette[:, None]).byte().topk(min(MOST_EDGES, len(skeleton.ends)))
    rows = torch.arange(len(surfaces))[:, None, None]
    start, end = pixels[rows[..., None], skeleton.ends[chosen]][:, :, None].unbind(-1)
    offsets, along = target.cycles[..., None] - start, end - start
    misses = offsets - ((offsets * along.conj()).real / (along.real**2 + along.imag**2 + 1e-9)).clamp(0, 1) * along
    foreign = ~on_face.gather(2, chosen)[:, :, None]
    handicap = foreign * torch.where(target.creased, 1e4, target.noise**2)[..., None] + 1e6 * (1 - usable[:, :, None])
    edge = chosen.gather(2, (misses.real**2 + misses.imag**2 + handicap).argmin(3)).flatten(1)
    segments = mesh.vertices[skeleton.ends[edge][..., [0, 1, 0]]]

    lengths = (pixels[:, skeleton.ends].diff(dim=2)[..., 0].abs() * on_silhouette).cumsum(1)
    wanted = (torch.arange(RIM_POINTS) + 0.5) / RIM_POINTS * lengths[:, -1:]
    edge = torch.searchsorted(lengths, wanted).clamp_max(len(skeleton.ends) - 1)
    before, after = functional.pad(lengths, (1, 0)).gather(1, edge), lengths.gather(1, edge)
    rim = torch.lerp(
        *mesh.vertices[skeleton.ends[edge]].unbind(2), ((wanted - before) / (after - before + 1e-9))[..., None]
    )

    patches = solids.place(skeleton.patches.flatten(0, 1)).unflatten(1, (-1, 3))
    seen = as_complex(camera.project(patches))
    shown = ((seen[..., 1] - seen[..., 0]).conj() * (seen[..., 2] - seen[..., 0])).imag < 0
    slant = -functional.cosine_similarity(triangle_normals(patches), patches[..., 0, :], dim=-1)
    trust = sample(target.maps[3:4], seen.mean(2))[0] * shown * slant.clamp_min(0)
    trust = NORMAL_WEIGHT / 2 * trust / trust.sum(1, keepdim=True).clamp_min(3)
    rim_trust = RIM_WEIGHT / RIM_POINTS * sample(target.maps[4:], as_complex(camera.project(solids.place(rim))))[0]
    weights = torch.cat(
        [(target.weights * torch.where(target.open, 0.05, 1)).flatten().expand(len(rim), -1), rim_trust, trust, trust],
        1,
    )
    return Pairing(
        segments, rim[:, :, None].expand(-1, -1, 3, -1), skeleton.patches.expand(len(rim), -1, -1, -1), weights
    )


def _faces_camera(corners: Float[Tensor, "*n 3 3"]) -> Bool[Tensor, "*n"]:
    return (triangle_normals(corners) * corners[..., 0, :]).sum(-1) < 0


def _linearise(
    volume: Volume, solids: Solids, pairing: Pairing, target: Target, camera: Camera
) -> tuple[Float[Tensor, "b m"], Float[Tensor, "b m parameters"]]:
    """Residuals in units of their noise. Each has its own copy of the step, so one backward pass gives the Jacobian."""
    blocks = [pairing.segments, pairing.rim, pairing.patches, pairing.patches]
    unit = torch.cat(blocks, 1)
    with torch.enable_grad():
        change = torch.zeros(*unit.shape[:2], PARAMETERS, requires_grad=True)
        shapes = _reshaped(volume, solids.select((slice(None), None)), change)
        turned = (shapes.deform(unit).flatten(1, 2) @ solids.rotation.mT).view(unit.shape)
        points = turned + torch.linalg.cross(change[:, :, None, 5:8], turned) + shapes.translation[:, :, None]
        segments, rim, for_x, for_y = points.split([block.shape[1] for block in blocks], 1)

        start, end, _ = as_complex(camera.project(segments)).unbind(2)
        offsets, along = target.cycles.flatten() - start, end - start
        share = ((offsets * along.conj()).real / (along.abs() ** 2 + 1e-9)).clamp(0, 1).detach()
        misses = offsets - share * along
        residuals = [
            (misses * (misses.detach() + 1e-6j * along.detach()).sgn().conj()).real / target.noise,
            sample(target.maps[:1], as_complex(camera.project(rim[:, :, 0])))[0] / (2 * target.noise),
        ]
        for axis, patches in enumerate((for_x, for_y)):
            observed = sample(target.maps[1 + axis, None], as_complex(camera.project(patches.mean(2))))[0]
            residuals.append(
                (functional.normalize(triangle_normals(patches), dim=-1)[..., axis] - observed) / NORMAL_NOISE
            )
        stacked = torch.cat(residuals, 1)
        return stacked.detach(), torch.autograd.grad(stacked.sum(), change)[0].nan_to_num()


def _prior(volume: Volume, solids: Solids) -> tuple[Float[Tensor, "b 5"], Float[Tensor, "b 5 parameters"]]:
    """What the view does not show stays near the middle of the vocabulary's ranges."""
    low, high = volume.limits
    offsets = torch.cat([solids.size.log(), solids.taper[:, None], solids.bend[:, None]], 1) - (low + high) / 2
    # Only proportions count, so the overall scale is taken out.
    projection = torch.block_diag(torch.eye(3) - 1 / 3, torch.eye(2))
    spread = torch.cat([(high - low)[:3].amax().expand(3), (high - low)[3:]]) / 3 + 0.02
    matrix = projection / spread[:, None]
    jacobian = functional.pad(matrix @ _free(volume), (0, PARAMETERS - 5))
    return offsets @ matrix.T, jacobian.expand(len(offsets), -1, -1)


@cache
def _free(volume: Volume) -> Float[Tensor, "5 5"]:
    """From a step's first five numbers to the changes of shape that the volume allows."""
    free = torch.diag(torch.tensor([1.0, 1, 1, volume.taper[1] > volume.taper[0], volume.bend[1] > volume.bend[0]]))
    return free[[0, 0 if volume.tied else 1, 2, 3, 4]]


def _reshaped(volume: Volume, solids: Solids, change: Float[Tensor, "*b parameters"]) -> Solids:
    """All of a step but its rotation."""
    shape = change[..., :5] @ _free(volume).T
    shift = functional.pad(change[..., 8:], (0, 1)) * solids.size.norm(dim=-1, keepdim=True)
    return Solids(
        solids.size * shape[..., :3].exp(),
        solids.taper + shape[..., 3],
        solids.bend + shape[..., 4],
        solids.rotation,
        solids.translation + shift,
    )


def _stepped(volume: Volume, solids: Solids, change: Float[Tensor, "b parameters"]) -> Solids:
    moved = _reshaped(volume, solids, change)
    return moved._replace(
        taper=moved.taper.clamp(*volume.taper),
        bend=moved.bend.clamp(*volume.bend),
        rotation=roma.rotvec_to_rotmat(change[:, 5:8]) @ solids.rotation,
    )
