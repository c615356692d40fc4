"""JSON documents that carry a format number."""

import json
from pathlib import Path
from typing import Any

from volparts.errors import VolpartsError
from volparts.io.files import write_atomically


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise VolpartsError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise VolpartsError(f"{path} is not valid JSON: {error}") from error


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise VolpartsError(f"{path} is not a volparts {kind}: it has no format number")
    if document["format"] > newest:
        raise VolpartsError(
            f"{path} has format {document['format']}, and this volparts reads up to {newest}: upgrade it"
        )
    return document


def write_json(path: Path, document: Any) -> None:
    write_atomically(path, json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")
