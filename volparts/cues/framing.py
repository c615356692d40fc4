"""Choosing the windows of closer crops, for objects that are small in the first crop of a photo."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image
from scipy import ndimage
from skimage.segmentation import expand_labels

from volparts.cues.maps import COMPOUND, JOINT, HostCues, Picture, View, working_view
from volparts.geometry import Camera

PART_SIDE = 100.0  # pixels: the cue network does best on parts with the area of a square of this side
LONGEST = 300.0  # pixels: a longer object than it has learned from is cut into too many parts
TINY_SIDE = 30.0
MOST_WINDOWS = 8  # for tiny objects, in one photo
WORTHWHILE = 1.3  # a smaller zoom does not repay a second pass
SPECK = 8  # pixels
FAINT, FAINT_SIDE = 0.04, 16


class Window(NamedTuple):
    box: tuple[int, int, int, int]  # left, top, right, bottom, in the photo
    side: float

    @classmethod
    def whole(cls, camera: Camera, side: float) -> "Window":
        return cls((0, 0, *camera.size), side)

    def view(self, photo: Picture, camera: Camera) -> View:
        left, top, right, bottom = self.box
        if self.box != (0, 0, *camera.size):
            photo = photo.crop(self.box) if isinstance(photo, Image.Image) else photo[top:bottom, left:right]
        return working_view(photo, camera.cropped(*self.box), self.side)


class Plan(NamedTuple):
    window: Window | None  # None where the first crop will do
    territory: Bool[np.ndarray, "h w"] | None  # over the whole photo. Windows overlap, so each keeps only its own parts


def object_regions(cues: HostCues, least: float = 0.25) -> Int[np.ndarray, "h w"]:
    """The foreground, cut at boundaries and numbered from 1. A rough guess at the objects."""
    inside = cues.boundary < 0.5
    if cues.traits is not None:  # a compound object stays whole
        inside |= np.minimum(cues.trait(COMPOUND), cues.trait(JOINT)) > 0.5
    inside &= cues.foreground > least
    _, numbers, statistics, _ = cv2.connectedComponentsWithStats(inside.view(np.uint8), connectivity=4)
    return numbers * (statistics[:, cv2.CC_STAT_AREA] >= SPECK).take(np.asarray(numbers, int))


def faint_objects(cues: HostCues) -> Int[np.ndarray, "h w"]:
    """For objects of a few pixels, of which only the middle shows as foreground, and that faintly."""
    objects = object_regions(cues, FAINT)
    specks = np.bincount(objects.ravel())[objects] < FAINT_SIDE**2
    return np.where(objects > 0, objects, expand_labels(objects * specks, FAINT_SIDE / 4))


def plan_crops(
    objects: Int[np.ndarray, "h w"], view: View, camera: Camera, side: int, largest_side: int, longest: float
) -> list[Plan]:
    """One window for all the numbered `objects` of a view, and more for isolated ones that it would leave tiny.

    No window makes an object longer than `longest`.
    """
    if not objects.any():
        return [Plan(None, None)]
    count, clusters = cv2.connectedComponents(cv2.dilate((objects > 0).view(np.uint8), np.ones((9, 9))), connectivity=4)
    common_zoom = max(_frame(objects, largest_side, longest)[0], 1)
    sizes = {cluster: _typical_side(objects * (clusters == cluster)) for cluster in range(1, count)}
    tiny = [cluster for cluster in sorted(sizes, key=lambda c: -sizes[c]) if sizes[cluster] * common_zoom < TINY_SIDE]
    if not tiny:
        return [Plan(_closer_window(objects, view, camera, side, largest_side, longest), None)]
    nearest = clusters[
        tuple(ndimage.distance_transform_edt(clusters == 0, return_distances=False, return_indices=True))
    ]
    territories = [nearest == cluster for cluster in tiny[:MOST_WINDOWS]]
    rest = ~np.isin(nearest, tiny[:MOST_WINDOWS])
    return [
        Plan(_closer_window(objects * territory, view, camera, side, largest_side, longest), territory)
        for territory in [rest, *territories]
        if territory.any()
    ]


def _typical_side(objects: Int[np.ndarray, "h w"]) -> float:
    sides = np.sqrt(np.unique(objects[objects > 0], return_counts=True)[1])
    return float(np.quantile(sides, 0.4, weights=sides, method="inverted_cdf"))


def _frame(
    objects: Int[np.ndarray, "h w"], largest_side: int, longest: float
) -> tuple[float, Float[np.ndarray, " 2"], Float[np.ndarray, " 2"]]:
    """The zoom for some objects, and the corners of a box round them."""
    typical, pixels = _typical_side(objects), np.argwhere(objects)[:, ::-1]
    margin = 4 + 0.3 * typical
    low, high = np.maximum(pixels.min(0) - margin, 0), np.minimum(pixels.max(0) + 1 + margin, objects.shape[::-1])
    length = max(span.stop - span.start for box in ndimage.find_objects(objects) for span in box or ())
    return min(PART_SIDE / typical, longest / length, largest_side / np.sqrt((high - low).prod())), low, high


def _closer_window(
    objects: Int[np.ndarray, "h w"], view: View, camera: Camera, side: int, largest_side: int, longest: float
) -> Window | None:
    zoom, low, high = _frame(objects, largest_side, longest)
    if zoom < WORTHWHILE:
        return None
    # Spend any room that is left on context.
    spare = np.maximum(side / zoom - (high - low), 0) / 2
    low, high = np.maximum(low - spare, 0), np.minimum(high + spare, view.camera.size)
    to_photo = np.divide(camera.size, view.camera.size)
    (left, top), (right, bottom) = np.floor(low * to_photo), np.ceil(high * to_photo).clip(None, camera.size)
    if min(right - left, bottom - top) < 2:
        return None
    return Window(
        (int(left), int(top), int(right), int(bottom)), min(zoom * np.sqrt((high - low).prod()), largest_side)
    )
