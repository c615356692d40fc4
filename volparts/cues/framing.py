"""Where to look again. The cue network needs parts of a certain size in its picture, so small ones are zoomed in on."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from PIL import Image

from volparts.cues.maps import Cues, View, working_view
from volparts.geometry import Camera

PART_SIDE = 100.0  # pixels: the side of a square with the area that a part should have
WORTHWHILE = 1.3  # a smaller zoom does not repay a second pass
SPECK = 12  # pixels


class Window(NamedTuple):
    box: tuple[int, int, int, int]  # left, top, right, bottom, in the photo
    side: float

    def view(self, photo: Image.Image, camera: Camera) -> View:
        return working_view(photo.crop(self.box), camera.cropped(*self.box), self.side)


def object_regions(cues: Cues) -> np.ndarray:
    """The foreground, cut at boundaries and numbered from 1. A rough count of the objects, before any face is sought."""
    inside = ((cues.foreground > 0.4) & (cues.boundary < 0.4)).numpy()
    _, numbers, statistics, _ = cv2.connectedComponentsWithStats(inside.view(np.uint8), connectivity=4)
    return numbers * (statistics[:, cv2.CC_STAT_AREA] >= SPECK)[numbers]


def closer_window(objects: np.ndarray, view: View, camera: Camera, side: int, largest_side: int) -> Window | None:
    """A window round the numbered `objects` of a view, if looking through it would enlarge them enough."""
    areas = np.bincount(objects.ravel())[1:]
    if not areas.any():
        return None
    sides = np.sqrt(areas[areas > 0])
    typical = float(np.quantile(sides, 0.4, weights=sides, method="inverted_cdf"))
    low, high = _extent(objects > 0, margin=4 + 0.3 * typical)
    zoom = min(PART_SIDE / typical, largest_side / np.sqrt((high - low).prod()))
    if zoom < WORTHWHILE:
        return None
    # Spend any room that is left on context.
    spare = np.maximum(side / zoom - (high - low), 0) / 2
    low, high = np.maximum(low - spare, 0), np.minimum(high + spare, view.camera.size)
    corners = torch.tensor([[x, y] for x in (low[0], high[0]) for y in (low[1], high[1])]) - 0.5
    seen = camera.project_through_lens(view.camera.rays(corners).numpy()) + 0.5
    (left, top), (right, bottom) = np.floor(seen.min(0)).clip(0), np.ceil(seen.max(0)).clip(None, camera.size)
    if min(right - left, bottom - top) < 2:
        return None
    return Window(
        (int(left), int(top), int(right), int(bottom)), min(zoom * np.sqrt((high - low).prod()), largest_side)
    )


def _extent(mask: Bool[np.ndarray, "h w"], margin: float) -> tuple[Float[np.ndarray, " 2"], Float[np.ndarray, " 2"]]:
    pixels = np.argwhere(mask)[:, ::-1]
    return np.maximum(pixels.min(0) - margin, 0), np.minimum(pixels.max(0) + 1 + margin, mask.shape[::-1])
