"""Stand-ins for the solids of a front end that sees none: its foreground, at a depth that says nothing."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float

from volparts.cues.batch import CueBatch
from volparts.cues.maps import SOLID_STEP, Cues
from volparts.cues.objects import with_objects
from volparts.cues.perspective import Perspective

SHOWN = 0.15  # the share of a photo's background from which it shows a ground


def with_flat_solids(cues: CueBatch, perspectives: Sequence[Perspective | None]) -> CueBatch:
    """Add the stand-ins. `perspectives` are those of the pictures' whole photos."""
    return cues.revised([*map(_with_flat_solids, cues.host, perspectives)], SOLID_STEP)


def _with_flat_solids(cues: Cues[np.ndarray], perspective: Perspective | None) -> Cues[np.ndarray]:
    def shrunk(values: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h/2 w/2"]:
        return cv2.resize(values, None, None, 1 / SOLID_STEP, 1 / SOLID_STEP, cv2.INTER_AREA)

    solid = shrunk(cues.foreground)
    zeros = np.zeros_like(solid)
    shows_ground = perspective is not None and perspective.ground >= SHOWN
    flat = replace(
        cues,
        solid=solid,
        # Without traits, nothing tells the border of two things from that of two parts, so what touches is one thing.
        outline=zeros if cues.joint is None else shrunk(cues.boundary),
        ground=shrunk(cues.enlarged(cues.coarse_ground)) if shows_ground else zeros,
        wall=zeros,
        depth=zeros,
        log_shape_spread=zeros + 2.5,
        log_distance_spread=zeros + 1,
        log_thickness=zeros - 2,
        log_thickness_spread=zeros + 2.5,
    )
    return with_objects(flat)
