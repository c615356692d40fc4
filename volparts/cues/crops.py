"""Multi-scale crops of a batch of photos, with their cues: a first crop of each, then closer ones of small objects."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from torch import Tensor

from volparts.common.host import in_threads
from volparts.config import Settings
from volparts.cues.batch import CueBatch, FrontEnd
from volparts.cues.flat import with_flat_solids
from volparts.cues.focal_tag import checked_tag
from volparts.cues.framing import Plan, Window, faint_objects, object_regions, plan_crops, plan_overview
from volparts.cues.maps import Cues
from volparts.cues.perspective import Perspective
from volparts.cues.prompts import CropPrompt, Prompt, window_round
from volparts.cues.views import Picture, View
from volparts.geometry import Cameras

SPARSE = 0.05  # the share of a photo below which its objects are taken to be far away


class Crop(NamedTuple):
    photo: int  # its number in the batch
    window: Window
    view: View
    prompt: CropPrompt | None = None
    own_area: Bool[np.ndarray, "h w"] | None = None
    perspective: Perspective | None = None  # of the whole photo
    overcrowded: bool = False  # its photo holds more things than can all be found

    def to_photo(self, pixels: np.ndarray) -> np.ndarray:
        """Carry points from this crop's pixels to the photo's, both as x + iy."""
        left, top, right, bottom = self.window.box
        x = (right - left) / self.view.camera.size[0]
        y = (bottom - top) / self.view.camera.size[1]
        return (pixels.real + 0.5) * x + left - 0.5 + 1j * ((pixels.imag + 0.5) * y + top - 0.5)

    def from_photo(self, pixels: np.ndarray) -> np.ndarray:
        """Undo `to_photo`."""
        left, top, right, bottom = self.window.box
        x = self.view.camera.size[0] / (right - left)
        y = self.view.camera.size[1] / (bottom - top)
        return (pixels.real + 0.5 - left) * x - 0.5 + 1j * ((pixels.imag + 0.5 - top) * y - 0.5)

    def keeps(self, pixel: complex, photo_size: tuple[int, int]) -> bool:
        """Say whether a part at one of its pixels is this crop's to report, and not another's."""
        if self.own_area is None or self.prompt:
            return True
        point = self.to_photo(np.array(pixel))
        size = np.array(self.own_area.shape[::-1])
        x, y = (np.array([point.real, point.imag]) / photo_size * size).clip(0, size - 1).astype(int)
        return bool(self.own_area[y, x])


class Overviews(NamedTuple):
    """For each photo, the one crop from which its solids are read. A depth holds only within the picture it is of."""

    crops: list[Crop]
    cues: CueBatch
    sees_depth: bool  # else the front end gives no solids, and these are flat stand-ins

    @classmethod
    def of(cls, crops: list[Crop], cues: CueBatch) -> "Overviews":
        if "depth" in cues.names:
            return cls(crops, cues, sees_depth=True)
        return cls(crops, with_flat_solids(cues, [crop.perspective for crop in crops]), sees_depth=False)

    def area_of(self, mask: Bool[np.ndarray, "h w"], crop: Crop) -> Bool[np.ndarray, "y x"]:
        """Carry an area of a crop over to the solids' maps of its photo. It keeps at least one pixel."""
        overview = self.crops[crop.photo]
        origin, diagonal = (overview.from_photo(crop.to_photo(np.array([0, 1 + 1j]))) - 0.5 - 0.5j) / 2
        step = diagonal - origin
        matrix = np.array([[step.real, 0, origin.real], [0, step.imag, origin.imag]])
        size = np.floor_divide(overview.view.camera.size, 2)
        area = cv2.warpAffine(mask.view(np.uint8), matrix, size.tolist(), flags=cv2.INTER_NEAREST).view(bool)
        if not area.any():
            x, y = (matrix @ [*np.argwhere(mask).mean(0)[::-1], 1]).round().clip(0, size - 1).astype(int)
            area[y, x] = True
        return area

    def prompt_of(self, prompt: Prompt, photo: int) -> CropPrompt:
        """Carry a prompt over to the solids' maps of its photo."""
        overview = self.crops[photo]
        seen = prompt.in_crop(overview.window, overview.view.camera.size)
        return seen._replace(mask=self.area_of(seen.mask, overview))


