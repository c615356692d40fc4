"""Choosing the windows of closer crops, for objects that are small in the first crop of a photo."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image
from scipy import ndimage
from skimage.segmentation import expand_labels

from volparts.cues.maps import Cues
from volparts.cues.views import Picture, View, working_view
from volparts.geometry import Camera
from volparts.geometry.regions import AREA, FIRST_PIXEL, LAST_PIXEL, region_table, renamed

PART_SIDE = 100.0  # pixels: the cue network does best on parts with the area of a square of this side
LONGEST = 300.0  # pixels: a longer object than it has learned from is cut into too many parts
TINY_SIDE = 30.0
MOST_WINDOWS = 16  # for tiny objects or for a crowd, in one photo
CROWD = 16  # regions, beyond which they are shared out among several crops
WORTHWHILE = 1.3  # a smaller zoom does not repay a second pass
SPECK = 8  # pixels
FAINT = 0.04
FAINT_SIDE = 16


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


class Frame(NamedTuple):
    """The zoom for some objects, and the corners of a box round them."""

    zoom: float
    low: Float[np.ndarray, " 2"]
    high: Float[np.ndarray, " 2"]


class Plan(NamedTuple):
    window: Window | None  # None where the first crop will do
    own_area: Bool[np.ndarray, "h w"] | None  # over the whole photo. Windows overlap, so each keeps only its own parts
    overcrowded: bool = False


def object_regions(cues: Cues[np.ndarray], least: float = 0.25) -> Int[np.ndarray, "h w"]:
    """Guess the objects roughly: cut the foreground at boundaries, and number the pieces from 1."""
    inside = cues.boundary < 0.5
    if cues.joint is not None:  # a compound object stays whole
        inside |= np.minimum(cues.enlarged(cues.compound), cues.enlarged(cues.joint)) > 0.5
    inside &= cues.foreground > least
    count, numbers = cv2.connectedComponents(inside.view(np.uint8), connectivity=4)
    return renamed(numbers, np.arange(count) * (region_table(numbers, count)[:, AREA] >= SPECK))


def faint_objects(cues: Cues[np.ndarray]) -> Int[np.ndarray, "h w"]:
    """Find objects of a few pixels, of which only the middle shows as foreground, and that faintly."""
    objects = object_regions(cues, FAINT)
    specks = np.bincount(objects.ravel())[objects] < FAINT_SIDE**2
    return np.where(objects > 0, objects, expand_labels(objects * specks, FAINT_SIDE / 4))


def plan_crops(objects: Int[np.ndarray, "h w"], view: View, camera: Camera, side: int, largest_side: int) -> list[Plan]:
    """Make one window for all the numbered `objects` of a view, and more for isolated ones that it would leave tiny."""
    table = region_table(objects, objects.max() + 1)
    if not len(numbers := np.flatnonzero(table[1:, AREA]) + 1):
        return [Plan(None, None)]

    def frame(chosen: Int[np.ndarray, " m"]) -> Frame:
        return _frame(table[chosen], view, largest_side)

    def window(framed: Frame) -> Window | None:
        return _closer_window(framed, view, camera, side, largest_side)

    if len(groups := _crowds(table, numbers)) > 1:
        overcrowded = max(map(len, groups)) > CROWD
        nearest = objects[
            tuple(ndimage.distance_transform_edt(objects == 0, return_distances=False, return_indices=True))
        ]
        return [Plan(window(frame(group)), np.isin(nearest, group), overcrowded) for group in groups]
    common = frame(numbers)
    common_zoom = max(common.zoom, 1)
    if table[numbers, AREA].min() ** 0.5 * common_zoom >= TINY_SIDE:
        return [Plan(window(common), None)]
    _, clusters = cv2.connectedComponents(cv2.dilate((objects > 0).view(np.uint8), np.ones((9, 9))), connectivity=4)
    cluster_of = np.zeros(len(table), int)
    cluster_of[objects[objects > 0]] = clusters[objects > 0]
    sizes = {cluster: _typical_side(table[cluster_of == cluster]) for cluster in np.unique(cluster_of[numbers])}
    tiny = [cluster for cluster in sorted(sizes, key=lambda c: -sizes[c]) if sizes[cluster] * common_zoom < TINY_SIDE]
    if not tiny:
        return [Plan(window(common), None)]
    nearest = ndimage.distance_transform_edt(clusters == 0, return_distances=False, return_indices=True)
    groups = [np.setdiff1d([*sizes], tiny[:MOST_WINDOWS]), *np.c_[tiny[:MOST_WINDOWS]]]
    return [
        Plan(
            window(frame(np.flatnonzero(np.isin(cluster_of, group)))),
            np.isin(clusters[tuple(nearest)], group),
            overcrowded=len(tiny) > 2 and max(sizes.values()) < FAINT_SIDE,
        )
        for group in groups
        if len(group)
    ]


def plan_overview(
    cues: Cues[np.ndarray], view: View, camera: Camera, side: int, planned: list[Window]
) -> Window | None:
    """Make a window round all solids of a whole view, or None if that view will do. One already `planned` saves a pass.

    The depth cue has learned from pictures of about `side`, so a larger window is not used.
    """
    if cues.objects is None or not cues.objects.any():
        return None
    table = region_table(cues.objects, cues.objects.max() + 1)[1:]
    table = table[table[:, AREA] >= 0.02 * table[:, AREA].max()]
    low = 2 * table[:, FIRST_PIXEL].min(0)
    high = 2 * table[:, LAST_PIXEL].max(0) + 2
    to_photo = np.divide(camera.size, view.camera.size)
    for window in planned:
        holds_all = (window.box[:2] <= low * to_photo).all() and (window.box[2:] >= high * to_photo).all()
        if holds_all and window.side <= WORTHWHILE * side:
            return window
    margin = 4 + 0.12 * (high - low).max()
    low = np.maximum(low - margin, 0)
    high = np.minimum(high + margin, view.camera.size)
    zoom = min(side / np.sqrt((high - low).prod()), LONGEST / (high - low).max())
    return _closer_window(Frame(zoom, low, high), view, camera, side, side)


def _crowds(table: Int[np.ndarray, "n 5"], numbers: Int[np.ndarray, " m"]) -> list[Int[np.ndarray, " k"]]:
    """Halve a crowd of regions again and again, until one search can find the faces of each group."""
    counts = table[:, AREA] > 0.2 * _typical_side(table[numbers]) ** 2
    if counts[numbers].sum() <= CROWD:
        return [numbers]
    centres = (table[:, FIRST_PIXEL] + table[:, LAST_PIXEL]) / 2
    groups = [numbers]
    while len(groups) < MOST_WINDOWS and counts[groups[-1]].sum() > CROWD // 2:
        largest = groups.pop()
        counted = centres[largest[counts[largest]]]
        axis = np.ptp(counted, axis=0).argmax()
        in_order = largest[centres[largest, axis].argsort(stable=True)]
        half = np.searchsorted(counts[in_order].cumsum(), len(counted) / 2, "right")
        groups = sorted([*groups, in_order[:half], in_order[half:]], key=lambda group: counts[group].sum())
    return groups


def _typical_side(objects: Int[np.ndarray, "n 5"]) -> float:
    sides = np.sort(np.sqrt(objects[:, AREA]))
    return float(sides[np.searchsorted(sides.cumsum(), 0.4 * sides.sum())])


def _frame(objects: Int[np.ndarray, "n 5"], view: View, largest_side: int) -> Frame:
    """Frame the objects in some rows of a region table."""
    typical = _typical_side(objects)
    firsts = objects[:, FIRST_PIXEL]
    ends = objects[:, LAST_PIXEL] + 1
    margin = 4 + 0.3 * typical
    low = np.maximum(firsts.min(0) - margin, 0)
    high = np.minimum(ends.max(0) + margin, view.camera.size)
    zooms = PART_SIDE / typical, LONGEST / (ends - firsts).max(), largest_side / np.sqrt((high - low).prod())
    return Frame(min(zooms), low, high)


def _closer_window(frame: Frame, view: View, camera: Camera, side: int, largest_side: int) -> Window | None:
    zoom, low, high = frame
    if zoom < WORTHWHILE:
        return None
    # Spend any room that is left on context.
    spare = np.maximum(side / zoom - (high - low), 0) / 2
    low = np.maximum(low - spare, 0)
    high = np.minimum(high + spare, view.camera.size)
    to_photo = np.divide(camera.size, view.camera.size)
    left, top = np.floor(low * to_photo)
    right, bottom = np.ceil(high * to_photo).clip(None, camera.size)
    if min(right - left, bottom - top) < 2:
        return None
    return Window(
        (int(left), int(top), int(right), int(bottom)), min(zoom * np.sqrt((high - low).prod()), largest_side)
    )
