"""From a command's arguments (photos, folders, patterns and manifests) to a list of photos with distinct names."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from volparts.errors import VolpartsError
from volparts.io.files import path_digest
from volparts.io.formats import read_json

OVERLAY, STAGES = ".overlay.jpg", ".stages.jpg"
PHOTO_SUFFIXES = {".heic", ".heif"} | {
    suffix
    for suffix, kind in Image.registered_extensions().items()
    if kind in ("JPEG", "MPO", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
}


class Input(NamedTuple):
    path: Path
    name: Path  # of its outputs under the output folder, before their suffixes
    K: Any = None  # from a manifest


def list_inputs(arguments: Sequence[str], output: Path) -> list[Input]:
    photos: dict[str, Input] = {}
    for argument in arguments:
        path = Path(argument).expanduser()
        matches = [] if os.path.exists(path) else sorted(glob.glob(str(path), recursive=True))
        for match in [Path(match) for match in matches if not match.endswith((OVERLAY, STAGES))] or [path]:
            for photo in _expand(match):
                photos.setdefault(path_digest(photo.path), photo)

    named, taken = [], set()
    for digest, photo in photos.items():
        if str(photo.name).casefold() in taken or _belongs_to_another(output / f"{photo.name}.json", digest):
            photo = photo._replace(name=Path(digest, photo.name))
        taken.add(str(photo.name).casefold())
        named.append(photo)
    return named


def _expand(path: Path) -> Iterator[Input]:
    if os.path.isdir(path):
        for file in sorted(path.rglob("*")):
            name = file.relative_to(path)
            hidden = any(piece.startswith(".") for piece in name.parts)
            if (
                file.suffix.lower() in PHOTO_SUFFIXES
                and file.is_file()
                and not hidden
                and not file.name.endswith((OVERLAY, STAGES))
            ):
                yield Input(file, name)
    elif path.suffix.lower() == ".json":
        yield from _manifest(path)
    else:
        yield Input(path, Path(path.name))


def _manifest(path: Path) -> Iterator[Input]:
    records = read_json(path)
    if not isinstance(records, list):
        raise VolpartsError(f"{path}: a manifest is a JSON list with one record for each photo")
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or not isinstance(record.get("file"), str):
            raise VolpartsError(f"{path}: record {number} needs a `file`")
        yield Input(path.parent / record["file"], Path(Path(record["file"]).name), record.get("K"))


def _belongs_to_another(result: Path, digest: str) -> bool:
    """Whether writing here would replace a file that is not this photo's own earlier result."""
    try:
        return os.path.exists(result) and read_json(result)["image"]["path_digest"] != digest
    except (VolpartsError, KeyError, TypeError):
        return True
