"""Refining looked-up solids by differentiable projection against the faces, boundaries and normals.

Each step pairs the evidence with points of the unit volume, and takes a damped Gauss-Newton step on a robust loss.
A step changes, in this order: log size (3), taper, bend, rotation (3), and position across the view (2).
"""

from functools import cache

import roma
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.geometry import Solids
from volparts.recover.pairing import PATCHES, RIM_POINTS, Pairing, pair
from volparts.recover.target import CYCLE_POINTS, Targets, flatten
from volparts.vocabulary import Volume

PARAMETERS = 10
NORMAL_NOISE = 0.15
DAMPING, RELATIVE_DAMPING = 10.0, 0.0005
FINALISTS = 2  # starts that go on after the first third of the steps
REST_WEIGHT, REST_NOISE = 3.0, 0.15


def refine(
    volume: Volume, solids: Solids, surfaces: Int[Tensor, "t s CYCLE_POINTS"], targets: Targets, steps: int
) -> tuple[Solids, Int[Tensor, " t"], Float[Tensor, " t"]]:
    """Refine all starts [t s] of all targets at once. Returns each target's best solid, its start, and its cost."""
    rows = torch.arange(len(surfaces), device=surfaces.device)
    start = torch.arange(surfaces.shape[1]).to(rows).expand(len(rows), -1)
    best, best_start, lowest = solids.select((rows, 0)), start[:, 0], torch.full_like(targets.noise, torch.inf)
    for step in range(steps + 1):
        pairing = pair(volume, solids, surfaces, targets)
        residuals, jacobian, weights = (
            torch.cat(pieces, 2)
            for pieces in zip(_evidence(volume, solids, pairing, targets), _rest(volume, solids, targets), strict=True)
        )
        prior, prior_jacobian = _prior(volume, solids)
        costs = ((weights * residuals.square().log1p()).sum(2) + prior.square().sum(2)).nan_to_num(torch.inf)
        cost, leader = costs.min(1)
        better = cost < lowest
        best = Solids.cat([best, solids.select((rows, leader))]).select(rows + better * len(rows))
        best_start, lowest = torch.where(better, start[rows, leader], best_start), torch.minimum(cost, lowest)

        # The loss starts wide, so that a poor start is drawn in, and narrows to ignore what does not belong.
        width = max(4 * (1 - 2 * step / steps), 1)
        weighted = jacobian * (weights / (1 + (residuals / width) ** 2))[..., None]
        curvature = weighted.mT @ jacobian + prior_jacobian.T @ prior_jacobian
        slope = (residuals[:, :, None] @ weighted)[:, :, 0] + prior @ prior_jacobian
        damping = torch.diag_embed(RELATIVE_DAMPING * curvature.diagonal(dim1=2, dim2=3) + DAMPING)
        change = -torch.linalg.solve_ex(curvature + damping, slope[..., None]).result[..., 0].nan_to_num()
        solids = _stepped(volume, solids, change * (0.3 / change.abs().amax(2, keepdim=True)).clamp_max(1))
        if step == steps // 3:
            kept = rows[:, None], costs.argsort(1)[:, :FINALISTS]
            solids, surfaces, start = solids.select(kept), surfaces[kept], start[kept]
    return best, best_start, lowest


Terms = tuple[Float[Tensor, "t s m"], Float[Tensor, "t s m PARAMETERS"], Float[Tensor, "t s m"]]