class Looks(NamedTuple):
    """All that the front end has made of a batch of photos."""

    crops: list[Crop]  # in which named parts are sought, photo by photo
    cues: CueBatch
    cameras: Cameras  # of the photos, with guesses estimated
    overviews: Overviews


def cameras_of(crops: Sequence[Crop], cameras: Cameras) -> Cameras:
    """Derive the crops' cameras from those of their photos."""
    return cameras.cropped([crop.photo for crop in crops], [crop.view.camera for crop in crops])


class Viewer:
    """Passes windows on a batch of photos through the front end, each only once."""

    def __init__(self, photos: Sequence[Picture], cameras: Cameras, front_end: FrontEnd) -> None:
        self.photos = photos
        self.cameras = cameras
        self.front_end = front_end
        self.crops: dict[tuple[int, Window], Crop] = {}
        self.cues: dict[tuple[int, Window], Cues[np.ndarray]] = {}
        self.batches: list[CueBatch] = []

    def look(self, windows: Sequence[tuple[int, Window]], whole: bool = False) -> None:
        """Find the cues of any windows that are new. Each window comes with the number of its photo."""

        def cut(photo: int, window: Window) -> Crop:
            return Crop(photo, window, window.view(self.photos[photo], self.cameras.each[photo]))

        if not (new := [key for key in dict.fromkeys(windows) if key not in self.crops]):
            return
        if isinstance(self.photos[0], Tensor):  # torch's modes, such as no_grad, do not reach other threads
            crops = [cut(*key) for key in new]
        else:
            crops = in_threads(cut, *zip(*new, strict=True))
        batch = self.front_end([crop.view for crop in crops], cameras_of(crops, self.cameras), len(self.photos), whole)
        self.batches.append(batch)
        self.crops.update(zip(new, crops, strict=True))
        self.cues.update(zip(new, batch.host, strict=True))

    def look_at_wholes(self, side: int) -> None:
        self.look([(photo, Window.whole(camera, side)) for photo, camera in enumerate(self.cameras.each)], whole=True)

    def estimate_cameras(self) -> list[Perspective | None]:
        """Take the focal lengths that the first look at the whole photos has found, and return their perspectives."""
        perspectives = [cues.perspective for cues in self.batches[0].host]
        if known := [perspective for perspective in perspectives if perspective]:
            self.cameras = self.cameras.estimated([own.zoom for own in known], [own.zoom_spread for own in known])
            for key, crop in self.crops.items():
                self.crops[key] = crop._replace(view=crop.view.estimated(perspectives[crop.photo]))
        return perspectives

    def looks(self, crops: Sequence[Crop], overviews: Sequence[Crop]) -> Looks:
        """Give some crops their views and their cues. Their windows must have been looked at."""
        numbers = {key: number for number, key in enumerate(self.crops)}
        every = CueBatch.cat(self.batches)

        def seen(wanted: Sequence[Crop]) -> tuple[list[Crop], CueBatch]:
            viewed = [crop._replace(view=self.crops[crop.photo, crop.window].view) for crop in wanted]
            return viewed, every.pick([numbers[crop.photo, crop.window] for crop in wanted])

        return Looks(*seen(crops), self.cameras, Overviews.of(*seen(overviews)))


class _Search(NamedTuple):
    """For the named parts of a whole photo, or of one prompt's object."""

    photo: int
    prompt: Prompt | None
    window: Window  # in which its objects are first sought


