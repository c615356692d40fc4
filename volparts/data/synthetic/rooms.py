"""Furnished rooms, in metres, seen from within."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator
from torch import Tensor

from volparts.data.synthetic.arrangements import furnish_ledges, make_furniture, make_small_thing
from volparts.data.synthetic.forms import make_cloth
from volparts.data.synthetic.furniture import cabinet, chair, table
from volparts.data.synthetic.layout import Shot, lower
from volparts.data.synthetic.materials import Material, sheet_material
from volparts.data.synthetic.objects import SceneObject, make_sheet, turn, vector
from volparts.geometry import Camera
from volparts.vocabulary import Vocabulary

NEAREST = 0.15  # metres ahead of the camera; the rasteriser drops a triangle that reaches behind it
MOST_PARTS = 90  # after which a room gets no more small things


def make_room(rng: Generator, vocabulary: Vocabulary, size: tuple[int, int]) -> tuple[list[SceneObject], Shot]:
    """Make the room's shell and what stands in view, with z up, and the shot that shows them."""
    half = rng.uniform(1.4, 3.0, 2)
    ceiling = rng.uniform(2.3, 3.2)
    heading = rng.uniform(0, 2 * np.pi)
    ahead = np.array([np.cos(heading), np.sin(heading)])
    eye = vector(*(rng.normal(0, 0.2, 2) - ahead * half * rng.uniform(0.1, 0.8)), rng.uniform(0.9, 1.8))
    pitch = np.radians(rng.uniform(-2, 32))
    rotation = turn(np.pi / 2 + pitch, 0, rng.normal(0, 0.035)) @ turn(0, 0, np.pi / 2 - heading)
    focal = max(size) * np.exp(rng.uniform(-0.55, 0.15) if rng.random() < 0.7 else rng.uniform(0, 0.8))
    shot = Shot(Camera.from_focal(focal, size), rotation, -rotation @ eye)

    shell = [_sheet(2 * half, _paint(rng, rng.random()), torch.eye(3), torch.zeros(3))]
    shell.append(_sheet(2 * half, _paint(rng, 0.1), torch.eye(3), vector(0, 0, ceiling)))
    furnishing = _Furnishing(rng, vocabulary, shot)
    paint = _paint(rng, rng.random() ** 4)
    for side in range(4):
        facing = turn(0, 0, side * np.pi / 2)
        if float(facing[:2, 1].numpy() @ ahead) > -0.75:
            distance = half[1 - side % 2]
            reach = half[side % 2]
            shell += _wall(rng, paint, facing, distance, reach, ceiling)
            furnishing.line_wall(facing, distance, reach)
    for _ in range(rng.integers(1, 4)):
        furnishing.stand_freely(vector(*(rng.normal(0, 0.6, 2) + ahead * half * rng.uniform(0, 0.5)), 0))
    if rng.random() < 0.35:
        rug = sheet_material(rng, rng.uniform(1, 3), "pattern", "mottled", "clutter", "photo")
        shell.append(_sheet(half * rng.uniform(0.6, 1.4, 2), rug, torch.eye(3), vector(0, 0, 0.004)))
    return furnishing.objects + shell, shot


def _paint(rng: Generator, contrast: float) -> Material:
    material = sheet_material(rng, rng.uniform(1, 6), "mottled", "mottled", "pattern", contrast=contrast)
    paleness = (1 - contrast) * rng.random() ** 0.5
    return replace(material, picture=material.picture + paleness * (0.85 - material.picture))


def _sheet(size: np.ndarray, material: Material, rotation: Tensor, at: Tensor) -> SceneObject:
    sheet = make_sheet(vector(*size, 1), material)
    sheet.move(rotation, at)
    return sheet


def _wall(
    rng: Generator, paint: Material, facing: Float[Tensor, "3 3"], distance: float, reach: float, height: float
) -> list[SceneObject]:
    """Make the wall at y = `distance` in the frame `facing`, with skirting, pictures, windows, doors and curtains."""
    upright = facing @ turn(np.pi / 2, 0, 0)

    def hung(size: tuple[float, float], material: Material, x: float, z: float, proud: float) -> SceneObject:
        return _sheet(np.array(size), material, upright, facing @ vector(x, distance - proud, z))

    trim = _paint(rng, 0.2)
    sheets = [hung((2 * reach, height), paint, 0, height / 2, 0), hung((2 * reach, 0.1), trim, 0, 0.05, 0.003)]
    for number in range(rng.integers(5)):
        x = rng.uniform(-reach, reach)
        proud = 0.006 * (number + 1)
        kind = rng.choice(["picture", "door", "curtain"], p=[0.65, 0.2, 0.15])
        if kind == "curtain":
            curtain = make_cloth(rng, 1)
            curtain.bodies[0].mesh.vertices.mul_(vector(rng.uniform(0.5, 1.6), 2.1, 0.3))
            curtain.move(upright, facing @ vector(x, distance - proud, 1.25))
            sheets.append(replace(curtain, hides=False))
            continue
        if kind == "door":
            width = 0.85
            tall = 2.0
            z = 1.0
            material = _paint(rng, 0.4)
        else:
            width, tall, z = *np.exp(rng.uniform(-1.3, 0.5, 2)), rng.uniform(1.2, 1.8)
            material = sheet_material(rng, 1, "photo", "landscape", "print", "pattern", "page")
            material.finish = material.finish._replace(glow=float(rng.random() < 0.3))
        border = rng.uniform(0.02, 0.16)
        sheets += [
            hung((width + border, tall + border), trim, x, z, proud),
            hung((width, tall), material, x, z, proud + 0.003),
        ]
    return sheets


