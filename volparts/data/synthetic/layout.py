"""Arranging objects on the ground (z up), and pointing a camera at them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator
from torch import Tensor

from volparts.data.synthetic.compounds import make_compound
from volparts.data.synthetic.materials import Finish, sheet_material
from volparts.data.synthetic.objects import (
    SceneObject,
    make_part,
    make_prop,
    make_saucer,
    make_sheet,
    turn,
    vector,
)
from volparts.data.synthetic.textures import noise
from volparts.geometry import Camera
from volparts.vocabulary import Vocabulary, Volume

_COMPASS = torch.view_as_real(torch.polar(torch.ones(16), torch.arange(16) * torch.pi / 8))


class Shot(NamedTuple):
    """A point p of the scene lies at `rotation @ p + shift` in the camera's frame."""

    camera: Camera
    rotation: Float[Tensor, "3 3"]
    shift: Float[Tensor, " 3"]


def arrange(rng: Generator, layout: str, vocabulary: Vocabulary, exact: bool, count: int | None) -> list[SceneObject]:
    """Make the objects that the camera frames. `count` replaces their random number."""
    if layout == "empty":
        return _no_parts(rng)
    fewest, most = {"group": (2, 4), "crowd": (5, 12), "stack": (2, 4)}.get(layout, (1, 1))
    if layout == "compound" and rng.random() < 0.25:
        fewest = 2
        most = 4
    scene_objects: list[SceneObject] = []
    volume = draw_volume(rng, vocabulary)
    for _ in range(count or rng.integers(fewest, most + 1)):
        volume = volume if rng.random() < 0.3 else draw_volume(rng, vocabulary)
        diameter = rng.uniform(0.55, 1.2) if scene_objects else 1
        if layout == "compound" and (not scene_objects or rng.random() < 0.5):
            scene_object = make_compound(rng, vocabulary, 1.3 * diameter, exact)
            lower(scene_object, 0)
        else:
            scene_object = make_part(rng, volume, diameter, exact)
            rest(rng, scene_object, tumbled=layout != "stack" and rng.random() < 0.08)
        if scene_objects:
            join(rng, scene_object, scene_objects, piled=0.85 if layout == "stack" else 0.25)
        scene_objects.append(scene_object)
    return scene_objects


def draw_volume(rng: Generator, vocabulary: Vocabulary) -> Volume:
    volumes = list(vocabulary.values())
    weights = np.array([volume.weight for volume in volumes])
    return volumes[rng.choice(len(volumes), p=weights / weights.sum())]


def _move(scene_object: SceneObject, offset: Float[Tensor, " 3"]) -> None:
    scene_object.solid = scene_object.solid._replace(translation=scene_object.solid.translation + offset)


def lower(scene_object: SceneObject, level: float) -> None:
    _move(scene_object, vector(0, 0, level - float(scene_object.points()[:, 2].min())))


def rest(rng: Generator, scene_object: SceneObject, tumbled: bool = False) -> None:
    """Stand or lay an object on the ground. Rods and slabs seldom stand on end."""
    tilt = 0.0
    _, depth, height = scene_object.solid.size.tolist()
    if scene_object.volume is not None:
        chance = 0.85 if scene_object.volume.bend[1] or height > 5 * depth else 0.05 if 4 * height < depth else 0.2
        tilt = (
            np.pi / 2 if rng.random() < chance else np.pi * (scene_object.volume.taper[1] > 0 and rng.random() < 0.65)
        )
    rotation = turn(*rng.uniform(0, 2 * np.pi, 3)) if tumbled else turn(tilt, 0, rng.uniform(0, 2 * np.pi))
    if not tumbled and rng.random() < 0.25:  # people often photograph an object square on
        rotation = turn(tilt, 0, np.pi / 2 * rng.integers(4) + rng.normal(0, 0.08))
    scene_object.solid = scene_object.solid._replace(rotation=rotation)
    lower(scene_object, 0)


def join(rng: Generator, scene_object: SceneObject, others: list[SceneObject], piled: float = 0.25) -> None:
    """Put an object on another, with the chance `piled`, or slide it outwards from one until it is clear of all."""
    anchor = others[rng.integers(len(others))]
    _move(scene_object, anchor.solid.translation * vector(1, 1, 0))
    reach = torch.stack([(other.points()[:, :2] @ _COMPASS.T).amax(0) for other in others])
    back = (scene_object.points()[:, :2] @ _COMPASS.T).amin(0)
    if anchor.volume is not None and all(anchor.volume.flat_ends) and rng.random() < piled:
        below = [other for other, gaps in zip(others, back - reach, strict=True) if gaps.max() < 0]
        lower(scene_object, max(float(other.points()[:, 2].max()) for other in below or [anchor]))
        _move(scene_object, vector(*rng.normal(0, 0.07, 2), 0))
        return
    path = torch.linspace(0, 8, 400)[:, None] * _COMPASS[rng.integers(len(_COMPASS))]
    gaps = ((back + path @ _COMPASS.T)[:, None] - reach).amax(2).amin(1)
    clear = gaps >= (0 if rng.random() < 0.55 else rng.uniform(0, 0.5))
    _move(scene_object, vector(*path[clear.int().argmax()], 0))


def _no_parts(rng: Generator) -> list[SceneObject]:
    kind = rng.integers(6)
    if kind == 0:  # crumpled foil, cloth or hills
        material = sheet_material(rng, 1, "mottled", "print", "photo", contrast=rng.random())
        material.finish = Finish(rng.random(), rng.uniform(5, 60), rng.random() ** 2)
        return [
            make_sheet(vector(1, 1, rng.uniform(0.02, 0.15)), material, np.abs(noise(rng, 48, rng.uniform(0.4, 0.9))))
        ]
    scene_object = make_prop(rng, 1) if kind < 3 else _paper(rng)
    rest(rng, scene_object)
    lower(scene_object, 0.004)
    return [scene_object]