class _Planner:
    """Chooses windows, once a viewer has looked at the whole photos."""

    def __init__(self, viewer: Viewer, settings: Settings) -> None:
        self.viewer = viewer
        self.side = settings.side
        self.largest = settings.largest_side
        self.zooms = viewer.front_end.knows_objects and self.largest > 0
        self.wholes = [window for _, window in viewer.crops]
        self.regions = in_threads(object_regions, viewer.batches[0].host)

    def search(self, photo: int, prompt: Prompt | None) -> _Search:
        """Choose where to seek objects: round a prompt, or in the whole photo."""
        whole = self.wholes[photo]
        if prompt and (box := prompt if prompt.bounds else prompt.as_box(self.viewer.cues[photo, whole])):
            return _Search(photo, box, window_round([box], self.side))
        # A large photo may hold objects too small for the first crop to show at all.
        pixels = math.prod(whole.box[2:])
        shown = (self.regions[photo] > 0).mean()
        large_and_empty = pixels > self.largest**2 and not shown
        huge_and_sparse = pixels > (2 * self.largest) ** 2 and shown < SPARSE
        if self.zooms and (large_and_empty or huge_and_sparse):
            return _Search(photo, prompt, whole._replace(side=self.largest))
        return _Search(photo, prompt, whole)

    def plans(self, search: _Search) -> list[Plan]:
        """Plan the crops in which a search's named parts are sought. A prompt gets one."""
        photo, prompt, window = search
        if not self.zooms or (prompt and prompt.bounds):
            return [Plan(window, None)]
        view = self.viewer.crops[photo, window].view
        is_whole = window == self.wholes[photo]
        objects = self.regions[photo] if is_whole else faint_objects(self.viewer.cues[photo, window])
        if prompt:
            objects = objects * np.isin(objects, objects[prompt.in_crop(window, view.camera.size).mask])
        plans = plan_crops(objects, view, self.viewer.cameras.each[photo], self.side, self.largest)
        return [plan._replace(window=plan.window or window) for plan in (plans[:1] if prompt else plans)]

    def overview(self, photo: int, planned: Sequence[tuple[_Search, Plan]]) -> Window:
        """Choose the one window from which a photo's solids are read."""
        whole = self.wholes[photo]
        prompts = [search.prompt for search, _ in planned if search.prompt]
        if prompts and all(prompt.bounds for prompt in prompts):
            return window_round(prompts, self.side)
        if prompts or not self.zooms:
            return whole
        windows = [plan.window for _, plan in planned if plan.window and plan.window != whole]
        view = self.viewer.crops[photo, whole].view
        camera = self.viewer.cameras.each[photo]
        if closer := plan_overview(self.viewer.cues[photo, whole], view, camera, self.side, windows):
            return closer
        first_search, _ = planned[0]
        return whole if self.regions[photo].any() else first_search.window


def multiscale_crops(
    photos: Sequence[Picture],
    cameras: Cameras,
    front_end: FrontEnd,
    settings: Settings,
    prompts: Sequence[Sequence[Prompt]] = (),
    whole_overviews: Sequence[bool] = (),
    depths: Sequence[Float[np.ndarray, "h w"] | None] = (),
) -> Looks:
    """Choose the crops of a batch of photos, and find their cues.

    The front end looks three times, and never twice through one window: at the whole photos, at the windows in which
    objects are sought, and at the crops that are planned from what those show.

    Each photo may have `prompts`. Its overview then shows only what they point out, unless `whole_overviews` says so.
    Its measured depth, in `depths`, serves only to check a focal length that was read from EXIF.
    """
    viewer = Viewer(photos, cameras, front_end)
    viewer.look_at_wholes(settings.side)
    checked = [*map(checked_tag, cameras.each, viewer.batches[0].host, depths or [None] * len(photos))]
    if checked != list(cameras.each):  # a view depends on its camera, so the first look is taken again
        viewer = Viewer(photos, Cameras.of(checked, cameras.K.device), front_end)
        viewer.look_at_wholes(settings.side)
    perspectives = viewer.estimate_cameras()
    planner = _Planner(viewer, settings)

    searches = []
    for photo, own_prompts in enumerate(prompts or [()] * len(photos)):
        searches += [planner.search(photo, prompt) for prompt in own_prompts] or [planner.search(photo, None)]
    viewer.look([(search.photo, search.window) for search in searches])

    planned = []
    for search, plans in zip(searches, in_threads(planner.plans, searches), strict=True):
        planned += [(search, plan) for plan in plans]
    overviews = []
    for photo, must_be_whole in enumerate(whole_overviews or [False] * len(photos)):
        own = [(search, plan) for search, plan in planned if search.photo == photo]
        overviews.append((photo, planner.wholes[photo] if must_be_whole else planner.overview(photo, own)))
    windows = [(search.photo, plan.window or search.window) for search, plan in planned]
    viewer.look([*windows, *overviews])

    crops = []
    for key, (search, plan) in zip(windows, planned, strict=True):
        crop = viewer.crops[key]
        prompt = search.prompt and search.prompt.in_crop(crop.window, crop.view.camera.size)
        crop = crop._replace(prompt=prompt, own_area=plan.own_area, overcrowded=plan.overcrowded)
        crops.append(crop._replace(perspective=perspectives[crop.photo]))
    return viewer.looks(crops, [viewer.crops[key]._replace(perspective=perspectives[key[0]]) for key in overviews])
