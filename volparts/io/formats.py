"""Reading JSON documents that carry a format number, and the bytes of documents, tables and pictures."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from volparts.common.errors import VolpartsError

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


def json_bytes(document: Any) -> bytes:
    return json.dumps(document, indent=1, allow_nan=False).encode() + b"\n"


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    """Write a table as spreadsheets read it.

    Text that a spreadsheet would take for a formula gets an apostrophe before it.
    """
    content = io.StringIO()
    csv.writer(content).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    return content.getvalue().encode("utf-8-sig", "backslashreplace")


def picture_bytes(picture: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
    """Write the pixels alone.

    Pillow would pass on the comment and the colour profile of the photo that they came from.
    """
    content = io.BytesIO()
    bare = picture.copy()
    bare.info = {}
    bare.save(content, kind, quality=90, **options)
    return content.getvalue()


def figure_bytes(figure: "Figure", kind: str = "png") -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=110)
    return content.getvalue()
