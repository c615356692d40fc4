"""Scenes set up by hand, with perfect cues."""

import itertools
import json

import numpy as np
import torch
from PIL import Image

from volparts import Part, Scene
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


BOX_AND_BALL = posed("cuboid", at=(-0.5, 0, 3)), posed("ellipsoid", at=(0.6, 0, 3))


def part_of(volume, solid):
    shape = {name: float(getattr(solid, name)) for name in ("taper", "bend") if getattr(volume, name)[1]}
    return Part(
        volume.name,
        0.9,
        solid.size.double().numpy(),
        shape,
        solid.rotation.double().numpy(),
        solid.translation.double().numpy(),
    )


def scene_of(*objects, camera=CAMERA, units="relative"):
    return Scene(
        [part_of(*own) for own in objects], camera, {volume.name: volume for volume, _ in objects}, units=units
    )


def labelled_photos(folder, count, names=None):
    """A manifest of a box and a ball, with depth. With `names`, only those volumes are listed, under those names."""
    folder.mkdir()
    records = []
    for index in range(count):
        objects = posed("cuboid", THREE_QUARTER @ turn(0, 0, index / 20), (-0.5, 0, 3)), BOX_AND_BALL[1]
        scene = stage(*objects)
        Image.fromarray(scene.image).save(folder / f"{index}.png")
        Image.fromarray((scene.depth * 10_000).astype(np.uint16)).save(folder / f"{index}.depth.png")
        parts = [
            {"volume": (names or {}).get(part.volume, part.volume)}
            | {name: getattr(part, name).tolist() for name in ("size", "rotation", "translation")}
            for part in scene_of(*objects).parts
            if not names or part.volume in names
        ]
        depth = {"depth": f"{index}.depth.png", "depth_scale": 1e-4}
        records.append({"file": f"{index}.png", "K": CAMERA.K.tolist(), "parts": parts, "complete": not names, **depth})
    (folder / "manifest.json").write_text(json.dumps(records))
    return folder / "manifest.json"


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


def cues_of_a_ball():
    """By formula, so that stored answers do not hang on the renderer."""
    x, y = torch.from_numpy(np.mgrid[-64:64, -64:64][::-1] / 40).float()
    ball = (x.hypot(y) < 1).float()
    normals, rim = torch.stack([x, y, -(1 - x**2 - y**2).abs().sqrt()]) * ball, (-((20 * (x.hypot(y) - 1)) ** 2)).exp()
    tokens = (30 * torch.arange(8 * 8 * 8.0).sin()).view(8, 8, 8).to(torch.int8)
    view = View((200 - 150 * normals.abs()).permute(1, 2, 0).byte().numpy(), Camera.default((128, 128)))
    return view, Cues(rim, 0 * rim, ball, 0 * rim, normals, normals, ball.long(), tokens)


def from_true_faces(scene, checkpoint, keep=slice(None)):
    faces = describe(true_faces(scene.parts).masks[keep], checkpoint.shapes.detector)
    return from_cues(scene, perfect_cues(scene), checkpoint, faces).scene


def from_cues(scene, cues, checkpoint, faces=None):
    photo = Photo(Image.fromarray(scene.image), scene.camera, None)
    look = Look(View(scene.image, scene.camera), cues, scene.camera, faces)
    return Model(checkpoint, None).conclude([photo], [Survey.single(look, Window.whole(photo.image, 256))])[0]
