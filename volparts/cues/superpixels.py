"""The superpixels of the learned cues, whose borders the search for faces follows."""

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int
from skimage.morphology import local_minima
from skimage.segmentation import watershed
from torch import Tensor
from torch.nn import functional


def turning_of(normals: Float[Tensor, "b 3 h w"], foreground: Float[Tensor, "b h w"]) -> Float[Tensor, "b h w"]:
    """Measure how fast the foreground's normals turn. It is left at 0 on the canvas's outermost pixels."""
    normals = normals * foreground[:, None]
    down = normals[..., 2:, 1:-1] - normals[..., :-2, 1:-1]
    across = normals[..., 1:-1, 2:] - normals[..., 1:-1, :-2]
    return functional.pad(torch.sqrt((down * down).addcmul_(across, across).sum(1)) / 2, (1, 1, 1, 1))


def find_superpixels(
    edges: Float[np.ndarray, "h w"], turning: Float[np.ndarray, "h w"], foreground: Float[np.ndarray, "h w"]
) -> Int[np.ndarray, "h w"]:
    """Make a watershed of the edges. The `turning` of the normals adds ridges where a crease was too faint to see."""
    turning = np.pad(turning[1:-1, 1:-1], 1, "edge")  # a picture's outermost pixels have seen its padding
    height = np.sqrt(cv2.GaussianBlur(edges + turning / 2, (0, 0), 0.7))
    # Rounding merges the many shallow pits of a flat area into one.
    terraces = np.floor(height * 16).clip(2).astype(np.uint8)
    # Through a gap in an outline, an object's pit would run into the background's. The foreground's edge dams it.
    dam = cv2.morphologyEx((foreground > 0.5).view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    lowest = local_minima(terraces, connectivity=1) & (dam == 0)
    _, pits = cv2.connectedComponents(lowest.view(np.uint8), connectivity=4)
    # Most of the picture lies deep within a pit, and need not be flooded.
    shore = cv2.dilate((~lowest).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    return np.where(shore, watershed(height, pits, mask=shore), pits)
