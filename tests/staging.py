"""Scenes set up by hand, with perfect cues."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image

from volparts import Part, Scene
from volparts.analysis import analyses_of
from volparts.common.paths import CHECKPOINTS
from volparts.common.tensors import select
from volparts.components import Checkpoint
from volparts.config import Settings
from volparts.crf import Potentials
from volparts.cues import CueBatch, Cues, View
from volparts.cues.crops import Crop, Looks, Overviews
from volparts.cues.framing import Window
from volparts.cues.maps import TRAITS
from volparts.cues.objects import with_objects
from volparts.cues.perspective import Perspective
from volparts.data.synthetic import RenderedScene
from volparts.data.synthetic.materials import Finish, Material
from volparts.data.synthetic.objects import (
    AbstractPart,
    Body,
    SceneObject,
    make_sheet,
    simple_body,
    turn,
    vector,
)
from volparts.data.synthetic.shading import photograph
from volparts.data.synthetic.truth import trace_truth
from volparts.experiments.evaluation import true_faces, volume_iou
from volparts.experiments.training.cues.data import true_maps, true_solids, true_traits
from volparts.faces import Cycles, abstract
from volparts.fitting.rescoring import Weights
from volparts.geometry import Camera, Cameras
from volparts.inference import infer
from volparts.io.checkpoints import load_aspects
from volparts.io.given import with_given
from volparts.io.photos import Photo
from volparts.naming import build_graphs, read_features
from volparts.vocabulary import Volumes, load_vocabulary, parse_vocabulary, symmetry_of
from volparts.vocabulary.symmetry import canonical

PAPER = load_vocabulary("paper")
ROUND = {"section": "circle"}
PROFILED = parse_vocabulary(
    {
        "capsule": ROUND
        | {
            "profile": [[0, 0], [0.5, 0.13], [0.87, 0.5], [1, 1], [1, 5], [0.87, 5.5], [0.5, 5.87], [0, 6]],
            "size": {"x": 1, "y": "x", "z": [2.5, 3.5]},
        },
        "dome": ROUND
        | {
            "profile": [[1, 0], [0.92, 0.38], [0.71, 0.71], [0.38, 0.92], [0, 1]],
            "size": {"x": 1, "y": "x", "z": [0.4, 0.7]},
        },
        "bullet": ROUND
        | {"profile": [[1, 0], [1, 2], [0.8, 3], [0.45, 3.6], [0, 4]], "size": {"x": 1, "y": "x", "z": [1.8, 3]}},
        "rounded_box": {
            "section": "square",
            "profile": [[0.8, 0], [0.95, 0.05], [1, 0.15], [1, 0.85], [0.95, 0.95], [0.8, 1]],
            "size": {"x": [0.5, 1], "y": [0.5, 1], "z": [0.5, 1]},
        },
    }
)
CAMERA = Camera.from_fov(40, (256, 256))
THREE_QUARTER = turn(np.pi / 2 + 0.5, 0, 0) @ turn(0, 0, 0.65)
COLOURS = [(0.8, 0.3, 0.2), (0.2, 0.4, 0.8)]


def frozen_checkpoint():
    folder = Path(__file__).parent / "frozen"
    index = json.loads((folder / "crf.json").read_text())
    aspects = load_aspects(CHECKPOINTS / "learned").for_cues(True, torch.device("cpu"))
    potentials = Potentials(aspects.labels, index["width"], index["inputs"])
    potentials.load_state_dict(safetensors.torch.load_file(folder / "potentials.safetensors"))
    # True cues of depth and thickness deserve more trust than the defaults give to the network's.
    settings = Settings(**index["settings"]).adjusted({"fitting": {"relief_weight": 6.0, "thickness_weight": 6.0}})
    return Checkpoint(aspects, potentials.eval(), None, settings, Weights(**index["calibration"]), {})


def posed(name, rotation=THREE_QUARTER, at=(0, 0, 2.2), fractions=(0.7, 0.5, 0.6, 0.6, 0.6)):
    solid = PAPER[name].shapes(vector(*fractions))
    return PAPER[name], solid._replace(rotation=rotation, translation=vector(*at))


def well_seen(name, **placement):
    return posed(name, turn(1.3, 0.2, 0.7), **placement) if name == "bent_ellipsoid" else posed(name, **placement)


def as_tensor(*scenes):
    return torch.stack([torch.from_numpy(scene.image) for scene in scenes]).permute(0, 3, 1, 2) / 255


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


def painted(colour):
    return Material("sheet", np.array(colour), np.full((4, 4, 3), colour, np.float32), Finish(), 0, np.ones(3))


def stage(*objects, camera=CAMERA, extras=()):
    """`extras` are (volume, solid) attachments of the first object, in its own frame."""
    scene_objects = []
    for (volume, solid), colour in zip(objects, itertools.cycle(COLOURS), strict=False):
        mesh = volume.mesh._replace(vertices=solid.deform(volume.mesh.vertices))
        part = AbstractPart(volume, solid._replace(rotation=torch.eye(3), translation=torch.zeros(3)), mesh)
        scene_objects.append(SceneObject([Body(mesh, volume.mesh.vertices, painted(colour))], solid, [part]))
    scene_objects[0].bodies += [simple_body(*extra, scene_objects[0].bodies[0].material) for extra in extras]
    picture = photograph(np.random.default_rng(1), scene_objects, camera, THREE_QUARTER[:, 2], studio=True)
    parts, normals, solids = trace_truth(scene_objects, camera)
    return RenderedScene(picture.image, camera, parts, picture.depth, picture.normals, normals, solids)


def on_the_ground(*pieces, objects=None, pitch=0.55, roll=0.0, camera=CAMERA, distance=3.6):
    """Each piece is a volume's name, its size, its place over a floor with z up, and perhaps its rotation."""
    view = turn(np.pi / 2 + pitch, 0, roll) @ turn(0, 0, 0.5)
    shift, grouped = vector(0, 0, distance) - view @ vector(0.1, 0, 0.4), {}
    for number, (name, size, at, *rotation) in zip(objects or itertools.count(), pieces, strict=False):
        volume, pose = posed(name, (rotation or [torch.eye(3)])[0], at)
        pose, unit = pose._replace(size=vector(*size)), volume.mesh
        mesh, scene_object = (
            unit._replace(vertices=pose.place(unit.vertices)),
            grouped.setdefault(number, SceneObject([], posed(name, torch.eye(3), (0, 0, 0))[1])),
        )
        scene_object.bodies.append(Body(mesh, unit.vertices, painted(COLOURS[number % 2])))
        scene_object.parts.append(AbstractPart(volume, pose, mesh))
    mottled = 0.6 + 0.1 * np.random.default_rng(0).random((64, 64, 1), np.float32).repeat(3, 2)
    floor = make_sheet(vector(20, 20, 1), replace(painted((0.6, 0.6, 0.6)), picture=mottled, extent=np.full(3, 4.0)))
    for scene_object in (*grouped.values(), floor):
        scene_object.move(view, shift)
    picture, up = photograph(np.random.default_rng(1), [*grouped.values(), floor], camera, view[:, 2], True), view[:, 2]
    parts, normals, solids = trace_truth([*grouped.values()], camera)
    return RenderedScene(
        picture.image,
        camera,
        parts,
        picture.depth,
        picture.normals,
        normals,
        solids,
        up.numpy(),
        -float(up @ shift),
        [*grouped.values(), floor],
    )


