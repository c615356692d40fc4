"""The true curvatures of a rendered picture, and the loss that teaches them."""

import cv2
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from volparts.cues.decoder import Outputs
from volparts.cues.maps import TRAIT_STEP
from volparts.geometry import Camera
from volparts.surfaces.curvature import FLAT, NAMES, STRONG, label_of
from volparts.surfaces.patches import ACROSS

SHARP = 0.45  # a turn of the normal between neighbouring pixels that is an edge, not a curve
# Floors and walls fill most pictures, and hollows are rare.
WEIGHTS = {"flat": 0.25, "peak": 1.0, "pit": 1.5, "ridge": 1.0, "valley": 1.5, "saddle": 1.5}


def curvature_loss(found: Outputs, truth: Float[Tensor, "b 2 h w"]) -> Float[Tensor, ""]:
    """The `truth` holds the least and the most curvature, and is NaN where there is none."""
    smooth = truth[:, 0].isfinite()
    truth = truth.nan_to_num()
    least, most = truth.cpu().numpy().swapaxes(0, 1)
    labels = torch.from_numpy(label_of(least, most, FLAT)).to(truth.device)
    weights = truth.new_tensor([WEIGHTS[name] for name in NAMES])[labels] * smooth
    errors = (found["curvatures"] - (truth / STRONG).tanh()).square().sum(1)
    errors = errors + 0.5 * functional.cross_entropy(found["surface_labels"], labels, reduction="none")
    return (errors * weights).sum() / weights.sum().clamp_min(1)


def true_curvatures(
    depth: Float[np.ndarray, "h w"], normals: Float[np.ndarray, "h w 3"], camera: Camera
) -> Float[np.ndarray, "2 h/4 w/4"]:
    """Return the least and the most curvature, times the radius of a patch there, as in the labels' rule.

    NaN on edges and backdrop.
    """
    points = camera.pixel_rays() * depth[..., None]
    (down, across), (turn_down, turn_across) = (np.gradient(maps, axis=(0, 1)) for maps in (points, normals))

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("...i,...i", a, b)

    e = dot(across, across)
    f = dot(across, down)
    g = dot(down, down)
    twist = (dot(turn_across, down) + dot(turn_down, across)) / 2
    bend_across = dot(turn_across, across)
    bend_down = dot(turn_down, down)
    area = e * g - f * f + 1e-20
    radius = ACROSS / 2 * np.sqrt((e + g) / 2)
    mean = radius * (bend_across * g - 2 * twist * f + bend_down * e) / (2 * area)
    spread = np.sqrt((mean**2 - radius**2 * (bend_across * bend_down - twist**2) / area).clip(0))

    steps = dot(across, normals) ** 2 + dot(down, normals) ** 2 > 0.1 * (e + g)
    sharp = dot(turn_across, turn_across) + dot(turn_down, turn_down) > (SHARP / 2) ** 2
    smooth = ((depth > 0) & ~steps & ~sharp).astype(np.float32)
    size = camera.size[0] // TRAIT_STEP, camera.size[1] // TRAIT_STEP
    sums = [np.where(smooth, curvature.clip(-1.5, 1.5), 0) for curvature in (mean - spread, mean + spread)]
    least, most, share = (cv2.resize(maps, size, interpolation=cv2.INTER_AREA) for maps in (*sums, smooth))
    return np.where(share > 0.6, np.stack([least, most]) / share.clip(0.1), np.nan)
