"""What is true at each pixel of a scene: the part there, and the solid's depth and thickness."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.data.synthetic.objects import SceneObject, carried
from volparts.geometry import Camera, Primitives
from volparts.geometry.mesh import Mesh, corner_normals, faces_camera
from volparts.geometry.rendering import intersect
from volparts.geometry.rendering.torch_raster import Fragments, fragments
from volparts.vocabulary import Volume

JOINING_ROUNDS = 2  # a ray is followed through so many pieces behind the first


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


class TrueSolids(NamedTuple):
    """Of every solid thing, primitive or not. A part counts as its abstract volume, so a mug is full."""

    objects: Int[np.ndarray, "h w"]  # numbered from 1, and 0 beside them
    front: Float[np.ndarray, "h w"]  # the depth at which the pixel's ray enters the object
    back: Float[np.ndarray, "h w"]  # and at which it first leaves it again


class Truth(NamedTuple):
    parts: list[TruePart]
    volume_normals: Float[np.ndarray, "h w 3"]
    solids: TrueSolids


class _Piece(NamedTuple):
    """A mesh in the camera's frame."""

    mesh: Mesh
    object: int
    part: int  # its number in its object, or -1
    trim: bool  # a handle or a knob, which is solid but does not hide the part that it sits on


def trace_truth(scene_objects: list[SceneObject], camera: Camera, seen: Int[np.ndarray, "h w"] | None = None) -> Truth:
    """Render all proxy meshes in one pass. `seen` is the object that the photograph shows at each pixel, or -1."""
    shape = camera.size[::-1]
    pixels = camera.size[0] * camera.size[1]
    pieces = [piece for number, thing in enumerate(scene_objects) for piece in _pieces(thing, number)]
    if not pieces:
        nothing = np.zeros(shape, np.float32)
        return Truth([], np.zeros((*shape, 3), np.float32), TrueSolids(nothing.astype(int), nothing, nothing))
    corners = torch.cat([piece.mesh.vertices[piece.mesh.triangles] for piece in pieces])
    piece_of = torch.repeat_interleave(torch.tensor([len(piece.mesh.triangles) for piece in pieces]))
    object_of = torch.tensor([piece.object for piece in pieces])[piece_of]
    triangles = torch.arange(3 * len(corners)).view(-1, 3)
    crossed = fragments(corners.view(1, -1, 3), triangles, torch.tensor(camera.K).float()[None], camera.size)

    # The proxy of a hollow thing is closed, but does not hide what the photograph shows inside it.
    shown = torch.full((pixels,), -1) if seen is None else torch.from_numpy(seen).flatten()
    shown = torch.where(torch.tensor([*(thing.hides for thing in scene_objects), False])[shown], shown, -1)
    shown = shown[crossed.pixel]
    unhidden = (shown < 0) | (shown == object_of[crossed.triangle])
    is_trim = torch.tensor([piece.trim for piece in pieces])[piece_of]
    nearest = crossed.where(unhidden & ~is_trim[crossed.triangle]).nearest(pixels)
    owners = torch.where(nearest >= 0, piece_of[nearest], -1).view(shape).numpy()

    surface_of = torch.cat([piece.mesh.surfaces for piece in pieces]).to(torch.int8)
    surfaces = torch.full((len(pieces), pixels), -1, dtype=torch.int8)
    frontal = crossed.where(faces_camera(corners)[crossed.triangle])
    surfaces[piece_of[frontal.triangle], frontal.pixel] = surface_of[frontal.triangle]
    hits = intersect(nearest.view(shape), corners, torch.from_numpy(camera.pixel_rays()))
    surfaces[piece_of[hits.triangle], hits.pixel] = surface_of[hits.triangle]

    parts = []
    for number in np.unique(owners[owners >= 0]):
        if (piece := pieces[number]).part >= 0:
            thing = scene_objects[piece.object]
            volume, pose, _ = thing.parts[piece.part]
            faces = surfaces[number].view(shape).int().numpy()
            parts.append(TruePart(volume, faces, owners == number, carried(pose, thing.solid), piece.object))

    normals = torch.zeros(pixels, 3)
    at_corners = [corner_normals(piece.mesh) if piece.part >= 0 else _no_normals(piece.mesh) for piece in pieces]
    normals[hits.pixel] = torch.nn.functional.normalize(hits.interpolate(torch.cat(at_corners)), dim=-1)

    is_solid = torch.tensor([thing.is_solid for thing in scene_objects])[object_of]
    solids = _solids(crossed.where(unhidden), piece_of, torch.where(is_solid, object_of + 1, 0), pixels)
    return Truth(parts, normals.view(*shape, 3).numpy(), TrueSolids(*(maps.view(shape).numpy() for maps in solids)))


def _pieces(thing: SceneObject, number: int) -> list[_Piece]:
    if not thing.hides:
        return []

    def posed(mesh: Mesh) -> Mesh:
        return mesh._replace(vertices=mesh.vertices @ thing.solid.rotation.T + thing.solid.translation)

    proxies = [_Piece(posed(part.proxy), number, index, trim=False) for index, part in enumerate(thing.parts)]
    return proxies + [_Piece(posed(body.mesh), number, -1, bool(proxies)) for body in thing.bodies[len(proxies) :]]


def _no_normals(mesh: Mesh) -> Float[Tensor, "f 3 3"]:
    return torch.zeros(len(mesh.triangles), 3, 3)


def _solids(
    crossed: Fragments, piece_of: Int[Tensor, " f"], object_of: Int[Tensor, " f"], pixels: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the fields of `TrueSolids`, flat.

    A ray stays inside for as long as the object's pieces overlap or touch.
    """
    nearest = crossed.nearest(pixels)
    objects = torch.where(nearest >= 0, object_of[nearest], 0)
    crossed = crossed.where((object_of[crossed.triangle] == objects[crossed.pixel]) & (objects[crossed.pixel] > 0))
    depth = 1 / crossed.nearness
    front = torch.zeros(pixels).scatter_reduce_(0, crossed.pixel, depth, "amin", include_self=False)
    back = front.clone()
    crossing = piece_of[crossed.triangle] * pixels + crossed.pixel
    entered = torch.zeros((int(piece_of[-1]) + 1) * pixels, dtype=torch.bool)
    for _ in range(1 + JOINING_ROUNDS):
        entered[crossing[depth <= 1.0002 * back[crossed.pixel]]] = True
        back.scatter_reduce_(0, crossed.pixel, depth * entered[crossing], "amax")
    return objects, front, back
