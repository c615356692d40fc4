"""The unknowns of a primitive, and how a step of the solver changes them.

They are, in this order: log size (3), taper, bend, rotation (3), position across the view (2), log distance and log
focal length. A step may leave out the last, or the last two.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.geometry import Primitives
from volparts.vocabulary import Volume
from volparts.vocabulary.surface import Surface

ROTATION = slice(5, 8)
DISTANCE = 10
FOCAL = 11
PARAMETERS = 12


class ShapeSpace(NamedTuple):
    """What a volume allows of log size (3), taper and bend."""

    limits: Float[Tensor, "2 5"]
    middle: Float[Tensor, " 5"]
    whitening: Float[Tensor, "5 5"]  # from offsets against the middle shape to spreads
    free: Float[Tensor, "5 5"]  # from a step to the change that it makes
    bent: Bool[Tensor, ""]
    surface: Surface


def shape_space(volume: Volume) -> ShapeSpace:
    low, high = (volume.limits + volume.usual_limits) / 2
    spread = torch.cat([(high - low)[:3].amax().expand(3), (high - low)[3:]]) / 3 + 0.02
    proportions = torch.block_diag(torch.eye(3) - 1 / 3, torch.eye(2))  # the overall scale does not count
    free = torch.diag(torch.tensor([1.0, 1, 1, volume.taper[1] > volume.taper[0], volume.bend[1] > volume.bend[0]]))
    free = free[[0, 0 if volume.tied else 1, 2, 3, 4]]
    return ShapeSpace(
        limits=volume.limits,
        middle=volume.usual_limits.mean(0),
        whitening=(proportions / spread[:, None]).T,
        free=free.T,
        bent=torch.tensor(volume.bend[1] > 0),
        surface=volume.surface(),
    )


def stepped(
    primitives: Primitives, change: Float[Tensor, "#t *#b parameters"], free: Float[Tensor, "t 5 5"]
) -> Primitives:
    """Apply a change to primitives [t *b], as far as their shape spaces leave them `free`."""
    size, taper, bend, rotation, translation = primitives
    shape = (change[..., :5].flatten(1, -2) @ free).unflatten(1, change.shape[1:-1])
    half_cross, identity = _constants(size.device)
    # Cayley's formula, which agrees with a turn by that vector for small steps.
    cross = (change[..., ROTATION] @ half_cross).unflatten(-1, (3, 3))
    turn = identity.addcdiv(cross + cross @ cross, 0.5 + cross.square().sum((-2, -1), keepdim=True) / 4)
    translation = translation.addcmul(functional.pad(change[..., 8:DISTANCE], (0, 1)), size.norm(dim=-1, keepdim=True))
    if change.shape[-1] > FOCAL:  # a longer lens also steps back, so that only the perspective changes
        translation = translation * functional.pad(change[..., FOCAL:], (2, 0)).exp()
    moved = Primitives(
        size=size * shape[..., :3].exp(),
        taper=taper + shape[..., 3],
        bend=bend + shape[..., 4],
        rotation=turn @ rotation,
        translation=translation,
    )
    return moved.scaled(change[..., DISTANCE].exp()) if change.shape[-1] > DISTANCE else moved


def shortened(change: Float[Tensor, "*b parameters"], longest: float) -> Float[Tensor, "*b parameters"]:
    """Shorten a change, so that no unknown moves by more than `longest`."""
    return change * (longest / change.abs().amax(-1, keepdim=True).clamp_min(longest))


def within_limits(primitives: Primitives, limits: Float[Tensor, "*b 2 5"]) -> Primitives:
    """Bring the taper and the bend within what their volumes allow."""
    low, high = limits.unbind(-2)
    return primitives._replace(
        taper=primitives.taper.clamp(low[..., 3], high[..., 3]), bend=primitives.bend.clamp(low[..., 4], high[..., 4])
    )


def free_unknowns(primitives: Primitives, limits: Float[Tensor, "t 2 5"], unknowns: int) -> Bool[Tensor, "t unknowns"]:
    """Mark the unknowns that may change, which are all but a taper or a bend that is at its limit."""
    at_limit = (torch.stack([primitives.taper, primitives.bend], 1)[:, None] == limits[..., 3:]).any(1)
    return ~functional.pad(at_limit, (3, unknowns - 5))


def in_proportion(primitives: Primitives, limits: Float[Tensor, "*b 2 5"]) -> Primitives:
    """Bring the proportions within what their volumes allow. A side that is too short beside the others grows."""
    low, high = limits[..., :3].exp().unbind(-2)
    scale = (primitives.size / high).amax(-1, keepdim=True)
    return primitives._replace(size=primitives.size.maximum(low * scale))


@cache
def _constants(device: torch.device) -> tuple[Float[Tensor, "3 9"], Float[Tensor, "3 3"]]:
    """Return the map from a vector to half its cross-product matrix, and the identity."""
    cross = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).reshape(3, 9)
    return to_device(cross / 2, device), to_device(np.eye(3), device)
