"""A query and its matches as one contact sheet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from volparts.common.errors import VolpartsError
from volparts.draw.overlay import draw_overlay
from volparts.draw.sheets import contact_sheet
from volparts.io.photos import open_photo
from volparts.scene import Scene

TILE, COLUMNS = 320, 4


def draw_sheet(entries: Sequence[tuple[str, str, Scene]]) -> Image.Image:
    """Each entry is a caption, a photo's path, and the object to show."""
    return contact_sheet([(caption, _close_up(path, scene)) for caption, path, scene in entries], TILE, COLUMNS)


def _close_up(path: str, scene: Scene) -> Image.Image:
    """An object whose photo has gone, or has changed size, is drawn on grey."""
    size = scene.camera.size
    points = [part.solid.place(scene.volumes[part.volume].mesh.vertices) for part in scene.parts]
    pixels = scene.camera.project(torch.cat(points)).numpy()
    centre, reach = (pixels.min(0) + pixels.max(0)) / 2, 0.6 * np.ptp(pixels, axis=0).max() + 2
    left, top = (centre - reach).clip(0, np.subtract(size, 1)).astype(int).tolist()
    right, bottom = (centre + reach).clip((left + 1, top + 1), size).astype(int).tolist()
    try:
        photo = open_photo(path).image
    except VolpartsError:
        photo = None
    box = left, top, right, bottom
    crop = photo.crop(box) if photo and photo.size == size else Image.new("RGB", (right - left, bottom - top), "grey")
    return draw_overlay(crop, replace(scene, camera=scene.camera.cropped(*box)))
