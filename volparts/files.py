"""Telling files apart, and writing one so that nobody ever sees half of it."""

import hashlib
import os
import uuid
from pathlib import Path


def path_digest(path: str | Path) -> str:
    """Identifies a file from any working folder, without giving away where it is."""
    return hashlib.sha256(os.fsencode(os.path.realpath(os.path.expanduser(path)))).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
