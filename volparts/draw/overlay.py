"""Named wireframes on the photo."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from volparts.common.devices import torch_defaults
from volparts.common.errors import VolpartsError
from volparts.draw.labels import DARK, Label, cell_size, deepest_cell, draw_labels, probability_text
from volparts.geometry import Camera
from volparts.geometry.mesh import Mesh, edges, faces_camera
from volparts.io.photos import PhotoLike, open_photo, same_shape
from volparts.parts import Part
from volparts.placement.projection import project_parts
from volparts.scene import Scene
from volparts.vocabulary import Vocabulary, Volume
from volparts.vocabulary.colours import APPROXIMATE_COLOUR, Colour, colour_of

SMALLEST = 640  # pixels on the overlay's longer side
LARGEST = 1600
AROUND = 48
RINGS = 23
MOST_CAPTIONS = 10  # with more named parts, their labels are bare numbers, and their hidden edges are left out
MOST_POINTED_AT = 30  # with more parts, an approximate one has a label only if that fits on it
HALOS = ((25, 25, 25), (255, 255, 255), (150, 0, 0), (0, 0, 170), (0, 100, 0), (120, 0, 140))  # one for each object


def draw_lines(
    canvas: UInt8[np.ndarray, "h w 3"],
    lines: Float[np.ndarray, "n p 2"],
    colour: Colour,
    width: int,
    closed: bool = False,
) -> None:
    fixed_point = (lines.clip(-1e5, 1e5) * 16).round().astype(np.int32)
    cv2.polylines(canvas, list(fixed_point), closed, colour, width, cv2.LINE_AA, 4)


def draw_caption(image: Image.Image, text: str, corner: tuple[float, float], colour: Colour, size: int) -> None:
    """Draw text on a dark plate whose lower left is at `corner`, moved if need be to stay in the picture."""
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(size)
    text = " ".join(text.split())
    width = draw.textlength(text, font) + size / 2
    height = 1.35 * size
    left = max(min(corner[0], image.width - width), 0)
    top = max(min(corner[1], image.height) - height, 0)
    draw.rectangle((left, top, left + width, top + height), DARK)
    draw.text((left + size / 4, top + size / 12), text, colour, font)


def overlay_size(size: tuple[int, int]) -> tuple[int, int]:
    zoom = np.clip(max(size), SMALLEST, LARGEST) / max(size)
    return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)


@torch_defaults()
def draw_overlay(
    photo: PhotoLike, scene: Scene, channels: str = "rgb", marks: Sequence[tuple[str, Colour]] = ()
) -> Image.Image:
    """Draw the scene's parts on its photo, which is given as it is to the model.

    A part's number is its `id`. `marks` replace each part's label and colour.
    """
    picture = open_photo(photo, channels).image
    scene = scene.conformed()
    if not same_shape(picture.size, scene.camera.size):
        raise VolpartsError(
            f"the photo is {picture.size} and its scene is of one of {scene.camera.size} (width, height)"
        )
    size = overlay_size(picture.size)
    image = picture.resize(size, reducing_gap=2)
    parts = scene.parts + scene.unscaled_parts
    if not parts:
        draw_caption(image, "no parts", (0, 0), (255, 255, 255), max(size) // 36)
        return image

    camera = scene.camera.resized(size)
    cell = cell_size(size)
    owners = _nearest_parts(parts, scene.volumes, camera)
    crowded = sum(not part.approximate for part in parts) > MOST_CAPTIONS
    thick = round(max(size) / 400)
    thin = round(max(size) / 640)
    canvas = np.array(image)
    labels = []
    # Named parts are drawn over approximate ones, and the more probable over the less.
    for number in sorted(range(len(parts)), key=lambda number: (parts[number].approximate, number), reverse=True):
        part = parts[number]
        area = owners == number
        lines, strong = _wireframe(part, scene.volumes[part.volume], camera)
        text, colour = marks[number] if marks else _caption(part, crowded)
        # An object's name stands once, on its first part.
        has_name = part.name and all((other.object, other.name) != (part.object, part.name) for other in parts[:number])
        if has_name and not marks:
            text = f"{part.name}: {text}"
        if part.approximate:
            outline = lines[strong & _lie_near(lines, area, cell)]
            _draw_edged(canvas, outline, colour, DARK, thin)
        elif crowded:
            _draw_edged(canvas, lines[strong], colour, DARK, thick)
        else:
            draw_lines(canvas, lines[~strong], colour, max(thick // 2, 1))
            _draw_edged(canvas, lines[strong], colour, HALOS[part.object % len(HALOS)], thick)
        anchor = _anchor(area, lines, cell)
        if anchor and part.approximate and not marks:
            labels.append(
                Label(text, DARK, colour, area, anchor, optional=len(parts) > MOST_POINTED_AT and not has_name)
            )
        elif anchor:
            labels.append(Label(text, _lightened(colour), DARK, area, anchor))

    image = Image.fromarray(canvas)
    if marks:
        draw_labels(image, labels[::-1], [], max(size) // 16)
    else:
        draw_labels(
            image, labels[::-1], _key(parts, crowded, owners.shape), max(size) // (36 if len(parts) < 5 else 52)
        )
    return image


def _caption(part: Part, crowded: bool) -> tuple[str, Colour]:
    if part.approximate:
        return f"~{part.id}", APPROXIMATE_COLOUR
    if crowded:
        return str(part.id), colour_of(part.volume)
    return f"{part.id} {part.volume} {probability_text(part.probability)}", colour_of(part.volume)


def _key(parts: Sequence[Part], crowded: bool, grid: tuple[int, ...]) -> list[Label]:
    """Return labels for the lower left corner that say what the parts' own labels leave out."""
    nowhere = np.zeros(grid, bool)
    corner = (0, grid[0] - 1)
    names = sorted({part.volume for part in parts if not part.approximate}) if crowded else []
    key = [Label(name, _lightened(colour_of(name)), DARK, nowhere, corner) for name in names]
    if any(part.approximate for part in parts):
        key.append(Label("~ approximate", DARK, APPROXIMATE_COLOUR, nowhere, corner))
    return key


