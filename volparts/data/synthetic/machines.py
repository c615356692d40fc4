"""A grammar of objects with many parts and a mirror plane: creatures, vehicles, devices, rotors and buildings."""

from collections.abc import Callable

import numpy as np

from volparts.data.synthetic.assembly import X, Y, Z
from volparts.data.synthetic.furniture import SIDES, support
from volparts.data.synthetic.joinery import Joinery
from volparts.data.synthetic.objects import BALL, BLOCK, ROD
from volparts.vocabulary import Volume


def _any_shape(j: Joinery, block: float, rod: float, ball: float) -> Volume:
    """Draw a shape with these odds."""
    odds = np.array([block, rod, ball])
    return (BLOCK, ROD, BALL)[j.rng.choice(3, p=odds / odds.sum())]


def _mirrored(point: np.ndarray, side: int) -> np.ndarray:
    return point * (side, 1, 1)


def _curve(j: Joinery, start: np.ndarray, end: np.ndarray, bulge: np.ndarray, width: float) -> None:
    """Make a handle, a hoop or a hose."""
    angles = np.linspace(0, np.pi, 9)[:, None]
    j.tube(start + (end - start) * (1 - np.cos(angles)) / 2 + bulge * np.sin(angles) ** j.rng.uniform(0.4, 1), width)


def creature(j: Joinery) -> None:
    """Make a toy animal, a doll or a robot: a trunk with a head and pairs of limbs."""
    rng = j.rng
    shape = _any_shape(j, 0.2, 0.15, 0.65)
    upright = j.chance(0.45)
    width = rng.uniform(0.4, 0.8)
    length = rng.uniform(0.7, 1.2)
    legs = j.between(0.15, 0.8)
    axis = Z if upright else -Y + rng.uniform(-0.1, 0.4) * Z
    middle = (legs + (length if upright else width) * 0.4) * Z
    j.rod(middle - axis * length / 2, middle + axis * length / 2, width, j.main, shape)
    head = rng.uniform(0.3, 0.75)
    neck = middle + 0.4 * length * axis
    face = neck + Z * (0.4 * head + j.between(0.05, 0.6) * j.chance(0.3)) - Y * 0.2 * (not upright)
    j.rod(neck, face, 0.45 * head, j.main)
    j.rod(face + Y * head / 2, face - Y * head * rng.uniform(0.45, 0.8), head, j.main, shape)
    limb = _any_shape(j, 0.2, 0.5, 0.3)
    thickness = width * rng.uniform(0.15, 0.45)
    ears = j.chance(0.6)
    hand = np.array([rng.uniform(0.1, 0.5), rng.uniform(-0.5, 0.1), rng.uniform(-0.6, 0.3)])
    for side in SIDES:
        for along in (-0.3,) if upright else (-0.3, 0.3):
            hip = middle + along * length * axis + side * 0.28 * width * X
            j.rod(hip, hip * (1.2, 1, 0), thickness, shape=limb)
        if upright:
            shoulder = middle + 0.25 * length * Z + side * 0.35 * width * X
            j.rod(shoulder, shoulder + _mirrored(hand, side), 0.8 * thickness, shape=limb)
        if ears:
            root = face + head * _mirrored(np.array([0.25, 0, 0.25]), side)
            j.rod(root, root + head * _mirrored(np.array([0.2, 0, 0.5]), side), 0.3 * head, shape=BALL)
    if not upright and j.chance(0.6):
        root = middle - 0.45 * length * axis
        j.rod(root, root + rng.uniform(0.2, 0.6) * Y + rng.uniform(-0.3, 0.6) * Z, 0.6 * thickness, taper=0.5)


