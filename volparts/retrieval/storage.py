"""An index on disk: one .npz file of plain arrays and a JSON description, replaced whole on each update."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from volparts.common.errors import VolpartsError
from volparts.common.files import write_atomically
from volparts.io.formats import check_format
from volparts.retrieval.index import ShapeIndex
from volparts.retrieval.objects import Objects

FORMAT = 1


def write_index(index: ShapeIndex, path: Path) -> None:
    photos = [photo | {"path": _stored_path(photo, path)} for photo in index.photos]
    description = json.dumps({"format": FORMAT, "photos": photos, "volumes": index.volumes}).encode()
    content = io.BytesIO()
    np.savez(
        content, description=np.frombuffer(description, np.uint8), photo_of=index.photo_of, **index.objects._asdict()
    )
    write_atomically(path, content.getvalue())


def read_index(path: Path) -> ShapeIndex:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            description = check_format(json.loads(arrays["description"].tobytes()), path, "index", FORMAT)
            objects = Objects(*(arrays[name] for name in Objects._fields))
            folder = path.resolve().parent
            photos = [photo | {"path": os.path.normpath(folder / photo["path"])} for photo in description["photos"]]
            return ShapeIndex(photos, arrays["photo_of"], objects, description["volumes"])
    except OSError as error:
        raise VolpartsError(f"{path}: {error.strerror or error}") from error
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise VolpartsError(f"{path} is not a volparts index, or is damaged") from error


def _stored_path(photo: dict[str, Any], index_file: Path) -> str:
    """Return the path to store, which is absolute only if the user typed it so.

    Otherwise it leads from the index, and holds when both move together.
    """
    path = os.path.expanduser(photo["path"])
    is_relative = not os.path.isabs(photo["file"]) and Path(path).resolve().drive == index_file.resolve().drive
    return os.path.relpath(path, index_file.resolve().parent) if is_relative else path
