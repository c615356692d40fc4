"""Placing parts that touch in the picture in contact.

A photo fixes a part only up to a scaling about the camera. The nearer of two parts slides along its rays until it
meets the other.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.common.tensors import to_numpy
from volparts.geometry import Primitives
from volparts.geometry.contours import encloses, flatten, lift
from volparts.geometry.mesh import faces_camera, triangle_normals
from volparts.geometry.rendering.torch_raster import rasterize
from volparts.vocabulary import Volumes, interior_samples
from volparts.vocabulary.tables import unit_mesh

SIDE = 48  # pixels across the window in which two parts may meet
SWELL = 1.04  # so that parts which only just touch overlap
MOST_PAIRS = 1024  # held at once


class Occlusions(NamedTuple):
    """Pairs of parts that overlap in the picture."""

    pairs: Int[np.ndarray, "p 2"]
    overlaps: Float[Tensor, " p"]
    ratios: Float[Tensor, " p"]  # the scaling of the second that brings it into contact with the first
    second_in_front: Bool[Tensor, " p"]


def occlusions(
    primitives: Primitives, volumes: Volumes, contours: Complex[Tensor, "n 3 points"], pairs: Int[np.ndarray, "q 2"]
) -> Occlusions | None:
    """Among some pairs. `contours` are those of each part's faces on the plane at depth 1."""
    if not len(pairs):
        return None
    device, (unit, triangles, _) = contours.device, volumes.table(unit_mesh)
    vertices = primitives.place(SWELL * unit)  # padding lands on the centre
    flat = torch.view_as_real(flatten(vertices.detach()))
    lows, highs = torch.stack([flat.amin(1), flat.amax(1)]).numpy(force=True)
    low, high = lows[pairs].max(1), highs[pairs].min(1)
    meeting = (low < high).all(1)
    if not len(pairs := pairs[meeting]):
        return None
    corners = vertices[torch.arange(len(unit), device=device)[:, None, None], triangles]
    found = [
        _contacts(corners[chunk], contours[chunk], *bounds)
        for chunk, *bounds in zip(
            *(to_device(array, device).split(MOST_PAIRS) for array in (pairs, low[meeting], high[meeting])), strict=True
        )
    ]
    return Occlusions(pairs, *map(torch.cat, zip(*found, strict=True)))


def contact_scales(
    primitives: Primitives, volumes: Volumes, contours: Complex[Tensor, "n 3 points"], photo: Int[np.ndarray, " n"]
) -> Float[Tensor, " n"]:
    """The scaling of each part that brings it into contact with those that it overlaps. The first keeps its scale.

    It is all that can be done with cues that know no objects and no ground.
    """
    device, pairs = contours.device, np.argwhere(np.triu(photo[:, None] == photo, 1))
    if not (found := occlusions(primitives, volumes, contours, pairs)):
        return torch.ones(len(photo), device=device)
    pairs, overlaps, ratios, _ = found
    # The largest overlaps form a spanning forest, and a part's scale is the product of the ratios on its path.
    paths, objects, overlaps = np.zeros((len(photo), len(pairs))), DisjointSet(range(len(photo))), to_numpy(overlaps)
    for pair in np.argsort(-overlaps, stable=True)[: (overlaps > 0).sum()]:
        a, b = pairs[pair].tolist()
        if not objects.connected(a, b):
            members = list(objects.subset(b))
            paths[members] += paths[a] - paths[b]
            paths[members, pair] += 1
            objects.merge(a, b)
    paths -= paths[[min(objects.subset(part)) for part in range(len(photo))]]
    return (to_device(paths, device) @ ratios.log()).exp()


def _contacts(
    corners: Float[Tensor, "p 2 f 3 3"],
    contours: Complex[Tensor, "p 2 3 points"],
    low: Float[Tensor, "p 2"],
    high: Float[Tensor, "p 2"],
) -> tuple[Float[Tensor, " p"], Float[Tensor, " p"], Bool[Tensor, " p"]]:
    """The fields of `Occlusions`."""
    focal, centres = SIDE / (high - low), to_device(np.indices((SIDE, SIDE))[::-1].reshape(2, -1).T + 0.5, low.device)
    K = torch.diag_embed(functional.pad(focal, (0, 1), value=1))
    K[:, :2, 2] = -low * focal - 0.5
    rays = torch.view_as_complex((low[:, None] + centres / focal[:, None]).contiguous())
    front = faces_camera(corners)
    depths = _depths(corners, torch.stack([front, ~front], 2), K, lift(rays))
    both = (depths > 0).all(2).all(1)
    (near_a, far_a), (near_b, far_b) = depths.where(both[:, None, None], 1).permute(1, 2, 0, 3)
    # The part whose faces show in the overlap is the nearer.
    samples = rays.gather(1, interior_samples(both[:, None]).clamp_max(SIDE**2 - 1))
    shown_a, shown_b = encloses(contours.detach(), samples[:, None, None]).any(2).sum(2).T
    b_in_front, a_in_front = (near_a / far_b).masked_fill(~both, torch.inf).amin(1), ((far_a / near_b) * both).amax(1)
    ratios = torch.where(shown_b > shown_a, b_in_front, a_in_front).where(both.any(1), 1)
    return both.sum(1) / focal.prod(1), ratios, shown_b > shown_a


def _depths(
    corners: Float[Tensor, "p 2 f 3 3"],
    used: Bool[Tensor, "p 2 sets f"],
    K: Float[Tensor, "p 3 3"],
    rays: Float[Tensor, "p pixels 3"],
) -> Float[Tensor, "p 2 sets pixels"]:
    """Where each ray first meets each set of a part's triangles, or 0."""
    soups = torch.where(used[..., None, None], corners.detach()[:, :, None], 1).flatten(0, 2).flatten(1, 2)
    triangles = torch.arange(soups.shape[1], device=K.device).view(-1, 3)
    seen = rasterize(soups, triangles, K.repeat_interleave(2 * used.shape[2], 0), (SIDE, SIDE)).view(len(K), 2, -1)
    normals = triangle_normals(corners)
    planes = torch.cat([normals, (normals * corners[..., 0, :]).sum(3, keepdim=True)], 3)
    met = planes.gather(2, seen.clamp_min(0)[..., None].expand(-1, -1, -1, 4)).unflatten(2, (used.shape[2], -1))
    hit, slopes = seen.view(met.shape[:4]) >= 0, (met[..., :3] * rays[:, None, None]).sum(4)
    return met[..., 3] * hit / slopes.where(hit & (slopes != 0), 1)
