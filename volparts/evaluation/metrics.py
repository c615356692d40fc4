"""Overlap of solids, and precision against recall."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.geometry import Camera, Solids
from volparts.vocabulary import Volume

SAME_BOX = 0.5  # a part is right if its volume is, and its projected box has this IoU with the true one


def projected_box(volume: Volume, solid: Solids, camera: Camera) -> Float[Tensor, "2 2"]:
    """The lowest and highest corner, within the picture."""
    pixels = camera.project(solid.place(volume.mesh.vertices)).clamp(torch.zeros(2), torch.tensor(camera.size))
    return torch.stack([pixels.amin(0), pixels.amax(0)])


def box_iou(a: Float[Tensor, "2 2"], b: Float[Tensor, "2 2"]) -> float:
    shared = (torch.minimum(a[1], b[1]) - torch.maximum(a[0], b[0])).clamp_min(0).prod()
    return float(shared / ((a[1] - a[0]).prod() + (b[1] - b[0]).prod() - shared).clamp_min(1e-9))


def volume_iou(found_volume: Volume, found: Solids, true_volume: Volume, true: Solids) -> float:
    """3-D IoU, after scaling `found` about the camera to the true distance, which one photo cannot give."""
    scale = true.translation.norm() / found.translation.norm()
    found = found._replace(size=found.size * scale, translation=found.translation * scale)
    extremes = torch.cat([found.place(found_volume.mesh.vertices), true.place(true_volume.mesh.vertices)])
    points = torch.lerp(extremes.amin(0), extremes.amax(0), torch.quasirandom.SobolEngine(3).draw(2**15))
    a, b = found_volume.gauge(found.unplace(points)) <= 1, true_volume.gauge(true.unplace(points)) <= 1
    return float((a & b).sum() / (a | b).sum().clamp_min(1))


def precision_at_recall(
    scores: Float[np.ndarray, " n"], right: Bool[np.ndarray, " n"], total: int, recalls: Float[np.ndarray, " r"]
) -> Float[np.ndarray, " r"]:
    """The best precision of any threshold that reaches each recall, or NaN where none does."""
    hits = right[np.argsort(-scores, kind="stable")].cumsum()
    precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return np.append(precision, np.nan)[np.searchsorted(hits / total, recalls)]
