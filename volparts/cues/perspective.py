"""Which way is up, and the focal length, pooled from the opinions of a picture's patches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from volparts.common.host import to_device
from volparts.cues.backbone import CELL
from volparts.cues.padding import Padding

DEFAULT_SPREAD = 0.6  # of the log focal length of a photo about that of the default camera
OVERCONFIDENCE = 1.5  # the network's errors on scenes that it has not seen, over those that it expects


class Perspective(NamedTuple):
    up: Float[np.ndarray, " 3"]  # in the camera's frame
    up_spread: float  # in radians
    ground: float  # the share of the picture's background that is ground
    zoom: float = 1.0  # the estimated focal length over that of the picture's camera
    zoom_spread: float = 0.0  # of its logarithm; 0 if it was not estimated

    def packed(self) -> Float[np.ndarray, " 7"]:
        return np.hstack(self)

    @classmethod
    def unpacked(cls, numbers: Sequence[float]) -> "Perspective":
        return cls(np.array(numbers[:3]), *numbers[3:])


def estimate_zoom(field: Float[Tensor, "b 6 y x"], padding: Padding, K: Float[Tensor, "b 3 3"]) -> Float[Tensor, "b 2"]:
    """And its spread. The less sure the network is, the nearer it stays to 1."""
    cells = to_device(padding.cells.prod(1).astype(float), K.device)
    weights = (OVERCONFIDENCE * field[:, 5].exp()) ** -2 * padding.inside(field.shape[2])[:, 0] / cells[:, None, None]
    logs = field[:, 4] + (CELL**2 * cells / K[:, 0, 0] / K[:, 1, 1]).log()[:, None, None] / 2
    precision = weights.sum((1, 2)) + DEFAULT_SPREAD**-2
    return torch.stack([((weights * logs).sum((1, 2)) / precision).exp(), precision.rsqrt()], 1)


def pool_up(up: Float[np.ndarray, "3 y x"], log_spread: Float[np.ndarray, "y x"]) -> tuple[np.ndarray, float]:
    """And its spread. `up` is in the camera's frame."""
    weights = (OVERCONFIDENCE * np.exp(log_spread)) ** -2
    total = (up * weights).sum((1, 2), dtype=float)
    return total / np.linalg.norm(total), float(weights.mean() ** -0.5)
