"""Unit volumes as implicit functions, which say how far a point lies from a surface or a ray runs within it."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.geometry import Primitives

NEWTON_STEPS = 5


class Surface(NamedTuple):
    """A listed profile cuts into the prism of its section. Without one, `slopes` is empty, or padding that is 0."""

    walls: Float[Tensor, "*b w 2"]  # of a polygonal section, whose points p have wall @ p <= 1
    slopes: Float[Tensor, "*b s 2"]  # of a listed profile, whose points p = (scale, z) have slope @ p <= 1
    circular: Bool[Tensor, "*b"]
    rounded: Bool[Tensor, "*b"]

    def gauge(self, unit: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n"]:
        """Return a number for each point that is below 1 inside the unit volume, and 1 on its surface."""
        flat = unit[..., :2]
        z = unit[..., 2]
        across = torch.where(self.circular[..., None], flat.norm(dim=-1), (flat @ self.walls.mT.to(flat)).amax(-1))
        gauge = torch.where(self.rounded[..., None], torch.hypot(across, z), torch.maximum(across, z.abs()))
        if not self.slopes.shape[-2]:
            return gauge
        return gauge.maximum((torch.stack([across, z], -1) @ self.slopes.mT.to(flat)).amax(-1))

    def chord(self, unit: Float[Tensor, "*b n 3"], direction: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n"]:
        """Measure how far a ray runs within the unit volume, in units of `direction`, from where it enters."""
        curved = torch.stack([self.circular | self.rounded] * 2 + [self.rounded], -1)[..., None, :]
        speed = (direction.square() * curved).sum(-1).clamp_min(1e-9)
        nearest = -(unit * direction * curved).sum(-1) / speed
        room = (1 - (unit.square() * curved).sum(-1)).clamp_min(0) / speed
        through_curve = nearest + (nearest.square() + room + 1e-12).sqrt()
        approach = (direction[..., :2] @ self.walls.mT).clamp_min(1e-9)
        through_walls = ((1 + 1e-4 - unit[..., :2] @ self.walls.mT) / approach).amin(-1)
        through_ends = (1 - unit[..., 2] * direction[..., 2].sign()) / direction[..., 2].abs().clamp_min(1e-9)
        chords = torch.where(curved[..., 0], through_curve, through_walls).minimum(through_ends).clamp_min(0)
        # The gauge is convex along a ray, so Newton's steps come back from the prism to a listed profile.
        for _ in range(NEWTON_STEPS if self.slopes.shape[-2] else 0):
            here, before = (self.gauge(unit + share * chords[..., None] * direction) for share in (1, 0.98))
            chords = chords * (1 - 0.02 * (here - 1).clamp_min(0) / (here - before).clamp_min(1e-4)).clamp_min(0)
        return chords

    def distance(self, primitives: Primitives, points: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n"]:
        """Measure about how far each point lies outside its primitive; negative inside.

        It is 0 exactly on the surface.
        """
        x, y, z = primitives.straighten(points)
        half_x, half_y, half_z = (primitives.size[..., None] / 2).unbind(-2)
        unit_z = z / half_z
        shrink = (1 - primitives.taper[..., None] / 2 * (unit_z.clamp(-1, 1) + 1)).clamp_min(1e-3)
        unit_x = x / (half_x * shrink)
        unit_y = y / (half_y * shrink)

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
        distance = torch.maximum(from_side, z.abs() - half_z)
        if not self.slopes.shape[-2]:
            return distance

        # Each stretch of a listed profile is a cone, or a ring of planes.
        wall_slope = wall_slopes.expand_as(reaches).gather(-2, reaches.argmax(-2, keepdim=True))[..., 0, :]
        outwards = torch.where(self.circular[..., None], slope / gauge, wall_slope) / shrink
        sideways, lengthways = self.slopes[..., None].unbind(-2)
        excess = sideways * gauge[..., None, :] + lengthways * (z / half_z)[..., None, :] - 1
        steepness = torch.hypot(sideways * outwards[..., None, :], lengthways / half_z[..., None, :] + 1e-9)
        return distance.maximum((excess / steepness).amax(-2))
