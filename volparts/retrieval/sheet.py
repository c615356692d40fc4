"""A query and its matches as one contact sheet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from volparts.common.errors import VolpartsError
from volparts.draw.overlay import draw_overlay
from volparts.draw.sheets import contact_sheet
from volparts.io.photos import open_photo
from volparts.retrieval.index import Hit
from volparts.scene import Scene
from volparts.vocabulary.colours import Colour

TILE = 320
COLUMNS = 4
# One for each part of the query that counts.
COLOURS = ((255, 170, 0), (86, 200, 255), (60, 230, 130), (255, 120, 200), (250, 240, 80), (175, 140, 255))
UNMATCHED = "-", (190, 190, 190)


def draw_sheet(query: Scene, path: str, hits: Sequence[Hit]) -> Image.Image:
    """Draw a query beside its matches.

    `query` holds one object, whose photo is at `path`. Parts that match share a number and a colour.
    """
    marks = {part.id: (str(part.id), colour) for part, colour in zip(query.parts, COLOURS, strict=False)}
    tiles = [("query", _close_up(path, query, [marks.get(part.id, UNMATCHED) for part in query.parts]))]
    for rank, hit in enumerate(hits, 1):
        matched = {place: marks[number] for number, place in hit.pairs}
        picture = _close_up(hit.path, hit.scene, [matched.get(n, UNMATCHED) for n in range(len(hit.scene.parts))])
        tiles.append((f"{rank}. {Path(hit.file).name} ({hit.cost:.1f})", picture))
    return contact_sheet(tiles, TILE, COLUMNS)


def _close_up(path: str, scene: Scene, marks: list[tuple[str, Colour]]) -> Image.Image:
    """An object whose photo has gone, or has changed size, is drawn on grey."""
    size = scene.camera.size
    points = [part.solid.place(scene.volumes[part.volume].mesh.vertices) for part in scene.parts]
    pixels = scene.camera.project(torch.cat(points)).numpy()
    centre = (pixels.min(0) + pixels.max(0)) / 2
    reach = 0.6 * np.ptp(pixels, axis=0).max() + 2
    left, top = (centre - reach).clip(0, np.subtract(size, 1)).astype(int).tolist()
    right, bottom = (centre + reach).clip((left + 1, top + 1), size).astype(int).tolist()
    try:
        photo = open_photo(path).image
    except VolpartsError:
        photo = None
    box = left, top, right, bottom
    crop = photo.crop(box) if photo and photo.size == size else Image.new("RGB", (right - left, bottom - top), "grey")
    return draw_overlay(crop, replace(scene, camera=scene.camera.cropped(*box)), marks=marks)
