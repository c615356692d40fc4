"""One sheet with a panel for each stage of the pipeline."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Complex, Float, Int
from PIL import Image, ImageOps
from skimage.segmentation import find_boundaries

from volparts.cues import Cues
from volparts.draw.overlay import Colour, colour_of, draw_caption, draw_lines

PANEL = 560  # pixels on the longer side


def draw_stages(
    picture: np.ndarray,
    cues: Cues,
    regions: Int[np.ndarray, "h w"],
    contours: Complex[np.ndarray, "n points"],
    chosen: list[tuple[str, list[int]]],
    overlay: Image.Image,
) -> Image.Image:
    """Draw the sheet of one crop.

    The cues, regions and contours are those of `picture`. `chosen` holds each part's volume and faces.
    """
    zoom = PANEL / max(picture.shape)
    size = round(zoom * picture.shape[1]), round(zoom * picture.shape[0])

    def shown(maps: Float[np.ndarray, "h w 3"]) -> Image.Image:
        return Image.fromarray((maps.clip(0, 1) * 255).astype(np.uint8)).resize(size)

    def outlined(contours: Iterable[tuple[Complex[np.ndarray, " points"], Colour]], width: int) -> Image.Image:
        canvas = np.array(Image.fromarray(picture // 2).resize(size))
        for contour, colour in contours:
            draw_lines(canvas, (np.c_[contour.real, contour.imag][None] + 0.5) * zoom - 0.5, colour, width, closed=True)
        return Image.fromarray(canvas)

    borders = find_boundaries(regions, mode="inner")[..., None]
    panels = {
        "boundary (red), crease (green), foreground": shown(
            np.dstack([cues.boundary, cues.crease, cues.foreground / 2])
        ),
        "normals": shown((1 - cues.normals) / 2 * cues.foreground[..., None]),
        f"{regions.max() + 1} regions": Image.fromarray(np.where(borders, np.uint8(255), picture // 2)).resize(size),
        f"{len(contours)} hypotheses": outlined(
            ((contour, colour_of(str(i))) for i, contour in enumerate(contours)), 1
        ),
        "chosen faces": outlined(((contours[i], colour_of(volume)) for volume, faces in chosen for i in faces), 2),
        "volumes": ImageOps.pad(overlay, size),
    }
    sheet = Image.new("RGB", (3 * size[0], 2 * size[1]))
    for index, (title, panel) in enumerate(panels.items()):
        draw_caption(panel, title, (0, size[1]), (255, 255, 255), 16)
        sheet.paste(panel, (index % 3 * size[0], index // 3 * size[1]))
    return sheet


def stacked(sheets: list[Image.Image]) -> Image.Image:
    width = max(sheet.width for sheet in sheets)
    return Image.fromarray(np.concatenate([sheet.crop((0, 0, width, sheet.height)) for sheet in sheets]))