def _evidence(volume: Volume, solids: Solids, pairing: Pairing, targets: Targets) -> Terms:
    """Residuals in units of their noise, their Jacobian, and their weights.

    Each residual has its own copy of the step, so one backward pass gives the whole Jacobian.
    """
    unit = torch.cat([pairing.nearest, pairing.rim, pairing.patches, pairing.patches], 2)[..., None, :]
    sizes, patches = [CYCLE_POINTS, RIM_POINTS, PATCHES, PATCHES], (..., slice(-2 * PATCHES, None), slice(None))
    with torch.enable_grad():
        reshape, spin, shift = (unit.new_zeros(*unit.shape[:3], width, requires_grad=True) for width in (5, 3, 3))
        shapes = _reshaped(volume, solids.select((slice(None), slice(None), None)), reshape)
        turned = shapes.deform(unit)[..., 0, :] @ solids.rotation.mT
        points = turned + torch.linalg.cross(spin, turned) + shapes.translation + shift
        nearest, rim, *spots = points.split(sizes, 2)

        shapes = _reshaped(volume, solids.select((slice(None), slice(None), None)), reshape[patches])
        normals = shapes.deform_normals(unit[:, :, -2 * PATCHES :], pairing.normals.repeat(1, 1, 2, 1)[..., None, :])
        normals = normals[..., 0, :] @ solids.rotation.mT
        normals = (normals + torch.linalg.cross(spin[patches], normals)).chunk(2, 2)
        residuals = torch.cat(
            [
                ((flatten(nearest) - targets.points[:, None]) * pairing.across).sum(3) / targets.noise[:, None, None],
                targets.read(targets.maps[:, :1], rim)[0] / 2,
                *(
                    (normals[axis][..., axis] - targets.read(targets.maps[:, 1 + axis, None], spots[axis])[0])
                    / NORMAL_NOISE
                    for axis in (0, 1)
                ),
            ],
            2,
        )
        by_shape, by_spin, by_shift = torch.autograd.grad(residuals.sum(), (reshape, spin, shift))
    by_shift = by_shift[..., :2] * solids.size.norm(dim=2)[..., None, None]
    return residuals.detach(), torch.cat([by_shape, by_spin, by_shift], 3).nan_to_num(), pairing.weights


def _rest(volume: Volume, solids: Solids, targets: Targets) -> Terms:
    """A bent volume's outline says little of its tilt, but it usually lies with its bend flat on the ground."""
    flatness, axis = targets.ground.norm(dim=1)[:, None, None], solids.rotation[..., 1]
    up = (targets.ground[:, None] / flatness.clamp_min(1e-6)).expand_as(axis)
    # The derivative of (axis x up) by a small rotation.
    jacobian = axis[..., None] * up[..., None, :] - torch.diag_embed((axis * up).sum(2, keepdim=True).expand_as(axis))
    weights = REST_WEIGHT * (volume.bend[1] > 0) * flatness.clamp_max(1).expand_as(axis) ** 4
    return torch.linalg.cross(axis, up) / REST_NOISE, functional.pad(jacobian, (5, 2)) / REST_NOISE, weights


def _prior(volume: Volume, solids: Solids) -> tuple[Float[Tensor, "t s 5"], Float[Tensor, "5 PARAMETERS"]]:
    """What the view does not show stays near the middle of the vocabulary's ranges."""
    middle, matrix, free = _shape_space(volume, solids.size.device)
    offsets = torch.cat([solids.size.log(), solids.taper[..., None], solids.bend[..., None]], -1) - middle
    return offsets @ matrix.T, functional.pad(matrix @ free, (0, PARAMETERS - 5))


@cache
def _shape_space(
    volume: Volume, device: torch.device
) -> tuple[Float[Tensor, " 5"], Float[Tensor, "5 5"], Float[Tensor, "5 5"]]:
    """The middle shape; the map from offsets to spreads; and that from a step to the changes that the volume allows."""
    low, high = volume.limits
    spread = torch.cat([(high - low)[:3].amax().expand(3), (high - low)[3:]]) / 3 + 0.02
    proportions = torch.block_diag(torch.eye(3) - 1 / 3, torch.eye(2))  # the overall scale does not count
    free = torch.diag(torch.tensor([1.0, 1, 1, volume.taper[1] > volume.taper[0], volume.bend[1] > volume.bend[0]]))
    free = free[[0, 0 if volume.tied else 1, 2, 3, 4]]
    return ((low + high) / 2).to(device), (proportions / spread[:, None]).to(device), free.to(device)


def _reshaped(volume: Volume, solids: Solids, change: Float[Tensor, "*b 5"]) -> Solids:
    size, taper, bend = (change @ _shape_space(volume, change.device)[2].T).split([3, 1, 1], -1)
    return solids._replace(
        size=solids.size * size.exp(),
        taper=solids.taper + taper[..., 0] if volume.taper[1] else solids.taper,
        bend=solids.bend + bend[..., 0] if volume.bend[1] else solids.bend,
    )


def _stepped(volume: Volume, solids: Solids, change: Float[Tensor, "*b PARAMETERS"]) -> Solids:
    size, taper, bend, rotation, translation = _reshaped(volume, solids, change[..., :5])
    return Solids(
        size,
        taper.clamp(*volume.taper),
        bend.clamp(*volume.bend),
        roma.rotvec_to_rotmat(change[..., 5:8]) @ rotation,
        translation + functional.pad(change[..., 8:], (0, 1)) * solids.size.norm(dim=-1, keepdim=True),
    )
