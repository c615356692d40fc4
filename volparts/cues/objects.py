"""Cutting the mask of solid things into objects."""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import DisjointSet
from skimage.segmentation import watershed

from volparts.cues.maps import Cues
from volparts.geometry.regions import borders, renamed

SOLID = 0.4  # the probability from which a pixel counts. Thin things seldom reach a half
INTERIOR = 0.2  # the outline's probability below which a pixel is surely within one object
SMALLEST_SEED = 6  # pixels of the maps
SEPARATE = 0.22  # the mean evidence along a border from which two objects meet there; chosen on rendered scenes


def with_objects(cues: Cues[np.ndarray]) -> Cues[np.ndarray]:
    """Number the objects of cues that have solids from 1, and leave the background 0."""
    if cues.solid is None:
        return cues
    joined = np.zeros_like(cues.solid)
    if cues.joint is not None:
        joined = cv2.resize(cues.joint * cues.compound, cues.solid.shape[::-1])
    return replace(cues, objects=_find_objects(cues.solid, cues.outline, joined))


def _find_objects(
    solid: Float[np.ndarray, "h w"], outline: Float[np.ndarray, "h w"], joined: Float[np.ndarray, "h w"]
) -> Int[np.ndarray, "h w"]:
    """`joined` is the probability that parts which meet at a pixel are of one object."""
    is_solid = solid > SOLID
    interior = is_solid & (outline < INTERIOR)
    count, seeds, table, _ = cv2.connectedComponentsWithStats(interior.view(np.uint8), connectivity=4)
    seeds = renamed(seeds, np.arange(count) * (table[:, cv2.CC_STAT_AREA] >= SMALLEST_SEED))
    shore = cv2.dilate((seeds == 0).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    pieces = np.where(shore, watershed(outline, seeds, connectivity=2, mask=shore & is_solid), seeds)
    # A thing that is thin all over has no interior to grow from.
    thin_count, thin = cv2.connectedComponents((is_solid & (pieces == 0)).view(np.uint8))
    pieces = np.where(thin > 0, thin + count - 1, pieces)

    # A stem is all outline, but it is the outline against the background, which parts no two objects.
    beside_background = (3 * (1 - cv2.blur(solid, (3, 3)))).clip(0, 1)
    pairs, lengths, strengths = borders(pieces, outline * (1 - beside_background) * (1 - joined))
    objects = DisjointSet(range(count + thin_count - 1))
    for first, second in pairs[(pairs[:, 0] > 0) & (strengths < SEPARATE * lengths)].tolist():
        objects.merge(first, second)
    return renamed(pieces, np.unique([objects[piece] for piece in objects], return_inverse=True)[1])
