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


class Report:
    def __init__(self) -> None:
        self.photos: dict[int, dict[str, Any]] = {}
        self.volumes: dict[str, Any] = {}

    def add(self, place: int, file: str, overlay: str | None, preview: dict[str, Any]) -> None:
        """`overlay` is relative to the report."""
        self.volumes |= preview["volumes"]
        link = overlay and "./" + quote(os.fsencode(overlay))
        self.photos[place] = {"file": file, "overlay": link} | {
            key: preview[key] for key in ("units", "ground", "parts")
        }

    def write(self, output: Path, tag: str, failures: Sequence[tuple[str, str]]) -> None:
        photos = [self.photos[place] for place in sorted(self.photos)]
        # Without a "<", no name can end the script element that holds the data.
        data = json.dumps({"photos": photos, "volumes": self.volumes, "failures": failures}).replace("<", r"\u003c")
        page, *scripts = ((files(__name__) / name).read_text("utf-8") for name in ("page.html", "viewer.js", "page.js"))
        write_by_product(
            output / f"report{tag}.html",
            page.replace("/*script*/", "\n".join(scripts)).replace("/*data*/", data).encode(),
        )

        header = [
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
        ]
        rows = [
            [
                photo["file"],
                *(part[key] for key in header[1:5]),
                photo["units"],
                *part["size"],
                part["taper"],
                part["bend"],
                *part["translation"],
            ]
            for photo in photos
            for part in photo["parts"]
        ]
        write_by_product(output / f"parts{tag}.csv", csv_bytes([header, *rows]))
