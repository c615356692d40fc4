"""The oversegmentation, as a graph of regions and the strength of the borders between them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.common.host import compiled
from volparts.config.settings import FaceSearch
from volparts.cues import Cues
from volparts.geometry.regions import AREA, borders, region_table, renamed


class Regions(NamedTuple):
    picture: Int[np.ndarray, "h w"]
    area: Float[np.ndarray, " r"]
    foreground: Float[np.ndarray, " r"]  # summed over the region
    length: Float[np.ndarray, "r r"]  # of each border; on the diagonal, of that with the picture's edge
    strength: Float[np.ndarray, "r r"]  # summed along each border
    merges: Bool[np.ndarray, "m r"]  # the unions met while erasing borders, the weakest first


def oversegment(cues: Cues[np.ndarray], search: FaceSearch) -> Regions:
    """Merge the superpixels across their weakest borders until few enough are left."""
    numbers = (region_table(cues.superpixels, cues.superpixels.max() + 1)[:, AREA] > 0).cumsum(dtype=np.int32) - 1
    picture = renamed(cues.superpixels, numbers)
    count = int(numbers[-1]) + 1
    pairs, lengths, strengths = borders(picture, cues.boundary + cues.crease)
    order = _merge_order(count, pairs.copy(), lengths.astype(float), strengths.astype(float))

    early = max(count - search.most_regions, 0)
    roots = np.arange(count)
    for kept, absorbed in order[:early][::-1].tolist():
        roots[absorbed] = roots[kept]
    kept_as = np.unique(roots, return_inverse=True)[1].astype(np.int32)
    picture = renamed(picture, kept_as) if early else picture
    count = count - early

    members = np.eye(count, dtype=bool)
    merges = np.zeros((count - 1, count), bool)
    for row, (kept, absorbed) in enumerate(kept_as[order[early:]].tolist()):
        merges[row] = members[kept] = members[kept] | members[absorbed]

    length, strength = np.zeros((2, count, count))
    framed = np.bincount(np.concatenate([picture[[0, -1]].ravel(), picture[:, [0, -1]].ravel()]), minlength=count)
    for matrix, values, diagonal in ((length, lengths, framed), (strength, strengths, search.frame_strength * framed)):
        np.add.at(matrix, tuple(kept_as[pairs].T), values)
        matrix += matrix.T
        np.fill_diagonal(matrix, diagonal)
    area, foreground = _sums(picture, np.ascontiguousarray(cues.foreground, np.float32), count)
    return Regions(picture, area, foreground, length, strength, merges)


@compiled
def _sums(picture: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Return each region's area, and the sum of the values within it."""
    sums = np.zeros((2, count))
    for y in range(len(picture)):
        start = 0
        total = 0.0
        for end in range(1, picture.shape[1] + 1):
            total += values[y, end - 1]
            if end == picture.shape[1] or picture[y, end] != picture[y, start]:
                sums[0, picture[y, start]] += end - start
                sums[1, picture[y, start]] += total
                start = end
                total = 0.0
    return sums


@compiled
def _merge_order(count: int, pairs: np.ndarray, lengths: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """List (kept, absorbed) as the border of least mean strength is erased, again and again.

    It uses up its arguments.
    """
    order = np.zeros((count - 1, 2), np.int64)
    border_with = np.full(count, -1)
    borders = len(pairs)
    for row in range(count - 1):
        weakest = 0
        for border in range(borders):
            if strengths[border] * lengths[weakest] < strengths[weakest] * lengths[border]:
                weakest = border
        kept, absorbed = order[row, 0], order[row, 1] = pairs[weakest, 0], pairs[weakest, 1]
        remaining = 0
        border_with[:] = -1
        for border in range(borders):
            a = pairs[border, 0]
            b = pairs[border, 1]
            a = kept if a == absorbed else a
            b = kept if b == absorbed else b
            other = a + b - kept if kept in (a, b) else -1
            if a != b and other >= 0 and border_with[other] >= 0:  # it bordered on both
                lengths[border_with[other]] += lengths[border]
                strengths[border_with[other]] += strengths[border]
            elif a != b:
                pairs[remaining, 0] = a
                pairs[remaining, 1] = b
                lengths[remaining] = lengths[border]
                strengths[remaining] = strengths[border]
                if other >= 0:
                    border_with[other] = remaining
                remaining += 1
        borders = remaining
    return order
