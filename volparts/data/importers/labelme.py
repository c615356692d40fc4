"""LabelMe's files. Each shape with an area is a face, and those that share a label and a group id are one part."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

from volparts.common.errors import VolpartsError
from volparts.data.inputs import walk
from volparts.data.manifests import locate
from volparts.io.formats import picture_bytes, read_json

# LabelMe's labels of what is no instance
IGNORE = "__ignore__"
BACKGROUND = "_background_"
WITHOUT_AREA = ("point", "points", "line", "linestrip")


def read_labelme(folder: Path, complete: bool) -> Iterator[dict[str, Any]]:
    """Read a folder of LabelMe's files as a manifest's records.

    A picture that exists only within its label file is given as the bytes of a PNG.
    """
    for path in (file for file in walk(folder) if file.suffix.lower() == ".json"):
        document = read_json(path)
        if isinstance(document, dict) and "shapes" in document:
            try:
                yield _record(path, document, complete)
            except (KeyError, IndexError, TypeError, ValueError, AttributeError, OSError) as error:
                raise VolpartsError(f"{path} has a missing or wrong field: {error}") from error


def _record(path: Path, document: dict[str, Any], complete: bool) -> dict[str, Any]:
    parts: dict[tuple[str, Any], list[Any]] = {}
    for number, shape in enumerate(document["shapes"]):
        label = shape["label"].strip()
        group = shape.get("group_id")
        if label != BACKGROUND:
            faces = parts.setdefault((label, ("alone", number) if group is None else group), [])
            faces += (
                []
                if label == IGNORE
                else [outline.round(2).tolist() for outline in _outlines(shape) if len(outline) > 2]
            )
    file = locate(path.parent, document.get("imagePath") or "")
    file = file if file.is_file() else path.parent / file.name  # the path may be that on another machine
    beside = file.is_file() and file != path  # some files name themselves
    if not beside and not document.get("imageData"):
        raise VolpartsError(f"{path} holds no picture, and there is none at {file}")
    return {
        "file": file
        if beside
        else picture_bytes(ImageOps.exif_transpose(_decoded(document["imageData"])).convert("RGB"), "PNG"),
        **{
            key: document[name]
            for key, name in [("width", "imageWidth"), ("height", "imageHeight")]
            if document.get(name)
        },
        "parts": [{"volume": label, "faces": faces} for (label, _), faces in parts.items() if faces],
        "complete": complete and all(parts.values()),  # something is there that no part stands for
    }


def _outlines(shape: dict[str, Any]) -> list[Float[np.ndarray, "n 2"]]:
    points = np.array(shape["points"], float) - 0.5  # to pixels' centres
    kind = shape.get("shape_type") or "polygon"
    if kind in WITHOUT_AREA:
        return []
    if kind == "rectangle":
        left, top = points.min(0)
        right, bottom = points.max(0)
        return [np.array([[left, top], [right, top], [right, bottom], [left, bottom]])]
    if kind == "circle":
        angles = np.arange(48) * (2 * np.pi / 48)
        return [points[0] + np.linalg.norm(points[1] - points[0]) * np.c_[np.cos(angles), np.sin(angles)]]
    if kind == "mask":  # a picture whose first pixel lies at the first point
        mask = np.asarray(_decoded(shape["mask"]).convert("L"))
        pieces, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return [piece[:, 0] + np.trunc(points[0] + 0.5) for piece in pieces]
    if kind not in ("polygon", "oriented_rectangle"):
        raise ValueError(f"the shape_type {kind} is unknown")
    return [points]


def _decoded(text: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(text)))
