"""How the parts of one object hold together: on a common axis, or with the end of one in the other."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.cluster.hierarchy import DisjointSet

from volparts.placement.constraints import AXES, Ledger, Stiffness
from volparts.placement.hulls import Hull, Vector, unit_vector
from volparts.placement.objects import Joint

SQUARE = Stiffness(0.2, 30)  # in radians
ASKEW = 0.64  # radians, beyond which two parts are meant to be oblique
LIKE = Stiffness(0.15, 10)  # in log size
CONTACT = Stiffness(0.3, 20)  # in widths of the wider part
OFF_AXIS = 0.2  # how far in the picture a coaxial part may lie from the other's axis, in the same unit


class Coaxial(NamedTuple):
    direction: Vector  # from the stem to the host
    ratio: float  # the scaling of the stem that suits the host's

    def constrain(self, ledger: Ledger, stem: Hull, host: Hull, touching: bool) -> None:
        ends, stiffness = (_end(stem, self.direction), _end(host, -self.direction)), _contact(stem, host)
        across = unit_vector(np.cross(self.direction, host.centre))
        for direction in (across, np.cross(across, self.direction)):
            ledger.gap(stem, host, ends, direction, stiffness)
        if touching:
            ledger.gap(stem, host, ends, self.direction, stiffness, least=True)


class Socket(NamedTuple):
    end: Vector  # of the stem's unit volume
    place: Vector  # where that lies in the host's
    ratio: float

    def constrain(self, ledger: Ledger, stem: Hull, host: Hull, touching: bool) -> None:
        if not touching:
            return
        stiffness, inwards = _contact(stem, host), -np.sign(self.place + 1e-9)
        for axis in range(3):  # within the host's bounds
            wall = -inwards[axis] * AXES[axis] * (1 if host.volume.square or axis == 2 else 0.85)
            ledger.gap(stem, host, (self.end, wall), inwards[axis] * host.rotation[:, axis], stiffness, least=True)
        along = stem.rotation @ self.end
        if host.size.min() < host.width / 3:  # a slab, which the stem must not pierce
            ledger.gap(stem, host, (self.end, np.zeros(3)), host.rotation[:, host.size.argmin()], stiffness)
        else:  # the picture says least of whether it points at the host's middle
            line = host.rotation[:, host.size.argmax()] if host.elongated else np.cross(along, host.centre)
            ledger.gap(stem, host, (self.end, np.zeros(3)), unit_vector(np.cross(along, line)), stiffness)


def join(hulls: Sequence[Hull], joints: Sequence[Joint], ledger: Ledger) -> Float[np.ndarray, " n"]:
    """The scalings that join parts at depth 1, with each object's first left as it is. It notes their constraints."""
    scales, objects, held = np.ones(len(hulls)), DisjointSet(range(len(hulls))), list[tuple[int, int, bool]]()
    # The thinner of two is the stem. The widest hosts come first, or a leg would be joined to the one that it hides.
    for a, b, touching in sorted(joints, key=lambda j: (not j.touching, -max(hulls[j.a].width, hulls[j.b].width))):
        if objects.merge(a, b):
            held.append((a, b, touching) if hulls[a].width < hulls[b].width else (b, a, touching))
    rows = [
        [stem for stem, other, _ in held if other == host and _side_by_side(hulls[stem], hulls[first], hulls[host])]
        for first, host, _ in held
    ]
    objects = DisjointSet(range(len(hulls)))
    for (stem, host, touching), row in zip(held, rows, strict=True):
        fit = (len(row) < 2 and _coaxial(hulls[stem], hulls[host])) or _socket(hulls[stem], hulls[host])
        scales[list(objects.subset(stem))] *= fit.ratio * scales[host] / scales[stem]
        objects.merge(stem, host)
        fit.constrain(ledger, hulls[stem].scaled(fit.ratio), hulls[host], touching)
        ledger.square(hulls[stem], hulls[host], SQUARE, ASKEW)
    for (stem, host, _), row in zip(held, rows, strict=True):
        if len(row) > 1 and stem == row[0]:
            scales[row] = _level_feet([hulls[leg] for leg in row], scales[row], hulls[host])
    for a, b in itertools.combinations(range(len(hulls)), 2):
        if objects.connected(a, b) and are_twins(hulls, joints, a, b):
            ledger.same_size(hulls[a], hulls[b], LIKE)
    return scales / scales[[min(objects.subset(part)) for part in range(len(hulls))]]


