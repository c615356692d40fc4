"""The superpixels that take the labels, and sums over them."""

from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8
from skimage.segmentation import slic, watershed

ACROSS = 25  # pixels
SHRINK = 3  # those of colour are found in a picture this much smaller, which is ten times faster
COMPACTNESS = 0.3  # the strength of edge that a patch would rather cross than grow one more step of the grid
SHIFT = np.array([0.755, 0.57])  # in steps of the grid; its multiples cover a cell evenly


class Patches:
    def __init__(self, picture: Int[np.ndarray, "h w"], count: int | None = None) -> None:
        self.picture = picture
        self.count = count or int(picture.max()) + 1

    @classmethod
    def by_colour(cls, image: UInt8[np.ndarray, "h w 3"]) -> "Patches":
        height, width = image.shape[:2]
        small = cv2.resize(image, (-(-width // SHRINK), -(-height // SHRINK)), interpolation=cv2.INTER_AREA)
        found = slic(small, max(round(width * height / ACROSS**2), 1), compactness=25, max_num_iter=5, start_label=0)
        return cls(found).resized((width, height))

    @classmethod
    def by_edges(cls, edges: Float[np.ndarray, "y x"], size: tuple[int, int], grid: int = 0) -> "Patches":
        """Grow patches from a grid up to boundaries and creases, so that few straddle two faces.

        Each `grid` lies a little apart from the others.
        """
        counts = [max(round(side / ACROSS), 1) for side in size]
        phases = (0.5 + grid * SHIFT) % 1
        x, y = (
            (np.arange(count) + phase) * side / count
            for count, phase, side in zip(counts, phases, edges.shape[::-1], strict=True)
        )
        seeds = np.zeros(edges.shape, np.int32)
        seeds[np.ix_(y.astype(int), x.astype(int))] = np.arange(1, 1 + len(x) * len(y)).reshape(len(y), len(x))
        step = edges.shape[1] / counts[0]
        return cls(watershed(edges, seeds, compactness=COMPACTNESS / step) - 1).resized(size)

    def resized(self, size: tuple[int, int]) -> "Patches":
        picture = cv2.resize(self.picture.astype(np.uint16), size, interpolation=cv2.INTER_NEAREST_EXACT)
        return Patches(picture, self.count)

    @cached_property
    def areas(self) -> Int[np.ndarray, " n"]:
        return np.bincount(self.picture.ravel(), minlength=self.count)

    def means(self, maps: Float[np.ndarray, "c h w"]) -> Float[np.ndarray, "n c"]:
        owners = self.picture.ravel().astype(np.intp)
        return (
            np.stack([np.bincount(owners, picture.ravel(), self.count) for picture in maps], 1)
            / self.areas.clip(1)[:, None]
        )

    def edges(self) -> Int[np.ndarray, "e 2"]:
        """Find pairs that share a boundary."""
        picture = self.picture.astype(int)
        pairs = [(picture[1:], picture[:-1]), (picture[:, 1:], picture[:, :-1])]
        a, b = np.concatenate([np.stack([a[a != b], b[a != b]]) for a, b in pairs], 1)
        return np.stack(np.divmod(np.unique(np.minimum(a, b) * self.count + np.maximum(a, b)), self.count), 1)
