"""One kind of volume, and the shapes that it allows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.geometry import Primitives
from volparts.geometry.mesh import Mesh, sweep

Range = tuple[float, float]
UNUSUAL = 0.25  # how densely shapes are drawn beyond the usual ranges, beside those within


@dataclass(frozen=True, eq=False)
class Volume:
    name: str
    polygon: Float[Tensor, "n 2"] | None  # the section's corners within [-1, 1]^2; None for a circle
    rounded: bool  # the section shrinks to a point at both ends, as an ellipsoid's does
    size: tuple[Range, Range, Range]  # only the proportions matter
    tied: bool  # the size along y equals that along x
    taper: Range
    bend: Range
    usual: tuple[Range, ...]  # of size x, y, z, taper and bend, within the ranges above
    surfaces: tuple[str, ...]  # the sides in the section's order, then the ends at -z and +z
    weight: float  # how often training scenes draw it, relative to the others
    definition: dict[str, Any]  # as written, for checkpoints and result files

    @property
    def sides(self) -> int:
        return 1 if self.polygon is None else len(self.polygon)

    @cached_property
    def square(self) -> bool:
        """Its section is a rectangle along x and y."""
        return self.polygon is not None and len(self.polygon) == 4 and bool((self.polygon.abs() == 1).all())

    @cached_property
    def limits(self) -> Float[Tensor, "2 5"]:
        """Lowest and highest (log size x, y, z, taper, bend)."""
        return _table(*self.size, self.taper, self.bend)

    @cached_property
    def usual_limits(self) -> Float[Tensor, "2 5"]:
        return _table(*self.usual)

    def shapes(self, fractions: Float[Tensor, "*b 5"]) -> Primitives:
        """Unposed solids of diameter 1, whose parameters lie `fractions` of the way through their ranges."""
        (low, high), (first, last) = self.limits, self.usual_limits
        values = torch.lerp(first.lerp(low, UNUSUAL), last.lerp(high, UNUSUAL), fractions)
        values = values.clamp(first, last).lerp(values, 1 / UNUSUAL)
        size = values[..., [0, 0 if self.tied else 1, 2]].exp()
        size = size / size.norm(dim=-1, keepdim=True)
        identity = torch.eye(3).expand(*size.shape, 3)
        return Primitives(size, values[..., 3], values[..., 4], identity, torch.zeros_like(size))

    def section(self, around: int) -> Float[Tensor, "s 2"]:
        """About `around` points of the section, and at least its corners."""
        if self.polygon is None:
            angles = torch.arange(around) * (2 * torch.pi / around)
            return torch.stack([angles.cos(), angles.sin()], -1)
        steps = max(around // self.sides, 1)
        along = (torch.arange(steps) / steps)[:, None]
        return torch.lerp(self.polygon[:, None], self.polygon.roll(-1, 0)[:, None], along).flatten(0, 1)

    def profile(self, rings: int) -> Float[Tensor, "p 2"]:
        """(scale of the section, z) from pole to pole."""
        if self.rounded:
            angles = torch.linspace(0, torch.pi, rings + 2)
            return torch.stack([angles.sin().clamp_min(0), -angles.cos()], -1)
        wall = torch.stack([torch.ones(rings), torch.linspace(-1, 1, rings)], -1)
        return torch.cat([torch.tensor([[0.0, -1]]), wall, torch.tensor([[0.0, 1]])])

    def tessellate(self, around: int, rings: int) -> Mesh:
        section = self.section(around)
        surfaces = (torch.arange(len(section)) * self.sides // len(section)).repeat(rings + 1, 1)
        if not self.rounded:
            surfaces[0], surfaces[-1] = self.sides, self.sides + 1
        return sweep(section, self.profile(rings), surfaces)

    @cached_property
    def mesh(self) -> Mesh:
        """The unit volume, with no more triangles than its curves need."""
        curved = self.rounded or self.bend[1] > 0
        return self.tessellate(32 if self.polygon is None else 0, 15 if curved else 2)

    def surface(self) -> "Surface":
        walls = torch.zeros(1, 2)
        if self.polygon is not None:
            corners = torch.stack([self.polygon, self.polygon.roll(-1, 0)], 1)
            walls = torch.linalg.solve(corners, torch.ones(self.sides, 2, 1))[..., 0]
        return Surface(walls, torch.tensor(self.polygon is None), torch.tensor(self.rounded))

    def gauge(self, unit: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
        return self.surface().gauge(unit)


def _table(*ranges: Range) -> Float[Tensor, "2 5"]:
    return torch.cat([torch.tensor(ranges[:3]).log(), torch.tensor(ranges[3:])]).T


class Surface(NamedTuple):
    """Unit volumes as implicit functions."""

    walls: Float[Tensor, "*b w 2"]  # of a polygonal section, whose points p have wall @ p <= 1
    circular: Bool[Tensor, "*b"]
    rounded: Bool[Tensor, "*b"]

    def gauge(self, unit: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n"]:
        """Below 1 inside the unit volume, and 1 on its surface."""
        flat, z = unit[..., :2], unit[..., 2]
        across = torch.where(self.circular[..., None], flat.norm(dim=-1), (flat @ self.walls.mT.to(flat)).amax(-1))
        return torch.where(self.rounded[..., None], torch.hypot(across, z), torch.maximum(across, z.abs()))

    def chord(self, unit: Float[Tensor, "*b n 3"], direction: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n"]:
        """How many times `direction` a ray that enters the unit volume at a point travels before it leaves again."""
        curved = torch.stack([self.circular | self.rounded] * 2 + [self.rounded], -1)[..., None, :]
        speed = (direction.square() * curved).sum(-1).clamp_min(1e-9)
        nearest = -(unit * direction * curved).sum(-1) / speed
        room = (1 - (unit.square() * curved).sum(-1)).clamp_min(0) / speed
        through_curve = nearest + (nearest.square() + room + 1e-12).sqrt()
        approach = (direction[..., :2] @ self.walls.mT).clamp_min(1e-9)
        through_walls = ((1 + 1e-4 - unit[..., :2] @ self.walls.mT) / approach).amin(-1)
        through_ends = (1 - unit[..., 2] * direction[..., 2].sign()) / direction[..., 2].abs().clamp_min(1e-9)
        return torch.where(curved[..., 0], through_curve, through_walls).minimum(through_ends).clamp_min(0)

    def distance(self, primitives: Primitives, points: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n"]:
        """About how far each point lies outside its primitive; negative inside. It is 0 exactly on the surface."""
        x, y, z = primitives.straighten(points)
        half_x, half_y, half_z = (primitives.size[..., None] / 2).unbind(-2)
        unit_z = z / half_z
        shrink = (1 - primitives.taper[..., None] / 2 * (unit_z.clamp(-1, 1) + 1)).clamp_min(1e-3)
        unit_x, unit_y = x / (half_x * shrink), y / (half_y * shrink)

        # A round surface lies away by its gauge's excess over the gauge's slope.
        unit_z = unit_z * self.rounded[..., None]
        slope = ((unit_x / half_x).square() + (unit_y / half_y).square() + (unit_z / half_z).square() + 1e-12).sqrt()
        walls = self.walls[..., None]
        reaches = walls[..., 0, :] * unit_x[..., None, :] + walls[..., 1, :] * unit_y[..., None, :]
        across = torch.where(self.circular[..., None], unit_x.square() + unit_y.square(), reaches.amax(-2).square())
        gauge = (across + unit_z.square() + 1e-12).sqrt()
        from_curve = gauge * (gauge - 1) / slope

        wall_slopes = (self.walls / primitives.size[..., None, :2] * 2).norm(dim=-1, keepdim=True).clamp_min(1e-9)
        from_walls = ((reaches - 1) / wall_slopes).amax(-2)
        from_side = torch.where((self.circular | self.rounded)[..., None], from_curve, from_walls) * shrink
        return torch.maximum(from_side, z.abs() - half_z)


Vocabulary = dict[str, Volume]
