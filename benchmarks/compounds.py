"""Random objects of two to four touching parts, and pictures of them."""

import copy

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from volparts import Camera, Part, Scene
from volparts.common.tensors import select
from volparts.data.synthetic.layout import aim
from volparts.data.synthetic.objects import Body, SceneObject, object_material
from volparts.data.synthetic.shading import photograph
from volparts.vocabulary import Volumes, load_vocabulary, symmetry_of
from volparts.vocabulary.symmetry import canonical

VOLUMES = load_vocabulary("paper")
SIZE = (384, 384)
_TURNS = Rotation.create_group("O").as_matrix()


def compound(number, seed=0):
    """Each further part is set square against a free side or end of an earlier one, and sunk into it a little."""
    rng, parts, taken = np.random.default_rng([seed, number]), [], set()
    for _ in range(rng.integers(2, 5)):
        volume = VOLUMES[rng.choice(list(VOLUMES))]
        solid = volume.shapes(torch.from_numpy(rng.random(5)).float())
        size, shape = solid.size.double().numpy() * rng.uniform(0.5, 1), {"taper": solid.taper, "bend": solid.bend}
        part = Part(volume.name, 1, size, {k: float(v) for k, v in shape.items() if v}, rng.choice(_TURNS), np.zeros(3))
        while parts:
            anchor, way = parts[rng.integers(len(parts))], np.eye(3)[rng.integers(3)] * rng.choice([-1, 1])
            if (id(anchor), *way) not in taken:
                taken |= {(id(anchor), *way), (id(part), *-way)}
                part.translation = anchor.translation + 0.92 * (_reach(anchor, way) + _reach(part, -way)) * way
                break
        parts.append(part)
    return parts


def _reach(part, way):
    """From a part's origin to its surface."""
    steps = np.linspace(0, 0.6, 61)
    unit = part.solid.unplace(torch.from_numpy(part.translation + steps[:, None] * way).float())
    return steps[int((VOLUMES[part.volume].gauge(unit) > 1).int().argmax())]


def as_scene(parts, name):
    return Scene(parts, Camera.default(SIZE), VOLUMES, name)


def viewed(parts, number, view):
    """The true scene from a random viewpoint, as a result would give it, and a function that takes its picture."""
    paint, rng, scene_objects = np.random.default_rng([1, number]), np.random.default_rng([2, number, view]), []
    spin = torch.from_numpy(Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix()).float()
    for part in parts:
        volume, solid = VOLUMES[part.volume], part.solid
        unit, material = (
            volume.tessellate(36, 17),
            object_material(paint, part.size, volume.polygon is None, volume.rounded),
        )
        pose = solid._replace(rotation=spin @ solid.rotation, translation=spin @ solid.translation)
        body = Body(unit._replace(vertices=solid.deform(unit.vertices)), unit.vertices, material)
        scene_objects.append(SceneObject([body], pose))
    camera, rotation, shift = aim(rng, scene_objects, SIZE, 0.85, from_above=False)
    seen, scale = copy.deepcopy(parts), rng.uniform(0.5, 2)
    for scene_object, part in zip(scene_objects, seen, strict=True):
        scene_object.move(rotation, shift)
        symmetry = Volumes((VOLUMES[part.volume],), torch.tensor([0])).table(symmetry_of)
        solid = select(canonical(select(scene_object.solid, None), symmetry)[0], 0)
        part.size, part.rotation, part.translation = (
            solid.size.numpy(),
            solid.rotation.numpy(),
            solid.translation.numpy(),
        )
    scene = Scene([seen[index].scaled(scale) for index in rng.permutation(len(seen))], camera, VOLUMES)
    return scene, lambda: photograph(rng, scene_objects, camera, rotation[:, 2], studio=True).image
