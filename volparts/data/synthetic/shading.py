"""From painted meshes to a photograph: lights, shadows, reflections and a cheap camera's faults."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from numpy.random import Generator
from torch import Tensor

from volparts.data.synthetic.materials import Points, sample
from volparts.data.synthetic.objects import SceneObject
from volparts.data.synthetic.textures import colour, noise, texture
from volparts.geometry import Camera, look_at
from volparts.geometry.mesh import corner_normals
from volparts.geometry.rendering import intersect
from volparts.geometry.rendering.torch_raster import rasterize

SHADOW_SIDE = 96


class Picture(NamedTuple):
    image: UInt8[np.ndarray, "h w 3"]
    depth: Float[np.ndarray, "h w"]  # 0 on the backdrop
    normals: Float[np.ndarray, "h w 3"]
    objects: Int[np.ndarray, "h w"]  # the number of the scene object in view, or -1


class Effects(NamedTuple):
    soft_light: bool = False  # corners and hollows are dark
    dim: bool = False  # an underexposed picture, lit unevenly by lamps
    glass: tuple[int, ...] = ()  # the numbers of the scene objects that one can see through
    glossy_ground: float | None = None  # the camera's height over a ground that mirrors what stands on it
    enlargement: float = 1  # the picture was taken with so many times fewer pixels across


class _Layer(NamedTuple):
    """A rendering before the camera's faults."""

    colours: Float[np.ndarray, "h w 3"]
    depth: Float[np.ndarray, "h w"]
    normals: Float[np.ndarray, "h w 3"]
    bodies: Int[np.ndarray, "h w"]  # numbered through all scene objects, or -1


def photograph(
    rng: Generator,
    scene_objects: list[SceneObject],
    camera: Camera,
    up: Float[Tensor, " 3"],
    studio: bool,
    effects: Effects | None = None,
) -> Picture:
    """Render objects that are posed in the camera's frame. A `studio` has a blank backdrop."""
    effects = effects or Effects()
    lighting = deepcopy(rng)  # further layers are lit as the first is
    layer = _render(rng, scene_objects, camera, up, studio)
    numbers = [number for number, scene_object in enumerate(scene_objects) for _ in scene_object.bodies]
    objects = np.array([*numbers, -1])[layer.bodies]
    colours = layer.colours
    if effects.soft_light:
        colours = colours * (1 - rng.uniform(0.1, 0.9) * _enclosure(rng, layer, camera))[..., None]
    if effects.glass and (opaque := [one for n, one in enumerate(scene_objects) if n not in effects.glass]):
        behind = _render(deepcopy(lighting), opaque, camera, up, studio)
        colours = np.where(np.isin(objects, effects.glass)[..., None], _through_glass(rng, layer, behind), colours)
    if effects.glossy_ground is not None and (mirrored := _mirrored(scene_objects, up, effects.glossy_ground)):
        below = _render(lighting, mirrored, camera, -up, studio)
        on_ground = np.abs(camera.pixel_rays() @ up.numpy() * layer.depth + effects.glossy_ground) < 0.01
        blur = rng.uniform(0.4, 2.5)
        share = (
            rng.uniform(0.1, 0.55) * cv2.GaussianBlur((below.depth > 0).astype(np.float32), (0, 0), blur) * on_ground
        )
        colours = colours + share[..., None] * (cv2.GaussianBlur(below.colours, (0, 0), blur) - colours)
    if effects.dim:
        lamps = cv2.resize(noise(rng, 16, 0.3), camera.size, interpolation=cv2.INTER_CUBIC)[..., None]
        warmth = np.array([1, 0.88, 0.72], np.float32) ** rng.uniform(-0.3, 1.3)
        colours = colours.clip(0) ** rng.uniform(1, 1.8) * np.exp(rng.uniform(0, 0.3) * lamps) * warmth
    image = _develop(rng, colours.astype(np.float32), layer.bodies.astype(np.float32))
    if effects.enlargement > 1:
        small = cv2.resize(image, None, None, 1 / effects.enlargement, 1 / effects.enlargement, cv2.INTER_AREA)
        image = cv2.resize(_compressed(rng, small), camera.size, interpolation=cv2.INTER_CUBIC)
    return Picture(image, layer.depth, layer.normals, objects)


