"""The superpixels that take the labels, and sums over them."""

from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8
from skimage.segmentation import slic

ACROSS = 25  # pixels
SHRINK = 3  # they are found in a picture this much smaller, which is ten times faster


class Patches:
    def __init__(self, picture: Int[np.ndarray, "h w"], count: int | None = None) -> None:
        self.picture, self.count = picture, count or int(picture.max()) + 1

    @classmethod
    def of(cls, image: UInt8[np.ndarray, "h w 3"]) -> "Patches":
        height, width = image.shape[:2]
        small = cv2.resize(image, (-(-width // SHRINK), -(-height // SHRINK)), interpolation=cv2.INTER_AREA)
        found = slic(small, max(round(width * height / ACROSS**2), 1), compactness=25, max_num_iter=5, start_label=0)
        return cls(found).resized((width, height))

    def resized(self, size: tuple[int, int]) -> "Patches":
        picture = cv2.resize(self.picture.astype(np.uint16), size, interpolation=cv2.INTER_NEAREST_EXACT)
        return Patches(picture, self.count)

    @cached_property
    def areas(self) -> Int[np.ndarray, " n"]:
        return np.bincount(self.picture.ravel(), minlength=self.count)

    def means(self, maps: Float[np.ndarray, "c h w"]) -> Float[np.ndarray, "n c"]:
        owners = self.picture.ravel().astype(np.intp)
        return np.stack([np.bincount(owners, own.ravel(), self.count) for own in maps], 1) / self.areas.clip(1)[:, None]

    def edges(self) -> Int[np.ndarray, "e 2"]:
        """Pairs that share a boundary."""
        picture = self.picture.astype(int)
        pairs = [(picture[1:], picture[:-1]), (picture[:, 1:], picture[:, :-1])]
        a, b = np.concatenate([np.stack([a[a != b], b[a != b]]) for a, b in pairs], 1)
        return np.stack(np.divmod(np.unique(np.minimum(a, b) * self.count + np.maximum(a, b)), self.count), 1)
