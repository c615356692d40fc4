"""Labels for the parts of a picture, placed so that all are whole and none covers another."""

import math
from collections.abc import Sequence
from decimal import ROUND_DOWN, Decimal
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Int
from PIL import Image, ImageDraw, ImageFont

from volparts.vocabulary.colours import Colour

DARK: Colour = (25, 25, 25)
CELLS = 160  # along the longer side of the grid on which labels are placed
ON_ITS_PART = 0.75  # the least share of a label that must lie on its part for it to need no line
MOST_HIDDEN = 0.25  # the largest share of its part that an optional label may hide
# A place costs its distance from the anchor, in the label's heights, and these in proportion to what it hides.
HIDING_OTHERS = 8  # if all of the label lies on other parts
HIDING_ITS_OWN = 8  # if it hides all of its own part


class Label(NamedTuple):
    text: str
    ink: Colour
    plate: Colour
    area: Bool[np.ndarray, "rows columns"]  # the cells in which its part is seen
    anchor: tuple[int, int]  # the column and row of the cell that it points at
    optional: bool = False  # it is left out unless its part has room for it


class Box(NamedTuple):
    """A rectangle of the grid's cells."""

    left: int
    top: int
    width: int
    height: int

    @property
    def cells(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def lies_on(self, area: Bool[np.ndarray, "rows columns"]) -> bool:
        return bool(area[self.cells].mean() >= ON_ITS_PART)


def probability_text(probability: float) -> str:
    """Return two decimals, rounded down, so that a part passes every threshold up to the number that it shows."""
    return str(Decimal(repr(float(probability))).quantize(Decimal("0.01"), ROUND_DOWN))


def cell_size(size: tuple[int, int]) -> int:
    """Return the side, in pixels, of the cells of a picture's grid."""
    return -(-max(size) // CELLS)


def deepest_cell(area: Bool[np.ndarray, "rows columns"]) -> tuple[int, int]:
    """Return the column and row that lie farthest inside an area. Its centroid may lie on a part in front of it."""
    depth = cv2.distanceTransform(np.pad(area, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    deepest = np.argwhere(depth == depth.max())
    row, column = deepest[len(deepest) // 2]
    return int(column), int(row)


def draw_labels(image: Image.Image, labels: Sequence[Label], key: Sequence[Label], font_size: int) -> None:
    """Draw each label on its part, or beside it with a line to it. The `key` explains the colours, and has no lines."""
    if not labels:
        return
    draw = ImageDraw.Draw(image)
    font = _font(font_size, all(label.text.isascii() for label in (*labels, *key)))
    cell = cell_size(image.size)
    everything = [*key, *labels]
    texts = [_shortened(label.text, font, image.width - cell - font_size) for label in everything]

    def place() -> list[Box | None]:
        widths = [math.ceil((font.getlength(text) + font_size / 3) / cell) for text in texts]
        return _place_labels(everything, widths, math.ceil(1.15 * font_size / cell))

    boxes = place()
    too_long = [number for number, box in enumerate(boxes) if box is None and " " in texts[number]]
    if too_long:
        for number in too_long:
            texts[number] = texts[number].split()[0]  # the part's number, at least
        boxes = place()

    # The lines come first, so that none strikes through a label.
    for label, box in zip(labels, boxes[len(key) :], strict=True):
        if box and not box.lies_on(label.area):
            anchor = ((label.anchor[0] + 0.5) * cell, (label.anchor[1] + 0.5) * cell)
            for colour, width in ((label.plate, cell), (label.ink, cell // 2)):
                draw.line([_centre(box, cell), anchor], colour, max(width - 1, 1))
                draw.circle(anchor, width / 2 + 1, colour)
    for label, text, box in zip(everything, texts, boxes, strict=True):
        if box:
            right = (box.left + box.width) * cell - 2  # a hairline parts it from its neighbour
            bottom = (box.top + box.height) * cell - 2
            draw.rectangle((box.left * cell, box.top * cell, right, bottom), label.plate)
            draw.text(_centre(box, cell), text, label.ink, font, anchor="mm")


def _place_labels(labels: Sequence[Label], widths: Sequence[int], height: int) -> list[Box | None]:
    """Give each label in turn the cheapest free place, or None if there is none for it. Sizes are in cells."""
    on_parts = np.any([label.area for label in labels], 0)
    taken = np.zeros_like(on_parts)
    anchors = np.zeros_like(on_parts)
    for label in labels:
        if not label.optional:
            anchors[label.anchor[::-1]] = True

    boxes: list[Box | None] = []
    for label, width in zip(labels, widths, strict=True):
        barred = anchors.copy()
        barred[label.anchor[::-1]] = False
        box = _cheapest_box(label, width, height, barred | taken, on_parts)
        if box:
            taken[box.cells] = True
        boxes.append(box)
    return boxes


def _cheapest_box(
    label: Label,
    width: int,
    height: int,
    barred: Bool[np.ndarray, "rows columns"],
    on_parts: Bool[np.ndarray, "rows columns"],
) -> Box | None:
    """Price every place in which the label lies wholly in the picture, by its top left cell."""
    own = _counts(label.area, width, height)
    tops = np.arange(own.shape[0])[:, None]
    lefts = np.arange(own.shape[1])
    across = np.abs(lefts + (width - 1) / 2 - label.anchor[0])
    down = np.abs(tops + (height - 1) / 2 - label.anchor[1])
    # A label that straddled its part would seem to belong to the neighbours too.
    allowed = own >= ON_ITS_PART * width * height
    if label.optional:
        allowed &= own <= MOST_HIDDEN * label.area.sum()
    else:
        allowed |= own == 0
    allowed &= _counts(barred, width, height) == 0
    if not allowed.any():
        return None
    cost = np.hypot(across, down) / height
    cost += HIDING_OTHERS * _counts(on_parts & ~label.area, width, height) / (width * height)
    cost += HIDING_ITS_OWN * own / max(label.area.sum(), 1)
    top, left = np.unravel_index(np.where(allowed, cost, np.inf).argmin(), allowed.shape)
    return Box(int(left), int(top), width, height)


def _counts(cells: Bool[np.ndarray, "rows columns"], width: int, height: int) -> Int[np.ndarray, "tops lefts"]:
    """Count the true cells in every box of this size."""
    sums = cv2.integral(cells.astype(np.uint8))
    return sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]


def _centre(box: Box, cell: int) -> tuple[float, float]:
    return (box.left + box.width / 2) * cell - 1, (box.top + box.height / 2) * cell - 1


def _shortened(text: str, font: ImageFont.FreeTypeFont, width: float) -> str:
    """Return the text on one line. If it is too wide for that, its end is cut off."""
    text = " ".join(text.split())
    while len(text) > 1 and font.getlength(text) > width:
        text = text[:-1]
    return text


@lru_cache(16)
def _font(size: int, is_ascii: bool) -> ImageFont.FreeTypeFont:
    if not is_ascii:  # Pillow's own font has few other letters
        return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
    font = ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font
