"""The features of each superpixel that come from the cues' own opinion of its curvature."""

import cv2
import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from volparts.cues import Cues
from volparts.cues.maps import TRAIT_STEP
from volparts.surfaces.curvature import principal
from volparts.surfaces.features import Map
from volparts.surfaces.patches import ACROSS, Patches

RELIEF_FEATURES = 22
RADIUS = ACROSS / 2 / TRAIT_STEP  # of a patch, in pixels of the curvatures' maps


def relief_features(cues: Cues[np.ndarray], patches: Patches) -> Float[np.ndarray, "n 22"]:
    """Return the labels and curvatures within each patch (8) and round it (8), and what the normals imply (6)."""
    opinions = np.dstack([softmax(cues.surface_labels, 2), cues.curvatures]).transpose(2, 0, 1)
    height, width = opinions.shape[1:]
    normals = cv2.resize(cues.surface_normals, (width, height), interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
    # Pixels on an edge say little about either side of it.
    edges = cv2.dilate(cues.edges(), np.ones((3, 3), np.uint8))
    smooth = (1 - 1.5 * cv2.resize(edges, (width, height), interpolation=cv2.INTER_AREA)).clip(0.02)
    size = 2 * width, 2 * height  # or a small patch could fall between the pixels
    patches = patches.resized(size)
    weight = cv2.resize(smooth, size)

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
