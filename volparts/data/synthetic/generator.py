"""One scene from one seed: its picture and everything that is true of it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float, UInt8
from numpy.random import Generator

from volparts.data.synthetic.arrangements import ARRANGEMENTS
from volparts.data.synthetic.layout import aim, arrange, surroundings
from volparts.data.synthetic.objects import SceneObject
from volparts.data.synthetic.rooms import make_room
from volparts.data.synthetic.shading import Effects, photograph
from volparts.data.synthetic.truth import TruePart, TrueSolids, trace_truth
from volparts.geometry import Camera
from volparts.vocabulary import Vocabulary

STREAMS = ("cues", "parts", "validation", "test")
SIZES = ((256, 256), (288, 224), (224, 288), (320, 208))
# How often training draws each layout.
LAYOUTS = {
    "single": 0.13,
    "group": 0.04,
    "crowd": 0.06,
    "stack": 0.02,
    "compound": 0.13,
    "empty": 0.04,
    "furniture": 0.09,
    "machine": 0.14,
    "figures": 0.05,
    "clutter": 0.09,
    "room": 0.14,
    "shelf": 0.015,
    "container": 0.0125,
    "grid": 0.0125,
    "tower": 0.02,
    "raised": 0.01,
}
WITHOUT_COMPOUNDS = ("single", "group", "crowd", "stack", "empty", "figures", "grid", "tower")
# How often a varied scene has each of the conditions that real photos are hard for.
OVERHEAD = 0.05
LONG_LENS = 0.12
TIGHTLY_FRAMED = 0.15
BUSY_GROUND = 0.12
GLOSSY_GROUND = 0.1
GLASS = 0.06
SOFT_LIGHT = 0.7
DIM = 0.15
ENLARGED = 0.12


@dataclass
class RenderedScene:
    image: UInt8[np.ndarray, "h w 3"]
    camera: Camera
    parts: list[TruePart]
    depth: Float[np.ndarray, "h w"]  # of the true surfaces; 0 on the backdrop
    surface_normals: Float[np.ndarray, "h w 3"]  # a mug is hollow
    volume_normals: Float[np.ndarray, "h w 3"]  # a mug has a flat top; 0 outside the parts
    solids: TrueSolids
    up: Float[np.ndarray, " 3"] = field(default_factory=lambda: np.array([0, -1.0, 0]))
    height: float | None = None  # of the camera over the ground; None for a cut-out
    objects: list[SceneObject] = field(default_factory=list)  # in the camera's frame, as `solids` numbers them


def draw_layout(rng: Generator) -> str:
    """Draw a scene's layout, which is its generator's first draw."""
    return str(rng.choice(list(LAYOUTS), p=list(LAYOUTS.values())))


def render_scene(
    vocabulary: Vocabulary,
    stream: str,
    index: int,
    seed: int = 0,
    layout: str | None = None,
    exact: bool = False,
    size: tuple[int, int] | None = None,
    count: int | None = None,
    fill: float | None = None,
    varied: bool = False,
) -> RenderedScene:
    """Render one scene. An `exact` one holds ideal volumes, wholly in view.

    What is not given is drawn at random: the `layout` (one of LAYOUTS), the picture's `size`, the `count` of objects,
    and the share of the frame that they `fill`. A `varied` scene may also have glass, a glossy or busy ground, dim
    light, few pixels, a tight frame, a long lens or a view from straight above.
    """
    rng = scene_generator(stream, index, seed)
    layout = layout or draw_layout(rng)
    size = size or SIZES[index % len(SIZES)]

    def happens(chance: float) -> bool:
        return varied and bool(rng.random() < chance)

    if layout == "room":
        setting = "room"
        scene_objects, shot = make_room(rng, vocabulary, size)
    else:
        if layout in ARRANGEMENTS:
            framed = ARRANGEMENTS[layout](rng, vocabulary)
        else:
            framed = arrange(rng, layout, vocabulary, exact, count)
        if len(framed) == 1 and happens(TIGHTLY_FRAMED):
            fill = fill or rng.uniform(0.93, 1.02)
        fill = fill or _draw_fill(rng, layout, len(framed), exact)
        from_above = layout in ("empty", "container", "clutter")
        subjects = framed[:1] if layout == "clutter" else framed
        shot = aim(rng, subjects, size, fill, from_above, overhead=happens(OVERHEAD), long_lens=happens(LONG_LENS))
        setting = rng.choice(["studio", "backdrop", "room"], p=[0.17, 0.1, 0.73])
        scene_objects = list(framed)
        if setting == "room":
            busy = happens(0.6 if layout == "clutter" else BUSY_GROUND)
            scene_objects += surroundings(rng, framed, props=not exact, busy=busy)
    for scene_object in scene_objects:
        scene_object.move(shot.rotation, shot.shift)
    if layout == "empty" and setting != "studio" and rng.random() < 0.5:  # nothing but the background
        scene_objects[0].solid = scene_objects[0].solid._replace(translation=torch.tensor([0.0, 0, -9]))
        scene_objects[0].hides = False

    up = shot.rotation[:, 2]
    height = -float(up @ shot.shift) if setting == "room" else None
    effects = Effects(
        soft_light=layout == "room" or happens(SOFT_LIGHT),
        dim=setting == "room" and happens(0.6 if layout == "room" else DIM),
        glass=_draw_glass(rng, scene_objects) if happens(GLASS) else (),
        glossy_ground=height if happens(GLOSSY_GROUND) else None,
        enlargement=rng.uniform(1.4, 2.8) if happens(0.4 if layout == "clutter" else ENLARGED) else 1,
    )
    picture = photograph(rng, scene_objects, shot.camera, up, setting == "studio", effects)
    truth = trace_truth(scene_objects, shot.camera, picture.objects)
    return RenderedScene(
        image=picture.image,
        camera=shot.camera,
        parts=truth.parts,
        depth=picture.depth,
        surface_normals=picture.normals,
        volume_normals=truth.volume_normals,
        solids=truth.solids,
        up=up.numpy(),
        height=height,
        objects=scene_objects,
    )


def _draw_fill(rng: Generator, layout: str, objects: int, exact: bool) -> float:
    if exact:
        return rng.uniform(0.4, 0.9)
    ranges = {
        "single": (0.25, 1.03),
        "crowd": (0.55, 1.6),
        "empty": (0.5, 2.2),
        "figures": (0.55, 1.1 * objects**0.4),
        "clutter": (0.3, 0.8),
    }
    least, most = ranges.get(layout, (0.55, 1.05 if objects == 1 else 1.4))
    return least + (most - least) * rng.random() ** 0.7


def _draw_glass(rng: Generator, scene_objects: list[SceneObject]) -> tuple[int, ...]:
    """Draw one of the solid things of few parts, as a bottle or a jar is."""
    simple = [number for number, thing in enumerate(scene_objects) if thing.is_solid and len(thing.parts) < 4]
    return (int(rng.choice(simple)),) if simple else ()


# Scenes of different streams share no seed, so that nothing is tested on what it was trained on.


def scene_generator(stream: str, index: int, seed: int = 0) -> np.random.Generator:
    return np.random.default_rng([STREAMS.index(stream), seed, index])
