"""Scenes set up by hand, with perfect cues."""

import itertools

import numpy as np
import torch
from PIL import Image

from volparts.cues import Cues, View
from volparts.evaluation import true_faces, volume_iou
from volparts.faces import describe
from volparts.framing import Window
from volparts.geometry import Camera
from volparts.io.photos import Photo
from volparts.looking import Survey
from volparts.model import Model
from volparts.pipeline import Look
from volparts.synthetic import RenderedScene
from volparts.synthetic.generator import abstraction
from volparts.synthetic.materials import Finish, Material
from volparts.synthetic.shading import photograph
from volparts.synthetic.things import Body, Thing, simple_body, turn, vector
from volparts.training.cue_data import true_maps
from volparts.vocabulary import load_vocabulary

PAPER = load_vocabulary("paper")
CAMERA = Camera.from_fov(40, (256, 256))
THREE_QUARTER = turn(np.pi / 2 + 0.5, 0, 0) @ turn(0, 0, 0.65)
COLOURS = [(0.8, 0.3, 0.2), (0.2, 0.4, 0.8)]


def posed(name, rotation=THREE_QUARTER, at=(0, 0, 2.2), fractions=(0.7, 0.5, 0.6, 0.6, 0.6)):
    solid = PAPER[name].shapes(vector(*fractions))
    return PAPER[name], solid._replace(rotation=rotation, translation=vector(*at))


def overlap(part, truth):
    return volume_iou(PAPER[part.volume], part.solid, *truth)


def two_touching_boxes():
    """Side by side, one a little taller and set back, as boxes on a shelf are."""
    volume, solid = posed("cuboid")
    return [
        (volume, solid._replace(size=vector(*size), translation=vector(0, 0, 2.6) + THREE_QUARTER @ vector(*at)))
        for size, at in [((0.5, 0.5, 0.4), (-0.25, -0.05, -0.08)), ((0.5, 0.45, 0.56), (0.25, 0.05, 0))]
    ]


def stage(*objects, camera=CAMERA, extras=()):
    """`extras` are (volume, solid) attachments of the first object, in its own frame."""
    things = []
    for (volume, solid), colour in zip(objects, itertools.cycle(COLOURS), strict=False):
        mesh = volume.mesh._replace(vertices=solid.deform(volume.mesh.vertices))
        paint = Material("sheet", np.array(colour), np.full((4, 4, 3), colour, np.float32), Finish(), 0, np.ones(3))
        things.append(Thing([Body(mesh, volume.mesh.vertices, paint)], solid, volume, mesh))
    things[0].bodies += [simple_body(*extra, things[0].bodies[0].material) for extra in extras]
    picture = photograph(np.random.default_rng(1), things, camera, THREE_QUARTER[:, 2], studio=True)
    parts, normals = abstraction(things, camera)
    return RenderedScene(picture.image, camera, parts, picture.depth, picture.normals, normals)


def perfect_cues(scene):
    normals = torch.from_numpy(scene.volume_normals).permute(2, 0, 1)
    regions = sum((part.surfaces + 1 + 10 * i) * part.visible for i, part in enumerate(scene.parts))
    return Cues(*true_maps(scene).float(), normals, normals, torch.from_numpy(regions))


def from_true_faces(scene, checkpoint, keep=slice(None)):
    faces = describe(true_faces(scene.parts).masks[keep], checkpoint.shapes.detector)
    return from_cues(scene, perfect_cues(scene), checkpoint, faces).scene


def from_cues(scene, cues, checkpoint, faces=None):
    photo = Photo(Image.fromarray(scene.image), scene.camera, None)
    look = Look(View(scene.image, scene.camera), cues, scene.camera, faces)
    return Model(checkpoint, None).conclude([photo], [Survey.single(look, Window.whole(photo.image, 256))])[0]
