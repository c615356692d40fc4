"""A batch as one HTML page that works offline, and as one table."""

import json
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

from volparts.common.outputs import write_by_product
from volparts.io.formats import csv_bytes

SCRIPTS = ("geometry.js", "orbit.js", "raster.js", "numbers.js", "viewer.js", "controls.js", "card.js", "page.js")
COLUMNS = (
    "file",
    "id",
    "volume",
    "probability",
    "object",
    "units",
    "size_x",
    "size_y",
    "size_z",
    "taper",
    "bend",
    "x",
    "y",
    "z",
    "approximate",
    "name",
)


class Report:
    def __init__(self) -> None:
        self.photos: dict[int, dict[str, Any]] = {}
        self.volumes: dict[str, Any] = {}

    def add(self, place: int, file: str, overlay: str | None, preview: dict[str, Any]) -> None:
        """Add a photo at its place in the batch. `overlay` is relative to the report."""
        self.volumes |= preview["volumes"]
        self.photos[place] = {
            "file": file,
            "overlay": overlay and "./" + quote(os.fsencode(overlay)),
            "units": preview["units"],
            "ground": preview["ground"],
            "walls": preview["walls"],
            "parts": preview["parts"],
            "unscaled_ids": preview["unscaled_ids"],
        }

    def write(self, output: Path, tag: str, failures: Sequence[tuple[str, str]]) -> None:
        photos = [self.photos[place] for place in sorted(self.photos)]
        data = {"photos": photos, "volumes": self.volumes, "failures": failures}
        write_by_product(output / f"report{tag}.html", _page(data).encode())
        rows = [_row(photo, part) for photo in photos for part in photo["parts"]]
        write_by_product(output / f"parts{tag}.csv", csv_bytes([COLUMNS, *rows]))


def _page(data: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return (files(__name__) / name).read_text("utf-8")

    page = read("page.html")
    page = page.replace("/*style*/", read("page.css"))
    page = page.replace("/*script*/", "\n".join(map(read, SCRIPTS)))
    # Without a "<", no name can end the script element that holds the data.
    return page.replace("/*data*/", json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"))


def _row(photo: dict[str, Any], part: dict[str, Any]) -> list[Any]:
    cells = part | {"file": photo["file"], "units": photo["units"], "approximate": json.dumps(part["approximate"])}
    for axis, side, place in zip("xyz", part["size"], part["translation"], strict=True):
        cells[f"size_{axis}"] = side
        cells[axis] = place
    return [cells[column] for column in COLUMNS]