def are_twins(hulls: Sequence[Hull] | Mapping[int, Hull], joints: Sequence[Joint], a: int, b: int) -> bool:
    """Like parts on one host, such as legs or wheels."""
    hosts = [{j.a + j.b - part for j in joints if part in (j.a, j.b)} for part in (a, b)]
    return bool(hosts[0] & hosts[1]) and hulls[a].is_like(hulls[b])


def _contact(stem: Hull, host: Hull) -> Stiffness:
    return CONTACT.scaled((stem.width * host.width) ** 0.5)


def _side_by_side(a: Hull, b: Hull, host: Hull) -> bool:
    """As legs are. A part is beside itself."""
    if a is b or not (a.elongated and a.is_like(b)):
        return a is b
    along = a.rotation[:, a.size.argmax()] * (1, 1, 0)
    return bool((a.centre - host.centre) @ along * ((b.centre - host.centre) @ along) > 0)


def _end(hull: Hull, direction: Vector) -> Vector:
    """The middle of the side of the unit volume that faces most nearly one way."""
    local = direction @ hull.rotation
    if hull.volume.rounded and not hull.volume.bend[1]:
        return unit_vector(local * hull.size)
    axis = max(hull.axes if hull.volume.square else [2], key=lambda axis: abs(local[axis]))
    return np.sign(local[axis]) * AXES[axis]


def _coaxial(stem: Hull, host: Hull) -> Coaxial | None:
    """If an axis of each is nearly parallel, and in the picture runs through the other's centre."""
    found = []
    for first, second in itertools.product(*([*hull.rotation.T[hull.axes]] or [0 * AXES[0]] for hull in (stem, host))):
        if stem.volume.bend[1] or host.volume.bend[1] or (first.any() and second.any() and abs(first @ second) < 0.7):
            continue
        # A stout part shows its tilt best.
        direction = unit_vector(first * stem.width + second * host.width * np.copysign(1, first @ second))
        offset = host.centre - stem.centre
        direction = direction if direction.any() else unit_vector(offset)
        lines = np.cross([stem.centre, host.centre], direction)
        distances = np.linalg.norm(lines, axis=1)
        if distances.min() > 0.3:  # else the axis points at the camera
            # A long part shows its direction in the picture best.
            axis = first if stem.elongated and first.any() else direction
            aside = abs(unit_vector(np.cross(stem.centre, axis)) @ offset)
            aside /= OFF_AXIS * host.width + 0.06 * np.linalg.norm(offset)
            ratio = float(distances[1] / distances[0])
            forwards = (host.centre - ratio * stem.centre) @ direction
            found.append((aside, Coaxial(direction * np.copysign(1, forwards), ratio)))
    aside, best = min(found, key=lambda pair: pair[0], default=(np.inf, None))
    return best if aside < 1 else None


def _socket(stem: Hull, host: Hull) -> Socket:
    """The end of the stem, and the distance along its ray, that come deepest into the host."""
    axes = (
        [int(stem.size.argmax())] if stem.elongated else range(3) if stem.volume.square or stem.volume.rounded else [2]
    )
    ends = np.concatenate([AXES[axes], -AXES[axes]])
    points = np.array([stem.point(end) for end in ends])
    depths = np.linspace(host.vertices[:, 2].min().clip(1e-3), host.vertices[:, 2].max(), 41)
    ratios = depths / points[:, 2:].clip(1e-3)
    places = (ratios[..., None] * points[:, None] - host.centre) @ host.rotation / (host.size / 2)
    end, step = np.unravel_index((places**4).sum(2).argmin(), ratios.shape)
    return Socket(ends[end], places[end, step], float(ratios[end, step]))


def _level_feet(legs: Sequence[Hull], scales: Float[np.ndarray, " n"], host: Hull) -> Float[np.ndarray, " n"]:
    """The tops of far legs are hidden, so their feet place them: level with that of the longest."""
    longest = int(np.argmax([leg.size.max() for leg in legs]))
    down = legs[longest].rotation[:, legs[longest].size.argmax()]
    if host.axes and abs(cosines := down @ host.rotation[:, host.axes]).max() > 0.7:
        down = host.rotation[:, host.axes[np.abs(cosines).argmax()]]
    down = down * np.copysign(1, (legs[longest].centre - host.centre) @ down)
    reaches = np.array([leg.extreme(down)[0] for leg in legs])
    if reaches.min() < 0.15:  # the feet are at or above eye level
        return scales
    return scales[longest] * (reaches[longest] / reaches).clip(0.6, 1.6)
