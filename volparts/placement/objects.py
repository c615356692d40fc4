"""Which of a picture's parts belong to one physical thing, by the cue network's traits and solids."""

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
JOINED = 0.85  # the probability of a joint, along their border, from which two parts are joined
SEVERAL = 0.7  # the probability of being on a compound object from which a part may be joined to another
SEVERAL_ON_ONE_SOLID = 0.4  # the same, for two parts of one solid


class Joint(NamedTuple):
    a: int
    b: int
    touching: bool  # else something lies between them that was not found


def find_joints(masks: Bool[np.ndarray, "n h w"], cues: HostCues, solids: Int[np.ndarray, " n"]) -> list[Joint]:
    """Between parts with these visible areas, the surest first. `solids` numbers the thing under each, or is 0."""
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
    # Two plain things that touch are often taken for one solid, so a part must also look like one of several.
    solids = solids * (compound > SEVERAL_ON_ONE_SOLID)
    on_one_solid = (solids[found[0]] == solids[found[1]]) & (solids[found[0]] > 0)
    linked = on_one_solid | ((chances > JOINED) & (compound[found] > SEVERAL).all(0))
    touching = np.bincount(number, np.concatenate(gaps) < TOUCHING) > 0
    order = np.lexsort((-chances, ~touching))
    joints = [Joint(int(found[0, n]), int(found[1, n]), bool(touching[n])) for n in order if linked[n]]
    # Parts of one solid belong together even where nothing that looks like a part lies between them.
    for first, second in np.argwhere(np.triu((solids[:, None] == solids) & (solids > 0), 1)).tolist():
        if len(set(objects_of(len(masks), joints)[[first, second]])) > 1:
            joints.append(Joint(first, second, touching=False))
    return joints


def objects_of(count: int, joints: list[Joint]) -> Int[np.ndarray, " count"]:
    """For each part, the first part of its object."""
    objects = DisjointSet(range(count))
    for a, b, _ in joints:
        objects.merge(a, b)
    return np.array([min(objects.subset(part)) for part in range(count)], int)
