"""Surface labels as a palette picture, and over the photo."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont, ImageOps

from volparts.draw.overlay import overlay_size
from volparts.surfaces import NAMES

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ((86, 180, 233), (213, 94, 0), (0, 70, 150), (240, 228, 66), (0, 158, 115), (204, 121, 167))


def label_picture(labels: UInt8[np.ndarray, "h w"]) -> Image.Image:
    picture = Image.fromarray(labels)
    picture.putpalette(np.ravel(COLOURS).tolist())
    return picture


def draw_surfaces(photo: Image.Image, labels: Image.Image) -> Image.Image:
    """Draw the labels over the photo, with a legend beneath."""
    size = overlay_size(photo.size)
    grey = ImageOps.grayscale(photo.resize(size, reducing_gap=3)).convert("RGB")
    blended = Image.blend(grey, labels.resize(size, Image.Resampling.NEAREST).convert("RGB"), 0.5)
    sheet = blended.crop((0, 0, max(size[0], 480), size[1] + 32))
    draw = ImageDraw.Draw(sheet)
    step = sheet.width / len(NAMES)
    for index, (name, colour) in enumerate(zip(NAMES, COLOURS, strict=True)):
        draw.rectangle((index * step + 6, size[1] + 8, index * step + 22, size[1] + 24), colour)
        draw.text((index * step + 27, size[1] + 6), name, "white", ImageFont.load_default(16))
    return sheet