def placed(staged, checkpoint, depth=None, tilt=0.0, solids=False):
    """From true faces, with the cues' up direction off by `tilt`. Also pairs each true part with the nearest found."""
    cues, faces = perfect_cues(staged, solids=solids), faces_from(checkpoint, true_faces(staged.parts).masks)
    cues = replace(cues, perspective=cues.perspective._replace(up=turn(tilt, 0, tilt).double().numpy() @ staged.up))
    doubting = replace(checkpoint, settings=replace(checkpoint.settings, threshold=0.05))
    scene = from_cues(staged, cues, doubting, faces, depth).scene
    pixels = [np.argwhere(true.visible)[:, ::-1] for true in staged.parts]
    found = [max(scene.parts, key=lambda part: part.shows(area).sum()) for area in pixels]
    return scene, [*zip(found, staged.parts, strict=True)]


def perfect_cues(scene, traits=True, solids=False):
    boundary, crease, foreground, hidden = true_maps(scene).float().numpy()
    cues = Cues(
        boundary=boundary,
        crease=crease,
        foreground=foreground,
        hidden=hidden,
        normals=scene.volume_normals,
        surface_normals=scene.volume_normals,
        superpixels=sum((part.surfaces + 1 + 10 * i) * part.visible for i, part in enumerate(scene.parts)),
    )
    if not traits:
        return cues
    truth, weights = torch.nn.functional.avg_pool2d(true_traits(scene), 4).numpy()
    truth[TRAITS.index("joint")] += 1e-6  # within a part, as the network has it
    perspective = Perspective(scene.up.astype(float), 0.1, float(scene.height is not None))
    cues = replace(cues, **dict(zip(TRAITS, truth / (weights + 1e-6), strict=True)), perspective=perspective)
    return with_objects(replace(cues, **perfect_solids(scene))) if solids else cues


