"""The boxes, points and masks with which a user points out objects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool
from PIL import Image
from torch.nn import functional

from volparts.cues.backbone import CELL
from volparts.cues.framing import Window
from volparts.cues.maps import Cues
from volparts.parts import Part

ALIKE = 0.55  # the likeness of two patches of one object, as a share of a patch's own
LEAST_FOREGROUND = 0.3  # the user's word that there is an object, where the cues see none


class Prompt(NamedTuple):
    mask: Image.Image  # of the photo's size
    kind: str  # box, point or mask
    name: str | None = None  # the user's own, for its object
    place: int = 0  # among its photo's prompts
    replaces: Part | None = None  # a part of an earlier scene, which is fitted again here as the volume that it now is

    @property
    def bounds(self) -> bool:
        """The object lies within it, which a point does not promise."""
        return self.kind != "point"

    @property
    def volume(self) -> str | None:
        return self.replaces.volume if self.replaces else None

    def in_crop(self, window: Window, size: tuple[int, int]) -> "CropPrompt":
        """Carry it over to a window's view of this size."""
        mask = self.mask.crop(window.box)
        if not self.bounds:  # a point is drawn out to the size of a working pixel, or resizing would lose it
            reach = round(max(mask.size) / window.side)
            mask = Image.fromarray(cv2.dilate(np.asarray(mask), np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)))
        seen = np.asarray(mask.resize(size, Image.Resampling.BILINEAR))
        return CropPrompt(seen >= seen.max() / 2, self.kind, self.place, self.volume)

    def as_box(self, cues: Cues) -> "Prompt | None":
        """If the cues see no object at a point, return the box round what looks alike to the backbone."""
        if cues.tokens is None:
            return None
        size = cues.foreground.shape[::-1]
        left, top, *_ = self.mask.getbbox() or (0, 0)
        x = int(left * size[0] / self.mask.width)
        y = int(top * size[1] / self.mask.height)
        if cues.foreground[cues.superpixels == cues.superpixels[y, x]].mean() > LEAST_FOREGROUND:
            return None
        tokens = functional.normalize(cues.tokens.float() - cues.tokens.float().mean((0, 1)), dim=2)
        likeness = cv2.resize((tokens @ tokens[y // CELL, x // CELL]).numpy(force=True), size)
        _, pieces = cv2.connectedComponents((likeness >= ALIKE * likeness[y, x]).view(np.uint8))
        left, top, width, height = cv2.boundingRect((pieces == pieces[y, x]).view(np.uint8))
        box = Image.new("L", size)
        box.paste(255, (left, top, left + width, top + height))
        return self._replace(mask=box.resize(self.mask.size, Image.Resampling.BOX), kind="box")


def window_round(prompts: Sequence[Prompt], side: int) -> Window:
    """Make a square window round some prompts, with some context."""
    size = prompts[0].mask.size
    boxes = np.array([prompt.mask.getbbox() or (0, 0, *size) for prompt in prompts])
    low = boxes[:, :2].min(0)
    high = boxes[:, 2:].max(0)
    centre = (low + high) / 2
    reach = 0.8 * (high - low).max() + 2
    left, top = (centre - reach).clip(0)
    right, bottom = np.ceil(centre + reach).clip(None, size)
    return Window((int(left), int(top), int(right), int(bottom)), side)


class CropPrompt(NamedTuple):
    """A prompt in the pixels of a crop."""

    mask: Bool[np.ndarray, "h w"]
    kind: str
    place: int = 0
    volume: str | None = None  # that its best fit must be

    def steer(self, cues: Cues[np.ndarray]) -> Cues[np.ndarray]:
        """Faces are sought only in the foreground, so this steers the search. The CRF still sees the true cues."""
        near = cv2.dilate(self.mask.view(np.uint8), np.ones((13, 13), np.uint8))
        foreground = np.maximum(cues.foreground, LEAST_FOREGROUND * near)
        return replace(cues, foreground=foreground if self.kind == "point" else foreground * near)

    def agreement(self, area: Bool[np.ndarray, "h w"]) -> float:
        """Say from 0 to 1 whether an area holds the point, or give its IoU with the box or the mask."""
        if self.kind == "point":
            return float((area & self.mask).any())
        if self.kind == "box":
            left, top, width, height = cv2.boundingRect(area.view(np.uint8))
            area = np.zeros_like(area)
            area[top : top + height, left : left + width] = True
        return float((area & self.mask).sum() / (area | self.mask).sum())

    def silhouette(self, regions: np.ndarray) -> Bool[np.ndarray, "h w"]:
        """Guess the object's area from a picture of regions, so that there is always a face to fit."""
        areas = np.bincount(regions.ravel())
        inside = np.bincount(regions[self.mask], minlength=len(areas))
        chosen = inside == inside.max() if self.kind == "point" else inside > 0.8 * areas
        return chosen[regions] if self.kind != "mask" and chosen.any() else self.mask
