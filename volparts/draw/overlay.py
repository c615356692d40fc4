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
from volparts.geometry import Camera
from volparts.geometry.mesh import Mesh, edges, faces_camera
from volparts.io.photos import PhotoLike, open_photo, same_shape
from volparts.parts import Part, SceneData
from volparts.vocabulary import Volume
from volparts.vocabulary.colours import Colour, colour_of

SMALLEST, LARGEST = 640, 1600  # the overlay's longer side
AROUND, RINGS = 48, 23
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
    """Text on a dark plate whose lower left is at `corner`, moved if need be to stay in the picture."""
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(size)
    text = " ".join(text.split())
    width, height = draw.textlength(text, font) + size / 2, 1.35 * size
    left, top = max(min(corner[0], image.width - width), 0), max(min(corner[1], image.height) - height, 0)
    draw.rectangle((left, top, left + width, top + height), (25, 25, 25))
    draw.text((left + size / 4, top + size / 12), text, colour, font)


def overlay_size(size: tuple[int, int]) -> tuple[int, int]:
    zoom = np.clip(max(size), SMALLEST, LARGEST) / max(size)
    return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)


@torch_defaults()
def draw_overlay(
    photo: PhotoLike, scene: SceneData, channels: str = "rgb", marks: Sequence[tuple[str, Colour]] = ()
) -> Image.Image:
    """The scene's parts on its photo, which is given as it is to the model.

    `marks` replace each part's caption and colour.
    """
    picture, scene = open_photo(photo, channels).image, scene.conformed()
    if not same_shape(picture.size, scene.camera.size):
        raise VolpartsError(
            f"the photo is {picture.size} and its scene is of one of {scene.camera.size} (width, height)"
        )
    size = overlay_size(picture.size)
    camera, canvas = scene.camera.resized(size), np.array(picture.resize(size, reducing_gap=2))
    width, captions, parts = round(max(size) / 400), [], scene.parts + scene.unscaled_parts
    names = [
        (f"#{part.object} " * (len(parts) > 1) + f"{part.volume} {part.probability:.2f}", colour_of(part.volume))
        for part in parts
    ]
    for part, (text, colour) in zip(parts[::-1], (marks or names)[::-1], strict=True):
        lines, strong = _wireframe(part, scene.volumes[part.volume], camera)
        draw_lines(canvas, lines[~strong], colour, max(width // 2, 1))
        draw_lines(canvas, lines[strong], HALOS[part.object % len(HALOS)], 2 * width + 1)
        draw_lines(canvas, lines[strong], colour, width)
        corner = lines.mean((0, 1)) if marks else lines.min((0, 1))
        captions.append((text, tuple(corner), colour))
    image = Image.fromarray(canvas)
    for text, corner, colour in captions or [("no parts", (0, 0), (255, 255, 255))]:
        draw_caption(image, text, corner, colour, max(size) // (16 if marks else 36 if len(captions) < 5 else 52))
    return image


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
    ring, spoke = ends // count, ends % count
    on_ring = (ring[:, 0] == ring[:, 1]) & (ring[:, 0] % 6 == 5)
    on_meridian = (spoke[:, 0] == spoke[:, 1]) & (spoke[:, 0] % max(count // 4, 1) == 0)
    drawn = strong | crease | (front.all(1) & (on_ring | on_meridian) & torch.tensor(volume.rounded))
    drawn &= (vertices[ends, 2] > 0).all(1)
    return camera.project(vertices)[ends[drawn]].numpy(), strong[drawn].numpy()
