"""The turns that leave a volume looking the same, found by trying them on its definition."""

import itertools
from functools import cache
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.geometry import Primitives
from volparts.vocabulary.volume import Volume


class Symmetry(NamedTuple):
    """A solid equals the one with `rotation @ turns[g]` and `size[axes[g]]`, whose surface s is `surfaces[g, s]`."""

    turns: Float[Tensor, "g 3 3"]
    axes: Int[Tensor, "g 3"]
    surfaces: Int[Tensor, "g s"]
    axial: Bool[Tensor, ""]  # any turn about z is a symmetry too


def canonical(
    solids: Primitives, symmetry: Symmetry, upright: Float[Tensor, "3 3"] | None = None
) -> tuple[Primitives, Int[Tensor, "n s"], Int[Tensor, "n 3"]]:
    """Of each solid's equal poses, choose the one nearest `upright`: by default z up the picture, x to the right.

    Takes n solids and the table of their symmetries. Also returns each surface's new index, and each axis's old one.
    """
    if upright is None:
        upright = to_device([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]], solids.size.device).to(solids.size)
    rotations = solids.rotation[:, None] @ symmetry.turns
    relative = rotations.mT @ upright
    sin = relative[..., 1, 0] - relative[..., 0, 1]
    cos = relative[..., 0, 0] + relative[..., 1, 1]
    padding = symmetry.axes.sum(2) == 0
    spins = symmetry.axial[:, None] & ~padding
    rotations = rotations @ _about_z(torch.atan2(sin * spins, torch.where(spins, cos, 1)))
    best = (rotations * upright).sum((2, 3)).masked_fill(padding, -torch.inf).argmax(1)
    rows = torch.arange(len(best), device=best.device)
    axes = symmetry.axes[rows, best]
    surfaces = symmetry.surfaces[rows, best]
    turned = solids._replace(size=solids.size.gather(1, axes), rotation=rotations[rows, best])
    return (
        turned,
        (surfaces[:, None] == torch.arange(surfaces.shape[1], device=best.device)[:, None]).byte().argmax(2),
        axes,
    )


@cache
def symmetry_of(volume: Volume) -> Symmetry:
    solid = volume.shapes(torch.tensor([0.2, 0.55, 0.9, 0.6, 0.7]))  # a shape with no accidental symmetry
    mesh = volume.mesh
    centres = mesh.vertices[mesh.triangles].mean(1)
    landmarks = torch.stack([centres[mesh.surfaces == s].mean(0) for s in range(len(volume.surfaces))])
    found = []
    for turn, axes in _candidates(volume.sides):
        allowed = all(volume.size[old] == volume.size[new] for new, old in enumerate(axes))
        allowed &= not volume.tied or axes[2] == 2
        turned = solid._replace(size=solid.size[axes], rotation=turn)
        if allowed and (volume.gauge(solid.unplace(turned.place(mesh.vertices))) - 1).abs().max() < 0.01:
            surfaces = torch.cdist(turned.place(landmarks), solid.place(landmarks)).argmin(1)
            found.append((turn, torch.tensor(axes), surfaces))
    turns, orders, permutations = (torch.stack(column) for column in zip(*found, strict=True))
    axial = volume.polygon is None and volume.tied and volume.bend[1] == 0
    return Symmetry(turns, orders, permutations, torch.tensor(axial))


def _candidates(sides: int) -> list[tuple[Tensor, list[int]]]:
    """List the cube's 24 turns, which may exchange sizes, and those of a regular prism, which do not."""
    found = [
        (turn, list(order))
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1.0, -1.0), repeat=3)
        if torch.det(turn := torch.eye(3)[:, order] * torch.tensor(signs)) > 0
    ]
    flip = torch.diag(torch.tensor([1.0, -1, -1]))
    for step in range(2 * sides):
        if 2 * step % sides:  # quarter turns are the cube's
            turn = _about_z(torch.tensor(torch.pi * step / sides))
            found += [(turn, [0, 1, 2]), (turn @ flip, [0, 1, 2])]
    return found


def _about_z(angles: Float[Tensor, "*b"]) -> Float[Tensor, "*b 3 3"]:
    cos = angles.cos()
    sin = angles.sin()
    zero = torch.zeros_like(angles)
    return torch.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], -1).unflatten(-1, (3, 3))
