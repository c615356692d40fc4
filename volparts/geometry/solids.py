"""Shape and pose of a batch of volumes: the map from the unit volume in [-1, 1]^3 to the camera's frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor


class Solids(NamedTuple):
    size: Float[Tensor, "*b 3"]
    taper: Float[Tensor, "*b"]
    bend: Float[Tensor, "*b"]
    rotation: Float[Tensor, "*b 3 3"]
    translation: Float[Tensor, "*b 3"]

    @classmethod
    def cat(cls, batches: Sequence["Solids"]) -> "Solids":
        return cls(*(torch.cat(fields) for fields in zip(*batches, strict=True)))

    def select(self, index: Any) -> "Solids":
        return Solids(*(field[index] for field in self))

    def to(self, target: torch.device | torch.dtype) -> "Solids":
        return Solids(*(field.to(target) for field in self))

    def deform(self, unit: Float[Tensor, "*#b n 3"]) -> Float[Tensor, "*b n 3"]:
        """Scale, taper and bend points of the unit volume, in the part's own frame."""
        x, y, z = self._tapered(unit)
        if self._straight:
            return torch.stack([x, y, z], -1)
        angle = z * (self.bend / self.size[..., 2])[..., None]
        # The arc is written with sinc so that it stays smooth as the bend vanishes.
        sag = z * angle / 2 * torch.sinc(angle / (2 * torch.pi)) ** 2
        return torch.stack([x * angle.cos() + sag, y, z * torch.sinc(angle / torch.pi) - x * angle.sin()], -1)

    def deform_normals(
        self, unit: Float[Tensor, "*#b n 3"], normals: Float[Tensor, "*#b n 3"]
    ) -> Float[Tensor, "*b n 3"]:
        """What `deform` makes of the unit volume's normals at some points."""
        x, y, z = (normals / self.size[..., None, :]).unbind(-1)
        lean = (unit[..., 0] * normals[..., 0] + unit[..., 1] * normals[..., 1]) / (2 * self.size[..., 2:])
        z = z + self.taper[..., None] * (lean - z * (unit[..., 2] + 1) / 2)
        if not self._straight:
            (inward, _, along), curvature = self._tapered(unit), self.bend[..., None] / self.size[..., 2:]
            z, cos, sin = z / (1 - curvature * inward), (curvature * along).cos(), (curvature * along).sin()
            x, z = x * cos + z * sin, z * cos - x * sin
        length = (x * x + y * y + z * z).sqrt()
        return torch.stack([x / length, y / length, z / length], -1)

    def turn_normals(
        self, unit: Float[Tensor, "*#b n 3"], normals: Float[Tensor, "*#b n 3"]
    ) -> Float[Tensor, "*b n 3"]:
        return self.deform_normals(unit, normals) @ self.rotation.mT

    def _tapered(self, unit: Float[Tensor, "*#b n 3"]) -> tuple[Tensor, Tensor, Tensor]:
        (x, y, z), (width, depth, length) = unit.unbind(-1), (self.size[..., None] / 2).unbind(-2)
        shrink = 1 - self.taper[..., None] * ((z + 1) / 2)
        return x * shrink * width, y * shrink * depth, z * length

    @property
    def _straight(self) -> bool:
        return not (self.bend.requires_grad or self.bend.any())

    def place(self, unit: Float[Tensor, "*#b n 3"]) -> Float[Tensor, "*b n 3"]:
        return self.deform(unit) @ self.rotation.mT + self.translation[..., None, :]

    def unplace(self, points: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n 3"]:
        """The inverse of `place`."""
        x, y, z = ((points - self.translation[..., None, :]) @ self.rotation).unbind(-1)
        bent = self.bend[..., None] != 0
        radius = self.size[..., 2:] / torch.where(bent, self.bend[..., None], 1)
        x, z = (
            torch.where(bent, radius - torch.hypot(radius - x, z), x),
            torch.where(bent, radius * torch.atan2(z, radius - x), z),
        )
        shrink = (1 - self.taper[..., None] * (z / self.size[..., 2:] + 0.5)).clamp_min(1e-6)
        return torch.stack([x / shrink, y / shrink, z], -1) * 2 / self.size[..., None, :]
