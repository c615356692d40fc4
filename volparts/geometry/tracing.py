"""The outlines of masks and of unions of regions, by following their borders pixel by pixel.

OpenCV would need a mask of each union, of which the search for faces traces hundreds in a picture.
"""

import cv2
import numpy as np
from jaxtyping import Bool, Complex, Int

from volparts.common.host import compiled

# The steps to a pixel's eight neighbours, clockwise.
DOWN = np.array([0, 1, 1, 1, 0, -1, -1, -1])
ACROSS = np.array([1, 1, 0, -1, -1, -1, 0, 1])
INSIDE = np.array([False, True])  # the union of a mask's one region


def border_pixels(mask: Bool[np.ndarray, "h w"]) -> Complex[np.ndarray, " n"]:
    """Return the pixels along the outer border of a mask's largest piece, clockwise."""
    _, pieces = cv2.connectedComponents(np.ascontiguousarray(mask).view(np.uint8))
    largest = (pieces == 1 + np.bincount(pieces[mask] - 1).argmax()).view(np.uint8)
    chain = np.empty(2 * mask.size + 2, np.complex128)
    return chain[: _follow(largest, INSIDE, int(largest.argmax()), chain)]


def trace_mask(mask: Bool[np.ndarray, "h w"], count: int) -> Complex[np.ndarray, " count"]:
    """Return the outline of a mask's largest piece, as `trace_unions` does."""
    outline = np.zeros(count, np.complex64)
    _smooth(border_pixels(mask), outline)
    return outline


def trace_unions(
    picture: Int[np.ndarray, "h w"], unions: Bool[np.ndarray, "n r"], count: int
) -> Complex[np.ndarray, "n count"]:
    """Return each connected union's outline: `count` points at equal steps, clockwise along its pixels' outer edges."""
    outlines = np.zeros((len(unions), count), np.complex64)
    _trace(np.ascontiguousarray(picture, np.int32), np.ascontiguousarray(unions), outlines)
    return outlines


@compiled
def _trace(picture: np.ndarray, unions: np.ndarray, outlines: np.ndarray) -> None:
    pixels = picture.ravel()
    firsts = np.full(unions.shape[1], picture.size)
    for pixel in range(picture.size - 1, -1, -1):
        firsts[pixels[pixel]] = pixel
    chain = np.empty(2 * picture.size + 2, np.complex128)
    for row in range(len(unions)):
        first = picture.size
        for region in range(len(firsts)):
            if unions[row, region]:
                first = min(first, firsts[region])
        _smooth(chain[: _follow(picture, unions[row], first, chain)], outlines[row])


@compiled
def _follow(picture: np.ndarray, union: np.ndarray, first: int, chain: np.ndarray) -> int:
    """Fill `chain` with the centres of the border's pixels, ending on the `first`, and return their number."""
    height, width = picture.shape
    y, x = divmod(first, width)
    heading = 0
    first_heading = -1
    length = 0
    while True:
        for turn in range(9):
            way = (heading + 6 + turn) % 8
            row = y + DOWN[way]
            column = x + ACROSS[way]
            if turn == 8 or (0 <= row < height and 0 <= column < width and union[picture[row, column]]):
                break
        if turn == 8:  # a lone pixel
            chain[0] = complex(x, y)
            return 1
        if y * width + x == first and way == first_heading:
            return length
        if first_heading < 0:
            first_heading = way
        heading = way
        y = row
        x = column
        chain[length] = complex(x, y)
        length += 1


@compiled
def _smooth(chain: np.ndarray, outline: np.ndarray) -> None:
    """Step half a pixel outwards, smooth away the stairs, and fill `outline` at equal steps."""
    n = len(chain)
    count = len(outline)
    if n < 4:
        for i in range(count):
            outline[i] = chain.sum() / n + 0.6 * np.exp(2j * np.pi * i / count)
        return
    outer = np.empty_like(chain)
    for i in range(n):
        tangent = chain[(i + 1) % n] - chain[i - 1]
        outer[i] = chain[i] - 0.5j * tangent / max(abs(tangent), 1e-6)
    points = np.empty(n + 1, np.complex128)
    reached = np.zeros(n + 1)
    for i in range(n + 1):
        points[i] = (outer[i - 1] + 2 * outer[i % n] + outer[(i + 1) % n]) / 4
        if i:
            reached[i] = reached[i - 1] + abs(points[i] - points[i - 1])
    step = 0
    for i in range(count):
        wanted = i * reached[n] / count
        while step < n - 1 and reached[step + 1] <= wanted:
            step += 1
        along = (wanted - reached[step]) / max(reached[step + 1] - reached[step], 1e-12)
        outline[i] = points[step] + along * (points[step + 1] - points[step])
