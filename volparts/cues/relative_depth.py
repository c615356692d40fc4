"""A monocular network's depth, which takes the place of the depth cue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from volparts.common.errors import VolpartsError
from volparts.cues.crops import Crop, Overviews
from volparts.cues.maps import SOLID_STEP, Cues

SPREAD = 0.012  # of such a depth, in the units of the depth cue
NEAR = 1.0  # in the same units, how far from the solids' depth the cue is good enough to compare with
SHIFTED = 0.3  # how far the log of the two reliefs' ratio may stray before an inverse depth is taken to be shifted


class RelativeDepth(NamedTuple):
    values: Float[np.ndarray, "h w"]  # registered to the photo, and 0 where there is none
    inverse: bool  # they grow towards the camera, with an unknown scale and shift; else away from it, with a scale


def with_relative_depths(overviews: Overviews, depths: Sequence[RelativeDepth | None]) -> Overviews:
    if not any(depths):
        return overviews
    if not overviews.sees_depth:
        raise VolpartsError("this checkpoint's cues have no depth, so it can use only depth_kind=metres")
    host = [
        _replaced(crop, cues, depth) if depth else cues
        for crop, cues, depth in zip(overviews.crops, overviews.cues.host, depths, strict=True)
    ]
    return overviews._replace(cues=overviews.cues.revised(host, SOLID_STEP))


def _replaced(crop: Crop, cues: Cues[np.ndarray], given: RelativeDepth) -> Cues[np.ndarray]:
    left, top, right, bottom = crop.window.box
    values = cv2.resize(
        given.values[top:bottom, left:right], cues.depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
    )
    side = crop.view.camera.side_over_focal
    known = values > 0
    compared = known & (np.abs(cues.depth - np.median(cues.depth)) < NEAR)
    if not compared.any():
        return cues
    cue = np.exp(side * cues.depth[compared] * (-1 if given.inverse else 1))
    if not np.cov(cue, values[compared])[0, 1] > 0:
        other = "relative" if given.inverse else "inverse"
        raise VolpartsError(
            f"the depth does not recede where the photo does: it is another photo's, or needs depth_kind={other}"
        )
    scale = np.median(cue) / np.median(values[compared])
    shift = 0.0
    if given.inverse and abs(np.log(cue.std() / (scale * values[compared].std()))) > SHIFTED:
        scale = cue.std() / values[compared].std()
        shift = cue.mean() - scale * values[compared].mean()
    aligned = scale * values + shift
    known &= aligned > 0
    depth = np.log(np.where(known, aligned, 1)) / side * (-1 if given.inverse else 1)
    return replace(
        cues,
        depth=np.where(known, depth, cues.depth).astype(np.float32),
        log_shape_spread=np.where(
            known, cues.log_shape_spread.clip(None, np.log(SPREAD, dtype=np.float32)), cues.log_shape_spread
        ),
        log_distance_spread=np.where(known, np.log(2 * SPREAD, dtype=np.float32), cues.log_distance_spread),
    )
