"""The cameras of a batch of pictures, as tensors that carry gradients to K."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.geometry.camera import Camera
from volparts.geometry.lens import distort, undistort


class Cameras(NamedTuple):
    """Points are complex numbers x + iy: pixels, or positions on the plane at depth 1."""

    K: Float[Tensor, "n 3 3"]
    each: Sequence[Camera]  # for their lenses and their sources

    @classmethod
    def of(cls, cameras: Sequence[Camera], device: torch.device) -> "Cameras":
        return cls(to_device(np.reshape([camera.K for camera in cameras], (-1, 3, 3)), device), cameras)

    def cropped(self, pictures: Sequence[int], crops: Sequence[Camera]) -> "Cameras":
        """Return the cameras `crops` of resized windows on some of the pictures, as functions of these cameras' K."""
        to_crop = [crop.K @ np.linalg.inv(self.each[number].K) for number, crop in zip(pictures, crops, strict=True)]
        device = self.K.device
        return Cameras(to_device(to_crop, device) @ self.K[to_device(list(pictures), device)], crops)

    def estimated(self, zooms: Sequence[float], spreads: Sequence[float]) -> "Cameras":
        """See `Camera.estimated`."""
        each = [camera.estimated(*estimate) for camera, *estimate in zip(self.each, zooms, spreads, strict=True)]
        factors = [[new.K[0, 0] / old.K[0, 0]] * 2 + [1] for old, new in zip(self.each, each, strict=True)]
        return Cameras(self.K * to_device(factors, self.K.device)[:, None], each)

    @property
    def guessed(self) -> Bool[Tensor, " n"]:
        return to_device([camera.guessed for camera in self.each], self.K.device)

    def side_over_focal(self) -> Float[Tensor, " n"]:
        """See `Camera.side_over_focal`."""
        areas = to_device([float(np.prod(camera.size)) for camera in self.each], self.K.device)
        return (areas / self.K[:, 0, 0] / self.K[:, 1, 1]).sqrt()

    def rays(self, picture: Int[Tensor, " m"], pixels: Complex[Tensor, "m *p"]) -> Complex[Tensor, "m *p"]:
        return self._through_lenses(picture, _apply(torch.linalg.inv_ex(self.K).inverse[picture], pixels), undistort)

    def project(self, picture: Int[Tensor, " m"], rays: Complex[Tensor, "m *p"]) -> Complex[Tensor, "m *p"]:
        return _apply(self.K[picture], self._through_lenses(picture, rays, distort))

    def _through_lenses(
        self, picture: Int[Tensor, " m"], points: Complex[Tensor, "m *p"], move: Callable[..., np.ndarray]
    ) -> Complex[Tensor, "m *p"]:
        """OpenCV's lens models run on the host, so a gradient passes a lens as if it were not there."""
        if all(camera.is_pinhole for camera in self.each):
            return points
        owner = picture.numpy(force=True)
        before = torch.view_as_real(points).numpy(force=True).astype(float)
        after = before.copy()
        for number, camera in enumerate(self.each):
            if not camera.is_pinhole and (rows := before[owner == number]).size:
                after[owner == number] = move(rows.reshape(-1, 2), camera.lens, camera.distortion).reshape(rows.shape)
        return points + torch.view_as_complex(to_device((after - before).clip(-1e6, 1e6), points.device))


def _apply(matrices: Float[Tensor, "m 3 3"], points: Complex[Tensor, "m *p"]) -> Complex[Tensor, "m *p"]:
    pairs = torch.view_as_real(points.flatten(1))
    return torch.view_as_complex(matrices[:, None, :2, 2].baddbmm(pairs, matrices[:, :2, :2].mT)).view_as(points)
