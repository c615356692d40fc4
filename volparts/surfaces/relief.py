"""The features of each superpixel that come from the curvature network."""

import cv2
import numpy as np
import torch
from jaxtyping import Float

from volparts.cues import Cues, View
from volparts.devices import mixed_precision
from volparts.geometry import facing
from volparts.surfaces.curvature import principal
from volparts.surfaces.network import STRIDE, CurvatureNetwork
from volparts.surfaces.patches import ACROSS, Patches

RELIEF_FEATURES = 22


@torch.no_grad()
def relief_features(network: CurvatureNetwork, view: View, cues: Cues, patches: Patches) -> Float[np.ndarray, "n 22"]:
    """Its labels and curvatures within a patch (8) and round it (8), and what its normals imply (6)."""
    assert cues.tokens is not None
    device, radius = network.head.weight.device, ACROSS / 2 / STRIDE
    with mixed_precision(device):
        found = network(
            torch.from_numpy(view.image).to(device).permute(2, 0, 1)[None] / 255, cues.tokens.to(device)[None]
        )
    height, width = found.normals.shape[2:]
    to_camera = facing(view.camera.resized((width, height)).pixel_rays())
    normals = torch.einsum("hwij,jhw->ihw", to_camera, found.normals[0].cpu()).numpy()
    length = np.linalg.norm(normals, axis=0) + 1e-6
    (xy, xx), (yy, yx) = (np.gradient(own) for own in radius * normals[:2] / length)
    opinions = torch.cat([found.labels[0].softmax(0), found.curvatures[0]]).cpu().numpy()

    # Pixels on an edge say little about either side of it.
    edges = cv2.dilate(cues.edges.numpy(), np.ones((3, 3), np.uint8))
    smooth = (1 - 1.5 * cv2.resize(edges, (width, height), interpolation=cv2.INTER_AREA)).clip(0.02)
    around = [
        cv2.GaussianBlur(own * smooth, (0, 0), radius) / cv2.GaussianBlur(smooth, (0, 0), radius) for own in opinions
    ]
    maps = [smooth, *opinions, *around, xx, (xy + yx) / 2, yy, length, normals[2] / length]
    size = 2 * width, 2 * height  # or a small patch could fall between the pixels
    weight, *doubled = (cv2.resize(own, size) for own in maps)
    sums = patches.resized(size).means(np.stack([np.ones_like(weight), *doubled]) * weight).T
    labels, curvatures, labels_around, curvatures_around, turning, trust = np.split(
        sums[1:] / sums[0].clip(1e-4), [6, 8, 14, 16, 19]
    )
    implied = [np.tanh(value / scale) for value in principal(*turning) for scale in (0.06, 0.3)]
    return np.stack(
        [*np.log(labels + 0.01), *curvatures, *np.log(labels_around + 0.01), *curvatures_around, *implied, *trust], 1
    )