def _lightened(colour: Colour) -> Colour:
    """Lighten a colour, since small blue letters cannot be read on a dark plate."""
    red, green, blue = (value + (255 - value) // 4 for value in colour)
    return red, green, blue


def _draw_edged(
    canvas: UInt8[np.ndarray, "h w 3"], lines: Float[np.ndarray, "n 2 2"], colour: Colour, edging: Colour, width: int
) -> None:
    draw_lines(canvas, lines, edging, 2 * width + 1 if width > 1 else 2)
    draw_lines(canvas, lines, colour, width)


def _nearest_parts(parts: Sequence[Part], volumes: Vocabulary, camera: Camera) -> Int[np.ndarray, "rows columns"]:
    """Return the place in `parts` of the one that each cell of the labels' grid shows, or -1."""
    cell = cell_size(camera.size)
    columns, rows = (max(side // cell, 1) for side in camera.size)
    return project_parts(parts, volumes, camera.cropped(0, 0, columns * cell, rows * cell).resized((columns, rows)))[0]


def _cells_of(lines: Float[np.ndarray, "n 2 2"], cell: int) -> Float[np.ndarray, "n 2"]:
    """Return the column and row of each line's middle, which may lie beyond the grid."""
    return np.floor((lines.mean(1) + 0.5) / cell)


def _lie_near(
    lines: Float[np.ndarray, "n 2 2"], area: Bool[np.ndarray, "rows columns"], cell: int
) -> Bool[np.ndarray, " n"]:
    """Return which lines lie in or beside an area."""
    near = cv2.dilate(area.astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool)
    columns, rows = _cells_of(lines, cell).clip(0, np.array(area.shape[::-1]) - 1).astype(int).T
    return near[rows, columns]


def _anchor(
    area: Bool[np.ndarray, "rows columns"], lines: Float[np.ndarray, "n 2 2"], cell: int
) -> tuple[int, int] | None:
    """Return the cell that a part's label points at, or None if the part lies outside the picture."""
    if area.any():
        return deepest_cell(area)
    # The part is hidden, or thinner than a cell, so the label points at its wireframe.
    cells = _cells_of(lines, cell)
    cells = cells[((cells >= 0) & (cells < area.shape[::-1])).all(1)]
    if not len(cells):
        return None
    column, row = cells[np.linalg.norm(cells - cells.mean(0), axis=1).argmin()]
    return int(column), int(row)


@lru_cache(64)
def _fine_mesh(volume: Volume) -> tuple[Mesh, Int[Tensor, "e 2"], Int[Tensor, "e 2"]]:
    mesh = volume.tessellate(AROUND, RINGS)
    return mesh, *edges(mesh.triangles)


def _wireframe(part: Part, volume: Volume, camera: Camera) -> tuple[Float[np.ndarray, "n 2 2"], Bool[np.ndarray, " n"]]:
    """Line segments, and which are strong: the silhouette and visible creases, but not hidden ones or rings."""
    mesh, ends, sides = _fine_mesh(volume)
    vertices = part.solid.place(mesh.vertices)
    front = faces_camera(vertices[mesh.triangles])[sides]
    crease = mesh.surfaces[sides[:, 0]] != mesh.surfaces[sides[:, 1]]
    strong = (front[:, 0] != front[:, 1]) | (crease & front.any(1))
    # A smooth volume has no creases to show its depth, so it gets a few rings and meridians.
    count = len(volume.section(AROUND))
    ring = ends // count
    spoke = ends % count
    on_ring = (ring[:, 0] == ring[:, 1]) & (ring[:, 0] % 6 == 5)
    on_meridian = (spoke[:, 0] == spoke[:, 1]) & (spoke[:, 0] % max(count // 4, 1) == 0)
    drawn = strong | crease | (front.all(1) & (on_ring | on_meridian) & torch.tensor(not volume.straight))
    drawn &= (vertices[ends, 2] > 0).all(1)
    return camera.project(vertices)[ends[drawn]].numpy(), strong[drawn].numpy()
