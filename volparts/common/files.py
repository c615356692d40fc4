"""Telling files apart, and writing one so that nobody ever sees half of it."""

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any


def digest_of(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:24]


def path_digest(path: str | Path) -> str:
    """Identify a file from any working folder, without giving away where it is."""
    return hashlib.sha256(os.fsencode(os.path.realpath(os.path.expanduser(path)))).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def picture_digest(path: Path) -> str:
    """Return a short digest of a photo's bytes, which is empty if they cannot be read."""
    try:
        return file_digest(path)[:16] if path.is_file() else ""
    except OSError:
        return ""


def without_folders(text: str, paths: Iterable[str | Path | None]) -> str:
    """Remove from a message the folders that hold these paths, where they are absolute, so that it can be passed on."""
    folders = {Path(path).expanduser().parent for path in paths if path}
    for folder in sorted(folders, reverse=True):
        if folder.is_absolute() and folder != folder.parent:
            text = text.replace(f"{folder}{os.sep}", "")
    return text


def write_atomically(path: Path, content: bytes) -> None:
    """Replace whatever is there. Commands write through `outputs`, which does not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_partials_once(path.parent.absolute())
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        while True:
            partial.write_bytes(content)
            with contextlib.suppress(FileNotFoundError):  # a run that has just started took it for a leftover
                partial.replace(path)
                return
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """A killed process leaves the file that it was writing. A live one writes it again."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with contextlib.suppress(OSError):
            partial.unlink()


_remove_partials_once = cache(remove_partials)
