"""One photo's objects at one scale: each slides along its lines of sight until it rests on the ground or on another."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.placement.constraints import Ledger, Stiffness
from volparts.placement.ground import Horizon
from volparts.placement.hulls import Hull, Vector, separation, unit_vector
from volparts.placement.joints import join
from volparts.placement.objects import Joint, objects_of
from volparts.vocabulary import parse_vocabulary

(PLANE,) = parse_vocabulary({"plane": {"section": "circle", "size": dict.fromkeys("xyz", 1)}}).values()
LIFTED = 0.45  # of another's height: an object that must be raised further to stay in front of it rests on it
DOUBT = 3.0  # spreads of the depth cue, by which an object may slide to reach a support
GRAZING = 0.05  # radians below the horizon, from which a foot's distance can be told


class Statics(NamedTuple):
    level: Stiffness  # in radians
    resting: Stiffness  # in diagonals of the smaller part
    apart: Stiffness
    leaning: float  # radians from level, beyond which a part is left as it is
    hovering: float  # the gap under a part, in its diagonals, beyond which it is left in the air


# From colour alone a support is often missed, and firm contacts would twist the parts. Depth holds them in shape.
GUESSED = Statics(Stiffness(0.04, 20), Stiffness(0.03, 10), Stiffness(0.05, 3), 0.15, 0.2)
MEASURED = Statics(Stiffness(0.15, 200), Stiffness(0.1, 1000), Stiffness(0.1, 500), 0.6, 0.35)


class Occlusion(NamedTuple):
    front: int
    back: int
    ratio: float  # the greatest scale of the one in front, over that of the other


class Distances(NamedTuple):
    """What the depth says of each part."""

    scales: Float[np.ndarray, " n"]  # NaN where it says nothing
    spreads: Float[np.ndarray, " n"] | None  # of their logarithms; None for a sensor's


class Arrangement(NamedTuple):
    scales: Float[np.ndarray, " n"]
    placed: Bool[np.ndarray, " n"]  # else its object's scale is arbitrary
    ground: Hull | None
    anchor: Hull | None
    ledger: Ledger


def arrange(
    hulls: Sequence[Hull],
    joints: Sequence[Joint],
    occlusions: Sequence[Occlusion],
    distances: Distances | None,
    horizon: Horizon | None,
    numbers: tuple[int, int],
) -> Arrangement:
    """For parts at depth 1. `numbers` are the ground's and anchor's."""
    ledger, objects = Ledger(), objects_of(len(hulls), list(joints))
    scales, placed = join(hulls, joints, ledger), np.zeros(len(hulls), bool)
    measured, spreads = distances or (None, None)
    for members in _members(objects):
        if measured is not None and len(known := members[np.isfinite(measured[members])]):
            scales[members] *= np.median(measured[known] / scales[known])
            scales[known], placed[members] = measured[known], True
    if horizon is None:
        return Arrangement(scales, placed, None, None, ledger)

    up = horizon.up if horizon.height else _upright(hulls, horizon)
    bottoms, tops = (np.array([sign * hull.extreme(sign * up)[0] for hull in hulls]) for sign in (-1, 1))
    lowest = float(-(scales * bottoms)[placed].min()) if placed.any() else 1.0
    height = horizon.height or (spreads is not None and horizon.estimated_height) or lowest
    if height <= 0 or (distances and spreads is None and not horizon.height and not placed.any()):
        return Arrangement(scales, placed, None, None, ledger)
    if spreads is not None:
        height = _settle(hulls, [own for own in _members(objects) if placed[own[0]]], scales, spreads, up, height)
    for members in sorted(_members(objects), key=lambda members: bottoms[members].min()):
        if not placed[members[0]]:
            factor = _drop(members, scales, placed, (bottoms, tops), height, occlusions)
            scales[members], placed[members] = scales[members] * (factor or 1), bool(factor)
    if not placed.any():
        return Arrangement(scales, placed, None, None, ledger)

    hulls = [hull.scaled(scale) for hull, scale in zip(hulls, scales, strict=True)]
    middle = np.mean([hull.centre for hull, known in zip(hulls, placed, strict=True) if known], 0)
    middle -= (middle @ up + height) * up
    ground, anchor = _plane(numbers[0], middle, up, height), _plane(numbers[1], middle, horizon.up, height)
    for axis in range(2):
        ledger.perpendicular(ground, 2, anchor, axis, Stiffness(2 * horizon.spread, 4))
    if horizon.height:
        ledger.gap(ground, anchor, [np.zeros(3)] * 2, up, Stiffness(0.002 * height, 10))
    ledger.refutable = True  # an object's parts do touch, but it need not rest or stand level
    _rest(hulls, objects, placed, ground, ledger, MEASURED if horizon.height else GUESSED)
    return Arrangement(scales, placed, ground, anchor, ledger)


def _members(objects: Int[np.ndarray, " n"]) -> list[Int[np.ndarray, " m"]]:
    return [np.flatnonzero(objects == first) for first in np.unique(objects)]


def _upright(hulls: Sequence[Hull], horizon: Horizon) -> Vector:
    """The network's up direction, drawn to the axes of stout parts that lie near it by a mean shift that narrows."""
    axes = np.reshape([hull.rotation[:, axis] for hull in hulls if not hull.elongated for axis in hull.axes], (-1, 3))
    up = horizon.up
    for sharpness in (10, 25, 60):
        cosines = axes @ up
        up = unit_vector((np.exp(sharpness * (np.abs(cosines) - 1)) * np.sign(cosines)) @ axes + 0.2 * horizon.up)
    return up


