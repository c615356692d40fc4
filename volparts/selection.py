"""The one object that a user points out."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool
from PIL import Image
from torch import Tensor

from volparts.cues import Cues
from volparts.framing import Window
from volparts.geometry import Camera


class Selection(NamedTuple):
    """The user's box, point or mask, as a picture of the photo's size."""

    mask: Image.Image
    bounds: bool  # the object lies within it, which a point does not promise

    def in_view(self, window: Window, camera: Camera) -> "Focus":
        # A point is drawn out to the size of a working pixel, or resizing would lose it.
        reach = 0 if self.bounds else round(max(np.subtract(window.box[2:], window.box[:2])) / window.side)
        mask = cv2.dilate(np.asarray(self.mask), np.ones((2 * reach + 1, 2 * reach + 1), np.uint8))
        seen = window.view(Image.fromarray(mask), camera).image
        return Focus(torch.from_numpy(seen > seen.max() / 2), self.bounds)

    def window(self, side: int) -> Window:
        """A square round the selection, with some context."""
        left, top, right, bottom = self.mask.getbbox() or (0, 0, *self.mask.size)
        centre, reach = np.array([left + right, top + bottom]) / 2, 0.8 * max(right - left, bottom - top) + 2
        (left, top), (right, bottom) = (centre - reach).clip(0), np.ceil(centre + reach).clip(None, self.mask.size)
        return Window((int(left), int(top), int(right), int(bottom)), side)


class Focus(NamedTuple):
    """A selection in the working picture."""

    mask: Bool[Tensor, "h w"]
    bounds: bool

    def limit(self, cues: Cues) -> Cues:
        """Faces are sought only in the foreground, so clearing it limits the search."""
        near = torch.nn.functional.max_pool2d(self.mask[None].float(), 13, 1, 6)[0]
        return cues._replace(foreground=cues.foreground * near) if self.bounds else cues

    def pick(self, silhouettes: list[Bool[Tensor, "h w"]]) -> list[int]:
        """The one silhouette that overlaps the selection best, if any does."""
        ious = [float((own & self.mask).sum() / (own | self.mask).sum()) for own in silhouettes]
        return [int(np.argmax(ious))] if any(ious) else []