def vehicle(j: Joinery) -> None:
    """Make a hull on wheels, with any of a cabin, wings, a barrel and a handlebar."""
    rng = j.rng
    width = j.between(0.12, 0.6)
    height = j.between(0.04, 0.4)
    wheel = j.between(0.1, 0.5)
    level = wheel * rng.uniform(0.5, 1) + height / 3
    shape = _any_shape(j, 0.6, 0.2, 0.2)
    if shape is BLOCK:
        corner = np.array([width, 1, height]) / 2
        j.board(level * Z - corner, level * Z + corner, soft=rng.uniform(0.1, 0.6) * j.chance(0.6))
    else:
        height = width = min(width, 0.35)
        j.rod(level * Z + Y / 2, level * Z - Y / 2, width, j.main, shape)
    top = level + height / 2
    tyre = wheel * j.between(0.1, 0.5)
    rubber = j.any_paint()
    for along in np.linspace(-1, 1, rng.choice([1, 2, 2, 2, 3])) * rng.uniform(0.27, 0.45):
        for across in np.array(SIDES) * width / 2 if j.chance(0.8) else (0,):
            hub = np.array([across, along, wheel / 2])
            j.rod(hub - X * tyre / 2, hub + X * tyre / 2, wheel, rubber)
    if j.chance(0.55):
        front = rng.uniform(-0.45, 0.1)
        high = (0.45 * width, front + rng.uniform(0.2, 0.5), top + j.between(0.08, 0.35))
        j.board((-0.45 * width, front, top - 0.05), high, j.second, soft=rng.uniform(0.1, 0.7) * j.chance(0.6))
    if j.chance(0.3):
        for along, span in ((rng.uniform(-0.2, 0), rng.uniform(0.4, 0.7)), (0.4, rng.uniform(0.12, 0.25))):
            j.board((-span, along - 0.18 * span, top - 0.03), (span, along + 0.18 * span, top), j.second)
        j.board((-0.012, 0.33, level), (0.012, 0.48, top + 0.18), j.second, lean=0.3)
    elif j.chance(0.6):
        root = np.array([0, rng.uniform(-0.4, 0.4), level])
        tip = root + rng.uniform(-0.7, 0.7) * Y + rng.uniform(0.25, 0.9) * Z
        thickness = j.between(0.025, 0.14)
        j.rod(root, tip, thickness)
        if thickness < 0.07:
            j.rod(tip - 0.22 * X, tip + 0.22 * X, thickness)


def device(j: Joinery) -> None:
    """Make a casing with things that stand out from it, and from one another."""
    rng = j.rng
    size = np.array([1, j.between(0.3, 1.2), j.between(0.3, 1.6)])
    legs = j.between(0.2, 1.2) * j.chance(0.2)
    middle = (size[2] / 2 + legs) * Z
    if j.chance(0.55):
        j.board(middle - size / 2, middle + size / 2, soft=rng.uniform(0.1, 0.6) * j.chance(0.6))
    else:
        size[1] = 1
        taper = rng.uniform(0.15, 0.5) * j.chance(0.3)
        j.rod(legs * Z, 2 * middle - legs * Z, 1, j.main, _any_shape(j, 0, 0.7, 0.3), taper)
    if legs:
        support(j, size[0], size[1], legs + 0.1, round_top=True)
    for outwards in rng.permutation([X, -X, -Y, Z, Z])[: rng.integers(1, 5)]:
        root = middle + 0.4 * size * outwards + (1 - abs(outwards)) * size * rng.uniform(-0.25, 0.25, 3) * j.chance(0.6)
        if j.chance(0.3):
            along = 0.35 * size * (X if outwards[2] else Z)
            _curve(j, root - along, root + along, outwards * rng.uniform(0.25, 0.8), j.between(0.04, 0.15))
            continue
        width = size.min() * j.between(0.15, 0.85)
        for _ in range(rng.choice([1, 1, 2, 3])):
            outwards = outwards + rng.normal(0, 0.6, 3) * (1, 0, 1) * j.chance(0.3)
            tip = root + outwards / np.linalg.norm(outwards) * j.between(0.2, 0.9)
            material = j.any_paint() if j.chance(0.3) else j.second
            j.rod(root, tip, width, material, _any_shape(j, 0.3, 0.6, 0.1), rng.uniform(0.2, 0.7) * j.chance(0.2))
            root = root + 0.95 * (tip - root)
            width = min(width * j.between(0.4, 2), 0.9)


