"""First guesses at the volumes that could fill a lump, from the box round its points."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.filling.points import Points
from volparts.fitting.steps import in_proportion, shape_space
from volparts.geometry import Primitives
from volparts.vocabulary import Volume, Volumes, symmetry_of

YAWS = 8  # upright boxes that are tried, within a quarter turn
TILTED = 1.25  # how much smaller the box along the points' own axes must be than the best upright one
STRAY = 2  # points at each end of each axis that the box leaves out


class Poses(NamedTuple):
    """The ways to put the vocabulary's volumes into a box whose sides run from the shortest to the longest."""

    volume: Int[np.ndarray, " s"]
    turn: Float[np.ndarray, "s 3 3"]
    plain: Bool[np.ndarray, " s"]  # it has no taper and no bend, so that its box says most of how well it will fit


@cache
def poses_of(volumes: tuple[Volume, ...]) -> Poses:
    """List the poses in which volumes are tried.

    A volume's axis is tried along each side, unless any side would serve alike. Unlike ends are tried both ways.
    """
    found = []
    for number, volume in enumerate(volumes):
        any_axis = bool((symmetry_of(volume).axes[:, 2] != 2).any())
        turns = [np.roll(np.eye(3), shift, 1) for shift in range(1 if any_axis or volume.bend[1] else 3)]
        if volume.bend[1]:  # the bend lies in the plane of the two longest sides
            turns = [np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])]
            turns.append(turns[0] @ np.diag([-1, -1, 1]))
        if volume.taper[1] or volume.outline is not None:
            turns += [turn @ np.diag([1, -1, -1]) for turn in turns]
        found += [(number, turn, not (volume.taper[1] or volume.bend[1])) for turn in turns]
    volume_numbers, turns_of, plain = map(np.array, zip(*found, strict=True))
    return Poses(volume_numbers, turns_of, plain if plain.any() else ~plain)


def bounding_boxes(points: Points, up: Float[Tensor, "t 3"]) -> Primitives:
    """Make a small box round each lump's points [t m], upright if that costs little. Its sides are sorted by length."""
    cloud = torch.cat([points.front, points.back], 1)
    centre = cloud.mean(1, keepdim=True)
    cloud = cloud - centre
    own_axes = torch.linalg.eigh(cloud.mT @ cloud).eigenvectors

    right = functional.normalize(torch.linalg.cross(up, up.roll(1, 1) * to_device([1.0, -1, 2], up.device)), dim=1)
    ahead = torch.linalg.cross(up, right)
    yaws = to_device(np.exp(0.5j * np.pi * np.arange(YAWS) / YAWS)[:, None], up.device)
    across = yaws.real * right[:, None] + yaws.imag * ahead[:, None]
    upright = torch.stack([across, torch.linalg.cross(up[:, None], across), up[:, None].expand_as(across)], 3)
    frames = torch.cat([upright, own_axes[:, None]], 1)

    along = frames.mT @ cloud.mT[:, None]
    high = along.topk(STRAY, 3).values[..., -1]
    low = along.topk(STRAY, 3, largest=False).values[..., -1]
    tolerance = points.tolerance.mean(1)[:, None, None]
    volumes = (high - low + tolerance).prod(2) * to_device([1] * YAWS + [TILTED], up.device)
    rows = torch.arange(len(up), device=up.device)
    best = volumes.argmin(1)
    frame = frames[rows, best]
    low = low[rows, best]
    high = high[rows, best]

    size, order = (high - low).maximum(tolerance[:, 0] / 2).sort(1)
    first, second, _ = frame.gather(2, order[:, None].expand(-1, 3, -1)).unbind(2)
    rotation = torch.stack([first, second, torch.linalg.cross(first, second)], 2)
    translation = centre[:, 0] + (frame @ (low + high)[..., None])[..., 0] / 2
    return Primitives(size, 0 * size[:, 0], 0 * size[:, 0], rotation, translation)


def put_into(boxes: Primitives, volumes: Volumes, turns: Float[Tensor, "t 3 3"]) -> Primitives:
    """Put a volume into each box, turned within it, with its usual taper and bend."""
    shapes = volumes.table(shape_space)
    taper = shapes.middle[:, 3]
    bend = shapes.middle[:, 4]
    ties = shapes.free[:, :3, :3].mT @ shapes.free[:, :3, :3]

    def tied(size: Float[Tensor, "t 3"]) -> Float[Tensor, "t 3"]:
        """Give the sides that a volume ties their geometric mean."""
        return (ties @ size.log()[..., None] / ties.sum(2, keepdim=True))[..., 0].exp()

    rotation = boxes.rotation @ turns
    size = tied((boxes.size[:, None] @ turns.abs())[:, 0])

    # A tapered volume's width is that of its base, which is a little more than its points' box shows.
    narrowing = 1 - taper / 4
    size = size / torch.stack([narrowing, narrowing, torch.ones_like(taper)], 1)

    # An arc sags by an eighth of its length times its angle, and that takes up some of the box along x.
    sag = size[:, 2] * bend / 8
    size = size - functional.pad(sag.minimum(size[:, 0] / 2)[:, None], (0, 2))
    size = torch.where(shapes.bent[:, None], tied(size), size)
    translation = boxes.translation - rotation[..., 0] * sag[:, None] / 2
    return in_proportion(Primitives(size, taper, bend, rotation, translation), shapes.limits)
