"""A pinhole camera in OpenCV's conventions: x right, y down, z forward, (0, 0) the first pixel's centre."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from volparts.errors import VolpartsError

DEFAULT_FOV = 45.0  # degrees across the longer side: between a phone's lens and a catalogue's


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics `K` of a picture of `size` (width, height), with OpenCV's distortion coefficients if any."""

    K: Float[np.ndarray, "3 3"]
    size: tuple[int, int]
    distortion: tuple[float, ...] = ()
    source: str = "given"

    @classmethod
    def from_opencv(cls, K: ArrayLike, distortion: ArrayLike | None, size: tuple[int, int]) -> "Camera":
        try:
            matrix = np.array(K, float)
            lens = np.array(() if distortion is None else distortion, float).ravel()
        except (TypeError, ValueError) as error:
            raise VolpartsError(f"K and distortion must hold numbers: {error}") from error
        if matrix.shape != (3, 3) or not np.isfinite(matrix).all():
            raise VolpartsError(f"K must be a 3x3 matrix of finite numbers, not {matrix.tolist()}")
        if min(matrix[0, 0], matrix[1, 1]) <= 0 or matrix[2].tolist() != [0, 0, 1]:
            raise VolpartsError(f"K needs positive focal lengths and a last row of 0, 0, 1, not {matrix.tolist()}")
        if len(lens) not in (0, 4, 5, 8, 12, 14) or not np.isfinite(lens).all():
            raise VolpartsError(f"distortion must be k1,k2,p1,p2[,k3,...] as OpenCV gives it, not {lens.tolist()}")
        return cls(matrix, (int(size[0]), int(size[1])), tuple(lens.tolist()) if lens.any() else ())

    @classmethod
    def from_focal(cls, focal: float, size: tuple[int, int], source: str = "given") -> "Camera":
        width, height = size
        return cls(np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]), size, (), source)

    @classmethod
    def from_fov(cls, degrees: float, size: tuple[int, int], source: str = "given") -> "Camera":
        """A centred camera that sees `degrees` across the picture's longer side."""
        if not 0 < degrees < 180:
            raise VolpartsError(f"fov must lie between 0 and 180 degrees, not {degrees}")
        return cls.from_focal(max(size) / 2 / math.tan(math.radians(degrees) / 2), size, source)

    @classmethod
    def default(cls, size: tuple[int, int]) -> "Camera":
        return cls.from_fov(DEFAULT_FOV, size, "default")

    def resized(self, size: tuple[int, int]) -> "Camera":
        x, y = size[0] / self.size[0], size[1] / self.size[1]
        return replace(self, K=np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ self.K, size=size)

    def cropped(self, left: int, top: int, right: int, bottom: int) -> "Camera":
        shift = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]])
        return replace(self, K=shift @ self.K, size=(right - left, bottom - top))

    def rays(self, pixels: Float[Tensor, "*n 2"]) -> Float[Tensor, "*n 3"]:
        """The points at depth 1 behind pixels of the undistorted picture."""
        inverse = torch.as_tensor(np.linalg.inv(self.K)).to(pixels)
        return pixels @ inverse[:, :2].T + inverse[:, 2]

    def pixel_rays(self) -> Float[Tensor, "h w 3"]:
        columns, rows = (torch.arange(side, dtype=torch.float32) for side in self.size)
        return self.rays(torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1))

    def project(self, points: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 2"]:
        """Pixels of the undistorted picture."""
        return points @ torch.as_tensor(self.K[:2]).to(points).T / points[..., 2:].clamp_min(1e-6)

    def project_through_lens(self, points: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 2"]:
        """Pixels of the photo as it was taken."""
        zero = np.zeros(3)
        pixels, _ = cv2.projectPoints(points.astype(float), zero, zero, self.K, np.array(self.distortion))
        return pixels[:, 0]


def facing(directions: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 3 3"]:
    """The smallest rotations that turn the optical axis to `directions`: virtual cameras that look that way."""
    x, y, z = torch.nn.functional.normalize(directions, dim=-1).unbind(-1)
    k = 1 / (1 + z)
    entries = [1 - k * x * x, -k * x * y, x, -k * x * y, 1 - k * y * y, y, -x, -y, z]
    return torch.stack(entries, -1).unflatten(-1, (3, 3))