def rotor(j: Joinery) -> None:
    """Make like arms round a hub: a fan, a stand, a chandelier, or a pair of pliers."""
    rng = j.rng
    count = rng.integers(2, 7)
    hub = j.between(0.1, 0.5)
    rise = rng.uniform(-1, 1) * j.chance(0.5)
    j.rod(-Z * hub / 2, Z * hub / 2, hub * j.between(0.8, 2), j.main, _any_shape(j, 0.1, 0.6, 0.3))
    width = j.between(0.05, 0.3)
    flat = j.chance(0.5)
    knob = j.between(0.15, 0.4) * j.chance(0.35)
    for angle in np.arange(count) * (2 * np.pi / count if count > 2 else rng.uniform(0.3, np.pi)):
        tip = np.array([np.cos(angle), np.sin(angle), rise])
        j.rod(0.05 * tip, tip, width, shape=BLOCK if flat else ROD, depth=0.04 if flat else None)
        if knob:
            j.rod(0.7 * tip, 1.15 * tip, knob, j.main)
    if j.chance(0.5):
        j.rod(0 * Z, Z * j.between(0.5, 2) * rng.choice(SIDES), j.between(0.05, 0.15))


def blade(j: Joinery) -> None:
    """Make a flat or domed head on a handle: a spade, a bat, a guitar, an umbrella or a sign."""
    rng = j.rng
    width = j.between(0.3, 1)
    handle = j.between(0.3, 1.8)
    thickness = width * j.between(0.05, 0.35)
    j.rod(0 * Z, (handle + 0.1) * Z, j.between(0.04, 0.16), shape=_any_shape(j, 0.35, 0.65, 0))
    if j.chance(0.3):
        j.rod(handle * Z, (handle + 2 * thickness) * Z, 1.6 * width, j.main, taper=rng.uniform(0.3, 0.8))
    elif j.chance(0.5):
        for centre, across in ((0.4, 0.8), (1, 1))[: rng.integers(1, 3)]:
            middle = (handle + centre * width) * Z
            j.rod(middle - Y * thickness / 2, middle + Y * thickness / 2, across * width, j.main)
    else:
        high = (width / 2, thickness / 2, handle + width * j.between(0.5, 1.5))
        j.board((-width / 2, -thickness / 2, handle), high, soft=rng.uniform(0.2, 0.8) * j.chance(0.5))


def building(j: Joinery) -> None:
    """Make blocks with rows of windows, and perhaps a row of columns under a beam."""
    rng = j.rng
    left = 0.0
    glass = j.any_paint()
    for _ in range(rng.integers(1, 4)):
        width = j.between(0.4, 1.5)
        depth = j.between(0.4, 1)
        height = j.between(0.3, 1.6)
        j.board((left, 0, 0), (left + width, depth, height))
        for x in np.arange(left + 0.06, left + width - 0.12, max(0.18, width / 5)):
            for z in np.arange(0.08, height - 0.14, max(0.22, height / 4)):
                j.panel((x, -0.004, z), (x + 0.09, depth + 0.004, z + 0.12), glass)
        if j.chance(0.5):
            eaves = np.array([left + width / 2, depth / 2, height])
            j.rod(eaves, eaves + Z * j.between(0.04, 0.4), 1.1 * width, shape=BLOCK, taper=0.7, depth=1.1 * depth)
        left += width
    if j.chance(0.5):
        height = j.between(0.3, 0.9)
        thickness = j.between(0.05, 0.14)
        for x in np.linspace(thickness, left - thickness, rng.integers(3, 9)):
            j.rod((x, -0.35, 0), (x, -0.35, height), thickness)
        j.board((0, -0.45, height), (left, 0, height + thickness), j.second)


# Each with how often it is drawn, and the chance that it is found lying down.
MACHINES: dict[Callable[[Joinery], None], tuple[float, float]] = {
    creature: (0.18, 0.1),
    vehicle: (0.22, 0.03),
    device: (0.32, 0.2),
    rotor: (0.1, 0.2),
    blade: (0.12, 0.6),
    building: (0.06, 0),
}