def _render(
    rng: Generator, scene_objects: list[SceneObject], camera: Camera, up: Float[Tensor, " 3"], studio: bool
) -> _Layer:
    width, height = camera.size
    bodies = [(scene_object, body) for scene_object in scene_objects for body in scene_object.bodies]
    meshes = [b.mesh._replace(vertices=b.mesh.vertices @ t.solid.rotation.T + t.solid.translation) for t, b in bodies]
    corners = torch.cat([mesh.vertices[mesh.triangles] for mesh in meshes])
    owner = torch.repeat_interleave(torch.tensor([len(mesh.triangles) for mesh in meshes]))
    paint = torch.cat([body.unit[body.mesh.triangles] for _, body in bodies])
    attributes = torch.cat([corners, torch.cat([corner_normals(mesh) for mesh in meshes]), paint], -1)

    hits = intersect(_visible(corners, camera), corners, torch.from_numpy(camera.pixel_rays()))
    points, normals, unit = np.split(hits.interpolate(attributes).numpy(), 3, 1)
    to_eye = -_normalised(points)
    normals = _normalised(normals)
    normals *= np.where(_dot(normals, to_eye) < -0.1, np.float32(-1), np.float32(1))  # sheets have two sides
    pixel = hits.pixel.numpy()
    body_seen = owner[hits.triangle].numpy()

    albedo = np.zeros_like(points)
    finish = np.zeros((len(points), 5), np.float32)
    for index, (_, body) in enumerate(bodies):
        if len(mine := np.flatnonzero(body_seen == index)):
            albedo[mine] = body.material.albedo(unit[mine])
            finish[mine] = body.material.finish
    casters = corners[torch.tensor([scene_object.hides for scene_object, _ in bodies])[owner]]
    radiance = _light(rng, points, normals, to_eye, albedo.clip(0, 1) ** 2.2, finish, casters, up.numpy())

    image = _backdrop(rng, camera.size, studio)
    image.reshape(-1, 3)[pixel] = radiance ** (1 / 2.2)
    geometry = np.zeros((height, width, 5), np.float32)
    geometry.reshape(-1, 5)[pixel] = np.concatenate([points[:, 2:], normals, body_seen[:, None] + 1], 1)
    return _Layer(image, geometry[..., 0], geometry[..., 1:4], geometry[..., 4].astype(int) - 1)