def _paper(rng: Generator) -> SceneObject:
    material = sheet_material(rng, 1, "page", "page", "print", "clutter", "photo", contrast=rng.choice([0.05, 1, 1]))
    relief = np.abs(noise(rng, 16, 0.4)) * (rng.random() < 0.5)
    return make_sheet(vector(*rng.uniform(0.5, 1.1, 2), rng.uniform(0, 0.06)), material, relief)


def surroundings(rng: Generator, framed: list[SceneObject], props: bool, busy: bool = False) -> list[SceneObject]:
    """Make a table or floor, perhaps the corner of a room, and loose props. A `busy` ground is covered in print."""
    points = torch.cat([scene_object.points() for scene_object in framed])
    reach = float(points[:, :2].norm(dim=1).max())
    side = reach * (rng.uniform(2.6, 9) if rng.random() < 0.45 else 24)
    kinds = ("mottled",) * 5 + ("pattern", "pattern", "photo", "photo", "clutter")
    ground = make_sheet(
        vector(side, side * rng.uniform(0.8, 1.6), 1),
        sheet_material(rng, side / reach / rng.uniform(2, 7), *kinds, contrast=rng.random() ** 1.5),
    )
    if busy:
        ground.bodies[0].material = sheet_material(rng, side / rng.uniform(1.5, 5), "print", "clutter", "pattern")
    yaw = rng.uniform(-0.9, 0.9)
    ground.solid = ground.solid._replace(rotation=turn(0, 0, yaw))
    scene_objects = [ground]
    for angle in (yaw, yaw + np.copysign(np.pi / 2, -yaw))[: rng.choice([0, 0, 1, 1, 2])]:
        wall = make_sheet(vector(24, 24, 1) * reach, sheet_material(rng, 5, *kinds, contrast=rng.random() ** 2))
        if rng.random() < 0.4:
            wall.bodies[0].material = replace(ground.bodies[0].material)
        at = turn(0, 0, angle) @ vector(0, reach * rng.uniform(1.05, 4), 0)
        wall.solid = wall.solid._replace(rotation=turn(np.pi / 2, 0, angle), translation=at)
        scene_objects.append(wall)
    if props and len(framed) == 1 and rng.random() < 0.12:
        scene_objects.append(make_saucer(rng, reach * rng.uniform(2.2, 3.8)))
    for _ in range(rng.choice([0, 0, 0, 1, 2, 4]) if props else 0):
        flat = rng.random() < 0.4
        prop = _paper(rng) if flat else make_prop(rng, rng.uniform(0.5, 1.2))
        rest(rng, prop)
        if flat:
            _move(prop, vector(*rng.normal(0, reach, 2), 0))
            prop.bodies[0].mesh.vertices[:, 2] = 0
            lower(prop, rng.uniform(0.001, 0.004))
        else:
            join(rng, prop, framed)
        scene_objects.append(prop)
    return scene_objects


def aim(
    rng: Generator,
    framed: list[SceneObject],
    size: tuple[int, int],
    fill: float,
    from_above: bool,
    overhead: bool = False,
    long_lens: bool = False,
) -> Shot:
    """Choose a shot in which the objects span `fill` of the frame. An `overhead` one looks straight down."""
    points = torch.cat([scene_object.points() for scene_object in framed])
    centre = (points.amin(0) + points.amax(0)) / 2
    diameter = 2 * float((points - centre).norm(dim=1).max())
    flat_lying = from_above or float(points[:, 2].max()) < 0.3
    ranges = (
        [(15, 60), (35, 90), (70, 90)] if flat_lying else [(0, 20), (0, 20), (12, 50), (12, 50), (12, 50), (35, 90)]
    )
    elevation = np.radians(rng.uniform(*ranges[rng.integers(len(ranges))]))
    if overhead:
        elevation = np.pi / 2 - abs(rng.normal(0, 0.06))
    roll = rng.uniform(-np.pi, np.pi) if rng.random() < 0.08 else rng.normal(0, rng.choice([0.02, 0.02, 0.12]))
    rotation = turn(np.pi / 2 + elevation, 0, roll)
    # From a phone's lens to a catalogue's. The camera then steps back until the objects fill their share.
    wanted = max(size) * np.exp(rng.uniform(-0.55, 0.6) if rng.random() < 0.75 else rng.uniform(0.3, 1.6))
    if long_lens:
        wanted = max(size) * np.exp(rng.uniform(0.9, 2.3))
    distance = 2 * diameter
    for _ in range(3):
        shift = vector(0, 0, distance) - rotation @ centre
        seen = points @ rotation.T + shift
        flat = (seen[:, :2] / seen[:, 2:]).numpy()
        extent = flat.max(0) - flat.min(0)
        middle = (flat.max(0) + flat.min(0)) / 2
        distance = max(distance * wanted / fill * float((extent / size).max()), 0.9 * diameter / max(fill, 1) ** 0.5)
    focal = fill * float((np.array(size) / extent).min())
    slack = np.abs(np.array(size) / focal - extent) / 2
    x, y = rng.uniform(-1, 1, 2) * rng.random() * slack - middle
    pan = turn(-np.arctan(y), np.arctan(x), 0)
    return Shot(Camera.from_focal(focal, size), pan @ rotation, pan @ shift)
