"""Rendering a volume over its shapes and viewpoints, and reading the faces off each picture."""

from typing import NamedTuple

import numpy as np
import roma
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.aspects.labels import visible_surfaces
from volparts.aspects.outlines import POINTS, SAMPLES, FaceViews, interior_samples
from volparts.geometry import Solids, facing
from volparts.geometry.contours import as_complex, trace
from volparts.geometry.mesh import triangle_normals
from volparts.progress import progress
from volparts.render import Rasterizer
from volparts.vocabulary import Volume

SIDE = 112  # pixels
BATCH = 128
NEAREST, FARTHEST = 1.2, 14.0  # in diameters of the volume


class Sweep(NamedTuple):
    solids: Solids
    shares: Float[Tensor, "n s"]  # of the silhouette, for each surface; 0 if unseen or a sliver
    adjacent: Bool[Tensor, "n s s"]
    faces: FaceViews  # [n s ...]


def sweep_volume(volume: Volume, count: int, rasterize: Rasterizer, device: torch.device, seed: int = 0) -> Sweep:
    solids = _sample(volume, count, seed)
    batches = [
        look_at(volume, solids.select(batch), rasterize, device)
        for batch in progress(torch.arange(count).split(BATCH), f"Rendering views of {volume.name}")
    ]
    _, shares, adjacent, faces = zip(*batches, strict=True)
    return Sweep(solids, torch.cat(shares), torch.cat(adjacent), FaceViews(*map(torch.cat, zip(*faces, strict=True))))


def _sample(volume: Volume, count: int, seed: int) -> Solids:
    draws = torch.quasirandom.SobolEngine(11, scramble=True, seed=seed).draw(count).clamp(1e-4, 1 - 1e-4)
    # Half of the views lean towards the volume's axes, where the aspects with few faces lie.
    towards = torch.special.ndtri(draws[:, :3])
    towards = torch.where(draws[:, 10:] < 0.5, towards * towards.abs(), towards)
    towards = functional.normalize(towards, dim=1)
    flip = torch.where(towards[:, 2:] < 0, torch.tensor([1.0, -1, -1]), 1)  # `facing` cannot look backwards
    roll = roma.rotvec_to_rotmat(2 * torch.pi * draws[:, 9:10] * torch.tensor([0.0, 0, 1]))
    rotation = roll @ facing(towards * flip).mT * flip[:, None]
    distance = 1 / torch.lerp(torch.tensor(1 / FARTHEST), torch.tensor(1 / NEAREST), draws[:, 3] ** 1.5)
    return volume.shapes(draws[:, 4:9])._replace(
        rotation=rotation, translation=functional.pad(distance[:, None], (2, 0))
    )


def look_at(volume: Volume, solids: Solids, rasterize: Rasterizer, device: torch.device) -> Sweep:
    """Render each solid through a camera that it just fills."""
    mesh, count = volume.mesh, len(solids.size)
    vertices = solids.place(mesh.vertices)
    flat = vertices[..., :2] / vertices[..., 2:]
    focal = (SIDE - 4) / (flat.amax(1) - flat.amin(1)).amax(1)
    centre = (SIDE - 1) / 2 - focal[:, None] * (flat.amax(1) + flat.amin(1)) / 2
    K = torch.eye(3).repeat(count, 1, 1)
    K[:, 0, 0], K[:, 1, 1], K[:, :2, 2] = focal, focal, centre
    seen = rasterize(vertices.to(device), mesh.triangles.to(device), K.to(device), (SIDE, SIDE)).cpu()
    pictures = torch.cat([mesh.surfaces, torch.tensor([-1])]).to(torch.int8)[seen].numpy()

    surfaces = len(volume.surfaces)
    shares = np.stack([visible_surfaces(picture, surfaces) for picture in pictures])
    contours = np.zeros((count, surfaces, POINTS, 2), np.float32)
    inside = np.zeros((count, surfaces, SAMPLES), int)
    for view, surface in np.argwhere(shares > 0):
        mask = pictures[view] == surface
        contours[view, surface], inside[view, surface] = trace(mask, POINTS), interior_samples(mask)

    pixels, rows = torch.from_numpy(inside), torch.arange(count)[:, None, None]
    normals = functional.normalize(triangle_normals(vertices[:, mesh.triangles]), dim=-1)
    outlines, interior = (
        (points - as_complex(centre)[:, None, None]) / focal[:, None, None]
        for points in (as_complex(torch.from_numpy(contours)), pixels % SIDE + 1j * (pixels // SIDE))
    )
    faces = FaceViews(outlines, interior, normals[rows, seen.flatten(1)[rows, pixels]])
    return Sweep(solids, torch.from_numpy(shares).float(), _touching(torch.from_numpy(pictures), surfaces), faces)


def _touching(pictures: Int[Tensor, "n h w"], surfaces: int) -> Bool[Tensor, "n s s"]:
    touching = torch.zeros(len(pictures), surfaces + 1, surfaces + 1, dtype=torch.bool)  # -1 lands in the extra place
    for a, b in [(pictures[:, 1:], pictures[:, :-1]), (pictures[:, :, 1:], pictures[:, :, :-1])]:
        view, row, column = (a != b).nonzero().T
        touching[view, a[view, row, column].long(), b[view, row, column].long()] = True
    return (touching | touching.mT)[:, :-1, :-1]