def _through_glass(rng: Generator, glass: _Layer, behind: _Layer) -> Float[np.ndarray, "h w 3"]:
    """Return what lies behind, displaced by refraction. The glass's own colour shows most where it is seen edge on."""
    rows, columns = np.indices(glass.depth.shape, np.float32)
    shift = np.float32(rng.uniform(0, 8)) * glass.normals
    refracted = cv2.remap(
        behind.colours, columns - shift[..., 0], rows - shift[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )
    opacity = (rng.uniform(0.08, 0.45) + 0.8 * (1 - np.abs(glass.normals[..., 2:])) ** 2).clip(0, 1)
    highlights = (5 * glass.colours.min(2, keepdims=True) - 4).clip(0)
    return refracted + np.maximum(opacity, highlights) * (glass.colours - refracted)


def _mirrored(scene_objects: list[SceneObject], up: Float[Tensor, " 3"], height: float) -> list[SceneObject]:
    """Draw the reflections, in the ground, of the things that stand on it."""
    reflections = [replace(scene_object) for scene_object in scene_objects if scene_object.hides]
    for reflection in reflections:
        reflection.move(torch.eye(3) - 2 * up.outer(up), -2 * height * up)
    return reflections


def _enclosure(rng: Generator, layer: _Layer, camera: Camera) -> Float[np.ndarray, "h w"]:
    """Return how much of each pixel's sky its surroundings hide. In soft light, nothing else shows a hollow."""
    points = torch.from_numpy(layer.depth[::2, ::2, None]) * torch.from_numpy(camera.pixel_rays())[::2, ::2]
    points = points.permute(2, 0, 1)
    normals = torch.from_numpy(layer.normals[::2, ::2]).permute(2, 0, 1)
    reach = 16
    height, width = points.shape[1:]
    padded = torch.nn.functional.pad(points, 4 * [reach], mode="replicate")
    hidden = torch.zeros(height, width)
    near = 4 * reach * points[2] / camera.K[0, 0]
    steps = np.linspace(2, reach, 24) * np.exp(1j * (2.4 * np.arange(24) + rng.uniform(0, 6)))
    for left, top in zip(reach + steps.real.astype(int), reach + steps.imag.astype(int), strict=True):
        offsets = padded[:, top : top + height, left : left + width] - points
        distances = offsets.square().sum(0).sqrt() + 1e-6
        hidden += ((offsets * normals).sum(0) / distances).clamp_min(0) * (near / distances).clamp_max(1) ** 2
    return cv2.resize(cv2.GaussianBlur((1.5 * hidden / len(steps)).clamp_max(0.8).numpy(), (0, 0), 0.8), camera.size)


def _dot(a: Points, b: Points) -> Float[np.ndarray, "n 1"]:
    return np.einsum("ij,ij->i", a, b)[:, None]


def _normalised(vectors: Points) -> Points:
    return vectors / np.sqrt(_dot(vectors, vectors) + 1e-12)


def _visible(corners: Float[Tensor, "f 3 3"], camera: Camera) -> Tensor:
    triangles = torch.arange(3 * len(corners)).view(-1, 3)
    return rasterize(corners.view(1, -1, 3), triangles, torch.tensor(camera.K).float()[None], camera.size)[0]


def _light(
    rng: Generator,
    points: Points,
    normals: Points,
    to_eye: Points,
    albedo: Points,
    finish: Float[np.ndarray, "n 5"],
    casters: Float[Tensor, "f 3 3"],
    up: Float[np.ndarray, " 3"],
) -> Points:
    gloss, sharpness, mirror, glow, bumps = np.split(finish, 5, 1)
    ripples = np.sin(points @ rng.normal(0, 60, (3, 3)).astype(np.float32) + 2 * np.sin(23 * points[:, ::-1]))
    normals = _normalised(normals + bumps * ripples)
    reflected = 2 * _dot(normals, to_eye) * normals - to_eye

    sky = _unshadowed(points + 0.03 * normals, casters, up, softness=rng.uniform(2, 6))
    diffuse = rng.uniform(0.12, 0.8) * (0.75 + 0.25 * normals @ up[:, None]) * (1 - rng.uniform(0.2, 0.8) * (1 - sky))
    shine = np.zeros_like(diffuse)
    for strength in (rng.uniform(0.2, 1), rng.uniform(0, 0.4)):
        direction = rng.normal(0, 0.6, 3) + up * rng.uniform(0.2, 1.2) - (0, 0, rng.uniform(0.1, 1.3))
        direction = (direction / np.linalg.norm(direction)).astype(np.float32)
        lit = strength * np.ones_like(diffuse)
        if strength > 0.3:
            lit *= _unshadowed(points + 0.02 * normals, casters, direction, rng.uniform(0.6, 3.5))
        diffuse = diffuse + lit * (normals @ direction[:, None]).clip(0)
        shine += lit * np.exp(sharpness * (reflected @ direction[:, None] - 1).clip(None, 0) / 2)
    room = sample(texture(rng, "photo", "clutter", "landscape"), reflected[:, :2] * 0.35 + 0.5) ** 2
    diffuse *= rng.uniform(0.75, 1.5) / max(float(np.percentile(diffuse[::7], 85)), 0.1) if len(diffuse) else 1
    radiance = (
        albedo * (diffuse + glow * (1.3 - diffuse)) * (1 - mirror)
        + mirror * room * (0.4 + albedo)
        + 1.5 * gloss * shine
    )
    return radiance.clip(0, 1)


def _unshadowed(
    points: Points, casters: Float[Tensor, "f 3 3"], to_light: Float[np.ndarray, " 3"], softness: float
) -> Float[np.ndarray, "n 1"]:
    """Return the share of a distant light that reaches each point, by a variance shadow map."""
    if not len(casters) or not len(points):
        return np.ones((len(points), 1), np.float32)
    centre = (casters.amin((0, 1)) + casters.amax((0, 1))) / 2
    reach = 1.2 * float((casters - centre).norm(dim=-1).max())
    frame = look_at(torch.from_numpy(-to_light) + 1e-3)
    lamp = Camera.from_focal(10 * SHADOW_SIDE, (SHADOW_SIDE, SHADOW_SIDE))
    offset = torch.tensor([0, 0, 20 * reach])
    corners = (casters - centre) @ frame + offset
    hits = intersect(_visible(corners, lamp), corners, torch.from_numpy(lamp.pixel_rays()))
    depths = np.full(SHADOW_SIDE**2, np.inf, np.float32)
    depths[hits.pixel] = hits.interpolate(corners)[:, 2]

    seen = (torch.from_numpy(points) - centre) @ frame + offset
    uv = (lamp.project(seen).numpy() + 0.5) / SHADOW_SIDE
    covered = np.isfinite(depths).astype(np.float32)
    depths = np.where(covered, depths - 20 * reach, 0)
    moments = np.stack([covered, depths, depths**2], -1).reshape(SHADOW_SIDE, SHADOW_SIDE, 3)
    cover, first, second = sample(cv2.GaussianBlur(moments, (0, 0), softness), uv, beyond="zeros").T
    mean = first / (cover + 1e-6)
    variance = (second / (cover + 1e-6) - mean**2).clip(1e-4)
    behind = (seen[:, 2].numpy() - 20 * reach - mean).clip(0) ** 2
    return (1 - cover * behind / (variance + behind))[:, None]


def _backdrop(rng: Generator, size: tuple[int, int], studio: bool) -> Float[np.ndarray, "h w 3"]:
    if studio:
        if rng.random() < 0.5:
            return np.ones((*size[::-1], 3), np.float32)
        return colour(rng) * (1 + rng.uniform(0, 0.12) * cv2.resize(noise(rng, 32, 0.2), size))[..., None]
    picture = texture(
        rng, "photo", "photo", "landscape", "landscape", "clutter", "clutter", "mottled", "page", "pattern"
    )
    return cv2.GaussianBlur(cv2.resize(picture, size), (0, 0), 0.3 + 3 * rng.random() ** 3)


def _develop(
    rng: Generator, image: Float[np.ndarray, "h w 3"], owners: Float[np.ndarray, "h w"]
) -> UInt8[np.ndarray, "h w 3"]:
    outline = cv2.morphologyEx(np.ascontiguousarray(owners), cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    image = np.where(outline[..., None], cv2.GaussianBlur(image, (0, 0), 0.65), image)  # no stairs to give edges away
    image = cv2.GaussianBlur(image, (0, 0), 0.4 + 1.2 * rng.random() ** 3)
    if rng.random() < 0.3:
        image = image + rng.uniform(0, 1) * (image - cv2.GaussianBlur(image, (0, 0), 1.5))
    if rng.random() < 0.6:
        unevenness = cv2.resize(noise(rng, 16, 0.3), image.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]
        cast = rng.uniform(0.85, 1.08, 3).astype(np.float32) * np.float32(rng.uniform(0.8, 1.2))
        image = image * cast * (1 + rng.uniform(0, 0.08) * unevenness) + rng.uniform(0, 0.08)
    if rng.random() < 0.04:
        image = image.mean(2, keepdims=True).repeat(3, 2)
    image = image + 0.035 * rng.random() ** 3 * rng.standard_normal(image.shape, np.float32)
    return _compressed(rng, (image.clip(0, 1) * 255).astype(np.uint8))


def _compressed(rng: Generator, image: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "h w 3"]:
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 100))])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
