"""Rendering a volume over its shapes and viewpoints, and reading the faces off each picture."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Complex, Float, Int
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from volparts.common.host import in_threads, to_device
from volparts.common.progress import progress
from volparts.common.tensors import cat, moved, select, to_numpy
from volparts.geometry import Primitives, look_at
from volparts.geometry.contours import as_complex
from volparts.geometry.mesh import triangle_normals
from volparts.geometry.rendering import Rasterizer
from volparts.geometry.tracing import trace_mask
from volparts.vocabulary.labels import SLIVER
from volparts.vocabulary.views import POINTS, FaceViews, interior_samples
from volparts.vocabulary.volume import Volume

SIDE = 112  # pixels
BATCH = 64  # views; on a CPU they should fit in the cache
DEVICE_BATCH = 1024
NEAREST = 1.2  # in diameters of the volume
FARTHEST = 14.0


class ViewSweep(NamedTuple):
    solids: Primitives
    shares: Float[Tensor, "n s"]  # of the silhouette, for each surface; 0 if unseen or a sliver
    adjacent: Bool[Tensor, "n s s"]
    faces: FaceViews  # [n s ...]


def sweep_volume(volume: Volume, count: int, rasterize: Rasterizer, device: torch.device, seed: int = 0) -> ViewSweep:
    solids = moved(_sample(volume, count, seed), device)
    batch = BATCH if device.type == "cpu" else DEVICE_BATCH
    batches = [
        render_views(volume, select(solids, slice(first, first + batch)), rasterize)
        for first in progress(range(0, count, batch), f"Rendering views of {volume.name}")
    ]
    return cat(batches)


def _sample(volume: Volume, count: int, seed: int) -> Primitives:
    draws = torch.quasirandom.SobolEngine(11, scramble=True, seed=seed).draw(count).clamp(1e-4, 1 - 1e-4)
    # Half of the views lean towards the volume's axes, where the aspects with few faces lie.
    towards = torch.special.ndtri(draws[:, :3])
    towards = torch.where(draws[:, 10:] < 0.5, towards * towards.abs(), towards)
    towards = functional.normalize(towards, dim=1)
    flip = torch.where(towards[:, 2:] < 0, torch.tensor([1.0, -1, -1]), 1)  # `look_at` cannot look backwards
    roll = torch.from_numpy(Rotation.from_rotvec(draws[:, 9:10].numpy() * [0, 0, 2 * torch.pi]).as_matrix()).float()
    rotation = roll @ look_at(towards * flip).mT * flip[:, None]
    distance = 1 / torch.lerp(torch.tensor(1 / FARTHEST), torch.tensor(1 / NEAREST), draws[:, 3] ** 1.5)
    return volume.shapes(draws[:, 4:9])._replace(
        rotation=rotation, translation=functional.pad(distance[:, None], (2, 0))
    )


def render_views(volume: Volume, solids: Primitives, rasterize: Rasterizer) -> ViewSweep:
    """Render each solid through a camera that it just fills, on the solids' device."""
    device = solids.size.device
    mesh = moved(volume.mesh, device)
    count = len(solids.size)
    surfaces = len(volume.surfaces)
    vertices = solids.place(mesh.vertices)
    flat = vertices[..., :2] / vertices[..., 2:]
    focal = (SIDE - 4) / (flat.amax(1) - flat.amin(1)).amax(1)
    centre = (SIDE - 1) / 2 - focal[:, None] * (flat.amax(1) + flat.amin(1)) / 2
    K = torch.diag_embed(torch.stack([focal, focal, torch.ones_like(focal)], 1))
    K[:, :2, 2] = centre
    seen = rasterize(vertices, mesh.triangles, K, (SIDE, SIDE))
    pictures = functional.pad(mesh.surfaces, (0, 1), value=-1).to(torch.int8)[seen]

    masks = pictures[:, None] == torch.arange(surfaces).to(pictures)[:, None, None]
    areas = masks.sum((2, 3), dtype=torch.int16)
    shares = areas / areas.sum(1, keepdim=True)
    visible = shares >= SLIVER
    view = visible.nonzero()[:, :1]
    masks = masks[visible]
    pixels = interior_samples(masks)
    outlines = to_device(in_threads(trace_mask, to_numpy(masks), [POINTS] * len(masks)), device)
    normals = functional.normalize(triangle_normals(vertices[:, mesh.triangles]), dim=-1)

    def at_depth_1(points: Complex[Tensor, "faces p"]) -> Complex[Tensor, "faces p"]:
        return (points - as_complex(centre)[view]) / focal[view]

    def by_surface(values: Tensor) -> Tensor:
        return values.new_zeros(count, surfaces, *values.shape[1:]).index_put_((visible,), values)

    faces = FaceViews(
        contours=by_surface(at_depth_1(outlines)),
        interior=by_surface(at_depth_1(pixels % SIDE + 1j * (pixels // SIDE))),
        normals=by_surface(normals[view, seen.flatten(1)[view, pixels]]),
    )
    return ViewSweep(solids, shares * visible, _touching(pictures, surfaces), faces)


def _touching(pictures: Int[Tensor, "n h w"], surfaces: int) -> Bool[Tensor, "n s s"]:
    touching = pictures.new_zeros(len(pictures), surfaces + 1, surfaces + 1).bool()  # -1 lands in the extra place
    for a, b in [(pictures[:, 1:], pictures[:, :-1]), (pictures[:, :, 1:], pictures[:, :, :-1])]:
        view, row, column = (a != b).nonzero().T
        touching[view, a[view, row, column].long(), b[view, row, column].long()] = True
    return (touching | touching.mT)[:, :-1, :-1]
