"""From a command's arguments (photos, folders, patterns and manifests) to a list of photos with distinct names."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from volparts.errors import VolpartsError
from volparts.files import path_digest
from volparts.io.formats import read_json
from volparts.io.manifests import Record, read_manifest

RESULT, OVERLAY, STAGES = ".json", ".overlay.jpg", ".stages.jpg"
SURFACES, SURFACES_OVERLAY, MATCHES = ".surfaces.png", ".surfaces.jpg", ".matches.jpg"
PICTURES = (OVERLAY, STAGES, SURFACES, SURFACES_OVERLAY, MATCHES)  # that volparts writes
EXPORTS = ("glb", "obj", "mjcf", "urdf")
PHOTO_SUFFIXES = {".heic", ".heif"} | {
    suffix
    for suffix, kind in Image.registered_extensions().items()
    if kind in ("JPEG", "MPO", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
}


class Input(NamedTuple):
    record: Record
    name: Path  # of its outputs under the output folder, before their suffixes

    @property
    def is_result(self) -> bool:
        return self.record.path.suffix.lower() == RESULT

    def file(self, output: str | Path, suffix: str) -> Path:
        return Path(output).expanduser() / f"{self.name}{suffix}"


def list_inputs(arguments: Sequence[str], output: Path | None = None, results: bool = False) -> list[Input]:
    """With `results`, result files are inputs too."""
    photos: dict[str, Input] = {}
    for argument in arguments:
        path = Path(argument).expanduser()
        matches = [] if os.path.exists(path) else sorted(glob.glob(str(path), recursive=True))
        for match in [Path(match) for match in matches if not match.endswith(PICTURES)] or [path]:
            for photo in _expand(match, output, results):
                photos.setdefault(path_digest(photo.record.path), photo)
    if not photos:
        raise VolpartsError(f"there are no photos in {', '.join(arguments)}")
    return list(photos.values())


def name_outputs(inputs: Sequence[Input], output: Path, mark: str, also_read: Sequence[str | None] = ()) -> list[Input]:
    """A photo whose files would replace an input or another photo's goes into a folder named after its path.

    `mark` is the suffix of the output that records whose it is.
    """
    read = [path for own in inputs for path in (own.record.path, own.record.depth, own.record.mask)]
    protected, taken, named = {path_digest(path) for path in [*read, *also_read] if path}, set(), []
    for photo in inputs:
        digest = path_digest(photo.record.path)
        clash = any(path_digest(file) in protected for own in PICTURES if (file := photo.file(output, own)).exists())
        if (
            clash
            or str(photo.name).casefold() in taken
            or notes_of(photo.file(output, mark)).get("path_digest", digest) != digest
        ):
            photo = photo._replace(name=Path(digest, photo.name))
        taken.add(str(photo.name).casefold())
        named.append(photo)
    return named


def notes_of(path: Path) -> dict[str, str | None]:
    """The `path_digest` and `made_from` that an output records. They are None in a file that volparts did not write."""
    if not os.path.exists(path):
        return {}
    try:
        if path.suffix == RESULT:
            document = read_json(path)
            return {"path_digest": document["image"]["path_digest"], "made_from": document["made_from"]}
        with Image.open(path) as picture:
            return {key: picture.info[key] for key in ("path_digest", "made_from")}
    except (VolpartsError, OSError, KeyError, TypeError):
        return {"path_digest": None, "made_from": None}


def _expand(path: Path, output: Path | None, results: bool) -> Iterator[Input]:
    if os.path.isdir(path):
        yield from (Input(Record(file), file.relative_to(path)) for file in _walk(path, output, results))
    elif path.suffix.lower() == ".json" and not (results and _is_result(path)):
        yield from (Input(record, Path(record.path.name)) for record in read_manifest(path))
    else:
        yield Input(Record(path), Path(path.name))


def _walk(root: Path, output: Path | None, results: bool) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise VolpartsError(f"{error.filename}: {error.strerror}")

    seen = {os.path.realpath(path) for path in (root, output) if path}
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        places = {os.path.realpath(Path(folder, name)): name for name in sorted(subfolders) if not name.startswith(".")}
        subfolders[:] = [name for place, name in places.items() if place not in seen]
        seen |= set(places)
        for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            photo = file.suffix.lower() in PHOTO_SUFFIXES and not file.name.endswith(PICTURES)
            if file.is_file() and (photo or (results and file.suffix == RESULT and _is_result(file))):
                yield file


def _is_result(path: Path) -> bool:
    document = read_json(path)
    return isinstance(document, dict) and "image" in document and "parts" in document
