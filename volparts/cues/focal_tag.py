"""Checking the focal length in the EXIF of a photo that is smaller than was recorded.

If it was resized, the tag holds. If it was cropped, the focal length is longer, and only the picture can tell which.
"""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float

from volparts.cues.maps import Cues
from volparts.geometry import Camera

RESIZED_ODDS = 6.0  # before the picture is seen
DOUBT = 3.0  # spreads by which an estimate must exceed the tag, to overrule it with no other explanation
DEPTH_SPREAD = 0.15  # of the log focal length that a depth image implies, beside the depth cue
AGREEING = 0.85  # the correlation of the two, from which they imply one


def checked_tag(camera: Camera, cues: Cues[np.ndarray], depth: Float[np.ndarray, "h w"] | None) -> Camera:
    """Return the photo's own camera if its `cues` and any measured `depth` bear it out, and else a better one."""
    if camera.crop_zoom == 1 or cues.perspective is None:
        return camera
    estimates = [(np.log(cues.perspective.zoom), cues.perspective.zoom_spread)]
    if depth is not None and cues.depth is not None and (log_zoom := _log_zoom_by_depth(camera, cues, depth)):
        estimates.append((log_zoom, DEPTH_SPREAD))
    log_zooms, spreads = np.transpose(estimates)
    mean = np.average(log_zooms, weights=spreads**-2)
    spread = (spreads**-2).sum() ** -0.5
    if_resized = mean / spread
    if_cropped = (mean - np.log(camera.crop_zoom)) / spread
    if abs(if_cropped) < DOUBT and (if_resized**2 - if_cropped**2) / 2 > np.log(RESIZED_ODDS):
        return replace(camera.zoomed(camera.crop_zoom), crop_zoom=1.0)
    if if_resized > DOUBT:  # it was both cropped and resized
        return replace(camera.zoomed(float(np.exp(mean))), source="default", crop_zoom=1.0)
    return camera


def _log_zoom_by_depth(camera: Camera, cues: Cues[np.ndarray], depth: Float[np.ndarray, "h w"]) -> float | None:
    """The depth cue is the log depth times the focal length over the picture's side, so their ratio gives that."""
    readings = cv2.resize(depth, cues.depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    compared = (readings > 0) & (np.maximum(cues.solid, cues.ground) > 0.5) & (np.abs(cues.depth) < 1)
    if compared.mean() < 0.05:
        return None
    cue = cues.depth[compared]
    measured = np.log(readings[compared])
    if not measured.std() * cue.std() or np.corrcoef(cue, measured)[0, 1] < AGREEING:
        return None
    return float(np.log(camera.side_over_focal * cue.std() / measured.std()))
