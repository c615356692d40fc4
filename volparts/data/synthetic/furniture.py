"""A grammar of furniture, in metres: tops and seats on supports, cabinets, shelves and beds."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from volparts.data.synthetic.joinery import Joinery
from volparts.data.synthetic.objects import BALL, BLOCK, ROD

SIDES = (-1, 1)


def support(j: Joinery, width: float, depth: float, height: float, round_top: bool = False) -> None:
    """Make what holds a top of this size at this height: legs, a column on a foot, panels or bent tubes."""
    kinds = (_legs, _column, _panels, _runners)
    odds = [0.5, 0.5, 0, 0] if round_top else [0.6, 0.12, 0.18, 0.1]
    kinds[j.rng.choice(len(kinds), p=odds)](j, width * (1 - 0.3 * round_top), depth * (1 - 0.3 * round_top), height)


def _legs(j: Joinery, width: float, depth: float, height: float) -> None:
    rng = j.rng
    thickness = j.between(0.018, 0.08)
    shape = BLOCK if j.chance(0.55) else ROD
    splay = height * rng.uniform(0, 0.25) * j.chance(0.35)
    taper = rng.uniform(0.25, 0.55) * j.chance(0.2)
    x, y = (np.array([width, depth]) - thickness) / 2 * rng.uniform(0.75, 1) ** j.chance(0.5)
    ring = [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    tops = np.array([(right * x, back * y, height) for right, back in ring])
    feet = np.array([(right * (x + splay), back * (y + splay), 0) for right, back in ring])
    for top, foot in zip(tops, feet, strict=True):
        j.rod(top, foot, thickness, shape=shape, taper=taper)
    if height < 0.25:
        return
    if j.chance(0.35):  # an apron
        j.board((-x, -y, height - j.between(0.04, 0.14)), (x, y, height), j.second)
    joints = feet + rng.uniform(0.15, 0.55) * (tops - feet)
    if j.chance(0.3):  # stretchers
        for first in range(0, 4, rng.choice([1, 2])):
            j.rod(joints[first], joints[first - 1], 0.7 * thickness, shape=shape)
    elif j.chance(0.2):  # a lower shelf
        j.board(joints[0], joints[2] + (0, 0, 0.025))


def _column(j: Joinery, width: float, depth: float, height: float) -> None:
    thickness = j.between(0.035, 0.16)
    reach = min(width, depth) * j.rng.uniform(0.3, 0.6)
    if j.chance(0.5):
        foot = j.between(0.02, 0.08)
        j.rod((0, 0, 0), (0, 0, foot), 2 * reach, shape=ROD if j.chance(0.7) else BLOCK, taper=0.6 * j.chance(0.3))
    else:
        foot = height * j.rng.uniform(0.1, 0.4)
        spokes = j.rng.integers(3, 6)
        for angle in 2 * np.pi * np.arange(spokes) / spokes:
            end = np.array([reach * np.cos(angle), reach * np.sin(angle), 0.03])
            j.rod((0, 0, foot), end, min(0.7 * thickness, 0.05))
    j.rod((0, 0, 0.8 * foot), (0, 0, height), thickness)


def _panels(j: Joinery, width: float, depth: float, height: float) -> None:
    for side in SIDES:
        thickness = width * j.rng.uniform(0.2, 0.35) if j.chance(0.35) else 0.03
        j.board((side * width / 2, -depth / 2, 0), (side * (width / 2 - thickness), depth / 2, height))
    if j.chance(0.5):
        j.board((-width / 2, depth / 2 - 0.03, height * j.rng.uniform(0, 0.6)), (width / 2, depth / 2, height))


def _runners(j: Joinery, width: float, depth: float, height: float) -> None:
    thickness = j.between(0.015, 0.04)
    crossed = j.chance(0.5)
    for x in 0.45 * width * np.array(SIDES):
        front = -0.45 * depth
        back = 0.45 * depth
        j.rod((x, front, height), (x, back if crossed else front, 0), thickness)
        j.rod((x, back, height if crossed else thickness / 2), (x, front, thickness / 2), thickness)


def table(j: Joinery) -> None:
    width = j.between(0.4, 1.9)
    height = j.rng.uniform(0.35, 0.8) if j.chance(0.5) else 0.75
    top = height + j.between(0.02, 0.07)
    round_top = j.chance(0.25)
    depth = width if round_top else min(width, j.rng.uniform(0.4, 1))
    if round_top:
        j.rod((0, 0, height), (0, 0, top), width, j.main)
    else:
        j.board((-width / 2, -depth / 2, height), (width / 2, depth / 2, top))
    support(j, width, depth, height, round_top)
    j.ledges.append((np.array([-0.35 * width, -0.35 * depth, top]), np.array([0.35 * width, 0.35 * depth, top + 0.6])))


def chair(j: Joinery) -> None:
    """Make a stool, a chair or a bench."""
    rng = j.rng
    width = rng.uniform(0.35, 0.55) if j.chance(0.85) else rng.uniform(0.9, 1.5)
    x = width / 2
    y = rng.uniform(0.17, 0.27)
    height = rng.uniform(0.38, 0.48) if j.chance(0.8) else rng.uniform(0.55, 0.8)
    seat = height + j.between(0.02, 0.12)
    soft = rng.uniform(0.2, 0.6) * j.chance(0.5)
    round_top = width < 0.6 and j.chance(0.25)
    if round_top:
        j.rod((0, 0, height), (0, 0, seat), width, j.main)
    else:
        j.board((-x, -y, height), (x, y, seat), soft=soft)
    support(j, 2 * x, 2 * y, height, round_top)
    if j.chance(0.2):
        return
    back = rng.uniform(0.25, 0.65)
    lean = rng.uniform(0, 0.25)
    thickness = j.between(0.02, 0.07)

    def on_back(across: float, share: float) -> np.ndarray:
        return np.array([across, y - thickness / 2 + np.tan(lean) * back * share, seat + back * share])

    gap = rng.uniform(0.2, 0.8) * j.chance(0.6)
    for across in np.linspace(0.02 - x, x - 0.02, rng.choice([2, 2, 2, 4, 5])) if gap else ():
        j.rod(on_back(across, -0.05), on_back(across, 0.95), 0.028, shape=BLOCK)
    half = np.array([0, thickness / 2, 0])
    j.board(on_back(-x, gap) - half, on_back(x, gap) + half + (0, 0, back * (1 - gap)), soft=soft, lean=lean)
    arm = seat + rng.uniform(0.15, 0.25)
    for side in SIDES if j.chance(0.3) else ():
        j.rod((side * x, -0.7 * y, arm), (side * x, y + 0.03, arm), 0.04, shape=BLOCK)
        j.rod((side * x, -0.6 * y, height), (side * x, -0.6 * y, arm), 0.03)


def sofa(j: Joinery) -> None:
    """Make a sofa or an armchair."""
    rng = j.rng
    places = rng.integers(1, 4)
    x = places * rng.uniform(0.25, 0.35)
    y = rng.uniform(0.35, 0.48)
    floor = rng.uniform(0.04, 0.2) * j.chance(0.5)
    seat = rng.uniform(0.36, 0.48)
    back = rng.uniform(0.7, 1.05)
    soft = rng.uniform(0.1, 0.5)
    thickness = rng.uniform(0.1, 0.25)
    cushions = j.chance(0.6)
    j.board((-x, -y, floor), (x, y, seat - 0.13 * cushions), soft=soft / 2)
    j.board((-x, y - thickness, floor), (x, y, back), soft=soft, lean=rng.uniform(0, 0.15))
    arm = rng.uniform(seat + 0.1, back)
    for side in SIDES if j.chance(0.85) else ():
        j.board((side * (x - 0.02), -y, floor), (side * (x + thickness), y, arm), soft=soft)
    material = j.second if j.chance(0.3) else j.main
    for left in np.linspace(-x, x, places + 1)[:-1] if cushions else ():
        right = left + 2 * x / places
        j.board((left, -y - 0.02, seat - 0.15), (right, y - thickness, seat), material, soft=soft + 0.1)
        j.board((left, y - thickness - 0.15, seat - 0.03), (right, y - thickness, back), material, 0.5, lean=0.2)
    if floor:
        _legs(j, 2 * x, 2 * y, floor + 0.02)


def cabinet(j: Joinery) -> None:
    """Make a chest, a wardrobe, a counter or a household machine."""
    rng = j.rng
    x = j.between(0.2, 1.2)
    y = rng.uniform(0.17, 0.33)
    height = j.between(0.45, 2.1)
    floor = rng.uniform(0.06, 0.3) * j.chance(0.25)
    j.board((-x, -y, floor), (x, y, height))
    if floor:
        _legs(j, 2 * x, 2 * y, floor)
    if j.chance(0.4):
        j.board((-x - 0.02, -y - 0.03, height), (x + 0.02, y, height + 0.035), j.second)
        height += 0.035
    front = j.main if j.chance(0.7) else j.paint()
    handle = j.any_paint()
    columns = np.linspace(-x, x, int(np.clip(2 * x / rng.uniform(0.35, 0.9), 1, 5)) + 1)
    rows = np.linspace(floor + 0.04, height - 0.04, rng.choice([2, 2, 3, 4, 5]))
    gap = rng.uniform(0.005, 0.03)
    grip = rng.permutation([0.012, rng.uniform(0.012, 0.08)])
    for left, right in pairwise(columns):
        for low, high in pairwise(rows):
            j.panel((left + gap, -y - 0.015, low + gap), (right - gap, -y + 0.01, high - gap), front)
            across = (left + right) / 2
            up = low + 0.7 * (high - low)
            j.panel((across - grip[0], -y - 0.04, up - grip[1]), (across + grip[0], -y, up + grip[1]), handle)
    j.ledges.append((np.array([-0.85 * x, -0.5 * y, height]), np.array([0.85 * x, 0.5 * y, height + 0.5])))


def shelves(j: Joinery) -> None:
    rng = j.rng
    x = j.between(0.25, 0.7)
    y = rng.uniform(0.12, 0.25)
    height = j.between(0.7, 2.1)
    thickness = rng.uniform(0.02, 0.045)
    if j.chance(0.75):
        for side in SIDES:
            j.board((side * x, -y, 0), (side * (x + thickness), y, height))
        if j.chance(0.7):
            j.board((-x, y - thickness, 0), (x, y, height))
    else:
        _legs(j, 2 * x, 2 * y, height)
    levels = np.linspace(0.05, height - thickness, max(int(height / rng.uniform(0.28, 0.5)), 2) + 1)
    for level in levels:
        j.board((-x, -y, level), (x, y, level + thickness))
        space = levels[1] - levels[0] - thickness
        j.ledges.append((np.array([-0.8 * x, -0.3 * y, level + thickness]), np.array([0.8 * x, 0, level + space])))


def bed(j: Joinery) -> None:
    rng = j.rng
    x = rng.uniform(0.45, 0.95)
    y = 1.0
    floor = rng.uniform(0.1, 0.25) * j.chance(0.5)
    top = rng.uniform(0.45, 0.7)
    j.board((-x, -y, floor), (x, y, top - 0.18))
    if floor:
        _legs(j, 2 * x, 2 * y, floor)
    cover = j.paint()
    j.board((-x - 0.03, -y - 0.03, top - rng.uniform(0.2, 0.45)), (x + 0.03, y, top), cover, soft=rng.uniform(0.1, 0.3))
    for end, chance, rise in ((y, 0.8, rng.uniform(0.2, 0.7)), (-y - 0.1, 0.25, rng.uniform(0, 0.3))):
        if j.chance(chance):
            j.board((-x - 0.03, end, 0), (x + 0.03, end + 0.06, top + rise))
    for middle in (-x / 2, x / 2) if x > 0.65 else (0,):
        j.rod(
            (middle - 0.33, y - 0.28, top + 0.06), (middle + 0.33, y - 0.28, top + 0.06), 0.45, cover, BALL, depth=0.2
        )
    j.ledges.append((np.array([-0.7 * x, -0.8, top]), np.array([0.7 * x, 0.4, top + 0.3])))


FURNITURE: dict[Callable[[Joinery], None], float] = {
    table: 0.22,
    chair: 0.24,
    sofa: 0.13,
    cabinet: 0.23,
    shelves: 0.1,
    bed: 0.08,
}
