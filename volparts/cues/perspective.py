"""Which way is up, and the focal length, pooled from the opinions of a picture's patches."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from volparts.common.host import to_device
from volparts.cues.backbone import CELL
from volparts.cues.padding import Padding
from volparts.geometry.camera import DEFAULT_SPREAD

OVERCONFIDENCE = 1.5  # the network's errors on scenes that it has not seen, over those that it expects


class Perspective(NamedTuple):
    up: Float[np.ndarray, " 3"]  # in the camera's frame
    up_spread: float  # in radians
    ground: float  # the share of the picture's background that is ground
    zoom: float = 1.0  # the estimated focal length over that of the picture's camera
    zoom_spread: float = 0.0  # of its logarithm; 0 if it was not estimated


@torch.no_grad()
def estimate_zoom(
    log_focal: Float[Tensor, "b y x"], log_spread: Float[Tensor, "b y x"], padding: Padding, K: Float[Tensor, "b 3 3"]
) -> Float[Tensor, "b 2"]:
    """Return each picture's zoom and the spread of its logarithm. The less sure the network, the nearer it is to 1."""
    cells = to_device(padding.cells.prod(1).astype(float), K.device)
    inside = padding.inside(log_focal.shape[1])[:, 0]
    weights = (OVERCONFIDENCE * log_spread.exp()) ** -2 * inside / cells[:, None, None]
    log_zooms = log_focal + (CELL**2 * cells / K[:, 0, 0] / K[:, 1, 1]).log()[:, None, None] / 2
    precision = weights.sum((1, 2)) + DEFAULT_SPREAD**-2
    return torch.stack([((weights * log_zooms).sum((1, 2)) / precision).exp(), precision.rsqrt()], 1)


def pool_up(up: Float[np.ndarray, "3 y x"], log_spread: Float[np.ndarray, "y x"]) -> tuple[np.ndarray, float]:
    """Return the mean of the patches' up directions, and its spread in radians."""
    weights = (OVERCONFIDENCE * np.exp(log_spread)) ** -2
    total = (up * weights).sum((1, 2), dtype=float)
    return total / np.linalg.norm(total), float(weights.mean() ** -0.5)
