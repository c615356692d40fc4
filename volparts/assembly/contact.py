"""Placing parts that touch in the picture in contact.

A photo fixes a part only up to a scaling about the camera. The nearer of two parts slides along its rays until it
meets the other.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from volparts.assembly.relations import relate
from volparts.geometry import Camera
from volparts.geometry.mesh import faces_camera
from volparts.render import intersect
from volparts.render.torch_raster import rasterize
from volparts.scene import Scene

SIDE = 48  # pixels across the place where two parts may meet
SWELL = 1.04  # so that parts which only just touch overlap


class Contact(NamedTuple):
    overlap: float  # in the picture, as an area at depth 1
    first: int
    second: int
    ratio: float  # the scaling of the second that brings it to the first


def assemble(scene: Scene) -> Scene:
    """The scene with its objects' parts in contact, and their relations."""
    found = (_contact(scene, a, b) for a, b in itertools.combinations(range(len(scene.parts)), 2))
    scales, objects = np.ones(len(scene.parts)), DisjointSet(range(len(scene.parts)))
    for _, a, b, ratio in sorted((contact for contact in found if contact), reverse=True):
        if not objects.connected(a, b):
            scales[list(objects.subset(b))] *= ratio * scales[a] / scales[b]
            objects.merge(a, b)
    # An object's most probable part stays at depth 1.
    parts = [part.scaled(scales[i] / scales[min(objects.subset(i))]) for i, part in enumerate(scene.parts)]
    return relate(replace(scene, parts=parts))


def _contact(scene: Scene, a: int, b: int) -> Contact | None:
    parts = scene.parts[a], scene.parts[b]
    radii = [np.linalg.norm(part.size) / part.translation[2] for part in parts]
    if np.linalg.norm(np.subtract(*(part.translation / part.translation[2] for part in parts))) > sum(radii):
        return None
    meshes = [scene.volumes[part.volume].mesh for part in parts]
    vertices = [part.solid.place(SWELL * mesh.vertices) for part, mesh in zip(parts, meshes, strict=True)]
    flat = [own[:, :2] / own[:, 2:].clamp_min(1e-6) for own in vertices]
    low, high = torch.maximum(*(own.amin(0) for own in flat)), torch.minimum(*(own.amax(0) for own in flat))
    if (low >= high).any():
        return None
    (fx, fy), (left, top) = (SIDE / (high - low)).tolist(), low.tolist()
    camera = Camera(np.array([[fx, 0, -left * fx - 0.5], [0, fy, -top * fy - 0.5], [0, 0, 1]]), (SIDE, SIDE))
    (near_a, far_a), (near_b, far_b) = (
        _depths(own, mesh.triangles, camera) for own, mesh in zip(vertices, meshes, strict=True)
    )
    both = (near_a * far_a * near_b * far_b) > 0
    if not both.any():
        return None
    pixels = scene.camera.project_through_lens(camera.pixel_rays().flatten(0, 1)[both].numpy())
    shown_a, shown_b = (part.shows(pixels).sum() for part in parts)
    ratio = (near_a / far_b)[both].min() if shown_b > shown_a else (far_a / near_b)[both].max()
    return Contact(float(both.sum()) / (fx * fy), a, b, float(ratio))


def _depths(vertices: Float[Tensor, "v 3"], triangles: Tensor, camera: Camera) -> Float[Tensor, "2 SIDE*SIDE"]:
    """Where each pixel's ray enters a mesh and leaves it, or 0."""
    front: Bool[Tensor, " f"] = faces_camera(vertices[triangles])
    depths = torch.zeros(2, SIDE * SIDE)
    for depth, own in zip(depths, (triangles[front], triangles[~front]), strict=True):
        if len(own):
            seen = rasterize(vertices[None], own, torch.tensor(camera.K).float()[None], camera.size)[0]
            hits = intersect(seen, vertices[own], camera.pixel_rays())
            depth[hits.pixel] = hits.interpolate(vertices[own])[:, 2]
    return depths
