"""The colour in which a volume is drawn and exported."""

import colorsys
import zlib

HUES = 16  # keeps the colours of the paper's five volumes far apart
Colour = tuple[int, int, int]
GROUND_COLOUR: Colour = (170, 170, 170)
APPROXIMATE_COLOUR: Colour = (225, 215, 195)  # pale, unlike any volume's, since such a part's name is no claim


def colour_of(name: str) -> Colour:
    """Choose a bright colour, which is the same for a name in every picture."""
    red, green, blue = colorsys.hsv_to_rgb(zlib.crc32(name.encode()) % HUES / HUES, 1, 1)
    return int(75 + 180 * red), int(75 + 180 * green), int(75 + 180 * blue)
