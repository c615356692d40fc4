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

from volparts.cues import sample
from volparts.geometry import Camera, Solids
from volparts.geometry.contours import as_complex, from_segments
from volparts.geometry.mesh import triangle_normals
from volparts.recover.pairing import Pairing, Target, pair
from volparts.vocabulary import Volume

PARAMETERS = 10
NORMAL_NOISE = 0.15
DAMPING, RELATIVE_DAMPING = 10.0, 0.0005


def refine(
    volume: Volume,
    solids: Solids,
    surfaces: Int[Tensor, "b k"],
    target: Target,
    camera: Camera,
    steps: int,
) -> tuple[Solids, Float[Tensor, " b"]]:
    """Refine every start at once. Returns the solids and their final costs."""
    best, lowest = solids, torch.full((len(surfaces),), torch.inf)
    for step in range(steps + 1):
        pairing = pair(volume, solids, surfaces, target, camera)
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
        damping = torch.diag_embed(RELATIVE_DAMPING * curvature.diagonal(dim1=1, dim2=2) + DAMPING)
        change = -torch.linalg.solve(curvature + damping, slope)[..., 0].nan_to_num()
        change = change * (0.3 / change.abs().amax(1, keepdim=True)).clamp_max(1)
        solids = _stepped(volume, solids, change)
    return best, lowest


def _linearise(
    volume: Volume, solids: Solids, pairing: Pairing, target: Target, camera: Camera
) -> tuple[Float[Tensor, "b m"], Float[Tensor, "b m parameters"]]:
    """Residuals in units of their noise. Each has its own copy of the step, so one backward pass gives the Jacobian."""
    # Every residual gets three points, so that all are placed together.
    blocks = [pairing.segments[:, :, [0, 1, 1]], pairing.rim[:, :, None].expand(-1, -1, 3, -1), *2 * [pairing.patches]]
    unit = torch.cat(blocks, 1)
    with torch.enable_grad():
        change = torch.zeros(*unit.shape[:2], PARAMETERS, requires_grad=True)
        shapes = _reshaped(volume, solids.select((slice(None), None)), change)
        turned = (shapes.deform(unit).flatten(1, 2) @ solids.rotation.mT).view(unit.shape)
        points = turned + torch.linalg.cross(change[:, :, None, 5:8], turned) + shapes.translation[:, :, None]
        segments, rim, *patches = points.split([block.shape[1] for block in blocks], 1)

        start, end, _ = as_complex(camera.project(segments)).unbind(2)
        misses = from_segments(target.cycles.flatten(), start, end)
        across = (misses + 1e-6j * (end - start)).detach().sgn()  # defined even for a perfect hit
        residuals = [
            (misses * across.conj()).real / target.noise,
            sample(target.strayed, as_complex(camera.project(rim[:, :, 0])))[0] / (2 * target.noise),
        ]
        for axis, corners in enumerate(patches):
            observed = sample(target.normals[axis, None], as_complex(camera.project(corners.mean(2))))[0]
            residuals.append(
                (functional.normalize(triangle_normals(corners), dim=-1)[..., axis] - observed) / NORMAL_NOISE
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
