"""Refusing a depth image that plainly is not that of its photo."""

import cv2
import numpy as np
from jaxtyping import Bool, Float

from volparts.common.errors import VolpartsError
from volparts.placement.ground import Depth
from volparts.placement.survey import Survey

NOISY = 0.05  # of the picture's side: a usual step in depth between neighbouring pixels that no surface makes
CONTRARY = -0.4  # the correlation of a depth image with the depth cue, below which it is refused
UNRELATED = 0.15  # the same for their reliefs. A photo's own depth gives over 0.3, and another's about 0
FEATURELESS = 0.2  # the spread of a relief that shows too little to compare, as a poster's or a glass's does
AROUND = 5  # pixels: the radius of the surroundings that a relief is measured against
SHALLOW = 0.02  # of the picture's side: how far a thing stands out when its relief is near the greatest


def check_readings(survey: Survey, readings: Depth, is_whole_photo: bool) -> None:
    """Raise an error that names the likely cause, if the readings contradict the survey's cues."""
    valid = readings > 0
    solid = survey.objects > 0
    if valid.mean() < 0.05 or not solid.any() or not survey.sees_depth:
        return
    logs = np.log(np.where(valid, readings, np.nan))
    side = survey.camera.side_over_focal
    steps = np.abs(np.diff(logs, axis=1))
    if np.isfinite(steps).any() and np.nanmedian(steps) > NOISY * side:
        raise VolpartsError("the depth jumps from each pixel to the next, as noise does: is it a depth image?")
    if np.ptp(readings[valid]) == 0 and (valid & ~solid).any() and (valid & solid).any():
        raise VolpartsError("the depth is one constant, on the things in the photo and beside them")

    # The cue knows nothing of a backdrop, and little of what lies far behind the things.
    cue = np.log(survey.depth)
    near = valid & (np.abs(cue - np.median(cue[solid])) < side)
    if near.mean() > 0.05 and logs[near].std() > 0.05 * side and np.corrcoef(logs[near], cue[near])[0, 1] < CONTRARY:
        raise VolpartsError(
            "the depth comes nearer where the photo recedes: it is another photo's, or needs depth_kind=inverse"
        )

    # A window round one object, or readings on little else, may show too few edges to judge by.
    if is_whole_photo and valid.mean() > 0.5 and min(valid.shape) > 8 * AROUND:
        measured = _relief(logs / side, valid)
        seen = _relief(cue / side, valid)
        if min(measured.std(), seen.std()) > FEATURELESS and np.corrcoef(measured, seen)[0, 1] < UNRELATED:
            raise VolpartsError(
                "the things in the depth image are not where the photo shows them: "
                "it is another photo's, or is not registered to this one"
            )


def _relief(depth: Float[np.ndarray, "h w"], valid: Bool[np.ndarray, "h w"]) -> Float[np.ndarray, " n"]:
    """Say from -1 to 1 how far each valid pixel lies behind its surroundings.

    A slope, such as a floor, has no relief, except beside the frame. So that is left out.
    """
    weights = valid.astype(np.float32)
    weighted = np.where(valid, depth, 0).astype(np.float32)
    inner = np.zeros_like(valid)
    inner[2 * AROUND : -2 * AROUND, 2 * AROUND : -2 * AROUND] = True
    kept = valid & inner

    def blurred(radius: float) -> Float[np.ndarray, " n"]:
        return cv2.GaussianBlur(weighted, (0, 0), radius)[kept] / cv2.GaussianBlur(weights, (0, 0), radius)[kept]

    return np.tanh((blurred(1.5) - blurred(AROUND)) / SHALLOW)
