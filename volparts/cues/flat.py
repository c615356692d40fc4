"""Stand-ins for the solids of a front end that sees none: its foreground, at a depth that says nothing."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float

from volparts.cues.maps import GROUND, CueBatch, HostCues
from volparts.cues.perspective import Perspective
from volparts.cues.solids import SolidMaps
from volparts.geometry.maps import Maps

SHOWN = 0.15  # the share of a photo's background from which it shows a ground


def with_flat_solids(cues: CueBatch, perspectives: Sequence[Perspective | None]) -> CueBatch:
    """`perspectives` are those of the pictures' whole photos."""
    channels = [*map(_flat_solids, cues.host, perspectives)]
    host = [*map(HostCues.with_solids, cues.host, channels)]
    return replace(cues, host=host, solids=Maps.of([maps.transpose(1, 2, 0) for maps in channels], cues.device))


def _flat_solids(cues: HostCues, perspective: Perspective | None) -> Float[np.ndarray, "9 h/2 w/2"]:
    def halved(values: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h/2 w/2"]:
        return cv2.resize(values, None, None, 0.5, 0.5, cv2.INTER_AREA)

    solid = halved(cues.foreground)
    zeros = np.zeros_like(solid)
    shows_ground = perspective is not None and perspective.ground >= SHOWN
    maps = SolidMaps(
        solid=solid,
        # Without traits, nothing tells the border of two things from that of two parts, so what touches is one thing.
        outline=zeros if cues.traits is None else halved(cues.boundary),
        ground=halved(cues.trait(GROUND)) if shows_ground else zeros,
        wall=zeros,
        depth=zeros,
        log_shape_spread=zeros + 2.5,
        log_distance_spread=zeros + 1,
        log_thickness=zeros - 2,
        log_thickness_spread=zeros + 2.5,
    )
    return np.stack(maps)
