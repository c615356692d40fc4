"""A camera in OpenCV's conventions: x right, y down, z forward, (0, 0) the first pixel's centre."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from volparts.common.errors import VolpartsError
from volparts.common.host import to_device
from volparts.config import check_choice
from volparts.config.commands import NARROWEST_FOV
from volparts.geometry.lens import COEFFICIENTS, distort, undistort

DEFAULT_FOV = 45.0  # degrees across the longer side: between a phone's lens and a catalogue's
DEFAULT_SPREAD = 0.6  # of the log focal length of a photo about that of the default camera
OFF_CENTRE = 0.07  # of a side; calibration puts the principal point of a whole picture nearer the middle than this
WIDEST_RAY = 20  # focal lengths from the principal point, which is 87 degrees from the axis
MOST_STRETCH = 10  # of a pixel; an anamorphic lens gives 2, and a wide picture that is resized to a square about 4


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics `K` of a picture of `size` (width, height), with OpenCV's distortion coefficients if any."""

    K: Float[np.ndarray, "3 3"]
    size: tuple[int, int]
    distortion: tuple[float, ...] = ()
    source: str = "given"
    lens: str = "standard"  # or fisheye: the model to which the coefficients belong
    focal_spread: float = 0.0  # of an estimate: the standard deviation of the focal length's logarithm
    # If EXIF records another size, the photo was resized or cropped. A crop needs this factor on K's focal length.
    crop_zoom: float = 1.0

    @classmethod
    def from_opencv(
        cls,
        K: ArrayLike,
        distortion: ArrayLike | None,
        size: tuple[int, int],
        lens: str = "standard",
        cropped: bool = False,
    ) -> "Camera":
        """Make a user's calibration.

        One that seems to belong to another picture is refused, unless this is `cropped`.
        """
        camera = cls.parse(K, distortion, size, lens)
        _check_plausible(camera)
        cx, cy = camera.K[:2, 2].tolist()
        whole = 2 * cx + 1, 2 * cy + 1  # the size of the picture whose middle the principal point is
        if not cropped and _is_another_picture(whole, camera.size):
            raise VolpartsError(
                f"K seems to be for a picture of about {whole[0]:.0f}x{whole[1]:.0f}, and the photo is "
                f"{size[0]}x{size[1]}. If the photo was resized or turned, do the same to K. If it is a crop and K is "
                "right, give cropped=true, or in a manifest its width and height"
            )
        return camera

    @classmethod
    def parse(cls, K: ArrayLike, distortion: ArrayLike | None, size: tuple[int, int], lens: str) -> "Camera":
        """Check the form of the numbers, and not whether they are likely."""
        check_choice("lens", lens, tuple(COEFFICIENTS))
        try:
            matrix = np.array(K.tolist() if isinstance(K, Tensor) else K, float)
            numbers = np.array([0] * 4 if distortion is None else distortion, float).ravel()
        except (TypeError, ValueError) as error:
            raise VolpartsError(f"K and distortion must hold numbers: {error}") from error
        if matrix.shape != (3, 3) or not np.isfinite(matrix).all():
            raise VolpartsError(f"K must be a 3x3 matrix of finite numbers, not {matrix.tolist()}")
        if min(matrix[0, 0], matrix[1, 1]) <= 0 or matrix[2].tolist() != [0, 0, 1]:
            raise VolpartsError(f"K needs positive focal lengths and a last row of 0, 0, 1, not {matrix.tolist()}")
        if len(numbers) not in (0, *COEFFICIENTS[lens]) or not np.isfinite(numbers).all():
            form = "k1,k2,k3,k4 for a fisheye" if lens == "fisheye" else "k1,k2,p1,p2[,k3,...]"
            raise VolpartsError(f"distortion must be {form}, as OpenCV gives it, not {numbers.tolist()}")
        return cls(matrix, (int(size[0]), int(size[1])), tuple(numbers.tolist()) if numbers.any() else (), lens=lens)

    @classmethod
    def from_focal(cls, focal: float, size: tuple[int, int], source: str = "given") -> "Camera":
        width, height = size
        return cls(np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]), size, (), source)

    @classmethod
    def from_fov(cls, degrees: float, size: tuple[int, int], source: str = "given", lens: str = "standard") -> "Camera":
        """Make a centred camera that sees `degrees` across the picture's longer side."""
        widest = 360 if lens == "fisheye" else 180
        if not NARROWEST_FOV <= degrees < widest:
            raise VolpartsError(f"fov must lie between {NARROWEST_FOV} and {widest} degrees, not {degrees}")
        half = math.radians(degrees) / 2
        focal = max(size) / 2 / (half if lens == "fisheye" else math.tan(half))
        return replace(cls.from_focal(focal, size, source), lens=lens)

    @classmethod
    def default(cls, size: tuple[int, int]) -> "Camera":
        return cls.from_fov(DEFAULT_FOV, size, "default")

    @property
    def guessed(self) -> bool:
        return self.source in ("default", "estimated")

    def estimated(self, zoom: float, spread: float) -> "Camera":
        """Take an estimate of the focal length that is `zoom` times this one. A known camera stays as it is."""
        if not self.guessed or not spread:
            return self
        return replace(self.zoomed(zoom), source="estimated", focal_spread=float(spread))

    def zoomed(self, zoom: float) -> "Camera":
        return replace(self, K=self.K @ np.diag([zoom, zoom, 1]))

    @property
    def side_over_focal(self) -> float:
        """The side of a square of the picture's area, on the plane at depth 1."""
        return math.sqrt(self.size[0] * self.size[1] / self.K[0, 0] / self.K[1, 1])

    def resized(self, size: tuple[int, int]) -> "Camera":
        x = size[0] / self.size[0]
        y = size[1] / self.size[1]
        return replace(self, K=np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ self.K, size=size)

    def cropped(self, left: int, top: int, right: int, bottom: int) -> "Camera":
        shift = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]])
        return replace(self, K=shift @ self.K, size=(right - left, bottom - top))

    @property
    def is_pinhole(self) -> bool:
        return self.lens == "standard" and not self.distortion

    def rays(self, pixels: Float[Tensor, "*n 2"]) -> Float[Tensor, "*n 3"]:
        """Return the points at depth 1 behind some pixels."""
        inverse = torch.as_tensor(np.linalg.inv(self.K)).to(pixels)
        return self._through_lens(pixels @ inverse[:, :2].T + inverse[:, 2], undistort)

    def pixel_rays(self) -> Float[np.ndarray, "h w 3"]:
        """Return the point at depth 1 behind every pixel."""
        width, height = self.size
        (xx, xy, x0), (yx, yy, y0), _ = np.linalg.inv(self.K).tolist()
        columns = np.arange(width, dtype=np.float32)
        rows = np.arange(height, dtype=np.float32)[:, None]
        rays = np.ones((height, width, 3), np.float32)
        rays[..., 0] = xx * columns + (xy * rows + x0)
        rays[..., 1] = yx * columns + (yy * rows + y0)
        return rays if self.is_pinhole else self._through_lens(torch.from_numpy(rays), undistort).numpy()

    def project(self, points: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 2"]:
        """Return the pixels at which some points appear."""
        points = self._through_lens(points, distort)
        return points @ torch.as_tensor(self.K[:2]).to(points).T / points[..., 2:].clamp_min(1e-6)

    def _through_lens(self, points: Float[Tensor, "*n 3"], move: Callable[..., np.ndarray]) -> Float[Tensor, "*n 3"]:
        if self.is_pinhole or not points.numel():
            return points
        flat = (points[..., :2] / points[..., 2:].clamp_min(1e-6)).reshape(-1, 2).double().numpy(force=True)
        moved = torch.from_numpy(move(flat, self.lens, self.distortion).clip(-1e6, 1e6)).to(points)
        return torch.nn.functional.pad(moved, (0, 1), value=1).view_as(points)


def _check_plausible(camera: Camera) -> None:
    """Refuse a K that no camera has, and name the likely slip."""
    fx, fy = camera.K.diagonal()[:2].tolist()
    side = max(camera.size)
    if WIDEST_RAY * min(fx, fy) < side:
        raise VolpartsError(
            f"K's focal length of {min(fx, fy):g} is too short for a photo of {camera.size}: K must be in pixels. If "
            "it is normalised, multiply its first row by the width and its second by the height"
        )
    if max(fx, fy) > side / math.radians(NARROWEST_FOV):
        raise VolpartsError(
            f"K's focal length of {max(fx, fy):g} is too long for a photo of {camera.size}, which would span less "
            f"than {NARROWEST_FOV} degrees: K must be in pixels"
        )
    stretch = np.linalg.cond(camera.K[:2, :2])
    if stretch > MOST_STRETCH:
        raise VolpartsError(
            f"K's fx of {fx:g}, fy of {fy:g} and skew of {camera.K[0, 1]:g} make a pixel {stretch:.0f} times as long "
            "as it is wide: both focal lengths must be in pixels"
        )
    cx, cy = camera.K[:2, 2].tolist()
    if math.hypot((cx - camera.size[0] / 2) / fx, (cy - camera.size[1] / 2) / fy) > WIDEST_RAY:
        raise VolpartsError(f"K's principal point ({cx:g}, {cy:g}) is too far outside a photo of {camera.size}")


def _is_another_picture(whole: tuple[float, float], size: tuple[int, int]) -> bool:
    """Say whether `whole` is not this size, but could be this picture resized or turned, or one of a usual shape."""
    if min(whole) <= 0 or np.abs(np.divide(whole, size) - 1).max() < 2 * OFF_CENTRE:
        return False
    usual = np.power([1, 4 / 3, 3 / 2, 16 / 9], 1 if size[0] >= size[1] else -1)
    shapes = np.array([size[0] / size[1], size[1] / size[0], *usual])
    return bool(np.abs(np.log(whole[0] / whole[1] / shapes)).min() < 0.1)


def look_at(directions: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 3 3"]:
    """Return the smallest rotations that turn the optical axis to `directions`: virtual cameras that look that way."""
    # A half turn about the bisector swaps the two; a second one, about the optical axis, undoes the roll.
    axis, half_turn = to_device([[0.0, 0, 1], [-1, -1, 1]], directions.device).to(directions)
    bisector = axis.addcdiv(directions, directions.norm(dim=-1, keepdim=True))
    return (bisector / bisector[..., 2:])[..., :, None] * (bisector * half_turn)[..., None, :] - half_turn.diag()
