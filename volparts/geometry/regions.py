"""Pictures whose pixels hold the number of a region."""

import numpy as np
from jaxtyping import Float, Int

from volparts.common.host import compiled

# The columns of a region table
LEFT, TOP, RIGHT, BOTTOM, AREA = range(5)
FIRST_PIXEL = slice(LEFT, RIGHT)
LAST_PIXEL = slice(RIGHT, AREA)


def region_table(picture: Int[np.ndarray, "h w"], count: int) -> Int[np.ndarray, "count 5"]:
    """Return each region's first column and row, its last column and row, and its area."""
    table = np.zeros((count, 5), np.int64)
    table[:, FIRST_PIXEL] = picture.size
    _tabulate(np.ascontiguousarray(picture, np.int32), table)
    return table


@compiled
def _tabulate(picture: np.ndarray, table: np.ndarray) -> None:
    height, width = picture.shape
    for y in range(height):
        start = 0
        for end in range(1, width + 1):
            if end == width or picture[y, end] != picture[y, start]:
                row = table[picture[y, start]]
                row[LEFT] = min(row[LEFT], start)
                row[TOP] = min(row[TOP], y)
                row[RIGHT] = max(row[RIGHT], end - 1)
                row[BOTTOM] = y
                row[AREA] = row[AREA] + end - start
                start = end


def borders(
    picture: Int[np.ndarray, "h w"], edges: Float[np.ndarray, "h w"]
) -> tuple[Int[np.ndarray, "b 2"], Int[np.ndarray, " b"], Float[np.ndarray, " b"]]:
    """Find neighbouring regions, and their border's length and summed strength."""
    count = np.int64(picture.max() + 1)
    keys = []
    values = []
    for one, other in [(np.s_[1:, :], np.s_[:-1, :]), (np.s_[:, 1:], np.s_[:, :-1])]:
        differ = picture[one] != picture[other]
        a = picture[one][differ]
        b = picture[other][differ]
        keys.append(np.minimum(a, b) * count + np.maximum(a, b))
        values.append(np.maximum(edges[one][differ], edges[other][differ]).clip(0, 1))
    unique, border, lengths = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    return np.stack(np.divmod(unique, count), 1), lengths, np.bincount(border, np.concatenate(values))


def renamed(picture: Int[np.ndarray, "h w"], numbers: Int[np.ndarray, " count"]) -> Int[np.ndarray, "h w"]:
    """Return `numbers[picture]`, without NumPy's copy of the picture in 64 bits."""
    return _look_up(np.ascontiguousarray(picture, np.int32).ravel(), numbers.astype(np.int32)).reshape(picture.shape)


@compiled
def _look_up(pixels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return numbers[pixels]
