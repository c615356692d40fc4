"""Layouts beyond things that stand side by side: furniture with things on it, containers, grids and towers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator

from volparts.data.synthetic.compounds import make_compound, set_down
from volparts.data.synthetic.forms import make_bush, make_cloth, make_figure, make_ring, make_stone, make_vessel
from volparts.data.synthetic.furniture import FURNITURE, shelves, table
from volparts.data.synthetic.joinery import Joinery
from volparts.data.synthetic.layout import draw_volume, join, lower, rest
from volparts.data.synthetic.machines import MACHINES
from volparts.data.synthetic.materials import object_material
from volparts.data.synthetic.objects import Body, SceneObject, make_part, realise, solid, turn, vector
from volparts.data.synthetic.textures import colour
from volparts.vocabulary import Vocabulary

FORMS = {make_vessel: 0.33, make_figure: 0.45, make_stone: 0.1, make_ring: 0.04, make_cloth: 0.08}


def gather(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    """Make free forms, perhaps with volumes among them."""
    share_of_volumes = rng.choice([0, 0.3, 0.6, 1])
    scene_objects: list[SceneObject] = []
    for _ in range(rng.choice([1, 1, 2, 3, 4, 6, 8])):
        diameter = rng.uniform(0.6, 1.2)
        if rng.random() < share_of_volumes and vocabulary:
            scene_object = make_part(rng, draw_volume(rng, vocabulary), diameter)
        else:
            scene_object = list(FORMS)[rng.choice(len(FORMS), p=list(FORMS.values()))](rng, 0.7 * diameter)
        rest(rng, scene_object, tumbled=rng.random() < 0.25)
        if scene_objects:
            join(rng, scene_object, scene_objects)
        scene_objects.append(scene_object)
    return scene_objects


def make_furniture(
    rng: Generator, vocabulary: Vocabulary, rule: Callable[[Joinery], None] | None = None
) -> SceneObject:
    """Make a piece in metres, centred on the origin."""
    joinery = Joinery(rng, vocabulary)
    (rule or list(FURNITURE)[rng.choice(len(FURNITURE), p=list(FURNITURE.values()))])(joinery)
    low, high = joinery.bounds()
    centre = (low + high) / 2
    piece = joinery.finished(float((high - low).norm()))
    piece.ledges = [(vector(*first) - centre, vector(*last) - centre) for first, last in joinery.ledges]
    return piece


def make_machine(rng: Generator, vocabulary: Vocabulary, diameter: float) -> SceneObject:
    odds, lying = zip(*MACHINES.values(), strict=True)
    number = rng.choice(len(odds), p=odds)
    joinery = Joinery(rng, vocabulary, moulded=bool(rng.random() < 0.5))
    list(MACHINES)[number](joinery)
    return set_down(rng, joinery.finished(diameter), lying[number])


def make_small_thing(rng: Generator, vocabulary: Vocabulary, diameter: float) -> SceneObject:
    """Make anything that may lie about, at rest on z = 0."""
    kind = rng.random()
    if kind < 0.55:
        thing = make_part(rng, draw_volume(rng, vocabulary), diameter)
        rest(rng, thing)
    elif kind < 0.7:
        thing = make_compound(rng, vocabulary, 1.3 * diameter)
    else:
        thing = (make_bush, make_bush, make_vessel, make_vessel, make_stone)[rng.integers(5)](rng, 0.8 * diameter)
    lower(thing, 0)
    return thing


def furnish_ledges(rng: Generator, vocabulary: Vocabulary, piece: SceneObject, most: int) -> list[SceneObject]:
    """Make up to `most` things for each top or shelf of a piece, in its present pose."""
    things = []
    for first, last in piece.ledges:
        places = rng.permutation(most + 1)[: rng.integers(most + 1)]
        width, _, space = (last - first).tolist()
        for place in places:
            thing = make_small_thing(rng, vocabulary, min(space, 1.3 * width / most) * rng.uniform(0.55, 1))
            thing.move(torch.eye(3), first.lerp(last, vector(place / most, rng.random(), 0)))
            thing.move(piece.solid.rotation, piece.solid.translation)
            things.append(thing)
    return things


def _with_neighbours(rng: Generator, vocabulary: Vocabulary, first: SceneObject) -> list[SceneObject]:
    lower(first, 0)
    scene_objects = [first]
    for _ in range(rng.choice([0, 0, 0, 0, 1, 3])):
        neighbour = make_small_thing(rng, vocabulary, float(first.solid.size.norm()) * rng.uniform(0.3, 0.8))
        join(rng, neighbour, scene_objects)
        scene_objects.append(neighbour)
    return scene_objects


def furniture(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    piece = make_furniture(rng, vocabulary)
    piece.move(turn(0, 0, rng.normal(0, 0.9)), torch.zeros(3))
    return _with_neighbours(rng, vocabulary, piece)


def machine(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    return _with_neighbours(rng, vocabulary, make_machine(rng, vocabulary, 1.3))


def figures(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    return gather(rng, vocabulary)


def clutter(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    """Make things of every kind, so close together that they hide one another."""
    scene_objects: list[SceneObject] = []
    for _ in range(rng.integers(3, 9)):
        diameter = rng.uniform(0.7, 1.3)
        kind = rng.random()
        if kind < 0.35:
            thing = make_machine(rng, vocabulary, 1.2 * diameter)
        elif kind < 0.55:
            thing = make_figure(rng, 0.8 * diameter)
        else:
            thing = make_small_thing(rng, vocabulary, diameter)
        lower(thing, 0)
        if scene_objects:
            join(rng, thing, scene_objects[:2], piled=0.1)
        scene_objects.append(thing)
    return scene_objects


def shelf(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    piece = make_furniture(rng, vocabulary, shelves if rng.random() < 0.6 else table)
    piece.move(turn(0, 0, rng.normal(0, 0.5)), torch.zeros(3))
    lower(piece, 0)
    return [piece, *furnish_ledges(rng, vocabulary, piece, most=3)]


def container(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    """Make an open box, tray or pot, with things on its floor."""
    straight = [volume for volume in vocabulary.values() if volume.straight and not volume.bend[1]]
    plain = [volume for volume in straight if not volume.taper[1]] or straight or list(vocabulary.values())
    volume = plain[rng.integers(min(len(plain), 2))]
    size = vector(1, 1 if volume.tied else rng.uniform(0.6, 1), rng.uniform(0.15, 0.55))
    material = object_material(rng, size.numpy(), volume.polygon is None, volume.rounded)
    body, part = realise(rng, volume, solid(size), material, exact=False, hollow=True)
    scene_objects = [SceneObject([body], solid(size), [part])]
    on_axis = body.mesh.vertices[body.unit[:, :2].norm(dim=1) < 1e-3]
    for angle in rng.permutation(4)[: rng.integers(1, 5)] * np.pi / 2:
        thing = make_small_thing(rng, vocabulary, float(size[1]) * rng.uniform(0.35, 0.55))
        thing.move(torch.eye(3), vector(0.22 * np.cos(angle), 0.2 * size[1] * np.sin(angle), on_axis[:, 2].max()))
        scene_objects.append(thing)
    yaw = turn(0, 0, rng.uniform(0, np.pi))
    for scene_object in scene_objects:
        scene_object.move(yaw, vector(0, 0, size[2] / 2))
    return scene_objects


def _copies(rng: Generator, vocabulary: Vocabulary, counts: tuple[int, int, int], gap: float) -> list[SceneObject]:
    """Make like things in rows, columns and layers, in one paint or each in its own colour."""
    volumes = [draw_volume(rng, vocabulary) for _ in range(4)]
    model = make_part(rng, min(volumes, key=lambda volume: volume.rounded and counts[2] > 1), 1)
    lower(model, 0)
    low, high = model.points().aminmax(dim=0)
    step = (high - low) * vector(1 + gap, 1 + gap, 1)
    colourful = rng.random() < 0.5
    untidiness = rng.uniform(0, 0.06)
    yaw = turn(0, 0, rng.uniform(0, np.pi))
    copies = []
    for place in np.ndindex(counts):
        base = colour(rng)
        repainted = [Body(b.mesh, b.unit, replace(b.material, scheme="plain", base=base)) for b in model.bodies]
        copy = replace(model, bodies=repainted if colourful else model.bodies)
        offset = vector(*place) + vector(*rng.normal(0, untidiness, 2), 0)
        copy.move(turn(0, 0, rng.normal(0, 2 * untidiness)), step * offset)
        copy.move(yaw, torch.zeros(3))
        copies.append(copy)
    return copies


def grid(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    counts = int(rng.integers(2, 8)), int(rng.integers(1, 7)), int(rng.choice([1, 1, 1, 2]))
    return _copies(rng, vocabulary, counts, gap=rng.choice([0.03, 0.15, rng.uniform(0.2, 1.5)]))


def tower(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    counts = int(rng.choice([1, 1, 1, 2])), 1, int(rng.integers(2, 6))
    return _copies(rng, vocabulary, counts, gap=rng.choice([0.03, 1]))


def raised(rng: Generator, vocabulary: Vocabulary) -> list[SceneObject]:
    """Arrange things on the ground, of which one is propped at a tilt, or held in the air by an irregular arm."""
    thing = make_part(rng, draw_volume(rng, vocabulary), 1)
    rest(rng, thing)
    thing.move(turn(rng.normal(0, 0.25), rng.normal(0, 0.25), 0), torch.zeros(3))
    scene_objects = _with_neighbours(rng, vocabulary, thing)
    if rng.random() < 0.7:
        lower(thing, rng.uniform(0.2, 1))
        arm = make_figure(rng, 0.6)
        arm.bodies[0].mesh.vertices.mul_(vector(3, 0.8, 0.8))
        outwards = turn(0, -rng.uniform(0, 0.7), rng.choice([0, np.pi]) + rng.normal(0, 0.4))
        arm.move(outwards, thing.solid.translation + outwards @ vector(0.8, 0, 0))
        scene_objects.append(arm)
    return scene_objects


ARRANGEMENTS: dict[str, Callable[[Generator, Vocabulary], list[SceneObject]]] = {
    arrangement.__name__: arrangement
    for arrangement in (furniture, machine, figures, clutter, shelf, container, grid, tower, raised)
}
