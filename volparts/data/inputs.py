"""From a command's arguments (photos, folders, patterns and manifests) to a list of photos."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from volparts.common.errors import VolpartsError
from volparts.common.files import path_digest
from volparts.common.outputs import is_ours, was_written
from volparts.data.manifests import Record, read_manifest
from volparts.io.formats import read_json

RESULT = ".json"
OVERLAY = ".overlay.jpg"
STAGES = ".stages.jpg"
SURFACES = ".surfaces.png"
SURFACES_OVERLAY = ".surfaces.jpg"
MATCHES = ".matches.jpg"
PICTURES = (OVERLAY, STAGES, SURFACES, SURFACES_OVERLAY, MATCHES)  # that volparts writes
PHOTO_SUFFIXES = {".heic", ".heif"} | {
    suffix
    for suffix, kind in Image.registered_extensions().items()
    if kind in ("JPEG", "MPO", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
}


class Input(NamedTuple):
    record: Record
    name: Path  # of its outputs under the output folder, before their suffixes
    file: str  # its path as the user typed it
    namesake: bool = False  # an earlier input has its name

    @property
    def is_result(self) -> bool:
        return self.record.path.suffix.lower() == RESULT

    @property
    def names(self) -> tuple[Path, Path]:
        """Its name, and a second one for when that is taken."""
        return self.name, Path(path_digest(self.record.path), self.name)

    @property
    def label(self) -> str:
        """Its name in reports and tables, which people pass on, and so never an absolute path."""
        return self.names[self.namesake].as_posix() if is_absolute(self.file) else self.file


def is_absolute(file: str) -> bool:
    """Tell whether a path is absolute here, or names a drive of Windows."""
    return os.path.isabs(file) or any(part.endswith(":") for part in Path(file).parts)


def list_inputs(arguments: Sequence[str], output: Path | None = None, results: bool = False) -> list[Input]:
    """Expand files, folders, patterns and manifests to photos. With `results`, result files are inputs too."""
    photos: dict[str, Input] = {}
    taken: set[str] = set()
    for argument in arguments:
        path = Path(os.path.expanduser(argument))
        matches = [] if os.path.exists(path) else [*map(Path, sorted(glob.glob(str(path), recursive=True)))]
        for match in matches or [path]:
            # The shell may have expanded a pattern, so only a lone file is sure to be meant.
            if (matches or len(arguments) > 1) and _is_output(match) and not (results and match.suffix == RESULT):
                continue
            for record, name in _expand(match, output, results):
                if (digest := path_digest(record.path)) not in photos:
                    photos[digest] = Input(
                        record, name, _as_typed(record.path, argument), str(name).casefold() in taken
                    )
                    taken.add(str(name).casefold())
    if not photos:
        raise VolpartsError(f"there are no photos in {', '.join(arguments)}")
    return list(photos.values())


def notes_of(path: Path) -> dict[str, str | None]:
    """Read the `file`, `path_digest` and `made_from` that an output records. Any other file records none."""
    try:
        if path.suffix == RESULT:
            document = read_json(path)
            notes = document["image"] | {"made_from": document["made_from"]}
        else:
            with Image.open(path) as picture:
                notes = picture.info
    except (VolpartsError, OSError, KeyError, TypeError):
        return {}
    return {key: notes.get(key) for key in ("file", "path_digest", "made_from")}


def _as_typed(path: Path, argument: str) -> str:
    first = os.path.join(*Path(argument).parts[:1] or ["."])
    home = os.path.expanduser(first)
    return str(Path(first, path.relative_to(home)) if home != first and path.is_relative_to(home) else path)


def _is_output(path: Path) -> bool:
    """Tell whether volparts wrote a file that is not meant to be read. A manifest that it wrote is meant to be."""
    if path.suffix == RESULT:
        return was_written(path) and path.is_file() and isinstance(read_json(path), dict)
    suffix = next((suffix for suffix in PICTURES if path.name.endswith(suffix)), None)
    if suffix is None:
        return is_ours(path)
    # In a folder that was copied without its hidden log, a picture is known by the result beside it.
    results = [Path(str(path).removesuffix(suffix) + main) for main in (RESULT, SURFACES)]
    return was_written(path) or any(notes_of(file).get("path_digest") and not was_written(file) for file in results)


def _expand(path: Path, output: Path | None, results: bool) -> Iterator[tuple[Record, Path]]:
    if os.path.isdir(path):
        yield from (
            (Record(file=file), file.relative_to(path)) for file in walk(path, output) if _is_input(file, results)
        )
    elif path.suffix.lower() == ".json" and not (results and _is_result(path)):
        yield from ((record, Path(record.path.name)) for record in read_manifest(path))
    else:
        yield Record(file=path), Path(path.name)


def walk(root: Path, output: Path | None = None) -> Iterator[Path]:
    """List the files under a folder, in order: through links, and past hidden names and the `output` folder."""

    def refuse(error: OSError) -> None:
        raise VolpartsError(f"{error.filename}: {error.strerror}")

    seen = {os.path.realpath(path) for path in (root, output) if path}
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        places = {os.path.realpath(Path(folder, name)): name for name in sorted(subfolders) if not name.startswith(".")}
        subfolders[:] = [name for place, name in places.items() if place not in seen]
        seen |= set(places)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _is_input(file: Path, results: bool) -> bool:
    if file.suffix.lower() in PHOTO_SUFFIXES:
        return file.is_file() and not _is_output(file)
    return results and file.suffix == RESULT and file.is_file() and _is_result(file)


def _is_result(path: Path) -> bool:
    document = read_json(path)
    return isinstance(document, dict) and "image" in document and "parts" in document
