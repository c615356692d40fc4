"""A grammar of compound objects: chains on an axis, tees, legs, hinged slabs, frames and branches.

Each rule builds its object upright, and returns the chance that it is found lying down.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from volparts.data.synthetic.assembly import Assembly, Design, Member, Vector, X, Y, Z
from volparts.data.synthetic.objects import SceneObject, turn
from volparts.vocabulary import Vocabulary

ORIGIN = np.zeros(3)


def make_compound(rng: Generator, vocabulary: Vocabulary, diameter: float, exact: bool = False) -> SceneObject:
    """Make an object of several parts. It stands, or lies as it would come to rest."""
    assembly = Assembly(rng, vocabulary, exact)
    lying = list(RULES)[rng.choice(len(RULES), p=list(RULES.values()))](assembly)
    return set_down(rng, assembly.finished(diameter), lying)


def set_down(rng: Generator, scene_object: SceneObject, lying: float) -> SceneObject:
    """Turn an upright object to face any way, and topple it with the chance `lying`."""
    if rng.random() < lying:
        scene_object.move(_toppled(rng, scene_object), torch.zeros(3))
    yaw = rng.uniform(0, 2 * np.pi) if rng.random() < 0.7 else np.pi / 2 * rng.integers(4) + rng.normal(0, 0.15)
    scene_object.move(turn(0, 0, yaw), torch.zeros(3))
    return scene_object


def _toppled(rng: Generator, scene_object: SceneObject) -> torch.Tensor:
    """Return the rotation that lays an object on the facet of its hull that lies towards its side."""
    points = scene_object.points().double().numpy()
    points = points[::5] if len(points) > 400 else points
    planes = ConvexHull(points - points.mean(0), qhull_options="QJ").equations
    down = planes[np.argmax(planes[:, :3] @ (Y + rng.normal(0, 0.1, 3)) / -planes[:, 3]), :3]
    return torch.from_numpy(Rotation.align_vectors(-Z, down)[0].as_matrix()).float()


def _stout(a: Assembly, width: float, plate: float = 0.15, bar: float = 0.25) -> Design:
    """Make a plate, a bar or, with the chance that is left, a block."""
    kind = a.rng.random()
    if kind < plate:
        return a.design(width, width * a.between(0.07, 0.35), width * a.rng.choice([1, 1, a.rng.uniform(0.6, 1)]))
    if kind < plate + bar:
        return a.design(width, width * a.between(2, 5.5), roundness=3, tapering=0.4)
    depth = width * (a.rng.uniform(0.5, 1) if a.rng.random() < 0.15 else 1)
    return a.design(width, width * a.between(0.45, 2), depth, roundness=1.5, tapering=1.6)


def _slender(a: Assembly, width: float, length: float, roundness: float = 4) -> Design:
    return a.design(width, min(max(length, 0.7 * width), 24 * width), roundness=roundness, tapering=0.25)


def _extend(a: Assembly, member: Member, design: Design, elbow: float = 0.0) -> Member:
    """Make the next part of a chain, which may turn off at an elbow."""
    return a.place(design, member.tip, member.axis * np.cos(elbow) + member.across * np.sin(elbow), member.across)


def _neck(a: Assembly, member: Member, ratio: float, length: float) -> Member:
    """Make a thinner part on a tip, perhaps after a shoulder that runs flush from the one to the other."""
    width = member.design.tip_width
    if ratio > 0.22 and not member.design.taper and not member.design.volume.rounded and a.rng.random() < 0.3:
        shoulder = a.design(width, width * a.between(0.45, 1.6), tapering=1e4)
        if shoulder.taper:
            taper = float(np.clip(1 - ratio, *shoulder.volume.taper))
            shoulder = shoulder._replace(taper=taper, widening=False, material=member.design.material)
            member = _extend(a, member, shoulder)
            ratio = 1 - taper
    return _extend(a, member, _slender(a, width * ratio, length))


def _necked(a: Assembly) -> float:
    """Make a body or a grip, with a neck or a shaft."""
    rng = a.rng
    long = a.rng.random() < 0.55
    member = a.place(_stout(a, 1, plate=0.1 * (not long), bar=1 if long else 0.45), ORIGIN)
    if long:
        member = _neck(a, member, a.between(0.13, 0.7), member.design.length * a.between(0.35, 2))
    else:
        member = _neck(a, member, a.between(0.2, 0.65), a.between(0.3, 1.5))
    if rng.random() < 0.25:
        width = member.design.tip_width
        _extend(a, member, _stout(a, width * rng.choice([rng.uniform(0.35, 0.6), rng.uniform(1.4, 2.5)]), bar=0.4))
    return 0.9 if long else 0.15


def _stemmed(a: Assembly) -> float:
    """Make stout parts on stems, in any order; or the same one at both ends."""
    rng = a.rng
    first = _stout(a, a.between(0.45, 1), plate=0.5, bar=0.05)
    if rng.random() < 0.15:
        member = _extend(
            a, a.place(first, ORIGIN), _slender(a, first.tip_width * a.between(0.15, 0.5), a.between(0.6, 3))
        )
        _extend(a, member, first._replace(widening=not first.widening))
        return 0.85
    member = a.place(first if rng.random() < 0.8 else _slender(a, a.between(0.15, 0.45), a.between(0.5, 1.6)), ORIGIN)
    if rng.random() < 0.3:
        member = _extend(a, member, _stout(a, member.design.tip_width * rng.choice([0.6, 1.5]), plate=0))
    jointed = rng.random() < 0.18
    if member.design.tip_width > 0.35:
        width = a.between(0.06, 0.45 * member.design.tip_width)
        for joint in range(1 + jointed):
            elbow = jointed * (rng.uniform(0.7, 1.7) if joint else rng.uniform(-0.6, 0))
            member = _extend(a, member, _slender(a, width, a.between(0.7 if jointed else 0.2, 1.6)), elbow)
    _extend(a, member, _stout(a, a.between(0.6, 1.5), plate=0.12, bar=0.05), jointed * rng.uniform(0, 1.5))
    return 0.08


def _stepped(a: Assembly) -> float:
    """Make stout parts one after another, each clearly wider or narrower than the last."""
    member = a.place(_stout(a, 1), ORIGIN)
    for _ in range(a.rng.integers(1, 4)):
        width = member.design.size[0] * a.between(1.35, 2.2) ** a.rng.choice([-1, -1, 1])
        member = _extend(a, member, _stout(a, width))
    return 0.3


def _tee(a: Assembly) -> float:
    """Make a head across the end of a handle."""
    rng = a.rng
    stubby = a.rng.random() < 0.35
    handle = _slender(a, 1, a.between(2, 4) if stubby else a.between(5, 16), roundness=2.5)
    if rng.random() < 0.4:  # a foot or a grip
        base = _stout(a, rng.uniform(1.7, 2.8), bar=0) if stubby else _slender(a, rng.uniform(1.3, 2), a.between(4, 9))
        member = _extend(a, a.place(base, ORIGIN), handle, stubby * rng.normal(0, 0.15))
    else:
        member = a.place(handle, ORIGIN)
    width = member.design.tip_width * a.between(1.05, 2.6)
    depth = width * (rng.uniform(0.5, 1) if rng.random() < 0.3 else 1)
    head = a.design(width, width * a.between(1.7, 5), depth, roundness=1.5, tapering=0.6)
    axis = member.across + member.axis * rng.normal(0, 0.25 if stubby else 0.04)
    offset = axis * head.length * rng.uniform(-0.3, 0.3) * (rng.random() < 0.5)
    member = a.centred(head, member.tip + 0.3 * width * member.axis + offset, axis, -member.axis)
    if rng.random() < (0.65 if stubby else 0.15):
        _neck(a, member, rng.uniform(0.4, 0.75), width * a.between(0.6, 2))
    return 0.5 if stubby else 0.9


def _legged(a: Assembly) -> float:
    """Make a top on like legs, perhaps with rails between them, a back, or a further part."""
    rng = a.rng
    depth = a.rng.choice([1, a.rng.uniform(0.4, 1)])
    top = a.design(
        1, a.between(0.04, 0.2) if rng.random() < 0.75 else a.between(0.3, 0.9), depth, roundness=0.8, tapering=0.3
    )
    leg = _slender(a, a.between(0.04, 0.14), a.between(0.25, 1.2), roundness=1)
    a.place(top._replace(bend=0), ORIGIN)
    angular = top.volume.polygon is not None
    splay = rng.uniform(0, 0.35) * (rng.random() < 0.45)
    count = 4 if angular else rng.choice([3, 4])
    inset = rng.uniform(0.75, 1) * (1 - top.taper * top.widening)
    angles = 2 * np.pi * (np.arange(count) + 0.5) / count
    spots = np.c_[np.cos(angles), np.sin(angles), 0 * angles] * (top.size - leg.size[0]) / 2 * inset
    spots *= 2**0.5 if angular else 0.45 if top.volume.rounded else 0.85
    legs = [a.place(leg, spot + 0.01 * Z, splay * spot / np.linalg.norm(spot) - Z) for spot in spots]
    if rng.random() < 0.2:
        for one, other in zip(legs[::2], legs[1::2], strict=False):
            _span(a, one.centre, other.centre, 0.8 * leg.size[0])
    if (extra := rng.random()) < 0.35 and angular:
        back = a.design(top.size[0], a.between(0.04, 0.12), rng.uniform(0.4, 1), roundness=0.05)
        a.centred(
            back,
            (top.size[1] - back.length) / 2 * Y + (top.length + back.size[1] / 2) * Z,
            Y + rng.uniform(-0.15, 0) * Z,
        )
    elif extra > 0.85:
        a.place(_stout(a, top.size[:2].min() * rng.uniform(0.3, 0.6)), 0.85 * top.length * Z)
    return 0.05


def _span(a: Assembly, start: Vector, end: Vector, width: float, like: Design | None = None) -> Design:
    length = float(np.linalg.norm(end - start))
    design = like or a.design(max(width, length / 24), length, roundness=1.2, tapering=0.05)
    a.centred(design, (start + end) / 2, end - start, Y)
    return design


def _slabs(a: Assembly) -> float:
    """Make slabs that share an edge, or one on a stand."""
    rng = a.rng
    thickness = a.between(0.04, 0.14)
    slab = a.design(1, thickness, rng.uniform(0.5, 1), roundness=0.1)
    kind = rng.random()
    if kind < 0.35:
        member = a.place(_stout(a, rng.uniform(0.3, 0.6), plate=1), ORIGIN)
        member = _extend(a, member, _slender(a, a.between(0.05, 0.16), a.between(0.12, 0.6), roundness=1))
        a.centred(slab, member.tip + 0.48 * slab.size[1] * Z, Y + rng.normal(0, 0.08) * Z)
        return 0
    a.centred(slab, ORIGIN)
    for side in (1, -1)[: 1 + (kind > 0.85)]:
        angle = np.pi / 2 if kind > 0.7 else rng.uniform(1.2, 2.3)
        leaf = a.design(1, thickness, rng.uniform(0.5, 1), roundness=0.1)
        up = np.array([0, -side * np.cos(angle), np.sin(angle)])
        a.centred(leaf, side * slab.size[1] / 2 * Y + leaf.size[1] / 2 * up, np.cross(X, up))
    return 0.05


def _frame(a: Assembly) -> float:
    """Make two rails with rungs between them; with one at the top, a handle on a body."""
    rng = a.rng
    width = a.between(0.06, 0.16)
    height = a.between(0.5, 2)
    rail = _span(a, -X / 2, -X / 2 + height * Z, width)
    rung = None
    _span(a, X / 2, X / 2 + height * Z, width, rail)
    rungs = int(rng.integers(1, 4))
    for level in np.linspace(1, 0, rungs) if rungs < 3 else np.linspace(0.2, 0.8, 3):
        rung = _span(a, level * height * Z - X / 2, level * height * Z + X / 2, width * rng.uniform(0.7, 1), rung)
    if rungs == 1 and rng.random() < 0.7:
        a.place(a.design(rng.uniform(1.2, 2), a.between(0.2, 1.3), a.between(0.5, 1.5)), ORIGIN, -Z)
    return 0.25


def _branched(a: Assembly) -> float:
    """Make parts that stand out from a body: singly, as a mirrored pair, or all round it."""
    rng = a.rng
    body = a.place(_stout(a, 1, plate=0.05, bar=0.3), ORIGIN)
    width, _, length = body.design.size
    taper = body.design.taper
    for first in rng.permutation([0, np.pi, np.pi / 2])[: rng.integers(1, 3)]:
        stout = rng.random() < 0.5
        limb = (
            _stout(a, rng.uniform(0.3, 0.7), plate=0.3)
            if stout
            else _slender(a, a.between(0.1, 0.35), a.between(0.5, 1.8))
        )
        end = _stout(a, limb.tip_width * rng.uniform(1.6, 2.6), bar=0) if not stout and rng.random() < 0.25 else None
        count = rng.choice([1, 1, 1, 2, 2, 3])
        rise = rng.choice([0, rng.uniform(-0.6, 1.4)])
        level = rng.uniform(-0.25, 0.3)
        for angle in first + 2 * np.pi * np.arange(count) / count:
            outwards = np.array([np.cos(angle), np.sin(angle), 0])
            foot = body.centre + outwards * body.design.size * (0.42 - 0.35 * taper) + level * length * Z
            member = a.place(limb, foot, outwards + rise * Z, Z)
            if end:
                _extend(a, member, end)
        if count > 1:
            break
    if rng.random() < 0.45:
        _extend(a, body, _stout(a, width * rng.uniform(0.3, 0.8)))
    return 0.2


RULES: dict[Callable[[Assembly], float], float] = {
    _necked: 0.22,
    _stemmed: 0.2,
    _stepped: 0.07,
    _tee: 0.19,
    _legged: 0.13,
    _slabs: 0.05,
    _frame: 0.04,
    _branched: 0.1,
}
