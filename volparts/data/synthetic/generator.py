"""One scene from one seed: its picture and everything that is true of it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from volparts.data.synthetic.layout import LAYOUTS, aim, arrange, surroundings
from volparts.data.synthetic.objects import SceneObject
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


@dataclass
class RenderedScene:
    image: UInt8[np.ndarray, "h w 3"]
    camera: Camera
    parts: list[TruePart]
    depth: Float[np.ndarray, "h w"]  # of the true surfaces; 0 on the backdrop
    surface_normals: Float[np.ndarray, "h w 3"]  # a mug is hollow
    volume_normals: Float[np.ndarray, "h w 3"]  # a mug has a flat top; 0 outside the parts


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
    rng = np.random.default_rng([STREAMS.index(stream), seed, index])
    layout = layout or str(rng.choice(list(LAYOUTS), p=list(LAYOUTS.values())))
    framed = arrange(rng, layout, vocabulary, exact, count)
    fills = {"single": (0.25, 1.03), "crowd": (0.7, 1.6), "empty": (0.5, 2.2)}.get(layout, (0.55, 1.1))
    fill = fill or (rng.uniform(0.4, 0.9) if exact else fills[0] + (fills[1] - fills[0]) * rng.random() ** 0.7)
    camera, rotation, shift = aim(rng, framed, size or SIZES[index % len(SIZES)], fill, from_above=layout == "empty")

    setting = rng.choice(["studio", "backdrop", "room"], p=[0.2, 0.15, 0.65])
    scene_objects = framed + (surroundings(rng, framed, props=not exact) if setting == "room" else [])
    for scene_object in scene_objects:
        scene_object.move(rotation, shift)
    if layout == "empty" and setting != "studio" and rng.random() < 0.5:  # nothing but the background
        scene_objects[0].solid = scene_objects[0].solid._replace(translation=torch.tensor([0.0, 0, -9]))
        scene_objects[0].hides = False
    picture = photograph(rng, scene_objects, camera, rotation[:, 2], setting == "studio")
    parts, volume_normals = abstraction([scene_object for scene_object in scene_objects if scene_object.hides], camera)
    return RenderedScene(picture.image, camera, parts, picture.depth, picture.normals, volume_normals)


def abstraction(scene_objects: list[SceneObject], camera: Camera) -> tuple[list[TruePart], Float[np.ndarray, "h w 3"]]:
    """Render each part's proxy mesh alone, then let parts and props hide one another."""
    shape, rays = camera.size[::-1], camera.pixel_rays()
    depths, normals = torch.full((len(scene_objects) + 1, *shape), torch.inf), torch.zeros(*shape, 3)
    depths[-1] = 1e9
    layers = []
    for scene_object, depth in zip(scene_objects, depths, strict=False):
        surfaces = torch.full(shape, -1)
        for mesh in [body.mesh for body in scene_object.bodies] if scene_object.proxy is None else [scene_object.proxy]:
            vertices = mesh.vertices @ scene_object.solid.rotation.T + scene_object.solid.translation
            seen = rasterize(vertices[None], mesh.triangles, torch.tensor(camera.K).float()[None], camera.size)[0]
            hits = intersect(seen, vertices[mesh.triangles], rays)
            depth.view(-1).scatter_reduce_(0, hits.pixel, hits.interpolate(vertices[mesh.triangles])[:, 2], "amin")
            surfaces.view(-1)[hits.pixel] = mesh.surfaces[hits.triangle]
        layers.append((surfaces, hits, mesh._replace(vertices=vertices)))

    nearest, parts = torch.from_numpy(depths.numpy().argmin(0)), []
    for index, (scene_object, (surfaces, hits, proxy)) in enumerate(zip(scene_objects, layers, strict=True)):
        visible = nearest == index
        if scene_object.volume is not None and visible.any():
            front = visible.view(-1)[hits.pixel]
            normals.view(-1, 3)[hits.pixel[front]] = _unit_normals(proxy, hits)[front]
            parts.append(TruePart(scene_object.volume, surfaces.numpy(), visible.numpy(), scene_object.solid))
    return parts, normals.numpy()


def _unit_normals(proxy: Mesh, hits: Hits) -> Float[Tensor, "n 3"]:
    return torch.nn.functional.normalize(hits.interpolate(corner_normals(proxy)), dim=-1)