def _plane(number: int, point: Vector, up: Vector, size: float) -> Hull:
    across = unit_vector(np.cross(up, np.eye(3)[np.abs(up).argmin()]))
    return Hull(
        number, PLANE, np.full(3, size), np.c_[across, np.cross(up, across), up], point, np.zeros((1, 3)), point[None]
    )


def _settle(
    hulls: Sequence[Hull],
    objects: list[Int[np.ndarray, " m"]],
    scales: Float[np.ndarray, " n"],
    spreads: Float[np.ndarray, " n"],
    up: Vector,
    height: float,
) -> float:
    """Slide each object onto the nearest support that the depth cue allows, by changing its `scales`.

    One that has none stays in the air. Returns the camera's height, corrected by the feet that lie near the ground.
    """
    feet = np.array([max(scales[part] * hulls[part].extreme(-up)[0] for part in own) for own in objects])
    reaches = np.array([DOUBT * spreads[own].mean() for own in objects])
    if (near := np.abs(np.log(feet.clip(1e-9) / height)) < reaches).any():
        height = float(np.median(feet[near]))
    settled: list[Hull] = []
    for number in np.argsort(-feet).tolist():
        own, foot = objects[number], feet[number]
        lowest = max((hulls[part].scaled(scales[part]) for part in own), key=lambda hull: hull.extreme(-up)[0])
        factors = [height / foot]
        for support in settled:
            factor = -support.extreme(up)[0] / foot
            if factor > 0 and abs(np.log(factor)) < reaches[number] and _is_over(lowest.scaled(factor), support, up):
                factors.append(factor)
        if foot > GRAZING * lowest.centre[2]:
            nearest = min(factors, key=lambda factor: abs(np.log(factor)))
            scales[own] *= nearest if abs(np.log(nearest)) < reaches[number] else 1
        settled += [hulls[part].scaled(scales[part]) for part in own]
    return height


def _drop(
    members: Int[np.ndarray, " m"],
    scales: Float[np.ndarray, " n"],
    placed: Bool[np.ndarray, " n"],
    levels: tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]],
    height: float,
    occlusions: Sequence[Occlusion],
) -> float | None:
    """The scaling at which an object comes to rest. `levels` are the parts' bottoms and tops, over the camera."""
    bottom, tops = float((scales * levels[0])[members].min()), height + scales * levels[1]
    on_ground = -height / bottom if levels[0][members].min() < -GRAZING else np.inf
    factors = [on_ground]
    for front, back, ratio in occlusions:
        if front in members and placed[back]:  # on the ground, it might be behind what it hides
            factor = ratio * scales[back] / scales[front]
            factors += [factor] * bool(height + factor * bottom > LIFTED * tops[back])
        elif back in members and placed[front] and on_ground * scales[back] > 2.5 * scales[front]:
            factors.append(scales[front] / scales[back])  # seen from the side, a support hides the foot
    return min(factors) if np.isfinite(min(factors)) else None


def _rest(
    hulls: Sequence[Hull],
    objects: Int[np.ndarray, " n"],
    placed: Bool[np.ndarray, " n"],
    ground: Hull,
    ledger: Ledger,
    statics: Statics,
) -> None:
    """Notes that each object stands level on the highest thing under it, and passes through none."""
    up, beneath, (level, resting, apart, leaning, hovering) = ground.rotation[:, 2], set(), statics
    bottoms, tops = (np.array([sign * hull.extreme(sign * up)[0] for hull in hulls]) for sign in (-1, 1))
    for members in (members for members in _members(objects) if placed[members[0]]):
        extent = max(hulls[part].diagonal for part in members)
        for part in members:
            hull = hulls[part]
            ledger.square(hull, ground, level._replace(weight=level.weight / len(members)), leaning)
            ledger.touch(hull, ground, up, apart.scaled(hull.diagonal), least=True)
            if bottoms[part] < bottoms[members].min() + 0.05 * extent:
                lower = placed & (objects != objects[part]) & (tops < (bottoms[part] + tops[part]) / 2)
                under = [other for other in np.flatnonzero(lower).tolist() if _is_over(hull, hulls[other], up)]
                support = hulls[max(under, key=tops.__getitem__)] if under else ground
                beneath.add(frozenset((hull.number, support.number)))
                top = support.extreme(up)[0]
                if bottoms[part] - top < hovering * hull.diagonal:
                    ledger.touch(hull, support, up, resting.scaled(hull.diagonal))
    for (first, a), (second, b) in itertools.combinations(enumerate(hulls), 2):
        offset, size = a.centre - b.centre, min(a.diagonal, b.diagonal)
        separate = objects[first] != objects[second] and placed[first] and placed[second]
        if separate and {a.number, b.number} not in beneath and np.linalg.norm(offset) < (a.diagonal + b.diagonal) / 2:
            edges = np.cross(a.rotation.T[a.axes, None], b.rotation.T[b.axes]).reshape(-1, 3)
            directions = np.r_[a.rotation.T, b.rotation.T, edges, [offset, offset - (offset @ up) * up]]
            gap, direction = separation(a, b, directions)
            if gap < 0.15 * size:
                ledger.touch(a, b, direction, apart.scaled(size), least=True)


def _is_over(upper: Hull, lower: Hull, up: Vector) -> bool:
    """Whether their footprints overlap by a good share of the narrower."""
    directions = np.r_[upper.rotation.T, lower.rotation.T, [upper.centre - lower.centre]]
    gap, direction = separation(
        upper, lower, np.r_[directions - np.outer(directions @ up, up), np.cross(directions, up)]
    )
    return -gap > 0.3 * min(np.ptp(hull.vertices @ direction) for hull in (upper, lower))
