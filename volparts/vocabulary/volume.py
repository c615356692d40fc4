"""One kind of volume, and the shapes that it allows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.geometry import Primitives
from volparts.geometry.mesh import Mesh, sweep
from volparts.vocabulary.surface import Surface

Range = tuple[float, float]
UNUSUAL = 0.25  # how densely shapes are drawn beyond the usual ranges, beside those within


@dataclass(frozen=True, eq=False)
class Volume:
    name: str
    polygon: Float[Tensor, "n 2"] | None  # the section's corners within [-1, 1]^2; None for a circle
    rounded: bool  # the section shrinks to a point at both ends, as an ellipsoid's does
    outline: Float[Tensor, "p 2"] | None  # a listed profile's (scale of the section, z), with z from -1 to 1
    size: tuple[Range, Range, Range]  # only the proportions matter
    tied: bool  # the size along y equals that along x
    taper: Range
    bend: Range
    usual: tuple[Range, ...]  # of size x, y, z, taper and bend, within the ranges above
    surfaces: tuple[str, ...]  # the sides in the section's order, then those of the ends at -z and +z that are flat
    weight: float  # how often training scenes draw it, relative to the others
    definition: dict[str, Any]  # as written, for checkpoints and result files

    @property
    def sides(self) -> int:
        return 1 if self.polygon is None else len(self.polygon)

    @property
    def straight(self) -> bool:
        """Its profile is a straight line, as a prism's is."""
        return not self.rounded and self.outline is None

    @cached_property
    def flat_ends(self) -> tuple[bool, bool]:
        """Whether it is flat at -z, and at +z."""
        if self.outline is None:
            return self.straight, self.straight
        return bool(self.outline[0, 0]), bool(self.outline[-1, 0])

    @cached_property
    def square(self) -> bool:
        """Its section is a rectangle along x and y."""
        return self.polygon is not None and len(self.polygon) == 4 and bool((self.polygon.abs() == 1).all())

    @cached_property
    def limits(self) -> Float[Tensor, "2 5"]:
        """The lowest and the highest log size x, y and z, taper and bend."""
        return _table(*self.size, self.taper, self.bend)

    @cached_property
    def usual_limits(self) -> Float[Tensor, "2 5"]:
        return _table(*self.usual)

    def shapes(self, fractions: Float[Tensor, "*b 5"]) -> Primitives:
        """Make unposed solids of diameter 1, whose parameters lie `fractions` of the way through their ranges."""
        low, high = self.limits
        first, last = self.usual_limits
        values = torch.lerp(first.lerp(low, UNUSUAL), last.lerp(high, UNUSUAL), fractions)
        values = values.clamp(first, last).lerp(values, 1 / UNUSUAL)
        size = values[..., [0, 0 if self.tied else 1, 2]].exp()
        size = size / size.norm(dim=-1, keepdim=True)
        identity = torch.eye(3).expand(*size.shape, 3)
        return Primitives(size, values[..., 3], values[..., 4], identity, torch.zeros_like(size))

    def section(self, around: int) -> Float[Tensor, "s 2"]:
        """Return about `around` points of the section, and at least its corners."""
        if self.polygon is None:
            angles = torch.arange(around) * (2 * torch.pi / around)
            return torch.stack([angles.cos(), angles.sin()], -1)
        steps = max(around // self.sides, 1)
        along = (torch.arange(steps) / steps)[:, None]
        return torch.lerp(self.polygon[:, None], self.polygon.roll(-1, 0)[:, None], along).flatten(0, 1)

    def profile(self, rings: int) -> Float[Tensor, "p 2"]:
        """Return (scale of the section, z) from pole to pole. A listed profile may give more than so many rings."""
        if self.rounded:
            angles = torch.linspace(0, torch.pi, rings + 2)
            return torch.stack([angles.sin().clamp_min(0), -angles.cos()], -1)
        wall = torch.stack([torch.ones(rings), torch.linspace(-1, 1, rings)], -1)
        if self.outline is not None:
            wall = self.outline
            while (wall[:, 0] > 0).sum() < rings:
                longest = int(wall.diff(dim=0).norm(dim=1).argmax())
                wall = torch.cat([wall[: longest + 1], wall[longest : longest + 2].mean(0)[None], wall[longest + 1 :]])
            wall = wall[wall[:, 0] > 0]
        return torch.cat([torch.tensor([[0.0, -1]]), wall, torch.tensor([[0.0, 1]])])

    def tessellate(self, around: int, rings: int) -> Mesh:
        section = self.section(around)
        profile = self.profile(rings)
        surfaces = (torch.arange(len(section)) * self.sides // len(section)).repeat(len(profile) - 1, 1)
        has_bottom, has_top = self.flat_ends
        if has_bottom:
            surfaces[0] = self.sides
        if has_top:
            surfaces[-1] = self.sides + has_bottom
        return sweep(section, profile, surfaces)

    @cached_property
    def mesh(self) -> Mesh:
        """The unit volume, with no more triangles than its curves need."""
        curved = self.rounded or self.bend[1] > 0
        return self.tessellate(32 if self.polygon is None else 0, 15 if curved else 2)

    def surface(self) -> Surface:
        walls = torch.zeros(1, 2)
        if self.polygon is not None:
            corners = torch.stack([self.polygon, self.polygon.roll(-1, 0)], 1)
            walls = torch.linalg.solve(corners, torch.ones(self.sides, 2, 1))[..., 0]
        slopes = torch.zeros(0, 2)
        if self.outline is not None:
            ends = torch.stack([self.outline[:-1], self.outline[1:]], 1)
            slopes = torch.linalg.solve(ends, torch.ones(len(ends), 2, 1))[..., 0]
        return Surface(walls, slopes, torch.tensor(self.polygon is None), torch.tensor(self.rounded))

    def gauge(self, unit: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
        return self.surface().gauge(unit)


def _table(*ranges: Range) -> Float[Tensor, "2 5"]:
    return torch.cat([torch.tensor(ranges[:3]).log(), torch.tensor(ranges[3:])]).T


Vocabulary = dict[str, Volume]
