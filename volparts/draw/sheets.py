"""Pictures side by side."""

from collections.abc import Sequence

from PIL import Image, ImageOps

from volparts.draw.overlay import draw_caption


def contact_sheet(tiles: Sequence[tuple[str, Image.Image]], side: int, columns: int) -> Image.Image:
    """Lay pictures out in a grid. Each picture comes with its caption, which may be empty."""
    sheet = Image.new("RGB", (side * min(len(tiles), columns), side * -(-len(tiles) // columns)), "white")
    for place, (caption, picture) in enumerate(tiles):
        tile = ImageOps.pad(picture, (side - 4, side - 4), color="white")
        if caption:
            draw_caption(tile, caption, (0, side), (255, 255, 255), 15)
        sheet.paste(tile, (place % columns * side + 2, place // columns * side + 2))
    return sheet
