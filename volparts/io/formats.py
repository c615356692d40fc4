"""JSON documents that carry a format number, tables and pictures, each written atomically."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from volparts.errors import VolpartsError
from volparts.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise VolpartsError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise VolpartsError(f"{path} is not valid JSON: {error}") from error


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    return check_format(read_json(path), path, kind, newest)


def check_format(document: Any, path: Path, kind: str, newest: int) -> dict[str, Any]:
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise VolpartsError(f"{path} is not a volparts {kind}: it has no format number")
    if document["format"] > newest:
        raise VolpartsError(
            f"{path} has format {document['format']}, and this volparts reads up to {newest}: upgrade it"
        )
    return document


def write_json(path: Path, document: Any) -> None:
    write_atomically(path, json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    content = io.StringIO()
    csv.writer(content).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    write_atomically(path, content.getvalue().encode("utf-8-sig", "backslashreplace"))


def write_picture(path: Path, picture: Image.Image, **options: Any) -> None:
    content = io.BytesIO()
    picture.save(content, Image.registered_extensions()[path.suffix.lower()], quality=90, **options)
    write_atomically(path, content.getvalue())


def write_figure(path: Path, figure: "Figure") -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:], dpi=110)
    write_atomically(path, content.getvalue())
