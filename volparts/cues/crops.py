"""Multi-scale crops of a batch of photos, with their cues: a first crop of each, then closer ones of small objects."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from torch import Tensor

from volparts.common.host import in_threads
from volparts.config import Settings
from volparts.cues.framing import LONGEST, Plan, Window, faint_objects, object_regions, plan_crops, plan_overview
from volparts.cues.maps import CueBatch, FrontEnd, Picture, View
from volparts.cues.perspective import Perspective
from volparts.cues.prompts import CropPrompt, Prompt
from volparts.geometry import Cameras

SPARSE = 0.05  # the share of a photo below which its objects are taken to be far away
VANISHED = 0.1  # the share of the first crop's foreground below which a closer crop has lost the objects


class Crop(NamedTuple):
    photo: int  # its number in the batch
    window: Window
    view: View
    prompt: CropPrompt | None = None
    territory: Bool[np.ndarray, "h w"] | None = None
    perspective: Perspective | None = None  # of the whole photo

    def to_photo(self, pixels: np.ndarray) -> np.ndarray:
        """From this crop's pixels to the photo's, both as x + iy."""
        left, top, right, bottom = self.window.box
        x, y = (right - left) / self.view.camera.size[0], (bottom - top) / self.view.camera.size[1]
        return (pixels.real + 0.5) * x + left - 0.5 + 1j * ((pixels.imag + 0.5) * y + top - 0.5)

    def from_photo(self, pixels: np.ndarray) -> np.ndarray:
        """The inverse of `to_photo`."""
        left, top, right, bottom = self.window.box
        x, y = self.view.camera.size[0] / (right - left), self.view.camera.size[1] / (bottom - top)
        return (pixels.real + 0.5 - left) * x - 0.5 + 1j * ((pixels.imag + 0.5 - top) * y - 0.5)

    def keeps(self, pixel: complex, photo_size: tuple[int, int]) -> bool:
        """Whether a part at one of its pixels is this crop's to report, and not another's."""
        if self.territory is None or self.prompt:
            return True
        point, size = self.to_photo(np.array(pixel)), np.array(self.territory.shape[::-1])
        x, y = (np.array([point.real, point.imag]) / photo_size * size).clip(0, size - 1).astype(int)
        return bool(self.territory[y, x])


class Overviews(NamedTuple):
    """For each photo, the one crop from which its solids are read. A depth holds only within the picture it is of."""

    crops: list[Crop]
    cues: CueBatch


class Looks(NamedTuple):
    """All that the front end has made of a batch of photos."""

    crops: list[Crop]  # in which named parts are sought, photo by photo
    cues: CueBatch
    cameras: Cameras  # of the photos, with guesses estimated
    overviews: Overviews


def cameras_of(crops: Sequence[Crop], cameras: Cameras) -> Cameras:
    """From those of their photos."""
    return cameras.cropped([crop.photo for crop in crops], [crop.view.camera for crop in crops])


def cut(photos: Sequence[Picture], cameras: Cameras, windows: Sequence[tuple[int, Window]]) -> list[Crop]:
    """Each window comes with the number of its photo."""

    def crop(photo: int, window: Window) -> Crop:
        return Crop(photo, window, window.view(photos[photo], cameras.each[photo]))

    if isinstance(photos[0], Tensor):  # torch's modes, such as no_grad, do not reach other threads
        return [crop(*pair) for pair in windows]
    return in_threads(crop, *zip(*windows, strict=True))


def multiscale_crops(
    photos: Sequence[Picture],
    cameras: Cameras,
    prompts: Sequence[Prompt | None],
    front_end: FrontEnd,
    settings: Settings,
) -> Looks:
    side, largest, prompts = settings.side, settings.largest_side, list(prompts)
    tried: list[Crop] = []
    batches: list[CueBatch] = []

    def add(windows: list[tuple[int, Window]], whole: bool = False) -> range:
        """Returns the new crops' numbers among those tried."""
        if crops := cut(photos, cameras, windows):
            batches.append(front_end([crop.view for crop in crops], cameras_of(crops, cameras), len(photos), whole))
            tried.extend(crops)
        return range(len(tried) - len(crops), len(tried))

    def zooms(photo: int) -> bool:
        prompt = prompts[photo]
        return front_end.knows_objects and largest > 0 and not (prompt and prompt.bounds)

    wholes = [Window.whole(camera, side) for camera in cameras.each]
    firsts = list(add(list(enumerate(wholes)), whole=True))
    perspectives = [cues.perspective for cues in batches[0].host]
    if known := [perspective for perspective in perspectives if perspective]:
        cameras = cameras.estimated([entry.zoom for entry in known], [entry.zoom_spread for entry in known])
        tried[:] = [crop._replace(view=crop.view.estimated(entry)) for crop, entry in zip(tried, known, strict=True)]
    objects, again = in_threads(object_regions, batches[0].host), []
    for photo, prompt in enumerate(prompts):
        if prompt and (box := prompt if prompt.bounds else prompt.as_box(batches[0][photo])):
            prompts[photo] = box
            again.append((photo, box.window(side)))
        elif (
            zooms(photo)
            and (objects[photo] > 0).mean() < SPARSE
            and math.prod(wholes[photo].box[2:]) > (2 * largest) ** 2
        ):
            # A large photo may hold objects too small for the first crop to show at all.
            again.append((photo, wholes[photo]._replace(side=largest)))
    for (photo, _), number, cues in zip(again, add(again), batches[-1].host, strict=False):
        firsts[photo], objects[photo] = number, faint_objects(cues)

    def plan(photo: int) -> list[Plan]:
        regions, first, prompt = objects[photo] * zooms(photo), tried[firsts[photo]], prompts[photo]
        if prompt:
            regions *= np.isin(regions, regions[prompt.in_crop(first.window, cameras.each[photo]).mask])
        return plan_crops(regions, first.view, cameras.each[photo], side, largest, LONGEST if known else math.inf)

    plans = [(photo, entry) for photo, planned in enumerate(in_threads(plan, range(len(photos)))) for entry in planned]
    windows = [(photo, entry.window) for photo, entry in plans if entry.window]
    overviews = [first if prompt else photo for photo, (first, prompt) in enumerate(zip(firsts, prompts, strict=True))]
    for photo, cues in enumerate(batches[0].host):
        planned = [window for own, window in windows if own == photo]
        if zooms(photo) and (window := plan_overview(cues, tried[photo].view, cameras.each[photo], side, planned)):
            windows += [(photo, window)] * (window not in planned)
            overviews[photo] = len(tried) + windows.index((photo, window))
    closer = iter(add(windows))
    numbers, crops = [next(closer) if entry.window else firsts[photo] for photo, entry in plans], []
    hosts = [cues for batch in batches for cues in batch.host]

    def shown(number: int) -> float:
        """The foreground of a crop, in pixels of its photo."""
        left, top, right, bottom = tried[number].window.box
        return float((hosts[number].foreground > 0.5).mean()) * (right - left) * (bottom - top)

    for place, (photo, entry) in enumerate(plans):
        # From near by, one plain face can pass for a sheet of paper.
        if known and entry.territory is None and shown(numbers[place]) < VANISHED * shown(firsts[photo]):
            numbers[place] = firsts[photo]
        number, prompt = numbers[place], prompts[photo]
        in_crop = prompt.in_crop(tried[number].window, cameras.each[photo]) if prompt else None
        crops.append(tried[number]._replace(prompt=in_crop, territory=entry.territory, perspective=perspectives[photo]))
    overview_crops = [tried[number]._replace(perspective=perspectives[photo]) for photo, number in enumerate(overviews)]
    every = CueBatch.cat(batches, range(len(tried)))
    return Looks(crops, every.pick(numbers), cameras, Overviews(overview_crops, every.pick(overviews)))
