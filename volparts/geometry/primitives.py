"""Shape and pose of a batch of volumes: the map from the unit volume in [-1, 1]^3 to the camera's frame."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor


class Primitives(NamedTuple):
    size: Float[Tensor, "*b 3"]
    taper: Float[Tensor, "*b"]
    bend: Float[Tensor, "*b"]
    rotation: Float[Tensor, "*b 3 3"]
    translation: Float[Tensor, "*b 3"]

    def deform(self, unit: Float[Tensor, "*#b n 3"]) -> Float[Tensor, "*b n 3"]:
        """Scale, taper and bend points of the unit volume, in the part's own frame."""
        return self._deform(unit)[0]

    def place_with_normals(
        self, unit: Float[Tensor, "*#b n 3"], normals: Float[Tensor, "*#b m 3"]
    ) -> tuple[Float[Tensor, "*b n 3"], Float[Tensor, "*b m 3"]]:
        """Return points, and the normals of the last m of them, in the camera's frame."""
        points, normals = self._deform(unit, normals)
        return self._posed(points), (self.rotation @ normals.mT).mT

    def _posed(self, points: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n 3"]:
        return (self.rotation @ points.mT + self.translation[..., None]).mT

    def _deform(self, unit: Float[Tensor, "*#b n 3"], normals: Float[Tensor, "*#b m 3"] | None = None) -> list[Tensor]:
        width, depth, length = (self.size[..., None] / 2).unbind(-2)
        taper = self.taper[..., None] / 2
        bend = self.bend[..., None] / 2 + 1e-12  # a straight axis is an arc of a huge radius
        shrink = (1 - taper).addcmul(taper, unit[..., 2], value=-1)
        angle = bend * unit[..., 2]
        radius = length / bend
        inward = unit[..., 0] * shrink * width
        sin = angle.sin()
        # Written with sines, which keep their precision as the bend vanishes.
        arm = radius - inward
        sag = (angle / 2).sin().square()
        # Each coordinate is a row in memory, which is several times faster to work on than triples.
        points = torch.stack([inward.addcmul(sag, arm, value=2), unit[..., 1] * shrink * depth, sin * arm], -2).mT
        if normals is None:
            return [points]
        shrink, arm, sin, sag = (values[..., -normals.shape[-2] :] for values in (shrink, arm, sin, sag))
        last = unit[..., -normals.shape[-2] :, :]
        lean = (last[..., 0] * normals[..., 0]).addcmul(last[..., 1], normals[..., 1]) * taper
        # A full taper shrinks the top to a point, whose normal must not vanish with it.
        z = lean.addcmul(normals[..., 2], shrink.clamp_min(1e-4)) / (arm * bend)
        x = normals[..., 0] / width
        y = normals[..., 1] / depth
        cos = torch.rsub(sag, 1, alpha=2)
        bent = torch.stack([(x * cos).addcmul(z, sin), y.expand_as(z), (z * cos).addcmul(x, sin, value=-1)], -2).mT
        return [points, bent * (x * x).addcmul(y, y).addcmul(z, z).rsqrt()[..., None]]

    def scaled(self, factor: Float[Tensor, "*b"]) -> "Primitives":
        """Scale them about the camera, so that they look the same."""
        return self._replace(size=self.size * factor[..., None], translation=self.translation * factor[..., None])

    def place(self, unit: Float[Tensor, "*#b n 3"]) -> Float[Tensor, "*b n 3"]:
        return self._posed(self.deform(unit))

    def unplace(self, points: Float[Tensor, "*b n 3"]) -> Float[Tensor, "*b n 3"]:
        """Undo `place`."""
        x, y, z = self.straighten(points)
        shrink = (1 - self.taper[..., None] * (z / self.size[..., 2:] + 0.5)).clamp_min(1e-6)
        return torch.stack([x / shrink, y / shrink, z], -1) * 2 / self.size[..., None, :]

    def straighten(self, points: Float[Tensor, "*b n 3"]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the points' x, y and z [*b n] in the part's own frame, with its bend undone."""
        x, y, z = (self.rotation.mT @ (points.mT - self.translation[..., None])).unbind(-2)
        curvature = (self.bend / self.size[..., 2])[..., None] + 1e-9  # a straight axis is an arc of a huge radius
        inward = 1 - curvature * x
        along = curvature * z
        # Written so that it keeps its precision as the bend vanishes.
        x = (x * (1 + inward) - along * z) / (1 + (inward * inward + along * along).sqrt())
        return x, y, torch.atan2(along, inward) / curvature
