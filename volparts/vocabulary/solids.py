"""Points, distances and pictures of posed volumes, with gradients to their shapes and poses.

Each function takes N parts for each of B photos, of which some are padding. All work on a fine mesh of each volume.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.geometry import Primitives
from volparts.geometry.contours import from_segments
from volparts.geometry.mesh import corner_normals, edges, faces_camera, triangle_normals
from volparts.geometry.rendering.torch_raster import Fragments, fragments
from volparts.vocabulary.tables import Volumes
from volparts.vocabulary.volume import Volume

AROUND = 48
RINGS = 23
NEAR_TRIANGLES = 24  # by their centres, among which the nearest to a point is sought
OUTLINE_EDGES = 128  # of one part, at most
SHAPE_STEPS = 12  # in a unit of log size, of taper or of bend
CHUNK = 2**23  # pairs that a search holds at once


class Rendering(NamedTuple):
    silhouette: Float[Tensor, "B H W"]  # from 0 to 1, and a half on an outline
    depth: Float[Tensor, "B H W"]  # 0 beside the parts
    normals: Float[Tensor, "B 3 H W"]  # in the camera's frame; 0 beside the parts


class _FineMesh(NamedTuple):
    vertices: Float[Tensor, "v 3"]
    triangles: Int[Tensor, "f 3"]
    normals: Float[Tensor, "f 3 3"]  # at the triangles' corners
    ends: Int[Tensor, "e 2"]  # of each edge
    sides: Int[Tensor, "e 2"]  # its two triangles


def _fine_mesh(volume: Volume) -> _FineMesh:
    mesh = volume.tessellate(AROUND, RINGS)
    return _FineMesh(mesh.vertices, mesh.triangles, corner_normals(mesh), *edges(mesh.triangles))


class Solids:
    def __init__(self, volumes: Volumes, primitives: Primitives, valid: Bool[Tensor, "B N"]) -> None:
        """`volumes` and `primitives` are those of the valid parts alone, photo by photo."""
        self.volumes = volumes
        self.primitives = primitives
        self.valid = valid
        self.photo = valid.nonzero()[:, 0]
        self.mesh: _FineMesh = volumes.table(_fine_mesh)
        self.vertices = primitives.place(self.mesh.vertices)
        self.rows = torch.arange(len(self.photo), device=valid.device)[:, None, None]
        self.corners = self.vertices[self.rows, self.mesh.triangles]

    def points(self, count: int) -> Float[Tensor, "B N count 3"]:
        """Spread so many points evenly over each part. Those of padding are 0."""
        steps = torch.arange(count, device=self.valid.device)
        # The areas are those of a rounded shape, so that a small change moves each point and does not deal them again.
        size, taper, bend, *_ = self.primitives
        rounded = self.primitives._replace(
            size=((size / size.amax(1, keepdim=True)).log() * SHAPE_STEPS).round().div(SHAPE_STEPS).exp(),
            taper=(taper * SHAPE_STEPS).round() / SHAPE_STEPS,
            bend=(bend * SHAPE_STEPS).round() / SHAPE_STEPS,
        )
        corners = rounded.deform(self.mesh.vertices).detach()[self.rows, self.mesh.triangles]
        areas = triangle_normals(corners).norm(dim=2).cumsum(1)
        chosen = torch.searchsorted(areas, (steps + 0.5) / count * areas[:, -1:])
        # Two irrational strides spread the points within their triangles.
        reach = (steps * 0.7548777 % 1).sqrt()
        turn = steps * 0.5698403 % 1
        weights = torch.stack([1 - reach, reach * turn, reach * (1 - turn)], 1)
        unit_corners = self.mesh.vertices[self.rows, self.mesh.triangles[self.rows[..., 0], chosen]]
        unit = (weights[..., None] * unit_corners).sum(2)
        unit = unit / self.volumes.table(Volume.surface).gauge(unit)[..., None]
        return self._padded(self.primitives.place(unit), 0)

    def distances(self, points: Float[Tensor, "B P 3"]) -> Float[Tensor, "B N P"]:
        """Measure how far each point lies from each part: negative inside, and infinite for padding."""
        own = points[self.photo]
        with torch.no_grad():
            step = max(CHUNK // max(self.corners.shape[:2].numel(), 1), 1)
            found = [self._nearest(chunk) for chunk in own.split(step, 1)]
            triangle, weights = (torch.cat(pieces, 1) for pieces in zip(*found, strict=True))
        corners = self.corners[self.rows[..., 0], triangle]
        offsets = own - (weights[..., None] * corners).sum(2)
        normals = functional.normalize(triangle_normals(corners.detach()), dim=2)
        # On the surface an offset has no direction, so the triangle's normal stands in for it.
        gauges = self.volumes.table(Volume.surface).gauge(self.primitives.unplace(own).detach())
        outwards = functional.normalize(offsets.detach(), dim=2) * (gauges - 1).sign()[..., None]
        is_close = offsets.norm(dim=2) < 5e-3 * self.primitives.size.amin(1, keepdim=True)
        return self._padded((offsets * normals.where(is_close[..., None], outwards)).sum(2), torch.inf)

    def render(self, K: Float[Tensor, "B 3 3"], size: tuple[int, int], softness: float) -> Rendering:
        """Draw the silhouettes, depths and normals.

        `softness` is the distance in pixels over which an outline fades.
        """
        width, height = size
        grid = torch.meshgrid(torch.arange(width).to(K), torch.arange(height).to(K), indexing="xy")
        pixels = torch.complex(*grid).flatten()
        with torch.no_grad():
            corners = torch.arange(3 * self.corners.shape[1], device=K.device).view(-1, 3)
            crossed = fragments(self.corners.flatten(1, 2), corners, K[self.photo], size)
            covered = torch.zeros(len(self.photo) * len(pixels), dtype=torch.bool, device=K.device)
            covered[crossed.pixel] = True
        distances = self._from_outlines(K, pixels) * torch.where(covered.view(-1, len(pixels)), 1, -1)
        silhouette = self._padded((distances / softness).sigmoid(), 0).sum(1).clamp_max(1)
        surface = self._nearest_surface(crossed, K, pixels).view(len(K), height, width, 4)
        return Rendering(silhouette.view(-1, height, width), surface[..., 0], surface[..., 1:].permute(0, 3, 1, 2))

    def _padded(self, values: Tensor, padding: float) -> Tensor:
        table = values.new_full((*self.valid.shape, *values.shape[1:]), padding)
        return table.index_put((self.valid,), values)

    def _nearest(self, points: Float[Tensor, "n p 3"]) -> tuple[Int[Tensor, "n p"], Float[Tensor, "n p 3"]]:
        """Find the nearest point of each part's mesh, as a triangle and the weights of its corners."""
        centre = self.primitives.translation[:, None]
        is_padding = (self.mesh.triangles == 0).all(2)[:, None]
        apart = torch.cdist(points - centre, self.corners.mean(2) - centre).masked_fill_(is_padding, torch.inf)
        # A long triangle's centre says little of how near it passes, so the nearest planes are tried as well.
        normals = functional.normalize(triangle_normals(self.corners), dim=2)
        heights = (points @ normals.mT - (normals * self.corners[:, :, 0]).sum(2)[:, None]).abs()
        radii = (self.corners - self.corners.mean(2, keepdim=True)).norm(dim=3).amax(2)[:, None]
        at_least = torch.maximum(heights, apart - radii) + 0.05 * apart
        tried = torch.cat([own.topk(NEAR_TRIANGLES, largest=False).indices for own in (apart, at_least)], 2)
        corners = self.corners[self.rows, tried]
        weights = _nearest_on_triangles(points[:, :, None], corners)
        best = (points[:, :, None] - (weights[..., None] * corners).sum(3)).norm(dim=3).argmin(2, keepdim=True)
        return tried.gather(2, best)[..., 0], weights.gather(2, best[..., None].expand(-1, -1, 1, 3))[:, :, 0]

    def _from_outlines(self, K: Float[Tensor, "B 3 3"], pixels: Tensor) -> Float[Tensor, "n pixels"]:
        """Measure how far each pixel lies from each part's outline."""
        projected = self.vertices @ K[self.photo].mT
        flat = torch.view_as_complex(projected[..., :2] / projected[..., 2:].clamp_min(1e-6))
        front = faces_camera(self.corners.detach())[self.rows, self.mesh.sides]
        in_view = (projected[..., 2] > 0)[self.rows, self.mesh.ends].all(2)
        on_outline, edge = ((front[..., 0] != front[..., 1]) & in_view).byte().topk(OUTLINE_EDGES)
        edge = edge.where(on_outline.bool(), edge[:, :1])
        start, end = flat[self.rows, self.mesh.ends[self.rows[..., 0], edge]].unbind(2)
        with torch.no_grad():
            chunks = pixels.split(max(CHUNK // 8 // max(start.numel(), 1), 1))
            misses = (from_segments(chunk[:, None], start[:, None], end[:, None]) for chunk in chunks)
            nearest = torch.cat([(own.real.square() + own.imag.square()).argmin(2) for own in misses], 1)
        offsets = from_segments(pixels, start.gather(1, nearest), end.gather(1, nearest))
        return (offsets.real.square() + offsets.imag.square() + 1e-8).sqrt()

    def _nearest_surface(
        self, crossed: Fragments, K: Float[Tensor, "B 3 3"], pixels: Tensor
    ) -> Float[Tensor, "B*pixels 4"]:
        """Find the depth and the normal at each pixel, from where the pixels' rays have `crossed` each part."""
        part = crossed.pixel // len(pixels)
        pixel = crossed.pixel % len(pixels)
        triangles = self.corners.shape[1]
        in_photos = Fragments(
            self.photo[part] * len(pixels) + pixel, part * triangles + crossed.triangle, crossed.nearness
        )
        seen = in_photos.nearest(len(K) * len(pixels))
        hit = (seen >= 0).nonzero()[:, 0]
        corners = self.corners.flatten(0, 1)[seen[hit]]
        places = functional.pad(torch.view_as_real(pixels), (0, 1), value=1)
        rays = (places @ K.inverse().mT).flatten(0, 1)[hit]
        plane = triangle_normals(corners)
        depth = (plane * corners[:, 0]).sum(1) / (plane * rays).sum(1)
        weights = _barycentric(depth[:, None] * rays, corners)
        unit_corners = self.mesh.vertices[self.rows, self.mesh.triangles].flatten(1, 2)
        _, normals = self.primitives.place_with_normals(unit_corners, self.mesh.normals.flatten(1, 2) + 1e-6)
        normals = (weights[..., None] * normals.reshape(-1, 3, 3)[seen[hit]]).sum(1)
        values = torch.cat([depth[:, None], functional.normalize(normals, dim=1)], 1)
        return values.new_zeros(len(seen), 4).index_put((hit,), values)


def _barycentric(points: Float[Tensor, "*b 3"], corners: Float[Tensor, "*b 3 3"]) -> Float[Tensor, "*b 3"]:
    """Weigh the corners so that they give each point's foot on its triangle's plane."""
    offsets = corners - points[..., None, :]
    normals = triangle_normals(corners)[..., None, :]
    areas = (torch.linalg.cross(offsets.roll(-1, -2), offsets.roll(-2, -2)) * normals).sum(-1)
    return areas / normals.square().sum(-1).clamp_min(1e-30)


def _nearest_on_triangles(points: Float[Tensor, "*b 3"], corners: Float[Tensor, "*b 3 3"]) -> Float[Tensor, "*b 3"]:
    """Weigh the corners so that they give each triangle's nearest point."""
    sides = corners.roll(-1, -2) - corners
    offsets = points[..., None, :] - corners
    along = ((offsets * sides).sum(-1) / sides.square().sum(-1).clamp_min(1e-30)).clamp(0, 1)
    side = functional.one_hot((offsets - along[..., None] * sides).norm(dim=-1).argmin(-1), 3)
    on_side = side * (1 - along) + (side * along).roll(1, -1)
    within = _barycentric(points, corners)
    return within.where((within > 0).all(-1, keepdim=True), on_side)
