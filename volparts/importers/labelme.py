"""LabelMe's files. Each shape is a face, its label is the volume's name, and the faces of a part share a group id."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from volparts.errors import VolpartsError
from volparts.io.formats import read_json


def read_labelme(folder: Path, complete: bool) -> Iterator[dict[str, Any]]:
    for path in sorted(folder.rglob("[!.]*.json")):
        document = read_json(path)
        if isinstance(document, dict) and "shapes" in document:
            try:
                yield _record(path, document) | {"complete": complete}
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise VolpartsError(f"{path} has a missing or wrong field: {error}") from error


def _record(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    parts: dict[Any, dict[str, Any]] = {}
    for number, shape in enumerate(document["shapes"], 1):
        group, volume = shape.get("group_id"), shape["label"].strip()
        part = parts.setdefault(("alone", number) if group is None else group, {"volume": volume, "faces": []})
        if part["volume"] != volume:
            raise VolpartsError(
                f"{path}: group {group} has the labels {part['volume']} and {volume}, and a part has one volume"
            )
        part["faces"].append(_polygon(path, number, shape))
    file = path.parent / document["imagePath"].replace("\\", "/")  # as it is saved on Windows
    return {
        "file": file,
        "width": document["imageWidth"],
        "height": document["imageHeight"],
        "parts": [*parts.values()],
    }


def _polygon(path: Path, number: int, shape: dict[str, Any]) -> list[list[float]]:
    points, kind = np.array(shape["points"], float) - 0.5, shape.get("shape_type") or "polygon"  # to pixels' centres
    if kind == "rectangle":
        (left, top), (right, bottom) = points.min(0), points.max(0)
        points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    elif kind == "circle":
        angles = np.arange(48) * (2 * np.pi / 48)
        points = points[0] + np.linalg.norm(points[1] - points[0]) * np.c_[np.cos(angles), np.sin(angles)]
    elif kind != "polygon" or len(points) < 3:
        raise VolpartsError(f"{path}: shape {number} is a {kind}, and a face is a polygon, a rectangle or a circle")
    return points.round(2).tolist()
