"""One scene from one seed: its picture and everything that is true of it."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from volparts.data.synthetic.layout import LAYOUTS, aim, arrange, surroundings
from volparts.data.synthetic.objects import SceneObject, carried
from volparts.data.synthetic.shading import photograph
from volparts.geometry import Camera, Primitives
from volparts.geometry.mesh import Mesh, corner_normals
from volparts.geometry.rendering import Hits, intersect
from volparts.geometry.rendering.torch_raster import rasterize
from volparts.vocabulary import Vocabulary, Volume

SIZES = ((256, 256), (288, 224), (224, 288), (320, 208))
# Scenes of different streams share no seed, so that nothing is tested on what it was trained on.
STREAMS = ("cues", "parts", "validation", "test")


@dataclass
class PartPixels:
    volume: Volume
    surfaces: Int[np.ndarray, "h w"]  # the surface at each pixel if nothing hid the part, or -1
    visible: Bool[np.ndarray, "h w"]
    named: bool = field(default=True, kw_only=True)  # else `surfaces` only numbers the faces that someone drew


@dataclass
class TruePart(PartPixels):
    solid: Primitives
    object: int = 0  # shared by the parts of one physical thing


@dataclass
class RenderedScene:
    image: UInt8[np.ndarray, "h w 3"]
    camera: Camera
    parts: list[TruePart]
    depth: Float[np.ndarray, "h w"]  # of the true surfaces; 0 on the backdrop
    surface_normals: Float[np.ndarray, "h w 3"]  # a mug is hollow
    volume_normals: Float[np.ndarray, "h w 3"]  # a mug has a flat top; 0 outside the parts
    up: Float[np.ndarray, " 3"] = field(default_factory=lambda: np.array([0, -1.0, 0]))
    height: float | None = None  # of the camera over the ground; None for a cut-out


def scene_generator(stream: str, index: int, seed: int = 0) -> np.random.Generator:
    return np.random.default_rng([STREAMS.index(stream), seed, index])


def draw_layout(rng: np.random.Generator) -> str:
    """A scene's first draw."""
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
) -> RenderedScene:
    """`exact` scenes hold ideal volumes, wholly in view.

    What is not given is drawn at random: the `layout` (one of LAYOUTS), the picture's `size`, the `count` of objects,
    and the share of the frame that they `fill`.
    """
    rng = scene_generator(stream, index, seed)
    layout = layout or draw_layout(rng)
    framed = arrange(rng, layout, vocabulary, exact, count)
    fills = {"single": (0.25, 1.03), "crowd": (0.55, 1.6), "empty": (0.5, 2.2)}.get(
        layout, (0.55, 1.05 if len(framed) == 1 else 1.4)
    )
    fill = fill or (rng.uniform(0.4, 0.9) if exact else fills[0] + (fills[1] - fills[0]) * rng.random() ** 0.7)
    camera, rotation, shift = aim(rng, framed, size or SIZES[index % len(SIZES)], fill, from_above=layout == "empty")

    setting = rng.choice(["studio", "backdrop", "room"], p=[0.17, 0.1, 0.73])
    scene_objects = framed + (surroundings(rng, framed, props=not exact) if setting == "room" else [])
    for scene_object in scene_objects:
        scene_object.move(rotation, shift)
    if layout == "empty" and setting != "studio" and rng.random() < 0.5:  # nothing but the background
        scene_objects[0].solid = scene_objects[0].solid._replace(translation=torch.tensor([0.0, 0, -9]))
        scene_objects[0].hides = False
    picture = photograph(rng, scene_objects, camera, rotation[:, 2], setting == "studio")
    parts, volume_normals = abstraction([scene_object for scene_object in scene_objects if scene_object.hides], camera)
    up = rotation[:, 2].numpy()
    height = -float(up @ shift.numpy()) if setting == "room" else None
    return RenderedScene(picture.image, camera, parts, picture.depth, picture.normals, volume_normals, up, height)


def abstraction(scene_objects: list[SceneObject], camera: Camera) -> tuple[list[TruePart], Float[np.ndarray, "h w 3"]]:
    """Render each part's proxy mesh alone, then let parts and props hide one another."""
    shape, rays, K = camera.size[::-1], camera.pixel_rays(), torch.tensor(camera.K).float()[None]
    nearest, owners, normals = torch.full(shape, torch.inf).view(-1), torch.full(shape, -1), torch.zeros(*shape, 3)
    parts = list[TruePart]()
    for number, scene_object in enumerate(scene_objects):
        pose = scene_object.solid
        meshes = [part.proxy for part in scene_object.parts] or [body.mesh for body in scene_object.bodies]
        for mesh, part in zip_longest(meshes, scene_object.parts):
            mesh = mesh._replace(vertices=mesh.vertices @ pose.rotation.T + pose.translation)
            corners = mesh.vertices[mesh.triangles]
            hits = intersect(rasterize(mesh.vertices[None], mesh.triangles, K, camera.size)[0], corners, rays)
            depth = hits.interpolate(corners[..., 2:])[:, 0]
            front = depth < nearest[hits.pixel]
            pixels = hits.pixel[front]
            nearest[pixels], owners.view(-1)[pixels] = depth[front], len(parts) if part else -1
            if part:
                normals.view(-1, 3)[pixels] = _unit_normals(mesh, hits)[front]
                surfaces = torch.full(shape, -1).put_(hits.pixel, mesh.surfaces[hits.triangle]).numpy()
                parts.append(TruePart(part.volume, surfaces, surfaces >= 0, carried(part.solid, pose), number))
    parts = [replace(part, visible=owners.numpy() == index) for index, part in enumerate(parts)]
    return [part for part in parts if part.visible.any()], (normals * (owners >= 0)[..., None]).numpy()


def _unit_normals(proxy: Mesh, hits: Hits) -> Float[Tensor, "n 3"]:
    return torch.nn.functional.normalize(hits.interpolate(corner_normals(proxy)), dim=-1)