def perfect_solids(scene):
    truth = true_solids(scene)
    solid, outline, wall = truth["solids"] / 255
    ground = true_traits(scene)[:1, TRAITS.index("coarse_ground")]
    maps = {
        "solid": solid,
        "outline": outline,
        "ground": torch.nn.functional.avg_pool2d(ground, 2)[0],
        "wall": wall,
        "depth": truth["depth"].float().nan_to_num(2).clamp(-2, 2),
        "log_shape_spread": torch.full_like(solid, np.log(0.01)),
        "log_distance_spread": torch.full_like(solid, np.log(0.01)),
        "log_thickness": truth["thickness"].float().clamp_min(0.004).log(),
        "log_thickness_spread": torch.full_like(solid, -2),
    }
    return {name: values.numpy() for name, values in maps.items()}


def cues_of_a_ball():
    """By formula, so that stored answers do not hang on the renderer."""
    x, y = (np.mgrid[-64:64, -64:64][::-1] / 40).astype(np.float32)
    ball = (np.hypot(x, y) < 1).astype(np.float32)
    normals = np.dstack([x, y, -np.sqrt(np.abs(1 - x**2 - y**2))]) * ball[..., None]
    rim = np.exp(-((20 * (np.hypot(x, y) - 1)) ** 2))
    view = View((200 - 150 * np.abs(normals)).astype(np.uint8), Camera.default((128, 128)))
    return view, Cues(
        boundary=rim,
        crease=0 * rim,
        foreground=ball,
        hidden=0 * rim,
        normals=normals,
        surface_normals=normals,
        superpixels=ball.astype(int),
        tokens=(30 * torch.arange(8 * 8 * 8.0).sin()).view(8, 8, 8).to(torch.int8),
    )


def surface_shares(labeller, view, cues):
    """The mean probability of each surface label over a picture."""
    patches, features = labeller.describer.of_view(view.image, view, lambda: cues)
    return labeller.probabilities(features, torch.from_numpy(patches.edges())).numpy()[patches.picture].mean((0, 1))


def canonical_pose(volume, solid):
    symmetry = Volumes((volume,), torch.tensor([0])).table(symmetry_of)
    return select(canonical(select(solid, None), symmetry)[:2], 0)


def faces_from(checkpoint, *masks):
    """The given faces of some pictures."""
    return abstract([Cycles.of_masks(np.asarray(own)) for own in masks], checkpoint.aspects.detector)


def crf_of(checkpoint, *scenes, faces=None):
    """The faces, graphs and features of a batch. By default the faces are the true ones."""
    faces = faces or faces_from(checkpoint, *(true_faces(scene.parts).masks for scene in scenes))
    cues = CueBatch.of([*map(perfect_cues, scenes)], faces.scores.device)
    graphs, cameras = (
        build_graphs(faces, cues, checkpoint.settings),
        Cameras.of([s.camera for s in scenes], cues.device),
    )
    return faces, graphs, read_features(faces, graphs, cues, cameras, checkpoint.aspects, checkpoint.settings)[1]


def from_true_faces(scene, checkpoint, keep=slice(None)):
    faces = faces_from(checkpoint, true_faces(scene.parts).masks[keep])
    return from_cues(scene, perfect_cues(scene), checkpoint, faces).scene


def whole_crop(scene, cues):
    return Crop(0, Window.whole(scene.camera, 256), View(scene.image, scene.camera), perspective=cues.perspective)


@torch.no_grad()
def from_cues(scene, cues, checkpoint, faces=None, depth=None, **given):
    device = checkpoint.aspects.detector.means.device
    photo = Photo(Image.fromarray(scene.image), scene.camera, None)
    photo = with_given(photo, checkpoint.aspects.labels.vocabulary, **given)
    photo = photo._replace(given=photo.given._replace(depth=depth))
    crop = whole_crop(scene, cues)
    prompts = [prompt.in_crop(crop.window, scene.camera.size) for prompt in photo.given.prompts]
    crops = [crop._replace(prompt=prompt) for prompt in prompts] or [crop]
    overviews = Overviews.of([crop], CueBatch.of([cues], device))
    looks = Looks(crops, CueBatch.of([cues] * len(crops), device), Cameras.of([photo.camera], device), overviews)
    inference = infer(checkpoint, looks, [photo.given], faces=faces)
    return analyses_of(inference, [photo], checkpoint.aspects.labels)[0]
