"""Scenes that teach curvature: free forms and cloth among the volumes."""

import numpy as np
import torch
from numpy.random import Generator

from volparts.data.synthetic.arrangements import gather
from volparts.data.synthetic.forms import make_cloth
from volparts.data.synthetic.generator import STREAMS
from volparts.data.synthetic.layout import aim, lower, surroundings
from volparts.data.synthetic.objects import SceneObject, turn, vector
from volparts.data.synthetic.shading import Effects, Picture, photograph
from volparts.geometry import Camera
from volparts.vocabulary import Vocabulary


def render_still_life(vocabulary: Vocabulary, stream: str, index: int, size: tuple[int, int]) -> tuple[Picture, Camera]:
    rng = np.random.default_rng([STREAMS.index(stream), 0, index, 1])
    if only_cloth := rng.random() < 0.12:
        framed = [make_cloth(rng, 1)]
        fill = rng.uniform(1.2, 2.4)
    else:
        framed = gather(rng, vocabulary)
        fill = rng.uniform(0.55, 1.3) * len(framed) ** 0.3
    camera, rotation, shift = aim(rng, framed, size, fill, from_above=only_cloth)
    studio = rng.random() < 0.1
    scene_objects = framed if studio else framed + surroundings(rng, framed, props=False) + _drapes(rng, framed)
    for scene_object in scene_objects:
        scene_object.move(rotation, shift)
    return photograph(rng, scene_objects, camera, rotation[:, 2], studio, Effects(soft_light=True)), camera


def _drapes(rng: Generator, framed: list[SceneObject]) -> list[SceneObject]:
    """Make perhaps a cloth that hangs or slopes behind the objects."""
    if rng.random() < 0.75:
        return []
    points = torch.cat([scene_object.points() for scene_object in framed])
    cloth = make_cloth(rng, float(points.norm(dim=1).max()) * rng.uniform(2, 3.5))
    cloth.move(turn(rng.uniform(0.5, 1.6), 0, 0) @ turn(0, 0, rng.normal(0, 0.5)), torch.zeros(3))
    lower(cloth, -0.4)
    cloth.move(torch.eye(3), vector(0, float(0.7 * points[:, 1].max() - cloth.points()[:, 1].min()), 0))
    return [cloth]
