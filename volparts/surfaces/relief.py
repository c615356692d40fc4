"""The features of each superpixel that come from the curvature network."""

import cv2
import numpy as np
import torch
from jaxtyping import Float

from volparts.common.devices import mixed_precision
from volparts.cues import Cues, View
from volparts.geometry import look_at
from volparts.surfaces.curvature import principal
from volparts.surfaces.features import Map
from volparts.surfaces.network import STRIDE, CurvatureNetwork
from volparts.surfaces.patches import ACROSS, Patches

RELIEF_FEATURES = 22
RADIUS = ACROSS / 2 / STRIDE  # of a patch, in pixels of the network's maps


def relief_features(network: CurvatureNetwork, view: View, cues: Cues, patches: Patches) -> Float[np.ndarray, "n 22"]:
    """Its labels and curvatures within a patch (8) and round it (8), and what its normals imply (6)."""
    opinions, normals = _predict(network, view, cues)
    height, width = normals.shape[1:]
    # Pixels on an edge say little about either side of it.
    edges = cv2.dilate(cues.edges.numpy(), np.ones((3, 3), np.uint8))
    smooth = (1 - 1.5 * cv2.resize(edges, (width, height), interpolation=cv2.INTER_AREA)).clip(0.02)
    size = 2 * width, 2 * height  # or a small patch could fall between the pixels
    patches, weight = patches.resized(size), cv2.resize(smooth, size)

    def means(*maps: Map) -> Float[np.ndarray, "maps n"]:
        total, *sums = patches.means(np.stack([weight, *(cv2.resize(picture, size) * weight for picture in maps)])).T
        return np.stack(sums) / total.clip(1e-4)

    def blurred(values: Map) -> Map:
        return cv2.GaussianBlur(values, (0, 0), RADIUS)

    columns = []
    for maps in (opinions, [blurred(opinion * smooth) / blurred(smooth) for opinion in opinions]):
        *labels, least, most = means(*maps)
        columns += [*np.log(np.add(labels, 0.01)), least, most]
    length = np.linalg.norm(normals, axis=0) + 1e-6  # it shrinks where the network is unsure
    (xy, xx), (yy, yx) = (np.gradient(slope) for slope in RADIUS * normals[:2] / length)
    columns += [
        np.tanh(curvature / scale) for curvature in principal(*means(xx, (xy + yx) / 2, yy)) for scale in (0.06, 0.3)
    ]
    return np.stack([*columns, *means(length, normals[2] / length)], 1)


@torch.no_grad()
def _predict(
    network: CurvatureNetwork, view: View, cues: Cues
) -> tuple[Float[np.ndarray, "8 h w"], Float[np.ndarray, "3 h w"]]:
    """The labels' probabilities with the two curvatures, and the normals in the camera's frame."""
    assert cues.tokens is not None
    device = network.head.weight.device
    image = torch.from_numpy(view.image).to(device).permute(2, 0, 1) / 255
    with mixed_precision(device):
        normals, curvatures, labels = (output[0].cpu() for output in network(image[None], cues.tokens.to(device)[None]))
    to_camera = look_at(view.camera.resized((normals.shape[2], normals.shape[1])).pixel_rays())
    return torch.cat([labels.softmax(0), curvatures]).numpy(), torch.einsum("hwij,jhw->ihw", to_camera, normals).numpy()