class _Furnishing:
    """Adds furniture where there is room for it, and where the camera sees it."""

    def __init__(self, rng: Generator, vocabulary: Vocabulary, shot: Shot) -> None:
        self.rng = rng
        self.vocabulary = vocabulary
        self.shot = shot
        self.objects: list[SceneObject] = []
        self.taken: list[tuple[Tensor, Tensor]] = []  # the corners of the box round each piece

    def line_wall(self, facing: Float[Tensor, "3 3"], distance: float, reach: float) -> None:
        rng = self.rng
        fitted = rng.random() < 0.2  # an unbroken row of cabinets, with more above them
        x = -reach + rng.uniform(0, 0.7) * (not fitted)
        while x < reach - 0.3:
            if not self._in_view(facing @ vector(x + 0.5, distance - 0.4, 0.6), margin=1.0):
                x += 0.6
                continue
            piece = make_furniture(rng, self.vocabulary, cabinet if fitted else None)
            width, depth, height = piece.solid.size.tolist()
            self._add(piece, facing, facing @ vector(x + width / 2, distance - depth / 2 - 0.04, 0))
            if height < 1.1 and rng.random() < (0.8 if fitted else 0.15):
                above = make_furniture(rng, self.vocabulary, cabinet)
                at = vector(x + width / 2, distance - above.solid.size[1] * 0.2, rng.uniform(1.35, 1.6))
                self._add(above, facing, facing @ at)
            x += width + (0.01 if fitted else rng.exponential(0.25))

    def stand_freely(self, at: Float[Tensor, " 3"]) -> None:
        """Place a piece of furniture, a table with its chairs, or something that was left on the floor."""
        rng = self.rng
        facing = turn(0, 0, rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else np.pi / 2 * rng.integers(4))
        kind = rng.choice(["piece", "table", "thing"], p=[0.4, 0.35, 0.25])
        if kind == "thing":
            self._add(make_small_thing(rng, self.vocabulary, rng.uniform(0.4, 1.3)), facing, at)
            return
        piece = make_furniture(rng, self.vocabulary, table if kind == "table" else None)
        self._add(piece, facing, at)
        if kind == "table":
            seat = make_furniture(rng, self.vocabulary, chair)
            for side in rng.permutation(4)[: rng.integers(4)]:
                inwards = facing @ turn(0, 0, side * np.pi / 2)
                away = float(piece.solid.size[1 - side % 2] + seat.solid.size[1]) / 2 + 0.05
                self._add(replace(seat), inwards @ turn(0, 0, rng.normal(0, 0.1)), at + inwards @ vector(0, away, 0))

    def _add(self, piece: SceneObject, rotation: Float[Tensor, "3 3"], foot: Float[Tensor, " 3"]) -> None:
        piece.move(rotation, foot)
        lower(piece, float(foot[2]))
        points = piece.points()
        low, high = points.aminmax(dim=0)
        collides = any(bool(((low + 0.12 < top) & (bottom + 0.12 < high)).all()) for bottom, top in self.taken)
        seen = points @ self.shot.rotation.T + self.shot.shift
        if collides or seen[:, 2].min() < NEAREST or not self._in_view(piece.solid.translation, margin=1.0):
            return
        self.taken.append((low, high))
        self.objects.append(piece)
        if sum(len(scene_object.parts) for scene_object in self.objects) < MOST_PARTS:
            self.objects += furnish_ledges(self.rng, self.vocabulary, piece, most=2)

    def _in_view(self, point: Float[Tensor, " 3"], margin: float) -> bool:
        """Say whether it lies within `margin` metres of the view."""
        x, _, z = (self.shot.rotation @ point + self.shot.shift).tolist()
        camera = self.shot.camera
        return z > 0 and abs(x) < z * camera.size[0] / 2 / camera.K[0, 0] + margin
