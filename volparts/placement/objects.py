"""Which of a picture's parts belong to one physical thing, by the cue network's traits."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Int
from scipy.cluster.hierarchy import DisjointSet
from skimage.segmentation import watershed

from volparts.cues import HostCues
from volparts.cues.maps import COMPOUND, JOINT

FOREGROUND = 0.25  # from which a pixel may belong to a part that was not found, and so link two that were
TOUCHING = 6  # pixels
# The probability of a joint, along their border, from which two parts are joined. The network has seen no glass, so
# more is asked of a part that a depth sensor sees through.
JOINED, JOINED_GLASS = 0.85, 0.98
SEVERAL = 0.7  # the probability of being on a compound object from which a part may be joined to another


class Joint(NamedTuple):
    a: int
    b: int
    touching: bool  # else something lies between them that was not found


def find_joints(masks: Bool[np.ndarray, "n h w"], cues: HostCues, glass: Bool[np.ndarray, " n"]) -> list[Joint]:
    """Between parts with these visible areas, the surest first."""
    if len(masks) < 2:
        return []
    labels = (masks * np.arange(1, len(masks) + 1, dtype=np.int32)[:, None, None]).max(0)
    on_compound = cues.trait(COMPOUND)
    compound = np.array([on_compound[mask].mean() for mask in masks])
    # Each part takes over the unexplained foreground beside it, so that parts meet across one that was missed.
    reach = cv2.dilate(((cues.foreground > FOREGROUND) | (labels > 0)).view(np.uint8), np.ones((3, 3), np.uint8))
    apart = cv2.distanceTransform((labels == 0).view(np.uint8), cv2.DIST_L2, 3)
    grown, joint = watershed(apart, labels, mask=reach), cues.trait(JOINT)
    pairs, values, gaps = [], [], []
    for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        border = (grown[one] != grown[other]) & (grown[one] > 0) & (grown[other] > 0)
        pairs.append(np.sort([grown[one][border], grown[other][border]], 0) - 1)
        values.append(joint[one][border])
        gaps.append(apart[one][border] + apart[other][border])
    found, number = np.unique(np.concatenate(pairs, 1), axis=1, return_inverse=True)
    chances = np.bincount(number, np.concatenate(values)) / np.bincount(number)
    linked = (chances > np.where(glass[found].any(0), JOINED_GLASS, JOINED)) & (compound[found] > SEVERAL).all(0)
    touching = np.bincount(number, np.concatenate(gaps) < TOUCHING) > 0
    order = np.lexsort((-chances, ~touching))
    return [Joint(int(found[0, n]), int(found[1, n]), bool(touching[n])) for n in order if linked[n]]


def objects_of(count: int, joints: list[Joint]) -> Int[np.ndarray, " count"]:
    """For each part, the first part of its object."""
    objects = DisjointSet(range(count))
    for a, b, _ in joints:
        objects.merge(a, b)
    return np.array([min(objects.subset(part)) for part in range(count)], int)
