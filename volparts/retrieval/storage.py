"""An index on disk: one .npz file of plain arrays and a JSON description, replaced whole on each update."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from volparts.errors import VolpartsError
from volparts.files import write_atomically
from volparts.io.formats import check_format
from volparts.retrieval.index import ShapeIndex
from volparts.retrieval.objects import Objects

FORMAT = 1


def write_index(index: ShapeIndex, path: Path) -> None:
    description = json.dumps({"format": FORMAT, "photos": index.photos, "volumes": index.volumes}).encode()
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
            return ShapeIndex(description["photos"], arrays["photo_of"], objects, description["volumes"])
    except OSError as error:
        raise VolpartsError(f"{path}: {error.strerror or error}") from error
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise VolpartsError(f"{path} is not a volparts index, or is damaged") from error
